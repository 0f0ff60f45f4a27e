"""Fixtures for tests with several machines. A test asks for `home`, and for as many hosts as it needs."""

import contextlib

import pytest

from tests.support.hosts import Machines
from tests.support.model import ScriptedModel


@contextlib.contextmanager
def checked_machines(model):
    """Run a home machine for the length of the block, after which no log of any machine may have a traceback."""
    with Machines(model) as started:
        yield started
        tracebacks = started.tracebacks()
    assert not tracebacks, "\n".join(tracebacks)


@pytest.fixture
def machines(model):
    """Start a home machine for one test."""
    with checked_machines(model) as started:
        yield started


@pytest.fixture(scope="module")
def module_machines():
    """Start a home machine, with a scripted model of its own, that the tests of one module share."""
    with contextlib.closing(ScriptedModel()) as model, checked_machines(model) as started:
        yield started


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
    if report.failed and call.when != "teardown":
        report.sections += [("logs of the test machines", started.report()) for started in Machines.running]
    return report
