"""Tests that snapshots read only what has changed, and that the shortcuts for this never hide a change."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.paths import PACKAGE
from fleet.shim.snapshot.cache import CACHE_FOLDER
from fleet.workspaces.change_detector import ChangeDetector, _queued_events
from tests.support.terminal import Terminal
from tests.support.user import eventually
from tests.support.work import build, commit_as_user, git, run_in

FILES = "mkdir -p many/deep && for n in $(seq 40); do seq $n >many/$n; done && echo deep >many/deep/file"


class Snapshots:
    """Runs the snapshot program on the user's repository, which stands in for a workspace."""

    def __init__(self, user):
        self.user = user
        self.base = git(user, "rev-parse", "HEAD")
        self.cached = user.home / "cached"

    def change(self, command):
        """Run a shell command, and wait until its files are old enough for the cache to trust their time stamps."""
        subprocess.run(["sh", "-ec", command], cwd=self.user.repo, env=self.user.env, check=True, capture_output=True)
        clock = self.user.home / "clock"
        clock.touch()
        changed_ns = clock.stat().st_ctime_ns
        eventually(lambda: clock.touch() or clock.stat().st_ctime_ns > changed_ns + 30 * 10**6)

    def take(self, folder=None, **request):
        folder = folder or self.cached
        folder.mkdir(exist_ok=True)
        request = {
            "bases": [self.base],
            "landed": [],
            "made_ns": 0,
            "wants_diff": False,
            "wants_bundle": False,
        } | request
        env = {**self.user.env, "AGENT_FLEET_ARTIFACTS": str(folder), "AGENT_FLEET_WORKSPACE": str(self.user.repo)}
        script = [sys.executable, "-I", "-S", PACKAGE / "shim/snapshot/__main__.py", json.dumps(request)]
        subprocess.run(script, cwd=self.user.repo, env=env, check=True)
        return json.loads((folder / "work.json").read_text())

    def cached_objects(self):
        return list((self.cached / CACHE_FOLDER).glob("*/objects/??/*"))


class OpenedFiles:
    """Gives a function that returns the files of one folder which any process has opened since its last call."""

    def __init__(self, folder):
        libc, in_open = ctypes.CDLL(None), 0x20
        self._descriptor = libc.inotify_init1(os.O_NONBLOCK)
        assert libc.inotify_add_watch(self._descriptor, os.fsencode(folder), in_open) >= 0

    def __enter__(self):
        is_folder = 0x40000000
        return lambda: {name.decode() for _, kind, name in _queued_events(self._descriptor) if not kind & is_folder}

    def __exit__(self, *_):
        os.close(self._descriptor)


def test_a_snapshot_opens_and_bundles_only_the_files_that_changed(user):
    snapshots = Snapshots(user)
    snapshots.change(FILES)
    with OpenedFiles(user.repo / "many") as opened:
        first = snapshots.take()
        assert len(opened()) == 40
        assert snapshots.take() == first
        assert opened() == set()
        snapshots.change("echo more >>many/7")
        opened()
        second = snapshots.take(wants_bundle=True, stored_snapshot=first["snapshot"])
        assert opened() == {"7"}
    assert (second["files"], second["insertions"]) == (41, first["insertions"] + 1)
    pack = (snapshots.cached / "bundle").read_bytes().partition(b"\n\n")[2]
    assert int.from_bytes(pack[8:12]) == 4  # These are the commit, two trees and the blob.


CHANGES = [
    "cp -p many/1 /tmp/time-$$ && echo 2 >many/1 && touch -r /tmp/time-$$ many/1 && rm /tmp/time-$$",
    "chmod +x many/2 && rm many/3 && printf 'a\\r\\n' >many/crlf && printf '\\0' >many/binary",
    "echo '* text' >many/.gitattributes",
    "git add many/deep many/4 && git -c user.name=A -c user.email=a@example.invalid commit -qm some",
    "echo many/5 >.gitignore",
    "mv many/deep many/moved && ln -s moved many/deep && echo many/deep >>.gitignore",
    "rm many/6 && mkdir many/6 && echo inner >many/6/file && git init -q many/6",
    "git config core.fileMode false",
    "git update-index --chmod=+x many/4",
    "git mv many/4 renamed && chmod 0 many/8",
]


@pytest.mark.parametrize("count", [3, pytest.param(len(CHANGES), marks=pytest.mark.full)])
def test_a_snapshot_with_the_cache_equals_one_without(user, count):
    snapshots = Snapshots(user)
    snapshots.change(FILES)
    snapshots.take()
    for number, change in enumerate(CHANGES[:count]):
        snapshots.change(change)
        work = snapshots.take()
        assert work == snapshots.take(user.home / f"fresh-{number}"), change
        [objects] = (snapshots.cached / CACHE_FOLDER).glob("*/objects")
        command = ["git", "diff", "--numstat", "--find-renames", snapshots.base, work["snapshot"]]
        env = {**user.env, "GIT_OBJECT_DIRECTORY": str(objects)}
        lines = subprocess.check_output(command, cwd=user.repo, env=env, text=True).splitlines()
        insertions = sum(int(line.split()[0].replace("-", "0")) for line in lines)
        assert (work["files"], work["insertions"]) == (len(lines), insertions), change


def test_the_cache_drops_old_versions_and_recovers_from_damage(user):
    snapshots = Snapshots(user)
    snapshots.change("echo 1 >file")
    snapshots.take()
    snapshots.change("echo 2 >file")
    work = snapshots.take()
    assert len(snapshots.cached_objects()) == 3  # These are the commit, its tree and the blob.
    for path in snapshots.cached_objects():
        path.unlink()
    assert snapshots.take() == work


@pytest.mark.parametrize(
    "change",
    [
        "echo 2 >>a/b/file",
        "chmod +x a/b/file",
        "rm a/b/file",
        "mkdir a/new",
        "mv a/b ../b",
        "ln -s x a/link",
        "touch .git/index.lock && mv .git/index.lock .git/index",
        "touch a/index.lock",
        "mv ../tree ../moved",
    ],
)
def test_the_detector_notices_each_kind_of_change(tmp_path, change):
    root, detector = tmp_path / "tree", ChangeDetector()
    subprocess.run("mkdir -p tree/a/b tree/.git && echo 1 >tree/a/b/file", shell=True, cwd=tmp_path, check=True)
    detector.watch(str(root))
    detector.remember(str(root), "report")
    subprocess.run("cat a/b/file && touch .git/index.lock && rm .git/index.lock", shell=True, cwd=root, check=True)
    assert detector.recall(str(root)) == "report"
    subprocess.run(change, shell=True, cwd=root, check=True)
    assert detector.recall(str(root)) is None


def test_the_detector_vouches_only_for_folders_that_it_has_room_to_watch(tmp_path):
    detector = ChangeDetector(most_watches=4)
    for name in ("old/1", "used/1", "new/1", "large/1/2/3/4"):
        (tmp_path / name).mkdir(parents=True)

    def recalled_after_watching(name):
        detector.watch(str(tmp_path / name))
        detector.remember(str(tmp_path / name), name)
        return detector.recall(str(tmp_path / name))

    assert [recalled_after_watching(name) for name in ("old", "used", "new")] == ["old", "used", "new"]
    assert [detector.recall(str(tmp_path / name)) for name in ("old", "used")] == [None, "used"]
    assert [recalled_after_watching(name) for name in ("large", "missing", "old")] == [None, None, "old"]


def checkpoints_of(user):
    """Wait for the snapshot of the last turn of the worker `one`, and return the turns that have a checkpoint."""
    return [each["turn"] for each in user.ok("undo", "one", "--list")["checkpoints"]]


def test_turns_and_diffs_read_no_unchanged_file_and_a_terminal_is_not_flooded(tiny):
    folder = Path(build(tiny, "one", f"{FILES} && seq 5000 >long")["path"])
    checkpoints_of(tiny)
    run_in(tiny, "one", "sleep 0.05; touch long")  # The next snapshot finds the other files old enough to cache.
    checkpoints_of(tiny)
    with OpenedFiles(folder / "many") as opened, OpenedFiles(folder / ".git") as opened_by_git:
        tiny.ok("ask", "one", "hello")
        assert "many/7" in tiny.ok("diff", "one", "--name-only")["diff"]
        assert opened_by_git() == set()  # No snapshot was taken.
        (folder / "many/7").write_text("changed\n")
        assert "+changed" in tiny.ok("diff", "one", "many/7")["diff"]
        tiny.ok("shutdown")
        tiny.ok("diff", "one", "--stat")
        assert opened() == {"7"}
    assert checkpoints_of(tiny) == [0, 1, 2, 3]
    with Terminal(tiny, "diff", "one", GIT_PAGER="cat") as terminal:
        terminal.shows("only the start of the diff")
    assert terminal.raw.count(b"\n") < 1010


def test_a_workspace_survives_the_pruning_of_a_branch_that_its_worker_used(tiny):
    tiny.git("switch", "-qc", "draft")
    commit_as_user(tiny, "draft", "only here")
    draft = git(tiny, "rev-parse", "HEAD")
    tiny.git("switch", "-q", "-")
    build(tiny, "one", f"git merge -q {draft}")
    checkpoints_of(tiny)
    run_in(tiny, "one", "git gc -q")
    tiny.git("branch", "-qD", "draft")
    tiny.git("reflog", "expire", "--expire=now", "--all")
    tiny.git("gc", "-q", "--prune=now")
    assert draft not in git(tiny, "cat-file", "--batch-all-objects", "--batch-check")
    assert run_in(tiny, "one", "git fsck --no-dangling && git show HEAD:draft") == "only herestatus 0\n"
    found = tiny.ok("diff", "one")
    assert "+only here" in found["diff"] and not found["warnings"]
