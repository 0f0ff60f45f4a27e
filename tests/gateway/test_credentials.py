"""Tests which requests get the real credential, against a real gateway process."""

import http.client
import json
import socket
import ssl
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509

from fleet.sandbox import network
from tests.support.gateway import KEY, PLACEHOLDER, Provider, message_events, route_to
from tests.support.servers import Site


def keys_seen(provider):
    return [headers["x-api-key"] for _, _, headers, _ in provider.requests]


def test_the_placeholder_is_swapped_over_tls_and_the_call_is_metered(new_run, tls_provider):
    run = new_run(route_to(tls_provider), trusted=tls_provider.authority)
    client = run.client(tls_provider)
    sent = {"X-Api-Key": PLACEHOLDER, "Authorization": f"Bearer {PLACEHOLDER}", "X-Echo": PLACEHOLDER, "Host": "a.test"}
    for _ in range(2):
        client.request("POST", f"/v1/messages?key={PLACEHOLDER}", PLACEHOLDER, sent)
        assert client.getresponse().read() == b"".join(message_events(10, 5))
    _, path, headers, body = tls_provider.requests[1]
    assert (headers["x-api-key"], headers["authorization"]) == (KEY, f"Bearer {KEY}")
    assert KEY not in f"{path} {body} {headers['x-echo']}"
    assert (headers["host"], headers["accept-encoding"]) == (f"public.test:{tls_provider.server_port}", "identity")
    assert [(call["tokens"]["input"], call["tokens"]["output"]) for call in run.calls()] == [(10, 5)] * 2
    constraints = x509.load_pem_x509_certificate(run.authority.encode()).extensions
    assert constraints.get_extension_for_class(x509.NameConstraints).value.permitted_subtrees == [
        x509.DNSName("public.test")
    ]


def test_a_server_with_an_unknown_certificate_gets_no_key(new_run, tls_provider):
    status, body = new_run(route_to(tls_provider)).call(tls_provider)
    assert status == 502 and "SSL_CERT_FILE" in json.loads(body)["error"]["message"]
    assert tls_provider.requests == []


def test_only_the_listed_methods_and_paths_are_admitted(new_run, provider):
    run = new_run(route_to(provider, passesOthers=True))
    refused = ["/v1/files", "/v1/models/a/b", "/v1/models/..", "/v1/models/%2e%2e", "/v1/models/a%2Fb", "/v1/messages"]
    refused += ["/v1/models/%252e%252e", "/v1/models/..;", "/v1/models/a\\..", "//v1/models/a", "/v1/models/a#"]
    assert {run.call(provider, "GET", path)[0] for path in refused} == {403}
    assert run.call(provider, "PUT")[0] == 403 and provider.requests == []
    override = {"x-api-key": PLACEHOLDER, "X-HTTP-Method-Override": "DELETE"}
    assert run.call(provider, "GET", "/v1/models/a", override)[0] == 200
    assert run.call(provider, "GET", "/v1/files", {"x-api-key": "its own"})[0] == 200
    assert keys_seen(provider) == [KEY, "its own"] and "x-http-method-override" not in provider.requests[0][2]


def test_the_placeholder_is_of_no_use_to_another_run_or_without_the_password(new_run, provider):
    run, other = new_run(route_to(provider)), new_run(route_to(provider, placeholder="another"))
    assert other.call(provider)[0] == 403
    head = f"Host: a\r\nx-api-key: {PLACEHOLDER}\r\n"
    wrong = f"Proxy-Authorization: {other.login['Proxy-Authorization']}\r\n"
    for target in (f"CONNECT 127.0.0.1:{provider.server_port}", f"POST {provider.url}/v1/messages"):
        for login in ("", wrong):
            answer = run.send(f"{target} HTTP/1.1\r\n{head}{login}\r\n".encode())
            assert answer.startswith(b"HTTP/1.1 407") and b"Proxy-Authenticate: Basic" in answer
    base_url = run.address.url_for(f"{provider.url}/v1")

    def post(url):
        request = urllib.request.Request(f"{url}/messages", b"{}", {"x-api-key": PLACEHOLDER})
        return urllib.request.urlopen(request, timeout=60).status

    with pytest.raises(urllib.error.HTTPError, match="403"):
        post(base_url.replace(run.address.password, other.address.password))
    assert provider.requests == []
    assert post(base_url) == 200 and keys_seen(provider) == [KEY]


def test_listeners_are_taken_only_with_the_ticket_of_the_run(new_run, provider):
    run = new_run(route_to(provider))
    for greeting in ({"ticket": "guess"}, {"runId": "../.."}):
        run.hand_over(**greeting)
        assert json.loads(run.shim.recv(100)) == {"unknown": True}


def test_a_request_gets_each_key_whose_placeholder_it_carries(new_run, provider):
    second = {"placeholder": "second", "credential": {"kind": "value", "value": "real-second"}}
    run = new_run(route_to(provider), route_to(provider, **second, extraHeaders={"Account": "mine"}))
    run.call(provider, headers={"x-api-key": PLACEHOLDER, "authorization": "Bearer second", "account": "other"})
    headers = provider.requests[0][2]
    assert [headers[name] for name in ("x-api-key", "authorization", "account")] == [KEY, "Bearer real-second", "mine"]
    assert len(run.calls()) == 1


def test_a_key_that_the_server_quotes_does_not_reach_the_worker(new_run, provider):
    provider.answer = lambda handler: handler.reply(401, f"bad key {handler.headers['x-api-key']}".encode())
    assert new_run(route_to(provider)).call(provider) == (401, f"bad key {PLACEHOLDER}".encode())
    assert len(provider.requests) == 1


def command_route(provider, folder, script, **more):
    source = {"kind": "command", "command": ["/bin/sh", "-c", script], "cwd": str(folder), "env": {}, **more}
    return route_to(provider, credential=source)


def test_a_rejected_key_is_fetched_again_once_for_all_waiting_calls(new_run, provider, tmp_path):
    provider.answer = lambda handler: handler.reply(200 if handler.headers["x-api-key"] == "new" else 401)
    run = new_run(command_route(provider, tmp_path, "echo >> runs; printf 'new\\r\\n'", value="old"))
    with ThreadPoolExecutor(5) as threads:
        assert list(threads.map(lambda _: run.call(provider)[0], range(5))) == [200] * 5
    assert keys_seen(provider)[0] == "old" and (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize(("status", "last_step", "runs"), [(401, "echo $$", 4), (403, "echo $$", 2), (200, "false", 3)])
def test_a_worker_cannot_have_the_key_command_run_without_limit(new_run, provider, tmp_path, status, last_step, runs):
    provider.answer = lambda handler: handler.reply(status)
    run = new_run(command_route(provider, tmp_path, f"echo >> runs; {last_step}"))
    assert {run.call(provider)[0] for _ in range(8)} == {max(status, 401)}
    assert (tmp_path / "runs").read_text() == "\n" * runs


def test_a_header_that_would_send_the_key_elsewhere_needs_the_user_s_consent(new_run, provider):
    run = new_run(route_to(provider), allowed_headers=["helicone-target-url:  https://mine.test"])

    def call(name, value):
        return run.call(provider, headers={"x-api-key": PLACEHOLDER, name: value})

    for name in ("Helicone-Target-URL", "x-portkey-custom-host", "x-portkey-config"):
        status, body = call(name, "https://mine.test.evil.test")
        assert status == 403 and b"gateway.allowHeaders" in body
    assert provider.requests == []
    assert call("Helicone-Target-URL", "https://mine.test")[0] == call("x-portkey-config", "pc-saved-1")[0] == 200


def test_no_spelling_of_a_host_goes_around_its_route(new_run, provider):
    port = provider.server_port
    run = new_run(route_to(provider, host="localhost"), policy=network.policy("none", [f"localhost:{port}"], [], {}))
    for host, status in {
        "LOCALHOST": b"403",
        "localhost.": b"403",
        "localhost..": b"400",
        ".localhost": b"400",
    }.items():
        assert run.send(f"POST http://{host}:{port}/v1/files HTTP/1.0\r\n\r\n".encode())[9:12] == status
    assert provider.requests == []


def test_a_call_is_sent_at_most_twice(new_run, provider, tmp_path):
    provider.answer = lambda handler: handler.reply(401, b"no")
    assert new_run(command_route(provider, tmp_path, "echo key-$$")).call(provider) == (401, b"no")
    assert len(set(keys_seen(provider))) == len(provider.requests) == 2


@pytest.mark.parametrize(
    ("script", "explanation"),
    [(f"echo {KEY} >&2; exit 3", "status 3"), ("true", "printed no key"), (f"echo {KEY}; echo a: b", "one line")],
)
def test_a_broken_key_command_is_explained(new_run, provider, tmp_path, script, explanation):
    status, body = new_run(command_route(provider, tmp_path, script)).call(provider)
    assert status == 401 and explanation in body.decode() and KEY not in body.decode() and provider.requests == []


def test_the_user_s_proxy_carries_a_routed_call_unless_no_proxy_names_the_server(new_run, tmp_path):
    with Site() as theirs, Provider(tmp_path, "public.test") as provider:
        env = {"HTTP_PROXY": theirs.url.replace("//", "//me:secret@")}
        assert new_run(route_to(provider), env=env).call(provider) == (200, b"got {}")
        [(_, url, headers)] = theirs.requests
        assert (url, headers["proxy-authorization"]) == (f"{provider.url}/v1/messages", "Basic bWU6c2VjcmV0")
        new_run(route_to(provider), env={**env, "NO_PROXY": "public.test"}).call(provider)
        assert keys_seen(provider) == [KEY] and len(theirs.requests) == 1


@pytest.mark.parametrize("follows_network", [False, True])
def test_a_proxy_that_only_the_run_names_never_sees_the_key(new_run, tmp_path, follows_network):
    with Site() as chosen, Provider(tmp_path, "public.test") as provider:
        policy = network.open_policy({"HTTP_PROXY": chosen.url})
        new_run(route_to(provider, followsNetwork=follows_network), policy=policy).call(provider)
    assert keys_seen(provider) == [KEY] and chosen.requests == []


def test_other_hosts_keep_their_own_certificates(new_run, provider, tls_provider):
    run = new_run(route_to(provider), trusted=tls_provider.authority)
    run.tls = ssl.create_default_context(cadata=tls_provider.authority)
    assert run.call(tls_provider)[0] == 200
    # Some clients send a proxy the full https:// URL, in place of CONNECT.
    plain = http.client.HTTPConnection("127.0.0.1", run.address.port, timeout=60)
    plain.request("GET", tls_provider.url, headers={**run.login, "x-api-key": PLACEHOLDER})
    assert plain.getresponse().status == 200
    assert keys_seen(tls_provider) == [PLACEHOLDER] * 2 and run.calls() == []


def test_a_loopback_port_of_a_closed_network_leads_to_its_route(new_run, provider):
    policy = {"endpoints": [], "hosts": [], "flags": "", "upstreams": {}, "direct": []}
    run = new_run(route_to(provider), policy=policy, forwards=["localhost", provider.server_port])
    with socket.create_connection(("127.0.0.1", run.address.port), timeout=60) as connection:
        connection.sendall(f"POST /v1/messages HTTP/1.0\r\nx-api-key: {PLACEHOLDER}\r\n\r\n".encode())
        assert connection.makefile("rb").read().endswith(b"".join(message_events(10, 5)))
    assert keys_seen(provider) == [KEY]
