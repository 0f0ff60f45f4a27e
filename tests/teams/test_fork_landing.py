"""A fork starts at the forked state, and the work that it shares with the first worker lands once."""

import pytest

from tests.support.work import build, commit, git, run_in, subjects
from tests.workspaces.test_batches import Queue

pytestmark = pytest.mark.full

COMMITTED = f"{commit('kept', 'one')} && {commit('junk')}"
UNCOMMITTED = "echo one >kept && echo x >junk"


def land(user, worker_id, *flags):
    return user.ok("land", worker_id, "--mode=direct", *flags)["landing"]


def files(user):
    names = git(user, "ls-tree", "--name-only", "HEAD").split()
    return {name: git(user, "show", f"HEAD:{name}") for name in names if name != "README.md"}


def test_a_fork_s_turn_0_is_the_forked_state(tiny):
    build(tiny, "api", f"{commit('kept', 'one')} && echo x >loose")
    land(tiny, "api", "--summary=Add files")
    tiny.ok("fork", "api", "--id=fork")
    run_in(tiny, "fork", "echo x >attempt")
    assert tiny.ok("diff", "fork", "--turn=last", "--name-only")["diff"].split() == ["attempt"]
    assert tiny.ok("undo", "fork", "--turn=0")["files"] == 1
    assert land(tiny, "fork")["outcome"] == "nothing" and files(tiny) == {"kept": "one", "loose": "x"}


@pytest.mark.parametrize(
    ("order", "shared", "strategy"),
    [
        (("api", "fork"), COMMITTED, "squash"),
        (("fork", "api"), COMMITTED, "rebase"),
        (("api", "fork"), UNCOMMITTED, "merge"),
        (("fork", "api"), UNCOMMITTED, "squash"),
    ],
    ids=["first worker first", "fork first", "uncommitted, first worker first", "uncommitted, fork first"],
)
def test_changes_to_shared_files_land_in_either_order(tiny, order, shared, strategy):
    build(tiny, "api", shared)
    tiny.ok("fork", "api", "--id=fork")
    run_in(tiny, "fork", "rm junk; echo two >kept; git add -A; git commit -qm Improve")
    run_in(tiny, "api", commit("later"))
    flags = [f"--strategy={strategy}", "--summary=Work"]
    land(tiny, order[0], *flags)
    if strategy == "squash":
        tiny.ok("stop", order[0])
        tiny.ok("forget", order[0], "--acknowledge")
    second = land(tiny, order[1], *flags)
    assert files(tiny) == {"kept": "two", "later": "x"}
    assert ("stays so: junk, kept" in str(second["warnings"])) == (order[0] == "fork")
    assert subjects(tiny).count("Add kept") == (strategy == "rebase")


def test_forks_from_different_moments_share_only_what_both_have(tiny):
    build(tiny, "api", COMMITTED)
    tiny.ok("fork", "api", "--id=early")
    run_in(tiny, "api", commit("later"))
    tiny.ok("fork", "api", "--id=late")
    run_in(tiny, "early", "git rm -q junk; git commit -qm 'Remove junk'")
    run_in(tiny, "late", "git rm -q later; git commit -qm 'Remove later'")
    land(tiny, "early")
    land(tiny, "api")
    assert files(tiny) == {"kept": "one", "later": "x"}
    tiny.ok("sync", "late")
    land(tiny, "late")
    assert files(tiny) == {"kept": "one"}


def test_an_undo_in_the_first_worker_does_not_delete_the_fork_s_work(tiny):
    build(tiny, "api", COMMITTED)
    tiny.ok("fork", "api", "--id=fork")
    tiny.ok("undo", "api")
    run_in(tiny, "api", commit("other"))
    land(tiny, "fork")
    land(tiny, "api")
    assert files(tiny) == {"kept": "one", "junk": "x", "other": "x"}


def test_shared_work_that_a_person_has_squashed_counts_as_landed(tiny):
    build(tiny, "api", COMMITTED)
    tiny.ok("fork", "api", "--id=fork")
    run_in(tiny, "fork", "git rm -q junk; git commit -qm 'Remove junk'")
    tiny.ok("land", "api")
    tiny.git("merge", "--squash", "fleet/api")
    tiny.git("commit", "-qm", "Take the work")
    land(tiny, "fork")
    assert files(tiny) == {"kept": "one"}


def test_a_fork_is_not_batched_with_the_first_worker(tiny):
    queue = Queue(tiny)
    queue.build("ahead")
    queue.build("api", COMMITTED)
    tiny.ok("fork", "api", "--id=fork")
    run_in(tiny, "fork", "git rm -q junk; git commit -qm 'Remove junk'")
    queue.line_up("ahead", "fork", "api")
    queue.release(1)
    assert [result["outcome"] for result in queue.results().values()] == ["merged", "merged", "nothing"]
    assert files(tiny) == {"ahead": "x", "kept": "one"}
