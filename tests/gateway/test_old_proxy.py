"""Tests `python -m fleet.proxy`, which systemd restarts for a worker of release 0.1.0, with that release's messages."""

import json
import socket
import subprocess
import sys

from tests.support.servers import Site
from tests.support.user import eventually


def test_the_proxy_still_serves_a_shim_of_the_first_release(tmp_path):
    with Site() as site, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as shim:
        policy = {"endpoints": [["127.0.0.1", site.port]], "hosts": [], "flags": "", "upstreams": {}, "direct": []}
        (tmp_path / "policy").write_text(json.dumps(policy))
        proxy = subprocess.Popen([sys.executable, "-m", "fleet.proxy", tmp_path / "policy", tmp_path / "socket"])
        eventually(lambda: shim.connect_ex(str(tmp_path / "socket")) == 0)

        def answer(destination, request):
            with socket.create_server(("127.0.0.1", 0)) as listener:
                socket.send_fds(shim, [json.dumps(destination).encode() + b"\n"], [listener.fileno()])
                with socket.create_connection(listener.getsockname(), timeout=60) as client:
                    client.sendall(f"{request} HTTP/1.0\r\n\r\n".encode())
                    return client.recv(12).decode()[9:]

        assert answer(None, f"GET {site.url}/") == answer(None, f"CONNECT 127.0.0.1:{site.port}") == "200"
        assert answer(["127.0.0.1", site.port], "GET /") == "200"
        assert answer(None, "CONNECT public.test:443") == "403"
        assert json.loads(shim.recv(1000))["fix"] == "--allow-host public.test:443"
    assert proxy.wait(60) == 0
