from tests.toolkit.why.cases import side_by_side  # noqa: F401
from tests.toolkit.why.conftest import administrator, cli, client, home, kubeconfig, names, progress, relay, relayed  # noqa: F401
