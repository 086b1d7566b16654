"""A controller's code is found by the name that `--controllers` takes."""

import pkgutil
from pathlib import Path

import pytest

from kubeling import _controllers
from kubeling._controllers.load_balancer import load_balancer
from kubeling._controlplane.controller_manager import builtin_controllers
from kubeling._helpers.serviceaccount import Signer

FOLDER = Path(_controllers.__file__).parent
# The scheduler and the kubelet are packages of their own.
NAMES = sorted(
    {controller.name for controller in (*builtin_controllers("", Signer(b"", ""), "key"), load_balancer())}
    - {"scheduler"}
)


def test_there_is_one_module_or_folder_for_each_name_and_no_other():
    modules = {module.name for module in pkgutil.iter_modules([FOLDER])}
    # `apiextensions` holds the API server's own controllers, which cannot be switched off.
    assert modules - {"util", "apiextensions"} == {name.replace("-", "_") for name in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_a_controller_is_declared_in_the_module_or_folder_of_its_name(name):
    module = FOLDER / name.replace("-", "_")
    files = module.glob("*.py") if module.is_dir() else [module.with_suffix(".py")]
    assert any(f'"{name}"' in file.read_text(encoding="utf-8") for file in files)
