"""The daemon is crash-only: killing it at any moment loses nothing."""

import contextlib
import json
import os
import random
import shutil
import sys
import time
import venv

import psutil
import pytest

from fleet import client
from fleet.client import Client
from fleet.paths import PACKAGE
from tests.support.apis import Hold, Say
from tests.support.marks import only_in_full
from tests.support.steps import Gate
from tests.support.user import eventually, finish, main_process, systemctl


@pytest.mark.fresh_daemons
def test_a_turn_and_its_queue_survive_and_their_callers_get_the_replies(user, model, harness):
    gate = Gate(user)
    running = user.start(
        "run", "--id=api", f"--harness={harness}", "--check=true", model.script(gate.step, Say("first"))
    )
    gate.reached()
    asking = user.start("ask", "api", model.script(Say("second")))
    eventually(lambda: user.status("api")["queuedMessages"] == 1)
    user.daemon().kill()
    gate.open()
    assert (finish(asking).stdout, finish(running).stdout, running.returncode) == ("second\n", "first\n", 0)
    assert len(model.requests) == 3


def test_a_reply_that_comes_while_there_is_no_daemon_is_kept(user, model):
    hold = Hold(Say("kept"))
    user.ok("spawn", "--id=api", "--harness=claude", model.script(hold))
    hold.reached.wait()
    systemctl("stop", f"{user.paths.name}.socket")
    hold.release.set()
    transcripts = user.paths.state / "workers/api"
    eventually(lambda: any(b"kept" in path.read_bytes() for path in transcripts.rglob("*.jsonl")))
    [worker] = user.ok("wait", "api")["workers"]
    assert (worker["reply"], worker["usage"]["outputTokens"]) == ("kept", 10)


@pytest.mark.full
def test_under_random_kills_each_message_reaches_the_model_once(user, model):
    chance = random.Random(1)
    user.ok("list")
    spawning = user.start("spawn", "--id=api", "--harness=claude")
    for n in range(-1, 12):
        process = spawning if n < 0 else user.start("ask", "api", f"message {n}. " + model.script(Say(f"reply {n}")))
        time.sleep(chance.uniform(0.03, 0.25))
        with contextlib.suppress(AssertionError, psutil.NoSuchProcess):
            user.daemon().kill()
        done = finish(process)
        assert done.returncode == 0 and (n < 0 or done.stdout == f"reply {n}\n"), done.stderr
    assert [model.requests[-1].text.count(f"message {n}. ") for n in range(12)] == [1] * 12
    assert user.status("api")["usage"]["outputTokens"] == 120 and len(user.units()) == 1


@pytest.mark.full
def test_a_run_whose_caller_died_along_with_the_daemon_is_stopped(user, model):
    gate = Gate(user)
    running = user.start("run", "--id=api", "--harness=claude", model.script(gate.step))
    gate.reached()
    daemon = user.daemon()
    daemon.suspend()
    running.kill()
    finish(running)
    daemon.kill()
    assert user.fails("wait", "api")["workers"][0]["reason"]["message"] == "its caller went away"


def test_a_unit_that_vanished_while_there_was_no_daemon_is_lost_and_resumable(user, model):
    unit = user.ok("spawn", "--id=api", "--harness=claude", model.script(Say("before")))["worker"]["unit"]
    user.ok("wait", "api")
    systemctl("stop", f"{user.paths.name}.socket")
    main_process(unit).kill()
    eventually(lambda: "failed" in systemctl("show", "--property=ActiveState", unit))
    systemctl("reset-failed", unit)
    assert user.status("api")["state"] == "lost"
    user.ok("run", "--id=api", model.script(Say("after")))
    assert "before" in model.requests[-1].text


@pytest.mark.parametrize("verb", ["daemon-reexec", *only_in_full("daemon-reload")])
def test_workers_survive_a_reload_of_systemd(user, model, verb):
    user.ok("spawn", "--id=api", "--harness=claude", cwd=user.make_repo("a %h $X 'b' \"c\" d:e\\"))
    systemctl(verb)
    assert systemctl("show", "--value", "--property=LoadState", user.status("api")["unit"]) == "loaded\n"
    assert user.ok("ask", "api", model.script(Say("still here")))["reply"] == "still here"
    assert user.ok("stop", "api")["workers"][0]["state"] == "stopped"


@pytest.mark.full
def test_a_newer_client_replaces_an_older_daemon_and_keeps_its_workers(user, model):
    user.ok("spawn", "--id=api", "--harness=claude")
    older, older_program = user.daemon(), user.program
    newer = user.home / "newer"
    shutil.copytree(PACKAGE, newer / "lib/fleet")
    for name in ("harnesses", "permissions", "profiles", "units"):
        shutil.copytree(PACKAGE.parent / name, newer / "lib" / name)
    os.utime(newer / "lib/fleet/__init__.py")
    venv.create(newer, symlinks=True)
    [site] = newer.glob("lib/python*/site-packages")
    (site / "paths.pth").write_text(
        "\n".join([str(newer / "lib"), *(p for p in sys.path if p.endswith("site-packages"))])
    )
    user.program = [newer / "bin/python", "-m", "fleet"]
    assert user.ok("ask", "api", model.script(Say("upgraded")))["reply"] == "upgraded"
    replacement = user.daemon()
    assert not older.is_running() and replacement.cmdline()[0] == str(newer / "bin/python")

    user.program = older_program
    assert user.ok("list")["workers"] and user.daemon() == replacement
    shutil.rmtree(newer)
    replacement.kill()
    assert user.ok("ask", "api", model.script(Say("repaired")))["reply"] == "repaired"


@pytest.mark.full
def test_the_daemon_leaves_when_it_has_nothing_to_watch(user):
    user.ok("list")
    user.daemon().wait(120)
    assert not (user.paths.state / "owner.json").exists()
    assert json.loads(user.cli("list", "--json").stdout) == {"workers": []}


def test_a_client_keeps_the_daemon_that_another_has_just_put_in_place(tiny, monkeypatch):
    tiny.ok("list")
    send, replacements = Client._send, []

    def outdated_once(*arguments):
        if replacements:
            return send(*arguments)
        Client(tiny.env, lambda _: None).set_up(replace=True)
        assert tiny.cli("list").returncode == 0  # This other client needs a process in which nothing is patched.
        replacements.append(tiny.daemon())
        raise client._DaemonOutdated

    monkeypatch.setattr(Client, "_send", outdated_once)
    assert Client(tiny.env, lambda _: None).call("list", {})["workers"] == []
    assert [tiny.daemon()] == replacements
