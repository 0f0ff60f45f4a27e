"""The rules for what a user's settings name: links, hook commands and deny patterns. No harness is started."""

import socket
from pathlib import Path

import pytest

from fleet.drivers.claude import rules
from fleet.drivers.command_paths import named_paths, used_by
from fleet.drivers.linked_paths import follow_links
from fleet.drivers.project_folders import ProjectFolders

HOME = Path("/home/me")
PRIVATE = ProjectFolders(root=Path("/clone"), users_root=HOME / "work/app")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("~/a.sh --rules=$HOME/r.txt >>~/log 2>&1", ["a.sh", "r.txt"]),
        ('MODE=1 env python3 "${HOME}/my tools"/a.py', ["my tools/a.py"]),
        ("cd ~/tools && ./a.sh | tee -a ~/log", ["tools/a.sh"]),
        ("bash -lc '. ~/lib.sh; check'", ["lib.sh"]),
        ('[ -x ~/a.sh ] && "${UNSET:-/home/me}/b.sh"', ["a.sh", "b.sh"]),
        ('grep -q "$HOME/secret" && exit 2; grep -e ~/secret -f ~/patterns', ["patterns"]),
    ],
)
def test_a_command_names_what_it_runs_and_reads_but_not_what_it_guards_or_writes(command, expected):
    found = [each.path for each in named_paths(command, {"HOME": str(HOME)}, Path("/clone"))]
    assert [str(path.relative_to(HOME)) for path in found if path.is_relative_to(HOME)] == expected


def test_a_script_brings_what_it_loads_but_not_what_it_guards(tmp_path):
    loaded = [write(tmp_path / name) for name in ("hooks/lib/common.sh", "hooks/blocked.txt", "shared/more.sh")]
    for name in ("hooks/.env", "hooks/secrets.yaml", "hooks/unrelated.sh", "secrets/prod.txt"):
        write(tmp_path / name)
    text = '. $DIR/lib/common.sh; . "$HOME"/shared/more.sh; grep -f "${DIR}/blocked.txt" -e .env -e ~/secrets/prod.txt'
    text += " -e secrets.yaml"
    assert sorted(used_by(write(tmp_path / "hooks/guard.sh", text), tmp_path)) == sorted(loaded)


def test_links_are_followed_at_any_depth_but_not_through_a_workspace_or_to_the_home(tmp_path):
    wanted, private = write(tmp_path / "dotfiles/skill.md"), write(tmp_path / "private")
    folder = write(tmp_path / "skills/a/b/plain").parent
    workspace = write(tmp_path / "workspace/file").parent
    (workspace / "swapped").symlink_to(private)
    targets = ["../../../dotfiles/skill.md", workspace / "swapped", tmp_path, folder / "3", "missing", tmp_path / "s"]
    for number, target in enumerate(targets):
        (folder / str(number)).symlink_to(target)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        found = follow_links(tmp_path / "skills", [workspace], tmp_path).needed
    assert found == [tmp_path / "skills", folder / "0", wanted]


@pytest.mark.parametrize(
    ("rule", "in_worker"),
    [
        ("Read(~/work/app/.env)", "Read(//clone/.env)"),
        ("Read(~/notes/**)", "Read(//home/me/notes/**)"),
        ("Edit(//home/*/work/app/db/**)", "Edit(//clone/db/**)"),
        ("Read(~/**/*.pem)", "Read(//clone/**/*.pem)"),
        ("Edit(~/work)", "Edit(//clone/**)"),
        ("Edit(/src/gen/**)", "Edit(//clone/src/gen/**)"),
        ("Bash(~/work/app/deploy.sh:*)", "Bash(/clone/deploy.sh:*)"),
    ],
)
def test_a_deny_rule_covers_the_same_files_in_a_private_workspace(rule, in_worker):
    assert in_worker in rules.for_worker([rule], bases=[PRIVATE.users_root], home=HOME, project=PRIVATE)


def test_a_deny_rule_for_another_project_does_not_reach_the_workspace():
    denied = ["Read(~/work/app2/**)", "Bash(rm ~/work/app2)"]
    assert "/clone" not in str(rules.for_worker(denied, bases=[], home=HOME, project=PRIVATE))
