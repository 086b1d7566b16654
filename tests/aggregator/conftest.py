from datetime import UTC, datetime

import pytest

import kubeling
from tests.aggregator.extension_server import ExtensionServer
from tests.aggregator.steps import api_service

GROUP = "example.com"


@pytest.fixture
def server():
    with ExtensionServer(GROUP, None, None) as server:
        yield server


@pytest.fixture
def mapped(server):
    """A cluster whose Widgets are on `server`, by a mapping to plain HTTP. Its clock stands still."""
    services = {"system/extension": f"http://127.0.0.1:{server.server_port}"}
    with kubeling.Cluster(nodes=1, services=services, frozen_at=datetime(2030, 1, 1, tzinfo=UTC)) as cluster:
        cluster.client().apply(api_service(GROUP, {"namespace": "system", "name": "extension"}))
        assert cluster.settle() == {}
        yield cluster


@pytest.fixture
def client(mapped):
    return mapped.client()
