"""OpenCode's server: HTTP on loopback, and a stream of events.

A turn ends when its request returns. The stream's own `session.idle` comes twice after an error, and not
at all after some others.
"""

from __future__ import annotations

import binascii
import json
import os
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fleet.drivers.base import Driver, Interactive, Port, as_text, cause_of
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.wire_types import Plan

_LISTENING = "opencode server listening on http://127.0.0.1:"
# It offers this provider's free models to someone who has no key at all.
_HOSTED = "opencode"
# It compacts and tries again for ever, even if its own system prompt is too long for the model.
_MOST_OVERFLOWS = 3


class Protocol(Driver):
    def __init__(self, plan: Plan, port: Port) -> None:
        super().__init__(plan, port)
        self._address = 0
        self._session = ""
        self._model: Json = {}
        self._variants: dict[str, list[str]] = {}
        # Our messages that the model has yet to see, by their ids in OpenCode.
        self._unseen: dict[str, str] = {}
        self._told: set[str] = set()
        self._last_error = ""
        self._last_id = 0
        self._totals: list[float] = []
        # All as of the stream of events, which may lag behind the answers to our requests.
        self._busy_sessions: set[str] = set()
        self._posted: set[str] = set()
        self._expects_busy = self._in_our_turn = False
        self._last_text = ""
        # The errors of the requests that were too long for the model, since it last called a tool.
        self._overflows: list[str] = []

    def arguments(self) -> list[str]:
        # Port 0 means 4096 or, if that is taken, any other. It prints which.
        return ["serve", "--hostname", "127.0.0.1", "--port", "0", "--print-logs", "--log-level", "ERROR"]

    def interactive(self) -> Interactive:
        return Interactive([f"--session={self.plan['sessionId']}"])

    def start(self) -> None:
        """Nothing can be done until it says where it listens."""

    def receive(self, message: Json) -> None:
        """Nothing of its protocol comes on stdout."""

    def receive_text(self, line: str) -> None:
        if line.startswith(_LISTENING) and not self._address:
            self._address = int(line.removeprefix(_LISTENING))
            self.port.http(self._address, self._head("GET", "/event"), None, self._on_stream_end, self._on_stream_line)

    def deliver(self, message_id: str, text: str) -> None:
        body: Json = {"messageID": self._new_id("msg"), "model": self._model}
        body["parts"] = [{"id": self._new_id("prt"), "type": "text", "text": text}]
        # Neither of these sticks to the session.
        every_time = {"variant": self.plan["effort"], "system": self.plan["instructions"]}
        self._unseen[body["messageID"]] = message_id
        self._posted.add(body["messageID"])
        self._post_message(message_id, body | {key: value for key, value in every_time.items() if value})

    def interrupt(self) -> None:
        for session in {self._session, *self._busy_sessions}:
            self._call("POST", f"/session/{session}/abort", {})

    def describe(self, errand: str) -> None:
        self.described(errand, self._variants, None)  # It lists a provider whether or not it has a key.

    # Starting.

    def _on_config(self, config: Json) -> None:
        self._call("GET", "/config/providers", None, lambda offered: self._choose_model(config, offered))

    def _choose_model(self, config: Json, offered: Json) -> None:
        """The model is checked here and named in every request, so that OpenCode never picks one by itself."""
        models = {f"{p['id']}/{name}": model for p in offered["providers"] for name, model in p["models"].items()}
        self._variants = {name: list(model.get("variants") or {}) for name, model in models.items()}
        agent = config.get("agent", {}).get(config.get("default_agent", "build"), {})
        recent = [f"{model['providerID']}/{model['modelID']}" for model in self.plan["options"]["recentModels"]]
        has_key = {provider["id"] for provider in offered["providers"] if provider.get("key")}
        defaults = [f"{p}/{model}" for p, model in offered["default"].items() if p != _HOSTED or p in has_key]
        name = self.plan["model"] or agent.get("model") or config.get("model")
        name = name or next((candidate for candidate in (*recent, *defaults) if candidate in models), None)
        if name is None:
            self.cannot_start("it has no provider set up", needs_login=True)
        elif name not in models:
            import difflib

            near = " or ".join(difflib.get_close_matches(name, models))
            self.cannot_start(
                f"it has no model {name}. " + (f"Did you mean {near}?" if near else "See `opencode models`")
            )
        elif (effort := self.plan["effort"]) and effort not in (variants := self._variants[name]):
            self.cannot_start(f"{name} has no effort {effort}. It has: {', '.join(variants) or 'none'}")
        else:
            self._model = dict(zip(("providerID", "modelID"), name.split("/", 1), strict=True))
            self._open_session()

    def _open_session(self) -> None:
        allowed = self.plan["options"]["tools"]
        actions = {} if allowed is None else {"*": "deny", **dict.fromkeys([*allowed, "external_directory"], "allow")}
        actions |= dict.fromkeys(self.plan["options"]["deniedTools"], "deny")
        rules = [{"permission": name, "pattern": "*", "action": action} for name, action in actions.items()]
        limits = {"permission": rules} if rules else {}

        def create() -> None:
            # With a title, it makes no model request for one.
            self._call(
                "POST", "/session", {"title": "agent-fleet", **limits}, lambda session: self._on_session(session, False)
            )

        def not_resumed(status: int, text: str) -> None:
            if status == 404:
                create()
            else:
                self.cannot_start(text)

        if session := self.plan["sessionId"]:
            self._call("GET", f"/session/{session}", None, lambda found: self._on_session(found, True), not_resumed)
        else:
            create()

    def _on_session(self, session: Json, resumed: bool) -> None:
        self._session, self._totals = session["id"], _totals(session)
        self.ready(self._session, resumed, model="/".join(self._model.values()), account=self._model["providerID"])

    # A turn.

    def _post_message(self, message_id: str, body: Json) -> None:
        def returned(answer: Json) -> None:
            if answer["info"].get("parentID", "") < body["messageID"]:
                # A steer that the turn ended without. With the same ids, posting it again adds nothing twice.
                self._expects_busy = True
                self._post_message(message_id, body)
                return
            self._mark_seen(body["messageID"])
            for part in answer["parts"]:
                self._on_part(part)
            self._call("GET", f"/session/{self._session}", None, lambda now: self._finish(message_id, answer, now))

        def refused(status: int, text: str) -> None:
            self._unseen.pop(body["messageID"], None)
            if self._last_error:
                self.failed([message_id], cause_of(None, self._last_error), self._last_error)
            else:
                self._fail_from_log(message_id, text)

        self._last_error, self._overflows = "", []
        self._call("POST", f"/session/{self._session}/message", body, returned, refused)

    def _fail_from_log(self, message_id: str, response: str) -> None:
        """Fail a message that the server threw an error on. Its response has only a reference to a line of its log."""
        reference = re.search(r"err_\w+", response)
        lines = self.port.harness_output().splitlines()
        logged = next((line for line in lines if reference and reference[0] in line), "")
        found = re.search(r'error="((?:[^"\\]|\\.)*)"', logged)
        reason = found[1] if found else response
        if "Plugin.trigger" in logged and "createUserMessage" in logged:
            self.prompt_blocked([message_id], "a plugin", reason)
        else:
            self.failed([message_id], cause_of(None, reason), reason)

    def _count(self, session: Json) -> None:
        before = self._totals
        self._totals = list(map(max, _totals(session), before))
        self._report([now - then for now, then in zip(self._totals, before, strict=True)], subagent_calls=0)

    def _report(self, counts: list[float], *, subagent_calls: int) -> None:
        fresh, cached, output, cost = counts
        self.used(int(fresh + cached), int(cached), int(output), cost or None, subagent_calls=subagent_calls)

    def _finish(self, message_id: str, answer: Json, session: Json) -> None:
        self._count(session)
        error = answer["info"].get("error")
        reply = "".join(part["text"] for part in answer["parts"] if part["type"] == "text")
        if len(self._overflows) >= _MOST_OVERFLOWS:
            self.failed([message_id], "context", self._overflows[-1])
        elif not error and answer["info"].get("finish") == "length":
            self.cut([message_id], reply)
        elif not error:
            self.answered([message_id], reply)
        elif error["name"] == "MessageAbortedError":
            self.interrupted([message_id])
        else:
            data = error.get("data", {})
            evidence = f"{error['name']} {data.get('message')} {data.get('responseBody')}"
            self.failed(
                [message_id],
                cause_of(data.get("statusCode"), evidence),
                data.get("message") or error["name"],
                f"{evidence} {data.get('responseHeaders')}",
                partial_reply=reply,
            )

    def _on_stream_line(self, line: bytes) -> None:
        if not line.startswith(b"data:"):
            return
        event = json.loads(line[5:].decode(errors="replace"))
        facts = event.get("properties", {})
        match event["type"]:
            case "server.connected":
                self._call("GET", "/config", None, self._on_config)
            # From any session: a subagent's request holds up the turn too.
            case "permission.asked":
                self._call("POST", f"/permission/{facts['id']}/reply", {"reply": "once"})
            case "question.asked":
                self._call("POST", f"/question/{facts['id']}/reject", {})
            case "message.updated" if facts["info"]["sessionID"] == self._session:
                self._mark_seen(facts["info"].get("parentID", ""))
                if facts["info"]["id"] in self._posted:
                    self._posted.remove(facts["info"]["id"])
                    self._expects_busy = self._session not in self._busy_sessions
            case "message.part.updated":
                self._on_part(facts["part"])
            case "session.status" if facts["status"]["type"] == "retry":
                self.notice(f"{facts['status']['message']}; retry {facts['status']['attempt']}")
            case "session.status" if facts["status"]["type"] == "busy":
                self._on_busy(facts["sessionID"])
            case "session.status" if facts["status"]["type"] == "idle":
                self._on_idle(facts["sessionID"])
            case "session.error" if facts["error"]["name"] == "ContextOverflowError":
                self._overflows.append(facts["error"]["data"]["message"])
                if len(self._overflows) >= _MOST_OVERFLOWS:
                    self.interrupt()
            case "session.compacted":
                self.notice("the conversation was compacted")
            case "session.error" if not self._last_error:
                self._last_error = as_text(facts["error"].get("data", {}).get("message"))

    def _on_busy(self, session: str) -> None:
        """Notice a session that starts without a message of ours, as when a plugin prompts it."""
        if session in self._busy_sessions:
            return
        self._busy_sessions.add(session)
        if session == self._session and self._expects_busy:
            self._expects_busy, self._in_our_turn = False, True
        elif not self._in_our_turn:
            self._last_text = ""
            self.unprompted.begin()

    def _on_idle(self, session: str) -> None:
        if session not in self._busy_sessions:
            return
        self._busy_sessions.remove(session)
        if session == self._session and self._in_our_turn:
            self._in_our_turn = False
            if self._busy_sessions:
                self.unprompted.begin()
        elif session == self._session:
            self.answered([], self._last_text)
        if not self._busy_sessions:
            self.unprompted.pause()

    def _on_stream_end(self, status: int, body: bytes) -> None:
        self.crashed(f"closed its stream of events (HTTP {status}) {body[:500].decode(errors='replace')}")

    def _mark_seen(self, up_to: str) -> None:
        for key in [key for key in self._unseen if key <= up_to]:
            self.seen(self._unseen.pop(key))

    def _on_part(self, part: Json) -> None:
        # Our own prompt comes back as a text part too, but without times.
        if part["type"] == "text" and part.get("time", {}).get("end") and part["sessionID"] == self._session:
            if self._is_news(part["id"]):
                self._last_text = part["text"]
                self.said(part["text"])
        elif part["type"] == "step-finish" and self._is_news(part["id"]):
            if part.get("reason") == "tool-calls":
                self._overflows = []
            if part["sessionID"] == self._session:  # A budget can't wait for the turn's end.
                self._call("GET", f"/session/{self._session}", None, self._count)
            else:  # The session's totals leave out its subagents.
                self._report(_totals(part), subagent_calls=1)
        elif part["type"] == "tool" and (state := part["state"])["status"] != "pending":
            if self._is_news(part["id"]):
                self.tool_started(part["id"], part["tool"], state["input"])
            if state["status"] != "running" and self._is_news(f"{part['id']} ended"):
                self.tool_ended(part["id"], state["status"] == "error", state.get("output") or state.get("error"))

    def _is_news(self, key: str) -> bool:
        is_news = key not in self._told
        self._told.add(key)
        return is_news

    def _new_id(self, prefix: str) -> str:
        """In OpenCode's form, which sorts by time: it finds the newest message by its id."""
        self._last_id = max(self._last_id + 1, int(time.time() * 1000) << 12)
        return f"{prefix}_{self._last_id % 2**48:012x}{os.urandom(7).hex()}"

    # HTTP.

    def _head(self, method: str, path: str) -> str:
        login = f"opencode:{self.plan['env']['OPENCODE_SERVER_PASSWORD']}".encode()
        return f"{method} {path} HTTP/1.1\r\nAuthorization: Basic {binascii.b2a_base64(login, newline=False).decode()}"

    def _call(
        self,
        method: str,
        path: str,
        body: Json | None,
        done: Callable[[Any], None] | None = None,
        refused: Callable[[int, str], None] | None = None,
    ) -> None:
        def answered(status: int, content: bytes) -> None:
            text = content.decode(errors="replace")
            if 200 <= status < 300:
                if done:
                    done(json.loads(text))
            elif status and refused:
                refused(status, text[:2000])
            elif done:
                self.crashed(f"did not answer {method} {path} (HTTP {status}) {text[:2000]}")

        self.port.http(self._address, self._head(method, path), body, answered, None)


def _totals(session: Json) -> list[float]:
    """Fresh input, cached input, output and cost."""
    tokens = session["tokens"]
    fresh, output = tokens["input"] + tokens["cache"]["write"], tokens["output"] + tokens["reasoning"]
    return [fresh, tokens["cache"]["read"], output, session["cost"]]
