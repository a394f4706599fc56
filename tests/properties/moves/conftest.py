import pytest

from tests.properties.conftest import opened
from tests.properties.moves.fleet import Service


@pytest.fixture
def service(request, monkeypatch):
    with opened(Service, request, monkeypatch) as service:
        yield service
