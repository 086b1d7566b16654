import os
import subprocess
import sys

import pytest

from tests.support.programs import KUBELING, program

MODELS = '''
raise SystemExit("this file must be read, not run")

class DeploymentSpec:
    r"""What a Deployment
      should be.

      **parameters**

      * **paused** ``Optional[bool]`` - Holds a rollout
        still.
      * **fromLaterRelease** ``Optional[int]`` - Not served here.
    """
'''


def explain_with(folder, models):
    """Runs `kubectl explain` with a fake `lightkube` ahead of any that is installed."""
    (folder / "lightkube").mkdir()
    (folder / "lightkube" / "__init__.py").write_text("raise SystemExit('imported')")
    if models:
        (folder / "lightkube" / "models").mkdir()
        (folder / "lightkube" / "models" / "apps_v1.py").write_text(models)
    command = [*KUBELING, "run", "--", program("kubectl"), "--cache-dir", folder / "cache", "explain", "deploy.spec"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=60).stdout


def test_descriptions_are_read_from_whichever_release_is_installed(tmp_path):
    shown = explain_with(tmp_path, MODELS)
    assert "What a Deployment should be.\n" in shown
    assert "paused\t<boolean>\n    Holds a rollout still.\n" in shown
    assert "replicas\t<integer>\n    <no description>\n" in shown
    assert "fromLaterRelease" not in shown


def test_without_the_extra_it_says_how_to_get_descriptions(tmp_path):
    shown = explain_with(tmp_path, "")
    assert "pip install lightkube-models" in shown
    assert "paused\t<boolean>" in shown


@pytest.mark.parametrize("output", ["plaintext", "plaintext-openapiv2"])
def test_the_published_models_describe_fields(kubectl, output):
    pytest.importorskip("lightkube.models")
    shown = kubectl("explain", "crd.spec.versions.schema.openAPIV3Schema.x-kubernetes-list-type", f"--output={output}")
    assert "annotates an array" in shown
