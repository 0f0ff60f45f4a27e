import os
from pathlib import Path

import pytest
from hypothesis import settings

from fleet.settings import harnesses as harness_catalog
from tests.support.model import ScriptedModel
from tests.support.steps import use_tiny
from tests.support.user import User

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def model():
    server = ScriptedModel()
    yield server
    server.close()


@pytest.fixture
def user(model):
    made = User(model)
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
