"""What `land`, `undo` and `diff` say when they cannot do what was asked, or have nothing to show."""

import pytest

from tests.support.steps import fleet_command
from tests.support.work import build, commit, git, run_in

pytestmark = pytest.mark.full


def test_a_name_that_cannot_be_used_is_refused_before_the_checks(tiny):
    git(tiny, "branch", "feat/x")
    git(tiny, "update-ref", "refs/remotes/origin/main", "HEAD")
    build(tiny, "api", commit("new.txt"))
    before = git(tiny, "branch")
    for name, cause in {
        "origin/main": "a remote-tracking branch has that name",
        "feat": "git cannot keep both",
        "feat/x": "--target feat/x",
    }.items():
        refused = tiny.cli("land", "api", "--branch", name)
        assert refused.returncode and cause in refused.stderr and "running any checks" not in refused.stderr
        assert ("--target" in refused.stderr) == (name == "feat/x")
    assert git(tiny, "branch") == before


def test_an_empty_turn_is_reported_and_a_waiting_worker_is_to_be_answered(tiny):
    build(tiny, "api", commit("new.txt"))
    run_in(tiny, "api", "true")
    shown = tiny.cli("diff", "api", "--turn", "last")
    assert (shown.returncode, shown.stdout) == (0, "") and "the last turn of api changed no file" in shown.stderr

    folder = str(tiny.write("data/rates", "the rates").parent)
    for asking, advice, answer in (
        (("ask", "manager", "Which?"), "intercom reply --to api", ("intercom", "reply", "--to", "api", "This one")),
        (("request", "read", folder, "rates"), "grant api --approve", ("grant", "api", "--deny")),
    ):
        tiny.ok("send", "api", fleet_command("intercom", *asking))
        assert tiny.ok("wait", "api")["workers"][0]["question"]
        for command in ("undo", "sync", "land"):
            assert advice in tiny.cli(command, "api").stderr
        tiny.ok(*answer)
        tiny.ok("wait", "api")
