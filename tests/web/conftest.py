import pytest

from tests.support.web import WebServer


@pytest.fixture
def server(tiny):
    started = WebServer(tiny)
    yield started
    started.stop()
