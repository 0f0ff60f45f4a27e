"""The harnesses that call OpenAI over a WebSocket are metered there, and a refusal ends their turn."""

import itertools
import json
import signal
import time

import pytest
from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, TextMessage

from tests.support.apis import INPUT_TOKENS, Responses, Shell
from tests.support.metering import count_refusals
from tests.support.model import Request
from tests.support.steps import Gate, configure
from tests.support.subscriptions import LIFETIME, Provider, ProviderHandler, log_in
from tests.support.user import eventually

pytestmark = pytest.mark.full


class WebSocketHandler(ProviderHandler):
    def do_GET(self):
        if not self.headers["upgrade"]:
            return super().do_GET()
        self.close_connection = True
        frames = WSConnection(ConnectionType.SERVER)
        headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        frames.initiate_upgrade_connection(headers, self.path)
        list(frames.events())
        self.connection.sendall(frames.send(AcceptConnection()))
        # A request names the response before it, instead of repeating the conversation.
        history, text = [], ""
        while data := self.connection.recv(2**16):
            frames.receive_data(data)
            for event in frames.events():
                text += event.data if isinstance(event, TextMessage) else ""
                if text and event.message_finished:
                    body, text = json.loads(text), ""
                    history += body["input"]
                    for reply in self.replies_to({**body, "input": history}):
                        self.connection.sendall(frames.send(TextMessage(json.dumps(reply))))
        return None

    def replies_to(self, body):
        number = next(self.server.numbers)
        created = {"type": "response.created", "response": {"id": f"resp_{number}", "model": body["model"]}}
        if body.get("generate") is False:
            usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
            return [created, {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}]
        request = Request("websocket", {name.lower(): value for name, value in self.headers.items()}, body, 0)
        self.server.billed.append(request)
        return itertools.chain([created], Responses.events(self.server.next_step(request), request, number))


@pytest.fixture
def model():
    provider = Provider()
    provider.RequestHandlerClass = WebSocketHandler
    yield provider
    provider.close()


@pytest.mark.parametrize("harness", ["codex", "pi"])
def test_each_call_is_metered_and_checked_while_the_daemon_is_stopped(user, model, harness):
    configure(user, defaultHarness=harness, gateway={"subscriptions": True})
    log_in(user, harness, LIFETIME)
    gate = Gate(user)
    user.ok("spawn", "--id=api", "--max-tokens=300", model.script(gate.step, Shell("true")))
    gate.reached()
    daemon = user.daemon()
    daemon.send_signal(signal.SIGSTOP)
    try:
        gate.open()
        eventually(lambda: count_refusals(user.paths))
        time.sleep(5)  # A retry would come sooner than this.
        assert count_refusals(user.paths) == 1
    finally:
        daemon.send_signal(signal.SIGCONT)
    assert user.fails("wait", "api")["error"]["code"] == "budget"
    assert [request.path for request in model.billed] == ["websocket"] * 3
    used = user.status("api")["usage"]
    assert (used["inputTokens"], used["estimatedTokens"], used["unpricedTokens"]) == (3 * INPUT_TOKENS, 0, 0)
