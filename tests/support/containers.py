"""What the tests of real containers need of this machine."""

import os

import pytest

from kubeling import KubelingError
from kubeling._oci.node.preflight import find_programs


def require_programs(*names):
    """Skips the test if one is missing, except in CI, where it fails."""
    try:
        find_programs(names)
    except KubelingError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
