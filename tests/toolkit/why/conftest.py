import pytest

from tests.toolkit.conftest import administrator, cli, client, home, names, progress, relay, relayed  # noqa: F401
from tests.toolkit.why.cases import side_by_side  # noqa: F401


@pytest.fixture
def kubeconfig(request):
    """A plan sees the whole cluster, so on Kubeling each test has its own."""
    if getattr(request, "param", "kubeling") == "reference":
        return request.getfixturevalue("reference")
    return request.getfixturevalue("cluster").kubeconfig
