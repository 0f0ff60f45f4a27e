"""A worker's servers, as the host reaches them."""

import contextlib
import shlex
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.gateway import gateway_process
from tests.support.servers import Site
from tests.support.user import eventually

# This accepts an upgrade as a WebSocket server does, speaks first, and then echoes each line.
SERVER = """
import socket, socketserver, sys
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.readline().strip(): pass
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\\r\\n\\r\\nhello\\n")
        for line in self.rfile: self.wfile.write(line)
class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 64
Server((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def serve(user, address, port):
    """Start the server in the worker, and return what `status` then shows of it."""
    script = user.write("project/server.py", SERVER)
    user.ok("ask", "web", f"shell echo started; python3 {script} {address} {port} >/dev/null 2>&1 &")
    return eventually(lambda: [each for each in user.status("web")["servers"] if each["listening"]])[0]


def talks(url):
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), 30) as client, client.makefile("rb") as incoming:
        client.sendall(b"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        greeting = [incoming.readline() for _ in range(3)]
        client.sendall(b"ping\n")
        return b"101" in greeting[0] and greeting[2] == b"hello\n" and incoming.readline() == b"ping\n"


def test_a_published_port_carries_upgraded_connections_from_the_loopback_alone(tiny):
    port = free_port()
    tiny.ok("spawn", "--id=web", "--network=none")
    shown = serve(tiny, "127.0.0.1", port)
    with pytest.raises(ConnectionRefusedError):
        talks(f"http://127.0.0.1:{port}")

    [shown] = tiny.ok(*shlex.split(shown["command"])[1:])["servers"]
    assert shown["url"] == f"http://127.0.0.1:{port}" and shown["url"] in tiny.cli("status", "web").stdout
    with ThreadPoolExecutor(20) as pool:
        assert all(pool.map(talks, [shown["url"]] * 40))
    listening = [each.laddr for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN]
    assert [each.ip for each in listening if each.port == port] == ["127.0.0.1"]


@pytest.mark.full
def test_a_taken_port_gets_another_number_and_leads_the_worker_nowhere(tiny):
    with Site() as mine:
        tiny.ok("spawn", "--id=web", "--network=none")
        [shown] = tiny.ok("grant", "web", f"--port={mine.port}")["servers"]
        assert shown["url"] != mine.url and not shown["listening"]
        with contextlib.suppress(ConnectionError):
            assert not talks(shown["url"])
        tries = [f"curl -s -o /dev/null -w '%{{http_code}}' {url}" for url in (mine.url, shown["url"])]
        through_proxy = [f"{each} --noproxy ''" for each in tries]
        assert tiny.ok("ask", "web", "shell " + "; ".join([*tries, *through_proxy]))["reply"] == "000000403403"
        assert talks(serve(tiny, "::1", mine.port)["url"]) and mine.requests == []


@pytest.mark.full
def test_a_port_outlives_the_proxy_the_daemon_and_a_restart_but_not_the_worker(tiny):
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    def answers():
        with contextlib.suppress(ConnectionError):
            return talks(url)

    tiny.ok("spawn", "--id=web", "--network=none")
    tiny.ok("grant", "web", f"--port={port}")
    serve(tiny, "0.0.0.0", port)
    tiny.daemon().kill()
    assert talks(url)
    proxy = gateway_process(tiny)
    proxy.kill()
    eventually(lambda: not proxy.is_running())
    eventually(answers)
    tiny.ok("hibernate", "web", "--force")
    assert "when the worker next starts" in tiny.cli("status", "web").stdout
    assert serve(tiny, "0.0.0.0", port)["url"] == url and talks(url)
    tiny.ok("stop", "web")
    assert not answers() and tiny.status("web")["servers"] == []


@pytest.mark.full
def test_status_shows_the_address_of_a_server_in_an_open_network(tiny):
    port = tiny.ok("spawn", "--id=web", "--worktree")["worker"]["workspace"]["port"]
    tiny.ok("grant", "web", f"--read={tiny.write('project/server.py', SERVER)}")
    shown = serve(tiny, "127.0.0.1", "$AGENT_FLEET_PORT")
    assert shown["url"] == f"http://127.0.0.1:{port}" and talks(shown["url"])


@pytest.mark.full
def test_a_harness_s_own_ports_are_not_shown(user, harness):
    user.ok("spawn", "--id=web", f"--harness={harness}", "--network=none")
    assert user.status("web")["servers"] == []
