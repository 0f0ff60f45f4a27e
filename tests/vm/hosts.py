"""Run in the guest one at a time, where a second account on the same machine is a host with real cgroup controllers."""

import subprocess
from pathlib import Path

from guest import ENV, HOME, PROJECT, configure, eventually, fleet, shell, status

TARGET = "builder@localhost"
TEAM = "/srv/nomad"
HOG = "python3 -c 'x = b\"x\" * (200 << 20)'; echo $?"


def run(*command, **options):
    done = subprocess.run(command, env=ENV, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on_host(script):
    return run("ssh", TARGET, script).strip()


def tasks():
    """Return the PIDs of the reservations' tasks."""
    return subprocess.run(["pgrep", "-f", "^/bin/sh .* agent-fleet-reservation "], capture_output=True).stdout.split()


def worker_units():
    return on_host("systemctl --user --no-legend list-units 'agent-fleet*-worker-*'")


def add_and_spawn(worker):
    fleet("host", "add", "box", TARGET, "--memory=600M", "--quick", "--execute")
    assert fleet("spawn", f"--id={worker}", "--host=box")["worker"]["host"] == "box"
    eventually(lambda: status(worker)["state"] == "idle" and tasks())


def stop_and_remove(*workers):
    for worker in workers:
        fleet("stop", worker)
    eventually(lambda: not tasks())
    fleet("host", "remove", "box")


def test_a_client_without_root_places_workers_under_their_own_limits():
    configure(hibernateAfterMinutes=None)
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
    run("git", *identity, "commit", "--allow-empty", "-m", "Begin", cwd=PROJECT)
    on_host("""mkdir -p .config/agent-fleet/harnesses && cp /mnt/in/tiny.yaml .config/agent-fleet/harnesses
        echo '{"limits": {"worker": {"memory": "150M"}}}' >.config/agent-fleet/config.json
        echo 'PATH=$PATH:/mnt/in' >>.profile""")
    add_and_spawn("far")
    assert "memory" in on_host("cat /sys/fs/cgroup/user.slice/user-$(id -u).slice/user@*/cgroup.controllers")
    assert Path(f"/proc/{int(tasks()[0])}/cgroup").read_text().strip().endswith("-nomad.service")
    assert not Path("/sys/fs/cgroup/nomad.slice").exists()
    assert shell("far", f"id -un; {HOG}") == ["builder", "137"]

    assert "too little memory" in fleet("spawn", "--id=next", "--host=box")["worker"]["queuedBecause"]
    pid = shell("far", "echo $PPID")
    on_host("systemctl --user kill --kill-who=main --signal=KILL 'agent-fleet-for-*-nomad.service'")
    assert shell("far", "echo $PPID") == pid
    fleet("stop", "far")
    eventually(lambda: status("next")["state"] == "idle")

    stop_and_remove("next")
    eventually(lambda: subprocess.run(["pgrep", "-x", "nomad"]).returncode == 1)


def test_a_team_s_client_that_runs_as_root_holds_a_worker():
    keys = {
        "caCert": "nomad-agent-ca.pem",
        "clientCert": "global-cli-nomad.pem",
        "clientKey": "global-cli-nomad-key.pem",
    }
    files = {key: f"{TEAM}/{name}" for key, name in {**keys, "tokenFile": "token"}.items()}
    configure(hosts={"nomad": {"address": "https://127.0.0.1:4646", "namespace": "agents", **files}})
    add_and_spawn("teamed")
    assert not list((HOME / ".config/systemd/user").glob("*nomad*"))
    assert Path(f"/proc/{int(tasks()[0])}").stat().st_uid == 0
    assert worker_units()


def test_signalling_that_task_has_stopped_the_worker():
    eventually(lambda: not worker_units())
    eventually(lambda: status("teamed")["state"] in ("lost", "hibernated"))
    stop_and_remove("teamed")
    configure()
