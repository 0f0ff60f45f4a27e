"""What a project's `copy` brings into a workspace, and what it says about the rest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import Site
from tests.support.work import build, commit_as_user, git, project, run_in


def copied(user, *patterns):
    """Make a workspace with these patterns, and return its folder and the warnings."""
    project(user, copy=list(patterns))
    made = user.ok("spawn", "--worktree")
    return Path(made["worker"]["cwd"]), made["warnings"]


def link(user, name, target):
    (user.repo / name).parent.mkdir(parents=True, exist_ok=True)
    (user.repo / name).symlink_to(target)


def test_links_inside_the_repository_lead_to_the_same_place_in_the_workspace(services):
    store = "deps/.store/tool@1/tool"
    services.write(f"project/{store}/cli.js", "run", executable=True)
    os.utime(services.repo / store / "cli.js", (1000, 1000))
    (services.repo / "deps/empty").mkdir()
    targets = {
        "deps/tool": ".store/tool@1/tool",
        "deps/.bin/tool": "../tool/cli.js",
        "deps/tracked": "../README.md",
        "deps/absolute": services.repo / store,
        "deps/out-and-back": "../../project/README.md",
        "deps/top": "..",
    }
    for name, target in {**targets, "deps/broken": "nothing", "deps/loop": "loop", "odd\nname [1] ": "deps"}.items():
        link(services, name, target)
    root, warnings = copied(services, "deps", "odd*")
    assert not warnings and not git(services, "status", "-s", cwd=root)
    for name in targets:
        assert (root / name).resolve() == root / (services.repo / name).resolve().relative_to(services.repo)
    tool = root / "deps/.bin/tool"
    assert os.readlink(tool) == "../tool/cli.js" and os.access(tool, os.X_OK) and tool.stat().st_mtime == 1000
    assert (root / "deps/empty").is_dir() and (root / "deps/broken").is_symlink()


def test_whatever_is_left_out_is_named(services):
    secret = services.write("private/secret", "secret")
    services.write("project/deps/vendored/.git/HEAD", "ref: refs/heads/main")
    services.write("project/local/settings", "x")
    services.write("project/README.md", "Not committed.\n")
    os.mkfifo(services.repo / "deps/pipe")
    for name, target in {"deps/a": secret, "deps/b": "a", "deps/c": "../local", "through": secret.parent}.items():
        link(services, name, target)
    root, warnings = copied(services, "deps", "through/secret", "README.md")
    expected = [
        "`copy: deps` leaves out 2 symbolic link(s), such as deps/a, which leads out of the repository",
        "`copy: deps` keeps 1 link(s) whose target the workspace lacks, such as deps/c -> local",
        "`copy: deps` leaves out 1 socket(s), pipe(s) or device(s), such as deps/pipe",
        "`copy: deps` leaves out the git metadata of 1 nested repository(s), such as deps/vendored",
        "`copy: through/secret` leaves out 1 path(s) behind a symbolic link, such as through/secret",
        "`copy: README.md` leaves out 1 file(s) of which the commit has another version, such as README.md",
    ]
    assert sorted(each.partition(";")[0] for each in warnings if each.startswith("`copy")) == sorted(expected)
    assert sorted(os.listdir(root / "deps")) == ["c", "vendored"] and not os.path.lexists(root / "through")


def test_nothing_is_written_through_a_link_in_the_commit(services):
    (outside := services.home / "outside").mkdir()
    link(services, "conf", outside)
    services.git("add", "conf")
    services.git("commit", "-qm", "Link")
    (services.repo / "conf").unlink()
    services.write("project/conf/inner/a", "x")
    _, warnings = copied(services, "conf", "conf/inner/a")
    assert not list(outside.iterdir()) and len([each for each in warnings if each.startswith("`copy")]) == 2


def test_a_virtual_environment_is_copied_with_a_warning(services):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", services.repo / "env"], check=True)
    root, [warning] = copied(services, "env")
    assert "env, a Python virtual environment, which cannot work in another folder" in warning and "`setup`" in warning
    assert (root / "env/bin/python").resolve() == Path(sys.executable).resolve()


def test_an_ignored_folder_gets_one_rule_and_any_other_hides_no_new_file(services):
    commit_as_user(services, ".gitignore", "deps/\n")
    for name in ("deps/a/b", "deps/c", "conf/d"):
        services.write(f"project/{name}", "x")
    root, _ = copied(services, "deps", "conf")
    assert sorted((root / ".git/info/exclude").read_text().split()[-2:]) == ["/conf/d", "/deps"]


def test_a_file_that_cannot_be_read_fails_the_spawn_and_leaves_no_clone(services):
    services.write("project/.env", "x").chmod(0)
    project(services, copy=[".env"])
    assert "`copy: .env`" in services.fails("spawn", "--worktree")["error"]["message"]
    assert not list(services.paths.workspaces.iterdir()) and not git(services, "for-each-ref", "refs/agent-fleet")


@pytest.mark.full
def test_a_copied_link_is_no_work_until_the_worker_changes_it(tiny):
    link(tiny, "current", "README.md")
    project(tiny, copy=["current"])
    build(tiny, "one", "echo x >>README.md; git checkout README.md", verb="run")
    tiny.ok("forget", "one", "--acknowledge")
    build(tiny, "two", "ln -sf elsewhere current", verb="run")
    assert "the copied file current" in tiny.fails("forget", "two", "--acknowledge")["error"]["message"]


@pytest.mark.full
def test_the_node_modules_of_an_npm_workspace_run_the_workspace_s_own_code(tiny):
    tiny.write("project/package.json", {"workspaces": ["tool"], "scripts": {"test": "tool"}})
    tiny.write("project/tool/package.json", {"name": "tool", "bin": "cli.js", "dependencies": {"far": "1.0.0"}})
    tiny.write("project/tool/cli.js", "#!/usr/bin/env node\nconsole.log(require('far'), 'old')", executable=True)
    with Site() as site:
        site.add_npm_package("far", "module.exports = 'far'")
        install = ["npm", "install", "--no-audit", f"--registry={site.url}"]
        subprocess.run(install, cwd=tiny.repo, env=tiny.env, check=True, capture_output=True)
    tiny.write("project/.gitignore", "node_modules/\n")
    tiny.git("add", ".")
    tiny.git("commit", "-qm", "Add the tool")
    project(tiny, copy=["node_modules"])
    assert not tiny.ok("spawn", "--worktree", "--id=one")["warnings"]
    assert run_in(tiny, "one", "sed -i s/old/new/ tool/cli.js; npm -s test") == "far new\nstatus 0\n"
    tiny.ok("land", "one", "--mode=direct", "--check=npm -s test | grep new")
    assert git(tiny, "show", "--format=", "--name-only") == "tool/cli.js"


@pytest.mark.parametrize("pattern", ["dotfiles", "dotfiles/claude/.credentials.json"])
def test_a_harness_s_folder_that_lies_in_the_checkout_is_never_copied(services, pattern):
    login = services.write("project/dotfiles/claude/.credentials.json", "{}")
    services.env["CLAUDE_CONFIG_DIR"] = str(login.parent)
    services.write("project/.agent-fleet/config.yaml", f"copy: [{pattern}]")
    spawned = services.ok("spawn", "--worktree")
    assert not list(Path(spawned["worker"]["cwd"]).rglob(login.name))
    assert any("a harness's own folder" in warning for warning in spawned["warnings"])
