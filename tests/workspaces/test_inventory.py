"""Each place where git can hold work. The snapshot program is run directly, on a workspace that the product made."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fleet.model.launch import Checkout
from fleet.model.workspace import Work
from fleet.paths import PACKAGE, delete_tree
from fleet.workspaces import clone
from tests.support.user import User
from tests.support.work import commit, commit_as_user, git, use_git

NESTED = "mkdir app && cd app && git init -q && git config user.name N && git config user.email n@example.invalid"
AS_WORKER = "git config user.name W; git config user.email w@example.invalid"
NO_ROUTE = "https://example.invalid/fork.git"


def work_after(user, command):
    """Return the report on a new workspace in which this command has run, and its diff."""
    root, base = user.home / "state/workspaces/one/project", git(user, "rev-parse", "HEAD")
    facts = {"source": str(user.repo), "repository": str(user.repo / ".git"), "base": base, "target": "main"}
    clone.fill(Checkout(id="one", owner="one", root=str(root), branch="fleet/one", **facts), {}, [], user.env)
    (marker := root.with_name("made")).touch()
    subprocess.run(["sh", "-ec", command], cwd=root, env=user.env, check=True, capture_output=True)
    request = {"bases": [base], "landed": [], "made_ns": marker.stat().st_mtime_ns}
    request |= {"wants_diff": True, "wants_bundle": False}
    env = {**user.env, "AGENT_FLEET_ARTIFACTS": str(user.home), "AGENT_FLEET_WORKSPACE": str(root)}
    script = [sys.executable, "-I", "-S", PACKAGE / "shim/snapshot/__main__.py", json.dumps(request)]
    subprocess.run(script, cwd=root, env=env, check=True)
    return Work.model_validate_json((user.home / "work.json").read_bytes()), (user.home / "diff").read_text(
        errors="replace"
    )


@pytest.fixture(params=["system", *(pytest.param(each, marks=pytest.mark.full) for each in ("old", "new"))])
def user(request):
    """A user who needs neither a model nor a fleet."""
    made = User(SimpleNamespace(url="http://127.0.0.1:9"))
    use_git(made, request.param)
    yield made
    delete_tree(made.home)


@pytest.mark.parametrize(
    "command",
    [
        "git update-index --assume-unchanged README.md; echo hidden >>README.md",
        "git update-index --skip-worktree README.md; echo hidden >>README.md",
        "git config core.ignoreStat true; git add --renormalize .; echo hidden >>README.md",
        "git config core.trustctime false; cp -p README.md ..; echo hidden123 >README.md; touch -r ../R* README.md",
        "mkdir ../empty; git config core.worktree $PWD/../empty; echo hidden >b",
        "git config filter.x.clean 'grep -v hidden'; echo '* filter=x' >.git/info/attributes; "
        "echo hidden >>README.md; git commit -qam Filtered --allow-empty",
        "git sparse-checkout set --cone inside; mkdir outside; echo hidden >outside/b",
        f"{commit('b', 'hidden')}; git replace HEAD HEAD~",
        f"{NESTED}; echo hidden >b",
        f"{NESTED}; {commit('b', 'hidden')}",
        f"({NESTED}; {commit('b', 'hidden')}); git add .; git commit -qm Link",
        f"({NESTED}; {commit('b', 'hidden')}); git add .; git commit -qm Link; rm -rf app/.git",
        f"{NESTED}; {NESTED}; echo hidden >b",
        "rm .git/index; echo hidden >b",
        "echo hidden >\"$(printf 'caf\\351')\"",
    ],
)
def test_no_setting_or_flag_hides_a_file_from_the_snapshot(user, command):
    _, diff = work_after(user, command)
    assert "+hidden" in diff and "Subproject" not in diff and "placeholder" not in diff and "deleted file" not in diff


@pytest.mark.parametrize(
    ("command", "described"),
    [
        (f"git switch -qc side; {commit('a')}; git switch -q -", "the branch side"),
        (f"{commit('a')}; git tag kept; git reset -q --hard HEAD~", "the tag kept"),
        ("git tag -am 'Release notes' v2", "the tag v2"),
        ("git notes add -m Findings", "the ref refs/notes/commits"),
        ("git update-ref refs/mine/text $(echo text | git hash-object -w --stdin)", "the ref refs/mine/text"),
        (
            f"{commit('a')}; git update-ref refs/remotes/origin/x HEAD; git reset -q --hard HEAD~",
            "the ref refs/remotes",
        ),
        ("echo x >new; git stash -qu", "a stash"),
        (f"git switch -q --detach; {commit('a')}; git switch -q fleet/one", "which is on no branch"),
        (f"{commit('a')}; git reset -q --hard HEAD~", "which is on no branch"),
        (f"git switch -qc side; {commit('a')}; git switch -q -; git branch -D side", "which is on no branch"),
        ("echo x >a; git add a; rm a", "a staged version of a"),
        ("echo first >a; git add a; echo second >a", "a staged version of a"),
        ("git worktree add -q ~/second; echo x >~/second/a", "the linked worktree"),
        ("echo x >.git/notes.txt", ".git/notes.txt"),
        ("mkdir -p .git/lfs/objects; echo x >.git/lfs/objects/a", ".git/lfs"),
        (f"{NESTED}; {commit('a')}", "the history of the nested repository app"),
        (f"mkdir app; {commit('app/a')}; cd app; git init -q; {AS_WORKER}; {commit('b')}", "nested repository app"),
        ("echo x >a; chmod 000 a", "a, which cannot be read"),
        ("mkdir d; echo x >d/a; chmod 000 d", "d/, which cannot be read"),
        ("mkdir d; echo x >d/a; chmod 400 d", "d/, which cannot be read"),
        ("echo x >>README.md; chmod 000 README.md", "README.md, which cannot be read"),
        ("mkdir .GIT; echo x >.GIT/a", ".GIT/a, which cannot be read"),
    ],
)
def test_work_that_no_landing_takes_is_named(user, command, described):
    [found] = work_after(user, command)[0].aside
    assert described in found


@pytest.mark.parametrize(
    "command",
    [
        f"{commit('a')}; echo y >a; git commit -qa --amend -m Better",
        f"{commit('a')}; {commit('b')}; git reset -q --soft HEAD~2; echo y >a; git commit -qam Squashed",
        f"git switch -qc side; {commit('a')}; git switch -q -; {commit('b')}; git rebase -q side; git branch -D side",
        f"git switch -qc side; {commit('a')}; git switch -q -; git merge -q --squash side; git branch -D side",
        f"{commit('a')}; git tag light; git gc -q",
        "echo x >a; git stash -qu; git stash pop -q",
        "echo x >a; git add -N a",
        f"echo app >.gitignore; {NESTED}; {commit('a')}",
        f"{NESTED}; echo x >a",
        "mkfifo pipe; mkdir empty; ln -s /nowhere link",
        f"git remote add fork {NO_ROUTE}; git update-ref refs/remotes/fork/x $(git commit-tree -m T HEAD^{{tree}})",
    ],
)
def test_ordinary_use_of_git_leaves_nothing_aside(user, command):
    user.git("tag", "-am", "The user's own", "v1")
    assert work_after(user, command)[0].aside == []


@pytest.mark.parametrize(
    ("command", "has_work"),
    [
        ("true", False),
        ("git rm -q library", False),
        ("echo x >library/a", True),
        ("cd library; git update-index --assume-unchanged README.md; echo x >>README.md", True),
        (f"cd library; {commit('a')}; git tag mine; git switch -q --detach HEAD~", True),
        ("cd library; echo x >>README.md; git stash -q", True),
        (f"(cd library; {commit('a')}); git rm -qf library", True),
        ("rm -rf library; mkdir library; echo x >library/a", True),
    ],
)
def test_a_submodule_is_searched_in_the_same_way(user, command, has_work):
    user.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", user.make_repo("library"), "library")
    commit_as_user(user, "b", "x")
    aside = work_after(user, command)[0].aside
    assert ["submodule" in each for each in aside] == [True] * has_work
