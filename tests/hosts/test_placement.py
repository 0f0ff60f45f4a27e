"""Workers are placed by a real Nomad, on two test hosts that each have room for one worker of the usual size."""

import json

import pytest

from fleet.hosts import registry
from fleet.hosts.nomad import client, server
from fleet.hosts.nomad.agent import Agent
from fleet.hosts.nomad.jobs import for_no_node
from tests.hosts.nomad_fleet import add_host, nomad, on
from tests.support.steps import configure, fleet_command
from tests.support.user import eventually

FULL = "it needs 512 MiB, and too little memory is free on"


@pytest.fixture(scope="module")
def joined(module_machines):
    home = module_machines.user
    configure(home)
    for labels in (["small"], ["gpu"]):
        add_host(home, module_machines.add_host(), memory_mb=600, labels=labels)
    home.ok("list")  # The daemon connects, and each runner starts its client.
    on(home.machine, "until_ready")
    return module_machines


@pytest.fixture
def home(joined):
    """Return the home's user. Idle workers keep their room, and no worker or job is left for the next test."""
    configure(joined.user, hibernateAfterMinutes=None)
    yield joined.user
    joined.user.ok("stop", "--all")
    eventually(lambda: not jobs(joined.user))
    eventually(lambda: not any(map(tasks, joined.hosts)))


@pytest.fixture
def host1(joined):
    return joined.hosts[0]


@pytest.fixture
def host2(joined):
    return joined.hosts[1]


def api(home, path):
    access = server.access(home.paths)
    credentials = ["--cacert", access.ca_cert, "--cert", access.client_cert, "-H", f"X-Nomad-Token: {access.token}"]
    # A server that has just started has no leader yet.
    patience = ["--retry", "60", "--retry-delay", "1", "--retry-all-errors"]
    return json.loads(home.machine.run("curl", "-sSf", *patience, *credentials, f"{access.address}/v1/{path}").stdout)


def jobs(home):
    return [job["ID"] for job in api(home, "jobs")]


def tasks(host):
    return host.processes("*-nomad.service", containing="agent-fleet-reservation")


def layout_of(home, host):
    return registry.read_all(home.paths)[host.name].layout


def spawn(home, worker, *flags):
    return home.ok("spawn", f"--id={worker}", *(flags or ["--host=auto"]))["worker"]


def until_state(home, worker, state):
    return eventually(lambda: (found := home.status(worker))["state"] == state and found, seconds=180)


def until_held(home, worker, text):
    eventually(lambda: text in (home.status(worker).get("queuedBecause") or ""), seconds=180)


def until_running(home):
    """Wait until the task of every reservation has started."""
    eventually(lambda: {job["Status"] for job in api(home, "jobs")} == {"running"})


def pid_of(home, worker):
    """Return the PID of a worker's harness, which stays the same for as long as its run lasts."""
    return home.ok("ask", worker, "shell echo $PPID")["reply"]


def test_a_worker_waits_for_room_and_its_job_holds_no_text(home, host2):
    spawn(home, "first", "--host-label=gpu", "a-private-task", "--env=NAME=a-private-value")
    assert until_state(home, "first", "idle")["host"] == "host2"
    assert spawn(home, "second", "--host=host2")["state"] == "queued"
    until_held(home, "second", f"{FULL} host2")
    eventually(lambda: len(jobs(home)) == 2)
    posted = [nomad(home, "job", "inspect", job) for job in jobs(home)]
    assert len(posted) == 2 and "a-private" not in "".join(posted)
    home.ok("stop", "first")
    assert until_state(home, "second", "idle")["host"] == "host2"
    eventually(lambda: len(host2.units()) == 1)


@pytest.mark.full
def test_workers_spread_and_the_queue_keeps_its_order(home):
    assert {spawn(home, worker)["host"] for worker in ("one", "two")} == {"host1", "host2"}
    for worker in ("three", "four"):
        assert spawn(home, worker)["queuedBecause"] == f"{FULL} host1, host2"
    assert [node["free_mb"] for node in on(home.machine, "nodes").values()] == [88, 88]
    home.ok("stop", "two")
    until_state(home, "three", "idle")
    assert home.status("four")["state"] == "queued"


@pytest.mark.full
def test_a_worker_wakes_on_the_host_that_has_its_files(home):
    host = spawn(home, "sleeper")["host"]
    home.ok("hibernate", "sleeper")
    eventually(lambda: not jobs(home))
    spawn(home, "blocker", f"--host={host}")
    until_state(home, "blocker", "idle")
    home.ok("send", "sleeper", "wake up")
    until_held(home, "sleeper", f"{FULL} {host}")
    home.ok("stop", "blocker")
    assert until_state(home, "sleeper", "idle")["host"] == host


@pytest.mark.full
def test_an_idle_worker_hibernates_to_make_room(home):
    configure(home)
    spawn(home, "idler", "--host=host1")
    spawn(home, "newcomer", "--host=host1")
    until_state(home, "newcomer", "idle")
    assert home.status("idler")["state"] == "hibernated"


@pytest.mark.full
def test_a_child_that_its_controller_waits_for_runs_on_a_full_host(home):
    spawn(home, "boss", "--host=host1", "--scope=project_controller")
    reply = home.ok("ask", "boss", fleet_command("run", "--host=host1", "from the child"), "--timeout=120")["reply"]
    assert json.loads(reply)["reply"] == "from the child"


@pytest.mark.full
def test_without_the_server_running_workers_go_on_and_new_ones_wait(home):
    unit = server.unit_name(home.paths)
    spawn(home, "steady", "--host=host1")
    pid = pid_of(home, "steady")
    home.machine.main_process(unit).kill()
    home.machine.systemctl("stop", unit)
    spawn(home, "late")
    until_held(home, "late", "does not answer (the connection was refused)")
    assert f"systemctl --user start {unit}" in home.status("late")["queuedBecause"]
    home.machine.systemctl("start", unit)
    assert until_state(home, "late", "idle")["host"] == "host2"
    assert pid_of(home, "steady") == pid


@pytest.mark.full
def test_a_new_daemon_keeps_live_jobs_and_purges_the_others(home):
    unit = server.unit_name(home.paths)
    spawn(home, "kept", "--host=host1")
    [kept_job], pid = jobs(home), pid_of(home, "kept")
    spawn(home, "ended", "--host=host2")
    assert spawn(home, "waiting")["state"] == "queued"
    home.machine.systemctl("stop", unit)  # So the first daemon cannot purge the job.
    home.ok("stop", "ended")
    home.daemon().kill()
    assert until_state(home, "waiting", "idle")["host"] == "host2"
    eventually(lambda: len(jobs(home)) == 2)
    assert kept_job in jobs(home) and pid_of(home, "kept") == pid


@pytest.mark.full
@pytest.mark.parametrize("victim", ["nomad agent", "nomad executor"])
def test_a_worker_outlives_a_killed_part_of_the_client(home, host1, victim):
    worker = victim.replace(" ", "-")
    spawn(home, worker, "--host=host1")
    pid = pid_of(home, worker)
    until_running(home)
    [process] = host1.processes("*-nomad.service", containing=victim)
    process.kill()
    # Nomad can only run this job once the client has dealt with the kill.
    configure(home, hibernateAfterMinutes=None, hosts={"reserveMemory": "16M"})
    spawn(home, f"after-{worker}", "--host=host1")
    eventually(lambda: any(f"after-{worker}" in " ".join(task.cmdline()) for task in tasks(host1)), seconds=180)
    assert pid_of(home, worker) == pid


@pytest.mark.full
def test_a_reservation_that_falls_on_a_cut_off_host_is_made_again(home, host1, host2):
    spawn(home, "holder", "--host=host2")
    host1.cut()
    try:
        spawn(home, "unlucky")  # Only host1 has room, and nobody knows yet that it is gone.
        until_held(home, "unlucky", "host1 is unreachable")
        home.ok("stop", "holder")
        assert until_state(home, "unlucky", "idle")["host"] == "host2"
    finally:
        host1.heal()
    spawn(home, "returner", "--host=host1")
    until_state(home, "returner", "idle")
    assert len(host1.units()) == 1


@pytest.mark.full
def test_stopping_a_job_from_outside_stops_its_run_or_only_renews_its_wait(home, host1):
    spawn(home, "running", "--host=host1")
    until_running(home)
    [running_job] = jobs(home)
    spawn(home, "behind", "--host=host1")
    [waiting_job] = set(jobs(home)) - {running_job}
    nomad(home, "job", "stop", "-purge", "-detach", waiting_job)
    eventually(lambda: len(jobs(home)) == 2)
    nomad(home, "job", "stop", "-detach", running_job)
    until_state(home, "running", "hibernated")
    until_state(home, "behind", "idle")
    assert len(host1.units()) == 1


@pytest.mark.full
def test_an_ineligible_node_gets_no_worker(home):
    on(home.machine, "set_eligible", name="host1", is_eligible=False)
    try:
        spawn(home, "patient", "--host=host1")
        until_held(home, "patient", "host1 is marked ineligible in Nomad (agent_fleet host resume host1)")
    finally:
        on(home.machine, "set_eligible", name="host1", is_eligible=True)
    until_state(home, "patient", "idle")


@pytest.mark.full
def test_a_drain_in_nomad_moves_an_idle_worker(home):
    before = spawn(home, "mover")["host"]
    until_running(home)
    nomad(home, "node", "drain", "-enable", "-detach", "-yes", registry.read_all(home.paths)[before].node_id)
    try:
        until_state(home, "mover", "hibernated")
        assert home.ok("ask", "mover", "still here")["reply"] == "still here"
        assert home.status("mover")["host"] != before
    finally:
        home.ok("host", "resume", before)
    assert on(home.machine, "nodes")[before]["problem"] is None


def try_to_use(agent, port_of_api):
    """Return a script that prints one line for each way of using a Nomad agent."""
    attempts = {
        "plain": f"curl -s http://127.0.0.1:{port_of_api}/v1/jobs",
        "anonymous": f"curl -sk https://127.0.0.1:{port_of_api}/v1/jobs 2>&1; echo status $?",
        "files": f"cat {agent.folder}/*.pem {agent.folder}/token 2>/dev/null | wc -c",
    }
    return "; ".join(f'echo "{name}: $({command})"' for name, command in attempts.items())


@pytest.mark.full
@pytest.mark.parametrize("where", ["home", "host1"])
def test_a_worker_with_an_open_network_can_use_neither_the_api_nor_the_keys(home, joined, where):
    machine = joined.named(where)
    agent = Agent.of(home.paths if where == "home" else layout_of(home, machine).paths(machine.home))
    script = try_to_use(agent, json.loads(machine.read(agent.config_file))["ports"]["http"])
    assert "files: 0" not in machine.run("sh", "-c", script).stdout
    spawn(home, f"curious-{where}", f"--host={where}", "--network=open")
    plain, anonymous, files = home.ok("ask", f"curious-{where}", f"shell {script}")["reply"].strip().splitlines()
    assert "HTTP request to an HTTPS server" in plain  # So the worker does reach the port.
    assert anonymous in ("anonymous: status 55", "anonymous: status 56")  # The server ends the TLS session.
    assert files == "files: 0"


@pytest.mark.full
def test_a_host_has_nothing_with_which_to_post_a_job(home, host1):
    agent = Agent.of(layout_of(home, host1).paths(host1.home))
    assert {path.name for path in host1.path(agent.folder).glob("*.pem")} == {"ca.pem", "agent.pem"}
    port = json.loads(host1.read(agent.config_file))["ports"]["http"]
    for method in ("GET", "POST"):
        body = json.dumps(for_no_node("from-a-host"))
        command = ["curl", "-sk", "--cert", agent.identity_file, f"-X{method}", "-d", body]
        assert host1.run(*command, f"https://127.0.0.1:{port}/v1/jobs").stdout.endswith("Permission denied")


@pytest.mark.full
def test_setting_up_again_restarts_nothing(home, host1):
    units = [(home.machine, server.unit_name(home.paths)), (host1, client.unit_name(layout_of(home, host1)))]
    before = [machine.main_process(unit).pid for machine, unit in units]
    host = registry.read_all(home.paths)["host1"]
    assert add_host(home, host1, memory_mb=600, labels=["small"]) == host
    assert [machine.main_process(unit).pid for machine, unit in units] == before


@pytest.mark.full
def test_a_server_comes_back_on_another_port_and_removal_leaves_nothing(machines):
    home, host1 = machines.user, machines.add_host()
    host = add_host(home, host1)
    address, unit = server.access(home.paths).address, server.unit_name(home.paths)
    home.machine.systemctl("stop", unit)
    port = address.rpartition(":")[2]
    with home.machine.start("python3", "-um", "http.server", "--bind=127.0.0.1", port) as squatter:
        try:
            assert b"Serving" in squatter.stdout.readline()
            add_host(home, host1)
        finally:
            squatter.kill()
    assert server.access(home.paths).address != address

    spawn(home, "last")
    until_state(home, "last", "idle")
    eventually(lambda: tasks(host1))
    on(host1, "remove_client", host=host.model_dump())
    eventually(lambda: not host1.processes("*-nomad.service"))
    assert home.ok("ask", "last", "alive")["reply"] == "alive"
    for _ in range(2):
        on(home.machine, "forget", name="host1")
    assert on(home.machine, "nodes")["host1"]["status"] == "missing"
    on(home.machine, "remove_server")
    for machine in machines:
        assert not list(machine.folder.glob(".*/**/*nomad*"))


@pytest.mark.full
def test_nomad_is_asked_again_for_a_job_that_waits(home):
    spawn(home, "occupant", "--host=host1")
    before = set(jobs(home))
    assert spawn(home, "waiter", "--host=host1")["state"] == "queued"
    [job] = set(jobs(home)) - before

    def requests_for_room():
        return [each for each in api(home, f"job/{job}/evaluations") if each["TriggeredBy"] == "job-register"]

    eventually(lambda: len(requests_for_room()) > 1)
    home.ok("stop", "occupant")
    assert until_state(home, "waiter", "idle")["host"] == "host1"
