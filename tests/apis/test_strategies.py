"""Every served resource has a strategy, which is loaded only when it is needed."""

import subprocess
import sys

import pytest

from kubeling._apiserver.registry.served_resources import ServedResources


@pytest.mark.parametrize(
    "served", [*ServedResources()], ids=lambda served: f"{served.resource}-{served.resource.version}"
)
def test_a_served_resource_has_its_strategy(served):
    assert served.strategy.resource == served.resource
    assert (served.status is not None) == ("status" in served.subresources)
    assert (served.strategy.scale is not None) == ("scale" in served.subresources)


def test_a_kind_is_loaded_without_the_other_kinds_of_its_group():
    program = (
        "import sys; from kubeling._apimachinery.resources import CONFIG_MAPS; "
        "from kubeling._apis.lookup import strategy_for; strategy_for(CONFIG_MAPS); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name.startswith("kubeling._apis.core.")] == ["kubeling._apis.core.configmap"]
