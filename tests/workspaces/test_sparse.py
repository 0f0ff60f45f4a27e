"""Workspaces of a sparse checkout. The files that it leaves out must never be taken for deleted."""

from pathlib import Path

import pytest

from tests.support.marks import only_in_full
from tests.support.user import eventually
from tests.support.work import build, commit, git, project, run_in, use_git

FILES = ["README.md", "api/main.py", "web/app.js", "web/assets/logo.svg"]
KINDS = {
    "cone": ["--cone"],
    "sparse index": ["--cone", "--sparse-index"],
    "patterns": ["--no-cone"],
}


def make_sparse(user, kind="cone"):
    for name in FILES[1:]:
        user.write(f"project/{name}", f"{name}\n")
    user.git("add", ".")
    user.git("commit", "-qm", "Add the parts")
    user.git("sparse-checkout", "init", *KINDS[kind])
    user.git("sparse-checkout", "set", *(["/*.md", "/api/"] if kind == "patterns" else ["api"]))


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).glob("[!.]*/**/*") if path.is_file())


def landed_changes(user):
    return git(user, "show", "--format=", "--name-status").split()


@pytest.mark.parametrize("kind", KINDS)
def test_the_workspace_has_the_files_that_the_user_has(services, kind):
    make_sparse(services, kind)
    assert files_in(services.ok("spawn", "--worktree")["worker"]["cwd"]) == ["api/main.py"]


def test_each_worktree_gives_its_own_part_and_a_submodule_outside_it_is_no_fault(services):
    services.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", services.make_repo("lib"), "vendor/lib")
    make_sparse(services)
    services.git("worktree", "add", "-q", other := services.home / "other")
    services.git("sparse-checkout", "set", "web", cwd=other)
    made = services.ok("spawn", "--worktree", cwd=other)
    assert files_in(made["worker"]["cwd"]) == FILES[2:] and not made["warnings"]
    services.git("sparse-checkout", "disable", cwd=other)
    assert files_in(services.ok("spawn", "--worktree", cwd=other)["worker"]["cwd"]) == FILES[1:]


@pytest.mark.parametrize(
    ("kind", "version"),
    [("cone", "system"), *only_in_full(*((kind, git) for kind in KINDS for git in ("old", "new")))],
)
def test_diff_checks_and_landing_see_only_the_worker_s_changes(tiny, kind, version):
    use_git(tiny, version)
    make_sparse(tiny, kind)
    project(tiny, setup="test ! -e web")
    # `read-tree` drops the marks by which git knows that a file is absent on purpose.
    build(tiny, "one", f"{commit('api/new.py')}; git read-tree HEAD; rm api/main.py")
    assert "web/" not in tiny.ok("diff", "one")["diff"]
    tiny.ok("land", "one", "--mode=direct", "--check=test -e api/new.py")
    assert landed_changes(tiny) == ["D", "api/main.py", "A", "api/new.py"]
    assert files_in(tiny.repo) == ["api/new.py"] and not git(tiny, "status", "-s")


def release(user, workspace):
    user.ok("stop", "one")
    user.ok("cleanup", "--execute")
    eventually(lambda: not Path(workspace["path"]).exists())


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
def test_a_workspace_is_made_again_as_sparse_as_it_was(tiny, kind):
    make_sparse(tiny, kind)
    workspace = build(tiny, "one", "echo x >api/new.py; rm README.md")
    tiny.ok("land", "one")
    release(tiny, workspace)
    tiny.git("sparse-checkout", "disable")
    assert tiny.ok("run", "--id=one", "shell ls; git status -s")["reply"] == "api\n D README.md\n?? api/new.py\n"
    assert "web/" not in tiny.ok("diff", "one")["diff"]


@pytest.mark.full
@pytest.mark.parametrize("version", ["old", "new"])
@pytest.mark.parametrize(
    ("command", "changes"),
    [
        ("mkdir web; echo x >web/new.js", ["A", "web/new.js"]),
        ("mkdir web; echo x >web/app.js", ["M", "web/app.js"]),
        ("git rm -q --sparse web/assets/logo.svg", ["D", "web/assets/logo.svg"]),
        ("git sparse-checkout add web; echo x >>api/main.py", ["M", "api/main.py"]),
    ],
)
def test_work_that_leaves_the_sparse_checkout_is_checked_and_restored_with_every_file(tiny, command, changes, version):
    use_git(tiny, version)
    make_sparse(tiny)
    workspace = build(tiny, "one", command)
    diff = tiny.ok("diff", "one")["diff"]
    tiny.ok("land", "one", "--mode=direct", "--check=test -e web/app.js")
    assert landed_changes(tiny) == changes
    assert files_in(tiny.repo) == ["api/main.py"] and not git(tiny, "status", "-s")
    release(tiny, workspace)
    tiny.ok("spawn", "--id=one")
    assert run_in(tiny, "one", "test -e web/app.js") == "status 0\n"
    assert tiny.ok("diff", "one", "--all")["diff"] == diff
