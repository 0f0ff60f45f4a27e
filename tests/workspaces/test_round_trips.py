"""A person's commits go to the worker by `sync`, and from there to the target."""

from pathlib import Path

import pytest

from tests.support.work import build, commit, git, run_in, subjects
from tests.workspaces.test_review import commit_in


@pytest.mark.full
def test_what_was_uncommitted_at_a_checkout_lands_under_a_description(tiny):
    build(tiny, "one", "echo first >a")
    folder = Path(tiny.ok("checkout", "one")["path"])
    commit_in(tiny, folder, "b", "mine")
    tiny.ok("sync", "one")
    tiny.ok("land", "one", "--mode=direct")
    assert subjects(tiny)[0] == "Add a"


@pytest.mark.full
def test_a_person_s_commit_that_has_landed_is_not_merged_again(tiny):
    root = Path(build(tiny, "one", commit("a"))["path"])
    folder = Path(tiny.ok("checkout", "one")["path"])
    commit_in(tiny, folder, "b", "mine")
    tiny.ok("sync", "one")
    tiny.ok("land", "one", "--mode=direct")
    tiny.ok("sync", "one")
    run_in(tiny, "one", "git rm -q b; git commit -qm 'Remove b'")
    tiny.ok("land", "one", "--mode=direct")
    tiny.ok("sync", "one")
    assert not (root / "b").exists()
    tiny.ok("checkout", "one")
    assert git(tiny, "ls-files", cwd=folder).split() == ["README.md", "a"]
