"""Provides one real gateway process for the tests of its protocol, and providers for it to call."""

import contextlib

import pytest

from tests.support.gateway import KEY, BareGateway, BareRun, Provider


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory):
    with contextlib.closing(BareGateway(tmp_path_factory.mktemp("gateway"))) as process:
        yield process


@pytest.fixture
def gateway(shared_gateway):
    before = len(shared_gateway.log())
    yield shared_gateway
    logged = shared_gateway.log()[before:]
    assert "unexpected" not in logged and KEY not in logged, logged


@pytest.fixture
def new_run(gateway):
    with contextlib.ExitStack() as stack:
        yield lambda *routes, **options: stack.enter_context(contextlib.closing(BareRun(gateway, routes, **options)))


@pytest.fixture
def provider(tmp_path):
    with Provider(tmp_path) as server:
        yield server


@pytest.fixture
def tls_provider(tmp_path):
    with Provider(tmp_path, "public.test", tls=True) as server:
        yield server
