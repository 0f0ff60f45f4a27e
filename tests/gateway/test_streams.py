"""Tests how replies, WebSockets and downloads pass through a real gateway process, and how they break."""

import contextlib
import http.client
import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, CloseConnection, Ping, Pong, Request, TextMessage
from wsproto.extensions import PerMessageDeflate

from fleet.metering import allowances
from tests.support.gateway import KEY, PLACEHOLDER, BareGateway, BareRun, message_events, route_to
from tests.support.user import eventually

EVENTS = message_events(10, 5)


def start_call(run, provider):
    client = run.client(provider)
    client.request("POST", "/v1/messages", b'{"stream": true}', {"x-api-key": PLACEHOLDER})
    return client


def hold_after_first_event(provider):
    """Have a provider go silent after one event. Return an event that is set when the gateway hangs up on it."""
    hung_up = threading.Event()

    def answer(handler):
        handler.stream(EVENTS[:1], ends=False)
        with contextlib.suppress(OSError):
            handler.rfile.read(1)
        hung_up.set()

    provider.answer = answer
    return hung_up


@contextlib.contextmanager
def token_budget(run, tokens):
    limit = {"unit": "tokens", "limit": tokens, "spent": 0, "spawns": [run.id], "resetsAt": None}
    limits = [{**limit, "message": "its budget is spent", "hint": ""}]
    allowances.publish(run.gateway.paths, {**allowances.NO_LIMITS, "limits": limits})
    yield
    allowances.publish(run.gateway.paths, allowances.NO_LIMITS)


@pytest.mark.parametrize("ending", ["the client hangs up", "the run ends"])
def test_an_event_arrives_at_once_and_an_abandoned_call_is_cancelled(new_run, tls_provider, ending):
    hung_up = hold_after_first_event(tls_provider)
    run = new_run(route_to(tls_provider), trusted=tls_provider.authority)
    client = start_call(run, tls_provider)
    reply = client.getresponse()
    assert reply.read1() == EVENTS[0] and not hung_up.is_set()
    (client if ending == "the client hangs up" else run).close()
    assert hung_up.wait(60)
    [call] = eventually(run.calls)
    assert call["isEstimate"] and call["tokens"]["input"] == 10


def test_a_broken_stream_never_ends_cleanly(new_run, provider):
    provider.answer = lambda handler: handler.stream(EVENTS[:2], ends=False)
    run = new_run(route_to(provider))
    with pytest.raises(http.client.IncompleteRead) as cut:
        start_call(run, provider).getresponse().read()
    assert cut.value.partial == b"".join(EVENTS[:2])
    login = f"Proxy-Authorization: {run.login['Proxy-Authorization']}"
    with pytest.raises(ConnectionResetError):  # HTTP/1.0 has no last chunk to leave out.
        run.send(f"POST {provider.url}/v1/messages HTTP/1.0\r\n{login}\r\nx-api-key: {PLACEHOLDER}\r\n\r\n".encode())
    with pytest.raises(http.client.IncompleteRead):
        download = http.client.HTTPConnection("127.0.0.1", run.address.port, timeout=60)
        download.request("GET", f"http://public.test:{provider.server_port}/", headers=run.login)
        download.getresponse().read()


def test_a_connection_that_the_server_has_closed_is_replaced(new_run, provider):
    closed = threading.Semaphore(0)

    def answer(handler):
        handler.reply(200, b"{}")
        handler.connection.shutdown(socket.SHUT_RDWR)
        closed.release()

    provider.answer = answer
    client = new_run(route_to(provider)).client(provider)
    for _ in range(2):
        client.request("GET", "/v1/models/a", headers={"x-api-key": PLACEHOLDER})
        assert client.getresponse().read() == b"{}" and closed.acquire(timeout=60)


def test_a_forwarded_request_to_the_loopback_fails_or_succeeds_as_a_direct_one_does(new_run, provider):
    run = new_run()

    def get(url):
        login = f"Proxy-Authorization: {run.login['Proxy-Authorization']}"
        return run.send(f"GET {url} HTTP/1.0\r\n{login}\r\n\r\n".encode())[9:12]

    assert (get(f"http://app.localhost:{provider.server_port}/"), get("http://public.test:1/")) == (b"200", b"502")
    for host in ("localhost", "127.0.0.1", "0.0.0.0"):
        with pytest.raises(ConnectionResetError):
            get(f"http://{host}:1/")


def test_a_call_over_the_budget_never_reaches_the_server(new_run, provider):
    run = new_run(route_to(provider))
    with token_budget(run, 20):
        answers = [run.call(provider) for _ in range(3)]
        assert run.call(provider, "GET", "/v1/models/a")[0] == 200
    assert [status for status, _ in answers] == [200, 200, 402] and len(provider.requests) == 3
    assert "its budget is spent" in json.loads(answers[2][1])["error"]["message"]


def test_a_hundred_streams_at_once_are_each_metered_exactly(new_run, provider):
    all_open = threading.Barrier(100, timeout=60)

    def events(number):
        first, *rest = message_events(number, 2 * number)
        yield first
        all_open.wait()
        yield from rest

    provider.answer = lambda handler: handler.stream(events(int(handler.path.partition("?")[2])))
    run = new_run(route_to(provider))
    with ThreadPoolExecutor(100) as threads:
        replies = list(threads.map(lambda number: run.call(provider, path=f"/v1/messages?{number}"), range(1, 101)))
    assert replies == [(200, b"".join(message_events(number, 2 * number))) for number in range(1, 101)]
    counted = sorted((call["tokens"]["input"], call["tokens"]["output"]) for call in run.calls())
    assert counted == [(number, 2 * number) for number in range(1, 101)]


@pytest.mark.parametrize("way", ["tunnel", "plain", "route"])
def test_a_large_body_passes_unchanged_in_both_directions(new_run, provider, way):
    data = random.Random(1).randbytes(6 * 2**20)
    provider.answer = lambda handler: handler.reply(200, handler.body)
    run = new_run(route_to(provider)) if way == "route" else new_run()
    client, url = run.client(provider), "/v1/messages"
    headers = {"x-api-key": PLACEHOLDER, "Expect": "100-continue"}
    if way == "plain":
        client, url = http.client.HTTPConnection("127.0.0.1", run.address.port, timeout=60), provider.url
        headers |= run.login
    client.request("POST", url, data, headers)
    assert client.getresponse().read() == data


@pytest.mark.parametrize("signal", ["kill", "terminate"])
def test_a_gateway_that_is_ended_keeps_its_records_and_the_next_one_goes_on(provider, tmp_path, signal):
    with contextlib.closing(BareGateway(tmp_path)) as gateway:
        run = BareRun(gateway, [route_to(provider)])
        run.call(provider)
        answer = provider.answer
        hold_after_first_event(provider)
        client = start_call(run, provider)
        reply = client.getresponse()
        reply.read1()
        getattr(gateway.process, signal)()
        gateway.process.wait()
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            reply.read()
        assert len(run.calls("begun")) >= 1 and len(run.calls()) == (1 if signal == "kill" else 2)
        provider.answer = answer
        gateway.start()
        run.hand_over()
        assert run.call(provider)[0] == 200
        assert [call["tokens"]["output"] for call in run.calls() if not call["isEstimate"]] == [5, 5]


class WebSocket:
    """Holds one end of a WebSocket."""

    def __init__(self, connection, role):
        self.connection, self.frames = connection, WSConnection(role)

    def send(self, *events):
        self.connection.sendall(b"".join(map(self.frames.send, events)))

    def receive(self):
        """Return the next event, or None if the other end has hung up."""
        while (event := next(self.frames.events(), None)) is None:
            data = self.connection.recv(2**16)
            if not data:
                return None
            self.frames.receive_data(data)
        return event


def answer_calls(handler):
    """Answer each `response.create` in two fragments, and hang up at the message "cut"."""
    server = WebSocket(handler.connection, ConnectionType.SERVER)
    headers = [(name.encode(), value.encode()) for name, value in handler.headers.items()]
    server.frames.initiate_upgrade_connection(headers, handler.path)
    server.receive()
    server.send(AcceptConnection())
    handler.close_connection = True
    while event := server.receive():
        if isinstance(event, Ping | CloseConnection):
            server.send(event.response())
        elif "cut" in event.data:
            server.send(TextMessage(json.dumps({"type": "response.created", "response": {}})))
            break
        else:
            usage = {"input_tokens": 10, "output_tokens": 5}
            reply = json.dumps({"type": "response.completed", "response": {"model": "a-model", "usage": usage}})
            server.send(TextMessage(reply[:20], message_finished=False), TextMessage(reply[20:]))


def open_websocket(run, provider):
    provider.answer = answer_calls
    tunnel = run.client(provider)
    tunnel.connect()
    client = WebSocket(tunnel.sock, ConnectionType.CLIENT)
    login = [(b"authorization", f"Bearer {PLACEHOLDER}".encode())]
    client.send(Request("public.test", "/v1/responses", extensions=[PerMessageDeflate()], extra_headers=login))
    assert isinstance(client.receive(), AcceptConnection)
    return client


def test_each_call_on_a_websocket_is_checked_and_metered(new_run, tls_provider):
    run = new_run(route_to(tls_provider, budgetStatus=400), trusted=tls_provider.authority)
    client = open_websocket(run, tls_provider)
    headers = tls_provider.requests[0][2]
    assert headers["authorization"] == f"Bearer {KEY}" and "sec-websocket-extensions" not in headers
    requests = [('{"type": "respo', 'nse.create"}'), ('{"type": "response.create", ', '"type": "other"}')] * 2
    replies = []
    with token_budget(run, 20):
        for start, end in requests:
            client.send(TextMessage(start, message_finished=False), Ping(b"x"), TextMessage(end))
            answers = {type(event): event for event in (client.receive(), client.receive())}
            assert Pong in answers
            replies.append(json.loads(answers[TextMessage].data))
    assert [reply.get("status") for reply in replies] == [None, None, 400, 400]
    assert [call["tokens"]["output"] for call in run.calls()] == [5, 5]
    client.send(CloseConnection(1000))
    assert client.receive().code == 1000 and client.receive() is None


def test_a_websocket_that_is_cut_gets_no_closing_frame(new_run, provider):
    run = new_run(route_to(provider))
    client = open_websocket(run, provider)
    client.send(TextMessage('{"type": "response.create", "input": "cut"}'))
    assert "response.created" in client.receive().data and client.receive() is None
    assert [call["isEstimate"] for call in run.calls()] == [True]
