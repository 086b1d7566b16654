from tests.toolkit.conftest import cli, client, home, kubeconfig, names, progress, relay, relayed  # noqa: F401
