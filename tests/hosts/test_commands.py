"""The commands work for a remote worker as they do at home. The tests share a home and two hosts."""

import os
import subprocess
import sys
import time

import pytest

from tests.support.apis import Fail, Say, Shell
from tests.support.hosts.adding import add_to_fleet
from tests.support.isolate import CHECKOUT
from tests.support.mcp import Session
from tests.support.roles import give, hook
from tests.support.steps import configure, inside
from tests.support.terminal import INTERFACES, Terminal
from tests.support.user import eventually
from tests.support.web import WebServer
from tests.support.work import commit, run_in, stages, subjects

pytestmark = pytest.mark.full

SERVE = "echo from-the-worker >index.html; setsid python3 -m http.server 8123 --bind 127.0.0.1 >/dev/null 2>&1 & :"


@pytest.fixture(scope="module")
def fleet(module_machines):
    first, second = module_machines.add_host(), module_machines.add_host(home="/home/other")
    add_to_fleet(module_machines.user, first, second, labels=["linux"])
    return module_machines


@pytest.fixture
def home(fleet):
    """Return the user at home, whose workers are stopped and whose hosts are healed after the test."""
    configure(fleet.user)
    yield fleet.user
    for host in fleet.hosts:
        host.heal()
    eventually(
        lambda: all(each["reachable"] and not each["problem"] for each in fleet.user.ok("host", "list")["hosts"])
    )
    fleet.user.ok("stop", "--all")


@pytest.fixture
def host1(fleet):
    return fleet.hosts[0]


@pytest.fixture
def host2(fleet):
    return fleet.hosts[1]


def spawn(home, worker_id, *flags, host="host1"):
    """Start a worker on a host, and return it once it is idle."""
    home.ok("spawn", f"--id={worker_id}", f"--host={host}", *flags)
    eventually(lambda: home.status(worker_id)["state"] == "idle")
    return home.status(worker_id)


def fetch(machine, url):
    script = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=30).read().decode())"
    return machine.run("python3", "-c", script, url, check=False).stdout.strip()


def test_a_remote_worker_is_shown_as_it_is_on_its_host_and_has_a_shell(home, host1):
    worker = spawn(home, "shown")
    assert (worker["host"], worker["unreachableSince"]) == ("host1", None)
    assert worker["unit"] in host1.units() and "tiny_agent.py" in [each["name"] for each in worker["processes"]]
    assert worker["cwd"] == worker["workspace"]["path"] == run_in(home, "shown", "pwd").splitlines()[0]
    assert all(host1.path(worker[folder]).is_dir() for folder in ("artifactFolder", "cacheFolder"))
    assert "host1" in home.cli("list").stdout and "host1" in home.cli("status", "shown").stdout
    assert f"in {worker['cwd']}, on host1" in home.cli("logs", "shown").stdout
    with Terminal(home, "shell", "shown", columns=91, lines=27) as terminal:
        terminal.shows("(shown)")
        terminal.type("stty size; cat README.md; printf '\\033]52;c;eA==\\a\\n'\r")
        terminal.shows("27 91", "A sample.")
        terminal.resize(100, 30)
        terminal.type("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; exit\r")
        assert terminal.ends() == 0 and b"\x1b]52" not in terminal.raw


def test_a_worker_at_home_has_none_of_the_fields_of_hosts(home):
    worker = home.ok("spawn", "--id=near")["worker"]
    assert not {"host", "placement", "unreachableSince"} & {*worker, *home.status("near")}


def test_a_shell_passes_on_large_output_its_input_and_its_status_also_while_the_worker_sleeps(home):
    spawn(home, "sleeper")
    done = home.cli("shell", "sleeper", "-c", "seq 200000")
    assert done.stdout.split() == [str(number) for number in range(1, 200_001)]
    assert home.ok("hibernate", "sleeper")["worker"]["state"] == "hibernated"
    assert "got typed" in home.cli("shell", "sleeper", "-c", 'read line; echo "got $line"', stdin="typed\n").stdout
    assert "exited with status 7" in home.cli("shell", "sleeper", "-c", "exit 7").stderr
    assert home.ok("ask", "sleeper", "awake again")["reply"] == "awake again"
    home.ok("stop", "sleeper")
    assert "A sample." in home.cli("shell", "sleeper", "-c", "cat README.md").stdout


def test_open_continues_the_conversation_in_the_harness_s_own_interface(fleet, home):
    ready, leave = INTERFACES["claude"]
    spawn(home, "opened", "--harness=claude")
    home.ok("ask", "opened", fleet.model.script(Say("the first reply")))
    with Terminal(home, "open", "opened", columns=120, lines=40) as terminal:
        terminal.shows("the first reply", ready)
        terminal.enter(fleet.model.script(Say("said to a person")))
        terminal.shows("said to a person")
        terminal.enter(leave)
        assert terminal.ends() == 0
    assert fleet.caller(fleet.model.requests[-1]).name == "host1"


def test_reads_show_the_last_known_state_of_a_worker_whose_host_is_cut_off(home, host1):
    spawn(home, "far")
    spawn(home, "fine", host="host2")
    run_in(home, "far", 'echo kept >"$AGENT_FLEET_ARTIFACTS/notes.txt"')
    eventually(lambda: list(home.paths.state.glob("workers/far/*/artifacts/notes.txt")))
    with Terminal(home, "shell", "far") as terminal:
        terminal.shows("(far)")
        host1.cut()
        assert home.status("far")["state"] == "idle"  # The link is not known to be dead yet.
        assert terminal.ends() == 1
        terminal.shows("link to the worker's host has ended")
    listed = {each["id"]: each for each in home.ok("list")["workers"]}
    assert listed["far"]["state"] == "idle" and listed["far"]["unreachableSince"]
    assert listed["fine"]["unreachableSince"] is None and home.status("fine")["processes"]
    for words in (["list"], ["status", "far"], ["report"]):
        assert "unreachable since" in home.cli(*words).stdout
    with Terminal(home, "top", columns=140) as top:
        top.shows("far @host1", "unreachable since", "fine @host2")
    assert home.ok("logs", "far")["entries"] and home.ok("usage") and home.ok("cleanup", "--execute")
    assert home.cli("shell", "far", "-c", "true").stderr.count("host1 is unreachable") == 1
    assert home.fails("grant", "far", "--read=/usr")["error"]["code"] == "host_unreachable"
    host1.heal()
    eventually(lambda: home.status("far")["unreachableSince"] is None)


def test_granted_paths_are_those_of_the_host_and_are_checked_there(home, host1):
    for name in ("data/first", "more/second", "asked/third"):
        host1.write(name, f"{name} of host1\n")
    home.write("at-home/file", "x")
    for path, why in ((home.home / "at-home", "does not exist"), ("~/.ssh", "cannot let a worker read")):
        done = home.cli("run", "--host=host1", f"--read={path}", "hello")
        assert done.returncode and why in done.stderr and "host1" in done.stderr
    spawn(home, "granted", "--read=~/data", "--env=COLOUR=green")
    assert run_in(home, "granted", "cat /home/fleet/data/first; echo $COLOUR").startswith("data/first of host1\ngreen")
    assert "status 1" in run_in(home, "granted", "cat /home/fleet/more/second")
    assert "grant granted --read /home/fleet/more" in str(home.status("granted")["blocked"])
    assert "on host1" in home.fails("grant", "granted", "--read=~/.ssh")["error"]["message"]
    assert "nowhere" in home.as_json("grant", "granted", "--mcp=nowhere").stdout
    assert home.ok("grant", "granted", "--read=/home/fleet/more")["granted"] == ["--read /home/fleet/more"]
    assert run_in(home, "granted", "cat /home/fleet/more/second").startswith("more/second of host1")
    home.ok("send", "granted", "shell agent_fleet intercom request read ~/asked 'To read it.'")
    assert "--read /home/fleet/asked?" in eventually(lambda: home.status("granted")["question"])["text"]
    home.ok("grant", "granted", "--approve")
    eventually(lambda: not home.status("granted")["pendingGrants"])
    assert run_in(home, "granted", "cat /home/fleet/asked/third").startswith("asked/third of host1")


def test_a_dev_server_is_reached_from_home_and_a_closed_network_opens_by_grants(fleet, home, host1):
    def address_of(worker_id):
        return eventually(lambda: next((each["url"] for each in home.status(worker_id)["servers"]), None))

    spawn(home, "open")
    run_in(home, "open", SERVE)
    url = address_of("open")
    assert fetch(fleet.home, url) == "from-the-worker"
    spawn(home, "closed", "--network=allowlist")
    get = "python3 -c \"import urllib.request as u; print(u.urlopen('http://127.0.0.1:8123').read().decode())\""
    assert "from-the-worker" not in run_in(home, "closed", get)
    assert home.ok("grant", "closed", "--allow-host=127.0.0.1:8123")["takesEffect"] in ("now", "next_start")
    assert "from-the-worker" in run_in(home, "closed", get)
    run_in(home, "closed", SERVE.replace("8123", "8124").replace("from-the-worker", "from-inside"))
    [server] = eventually(lambda: home.status("closed")["servers"])
    assert (server["url"], server["command"]) == (None, "agent_fleet grant closed --port 8124")
    home.ok("grant", "closed", "--port=8124")
    assert fetch(fleet.home, address_of("closed")) == "from-inside"
    home.ok("stop", "open")
    assert not fetch(fleet.home, url)


def test_a_role_s_skills_reach_the_host_and_its_missing_programs_are_named(fleet, home):
    home.write(".claude/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Sweeps the floor twice.\n---\nSweep.\n")
    script = home.write("hooks/note.sh", "#!/bin/sh\n", executable=True)
    hooks = {"on_start": [hook("echo started >started.txt")], "on_stop": [hook(str(script))]}
    give(home, "tidier", skills=["tidy"], hooks=hooks)
    worker = spawn(home, "tidier", "--role=tidier", "--harness=claude")
    assert any(f"uses {script}, which host1 does not have" in each for each in worker["warnings"])
    home.ok("ask", "tidier", fleet.model.script(Shell("cat started.txt"), Say("done")))
    request = fleet.model.requests[-1]
    assert "Sweeps the floor twice." in request.text and "started" in request.tool_output


def test_files_and_messages_pass_between_the_home_and_two_hosts(home):
    spawn(home, "first")
    spawn(home, "second", host="host2")
    attached = home.write("picture.txt", "a picture\n")
    read_attachment = 'shell cat "$AGENT_FLEET_ARTIFACTS"/*/*/picture.txt'
    assert home.ok("ask", "first", read_attachment, "--attach", attached)["reply"] == "a picture\n"
    assert inside(home, "first", "intercom", "ask", "second", "shell echo $HOME")["reply"].startswith("/home/other/")
    assert inside(home, "first", "file", "add", "README.md")["artifact"]["name"] == "README.md"
    inside(home, "first", "scratch", "add", "A note.")
    inside(home, "first", "link", "add", "https://example.invalid/")
    assert run_in(home, "second", "agent_fleet file get README.md --output copy >/dev/null; cat copy").startswith(
        "A sam"
    )
    assert len(home.ok("scratch", "list")["artifacts"]) == 1 == len(home.ok("link", "list")["artifacts"])


def test_each_machine_has_its_own_slots_for_heavy_commands(home):
    configure(home, queueSlots=1)
    for worker_id, host in (("q1", "host1"), ("q2", "host1"), ("q3", "host2")):
        spawn(home, worker_id, host=host)
        home.ok("send", worker_id, "shell agent_fleet queue -- sleep 600")
        eventually(lambda caller=worker_id: caller in [each["caller"] for each in home.ok("queue")["commands"]])
    states = [(each["host"], each["state"]) for each in home.ok("queue")["commands"]]
    assert states == [("host1", "running"), ("host1", "waiting"), ("host2", "running")]


def test_a_remote_controller_starts_workers_on_hosts_and_none_at_home(home):
    spawn(home, "chief", "--scope=project_controller", host="auto")
    beside = inside(home, "chief", "run", "shell pwd")
    assert beside["reply"].strip() == home.status("chief")["cwd"]
    apart = inside(home, "chief", "run", "--worktree", "--host=host2", "shell echo $HOME")
    assert apart["worker"]["host"] == "host2" and apart["reply"].startswith("/home/other/")
    assert '"reply"' in run_in(home, "chief", "mkdir sub && cd sub && agent_fleet run --json hello")
    for flag in ("--host=home", f"--cwd={home.repo}", "--env=ANTHROPIC_API_KEY"):
        assert inside(home, "chief", "spawn", flag)["error"]["code"] == "forbidden"


def test_jobs_run_where_their_flags_or_the_config_say(home):
    def hosts_of(prefix):
        return {each.get("host") for each in home.ok("history")["workers"] if each["id"].startswith(prefix)}

    stages(home, builder=commit("built"), reviewer="agent_fleet pipeline verdict pass")
    home.ok("pipeline", "run", "--stages=builder,reviewer", "--harness=tiny", "--host=host2", "--mode=direct", "stage")
    assert hosts_of("run-") == {"host2"} and "Add built" in subjects(home)
    home.ok("run", "--id=best", "--best-of=tiny,tiny", "--host=host1", f"shell {commit('best')}; echo done")
    assert hosts_of("best-") == {"host1"}
    configure(home, hosts={"default": "host2"})
    stages(home, builder=commit("drained"))
    home.ok("task", "create", "stage")
    home.ok("task", "drain", "--harness=tiny", "--mode=direct")
    assert hosts_of("task-") == {"host2"} and "Add drained" in subjects(home)


def test_a_fork_has_the_first_worker_s_host_files_and_conversation(home):
    spawn(home, "original")
    run_in(home, "original", "echo work >draft")
    home.ok("fork", "original", "--id=copy")
    assert run_in(home, "copy", "cat draft").startswith("work") and home.status("copy")["host"] == "host1"
    told = home.ok("ask", "copy", "recall")["reply"]
    assert "echo work >draft" in told and f"Your folder is now {home.status('copy')['cwd']}" in told
    assert str(home.paths.state) not in told


def test_a_schedule_a_declared_worker_and_a_tool_call_run_on_their_hosts(home):
    home.ok("schedule", "add", "nightly", "2099-01-01", "hello", "--role=researcher", "--harness=tiny", "--host=host2")
    home.ok("schedule", "run", "nightly")
    assert home.ok("history")["workers"][-1]["host"] == "host2"
    home.ok("schedule", "remove", "nightly")
    with Session(home, manager=None) as session:
        assert session.call("spawn", id="by-tool", host="host2", task="hello")["worker"]["placement"]["host"] == "host2"
    configure(home, workers={"resident": {"cwd": str(home.repo), "host": "host1"}})
    home.ok("list")
    assert home.ok("ask", "resident", "shell pwd")["reply"].startswith("/home/fleet/")


def test_a_usage_limit_holds_only_its_own_host_and_a_stand_in_takes_over_there(fleet, home):
    limit = fleet.model.script(Fail("rate_limit", resets_at=int(time.time()) + 3600))
    configure(home, routing={"preference": ["codex", "tiny"]})
    cwd = spawn(home, "held", "--harness=codex", "--on-limit=switch", host="host2")["cwd"]
    spawn(home, "free", "--harness=codex")
    assert home.ok("ask", "held", f"{limit}\nshell pwd")["reply"].strip() == cwd
    answer = home.ok("ask", "free", fleet.model.script(Say("no limit here")), "--timeout=120")
    assert answer["reply"] == "no limit here"


def test_the_web_pages_show_hosts_and_start_a_worker_on_one(fleet, home, host1):
    spawn(home, "painter", "Draw the logo.")
    run_in(home, "painter", f'echo kept >"$AGENT_FLEET_ARTIFACTS/notes.txt"; {SERVE}')
    server = WebServer(home)
    try:
        # The browser must run on the home machine, since that is the only place where the server can be reached.
        browser = fleet.home.start(
            sys.executable, "-m", "tests.hosts.browse", server.login_url, cwd=CHECKOUT, stdin=subprocess.PIPE, text=True
        )
        assert browser.stdout.readline() == "cut host1\n", browser.communicate()
        host1.cut()
        _, complaints = browser.communicate(timeout=150)
        assert browser.returncode == 0, complaints
    finally:
        server.stop()
    assert home.status("from-the-form")["placement"] == {"host": "host2", "labels": ["linux"]}


def test_forget_and_cleanup_delete_a_host_s_folders_also_after_it_was_unreachable(home, host1):
    conversations = {name: host1.path(spawn(home, name)["artifactFolder"]).parents[1] for name in ("now", "later")}
    home.ok("stop", "now", "later")
    home.ok("forget", "now", "--discard")
    assert not conversations["now"].exists() and conversations["later"].exists()
    host1.cut()
    eventually(lambda: "host1 is unreachable" in home.cli("cleanup").stderr)
    done = home.cli("forget", "later", "--discard")
    assert done.returncode == 0 and "will once it can be reached" in done.stderr
    host1.heal()
    eventually(lambda: not conversations["later"].exists())
    state = conversations["now"].parents[1]
    unused = [state / name for name in ("runs/0123456789ab", "workers/gone/0123456789ab", "caches/0123456789abcdef")]
    in_use = host1.path(spawn(home, "alive")["cacheFolder"])
    for folder in (*unused, in_use):
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder, (0, 0))
    planned = [each["name"] for each in home.ok("cleanup")["actions"]]
    assert sum(name.startswith("host1:/") for name in planned) == 3 and all(folder.exists() for folder in unused)
    home.ok("cleanup", "--execute")
    assert in_use.exists() and not any(folder.exists() for folder in unused)


def test_a_host_s_gateway_meters_each_call_once_and_holds_a_budget_while_it_is_cut_off(fleet, home, host1):
    model = fleet.model
    spawn(home, "metered", "--harness=claude")
    before = len(model.billed)
    one_call = home.ok("ask", "metered", model.script(Say("done")))["usage"]
    assert len(model.billed) == before + 1 and one_call["inputTokens"]
    tokens = one_call["inputTokens"] + one_call["outputTokens"]

    cwd = spawn(home, "limited", "--harness=claude", f"--max-tokens={3 * tokens}")["cwd"]
    before = len(model.billed)
    gate = Shell("touch reached; until [ -e opened ]; do sleep 0.1; done")
    home.ok("send", "limited", model.script(gate, Shell("true")))
    eventually(host1.path(f"{cwd}/reached").exists)
    host1.cut()
    eventually(lambda: home.status("limited")["unreachableSince"])
    host1.write(f"{cwd}/opened", "")
    ledger = host1.path(cwd).parents[2] / "ledger"
    eventually(lambda: any('"refused"' in file.read_text() for file in ledger.iterdir()))
    host1.heal()
    eventually(lambda: home.status("limited")["state"] != "working")
    used = home.status("limited")["usage"]
    assert len(model.billed) == before + 3 and used["inputTokens"] + used["outputTokens"] == 3 * tokens


def test_a_daily_budget_is_overrun_by_at_most_what_was_left_when_a_host_was_cut_off(fleet, home, host1):
    model = fleet.model
    cwd = spawn(home, "apart", "--harness=claude")["cwd"]
    spawn(home, "linked", "--harness=claude", host="host2")
    one_call = home.ok("ask", "linked", model.script(Say("done")))["usage"]
    tokens = one_call["inputTokens"] + one_call["outputTokens"]

    def calls_stored():
        totals = home.ok("usage", "--since=today")["totals"]
        return (totals["inputTokens"] + totals["outputTokens"]) / tokens

    before, billed_before = calls_stored(), len(model.billed)
    configure(home, dailyBudget={"tokens": round((before + 3) * tokens)})
    gate = Shell("touch reached; until [ -e opened ]; do sleep 0.1; done")
    home.ok("send", "apart", model.script(gate, Shell("true")))
    eventually(host1.path(f"{cwd}/reached").exists)
    eventually(lambda: calls_stored() == pytest.approx(before + 1))
    host1.cut()
    assert home.fails("ask", "linked", model.script(Shell("true")))["error"]["code"] == "budget"
    assert len(model.billed) == billed_before + 3
    host1.write(f"{cwd}/opened", "")
    eventually(lambda: len(model.billed) == billed_before + 5)
    host1.heal()
    eventually(lambda: home.status("apart")["state"] != "working")
    assert len(model.billed) == billed_before + 5 and calls_stored() == pytest.approx(before + 5)


def test_a_stop_deletes_the_cache_in_a_remote_worker_s_home(home, host1):
    spawn(home, "cached")
    home.ok("ask", "cached", "shell mkdir -p ~/.cache && touch ~/.cache/cached-file && echo made")

    def cached_files():
        return host1.run("find", ".local/state", "-name", "cached-file", cwd=host1.home, check=False).stdout

    assert cached_files()
    home.ok("stop", "cached")
    eventually(lambda: not cached_files())
