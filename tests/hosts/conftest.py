"""Fixtures for tests with several machines. A test asks for `home`, and for as many hosts as it needs."""

import pytest

from tests.support.hosts import Machines


@pytest.fixture
def machines(model):
    """Start the home machine. No log of any machine may have a traceback when the test ends."""
    with Machines(model) as started:
        yield started
        tracebacks = started.tracebacks()
    assert not tracebacks, "\n".join(tracebacks)


@pytest.fixture
def home(machines):
    """Return the user at the home machine, whose default harness is the tiny agent."""
    return machines.user


@pytest.fixture
def host1(machines):
    return machines.add_host()


@pytest.fixture
def host2(machines, host1):
    return machines.add_host()


@pytest.fixture
def host3(machines, host2):
    return machines.add_host()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Add the logs of every machine to the report of a test that has failed."""
    report = yield
    started = getattr(item, "funcargs", {}).get("machines")
    if report.failed and started and call.when != "teardown":
        report.sections.append(("logs of the test machines", started.report()))
    return report
