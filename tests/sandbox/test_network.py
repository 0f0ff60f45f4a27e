"""Closed networks, against servers on the isolated namespace's own addresses."""

import base64
import shlex

import pytest

from tests.support.apis import Hold, Say, Shell
from tests.support.gateway import gateway_process
from tests.support.isolate import PRIVATE_ADDRESS, PUBLIC_ADDRESS
from tests.support.servers import Site
from tests.support.settings import harness_settings
from tests.support.steps import REPORT, attempts, shell
from tests.support.user import eventually, finish

SEALED, OFFLINE = "--permission-profile=builder-sealed", "--permission-profile=review-offline"


@pytest.fixture
def site():
    with Site("0.0.0.0") as server:
        yield server


def fetch(host, port, *flags):
    return shlex.join(["curl", "-sf", "--max-time", "20", *flags, f"http://{host}:{port}/"])


def test_what_each_mode_can_reach(user, site):
    with Site("0.0.0.0") as other:
        listed = {
            "listed": fetch("public.test", site.port),
            "tunnel": fetch("public.test", site.port, "--proxytunnel"),
            "wildcard": fetch("www.public.test", other.port),
            "listed-loopback": fetch("127.0.0.1", site.port),
            "listed-private": fetch("private.test", site.port),
            "upload": f"test \"$({fetch('public.test', site.port, '-d', 'x=1')})\" = 'got x=1'",
            "chunked": fetch("public.test", site.port, "-d", "x", "-H", "Transfer-Encoding: chunked")
            + " | grep 'got x'",
        }
        unlisted = {
            "other-port": fetch("public.test", other.port),
            "other-name": fetch("notpublic.test", site.port),
            "around-the-proxy": fetch("public.test", site.port, "--noproxy", "*"),
            "by-address": fetch(PUBLIC_ADDRESS, site.port),
            "loopback": fetch("127.0.0.1", other.port),
            "name-of-loopback": fetch("loopback.test", other.port),
            "name-of-private": fetch("private.test", other.port),
            "name-of-link-local": fetch("link-local.test", other.port),
        }
        hosts = [
            f"public.test:{site.port}",
            "*.public.test",
            f"127.0.0.1:{site.port}",
            f"{PRIVATE_ADDRESS}:{site.port}",
        ]
        flags = [f"--allow-host={host}" for host in (*hosts, "loopback.test", "private.test", "link-local.test")]
        commands = listed | unlisted
        assert attempts(user, commands, "--permission-profile=trusted") == {*commands}
        assert attempts(user, commands) == {*commands}
        assert attempts(user, commands, "--id=w1", SEALED, *flags) == {*listed}
        assert attempts(user, commands, "--id=w2", OFFLINE) == set()
    fixes = {each["hint"] for each in user.status("w1")["blocked"]}
    assert {f"--allow-host notpublic.test:{site.port}", f"--allow-host {PRIVATE_ADDRESS}:{other.port}"} <= fixes
    for command in ("status", "logs"):
        assert f"--network allowlist --allow-host public.test:{site.port}" in user.cli(command, "w2").stdout


def test_each_harness_reaches_a_named_model_and_its_shell_is_confined(user, model, harness, site):
    url = f"http://loopback.test:{model.server_port}"
    user.env |= {"ANTHROPIC_BASE_URL": url, "GOOGLE_GEMINI_BASE_URL": url}
    for name, settings in harness_settings(url).items():
        user.write(name, settings)
    secret = user.write(".ssh/id_test", "the private key")
    steps = [
        f"{fetch('public.test', site.port)}; echo network=$?",
        f"cat {secret}; touch new; echo write=$?",
        "git log --format=%s; bash -lc 'git push'; echo login=$?; /usr/bin/git add .; echo path=$?",
    ]
    reply = user.ok("run", f"--harness={harness}", OFFLINE, model.script(Shell("; ".join(steps)), REPORT))["reply"]
    assert all(word in reply for word in ("network=22", "write=1", "Start", "login=126", "path=126")), reply
    assert "the private key" not in reply and site.requests == []


@pytest.mark.full
def test_a_stream_outlives_the_daemon_and_the_worker_outlives_the_gateway(user, model):
    hold = Hold(Say("still here"))
    asking = user.start("run", "--id=w1", "--harness=claude", OFFLINE, model.script(hold))
    assert hold.reached.wait(60)
    user.daemon().kill()
    hold.release.set()
    assert finish(asking).stdout == "still here\n" and len(model.requests) == 1

    user.ok("spawn", "--id=w1", "--harness=claude")
    (first := gateway_process(user)).kill()
    eventually(lambda: not first.is_running())
    assert user.ok("ask", "w1", model.script(Say("again")))["reply"] == "again"


def test_the_user_s_proxy_carries_what_is_admitted_and_nothing_else(user, site):
    with Site() as theirs:
        proxy = theirs.url.replace("//", "//me:pass-w0rd-of-mine@")
        user.env |= {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy, "NO_PROXY": ".public.test"}
        two = "".join(f"GET http://{url} HTTP/1.1\r\nHost: a\r\n\r\n" for url in ("far.test/1", "unlisted.test/2"))
        pipelined = (
            f"import socket; s = socket.create_connection(('127.0.0.1', 31280)); s.send({two.encode()}); s.recv(1)"
        )
        commands = {
            "tunnel": fetch("far.test", 443, "--proxytunnel"),
            "pipelined": shlex.join(["python3", "-c", pipelined]),
            "direct": fetch("www.public.test", site.port),
            "unlisted": fetch("unlisted.test", 80),
            "private": fetch("private.test", 80),
            "password": "env | grep pass-w0rd",
        }
        flags = [f"--allow-host={host}" for host in ("far.test", "www.public.test", "private.test")]
        assert attempts(user, commands, SEALED, *flags) == {"tunnel", "pipelined", "direct"}
    login = "Basic " + base64.b64encode(b"me:pass-w0rd-of-mine").decode()
    seen = [(path, headers["proxy-authorization"]) for _, path, headers in theirs.requests]
    assert seen == [("far.test:443", login), ("/", None), ("http://far.test/1", login)]


def test_a_malformed_request_gets_a_refusal_and_the_proxy_goes_on(user, site):
    requests = [b"\xff\r\n\r\n", b"GET / HTTP/1.1\r\n\r\n", b"CONNECT a:99999 HTTP/1.1\r\n\r\n", b"x" * 2**16]
    requests.append(b"GET http://public.test/ HTTP/1.1\r\nA: b\rHost: other\r\n\r\n")
    script = f"""import socket
for request in {requests}:
    (s := socket.create_connection(("127.0.0.1", 31280))).sendall(request)
    print(s.recv(12).decode()[9:])"""
    command = f"python3 -c {shlex.quote(script)}; {fetch('public.test', site.port)}"
    assert shell(user, command, SEALED, "--allow-host=public.test") == (0, "400\n400\n400\n431\n400\ngot ")


@pytest.mark.full
def test_flags_that_cannot_work_are_refused_and_a_closed_network_stays_closed(user):
    assert "--network allowlist" in user.fails("route", OFFLINE, "--allow-host=a.test", status=2)["error"]["hint"]
    assert "HOST:PORT" in user.fails("route", SEALED, "--allow-host=https://a.test/", status=2)["error"]["hint"]
    assert user.fails("route", "--permission-profile=trusted", "--network=none")["error"]["code"] == "unsupported"
    assert "changes nothing" in user.ok("route", "--allow-host=a.test")["warnings"][0]
    shell(user, "true", "--id=closed", "--network=none")
    shell(user, "true", "--id=opened", OFFLINE, "--network=open")
    assert [user.ok("route", f"--id={name}")["network"] for name in ("closed", "opened")] == ["none", "none"]
    user.env["HTTPS_PROXY"] = "socks5://127.0.0.1:1"
    assert "HTTPS_PROXY" in user.fails("spawn", SEALED)["error"]["message"]
