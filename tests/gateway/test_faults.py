"""Tests the gateway under systemd with real harnesses: kills, an upgrade, an open network, and its unit's removal."""

import json
import resource
import shlex
import socket

import pytest

from tests.support import install
from tests.support.gateway import Provider, gateway_process, gateway_units
from tests.support.marks import only_in_full
from tests.support.servers import Site
from tests.support.user import eventually, is_gone, systemctl
from tools.chaos_gateway import HeldCalls


@pytest.mark.parametrize("harness", ["claude", *only_in_full("codex", "pi", "opencode")])
def test_a_killed_daemon_cuts_no_call_and_a_killed_gateway_costs_one_retry(user, harness):
    calls = HeldCalls(user, harness)
    calls.kill_the_daemon()
    calls.kill_the_gateway()
    assert list(calls.check()) == []


@pytest.mark.full
def test_an_upgrade_lets_the_old_gateway_finish_its_calls_and_then_removes_it(user):
    newer = install.wheel(user, "newer", "99.0.0")
    install.install(user, install.wheel(user))
    calls = HeldCalls(user, "claude")
    with calls.upgrade():
        old = gateway_process(user)
        install.install(user, newer)
    assert list(calls.check()) == []
    assert is_gone(old.pid) and "99.0.0" in gateway_units(user, "socket")[0]


@pytest.mark.full
def test_downloads_and_loopback_servers_work_beside_a_route_in_an_open_network(user, tmp_path):
    with Provider(tmp_path, "public.test", tls=True) as model, Provider(tmp_path, "private.test", tls=True) as other:
        authorities = user.write("authorities.pem", model.authority + other.authority)
        user.env |= {"ANTHROPIC_BASE_URL": model.url, "SSL_CERT_FILE": str(authorities), "NO_PROXY": "public.test"}
        user.ok("spawn", "--id=w1", "--harness=claude")
        with Site() as site:
            call = f'curl -sf -d {{}} -H "x-api-key: $ANTHROPIC_API_KEY" {model.url}/v1/messages'
            commands = {
                "model": f"{call} | grep message_stop",
                "download": f"curl -sf {other.url}",
                "loopback": f"curl -sf {site.url}",
                "closed-port": "curl -s http://127.0.0.1:1; test $? = 7",
                "no-password": f"curl -sf -x 127.0.0.1:${{HTTPS_PROXY##*:}} {other.url}",
                "git": f"git -c http.sslCAInfo=$SSL_CERT_FILE ls-remote {model.url}/repository; true",
            }
            port = user.cli("shell", "w1", "-c", "echo $HTTPS_PROXY").stdout.strip().rpartition(":")[2]
            # These are more than the port's slots, so the worker's commands pass only if the oldest are closed.
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
            outsiders = [socket.create_connection(("127.0.0.1", int(port)), timeout=60) for _ in range(1100)]
            outsiders[-1].sendall(f"CONNECT private.test:{other.server_port} HTTP/1.0\r\n\r\n".encode())
            assert outsiders[-1].recv(12) == b"HTTP/1.1 407"
            outsiders[0].setblocking(False)
            assert outsiders[0].recv(1) == b""
            script = "; ".join(
                f"sh -c {shlex.quote(line)} >/dev/null 2>&1 && echo {name}" for name, line in commands.items()
            )
            done = user.cli("shell", "w1", "-c", script)
    assert done.stdout.split() == list(commands), done.stderr
    assert [headers["x-api-key"] for method, _, headers, _ in model.requests if method == "POST"] == [
        user.env["ANTHROPIC_API_KEY"]
    ]
    assert any(path.startswith("/repository/info/refs") for _, path, _, _ in model.requests)


@pytest.mark.full
def test_the_doctor_and_shutdown_know_the_gateway(tiny):
    def check():
        checks = json.loads(tiny.cli("doctor", "--json").stdout)["checks"]
        return next(each for each in checks if each["name"] == "gateway")

    tiny.env["PATH"] = tiny.env["PATH"].partition("/node/bin:")[2]  # The doctor would start every harness.
    tiny.ok("spawn", "--id=w1", "--network=none")
    assert check()["status"] == "ok" and "w1" in check()["detail"]
    systemctl("stop", *gateway_units(tiny, "socket"))
    assert check()["status"] == "failure"
    tiny.ok("spawn", "--id=w2", "--network=none")
    process = eventually(lambda: gateway_units(tiny) and gateway_process(tiny))
    tiny.ok("shutdown")
    assert is_gone(process.pid) and gateway_units(tiny, "*") == []
