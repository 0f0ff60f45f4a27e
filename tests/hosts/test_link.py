"""Tests the link between the home and a host, with both ends in this process."""

import asyncio
import contextlib
import json
import random
import socket
import struct

import pytest

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import calls, link
from fleet.hosts.link import Link, LinkClosed
from fleet.model.unit import Exit, Unit


class Calls:
    def __init__(self):
        self.heard = []

    async def echo(self, text: str, data: bytes, *, units: dict[int, Unit]) -> tuple[str, bytes, dict[int, Unit]]:
        return text, data, units

    async def hear(self, number: int) -> None:
        self.heard.append(number)

    async def fail(self, stream: socket.socket) -> None:
        raise FleetError(ErrorCode.GIT, "no such commit", "fetch it")

    async def reverse(self, stream: socket.socket) -> None:
        def answer():
            with stream:
                stream.sendall(stream.makefile("rb").read()[::-1])

        await asyncio.to_thread(answer)

    async def hold(self, stream: socket.socket) -> None:
        self.heard.append(stream)

    async def _private(self) -> None:
        self.heard.append("private")


class Ends:
    def __init__(self, home, served):
        self.home, self.served = home, served

    async def call(self, method, *args, **kwargs):
        return calls.decode_result(method, await self.home.call(*calls.encode_call(method, list(args), kwargs)))


@contextlib.asynccontextmanager
async def linked():
    first, second = socket.socketpair()
    home = Link(*await asyncio.open_unix_connection(sock=first), is_home=True)
    host = Link(*await asyncio.open_unix_connection(sock=second), is_home=False)
    served = Calls()
    running = asyncio.gather(
        home.run(calls.Dispatcher({})), host.run(calls.Dispatcher({Calls: served})), return_exceptions=True
    )
    yield Ends(home, served)
    home.close("the test is over")
    await running


def run(scenario):
    async def with_link():
        async with linked() as ends:
            await scenario(ends)

    asyncio.run(with_link())


async def why_it_closes(data):
    """Send raw bytes to a home's end, and return why that end closes the link."""
    first, second = socket.socketpair()
    home = Link(*await asyncio.open_unix_connection(sock=first), is_home=True)
    _, writer = await asyncio.open_unix_connection(sock=second)
    writer.write(data)
    with contextlib.closing(writer), pytest.raises(LinkClosed) as closed:
        await home.run(calls.Dispatcher({Calls: Calls()}))
    return str(closed.value)


def frame(kind, number, payload=b""):
    return struct.pack("!BII", kind, number, len(payload)) + payload


def test_arguments_and_results_arrive_with_their_types():
    async def scenario(ends):
        sent = ("caf\udce9\n", bytes(range(256)), {7: Unit(False, exit=Exit("signal", 9, True))})
        assert await ends.call(Calls.echo, sent[0], sent[1], units=sent[2]) == sent

    run(scenario)


def test_an_error_comes_back_whole_and_ends_the_calls_stream():
    async def scenario(ends):
        ours, theirs = socket.socketpair()
        with pytest.raises(FleetError) as raised:
            await ends.call(Calls.fail, theirs)
        assert (raised.value.code, raised.value.message, raised.value.hint) == ("git", "no such commit", "fetch it")
        with ours:
            assert await asyncio.to_thread(ours.recv, 1) == b""

    run(scenario)


def test_a_stream_carries_many_windows_each_way():
    async def scenario(ends):
        ours, theirs = socket.socketpair()
        data = random.Random(1).randbytes(3 * 2**20 + 17)

        def exchange():
            with ours:
                ours.sendall(data)
                ours.shutdown(socket.SHUT_WR)
                return ours.makefile("rb").read()

        assert await asyncio.gather(ends.call(Calls.reverse, theirs), asyncio.to_thread(exchange)) == [None, data[::-1]]

    run(scenario)


def test_a_stream_that_nobody_reads_holds_up_no_call_and_fails_once_it_is_closed():
    async def scenario(ends):
        ours, theirs = socket.socketpair()
        await ends.call(Calls.hold, theirs)
        sending = asyncio.create_task(asyncio.to_thread(ours.sendall, bytes(2**23)))
        for number in range(200):
            await ends.call(Calls.hear, number)
        assert not sending.done()
        ends.served.heard[0].close()
        with ours, pytest.raises(ConnectionError):
            await sending

    run(scenario)


def test_notifications_begin_in_order_and_before_later_calls():
    async def scenario(ends):
        for number in range(50):
            ends.home.notify(calls.encode_call(Calls.hear, [number], {}).payload)
        await ends.call(Calls.hear, 50)
        assert ends.served.heard == list(range(51))

    run(scenario)


@pytest.mark.parametrize(
    "document",
    [
        {"method": "Calls._private", "arguments": {}},
        {"method": "Calls.__init__", "arguments": {}},
        {"method": "Calls.hear", "arguments": {"number": "many"}},
        {"method": "Calls.hear", "arguments": {}},
        {"method": "Calls.hear", "arguments": []},
        [],
    ],
)
def test_a_malformed_call_is_refused_and_does_nothing(document):
    async def scenario(ends):
        assert json.loads(await ends.home.call(json.dumps(document).encode()))["error"][0] == "usage"
        assert ends.served.heard == []

    run(scenario)


@pytest.mark.parametrize("payload", [b"", b"3", b'{"result":"x"}', b'{"error":5}', b"{}", b"[" * 100_000])
def test_a_malformed_result_is_no_result(payload):
    with pytest.raises(ValueError):
        calls.decode_result(Calls.echo, payload)


HOLD = json.dumps({"method": "Calls.hold", "arguments": {}}).encode()


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (frame(99, 0), "not a valid"),
        (struct.pack("!BII", 2, 2, 2**31), "a frame of 2,147,483,648 bytes"),
        (frame(3, 1, HOLD), "number is taken"),
        (frame(3, 2, HOLD) * 2, "number is taken"),
        (frame(3, 2, HOLD) + frame(6, 2, bytes(2**19)), "more data than it had credit for"),
    ],
    ids=["kind", "size", "our-number", "same-number", "credit"],
)
def test_a_host_that_breaks_the_rules_loses_its_link(data, why):
    assert why in asyncio.run(why_it_closes(data))


def test_silence_ends_the_link(monkeypatch):
    monkeypatch.setattr(link, "SILENCE_SECONDS", 0.05)
    assert "silent" in asyncio.run(why_it_closes(b""))


def test_the_end_of_the_link_fails_its_calls_and_closes_its_streams():
    async def scenario(ends):
        ours, theirs = socket.socketpair()
        waiting = asyncio.create_task(ends.call(Calls.reverse, theirs))
        await ends.call(Calls.hear, 1)
        ends.home.close("the cable was pulled")
        for call in (waiting, ends.call(Calls.hear, 2)):
            with pytest.raises(LinkClosed, match="cable"):
                await call
        with ours:
            assert await asyncio.to_thread(ours.recv, 1) == b""

    run(scenario)
