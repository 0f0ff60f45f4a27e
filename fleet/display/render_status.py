"""Shows one worker in detail, as text for people."""

from __future__ import annotations

import re

from fleet.display import render_grants, render_work
from fleet.display.render_setup import SANDBOX_NAMES, launch_settings, promise_lines
from fleet.display.render_workers import activity, age, processes, question, state_with_marks, tool_call
from fleet.display.text import Renderer, clock, counted, fields, one_line
from fleet.errors import ErrorCode
from fleet.model.promises import KEYS_PROMISE
from fleet.wire import Json

# This repeats fleet.model.launch.PORTS_EACH, because importing that module would slow the start of every command.
PORTS_EACH = 10
_EXCERPT_LINES = 8
_EXCERPT_CHARS = 800
_GRANT_FLAG = re.compile(r"--(read|write|env|socket|mcp|allow-host) (?!changes nothing)")
_BILLING = {"subscription": "your subscription", "key": "your API key"}


def status(document: Json, *, verbose: bool = False) -> str:
    """Return a worker's state, its task and its reply, followed by its work and how it was launched."""
    worker = document["worker"]
    shown = {
        "host": _host(worker),
        **_conversation(worker, verbose=verbose),
        **_work(worker),
        **_launch(worker, verbose=verbose),
    }
    if worker.get("placement") and not worker["host"]:  # These would be paths and names at home, which are never used.
        shown |= {"workspace": ["on no host just now"], "artifacts": [], "cache": [], "unit": []}
    heading = f"{worker['id']}: {state_with_marks(worker)}, started {age(worker)} ago"
    return "\n".join([heading, *fields(shown)])


def _host(worker: Json) -> list[str]:
    """Name a remote worker's host, and say if what is shown is only the last that was known."""
    if not worker.get("placement"):
        return []
    if since := worker["unreachableSince"]:
        return [f"{worker['host']}, unreachable since {clock(since)}; this is the worker's last known state"]
    return [worker["host"] or ("none yet" if worker["state"] in ("queued", "starting") else "none now")]


def _conversation(worker: Json, *, verbose: bool) -> dict[str, list[str]]:
    reason, message = worker["reason"], worker["lastMessage"]
    task, reply = worker.get("task") or "", worker["reply"] or ""
    # A reply shows by itself that the last message was answered.
    has_plain_reply = reply and message["state"] == "answered" and not message["reason"]
    return {
        "why": [reason["message"]] if reason else [],
        "fix": [reason["hint"]] if reason and reason["hint"] else [],
        "waits for": [activity(worker)] if worker["limitResetsAt"] or worker["queuedBecause"] else [],
        "task": [task.strip() if verbose else _excerpt(task)],
        "status line": [worker["statusLine"] or ""],
        "question": [question(worker["id"], worker["question"])] if worker["question"] else [],
        "running": [tool_call(worker["currentTool"], 100)] if worker["currentTool"] else [],
        "last message": [_message_state(message)] if message and not has_plain_reply else [],
        "latest reply": [reply.strip() if verbose else _excerpt(reply)],
        "queued": [f"from {each['sender']}: {one_line(each['text'], 80)}" for each in worker["queue"]],
        "handoff": [worker["handoff"] or ""],
        "warning": _warnings(worker),
        "blocked": [
            f"{each['message']}. To allow it: {each.get('command') or each['hint']}" for each in worker["blocked"]
        ],
        "serves": [render_grants.server(each) for each in worker.get("servers", [])],
    }


def _warnings(worker: Json) -> list[str]:
    """Return a worker's warnings. If they advise a flag that a live worker can be given, say how."""
    warnings = list(worker["warnings"])
    if not worker["endedAt"] and any(map(_GRANT_FLAG.search, warnings)):
        warnings.append(f"To add such a flag now: agent_fleet grant {worker['id']} FLAG")
    return warnings


def _work(worker: Json) -> dict[str, list[str]]:
    workspace = worker["workspace"]
    if not workspace:
        return {"folder": [worker["cwd"]]}
    first_port = workspace["port"]
    return {
        "work": [render_work.workspace(workspace)],
        "not landed": workspace["unlanded"],
        "pull request": [render_work.pull_request_url(workspace)],
        "workspace": [worker["cwd"]],
        "ports": [f"{first_port} to {first_port + PORTS_EACH - 1}"] if first_port else [],
    }


def _launch(worker: Json, *, verbose: bool) -> dict[str, list[str]]:
    usage, lease_ends_at = worker["usage"], worker["leaseEndsAt"]
    cost = "cost unknown" if usage["costUsd"] is None else f"${usage['costUsd']:.4f}"
    if usage["costUsd"] is not None and usage.get("unpricedTokens"):
        cost += f", and an unknown cost for {usage['unpricedTokens']:,} tokens"
    if usage.get("estimatedTokens"):
        cost += f" ({usage['estimatedTokens']:,} of the tokens are estimated)"
    return {
        "launched with": [launch_settings(worker)],
        "harness": _harness_limits(worker["capabilities"]),
        "sandbox": _sandbox(worker, verbose=verbose),
        "credentials": _credentials(worker),
        "granted": [f"{kind}: {', '.join(names)}" for kind, names in worker["grants"].items() if names],
        "after restart": [" ".join(worker["pendingGrants"])] if worker.get("pendingGrants") else [],
        "manager": [worker["manager"]],
        "scope": [worker["scope"]] if worker["scope"] != "worker" else [],
        "lease": [f"it will be stopped at {clock(lease_ends_at)}, unless it is active"] if lease_ends_at else [],
        "budget": _budget(worker["budget"]),
        "usage": [f"{usage['inputTokens']:,} tokens in, {usage['outputTokens']:,} out, {cost}"],
        "billed to": [_BILLING.get(worker["billing"], "")],
        "artifacts": [worker["artifactFolder"]],
        "cache": [worker["cacheFolder"] or ""] if verbose else [],
        "unit": [worker["unit"]],
        "processes": processes(worker),
    }


def _excerpt(text: str) -> str:
    """Return the start of a text, and say how to see more if there is more."""
    whole = text.strip()
    start = "\n".join(whole[:_EXCERPT_CHARS].split("\n")[:_EXCERPT_LINES])
    return whole if start == whole else f"{start}\n[This is only the start. Add --verbose for more.]"


def _sandbox(worker: Json, *, verbose: bool) -> list[str]:
    """Describe a worker's sandbox in one line, and add the promises if they were asked for or have stopped it."""
    line = f"{SANDBOX_NAMES[worker['sandbox']]}; network {worker['network']}"
    if verbose:
        return [line, *promise_lines(worker)]
    # The shim ends a run for this reason if a required promise does not hold.
    if worker["reason"] and worker["reason"]["code"] == ErrorCode.SANDBOX:
        return [line, *promise_lines(worker, brief=True)]
    promises = [each for each in worker["promises"] if each["promise"] != KEYS_PROMISE]
    if promises and worker["sandbox"] in ("namespaces", "landlock"):
        missing = sum(each["status"] != "held" for each in promises)
        if missing:
            line += f"; the required promises hold; this host lacks {counted(missing, 'optional one')} (see --verbose)"
        else:
            line += f"; all {len(promises)} promises hold"
    return [line]


def _credentials(worker: Json) -> list[str]:
    """Say whether a worker can read its model's credentials, as its shim has proved from inside the sandbox."""
    findings = (each for each in worker["promises"] if each["promise"] == KEYS_PROMISE)
    return ["out of its reach" if each["status"] == "held" else each["detail"] for each in findings]


def _message_state(message: Json) -> str:
    return f"{message['state']}: {message['reason']['message']}" if message["reason"] else str(message["state"])


def _budget(budget: Json) -> list[str]:
    formats = {
        "cost": "${:.4f} of ${:g}",
        "tokens": "{:,.0f} of {:,} tokens",
        "turns": "{:,.0f} of {:,} calls to the model",
    }
    return [f"{text.format(budget['used'][name], budget[name])} used" for name, text in formats.items() if budget[name]]


def _harness_limits(capabilities: Json) -> list[str]:
    limits = {
        "cannot report a failure, so a reply may be the text of an error": not capabilities["reportsFailures"],
        "cannot be steered during a turn": not capabilities["steer"],
        "does not report all the tokens that it uses": capabilities["usage"] == "partial",
    }
    return [limit for limit, applies in limits.items() if applies]


RENDERERS: dict[str, Renderer] = {"status": status}
