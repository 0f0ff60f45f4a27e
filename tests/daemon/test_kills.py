"""SIGKILL for each part, at each step of spawn, send, stop, a landing, undo, sync and cleanup."""

import itertools
import json
import os
import sqlite3
from pathlib import Path

import pytest

from fleet.paths import read_small_file
from tests.support.github import GitHub
from tests.support.signing import sign_with_ssh
from tests.support.steps import configure
from tests.support.user import eventually, finish, systemctl
from tests.support.work import build, commit, commit_as_user, git, project, run_in, subjects

# Each test repeats a command many times, and each wait in it has a limit of its own.
pytestmark = pytest.mark.timeout(3600)

RUNTIME = Path(f"/run/user/{os.getuid()}")
SETTLED = {"idle", "hibernated", "stopped", "failed", "lost"}
# By default the kill comes at every fifth step, and under --full at each.
with_strides = pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.full)])


@pytest.fixture(params=["daemon", *(pytest.param(name, marks=pytest.mark.full) for name in ("cli", "shim", "harness"))])
def each_step(request, tiny):
    """Runs a command again and again, with the kill one step later each time, until it gets through without one."""
    plan = tiny.home / "plan.json"
    drop_in = RUNTIME / f"systemd/user/{tiny.paths.name}.service.d/killer.conf"
    drop_in.parent.mkdir(parents=True)
    killer = Path(__file__).parents[1] / "support/killer"
    drop_in.write_text(
        f"[Unit]\nStartLimitIntervalSec=0\n[Service]\nEnvironment=PYTHONPATH={killer} KILL_PLAN={plan}\n"
    )

    def settle():
        eventually(
            lambda: (
                {w["state"] for w in tiny.ok("list")["workers"]} <= SETTLED and not rows(tiny, "messages WHERE open")
            )
        )

    def run(command, prepare, stride):
        for steps in itertools.count(0, stride):
            prepare(name := f"w{steps}")
            settle()
            given = {"victim": request.param, "steps": steps, "fleet": tiny.paths.name}
            process = tiny.start(
                *(word.format(name) for word in command),
                "--json",
                stdin=-1,
                prefix=["sh", "-c", 'read _; exec "$@"', "sh"],
            )
            plan.write_text(json.dumps({**given, "cli": process.pid}))
            done = finish(process, b"\n")
            settle()
            got_through = plan.exists()
            plan.unlink(missing_ok=True)
            settle()
            assert done.returncode == 0 or request.param != "daemon", done.stdout
            eventually(lambda: tiny.units() == [w["unit"] for w in tiny.ok("list")["workers"] if w["state"] == "idle"])
            yield name, done
            tiny.ok("stop", "--all")
            if got_through:
                assert steps > 2
                return

    yield run
    systemctl("daemon-reload")


def rows(user, what):
    with sqlite3.connect(f"{user.paths.database.as_uri()}?mode=ro", uri=True) as database:
        return database.execute(f"SELECT * FROM {what}").fetchall()


def assert_not_lost(user, name, done):
    """If it was accepted, its sender is told how it ended. The model sees it again only as a repeat."""
    told = [each for each in user.ok("inbox")["messages"] if each["from"] == name and f"for {name}" in each["text"]]
    accepted = rows(user, f"texts WHERE part = 'body' AND text = 'for {name}'")
    assert len(accepted) >= (done.returncode == 0) and len(told) <= len(accepted) <= 1
    assert len(rows(user, f"letters WHERE sender = '{name}' AND about IS NOT NULL")) == len(accepted)
    sessions = [path.read_text() for path in user.paths.state.glob(f"workers/{name}/*/harness/*.json")]
    assert "".join(sessions).count(rf"[Message from operator]\n\nfor {name}") <= 1


@with_strides
def test_spawn(tiny, each_step, stride):
    for name, done in each_step(["spawn", "--id={}", "for {}"], lambda _: None, stride):
        assert_not_lost(tiny, name, done)


@pytest.mark.parametrize("state", ["idle", pytest.param("hibernated", marks=pytest.mark.full)])
@with_strides
def test_send(tiny, each_step, state, stride):
    def prepare(name):
        tiny.ok("spawn", f"--id={name}", "--restart=failure")
        if state == "hibernated":
            tiny.ok("hibernate", name)

    for name, done in each_step(["send", "{}", "for {}"], prepare, stride):
        assert_not_lost(tiny, name, done)
        assert tiny.status(name)["reply"] == f"for {name}" or done.returncode


@with_strides
@pytest.mark.full
def test_stop(tiny, each_step, stride):
    def prepare(name):
        tiny.ok("spawn", f"--id={name}", "--restart=always")

    for name, _ in each_step(["stop", "{}"], prepare, stride):
        assert tiny.status(name)["state"] == "stopped"


@pytest.mark.parametrize("stride", [41, pytest.param(1, marks=pytest.mark.full)])
def test_a_landing_lands_once_or_not_at_all(tiny, each_step, stride):
    def prepare(name):
        build(tiny, name, commit(name), verb="run")

    for name, done in each_step(["land", "{}", "--mode=direct", "--check=true"], prepare, stride):
        eventually(lambda: not rows(tiny, "jobs WHERE open"))
        assert subjects(tiny).count(f"Add {name}") in ([1] if done.returncode == 0 else [0, 1])
        tiny.ok("land", name, "--mode=direct")
        assert subjects(tiny).count(f"Add {name}") == 1 and not git(tiny, "status", "--short")
        tiny.ok("forget", name, "--acknowledge")


@pytest.mark.full
@pytest.mark.parametrize(
    ("strategy", "mode"),
    [("rebase", "direct"), ("merge", "direct"), ("rebase", "pr_review"), ("squash", "artifact_only")],
)
@pytest.mark.parametrize("stride", [13, 1])
def test_signed_commits_land_once_or_not_at_all(tiny, each_step, stride, strategy, mode):
    hub, main = GitHub(tiny), git(tiny, "branch", "--show-current")
    sign_with_ssh(tiny)
    project(tiny, integration={"strategy": strategy, "branch": "work/{id}"})

    def prepare(name):
        build(tiny, name, f"{commit(f'{name}-a')}; {commit(f'{name}-b')}; touch {name}-c", verb="run")
        commit_as_user(tiny, "meanwhile", name)

    def landed(name):
        tip = {"direct": main, "pr_review": hub.tip(f"work/{name}")}.get(mode, f"work/{name}")
        if not tip or not git(tiny, "rev-parse", "--revs-only", tip):
            return []
        return git(
            tiny, "log", "--format=%G? %s", "--no-merges", f"--grep=^Add {name}-", "--topo-order", tip
        ).splitlines()

    for name, done in each_step(["land", "{}", f"--mode={mode}"], prepare, stride):
        eventually(lambda: not rows(tiny, "jobs WHERE open"))
        whole = [f"G Add {name}-{letter}" for letter in "cba"]
        assert landed(name) in ([whole] if done.returncode == 0 else [[], whole])
        tiny.ok("land", name, f"--mode={mode}")
        assert landed(name) == whole and not git(tiny, "status", "--short")
        merges = git(tiny, "log", "--merges", "--format=%G?", f"--grep=Add {name}-", main).split()
        assert merges == (["G"] if strategy == "merge" else [])
        assert len([pull for pull in hub.pulls if name in pull["head"]["ref"].split("/")]) == (mode == "pr_review")
        tiny.ok("forget", name, "--acknowledge")


@pytest.mark.full
@pytest.mark.parametrize("each_step", ["daemon"], indirect=True)
@pytest.mark.parametrize("strategy", ["rebase", "merge"])
def test_each_landing_of_one_workspace_adds_its_new_commits_once(tiny, each_step, strategy):
    root = Path(build(tiny, "one", "true")["path"])
    expected = []

    def prepare(name):
        for file in (f"{name}-a", f"{name}-b"):
            (root / file).touch()
            tiny.git("add", file, cwd=root)
            tiny.git("commit", "-qm", f"Add {file}", cwd=root)
            expected.append(f"Add {file}")
        commit_as_user(tiny, "meanwhile", name)

    command = ["land", "one", "--mode=direct", f"--strategy={strategy}"]
    for count, (_, done) in enumerate(each_step(command, prepare, 1), 1):
        assert json.loads(done.stdout)["landing"]["outcome"] == "merged"
        assert sorted(each for each in subjects(tiny) if each.startswith("Add")) == sorted(expected)
        assert int(git(tiny, "rev-list", "--count", "--merges", "HEAD")) == (count if strategy == "merge" else 0)
        assert not git(tiny, "status", "--short") and not rows(tiny, "jobs WHERE open")


def kinds_of_checkpoints(user):
    return [each["kind"] for each in user.ok("undo", "one", "--list")["checkpoints"]]


def times_told(user, words):
    return str(rows(user, "workers WHERE id = 'one'")).count(words)


@pytest.mark.full
@pytest.mark.parametrize("each_step", ["daemon"], indirect=True)
@pytest.mark.parametrize("stride", [7, 1])
def test_an_undo_happens_once(tiny, each_step, stride):
    """Each undo takes back the one before it, so the files alternate between two states."""
    root = Path(build(tiny, "one", f"{commit('a')}; echo kept >u")["path"])
    run_in(tiny, "one", f"{commit('bad')}; echo bad >u; echo bad >v")
    assert kinds_of_checkpoints(tiny) == ["start", "turn", "turn"]
    states = [{"a": "x", "bad": "x", "u": "bad", "v": "bad"}, {"a": "x", "u": "kept"}]
    for count, (_, done) in enumerate(each_step(["undo", "one"], lambda _: None, stride), 1):
        assert json.loads(done.stdout)["files"] == 3
        assert {path.name: path.read_text().strip() for path in root.glob("[a-z]*")} == states[count % 2]
        assert kinds_of_checkpoints(tiny) == ["start", "turn", "turn", *["undo"] * count]
        assert times_told(tiny, "Your manager used undo") == count


@pytest.mark.full
@pytest.mark.parametrize("each_step", ["daemon"], indirect=True)
@pytest.mark.parametrize("stride", [7, 1])
def test_a_sync_happens_once(tiny, each_step, stride):
    root = Path(build(tiny, "one", f"{commit('a')}; echo kept >u")["path"])
    assert kinds_of_checkpoints(tiny) == ["start", "turn"]
    steps = each_step(["sync", "one"], lambda name: commit_as_user(tiny, name, "new"), stride)
    for count, (name, done) in enumerate(steps, 1):
        assert json.loads(done.stdout)["outcome"] == "synced" and (root / name).exists()
        assert git(tiny, "status", "--short", cwd=root) == "?? u"
        assert git(tiny, "rev-list", "--count", "--merges", "HEAD", cwd=root) == str(count)
        assert kinds_of_checkpoints(tiny) == ["start", "turn", *["sync"] * count]
        assert times_told(tiny, "Your manager merged") == count
    tiny.ok("undo", "one")
    assert not (root / name).exists() and (root / "u").exists()


@pytest.mark.parametrize("stride", [19, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.full
def test_a_pipeline_repeats_no_stage(tiny, each_step, stride, request):
    for name, _ in each_step(
        ["pipeline", "run", "--stages=one,two", "shell echo $AGENT_FLEET_WORKER >>{}; echo done"],
        lambda _: None,
        stride,
    ):
        eventually(lambda: not rows(tiny, "jobs WHERE open"))
        ran = [line.rpartition("-")[2] for line in read_small_file(tiny.repo / name).split()]
        assert ran == ["one", "two"] or request.node.callspec.params["each_step"] != "daemon"
        assert list(dict.fromkeys(ran)) in (["one", "two"], ["one"], [])


@with_strides
@pytest.mark.full
def test_cleanup(tiny, each_step, stride):
    configure(tiny, stoppedWorkerRetentionDays=1e-9, dirtyStoppedWorkerRetentionDays=1e-9)
    for _ in each_step(["cleanup", "--execute"], lambda name: tiny.ok("run", f"--id={name}", "hello"), stride):
        tiny.ok("cleanup", "--execute")
        assert [*tiny.paths.state.glob("workers/*"), *tiny.paths.state.glob("quarantine/*")] == []
        assert [rows(tiny, table) for table in ("workers", "messages", "texts", "transcript", "letters")] == [[]] * 5
