import contextlib
import os
import zlib
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import settings

from fleet.settings import harnesses as harness_catalog
from tests.support import fork_server
from tests.support.model import ScriptedModel
from tests.support.services import LocalServices
from tests.support.steps import use_tiny
from tests.support.user import User

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# It takes about three times as long to start as the others do.
SLOWEST_HARNESS = "opencode"


def pytest_addoption(parser):
    parser.addoption("--fresh-daemons", action="store_true", help="start every daemon from scratch, and fork none")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leave a test that takes `harness` with one harness, unless it is marked `every_harness`. --full runs them all.

    The harness follows from the test's name, so the default run spreads over them and is the same each time.
    """
    variants = defaultdict(list)
    for item in items:
        takes_harness = hasattr(item, "callspec") and "harness" in item.callspec.params
        if takes_harness and not item.get_closest_marker("every_harness") and not item.get_closest_marker("full"):
            variants[item.path, item.originalname].append(item)
    for (_, name), tests in variants.items():
        harnesses = sorted({test.callspec.params["harness"] for test in tests})
        quick = [harness for harness in harnesses if harness != SLOWEST_HARNESS] or harnesses
        chosen = quick[zlib.crc32(name.encode()) % len(quick)]
        for test in tests:
            if test.callspec.params["harness"] != chosen:
                test.add_marker(pytest.mark.full)


@pytest.fixture
def model():
    server = ScriptedModel()
    yield server
    server.close()


@pytest.fixture(scope="session")
def fork_server_socket():
    with fork_server.running() as path:
        yield path


@pytest.fixture
def user(model, request):
    made = User(model, saves_processes=True)
    with contextlib.ExitStack() as stack:
        if not request.config.getoption("--fresh-daemons") and not request.node.get_closest_marker("fresh_daemons"):
            stack.enter_context(
                fork_server.forking_daemons(made.paths.name, request.getfixturevalue("fork_server_socket"))
            )
        yield made
        log = made.paths.daemon_log.read_text() if made.paths.daemon_log.exists() else ""
        made.leave()
    assert "Traceback" not in log, log
    assert made.units() == []


HARNESSES = harness_catalog.harnesses(Path(os.devnull))


def slow_if_acp(name):
    return pytest.param(name, marks=[pytest.mark.full] if HARNESSES[name].driver == "acp" else [])


@pytest.fixture(params=list(map(slow_if_acp, HARNESSES)))
def harness(request):
    """Adding a file to harnesses/ enrols it in every test that takes this."""
    return request.param


@pytest.fixture
def traits(harness):
    return HARNESSES[harness]


@pytest.fixture
def tiny(user):
    """The user, with an agent that needs no model and starts at once."""
    use_tiny(user)
    return user


@pytest.fixture
def bare_services(model):
    """A user with no config, whose commands run in this process, for a test of rules that needs no unit."""
    made = LocalServices(model)
    yield made
    made.leave()


@pytest.fixture
def services(bare_services):
    """The same, with a config that makes the tiny agent the default."""
    use_tiny(bare_services)
    return bare_services
