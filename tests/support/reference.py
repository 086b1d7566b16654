"""Real Kubernetes on loopback, to compare against."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import ROOT, program

SCRIPT = ROOT / "tools" / "reference-cluster"


@contextlib.contextmanager
def reference_cluster(*parts, controller_flags="--kube-api-qps 500 --kube-api-burst 1000", variables=None):
    """Yields its kubeconfig. The part "none" gives a bare API server, as envtest does."""
    program("kube-apiserver")
    folder = Path(tempfile.mkdtemp(prefix="reference-"))
    try:
        environment = {**os.environ, "CONTROLLER_FLAGS": controller_flags, **(variables or {})}
        subprocess.run([SCRIPT, "up", folder, *parts], env=environment, check=True, stdout=subprocess.DEVNULL)
        yield folder / "kubeconfig"
    finally:
        subprocess.run([SCRIPT, "down", folder], check=False)
