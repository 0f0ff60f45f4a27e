"""Measures what large private workspaces cost, beside the git commands that do the nearest thing."""

import shutil
import time
from pathlib import Path
from statistics import median

from fleet.client import Client
from tests.support.steps import use_tiny
from tests.support.user import User
from tests.support.work import large_repository
from tools.bench.measure import spread, timed

TRACKED_FILES = 5000
UNTRACKED_FILES = 30_000
CLONED_FILES = 50_000
MOST_TIMES_STATUS = 2
MOST_TIMES_CLONE = 1.3
# This lets the work that follows one measurement end before the next begins.
_PAUSE_SECONDS = 0.2


def rows(model, rounds):
    """Yield the rows of the benchmark's main table."""
    yield from idle_turn(model, rounds)
    yield from new_workspace(model, rounds)


def idle_turn(model, rounds):
    """Time a whole turn that changes nothing, from `ask` until `wait` has the turn's checkpoint."""
    user = _user_with_repository(model, TRACKED_FILES)
    call = Client(user.env, lambda _: None).call
    folder = Path(user.ok("spawn", "--worktree", "--id=builder")["worker"]["cwd"])
    for number in range(UNTRACKED_FILES):
        path = folder / f"output-{number // 100}" / f"file-{number}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"This is file {number}.\n" * 20)

    def turn():
        call("ask", {"id": "builder", "text": "hello"})
        [worker] = call("wait", {"ids": ["builder"]})["workers"]
        assert worker["workspace"]["files"] == UNTRACKED_FILES, worker["workspace"]

    def status():
        user.git("status", cwd=folder)

    # The first `git status` refreshes the index, and the first turn stores the new files.
    status()
    call("ask", {"id": "builder", "text": "hello"})
    call("undo", {"id": "builder", "list": True})  # Unlike `wait`, this waits for a checkpoint however long it takes.
    statuses, turns = _take_turns([status, turn], rounds)
    diffs = [timed(call, "diff", {"id": "builder", "stat": True}) for _ in range(3)]
    changes = []
    for number in range(3):
        (folder / "notes.txt").write_text(f"Change {number}.\n")
        changes.append(
            timed(lambda: [call("ask", {"id": "builder", "text": "hi"}), call("wait", {"ids": ["builder"]})])
        )
    user.leave()
    name = f"A turn that changes nothing among {UNTRACKED_FILES:,} untracked files, beside `git status` (s)"
    yield _row(name, statuses, turns, MOST_TIMES_STATUS)
    yield "A turn that changes one file there (s)", "", "", spread(changes), "", "", None
    yield "`diff --stat` there (s)", "", "", spread(diffs), "", "", None


def new_workspace(model, rounds):
    """Time what `--worktree` adds to a `spawn`."""
    user = _user_with_repository(model, CLONED_FILES)
    call = Client(user.env, lambda _: None).call
    clone = user.home / "clone"

    def spawn(**flags):
        return lambda: call("spawn", {"id": "builder", "cwd": str(user.repo), **flags})

    def tidy_up():
        shutil.rmtree(clone, ignore_errors=True)
        if call("list", {})["workers"]:
            call("stop", {"ids": ["builder"]})
            call("forget", {"id": "builder", "acknowledge": True})

    actions = [lambda: user.git("clone", "-q", "--shared", ".", clone), spawn(), spawn(worktree=True)]
    clones, plain, private = _take_turns(actions, rounds, after_each=tidy_up)
    user.leave()
    added = [each - median(plain) for each in private]
    name = f"A workspace of {CLONED_FILES:,} files, beside `git clone --shared` (s)"
    yield _row(name, clones, added, MOST_TIMES_CLONE)


def _user_with_repository(model, files):
    user = User(model)
    use_tiny(user)
    user.repo = large_repository(user, files=files)
    return user


def _take_turns(actions, rounds, after_each=lambda: None):
    """Return the times of each action. The actions alternate, so that all meet the same load, after one warm-up."""
    times = [[] for _ in actions]
    for _ in range(rounds + 1):
        for took, action in zip(times, actions, strict=True):
            time.sleep(_PAUSE_SECONDS)
            took.append(timed(action))
            after_each()
    return [took[1:] for took in times]


def _row(name, bare, own, most):
    return name, "", spread(bare), spread(own), "", f"{most} times bare", median(own) <= most * median(bare)
