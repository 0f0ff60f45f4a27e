"""Sends the gateway oversized and randomly damaged input. The `gateway` fixture fails a test that causes a crash."""

import contextlib
import posixpath
import random
import select
import socket
from urllib.parse import unquote

import pytest

from fleet.gateway import routes
from fleet.gateway.bodies import MAX_BODY_BYTES, MAX_BYTES_PER_RUN, Allowance
from fleet.gateway.strangers import Strangers
from fleet.proxy.peers import MAX_HEAD_BYTES, HttpError
from fleet.proxy.targets import parse_url
from tests.gateway.test_streams import open_websocket
from tests.support.gateway import KEY, PLACEHOLDER, route_to

PIECES = [
    *(bytes([byte]) for byte in b"\0\r\n\t /\\.:;@?#%[]*-09\x7f\xff"),
    b"\r\n",
    b"/../",
    b"%2e",
    b"%2f",
    b"9" * 30,
]
PIECES += [b"\r\nTransfer-Encoding: chunked", b"\r\nContent-Length: 1", b"\r\nUpgrade: websocket", b"\r\n\r\n"]


def damaged(chance, data):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        data = data[:start] + chance.choice([b"", *PIECES]) + data[start + chance.choice([0, 0, 1, 4]) :]
    return data


def head(run, url, more="", method="POST"):
    login = f"Proxy-Authorization: {run.login['Proxy-Authorization']}"
    return f"{method} {url} HTTP/1.1\r\nHost: a\r\n{login}\r\nx-api-key: {PLACEHOLDER}\r\n{more}\r\n".encode()


def test_oversized_requests_are_refused_before_they_are_complete(new_run, provider):
    run, url = new_run(route_to(provider)), f"{provider.url}/v1/messages"
    long_head = head(run, url, f"A: {'a' * MAX_HEAD_BYTES}\r\n")
    assert {run.send(each)[:12] for each in (long_head, long_head[:-4], b"x" * 2**20)} == {b"HTTP/1.1 431"}
    assert run.send(head(run, url, f"Content-Length: {MAX_BODY_BYTES + 1}\r\n")).startswith(b"HTTP/1.1 413")
    endless = head(run, url, "Transfer-Encoding: chunked\r\n") + b"fffffffff\r\n" + bytes(MAX_BODY_BYTES + 1)
    assert run.send(endless).startswith(b"HTTP/1.1 413")
    ambiguous = head(run, url, "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n") + b"0\r\n\r\n"
    assert run.send(ambiguous).startswith(b"HTTP/1.1 400")
    assert provider.requests == [] and run.call(provider)[0] == 200


def test_strangers_at_the_gateway_s_socket_keep_no_run_waiting(gateway, new_run, provider):
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)) for _ in range(200)]
        for stranger in strangers:
            stranger.connect(gateway.address)
        assert new_run(route_to(provider)).call(provider)[0] == 200


def test_a_new_stranger_ends_the_oldest_of_its_own_group_alone():
    strangers = Strangers()
    with contextlib.ExitStack() as stack:
        pairs = [list(map(stack.enter_context, socket.socketpair())) for _ in range(67)]
        for number, (ours, _) in enumerate(pairs):
            handle = stack.enter_context(strangers.add(ours.fileno(), "flood" if number else "other"))
            if number == 1:
                strangers.remove(handle, "flood")
        ended, _, _ = select.select([theirs for _, theirs in pairs], [], [], 0)
        assert ended == [pairs[2][1]]


def test_one_run_can_hold_only_so_much_memory():
    allowance = Allowance()
    allowance.take(MAX_BYTES_PER_RUN)
    with pytest.raises(HttpError, match="larger than 256 MiB"):
        allowance.take(1)
    allowance.give_back(1)
    allowance.take(1)


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.full)])
def test_damaged_requests_crash_nothing_and_get_the_key_nowhere_else(new_run, provider, count):
    run, chance = new_run(route_to(provider, passesOthers=True)), random.Random(count)
    url = f"{provider.url}/v1/messages"
    inner = head(run, "/v1/models/a", method="GET")
    samples = [
        head(run, url, "Content-Length: 2\r\n") + b"{}",
        head(run, url, "Transfer-Encoding: chunked\r\n") + b"2\r\n{}\r\n0\r\n\r\n",
        head(run, "/" + run.address.url_for(url).split("/", 3)[3]),
        head(run, f"127.0.0.1:{provider.server_port}", method="CONNECT") + inner,
        head(run, f"http://loopback.test:{provider.server_port}/", method="HEAD"),
    ]
    provider.answer = lambda handler: handler.reply(200)
    for _ in range(count):
        with contextlib.suppress(ConnectionError):
            assert KEY.encode() not in run.send(damaged(chance, chance.choice(samples)), ends=True)
    with_key = {(method, path) for method, path, headers, _ in provider.requests if KEY in str(headers)}
    for method, path in with_key:
        resolved = posixpath.normpath(unquote(path.partition("?")[0]))
        assert (method, resolved) == ("POST", "/v1/messages") or resolved.startswith("/v1/models"), path
    assert with_key and run.call(provider)[0] == 200


def test_damaged_replies_and_frames_crash_nothing(new_run, provider):
    run, chance = new_run(route_to(provider)), random.Random(2)
    samples = [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\ndata: {}\n\r\n0\r\nA: b\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 401 No\r\nContent-Length: 2\r\n\r\n{}",
        b"HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\n\r\n\x81\x02{}",
        b"HTTP/1.1 204 None\r\n\r\n",
    ]

    def answer(handler):
        handler.wfile.write(damaged(chance, chance.choice(samples)))
        handler.close_connection = True

    provider.answer = answer
    urls = [f"{provider.url}/v1/responses", f"http://loopback.test:{provider.server_port}/"]
    for _ in range(200):
        more = chance.choice(["Connection: close\r\n", "Connection: close\r\nUpgrade: websocket\r\n"])
        with contextlib.suppress(ConnectionResetError):
            assert run.send(head(run, chance.choice(urls), more, "GET")).startswith(b"HTTP/1.1 ")
    for _ in range(50):
        with open_websocket(run, provider).connection as connection, contextlib.suppress(ConnectionError):
            connection.sendall(damaged(chance, b'\x01\x83\0\0\0\0{"a\x80\x84\0\0\0\0":1}\x88\x80\0\0\0\0'))
            connection.shutdown(socket.SHUT_WR)
            connection.makefile("rb").read()


def test_no_damaged_url_is_admitted_outside_its_rule(provider):
    chance = random.Random(3)
    route = route_to(provider, placeholder="", rules=[{"methods": ["GET"], "path": "/repo/**"}])
    admitted = 0
    for _ in range(5000):
        with contextlib.suppress(HttpError):
            origin, target = parse_url(damaged(chance, b"http://a.test:80/repo/a/b/c?d").decode("latin-1"))
            assert parse_url(origin.url(target))[1] == target
            routes.choose([route], "GET", target, [], is_websocket=False)
            path = unquote(unquote(target.partition("?")[0])).replace("\\", "/")
            assert f"{posixpath.normpath(path)}/".startswith("/repo/"), target
            admitted += 1
    assert admitted > 100
