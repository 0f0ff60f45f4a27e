"""A fault that passes, such as a half-saved file or a clock that is set back, fails nothing that was accepted."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from fleet.model.states import State
from fleet.model.unit import Unit
from fleet.model.worker import Clock
from fleet.reconcile.actions import BeginRun, FleetFacts, GiveUpOnShim, WorkerFacts
from fleet.reconcile.rules import reconcile
from fleet.settings import watch as settings_watch
from fleet.settings.watch import ConfigWatch
from tests.support.records import a_worker
from tests.support.steps import configure
from tests.support.user import eventually, systemctl
from tests.support.work import build, commit, git, subjects

RUNTIME = Path(os.environ.get("XDG_RUNTIME_DIR", ""))


def notices(user):
    return "\n".join(letter["text"] for letter in user.ok("inbox", "--all")["messages"] if letter["kind"] == "notice")


def hibernate(user, worker_id, *flags):
    user.ok("spawn", f"--id={worker_id}", "hello", *flags)
    user.ok("wait", worker_id)
    user.ok("hibernate", worker_id)


@pytest.mark.full
def test_wakes_restarts_and_queued_workers_go_on_with_the_last_good_config(tiny):
    secret = tiny.write("project/secret.txt", "hidden")
    hiding = {"builder-restricted": {"inaccessiblePaths": [str(secret)]}}
    configure(tiny, maxWorkers=1, permissionProfiles=hiding)
    config = tiny.paths.config / "config.json"
    whole, peek = config.read_text(), "shell cat secret.txt; echo end"
    hibernate(tiny, "sleeper", "--restart=always")
    tiny.ok("spawn", "--id=busy", "hang")
    assert tiny.ok("spawn", "--id=queued", peek)["worker"]["state"] == "queued"

    config.write_text(whole[:30])
    tiny.daemon().kill()
    assert tiny.fails("spawn", "hello")["error"]["code"] == "config"
    tiny.ok("stop", "busy")
    assert tiny.ok("wait", "queued")["workers"][0]["reply"] == "end\n"
    assert tiny.ok("ask", "sleeper", peek)["reply"] == "end\n"

    # An editor empties the file, or moves it aside, before it writes the new text.
    config.write_text("")
    assert tiny.ok("ask", "queued", peek)["reply"] == "end\n"
    config.unlink()
    tiny.daemon().kill()
    assert tiny.ok("ask", "sleeper", peek)["reply"] == "end\n"
    request = tiny.start("run", peek)
    time.sleep(1)
    config.write_text(whole)
    assert request.communicate()[0].strip() == b"end"

    # When it stays away, the user means it, and is told.
    config.unlink()
    done = tiny.cli("run", "--harness=tiny", peek)
    assert done.stdout.strip() == "hiddenend" and "config.json is now empty or missing" in done.stderr


@pytest.mark.full
def test_a_wake_waits_for_a_broken_permission_profile_or_harness_file(tiny):
    profile = tiny.write(".config/agent-fleet/permissions/careful.yaml", "extends: review-readonly\n")
    hibernate(tiny, "sleeper", "--permission-profile=careful")
    harness = tiny.paths.config / "harnesses/tiny.yaml"
    whole = harness.read_text()

    profile.write_text("")
    tiny.ok("send", "sleeper", "shell touch new || echo refused")
    eventually(lambda: "careful.yaml is empty or missing" in notices(tiny))
    harness.write_text("title: [")
    profile.write_text("extends: review-readonly\n")
    eventually(lambda: "tiny.yaml" in notices(tiny))
    assert tiny.status("sleeper")["state"] == "starting"
    harness.write_text(whole)
    assert tiny.ok("wait", "sleeper")["workers"][0]["reply"] == "refused\n"


def test_a_wake_does_not_wait_for_a_role_that_was_deleted(tiny):
    role = tiny.write(".config/agent-fleet/profiles/maker.md", "---\nname: maker\n---\nMake it.\n")
    hibernate(tiny, "sleeper", "--role=maker")
    role.unlink()
    assert tiny.ok("ask", "sleeper", "awake")["reply"] == "awake"
    assert notices(tiny) == ""


@pytest.mark.full
def test_a_drain_outlasts_a_broken_config_and_role_and_keeps_its_checks(tiny):
    role = tiny.write(".config/agent-fleet/profiles/maker.md", whole_role := "---\nname: maker\n---\nMake it.\n")
    configure(tiny, projects={str(tiny.repo): {"integration": {"checks": ["test ! -e bad"]}}})
    config = tiny.paths.config / "config.json"
    whole = config.read_text()
    for name in ("bad", "good"):
        tiny.ok("task", "create", name, f"--body=shell {commit(name)}; echo done")
    run = tiny.ok("task", "drain", "--role=maker", "--mode=direct", "--workers=1", "--detach")["run"]

    config.write_text("")
    eventually(lambda: "config.json is empty or missing" in notices(tiny))
    config.write_text(whole[:30])
    role.write_text("---\ndescription: Never closed.\n")
    tiny.daemon().kill()
    eventually(lambda: "cannot read" in notices(tiny))
    config.write_text(whole)
    eventually(lambda: "maker.md" in notices(tiny))
    role.write_text(whole_role)

    tiny.cli("pipeline", "status", run["id"], "--wait")
    bad, good = sorted(tiny.ok("task", "list", "--all")["tasks"], key=lambda task: task["id"])
    assert (bad["state"], good["state"]) == ("failed", "closed")
    assert "test ! -e bad" in tiny.ok("task", "show", bad["id"])["task"]["notes"][0]
    assert git(tiny, "ls-files").split() == ["README.md", "good"]


def test_a_config_fault_clears_when_another_file_is_mended(tiny):
    tiny.ok("run", "hello")
    second = tiny.write(".config/agent-fleet/config.yaml", "{}")
    assert "two config files" in tiny.fails("cleanup")["error"]["message"]
    second.unlink()
    tiny.ok("cleanup")


def test_a_file_that_has_lost_its_end_counts_only_after_a_while(tmp_path, monkeypatch):
    file, watch = tmp_path / "config.yaml", ConfigWatch({})
    for text, is_doubted in (("a: 1\nb: 2\n", False), ("a: 1\n", True), ("a: 1\nb: 3\n", False), ("\n", True)):
        file.write_text(text)
        watch.scan([file])
        assert (file in watch.shrunk) == is_doubted, text
    monkeypatch.setattr(settings_watch, "SAVE_SECONDS", 0)
    assert watch.settle(gone_seconds=3600) == []
    assert [each.path for each in watch.settle(gone_seconds=0)] == [file] and not watch.shrunk


def test_a_harness_that_has_moved_is_found_again_and_a_missing_one_holds_the_message(tiny):
    agent = Path(__file__).parents[1] / "support/tiny_agent.py"
    old = tiny.write("v1/bin/tiny_agent.py", agent.read_text(), executable=True).parent
    planted = tiny.write("project/bin/tiny_agent.py", "#!/bin/sh\nexit 1", executable=True).parent
    tiny.env["PATH"] = f"{old}:{planted}:/usr/bin:/bin"
    hibernate(tiny, "sleeper")

    old.parent.rename(tiny.home / "v2")
    tiny.ok("send", "sleeper", "recall")
    eventually(lambda: f"no longer at {old}" in notices(tiny))
    assert tiny.status("sleeper")["state"] == "queued"
    tiny.env["PATH"] = f"{tiny.home}/v2/bin:/usr/bin:/bin"
    [worker] = tiny.ok("wait", "sleeper")["workers"]
    assert "hello" in json.loads(worker["reply"])["prompts"][0]
    assert f"{tiny.home}/v2/bin" in tiny.ok("ask", "sleeper", "shell echo $PATH")["reply"]


@pytest.mark.full
def test_a_clock_that_is_set_back_delays_neither_a_restart_nor_the_end_of_a_cool_down(tiny):
    offset = tiny.write("offset", "0")
    drop_in = RUNTIME / f"systemd/user/{tiny.paths.name}.service.d/clock.conf"
    drop_in.parent.mkdir(parents=True)
    patch = Path(__file__).parents[1] / "support/wrong_clock"
    drop_in.write_text(f"[Service]\nEnvironment=PYTHONPATH={patch} CLOCK_OFFSET={offset}\n")
    tiny.ok("spawn", "--id=phoenix", "--restart=always")
    tiny.ok("send", "phoenix", "crash")
    eventually(lambda: tiny.status("phoenix")["state"] == "queued")
    offset.write_text("-3600")
    assert tiny.ok("ask", "phoenix", "back again", "--timeout=60")["reply"] == "back again"

    offset.write_text("0")  # The shim, which reads the time of the reset, has the real clock.
    (limited := tiny.repo / "limited").touch()
    tiny.ok("send", "phoenix", "limited")
    eventually(lambda: tiny.status("phoenix")["state"] == "waiting")
    offset.write_text("-3600")
    limited.unlink()
    assert tiny.ok("wait", "phoenix", "--timeout=20")["workers"][0]["reply"] == "limited"
    shutil.rmtree(drop_in.parent)


@pytest.mark.parametrize(
    ("clock", "now", "tick", "starts"),
    [
        (Clock(backoff_from=500, backoff_until=516), 9000, 510, False),
        (Clock(backoff_from=500, backoff_until=516), 10, 516, True),
        # After a reboot.
        (Clock(backoff_from=500, backoff_until=516), 1001, 20, True),
        # As release 0.1.0 stored it.
        (Clock(), 1010, 510, False),
        (Clock(), 1016, 510, True),
        (Clock(), 10, 510, True),
    ],
)
def test_a_restart_waits_by_the_monotonic_clock(clock, now, tick, starts):
    worker = a_worker(State.QUEUED, clock=clock, queued_at=1000, not_before=1016)
    actions, deadline = reconcile([WorkerFacts(worker)], {}, now, FleetFacts(tick=tick))
    assert (actions, deadline) == (([BeginRun(worker)], None) if starts else ([], now + 6))


def test_a_shim_that_stays_away_has_a_deadline():
    worker = a_worker(State.IDLE, unit_requested=True)
    record, units = WorkerFacts(worker, shim_deadline=60), {worker.unit: Unit(running=True)}
    assert reconcile([record], units, 1000, FleetFacts(tick=50)) == ([], 1010)
    assert reconcile([record], units, 1010, FleetFacts(tick=60))[0] == [GiveUpOnShim(worker)]


@pytest.mark.full
def test_workers_recover_or_fail_visibly_when_the_runtime_folder_is_deleted(tiny):
    configure(tiny, stopTimeoutSeconds=1)
    tiny.ok("spawn", "--id=idle", "hello")
    tiny.ok("spawn", "--id=busy", "hang")
    tiny.ok("wait", "idle")
    eventually(lambda: tiny.status("busy")["state"] == "working")
    tiny.env["PATH"] = f"{Path(__file__).parents[1] / 'support'}:/usr/bin:/bin"

    shutil.rmtree(RUNTIME / tiny.paths.name)
    checks = {check["name"]: check for check in tiny.fails("doctor")["checks"]}
    assert all(name in checks["runtime folder"]["detail"] for name in ("idle", "busy"))
    assert checks["git"]["status"] == "ok"
    assert "hello" in json.loads(tiny.ok("ask", "idle", "recall")["reply"])["prompts"][0]
    eventually(lambda: tiny.status("busy")["state"] == "lost")
    [failure] = [letter for letter in tiny.ok("inbox")["messages"] if letter["kind"] == "failure"]
    assert "could not reach the daemon" in failure["text"] and "hang" in failure["text"]


@pytest.mark.full
def test_a_drain_goes_on_unattended_when_the_runtime_folder_is_deleted(tiny):
    configure(tiny, stopTimeoutSeconds=1)
    for name in ("a", "b"):
        tiny.ok("task", "create", name, f"--body=shell {commit(name)}; echo done")
    tiny.ok("task", "drain", "--role=implementer", "--mode=direct", "--workers=1", "--detach")
    eventually(lambda: [worker["state"] for worker in tiny.ok("list")["workers"]] == ["stopped"])
    shutil.rmtree(RUNTIME / tiny.paths.name, ignore_errors=True)
    eventually(lambda: git(tiny, "ls-files").split() == ["README.md", "a", "b"])


def test_the_doctor_finds_a_git_that_is_too_old(tiny):
    old = tiny.write("old/git", "#!/bin/sh\necho git version 2.30.2", executable=True)
    tiny.env["PATH"] = f"{old.parent}:{Path(__file__).parents[1] / 'support'}:/usr/bin:/bin"
    [check] = [check for check in tiny.fails("doctor")["checks"] if check["name"] == "git"]
    assert check["status"] == "failure" and "2.30.2" in check["detail"]


@pytest.mark.full
def test_a_landing_outlasts_a_path_that_is_missing_as_its_sandbox_is_built(tiny):
    build(tiny, "api", commit("one"), verb="run")
    folder = tiny.home / "comes-back"
    drop_in = RUNTIME / f"systemd/user/{tiny.paths.name}-worker-none-.service.d/test.conf"
    drop_in.parent.mkdir(parents=True)
    # The first unit fails for want of the folder. Its failure starts a unit that links the path to a harmless one.
    maker = drop_in.parents[1] / f"make-{tiny.home.name}.service"
    maker.write_text(f"[Service]\nType=oneshot\nExecStart=/bin/ln -sfn /usr/share {folder}\n")
    drop_in.write_text(f"[Unit]\nOnFailure={maker.name}\n[Service]\nBindReadOnlyPaths={folder}:/mnt\n")
    systemctl("daemon-reload")
    tiny.ok("land", "api", "--mode=direct")
    assert folder.is_dir() and subjects(tiny) == ["Add one", "Start"]
