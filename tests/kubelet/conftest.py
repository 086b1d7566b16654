from tests.testkit.conftest import client, cluster, get_after, official  # noqa: F401
