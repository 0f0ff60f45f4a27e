"""`host add`, `list`, `upgrade` and `remove`, with `doctor` and `shutdown`, on real test machines."""

import json
import shutil
import signal

import pytest

from fleet.hosts import registry
from tests.support import install
from tests.support.hosts.adding import add_to_fleet
from tests.support.steps import configure
from tests.support.user import TOOLS, eventually

ADD = ("host", "add", "host1", "host1", "--quick")
OUR_UNITS = "agent-fleet*"


def files_of(machine):
    return {str(path.relative_to(machine.folder)) for path in machine.folder.rglob("*") if not path.is_dir()}


def listed(home):
    return {host["name"]: host for host in home.ok("host", "list")["hosts"]}


def checks_of(result):
    return {check["name"]: check for check in result["checks"]}


def layout_of(home):
    return registry.read_all(home.paths)["host1"].layout


def lasting_units(machine):
    return sorted(path.name for path in machine.path(".config/systemd/user").rglob("agent-fleet*.service"))


def test_a_host_is_added_runs_a_worker_and_is_removed_without_a_trace(machines, home, host1):
    # The user's config would forward a port and send a key, and the host's files talk during every command.
    home.write(".ssh/config", "Host host1\n  User fleet\n  RemoteForward 9000 localhost:22\n  SendEnv *\n")
    host1.write(".bashrc", "printf 'Welcome, with no end of line'\n")
    before = files_of(host1)

    added = home.ok(*ADD, "--execute", "--label", "gpu", "--memory", "2G")
    assert (added["executed"], added["labels"], added["memoryMb"]) == (True, ["gpu"], 2048)
    home.ok("spawn", "--id", "api", "--host", "host1")
    shown = listed(home)["host1"]
    assert (shown["reachable"], shown["problem"], shown["workers"], shown["reservedMb"]) == (True, None, ["api"], 512)
    assert "tiny" in shown["harnesses"]

    saved = host1.read(layout_of(home).environment_file)
    assert machines.key_of("host1") in saved
    assert machines.key_of("home") not in saved
    at_home = [path for path in home.paths.state.rglob("*") if path.is_file()]
    assert not [path for path in at_home if machines.key_of("host1").encode() in read_if_there(path)]

    refusal = home.fails("host", "remove", "host1")["error"]
    assert (refusal["code"], "agent_fleet stop api" in refusal["hint"]) == ("not_empty", True)
    home.ok("stop", "api")
    assert home.ok("host", "remove", "host1") == {"name": "host1", "givenUp": [], "cleaned": True, "wasLast": True}
    assert (files_of(host1), host1.units(OUR_UNITS), host1.processes(containing="nomad")) == (before, [], [])
    assert home.machine.processes(containing="nomad agent") == []
    assert not {"agent-fleet-hosts.service", "agent-fleet-nomad.service"} & set(lasting_units(home.machine))


def read_if_there(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


@pytest.mark.full
def test_a_preview_starts_each_harness_says_which_has_no_login_and_changes_nothing(home, host1):
    host1.write(".config/agent-fleet/config.yaml", {"disabledHarnesses": ["codex", "opencode", "pi", "tiny"]})
    host1.write(".profile", host1.read(".profile") + "unset ANTHROPIC_API_KEY\n")
    before = files_of(host1)
    preview = home.ok("host", "add", "host1", "host1")
    checks = checks_of(preview)
    assert (checks["claude"]["status"], "has no login" in checks["claude"]["detail"]) == ("warning", True)
    assert checks["permission profile builder-restricted"]["status"] == "ok"
    assert (preview["executed"], preview["harnesses"]) == (False, ["claude"])
    assert (files_of(host1), host1.units(OUR_UNITS)) == (before, [])
    assert not (home.paths.state / "hosts").exists()
    assert lasting_units(home.machine) == []


@pytest.mark.full
def test_a_host_that_fails_its_checks_is_told_each_fix_and_keeps_nothing(home, host1):
    host1.write(".profile", "export PATH=/usr/bin:/bin\n")
    host1.path(".config/agent-fleet/harnesses/tiny.yaml").unlink()
    before = files_of(host1)
    failed = home.fails(*ADD, "--execute")
    checks = checks_of(failed)
    assert {name for name, check in checks.items() if check["status"] == "failure"} == {"Nomad", "harnesses"}
    assert "Business Source License" in checks["Nomad"]["fix"]
    assert (files_of(host1), listed(home), lasting_units(home.machine)) == (before, {}, [])
    assert "fix: " in home.cli(*ADD).stdout


@pytest.mark.full
def test_a_repeat_refreshes_the_settings_and_a_second_name_is_refused(home, host1, host2):
    add_to_fleet(home, host1, labels=["gpu"], memory="2G")
    home.ok("spawn", "--id", "api", "--host", "host1")
    run = host1.units()
    host1.write(".profile", host1.read(".profile") + "export ADDED_LATER=yes\n")
    host1.write(".config/agent-fleet/config.yaml", {"disabledHarnesses": ["codex"]})
    again = home.ok(*ADD, "--execute")
    assert (again["labels"], again["memoryMb"], "codex" in again["harnesses"]) == (["gpu"], 2048, False)
    assert json.loads(host1.read(layout_of(home).environment_file))["ADDED_LATER"] == "yes"

    home.ok("host", "add", "host1", f"fleet@{host1.address}", "--quick", "--execute", "--label=none", "--memory=3G")
    shown = listed(home)["host1"]
    assert (shown["labels"], shown["memoryMb"], shown["problem"]) == ([], 3072, None)
    assert (home.ok("ask", "api", "still here")["reply"], host1.units()) == ("still here", run)

    assert "was added as host1" in home.fails("host", "add", "twin", "host1", "--execute")["error"]["message"]
    assert "already the name of" in home.fails("host", "add", "host1", "host2", "--execute")["error"]["message"]
    for words in (["list"], ["upgrade"], ["remove", "host1"], ADD[1:]):
        assert home.fails("host", *words, "--manager", "an-agent")["error"]["code"] == "forbidden"
    assert list(listed(home)) == ["host1"]


@pytest.mark.full
@pytest.mark.parametrize("then", ["add", "remove"])
def test_an_interrupted_add_can_be_finished_or_undone(home, host1, then):
    before = files_of(host1)
    with home.start(*ADD, "--execute") as process:
        eventually(lambda: list(host1.path(".local/share").glob("*/*/builds/*/code/fleet/__init__.py")))
        process.send_signal(signal.SIGKILL)
    if then == "add":
        add_to_fleet(home, host1)
        assert home.ok("run", "--host", "host1", "hello")["reply"] == "hello"
    else:
        assert home.ok("host", "remove", "host1")["cleaned"]
        assert (files_of(host1), lasting_units(home.machine)) == (before, [])


@pytest.mark.full
def test_a_new_login_s_agent_takes_over_from_one_that_has_ended(home, host1):
    key = (home.home / ".ssh/id_ed25519").rename(home.home / "key")

    def log_in(name):
        home.env["SSH_AUTH_SOCK"] = socket = str(home.home / name)
        agent = home.machine.start("ssh-agent", "-D", "-a", socket)
        eventually(lambda: home.machine.run("ssh-add", key, check=False).returncode == 0)
        return agent

    assert "ssh-add" in home.fails(*ADD)["error"]["hint"]
    with log_in("first"):
        [added] = add_to_fleet(home, host1)
        for process in home.machine.session_processes(containing="ssh-agent -D"):
            process.kill()
    assert checks_of(added)["SSH"]["status"] == "warning"
    del home.env["SSH_AUTH_SOCK"]
    home.daemon().kill()
    assert "Permission denied" in listed(home)["host1"]["problem"]["message"]
    log_in("second")
    assert home.ok("run", "--host", "host1", "hello")["reply"] == "hello"


@pytest.mark.full
def test_a_busy_worker_carries_on_through_an_upgrade_of_a_home_that_was_installed_from_a_wheel(home, host1):
    prefix = home.program[:-1]
    venv = install.install(home, install.wheel(home))
    # A system's package manager removes this file. The host must then get the packages from its own pip.
    next(venv.glob("lib/*/site-packages/h11-*/RECORD")).unlink()
    host1.write(".profile", host1.read(".profile") + f"export PIP_NO_INDEX=1 PIP_FIND_LINKS={TOOLS}/wheels\n")
    program = home.program
    home.program = [*prefix, *program]
    assert "with the host's pip" in home.cli(*ADD, "--execute").stderr
    builds = host1.path(layout_of(home).installations)
    home.ok("spawn", "--id", "api", "--host", "host1", "shell until [ -e go ]; do sleep 0.1; done; echo finished")
    run = host1.units()

    newer = install.wheel(home, "newer", "9.0.0")
    install.uv(home, "pip", "install", "--reinstall-package=agent-fleet", f"--python={venv}", newer)
    problem = listed(home)["host1"]["problem"]
    assert (problem["code"], "agent_fleet host upgrade host1" in problem["hint"]) == ("host_version", True)
    [upgraded] = home.ok("host", "upgrade")["hosts"]
    assert (upgraded["status"], listed(home)["host1"]["build"][:6]) == ("upgraded", "9.0.0+")
    assert len(list(builds.iterdir())) == 2  # The worker may still use the earlier build.
    next(host1.path(layout_of(home).state).glob("workspaces/*/project")).joinpath("go").touch()
    assert "finished" in home.ok("wait", "api")["workers"][0]["reply"]
    assert host1.units() == run

    home.ok("shutdown")
    next(builds.glob("9.0.0*/code/fleet/paths.py")).write_text("")
    assert home.ok("host", "upgrade", "host1")["hosts"][0]["status"] == "current"
    assert [build.name[:6] for build in builds.iterdir()] == ["9.0.0+"]
    assert home.ok("run", "--host", "host1", "repaired")["reply"] == "repaired"


@pytest.mark.full
def test_unlanded_work_keeps_a_host_and_force_gives_up_one_that_is_gone(home, host1, host2):
    add_to_fleet(home, host1, host2)
    home.ok("run", "--id", "done", "--host", "host1", "shell echo text | tee new-file")
    refusal = home.fails("host", "remove", "host1")["error"]
    assert (refusal["code"], "done" in refusal["message"]) == ("unlanded_work", True)
    home.ok("spawn", "--id", "api", "--host", "host1")

    host1.kill()
    eventually(lambda: not listed(home)["host1"]["reachable"])
    assert "--force" in home.fails("host", "remove", "host1")["error"]["hint"]
    assert "unreachable" in home.cli("host", "list").stdout
    removed = home.ok("host", "remove", "host1", "--force")
    assert removed == {"name": "host1", "givenUp": ["api"], "cleaned": False, "wasLast": False}
    assert home.status("api")["state"] == "stopped"
    assert "new-file" in home.ok("diff", "done")["diff"]
    assert home.ok("run", "--host", "auto", "hello")["reply"] == "hello"
    assert home.fails("host", "remove", "host1")["error"]["code"] == "no_host"

    assert home.ok("host", "remove", "host2")["wasLast"]
    eventually(lambda: not home.machine.processes("agent-fleet.service"), seconds=300)


@pytest.mark.full
def test_doctor_reports_each_host_and_mends_a_stopped_client(home, host1, host2):
    only_tiny = ["claude", "codex", "opencode", "pi"]
    configure(home, disabledHarnesses=only_tiny)
    host1.write(".config/agent-fleet/config.yaml", {"disabledHarnesses": only_tiny})
    add_to_fleet(home, host1, host2)
    host1.systemctl("stop", "agent-fleet-*-nomad.service")
    host2.kill()
    eventually(lambda: not listed(home)["host2"]["reachable"])
    checks = checks_of(home.fails("doctor"))
    failed = {name for name, check in checks.items() if check["status"] == "failure"}
    assert failed - {"host host1"} == {"host host1, Nomad's client", "host host2"}

    statuses = {host["name"]: host["status"] for host in home.fails("host", "upgrade")["hosts"]}
    assert statuses == {"host1": "current", "host2": "failed"}
    assert home.ok("run", "--host", "host1", "hello")["reply"] == "hello"


@pytest.mark.full
def test_the_fleet_starts_at_boot_and_shutdown_and_uninstall_say_what_they_did_to_hosts(home, host1):
    add_to_fleet(home, host1)
    home.ok("spawn", "--id", "api", "--host", "host1")
    home.machine.kill()
    home.machine.boot()
    eventually(lambda: home.machine.processes("agent-fleet.service", containing="ssh"))
    assert home.ok("ask", "api", "hello")["reply"] == "hello"

    host1.cut()
    left = home.fails("shutdown")
    assert (left["error"]["code"], left["hosts"][0]["name"]) == ("host_unreachable", "host1")
    assert home.machine.processes(OUR_UNITS) == []
    host1.heal()
    assert "on host1" in home.cli("shutdown").stdout
    assert (host1.processes(OUR_UNITS), home.machine.processes(OUR_UNITS)) == ([], [])

    assert home.ok("run", "--host", "host1", "after a shutdown")["reply"] == "after a shutdown"
    assert "agent_fleet host remove" in home.cli("uninstall").stdout
    assert (lasting_units(host1), lasting_units(home.machine), host1.processes(OUR_UNITS)) == ([], [], [])
    home.ok("host", "upgrade")
    assert home.ok("run", "--host", "host1", "back again")["reply"] == "back again"

    shutil.rmtree(host1.path(layout_of(home).state))
    assert "host add host1" in home.fails("host", "upgrade")["hosts"][0]["reason"]["hint"]
