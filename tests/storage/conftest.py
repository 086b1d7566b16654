import secrets

import pytest

from tests.support.etcd import running_etcd


@pytest.fixture(scope="session")
def etcd():
    with running_etcd() as etcd:
        yield etcd


@pytest.fixture
def prefix():
    return f"/{secrets.token_hex(4)}"
