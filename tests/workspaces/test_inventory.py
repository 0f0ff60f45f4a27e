"""Each place where git can hold work. The snapshot program is run directly, on a workspace that the product made."""

import json
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fleet.config.syntax import shipped
from fleet.launch import role_setup
from fleet.model.launch import Checkout
from fleet.model.workspace import Work
from fleet.paths import PACKAGE, delete_tree
from fleet.roles.model import Role
from fleet.workspaces import clone
from fleet.workspaces.copy_source import Copies
from tests.support.user import User
from tests.support.work import commit, commit_as_user, git, use_git

NESTED = "mkdir app && cd app && git init -q && git config user.name N && git config user.email n@example.invalid"
AS_WORKER = "git config user.name W; git config user.email w@example.invalid"
NO_ROUTE = "https://example.invalid/fork.git"


def work_after(user, command, copies=()):
    """Return the report on a new workspace in which this command has run, and its diff."""
    root, base = user.home / "state/workspaces/one/project", git(user, "rev-parse", "HEAD")
    facts = {"source": str(user.repo), "repository": str(user.repo / ".git"), "base": base, "target": "main"}
    clone.fill(
        Checkout(id="one", owner="one", root=str(root), branch="fleet/one", **facts),
        remotes={},
        copies=Copies(copies, never=[]),
        env=user.env,
    )
    (marker := root.with_name("made")).touch()
    subprocess.run(["sh", "-ec", command], cwd=root, env=user.env, check=True, capture_output=True)
    request = {"bases": [base], "landed": [], "made_ns": marker.stat().st_mtime_ns}
    request |= {"wants_diff": True, "wants_bundle": False, "harness_files": shipped("harnesses", "shared/git-files")}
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
        ("mkdir .git/hooks; echo x >.git/hooks/pre-commit", ".git/hooks/pre-commit"),
        ("echo x >.git/info/notes.txt", ".git/info/notes.txt"),
        ("echo x >.git/objects/notes.txt", ".git/objects/notes.txt"),
        ("echo :a >>.git/info/exclude; echo x >:a", ":a, which is ignored by a rule that no diff shows"),
        ("echo d >>.git/info/exclude; mkdir -p d/e; echo x >d/e/a", "d/e/a, which is ignored"),
        ("echo a >../rules; git config core.excludesFile ../rules; echo x >a", "a, which is ignored"),
        (f"echo app >.gitignore; {NESTED}; {commit('a')}", "the history of the nested repository app"),
        (f"echo d/ >.gitignore; mkdir d; cd d; {NESTED}; {commit('a')}", "the nested repository d/app"),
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
        "echo x >.git/opencode",
        f"mkdir vendor; cd vendor; {NESTED}; {commit('a')}",
        "mkdir logs; echo x >logs/a.log; echo x >b.tmp; echo more >>.git/info/exclude",
        "echo build/ >.gitignore; mkdir -p build/deep; echo x >build/deep/a",
        "mkdir cache; echo '*' >cache/.gitignore; touch cache/CACHEDIR.TAG cache/a",
        "git init -q",
        f"{NESTED}; echo x >a",
        "mkfifo pipe; mkdir empty; ln -s /nowhere link",
        f"git remote add fork {NO_ROUTE}; git update-ref refs/remotes/fork/x $(git commit-tree -m T HEAD^{{tree}})",
    ],
)
def test_ordinary_use_of_git_leaves_nothing_aside(user, command):
    commit_as_user(user, ".gitignore", "vendor/\n*.log\n")
    user.write("project/.git/info/exclude", "*.tmp\n")
    user.git("tag", "-am", "The user's own", "v1")
    assert work_after(user, command)[0].aside == []


def test_a_folder_that_ignores_itself_is_work(user):
    aside = work_after(user, "mkdir d; echo '*' >d/.gitignore; echo x >d/a")[0].aside
    assert [each.split(",")[0] for each in aside] == ["d/.gitignore", "d/a"]


def test_a_copied_file_that_has_changed_is_work_unless_the_user_ignores_it(user):
    commit_as_user(user, ".gitignore", ".env\n")
    copies = ["notes [1].md", "same.md", ".env"]
    for name in copies:
        user.write(f"project/{name}", "mine\n")
    work, diff = work_after(user, "echo x | tee -a notes* >>.env; touch same.md", ["*.md", ".env"])
    assert work.aside == ["changes to the copied file notes [1].md"] and not diff
    assert work.changed_ignored_copies == [".env"] and ".env has changed" in work.warnings[0]


@pytest.mark.parametrize(
    ("command", "changed", "is_only_setup_output"),
    [
        ("true", [], False),
        ("echo gen >lock", [], False),
        ("echo x >a", ["a"], False),
        ("echo more >>lock", ["lock"], False),
        ("git add -A; git commit -qm All", ["README.md", "lock"], True),
        ("echo x >a; git add -A; git commit -qm All", ["README.md", "a", "lock"], False),
    ],
)
def test_what_setup_wrote_is_not_the_worker_s_work(user, command, changed, is_only_setup_output):
    setup = ["echo gen >lock", "rm README.md", "mkdir .git/hooks", "echo x >.git/hooks/pre-push"]
    [hook] = role_setup.with_setup(Role(), setup).hooks["on_start"]
    work, diff = work_after(user, f"AGENT_FLEET_WORKSPACE=$PWD sh -c {shlex.quote(hook.command)}; {command}")
    assert re.findall(r"(?m)^diff --git a/(\S+)", diff) == changed
    assert work.is_only_setup_output == is_only_setup_output and work.aside == []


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
