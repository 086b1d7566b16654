from tests.testkit.conftest import client, cluster, look, official  # noqa: F401
