"""Landings that wait are checked together, and the target is only ever at a tree that has passed."""

import json

import pytest

from tests.support.signing import sign_with_ssh
from tests.support.user import eventually, finish
from tests.support.work import build, commit, commit_as_user, git, project, subjects


class Queue:
    """A project whose check logs each tree, fails on the file `bad`, and waits while the test holds it."""

    def __init__(self, user, **integration):
        self.user = user
        self.folder = user.home / "checks"
        self.folder.mkdir()
        check = (
            f"echo $(git rev-parse HEAD^{{tree}}) $(ls) >>{self.folder}/log; "
            f"n=$(wc -l <{self.folder}/log); while [ -e {self.folder}/hold-$n ]; do sleep 0.05; done; [ ! -e bad ]"
        )
        project(user, integration={"checks": [check], **integration})
        self.processes = {}

    def build(self, name, command=None, *flags):
        build(self.user, name, command or commit(name), f"--write={self.folder}", *flags, verb="run")

    def hold(self, number):
        (self.folder / f"hold-{number}").touch()

    def release(self, number):
        (self.folder / f"hold-{number}").unlink()

    def runs(self):
        log = self.folder / "log"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []

    def line_up(self, first, *others, flags=()):
        """Start the landings in order. The first is held in its check, so that the others wait."""
        self.hold(1)
        for name in (first, *others):
            process = self.processes[name] = self.user.start("land", name, "--mode=direct", "--json", *flags)
            awaited = b"running any checks" if name == first else b"waiting for another landing"
            assert any(awaited in line for line in process.stderr)
        eventually(self.runs)

    def results(self):
        done = {name: json.loads(finish(process).stdout) for name, process in self.processes.items()}
        return {name: result if "error" in result else result["landing"] for name, result in done.items()}

    def assert_target_had_only_passed_trees(self):
        passed = {tree for tree, *files in self.runs() if "bad" not in files}
        moves = git(self.user, "log", "-g", "--format=%T %gs", git(self.user, "branch", "--show-current")).splitlines()
        assert {tree for tree, *why in map(str.split, moves) if not why or "commit" not in why[0]} <= passed
        assert git(self.user, "status", "--porcelain") == ""


def test_waiting_landings_share_one_check_and_a_bad_one_fails_alone(tiny):
    queue = Queue(tiny)
    queue.build("one")
    queue.build("two")
    queue.build("three")
    queue.build("bad", commit("bad"))
    queue.build("four")
    queue.line_up("one", "two", "three", "bad", "four")
    queue.release(1)
    results = queue.results()
    assert results.pop("bad")["error"]["code"] == "check_failed"
    assert {name: result["outcome"] for name, result in results.items()} == dict.fromkeys(results, "merged")
    assert results["two"]["checkedWith"] == ["three"]
    assert [[each["exitCode"] for each in tiny.status(name)["workspace"]["checks"]] for name in results] == [[0]] * 4
    assert subjects(tiny) == ["Add four", "Add three", "Add two", "Add one", "Start"]
    assert results["three"]["commit"] == git(tiny, "rev-parse", "HEAD~")
    queue.assert_target_had_only_passed_trees()


@pytest.mark.full
@pytest.mark.parametrize("strategy", ["squash", "rebase", "merge"])
def test_a_batch_is_signed_and_leaves_out_a_conflict_and_other_rights(tiny, strategy):
    queue = Queue(tiny, sign=True)
    sign_with_ssh(tiny)
    for name in ("one", "two", "three"):
        queue.build(name)
    queue.build("clash", commit("two", "other"))
    queue.build("closed", None, "--network=none")
    queue.line_up("one", "two", "clash", "closed", "three", flags=[f"--strategy={strategy}"])
    queue.release(1)
    results = queue.results()
    assert results["clash"]["error"]["code"] == "conflict"
    assert results["two"]["checkedWith"] == ["three"] and "checkedWith" not in results["closed"]
    assert len(queue.runs()) == 3
    assert set(git(tiny, "log", "--format=%G?").split()[:-1]) == {"G"}
    for name in ("two", "three"):
        git(tiny, "merge-base", "--is-ancestor", results[name]["commit"], "HEAD")
        assert tiny.ok("land", name, "--mode=direct")["landing"]["outcome"] == "nothing"
    queue.assert_target_had_only_passed_trees()


@pytest.mark.full
@pytest.mark.parametrize("event", ["cancel", "commit", "edit", "kill"])
def test_a_batch_survives_what_happens_during_its_check(tiny, event):
    queue = Queue(tiny)
    names = ["one", "two", "three", "four"]
    for name in names:
        queue.build(name)
    queue.line_up(*names)
    queue.hold(2)
    queue.release(1)
    eventually(lambda: len(queue.runs()) == 2)
    if event == "cancel":
        hint = tiny.fails("land", "three", "--mode=artifact_only")["error"]["hint"]
        tiny.ok("pipeline", "cancel", hint.split()[-1])
    elif event == "commit":
        commit_as_user(tiny, "mine", "x")
    elif event == "edit":
        (tiny.repo / "three").write_text("mine")
    else:
        tiny.daemon().kill()
    queue.release(2)
    results = queue.results()
    if event in ("cancel", "edit"):
        assert results.pop("three")["error"]["code"] == {"cancel": "cancelled", "edit": "local_changes"}[event]
        (tiny.repo / "three").unlink(missing_ok=True)
    assert {name: result["outcome"] for name, result in results.items()} == dict.fromkeys(results, "merged")
    assert sorted(each for each in subjects(tiny) if each.startswith("Add")) == sorted(f"Add {n}" for n in results)
    if event == "commit":
        assert len(queue.runs()) == 3
    queue.assert_target_had_only_passed_trees()


@pytest.mark.full
def test_landings_that_only_make_a_branch_are_checked_side_by_side(tiny):
    queue = Queue(tiny)
    for name in ("one", "two", "three"):
        queue.build(name)
    queue.hold(1)
    queue.hold(2)
    for count, name in enumerate(("one", "two"), 1):
        queue.processes[name] = tiny.start("land", name, "--json")
        eventually(lambda count=count: len(queue.runs()) == count)
    queue.processes["three"] = tiny.start("land", "three", "--json")
    assert any(b"waiting for another landing" in line for line in queue.processes["three"].stderr)
    queue.release(1)
    queue.release(2)
    assert [result["outcome"] for result in queue.results().values()] == ["fetched"] * 3
