"""Runs turns on OpenCode's server, by requests and a stream of events, once handshake.py has opened the session.

A turn ends when its request returns. The stream's own `session.idle` comes twice after an error, and not at all after
some others.
"""

from __future__ import annotations

import functools
import json
import os
import re
import time
from typing import TYPE_CHECKING

from fleet.drivers.base import Driver, Interactive, as_text
from fleet.drivers.causes import cause_of
from fleet.drivers.opencode.asking import guarding_rule
from fleet.drivers.opencode.handshake import Handshake
from fleet.drivers.opencode.server import Server
from fleet.drivers.shim_api import ShimApi
from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Plan

_PLUGIN_ERROR = re.compile(r"(?:[Ff]ailed to (?:install|load) plugin|Plugin \S+ skipped).{0,400}")
_LISTENING_PREFIX = "opencode server listening on http://127.0.0.1:"
# OpenCode compacts and tries again for ever, even if its own system prompt is too long for the model.
_MAX_OVERFLOWS = 3


class Protocol(Driver):
    """Drives `opencode serve`. The conversation is one session, and each subagent has a session of its own."""

    def __init__(self, plan: Plan, shim: ShimApi) -> None:
        super().__init__(plan, shim)
        if plan["sessionId"] and shim.has_state("data/opencode/*.db"):
            from fleet.drivers.opencode import moved_session  # Only a resumed run needs SQLite.

            moved_session.set_folder(plan["stateFolder"], plan["sessionId"], plan["cwd"])
        self._server = Server(self)
        self._handshake = Handshake(self, self._server, self._on_session)
        self._session = ""
        # Our messages that the model has yet to see, by their ids in OpenCode.
        self._unseen: dict[str, str] = {}
        self._reported_parts: set[str] = set()
        self._last_error = ""
        self._last_id = 0
        self._session_usage: list[float] = []
        # These follow the stream of events, which may lag behind the answers to our requests.
        self._subagent_models: dict[str, str] = {}
        self._busy_sessions: set[str] = set()
        self._posted: set[str] = set()
        self._expects_busy = False
        self._in_our_turn = False
        self._last_text = ""
        # The errors of the requests that were too long for the model, since it last called a tool.
        self._overflows: list[str] = []

    def arguments(self) -> list[str]:
        """Return the arguments that start the server on loopback."""
        # Port 0 means 4096 or, if that is taken, any other. OpenCode prints which.
        return ["serve", "--hostname", "127.0.0.1", "--port", "0", "--print-logs", "--log-level", "ERROR"]

    def interactive(self) -> Interactive:
        """Return the flag that opens this session in OpenCode's own interface."""
        return Interactive([f"--session={self.plan['sessionId']}"])

    def start(self) -> None:
        """Do nothing yet. The handshake begins when OpenCode prints the port that it listens on."""

    def receive(self, message: Json) -> None:
        """Ignore the message, since no part of the protocol comes on standard output."""

    def receive_text(self, line: str) -> None:
        """Connect to the stream of events once OpenCode has printed its port."""
        if line.startswith(_LISTENING_PREFIX) and not self._server.port:
            self._server.port = int(line.removeprefix(_LISTENING_PREFIX))
            # The project's own stream begins only after its plugins have loaded, and would miss their errors.
            self._server.follow("/global/event", self._on_global_line)

    def deliver(self, message_id: str, text: str) -> None:
        """Post a message. During a turn, OpenCode takes it as a steer."""
        body: Json = {"messageID": self._new_id("msg"), "model": self._handshake.model}
        body["parts"] = [{"id": self._new_id("prt"), "type": "text", "text": text}]
        for image in self.images.get(message_id, []):
            url = f"data:{image.media_type};base64,{image.base64}"
            body["parts"].append({"id": self._new_id("prt"), "type": "file", "mime": image.media_type, "url": url})
        # Neither of these sticks to the session.
        every_time = {"variant": self.plan["effort"], "system": self.plan["instructions"]}
        self._unseen[body["messageID"]] = message_id
        self._posted.add(body["messageID"])
        self._post_message(message_id, body | {key: value for key, value in every_time.items() if value})

    def interrupt(self) -> None:
        """Abort our session, and every other session that is busy."""
        for session in {self._session, *self._busy_sessions}:
            self._server.call("POST", f"/session/{session}/abort", {})

    def list_models(self, request_id: str) -> None:
        """Report the models that OpenCode listed during the handshake."""
        self.report_models(request_id, self._handshake.variants, None)  # It lists providers that have no key too.

    def _on_global_line(self, line: bytes) -> None:
        """Open the project's stream once this one is connected, and warn of each plugin that OpenCode skips."""
        if not line.startswith(b"data:") or not (b'"server.connected"' in line or b'"session.error"' in line):
            return
        event = json.loads(line[5:].decode(errors="replace"))["payload"]
        if event["type"] == "server.connected":
            self._server.follow("/event", self._on_stream_line)
        elif event["type"] == "session.error" and "sessionID" not in event["properties"]:
            self._report_skipped_plugins(as_text(event["properties"]["error"].get("data", {}).get("message")))

    def _report_skipped_plugins(self, text: str) -> None:
        for problem in dict.fromkeys(_PLUGIN_ERROR.findall(text)):
            self.report_warning(f"OpenCode runs without a plugin, so its guards do not hold: {problem}")

    def _on_session(self, session: Json, resumed: bool) -> None:
        self._session = session["id"]
        self._session_usage = _usage_counts(session)
        self._report_skipped_plugins(self.shim.harness_output())  # It only logs the error of one that fails to start.
        model = self._handshake.model
        self.report_ready(self._session, resumed, model="/".join(model.values()), account=model["providerID"])

    def _post_message(self, message_id: str, body: Json) -> None:
        """Post a message, and end its turn when the request returns."""

        def returned(answer: Json) -> None:
            if answer["info"].get("parentID", "") < body["messageID"]:
                # The turn ended without this steer. With the same ids, posting it again adds nothing twice.
                self._expects_busy = True
                self._post_message(message_id, body)
                return
            self._mark_seen(body["messageID"])
            for part in answer["parts"]:
                self._on_part(part)
            self._server.call(
                "GET", f"/session/{self._session}", done=lambda session: self._finish(message_id, answer, session)
            )

        def refused(status: int, text: str) -> None:
            self._unseen.pop(body["messageID"], None)
            if self._last_error:
                self.report_failure([message_id], cause_of(None, self._last_error), self._last_error)
            else:
                self._fail_from_log(message_id, text)

        self._last_error = ""
        self._overflows = []
        self._server.call("POST", f"/session/{self._session}/message", body, done=returned, refused=refused)

    def _fail_from_log(self, message_id: str, response: str) -> None:
        """Fail a message that the server threw an error on. Its response has only a reference to a line of its log."""
        reference = re.search(r"err_\w+", response)
        lines = self.shim.harness_output().splitlines()
        logged = next((line for line in lines if reference and reference[0] in line), "")
        found = re.search(r'error="((?:[^"\\]|\\.)*)"', logged)
        reason = found[1] if found else response
        if "Plugin.trigger" in logged and "createUserMessage" in logged:
            self.report_blocked_prompt([message_id], "a plugin", reason)
        else:
            self.report_failure([message_id], cause_of(None, reason), reason)

    def _count_session_usage(self, session: Json) -> None:
        """Report what the session's totals have grown by. Answers may come out of order, so they never shrink."""
        before = self._session_usage
        self._session_usage = list(map(max, _usage_counts(session), before))
        self._report_counts(
            [now - then for now, then in zip(self._session_usage, before, strict=True)], subagent_calls=0
        )

    def _report_counts(self, counts: list[float], *, model: str = "", subagent_calls: int) -> None:
        fresh, written, cached, output, cost = counts
        self.report_usage(
            int(fresh + written + cached),
            int(cached),
            int(output),
            cache_write=int(written),
            cost=cost or None,
            model=model,
            subagent_calls=subagent_calls,
        )

    def _finish(self, message_id: str, answer: Json, session: Json) -> None:
        """Report the usage and the outcome of a message whose request has returned."""
        self._count_session_usage(session)
        error = answer["info"].get("error")
        reply = "".join(part["text"] for part in answer["parts"] if part["type"] == "text")
        if len(self._overflows) >= _MAX_OVERFLOWS:
            self.report_failure([message_id], "context", self._overflows[-1])
        elif not error and answer["info"].get("finish") == "length":
            self.report_cut_reply([message_id], reply)
        elif not error:
            self.report_answer([message_id], reply)
        elif error["name"] == "MessageAbortedError":
            self.report_interrupt([message_id])
        else:
            data = error.get("data", {})
            evidence = f"{error['name']} {data.get('message')} {data.get('responseBody')}"
            self.report_failure(
                [message_id],
                cause_of(data.get("statusCode"), evidence),
                data.get("message") or error["name"],
                evidence=f"{evidence} {data.get('responseHeaders')}",
                partial_reply=reply,
            )

    def _on_stream_line(self, line: bytes) -> None:
        if not line.startswith(b"data:"):
            return
        event = json.loads(line[5:].decode(errors="replace"))
        properties = event.get("properties", {})
        match event["type"]:
            case "server.connected":
                self._handshake.begin()
            # These are answered for any session, because a subagent's request holds up the turn too.
            case "permission.asked":
                self._server.call("GET", "/agent", done=functools.partial(self._answer_request, properties))
            case "question.asked":
                self._server.call("POST", f"/question/{properties['id']}/reject", {})
            case "message.updated" if properties["info"]["sessionID"] == self._session:
                self._mark_seen(properties["info"].get("parentID", ""))
                if properties["info"]["id"] in self._posted:
                    self._posted.remove(properties["info"]["id"])
                    self._expects_busy = self._session not in self._busy_sessions
            case "message.updated" if "providerID" in properties["info"]:
                info = properties["info"]
                self._subagent_models[info["sessionID"]] = f"{info['providerID']}/{info['modelID']}"
            case "message.part.updated":
                self._on_part(properties["part"])
            case "session.status" if properties["status"]["type"] == "retry":
                self.report_notice(f"{properties['status']['message']}; retry {properties['status']['attempt']}")
            case "session.status" if properties["status"]["type"] == "busy":
                self._on_busy(properties["sessionID"])
            case "session.status" if properties["status"]["type"] == "idle":
                self._on_idle(properties["sessionID"])
            case "session.error" if properties["error"]["name"] == "ContextOverflowError":
                self._overflows.append(properties["error"]["data"]["message"])
                if len(self._overflows) >= _MAX_OVERFLOWS:
                    self.interrupt()
            case "session.compacted":
                self.report_notice("the conversation was compacted")
            case "session.error" if not self._last_error:
                self._last_error = as_text(properties["error"].get("data", {}).get("message"))

    def _on_busy(self, session: str) -> None:
        """Notice a session that starts without a message of ours, as when a plugin prompts it."""
        if session in self._busy_sessions:
            return
        self._busy_sessions.add(session)
        if session == self._session and self._expects_busy:
            self._expects_busy = False
            self._in_our_turn = True
        elif not self._in_our_turn:
            self._last_text = ""
            self.unprompted.begin()

    def _on_idle(self, session: str) -> None:
        """Note that a session has stopped. A subagent that outlasts our turn continues as an unprompted turn."""
        if session not in self._busy_sessions:
            return
        self._busy_sessions.remove(session)
        if session == self._session and self._in_our_turn:
            self._in_our_turn = False
            if self._busy_sessions:
                self.unprompted.begin()
        elif session == self._session:
            self.report_answer([], self._last_text)
        if not self._busy_sessions:
            self.unprompted.pause()

    def _mark_seen(self, up_to: str) -> None:
        """Report that the model has seen each of our messages up to this id of OpenCode's."""
        for key in [key for key in self._unseen if key <= up_to]:
            self.report_seen(self._unseen.pop(key))

    def _on_part(self, part: Json) -> None:
        """Report a text, a step's usage or a tool call. The same part may arrive several times."""
        # Our own prompt comes back as a text part too, but without times.
        if part["type"] == "text" and part.get("time", {}).get("end") and part["sessionID"] == self._session:
            if self._is_new(part["id"]):
                self._last_text = part["text"]
                self.report_text(part["text"])
        elif part["type"] == "step-finish" and self._is_new(part["id"]):
            if part.get("reason") == "tool-calls":
                self._overflows = []
            if part["sessionID"] == self._session:  # A budget can't wait for the turn's end.
                self._server.call("GET", f"/session/{self._session}", done=self._count_session_usage)
            else:  # The session's totals leave out its subagents.
                model = self._subagent_models.get(part["sessionID"], "")
                self._report_counts(_usage_counts(part), model=model, subagent_calls=1)
        elif part["type"] == "tool" and part["state"]["status"] != "pending":
            state = part["state"]
            if self._is_new(part["id"]):
                self.report_tool_start(part["id"], part["tool"], state["input"])
            if state["status"] != "running" and self._is_new(f"{part['id']} ended"):
                failed = state["status"] == "error" or bool((state.get("metadata") or {}).get("exit"))
                self.report_tool_end(part["id"], failed, state.get("output") or state.get("error"))

    def _answer_request(self, request: Json, agents: list[Json]) -> None:
        """Grant a request for permission, unless a rule of the user's holds back just this command or path."""
        answer = {"reply": "once"}
        if rule := guarding_rule(request, agents):
            why = f"the rule `{rule['pattern']}` for {rule['permission']} needs a person's approval, and none is here"
            self.report_notice(f"a tool call was refused: {why}")
            answer = {"reply": "reject", "message": why}  # Without a message, OpenCode would end the turn.
        # One refusal also settles the session's other open requests, whose answers then fail.
        self._server.call("POST", f"/permission/{request['id']}/reply", answer, refused=lambda _status, _text: None)

    def _is_new(self, key: str) -> bool:
        """Return whether this key is seen for the first time, and remember it."""
        is_new = key not in self._reported_parts
        self._reported_parts.add(key)
        return is_new

    def _new_id(self, prefix: str) -> str:
        """Return an id in OpenCode's form, which sorts by time, because OpenCode finds the newest message by its id."""
        self._last_id = max(self._last_id + 1, int(time.time() * 1000) << 12)
        return f"{prefix}_{self._last_id % 2**48:012x}{os.urandom(7).hex()}"


def _usage_counts(session: Json) -> list[float]:
    """Return the fresh input, the cache's writes and reads, the output and the cost of a session or a step."""
    tokens = session["tokens"]
    output = tokens["output"] + tokens["reasoning"]
    return [tokens["input"], tokens["cache"]["write"], tokens["cache"]["read"], output, session["cost"]]
