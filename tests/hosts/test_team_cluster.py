"""A fleet uses a Nomad cluster that the test has set up as a team would, with a token of the least rights."""

import json
from pathlib import Path

import pytest

from fleet.hosts import registry
from tests.support.steps import configure
from tests.support.user import eventually

pytestmark = pytest.mark.full

SET_UP = Path(__file__).parents[1] / "support/team_cluster.sh"
ADD = ("host", "add", "host1", "host1", "--quick", "--memory=600M")
KEYS = {
    "address": "https://127.0.0.1:4646",
    "caCert": "~/team/nomad-agent-ca.pem",
    "clientCert": "~/team/global-cli-nomad.pem",
    "clientKey": "~/team/global-cli-nomad-key.pem",
    "tokenFile": "~/team/token",
    "namespace": "agents",
}


def start_agent(machine, name):
    nomad = machine.run("which", "nomad").stdout.strip()
    command = [nomad, "agent", f"-config={machine.home}/team/{name}.hcl"]
    machine.run("systemd-run", "--user", f"--unit=team-{name}", "--property=KillMode=process", *command)


def variables(home, token="token"):
    return {
        "NOMAD_ADDR": KEYS["address"],
        "NOMAD_CACERT": f"{home.home}/team/nomad-agent-ca.pem",
        "NOMAD_CLIENT_CERT": f"{home.home}/team/global-cli-nomad.pem",
        "NOMAD_CLIENT_KEY": f"{home.home}/team/global-cli-nomad-key.pem",
        "NOMAD_TOKEN": home.machine.read(f"team/{token}").strip(),
        "NOMAD_NAMESPACE": "agents",
    }


def as_admin(home, *arguments):
    return home.machine.run("nomad", *arguments, env=variables(home, "admin-token")).stdout


def nodes(home):
    return {node["Name"]: node for node in json.loads(as_admin(home, "node", "status", "-json"))}


@pytest.fixture(scope="module")
def cluster(module_machines):
    """Start the team's server at home and a client on each of two machines. Only the first will be our host."""
    home = module_machines.user
    home.machine.path("team").mkdir()
    home.machine.run("sh", SET_UP, "files", home.machine.address, cwd="team")
    start_agent(home.machine, "server")
    home.machine.run("sh", SET_UP, "token", cwd="team")
    for host in (module_machines.add_host(), module_machines.add_host()):
        for name in ("client.hcl", "nomad-agent-ca.pem", "global-client-nomad.pem", "global-client-nomad-key.pem"):
            host.write(f"team/{name}", home.machine.read(f"team/{name}").replace(str(home.home), str(host.home)))
        start_agent(host, "client")
    eventually(lambda: [node["Status"] for node in nodes(home).values()] == ["ready"] * 2, seconds=180)
    return module_machines


@pytest.fixture
def home(cluster):
    return cluster.user


def refusal(home, *flags, **keys):
    """Return the text with which `host add` refuses a cluster that has these keys."""
    configure(home, hosts={"nomad": {name: value for name, value in (KEYS | keys).items() if value}})
    done = home.cli(*ADD, *flags)
    assert done.returncode == 1
    return " ".join((done.stdout + done.stderr).split())


def test_workers_run_only_on_our_host_and_within_its_share(cluster, home):
    host1 = cluster.hosts[0]
    # The token lies in the project, which every sandbox shows, and has been saved as Windows tools save it.
    token = home.repo / "nomad-token"
    token.write_text(f"\ufeff{variables(home)['NOMAD_TOKEN']}\r\n")
    configure(home, hibernateAfterMinutes=None, hosts={"nomad": KEYS | {"tokenFile": str(token)}})
    home.ok(*ADD, "--execute")
    assert registry.read_all(home.paths)["host1"].node_id == nodes(home)["host1"]["ID"]
    assert not any(machine.units("agent-fleet*nomad*") for machine in cluster)

    assert home.ok("spawn", "--id=first", "--host=auto")["worker"]["host"] == "host1"
    assert (
        "too little memory is free on host1"
        in home.ok("spawn", "--id=second", "--host=auto")["worker"]["queuedBecause"]
    )
    home.ok("stop", "first")
    eventually(lambda: home.status("second")["state"] == "idle")
    eventually(lambda: host1.processes("team-client.service", containing="worker-second-"))

    home.ok("spawn", "--id=near", "--network=open")
    assert home.ok("ask", "near", f"shell cat {token} 2>/dev/null | wc -c; env | grep -c NOMAD")["reply"].split()[
        :2
    ] == ["0", "0"]

    assert home.fails("host", "drain", "host1")["error"]["code"] == "busy"  # Its workers have nowhere to go.
    assert nodes(home)["host1"]["SchedulingEligibility"] == "eligible"
    home.ok("stop", "--all")
    eventually(lambda: "No running jobs" in as_admin(home, "job", "status"))
    home.ok("host", "remove", "host1", "--force")
    assert nodes(home)["host1"]["Status"] == "ready"


def test_the_standard_variables_serve_the_daemon_too(home):
    configure(home, hosts={"nomad": {"fromEnvironment": True}})
    given = [f"{name}={value}" for name, value in variables(home).items()]
    home.machine.run("env", *given, home.program[-1], *ADD, "--execute", timeout=400)
    assert home.ok("run", "--host=host1", "hello")["reply"] == "hello"

    configure(home)
    assert "no longer names an existing cluster" in home.cli("host", "add", "host2", "host2").stderr
    configure(home, hosts={"nomad": {"fromEnvironment": True}})
    home.ok("host", "remove", "host1", "--force")


def test_wrong_credentials_are_named(home):
    assert "has no TLS" in refusal(home, address="http://127.0.0.1:4646")
    assert "there is no token" in refusal(home, tokenFile=None)
    assert "its certificate is not accepted" in refusal(home, caCert=None)
    assert "cannot load the certificates" in refusal(home, clientKey="~/team/token")
    assert "submit-job in its namespace" in refusal(home, namespace="default")


def test_a_node_on_another_machine_is_refused(home):
    assert "the node host2 is on another machine than host1" in refusal(home, "--execute", "--node=host2")
    assert "no ready node matches 'nowhere'" in refusal(home, "--execute", "--node=nowhere")
    assert not registry.read_all(home.paths)


def test_a_cluster_that_takes_jobs_without_a_token_is_refused(home):
    rules = home.machine.write("team/open.hcl", 'namespace "*" { policy = "write" }\n')
    as_admin(home, "acl", "policy", "apply", "anonymous", rules)
    try:
        assert "takes jobs from callers who have no token" in refusal(home)
    finally:
        as_admin(home, "acl", "policy", "delete", "anonymous")


def test_a_cluster_without_acls_is_refused(home):
    config = (
        home.machine.read("team/server.hcl").replace("acl { enabled = true }", "").replace("server-data", "lax-data")
    )
    home.machine.write("team/lax.hcl", config + "ports {\n  http = 6646\n  rpc = 6647\n  serf = 6648\n}\n")
    start_agent(home.machine, "lax")
    try:
        eventually(lambda: "has no ACLs" in refusal(home, address="https://127.0.0.1:6646"))
    finally:
        home.machine.systemctl("stop", "team-lax")
