"""The flags of `web`, its tokens, TLS, and the server as a unit."""

import json
import socket
import ssl
import subprocess
import sys
import urllib.request

import pytest
import trustme

from tests.support.isolate import PRIVATE_ADDRESS
from tests.support.user import eventually, main_process, systemctl
from tests.support.web import WebServer


def post(url, token=None, body=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return json.load(
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(body or {}).encode(), headers), **options)
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--bind=0.0.0.0"], "without TLS"),
        (["--origin=http://fleet.test"], "without TLS"),
        (["--origin=https://*.test"], "--origin is"),
        (["--tls-cert=README.md"], "cannot use the certificate"),
        (["--port=70000"], "--port is"),
        (["--read-only", "--allow-grants"], "exclude each other"),
    ],
)
def test_unsafe_or_wrong_flags_are_refused(services, flags, cause):
    assert cause in services.fails("web", *flags, status=2)["error"]["message"]


def test_tokens_are_listed_without_their_secrets_and_revoked_by_name(services):
    secret = services.cli("web", "token", "create", "ci", "--read-only").stdout.strip()
    assert "already" in services.cli("web", "token", "create", "ci").stderr
    listed = services.cli("web", "token", "list").stdout
    assert "ci" in listed and "read" in listed and secret not in listed
    assert "ci" in services.cli("web", "token", "revoke", "cii").stderr
    services.ok("web", "token", "revoke", "ci")
    assert services.ok("web", "token", "list")["tokens"] == []


def test_nothing_of_the_server_is_imported_unless_it_runs():
    script = "import sys, fleet.daemon.wiring, fleet.cli.main, fleet.web.commands; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"starlette", "uvicorn", "jinja2", "pygments", "markdown_it"} & set(imported)


@pytest.mark.full
def test_another_address_is_served_with_tls(tiny):
    authority = trustme.CA()
    pem = tiny.home / "server.pem"
    authority.issue_cert(PRIVATE_ADDRESS).private_key_and_cert_chain_pem.write_to_path(pem)
    server = WebServer(tiny, f"--bind={PRIVATE_ADDRESS}", f"--tls-cert={pem}")
    context = ssl.create_default_context()
    authority.configure_trust(context)
    assert server.url.startswith("https://")
    assert post(f"{server.url}/api/v1/list", server.token("ci"), context=context)["workers"] == []
    server.stop()


@pytest.mark.full
def test_the_browser_is_opened_without_the_link_on_a_command_line(tiny):
    opened = tiny.home / "opened"
    tiny.env["BROWSER"] = str(
        tiny.write("browser", f'#!/bin/sh\necho "$@" >{opened}.new; mv {opened}.new {opened}\n', executable=True)
    )
    process = tiny.start("web")
    eventually(opened.exists)
    page = opened.read_text().strip()
    assert "login" not in page and b"/ui#login=" in urllib.request.urlopen(page).read()
    process.terminate()


@pytest.mark.full
def test_the_unit_keeps_its_port_and_its_sessions_until_it_is_removed(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "in use" in tiny.fails("web", "--install", "--no-open", f"--port={port}")["error"]["message"]
    installed = tiny.ok("web", "--install", "--no-open", f"--port={port}")
    url, unit = installed["url"], f"{tiny.paths.name}-web"
    session = post(f"{url}/ui/login", body={"link": installed["loginUrl"].partition("#login=")[2]})["session"]
    assert post(f"{url}/api/v1/run", session, {"task": "hello"})["reply"] == "hello"
    killed = main_process(f"{unit}.service")
    killed.kill()
    eventually(lambda: not killed.is_running())
    assert post(f"{url}/api/v1/task/list", session)["tasks"] == []
    assert systemctl("is-enabled", f"{unit}.socket").strip() == "enabled"

    tiny.ok("shutdown")
    socket.create_server(("127.0.0.1", port)).close()
    assert tiny.ok("web", "--no-open")["url"] == url
    assert urllib.request.urlopen(f"{url}/ui").status == 200
    tiny.ok("web", "--uninstall")
    socket.create_server(("127.0.0.1", port)).close()
    assert unit not in systemctl("list-unit-files", "--no-legend")
