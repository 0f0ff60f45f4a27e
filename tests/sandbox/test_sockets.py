"""A socket that is granted with --socket, or in a project's settings."""

import contextlib
import glob
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.user import eventually
from tests.support.work import build, project, run_in

CONNECT = "/usr/bin/python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"
RUNTIME = Path(f"/run/user/{os.getuid()}")


@pytest.fixture
def listen():
    """Return a function that makes a listening socket at a path."""
    with contextlib.ExitStack() as servers:

        def make(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            server = servers.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(path))
            servers.callback(path.unlink, missing_ok=True)
            server.listen()
            return path

        yield make


def socket_promises(user, worker_id):
    return [each for each in user.status(worker_id)["promises"] if each["promise"].startswith("the socket")]


def test_a_worker_reaches_the_granted_socket_and_not_its_neighbour_and_the_proof_reports_it(tiny, listen):
    engine = listen(RUNTIME / tiny.home.name / "podman.sock")
    neighbour = listen(engine.with_name("other.sock"))
    tiny.env["DOCKER_HOST"] = f"unix://{engine}"
    spawned = tiny.ok("spawn", "--id=one", "--network=none", f"--socket={engine}")
    assert any(f"{engine}: a container can mount any of your files" in each for each in spawned["worker"]["warnings"])
    assert run_in(tiny, "one", f'{CONNECT} "${{DOCKER_HOST#unix://}}"') == "status 0\n"
    assert "FileNotFoundError" in run_in(tiny, "one", f"{CONNECT} {neighbour}")
    assert "FileNotFoundError" in run_in(tiny, "one", f"{CONNECT} {RUNTIME}/bus")
    [promise] = socket_promises(tiny, "one")
    assert str(engine) in promise["promise"] and promise["status"] == "held"
    assert f"sockets: {engine}" in tiny.cli("status", "one").stdout


@pytest.mark.full
def test_a_socket_whose_server_is_down_is_reported_and_the_worker_starts(tiny):
    path = tiny.home / "dead.sock"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
    tiny.ok("spawn", "--id=one", "--socket=~/dead.sock")
    [promise] = socket_promises(tiny, "one")
    assert promise["status"] == "unavailable" and "is its server running?" in promise["detail"]


@pytest.mark.full
def test_a_project_s_checks_reach_a_real_database_by_its_socket(tiny):
    programs = Path(max(glob.glob("/usr/lib/postgresql/*/bin")))
    data = tiny.home / "database"
    subprocess.run([programs / "initdb", "-N", "-U", "app", data], check=True, capture_output=True)
    command = [programs / "postgres", "-D", data, "-k", data, "-c", "listen_addresses="]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: subprocess.run([programs / "pg_isready", "-qh", data]).returncode == 0)
            tiny.env["PGHOST"] = str(data)
            query = f"{programs}/psql -U app -d postgres -Atc 'select 6 * 7' && test ! -e {data}/pg_hba.conf"
            project(tiny, sockets=["~/database/.s.PGSQL.5432"], integration={"checks": [query]})
            build(tiny, "one", "echo x >new")
            assert [check["output"].strip() for check in tiny.ok("land", "one")["checks"]] == ["42"]
        finally:
            server.terminate()


def test_a_path_that_is_no_socket_or_that_would_undo_the_sandbox_is_refused(services, listen):
    database = listen(services.home / "db/.s.PGSQL.5432")
    (services.repo / "planted").symlink_to(database)
    fleet = listen(RUNTIME / f"agent-fleet-{services.home.name}/owner.sock")
    refusals = {
        "missing.sock": "does not exist",
        "README.md": "use --read",
        database.parent: f"name one socket, such as {database}",
        "planted": "a link out of the project",
        RUNTIME / "bus": "start programs outside the sandbox",
        RUNTIME / "systemd/private": "start programs outside the sandbox",
        fleet: "start programs outside the sandbox",
        listen(services.home / ".gnupg/S.gpg-agent"): "the permission profile hides it",
    }
    for path, words in refusals.items():
        done = services.cli("spawn", f"--socket={path}")
        assert done.returncode != 0 and words in done.stderr, path


def test_a_socket_that_is_given_with_read_is_described_too(services, listen):
    database = listen(services.home / "db/.s.PGSQL.5432")
    for path in (database, database.parent):
        assert "in that database server" in services.cli("spawn", f"--read={path}").stderr


def test_a_socket_can_be_named_in_the_runtime_folder_or_by_a_link(services, listen):
    socket_path = listen(RUNTIME / f"{services.home.name}.sock")
    services.ok("spawn", "--id=one", f"--socket=$XDG_RUNTIME_DIR/{socket_path.name}")
    assert services.status("one")["grants"]["sockets"] == [str(socket_path)]
    (services.home / "link.sock").symlink_to(socket_path)
    assert f"finds it only as {socket_path}" in services.cli("spawn", "--socket=~/link.sock").stderr


def test_a_controller_can_pass_on_only_its_own_sockets_and_servers(services, listen):
    own, other = listen(services.home / "own.sock"), listen(services.home / "other.sock")
    services.ok("spawn", "--id=lead", "--scope=project_controller", f"--socket={own}")
    services.ok("spawn", "--id=child", f"--socket={own}", worker="lead")
    assert services.status("child")["grants"]["sockets"] == [str(own)]
    for flag in (f"--socket={other}", f"--socket={services.home}/missing.sock", "--mcp=tracker"):
        assert services.inside("lead", "spawn", flag)["error"]["code"] == "forbidden"
