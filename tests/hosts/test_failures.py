"""What becomes of workers when their hosts are cut off, lose power or are drained."""

import contextlib
import json
import signal
import subprocess
import sys

import psutil
import pytest

from fleet.hosts import registry
from fleet.hosts.layout import HostLayout
from fleet.shim import relay
from fleet.store.database import read_worker
from tests.hosts import nomad_fleet
from tests.support import roles
from tests.support.apis import Hold, Say, Shell
from tests.support.steps import REPORT, configure
from tests.support.user import eventually, finish

pytestmark = pytest.mark.full

WATCHED = {"hosts": {"watchdogSeconds": 12}, "stopTimeoutSeconds": 2}
UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"
WORKER_UNITS = "agent-fleet-for-*-worker-{}-*"


def add_to_fleet(home, *machines):
    for machine in machines:
        host = nomad_fleet.add_host(home, machine, memory_mb=8192)
        host.harnesses |= {name: name for name in ("claude", "codex", "opencode", "pi")}
        registry.save(home.paths, host)


@pytest.fixture
def hosts(home, machines):
    """Add two hosts whose home folders have different paths, and return them by their names."""
    added = [machines.add_host(), machines.add_host(home="/home/other")]
    add_to_fleet(home, *added)
    configure(home, **WATCHED)
    return {host.name: host for host in added}


@pytest.fixture
def only_host(home, host1):
    add_to_fleet(home, host1)
    configure(home, **WATCHED)
    return host1


def spawn(home, worker, *flags):
    """Spawn a worker on any host, and return that host's name."""
    home.ok("spawn", "--id", worker, "--host", "auto", *flags)
    return eventually(lambda: home.status(worker)["state"] == "idle" and host_of(home, worker))


def host_of(home, worker):
    return home.status(worker).get("host")


def ask(home, worker, text):
    return home.ok("ask", worker, text)["reply"]


def record_of(home, worker):
    return read_worker(home.machine.paths.database, worker)


def until_saved(home, worker):
    """Wait until the home has the conversation and the work of a worker's last turn."""
    home.ok("wait", worker)
    eventually(lambda: (copy := record_of(home, worker).conversation.copy_at_home).saved_turns == copy.turns)
    home.ok("diff", worker)


def until_cut_off(home, worker):
    eventually(lambda: record_of(home, worker).clock.cut_off_since)


def waiting_folder(host, worker):
    """Wait until a worker runs the command `UNTIL_GO`, and return the folder in which the file `go` ends that."""

    def find_folder():
        with contextlib.suppress(psutil.Error):  # A shell that has just forked for `sleep` may be gone already.
            return next((each.cwd() for each in host.processes(WORKER_UNITS.format(worker), containing="until")), None)

    return eventually(find_folder, 120)


def log_of(home, worker):
    return home.cli("logs", worker).stdout


def test_a_drain_moves_a_worker_with_its_work_and_its_artifacts(home, hosts):
    first = spawn(home, "api")
    ask(home, "api", 'shell echo work >draft; echo report | tee "$AGENT_FLEET_ARTIFACTS/report"')
    assert home.ok("host", "drain", first)["moved"] == ["api"]
    assert ask(home, "api", 'shell cat draft "$AGENT_FLEET_ARTIFACTS/report"').split() == ["work", "report"]
    assert host_of(home, "api") != first and not hosts[first].units(WORKER_UNITS.format("api"))


@pytest.mark.parametrize("harness", ["claude", "codex", "opencode", "pi"])
def test_each_harness_goes_on_with_its_conversation_after_a_power_cut_and_a_drain(home, hosts, machines, harness):
    model = machines.model
    first = spawn(home, "api", "--harness", harness, "--restart", "failure")
    ask(home, "api", model.script(Shell("echo one >one"), Say("the word is quince")))
    until_saved(home, "api")
    hold = Hold(Say("never said"))
    asking = home.start("ask", "api", model.script(hold, Shell("cp one two; pwd"), REPORT), "--json")
    assert hold.reached.wait(120)
    hosts[first].kill()
    done = finish(asking)
    second = host_of(home, "api")
    assert second != first and str(hosts[second].home) in json.loads(done.stdout)["reply"], done
    assert f"{first}, which is unreachable" in done.stderr
    request = model.requests[-1].text
    assert "the word is quince" in request and "You have been moved" in request and "repeated after" in request
    assert "This is a record of its conversation" not in request
    assert "watchdog" in log_of(home, "api")

    hosts[first].boot()
    eventually(lambda: home.as_json("host", "drain", second).returncode == 0)
    reply = ask(home, "api", model.script(Shell("cat two; pwd"), REPORT))
    assert "one" in reply and str(hosts[first].home) in reply
    request = model.requests[-1].text
    assert "the word is quince" in request and "cp one two" in request
    assert "This is a record of its conversation" not in request
    saved = [path for path in (home.machine.paths.state / "workers/api").rglob("*") if path.is_file()]
    assert saved and not any(machines.key_of(name).encode() in path.read_bytes() for path in saved for name in hosts)


def test_a_cut_off_worker_has_ended_before_it_runs_elsewhere_even_if_its_shim_is_frozen(home, hosts):
    first = spawn(home, "api", "--restart", "failure")
    ask(home, "api", "the word is quince")
    [unit] = hosts[first].units(WORKER_UNITS.format("api"))
    assert "WatchdogSignal=9" in hosts[first].systemctl("show", unit)
    home.ok("send", "api", f"shell [ $(hostname) != {first} ] || sleep 1000; echo finished")
    eventually(lambda: hosts[first].processes(unit, containing="sleep"))
    hosts[first].cut()
    hosts[first].main_process(unit).send_signal(signal.SIGSTOP)
    home.daemon().kill()  # The next daemon does not know when the run was last renewed.
    eventually(lambda: record_of(home, "api").runs_on not in (None, first) or home.ok("list") is None, 120)
    assert not hosts[first].processes(unit)
    assert home.ok("wait", "api")["workers"][0]["reply"].strip() == "finished"
    assert "the word is quince" in ask(home, "api", "recall")  # The tiny agent's files do not move, so it is retold.
    assert any("transcript instead" in warning for warning in home.status("api")["warnings"])


def test_a_run_outlives_a_restart_of_the_daemon_and_reports_its_watchdog(home, only_host):
    configure(home, **{**WATCHED, "hosts": {"watchdogSeconds": 25}})
    spawn(home, "api", "--restart", "failure")
    [unit] = only_host.units(WORKER_UNITS.format("api"))
    home.daemon().kill()
    assert ask(home, "api", "hello") == "hello" and list(only_host.units(WORKER_UNITS.format("api"))) == [unit]
    only_host.main_process(unit).send_signal(signal.SIGSTOP)
    assert ask(home, "api", "again") == "again"
    assert "the watchdog on host1 ended its run" in log_of(home, "api")


def test_commands_during_a_partition_say_so_and_nothing_is_lost(home, only_host):
    configure(home, **WATCHED, idleTimeoutMinutes=10)
    for worker in ("api", "stopped", "interrupted"):
        spawn(home, worker)
    home.ok("send", "interrupted", "hang")
    home.ok("send", "api", f"shell {UNTIL_GO}; agent_fleet intercom status busy 2>&1; >told")
    workspace = waiting_folder(only_host, "api")
    only_host.cut()
    until_cut_off(home, "api")
    only_host.write(f"{workspace}/go", "")
    eventually(only_host.path(f"{workspace}/told").exists)

    assert "unreachable" in home.cli("send", "api", "second").stderr
    for command in (("ask", "api", "third", "--timeout=1"), ("wait", "api", "--timeout=1")):
        assert json.loads(home.as_json(*command).stdout)["error"]["code"] == "host_unreachable"
    assert "recorded" in home.fails("interrupt", "interrupted")["error"]["message"]
    assert "stop --force stopped" in home.fails("stop", "stopped")["error"]["hint"]
    assert home.status("api")["state"] == "working"

    only_host.heal()
    home.ok("wait", "api")
    replies = [item["text"] for item in home.ok("inbox", "--all")["messages"] if item["kind"] == "reply"]
    assert len(replies) == 3 and "cut off from the agent-fleet daemon" in replies[0], replies
    assert replies[1:] == ["second", "third"]
    eventually(lambda: [home.status(each)["state"] for each in ("stopped", "interrupted")] == ["stopped", "idle"])


def test_after_a_power_cut_a_worker_is_lost_and_can_be_resumed_there_or_given_up(home, hosts):
    first = spawn(home, "api")
    ask(home, "api", "shell echo work >draft; echo ignored >>.git/info/exclude; echo kept | tee ignored")
    until_saved(home, "api")
    hosts[first].kill()
    until_cut_off(home, "api")
    assert home.status("api")["state"] == "idle"
    hosts[first].boot()
    eventually(lambda: home.status("api")["state"] == "lost")
    assert "lost power" in log_of(home, "api")
    home.ok("spawn", "--id", "api")
    assert ask(home, "api", "shell cat draft ignored").split() == ["work", "kept"]

    until_saved(home, "api")
    hosts[first].cut()
    assert home.ok("stop", "--force", "api")["workers"][0]["state"] == "stopped"
    home.ok("spawn", "--id", "api")
    assert ask(home, "api", "shell cat draft ignored").split() == ["work"] and host_of(home, "api") != first
    hosts[first].heal()
    eventually(lambda: not hosts[first].units(WORKER_UNITS.format("api")))


def test_a_drain_waits_for_a_turn_and_names_the_workers_that_stay(home, hosts):
    home.ok("host", "drain", "host2")
    for worker in ("busy", "asleep", "ended"):
        spawn(home, worker)
        ask(home, worker, f"shell echo {worker} | tee {worker}")
    home.ok("spawn", "--id", "pinned", "--host", "host1")
    home.ok("hibernate", "asleep")
    home.ok("stop", "ended")
    home.ok("send", "busy", "hang")
    eventually(lambda: home.status("busy")["state"] == "working")

    nowhere = home.fails("host", "drain", "host1")
    assert not nowhere["moved"] and len(nowhere["staying"]) == 4
    home.ok("host", "resume", "host2")
    waiting = json.loads(home.as_json("host", "drain", "host1", "--timeout=0").stdout)
    assert waiting["error"]["code"] == "timeout" and "busy" not in waiting["moved"]
    home.ok("send", "busy", "shell hostname; cat busy")
    home.ok("interrupt", "busy")
    assert [each["worker"] for each in home.fails("host", "drain", "host1")["staying"]] == ["pinned"]
    assert home.ok("wait", "busy")["workers"][0]["reply"].split() == ["host2", "busy"]
    assert ask(home, "asleep", "shell hostname; cat asleep").split() == ["host2", "asleep"]
    home.ok("land", "ended", "--mode=direct")
    assert (home.repo / "ended").exists()

    home.ok("stop", "pinned")
    home.ok("spawn", "--id", "pinned", "--host", "auto")
    assert ask(home, "pinned", "shell hostname").strip() == "host2"


def test_a_resume_with_another_host_moves_the_worker_and_a_fork_has_its_session(home, hosts, machines):
    model = machines.model
    home.ok("spawn", "--id", "api", "--host", "host1", "--harness", "claude")
    ask(home, "api", model.script(Shell("echo one >one"), Say("the word is quince")))
    assert home.ok("fork", "api", "--id", "copy")["context"] == "session"
    home.ok("stop", "api")
    assert "made for other hosts" in home.fails("spawn", "--id", "api", "--host", "home", status=2)["error"]["message"]
    refused = home.fails("run", "--review", "api", "--host", "host2", "Review it.", status=2)
    assert "the workspace of api is on host1" in refused["error"]["message"]
    home.ok("spawn", "--id", "api", "--host", "host2")
    for worker, host in (("api", "host2"), ("copy", "host1")):
        assert ask(home, worker, model.script(Shell("hostname; cat one"), REPORT)).split() == [host, "one"]
        assert "the word is quince" in model.requests[-1].text


def test_a_failure_to_save_is_a_warning_and_keeps_a_drain_from_losing_files(home, hosts):
    configure(home, hosts={"maxSavedMegabytes": 0.1})
    first = spawn(home, "api")
    ask(home, "api", 'shell head -c 200000 /dev/zero >"$AGENT_FLEET_ARTIFACTS/large"; echo written')
    eventually(lambda: any("could not save its artifacts" in each for each in home.status("api")["warnings"]))
    assert "large" in home.fails("host", "drain", first)["staying"][0]["reason"]
    configure(home)
    home.ok("host", "drain", first)
    assert ask(home, "api", 'shell wc -c <"$AGENT_FLEET_ARTIFACTS/large"').strip() == "200000"


def test_a_drain_by_nomads_operator_moves_the_workers_too(home, hosts):
    first = spawn(home, "api")
    ask(home, "api", "shell echo work | tee draft")
    nomad_fleet.nomad(home, "node", "drain", "-enable", "-detach", "-yes", registry.read_all(home.paths)[first].node_id)
    eventually(lambda: record_of(home, "api").state == "hibernated")
    hostname, draft = ask(home, "api", "shell hostname; cat draft").split()
    assert hostname != first and draft == "work"
    assert home.ok("host", "resume", first)["wasDraining"]
    home.ok("spawn", "--id", "back", "--host", first)
    assert ask(home, "back", "shell hostname").strip() == first


@pytest.mark.parametrize("moment", ["in its turn", "before its work is saved"])
def test_a_task_lands_although_its_host_loses_power(home, hosts, machines, moment):
    model, hold = machines.model, Hold(Say("written"))
    script = model.script(Shell("echo work >work"), hold, Shell("echo work >work"), Say("written again"))
    home.ok("task", "create", f"Write the file. {script}")
    draining = home.start("task", "drain", "--host=auto", "--harness=claude", "--mode=direct", "--check=true", "--json")
    assert hold.reached.wait(180)
    host = machines.caller(model.requests[-1])
    if moment == "before its work is saved":
        [builder] = [worker["id"] for worker in home.ok("list")["workers"]]
        host.delay(2000)  # The snapshot then takes much longer than the answer does.
        hold.release.set()
        eventually(lambda: record_of(home, builder).conversation.copy_at_home.turns)
    host.kill()
    done = finish(draining)
    assert done.returncode == 0 and (home.repo / "work").read_text() == "work\n", done
    assert machines.caller(model.requests[-1]) is not host


def test_a_spawn_and_a_run_whose_host_drops_say_so_and_go_on_when_it_returns(home, only_host):
    roles.give(home, "slow", hooks={"on_start": [roles.hook(UNTIL_GO, timeout=300)]})
    running = home.start("run", "--id=once", "--host=auto", f"shell {UNTIL_GO}; echo finished", "--json")
    spawning = home.start("spawn", "--id=api", "--host=auto", "--role=slow", "--harness=tiny", "hello", "--json")
    eventually(lambda: spawning.poll() is not None or only_host.processes(WORKER_UNITS.format("api")))
    assert spawning.poll() is None, finish(spawning)
    folders = [waiting_folder(only_host, worker) for worker in ("once", "api")]
    only_host.cut()
    assert json.loads(finish(spawning).stdout)["error"]["code"] == "host_unreachable"
    for folder in folders:
        only_host.write(f"{folder}/go", "")
    only_host.heal()
    done = finish(running)
    assert json.loads(done.stdout)["reply"].strip() == "finished" and "host1, which is unreachable" in done.stderr
    assert home.ok("wait", "api")["workers"][0]["reply"] == "hello"


def test_a_tool_call_on_a_host_without_its_runner_fails_and_says_why(tmp_path):
    worker_socket = HostLayout(tmp_path, "0123abcd").paths(tmp_path).worker_socket(tmp_path)
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "complete"}})
    command = [sys.executable, relay.__file__, worker_socket]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(call, file=process.stdin, flush=True)
        answer = json.loads(process.stdout.readline())["result"]["structuredContent"]
    assert answer["error"]["code"] == "host_unreachable" and not answer["mayBeCarriedOut"]
