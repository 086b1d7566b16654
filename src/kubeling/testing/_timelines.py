"""`--kubeling-timeline`: a page for each test that has a cluster."""

from __future__ import annotations

from pathlib import Path

import pytest

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import quote
from kubeling._testkit.in_process import InProcessControlPlane
from kubeling._timeline.page_path import page_name, writable_path

_IS_RECORDED = pytest.StashKey[bool]()


def timeline_folder(config: pytest.Config, given: str) -> Path:
    """Makes the folder, so that a bad one is refused before any test runs."""
    try:
        if not given:
            raise KubelingError("it needs a folder")
        if config.getoption("kubeling_kubeconfig") is not None:
            raise KubelingError("only Kubeling's own clusters can be recorded, and not that of --kubeling-kubeconfig")
        folder = config.invocation_params.dir / Path(given).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        return writable_path(folder / page_name("")).parent
    except OSError as error:
        raise pytest.UsageError(
            f"--kubeling-timeline: cannot make the folder {quote(given)}: {error.strerror}"
        ) from None
    except KubelingError as error:
        raise pytest.UsageError(f"--kubeling-timeline: {error}") from None


def record_test(test: pytest.Item, host: InProcessControlPlane, folder: Path) -> None:
    """An exploration runs a test many times, and the page is of the first run."""
    if _IS_RECORDED not in test.stash:
        test.stash[_IS_RECORDED] = True
        host.write_timeline_at_close(folder / page_name(test.nodeid), test.nodeid)
