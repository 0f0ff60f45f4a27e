import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.isolate import SMALL_DISK
from tests.support.marks import only_in_full
from tests.support.steps import configure
from tests.support.user import eventually, finish, systemctl

AT_ONCE = 1e-9


def names(result):
    return sorted(Path(action["name"]).name for action in result["actions"])


def ids(user):
    return sorted(worker["id"] for worker in user.ok("history")["workers"])


def units_of_ours(pattern):
    return systemctl("list-units", "--plain", "--no-legend", pattern) + systemctl(
        "list-units", "--plain", "--no-legend", pattern.replace("-", "_")
    )


@pytest.mark.full
def test_retention_is_longer_where_the_workspace_is_dirty_or_that_is_unknown(tiny):
    dirty, plain = tiny.make_repo("dirty"), tiny.write("plain/file", "").parent
    tiny.git("config", "status.showUntrackedFiles", "no", cwd=dirty)
    tiny.git("config", "core.fsmonitor", f"touch {tiny.home}/escaped; false", cwd=dirty)
    for name, folder in (("clean", tiny.repo), ("dirty", dirty), ("unknown", plain)):
        tiny.ok("run", f"--id={name}", f"shell [ {name} = clean ] || touch new; echo done", cwd=folder)
    for name in ("asleep", "awake"):
        tiny.ok("spawn", f"--id={name}")
    tiny.ok("hibernate", "asleep")
    assert tiny.ok("cleanup")["actions"] == []

    configure(tiny, stoppedWorkerRetentionDays=AT_ONCE, recentStoppedWorkerHours=AT_ONCE)
    assert [worker["id"] for worker in tiny.ok("list")["workers"]] == ["asleep", "awake"]
    planned = tiny.ok("cleanup")["actions"]
    assert [each["name"] for each in planned if each["kind"] == "record"] == ["clean", "asleep"] and len(ids(tiny)) == 5
    tiny.ok("cleanup", "--execute")
    assert ids(tiny) == ["awake", "dirty", "unknown"] == sorted(os.listdir(tiny.paths.state / "workers"))
    assert not (tiny.home / "escaped").exists()

    configure(tiny, stoppedWorkerRetentionDays=AT_ONCE, dirtyStoppedWorkerRetentionDays=AT_ONCE)
    tiny.ok("cleanup", "--execute")
    assert ids(tiny) == ["awake"] and (dirty / "new").exists() and tiny.ok("ask", "awake", "hello")["reply"] == "hello"
    assert [str(path) for path in tiny.paths.state.glob("caches/*")] == [tiny.status("awake")["cacheFolder"]]


def test_retention_is_longer_while_a_reply_is_unread(tiny):
    configure(tiny, stoppedWorkerRetentionDays=AT_ONCE)
    tiny.ok("spawn", "--id=api", "the result")
    eventually(lambda: tiny.status("api")["unread"])
    tiny.ok("stop", "api")
    tiny.ok("cleanup", "--execute")
    assert [letter["text"] for letter in tiny.ok("inbox")["messages"]] == ["the result"]
    assert "api" in names(tiny.ok("cleanup", "--execute")) and ids(tiny) == []


def test_orphan_folders_go_and_nothing_that_is_not_ours_is_touched(tiny):
    configure(tiny, orphanRuntimeRetentionMinutes=AT_ONCE)
    keep = tiny.write("keep/file", "")
    tiny.ok("spawn", "--id=api-2")
    tiny.ok(
        "run",
        "--id=api",
        f"shell ln -s {keep.parent} ~/link; mkdir -p ~/locked/x; chmod 0 ~/locked; touch ~/.cache/x; echo ok",
    )
    assert list(tiny.paths.state.glob("workers/api/*/home/.cache")) == []
    orphan = tiny.write(tiny.paths.run_folder("0123456789ab") / "x", "").parent
    theirs = f"{tiny.paths.name}-worker-mine.service"
    subprocess.run(["systemd-run", "--user", "-q", f"--unit={theirs}", "sleep", "600"], check=True)
    assert names(tiny.ok("cleanup", "--execute")) == [orphan.name] and not orphan.exists()

    assert "--acknowledge" in tiny.fails("forget", "api", status=2)["error"]["hint"]
    assert tiny.fails("forget", "api-2", "--acknowledge")["error"]["code"] == "busy"
    assert tiny.fails("forget", "api", "--acknowledge", "--manager=rival")["error"]["code"] == "not_yours"
    assert names(tiny.ok("forget", "api", "--acknowledge")) == ["api"]
    assert ids(tiny) == ["api-2"] == os.listdir(tiny.paths.state / "workers") and keep.exists()
    assert list(tiny.paths.state.glob("quarantine/*")) == [] and systemctl("is-active", theirs)
    systemctl("stop", theirs)


def test_nothing_is_deleted_through_a_link_or_while_a_unit_of_that_worker_runs(tiny):
    for name in ("api", "web"):
        tiny.ok("run", f"--id={name}", "hello")
    workers, moved = tiny.paths.state / "workers", tiny.home / "moved"
    workers.rename(moved)
    workers.symlink_to(moved)
    assert "link" in tiny.fails("prune", "--acknowledge")["error"]["message"] and len(os.listdir(moved)) == 2
    workers.unlink()
    moved.rename(workers)

    unit = tiny.paths.worker_unit("api", "0123456789ab")
    stubborn = [
        "systemd-run",
        "--user",
        "-q",
        f"--unit={unit}",
        "sh",
        "-c",
        f"trap '' TERM; until [ -e {moved} ]; do sleep 0.05; done",
    ]
    subprocess.run(stubborn, check=True)
    assert {each["name"]: each["status"] for each in tiny.fails("prune", "--acknowledge")["actions"]} == {
        "api": "failed",
        "web": "done",
    }
    moved.touch()
    eventually(lambda: tiny.units() == [])
    assert names(tiny.ok("prune", "--acknowledge")) == ["api"]


def test_the_timer_cleans_up_by_itself_and_uninstall_removes_every_unit(tiny):
    retention = {"dirtyStoppedWorkerRetentionDays": AT_ONCE, "stoppedWorkerRetentionDays": AT_ONCE}
    configure(tiny, cleanupTimerEnabled=True, cleanupTimerMinutes=0.02, **retention)
    tiny.cli("run", "--id=api", "hello")
    eventually(lambda: not (tiny.paths.state / "workers/api").exists())
    timer = f"{tiny.paths.name}-cleanup.timer"
    assert systemctl("is-enabled", timer) == "enabled\n" and "Persistent=yes" in systemctl("show", timer)
    file = Path(systemctl("show", "--value", "--property=FragmentPath", timer).strip())
    tiny.ok("spawn", "--id=web")
    assert [worker["id"] for worker in tiny.ok("uninstall")["workers"]] == ["web"]
    assert units_of_ours(f"{tiny.paths.name}*") == "" and list(file.parent.rglob(f"{tiny.paths.name}*")) == []


def test_the_timer_fires_at_each_start_of_its_own_as_at_a_login(tiny):
    tiny.write(".config/agent-fleet/config.json", {"defaultHarness": "tiny"})
    tiny.ok("run", "hello")
    timer = f"{tiny.paths.name}-cleanup.timer"

    def last_firing():
        return systemctl("show", "--value", "--property=LastTriggerUSecMonotonic", timer).strip()

    eventually(lambda: last_firing() != "0")
    first = last_firing()
    systemctl("restart", timer)
    eventually(lambda: last_firing() not in ("0", first))


@pytest.mark.parametrize("ends_by", ["itself", *only_in_full("SIGTERM")])
def test_an_ephemeral_run_leaves_nothing(tiny, ends_by):
    with tempfile.TemporaryDirectory() as temp:
        tiny.env["TMPDIR"] = temp
        task = "shell cut -d/ -f5 /proc/self/cgroup >x; mv x name; until [ -e opened ]; do sleep 0.05; done; echo done"
        running = tiny.start("run", "--ephemeral", task)
        eventually((tiny.repo / "name").exists)
        running.terminate() if ends_by == "SIGTERM" else (tiny.repo / "opened").touch()
        assert finish(running).stdout == ("done\n" if ends_by == "itself" else "")
        name = (tiny.repo / "name").read_text().strip().removesuffix(".slice").replace("_", "-")
        assert name.startswith("agent-fleet-") and units_of_ours(f"{name}*") == ""
        assert os.listdir(temp) == [] and not tiny.paths.state.exists()
        # Other tests delete their folders meanwhile, which os.walk passes over.
        left = [each for _, folders, files in os.walk(f"/run/user/{os.getuid()}") for each in (*folders, *files)]
        assert [each for each in left if each.startswith(name)] == []


@pytest.mark.full
def test_a_failed_ephemeral_run_does_not_offer_to_resume_its_worker(tiny):
    error = tiny.fails("run", "--ephemeral", "--id=once", "--check=false", "hello")["error"]
    assert error["code"] == "check_failed" and "once" not in error["hint"] and "--ephemeral" in error["hint"]


@pytest.mark.full
def test_no_hint_in_the_json_of_a_crashed_ephemeral_run_names_its_worker(tiny):
    failure = tiny.fails("run", "--ephemeral", "--id=once", "crash")
    worker = failure["worker"]
    for each in (failure["error"], worker["reason"], worker["lastMessage"]["reason"], failure["message"]["reason"]):
        assert "once" not in each["hint"] and "--ephemeral" in each["hint"]


def test_an_ephemeral_run_gets_no_workspace_since_the_work_would_go_with_it(tiny):
    error = tiny.fails("run", "--ephemeral", "--worktree", "hello", status=2)["error"]
    assert error["code"] == "usage" and "--no-worktree" in error["hint"]


def spawn_two(user):
    user.ok("spawn", "--id=api", "--restart=always")
    user.ok("spawn", "--id=web")
    assert user.ok("ask", "web", "before")["reply"] == "before"


def assert_stop_works_and_lasts(user, mend, words):
    error = user.fails("send", "web", "x" * 100_000)["error"]
    assert error["code"] == "database" and words in error["hint"]
    assert user.ok("stop", "api")["workers"][0]["state"] == "stopped" and len(user.units()) == 1
    mend()
    assert user.ok("ask", "web", "after")["reply"] == "after"
    eventually(lambda: user.status("api")["state"] == "stopped")


@pytest.mark.full
def test_a_locked_database(tiny):
    spawn_two(tiny)
    (holder := sqlite3.connect(tiny.paths.database, isolation_level=None)).execute("BEGIN IMMEDIATE")
    assert_stop_works_and_lasts(tiny, holder.close, "close the program")


@pytest.mark.full
def test_a_full_disk(tiny):
    tiny.env["XDG_STATE_HOME"] = str(SMALL_DISK)
    spawn_two(tiny)
    subprocess.run(f"cat /dev/zero >{SMALL_DISK}/filler", shell=True, capture_output=True)
    assert "space" in str(tiny.fails("spawn")["error"])
    assert_stop_works_and_lasts(tiny, (SMALL_DISK / "filler").unlink, "free space")


@pytest.mark.full
def test_a_damaged_database_is_moved_aside_and_the_live_workers_records_are_rebuilt(tiny):
    tiny.env["PATH"] = f"{Path(shutil.which('tiny_agent.py', path=tiny.env['PATH'])).parent}:/usr/bin:/bin"
    spawn_two(tiny)
    tiny.ok("spawn", "--id=asleep", "--manager=lead", "remember me")
    tiny.ok("wait", "asleep")
    tiny.ok("hibernate", "asleep")
    systemctl("stop", f"{tiny.paths.name}.socket")
    for path in tiny.paths.state.glob("state.db*"):
        path.write_bytes(b"rubbish " * 1000)
    assert_stop_works_and_lasts(tiny, lambda: tiny.ok("doctor", "--fix"), "doctor --fix")
    assert "remember me" in tiny.ok("ask", "asleep", "recall", "--manager=lead")["reply"]
    assert list(tiny.paths.state.glob("state.db.damaged-*"))
