import pytest

from streamguard.core.waiting import drive
from streamguard.sigil import SigilClient
from tests.sigil.mock import API_KEY, MockSigil


@pytest.fixture
def sigil():
    server = MockSigil()
    yield server
    server.stop()


@pytest.fixture
def connect(sigil):
    """Builds clients of the mock server, and closes them."""
    clients = []

    def build(**settings):
        clients.append(SigilClient(API_KEY, sigil.url, **settings))
        return clients[-1]

    yield build
    for client in clients:
        drive(client.aclose())


@pytest.fixture
def contract(shared):
    return shared / "sigil" / "contract-fixtures" / "v1"
