"""Measures how long sixteen good landings take together, beside the length of one check."""

import time

from tests.support.steps import use_tiny
from tests.support.user import User, finish
from tests.support.work import build, commit, project, subjects

LANDINGS = 16
CHECK_SECONDS = 30
MOST_CHECK_LENGTHS = 3


def rows(model):
    user = User(model)
    use_tiny(user)
    project(user, integration={"checks": [f"sleep {CHECK_SECONDS}"]})
    names = [f"builder-{number}" for number in range(LANDINGS)]
    for name in names:
        build(user, name, commit(name), verb="run")
    began = time.monotonic()
    for process in [user.start("land", name, "--mode=direct") for name in names]:
        done = finish(process)
        assert done.returncode == 0, done.stderr
    took = time.monotonic() - began
    assert len(subjects(user)) == LANDINGS + 1
    user.leave()
    name = f"{LANDINGS} landings at once, beside one check (s)"
    holds = took <= MOST_CHECK_LENGTHS * CHECK_SECONDS
    yield name, "", str(CHECK_SECONDS), f"{took:.1f}", "", f"{MOST_CHECK_LENGTHS} times bare", holds
