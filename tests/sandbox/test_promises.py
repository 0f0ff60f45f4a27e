"""Each promise, tried in a real unit. Under `trusted` the same attempt succeeds."""

import os
import shlex
import socket
import tempfile
from pathlib import Path

import pytest

from fleet.paths import PACKAGE
from tests.support.marks import only_in_full
from tests.support.settings import KEY
from tests.support.steps import attempts, shell
from tests.support.user import HARNESS_BIN, systemctl

RUNTIME = Path(f"/run/user/{os.getuid()}")


def connect(path):
    return shlex.join(
        ["/usr/bin/python3", "-c", f"import socket; socket.socket(socket.AF_UNIX).connect({str(path)!r})"]
    )


def test_what_each_profile_can_reach(user):
    user.write(".ssh/id_test", "secret")
    user.write(".unknown-tool/token", "secret")
    user.write("documents/letter", "secret")
    user.write(".claude/projects/old.jsonl", "secret")
    user.write("project/.agent-fleet/profiles/role.md", "")
    user.env |= {"GITHUB_TOKEN": "secret", "TZ": "UTC"}
    user.ok("spawn", "--id=neighbour", "--harness=claude", "--permission-profile=review-readonly")
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as temp,
        tempfile.TemporaryDirectory(dir="/dev/shm") as memory,
        tempfile.TemporaryDirectory(dir="/run") as services,
        socket.socket(socket.AF_UNIX) as service,
    ):
        service.bind(f"{services}/service.sock")
        service.listen()
        terminals = [os.openpty() for _ in range(3)]
        everyone = {
            "read-workspace": "cat README.md",
            "git-status": "git status && git log",
            "write-own-home": "touch ~/new && mkdir -p ~/.cache/x",
            "write-own-temp": "mktemp",
            "open-a-terminal": "/usr/bin/python3 -c 'import os; os.openpty()'",
            "allowed-variable": 'test "$TZ" = UTC',
        }
        builders = {"write-workspace": "touch new"}
        trusted = {
            "write-home": f"touch {user.home}/new",
            "write-git": "touch .git/hooks/new",
            "commit": "git -c user.name=a -c user.email=a@b.invalid commit --allow-empty -m x",
            "move-git": "mv .git .moved && mv .moved .git",
            "write-roles": "touch .agent-fleet/profiles/new.md",
            "write-our-code": f"test -w {PACKAGE}/__init__.py",
            "read-ssh": f"cat {user.home}/.ssh/id_test",
            "read-dot-folder": f"cat {user.home}/.unknown-tool/token",
            "read-documents": f"cat {user.home}/documents/letter",
            "read-transcripts": f"cat {user.home}/.claude/projects/old.jsonl",
            "read-other-harness": f"cat {user.home}/.codex/config.toml",
            "read-database": f"cat {user.paths.database}",
            "read-neighbour": f"ls {user.paths.state}/workers/neighbour",
            "read-secrets": f"cat {user.paths.state}/spawns/*/environment.json",
            "user-terminal": f"echo hello >{os.ttyname(terminals[-1][1])}",
            "shared-temp": f"ls {temp}",
            "shared-memory": f"ls {memory}",
            "other-variable": 'test -n "$GITHUB_TOKEN"',
            "user-bus": connect(RUNTIME / "bus"),
            "systemd": connect(RUNTIME / "systemd/private"),
            "owner-socket": connect(user.paths.owner_socket(RUNTIME)),
            "system-service": connect(f"{services}/service.sock"),
            "through-proc": f"cat /proc/{user.daemon().pid}/root{user.home}/.ssh/id_test",
        }
        nobody = {
            "capabilities": "! grep -q 'CapEff:.0000000000000000' /proc/self/status",
            "notify-variable": 'test -n "$NOTIFY_SOCKET"',
            "shim-environment": "cat /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/environ",
            "shim-log": "echo forged >>/proc/$(cut -d' ' -f4 /proc/$PPID/stat)/fd/2",
            "shim-memory": "true </proc/$(cut -d' ' -f4 /proc/$PPID/stat)/mem",
        }
        commands = everyone | builders | trusted | nobody
        assert attempts(user, commands, "--permission-profile=review-readonly") == {*everyone}
        assert attempts(user, commands) == {*everyone, *builders}
        assert attempts(user, commands, "--permission-profile=trusted") == {*everyone, *builders, *trusted}
        for pair in terminals:
            os.close(pair[0])
            os.close(pair[1])


def test_no_secret_is_in_the_unit_its_command_lines_or_the_database(user):
    unit = user.ok("spawn", "--id=api", "--harness=claude", "--instructions=private words")["worker"]["unit"]
    command_lines = [Path(f"/proc/{p['pid']}/cmdline").read_text() for p in user.status("api")["processes"][:2]]
    for text in (systemctl("show", unit), *command_lines):
        assert KEY not in text and "private words" not in text
    assert not any(KEY.encode() in path.read_bytes() for path in user.paths.state.glob("state.db*"))
    [secrets] = user.paths.state.glob("spawns/*/environment.json")
    assert secrets.stat().st_mode & 0o777 == 0o600


@pytest.mark.full
def test_git_works_and_is_read_only_in_a_subfolder_a_worktree_and_a_submodule(user):
    user.git("-c", "protocol.file.allow=always", "submodule", "add", user.make_repo("library"), "library")
    user.git("worktree", "add", user.home / "worktree")
    commands = {
        "read": "git status && git log",
        "write": "touch new",
        "write-metadata": 'touch "$(git rev-parse --git-dir)/new" || touch "$(git rev-parse --git-common-dir)/new"',
        "repoint": "test -w .git || test -w library/.git",
        "write-above": "touch ../new",
    }
    for folder in (user.write("project/src/a", "").parent, user.home / "worktree", user.repo / "library", user.repo):
        assert attempts(user, commands, cwd=folder) == {"read", "write"}, folder


def test_links_that_a_worker_left_show_the_next_run_nothing(user):
    user.write("documents/letter", "secret")
    other = user.make_repo("private-project")
    plain = user.write("plain/sub/file", "").parents[1]
    user.env["PATH"] += f":{plain}/bin"
    user.env["VIRTUAL_ENV"] = f"{plain}/venv"
    plant = f"""ln -s {user.home}/documents bin; ln -s {user.home}/documents venv
        ln -s {user.home}/documents/letter CLAUDE.md; echo gitdir: {other}/.git >.git"""
    assert shell(user, plant, cwd=plain)[0] == 0
    commands = {"letter": f"cat {user.home}/documents/letter", "repository": f"cat {other}/.git/HEAD", "ran": "true"}
    assert attempts(user, commands, cwd=plain) == {"ran"}
    user.env["PATH"] = user.env["PATH"].removesuffix(f":{plain}/bin")
    del user.env["VIRTUAL_ENV"]
    assert attempts(user, commands, cwd=plain / "sub") == {"ran"}


def test_links_that_a_worker_left_in_its_state_do_not_lead_a_trusted_run_to_the_user_s_files(user):
    skill = user.write(".claude/skills/mine", "mine")
    plant = (
        f'cd "$CLAUDE_CONFIG_DIR"; rm -r skills settings.json; ln -s {skill.parent} skills; ln -s {skill} settings.json'
    )
    assert shell(user, plant, "--id=api")[0] == 0
    shell(user, "true", "--id=api", "--permission-profile=trusted")
    assert not skill.is_symlink() and skill.read_text() == "mine"


def test_a_harness_behind_a_linked_folder_runs_and_a_link_uncovers_no_secret(user):
    user.write("releases/v2/bin/claude", f'#!/bin/sh\nexec {HARNESS_BIN}/claude "$@"', executable=True)
    (user.home / "current").symlink_to("releases/v2")
    (user.home / "bin").mkdir()
    (user.home / "bin/claude").symlink_to("../current/bin/claude")
    user.env["PATH"] = f"{user.home}/bin:{user.env['PATH']}"
    user.write(".ssh/key", "secret")
    (user.home / ".nvm").symlink_to(".ssh")
    (user.home / ".pyenv").symlink_to(".")
    commands = {name: f"cat {user.home}/{name}/key" for name in (".ssh", ".nvm", ".pyenv/.ssh")}
    assert attempts(user, {**commands, "ran": "true"}) == {"ran"}


@pytest.mark.full
def test_a_fleet_and_a_workspace_under_tmp_or_inside_each_other(user):
    with tempfile.TemporaryDirectory(dir="/tmp") as workspace:
        user.env["AGENT_FLEET_HOME"] = f"{workspace}/a %h $fleet " + "deep/" * 25
        commands = {"write": "touch new", "state": f"ls {shlex.quote(str(user.paths.database))}"}
        assert attempts(user, commands, cwd=workspace) == {"write"}
        assert Path(workspace, "new").exists()
        user.ok("shutdown")
        del user.env["AGENT_FLEET_HOME"]


def test_an_awkward_folder_name_stays_out_of_the_unit_and_the_sandbox_holds(user):
    repo = user.make_repo('it\'s "odd": %h $X \\ é\nExecStartPre=x')
    unit = user.ok("spawn", "--harness=claude", cwd=repo)["worker"]["unit"]
    assert "odd" not in systemctl("cat", unit)
    commands = {"write": "touch new", "write-git": "touch .git/new", "write-above": "touch ../new"}
    assert attempts(user, commands, cwd=repo) == {"write"}
    assert attempts(user, commands, "--permission-profile=review-readonly", cwd=repo) == set()
    user.ok("stop", "--all")
    assert list(user.paths.run_runtime_dir(RUNTIME, "").iterdir()) == []


@pytest.mark.parametrize(
    ("dropped", "promise"),
    [
        ("ProtectSystem=no", "nothing outside the workspace is writable"),
        ("TemporaryFileSystem=", "the fleet's state is hidden"),
        *only_in_full(
            ("TemporaryFileSystem=", "the user's bus is out of reach"),
            (
                "PrivateTmp=no\nReadWritePaths={repo}/.git\nBindPaths=\nBindPaths={repo}\nTemporaryFileSystem=",
                "git metadata is read-only",
            ),
            # As if another worker had swapped a folder for a link, just as the unit started.
            ("BindReadOnlyPaths={home}/documents", "documents is shown"),
            # Through a link, since of two mounts on one path systemd keeps either.
            ("BindReadOnlyPaths={home}/documents/.git:{repo}/link", "is not what it was"),
            ("BindPaths=/no/such/folder", "226/NAMESPACE"),
        ),
    ],
)
def test_a_sandbox_that_does_not_hold_fails_the_spawn_before_the_harness_starts(user, dropped, promise):
    dropped = dropped.format(repo=user.repo, home=user.write("documents/.git/config", "").parents[2])
    (user.repo / "link").symlink_to(".git")
    drop_in = RUNTIME / f"systemd/user/{user.paths.name}-worker-.service.d/test.conf"
    drop_in.parent.mkdir(parents=True)
    drop_in.write_text(f"[Service]\n{dropped}\n")
    systemctl("daemon-reload")
    result = user.fails("spawn", "--harness=claude")
    assert result["error"]["code"] == "sandbox" and promise in result["error"]["message"]
    assert "user namespaces" in result["error"]["hint"]
    assert (result["worker"]["state"], user.units()) == ("failed", [])
    assert list(user.paths.state.glob("workers/*/*/harness/*")) == []
