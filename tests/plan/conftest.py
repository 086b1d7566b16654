from tests.toolkit.why.conftest import administrator, cli, client, home, kubeconfig, names, progress, relay, relayed  # noqa: F401
