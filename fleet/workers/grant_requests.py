"""Turns a worker's request for a grant into a question for a person, and an approval into a grant.

A request is read as text alone. Nothing here looks at the host, so no answer tells a worker which hidden paths exist.
"""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from fleet.config.keys import Project
from fleet.config.values import host_and_port
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.launch.widening import Widening, has_host
from fleet.model.grants import RequestedGrant
from fleet.model.worker import Worker
from fleet.paths import expand
from fleet.sandbox.network import changes_environment

APPROVE, DENY = CHOICES = ["approve", "deny"]
# Each kind of request has its key in a project's settings, and its flag.
_KINDS = {
    "read": ("read", "--read"),
    "write": ("write", "--write"),
    "host": ("allow_hosts", "--allow-host"),
    "env": ("env", "--env"),
    "socket": ("sockets", "--socket"),
    "mcp": ("mcp", "--mcp"),
}
_VALUE_CHARS = 1000
_REASON_CHARS = 1000


def read_request(worker: Worker, kind: str, value: str, *, cwd: str, user_home: Path, own_home: Path) -> RequestedGrant:
    """Validate and normalise what a worker asks for, so that a person approves exactly what will be granted."""
    kind = {"allow-host": "host"}.get(kind.removeprefix("--"), kind.removeprefix("--"))
    if kind not in _KINDS:
        raise unknown("kind of grant", kind, _KINDS)
    if kind in ("read", "write", "socket") and value:
        value = _full_path(value.removeprefix("unix://"), cwd=cwd, user_home=user_home, own_home=own_home)
    if not value.strip() or len(value) > _VALUE_CHARS or not value.isprintable():
        raise FleetError(ErrorCode.USAGE, "cannot ask for that", "name one path, host, variable or MCP server")
    if kind == "env" and not re.fullmatch(r"[A-Za-z_]\w*", value, re.ASCII):
        raise FleetError(ErrorCode.USAGE, "cannot ask for that variable", "give only its name, without a value")
    if kind == "host":
        try:
            host_and_port(value)
        except ValueError as error:
            raise FleetError(ErrorCode.USAGE, f"cannot ask for the host {value!r}", str(error)) from None
    needs_allowlist = kind == "host" and worker.launch.network == "none"
    return RequestedGrant(question="", kind=kind, value=value, needs_allowlist=needs_allowlist)


def flags_of(requested: RequestedGrant) -> str:
    """Return the flags of `grant` that give exactly what was asked for."""
    network = "--network allowlist " if requested.needs_allowlist else ""
    return f"{network}{_KINDS[requested.kind][1]} {shlex.quote(requested.value)}"


def question_text(requested: RequestedGrant, reason: str) -> str:
    """Return the question that asks a person for a grant.

    The worker's reason comes last and on one line, so that it cannot be mistaken for our own words.
    """
    words = " ".join(reason.split())
    if not words or len(words) > _REASON_CHARS:
        raise FleetError(ErrorCode.USAGE, "a request needs a short reason", f"give 1 to {_REASON_CHARS:,} characters")
    return f"Grant {flags_of(requested)}? Its reason: {words}"


def open_request(worker: Worker) -> RequestedGrant | None:
    """Return the grant that a worker is waiting for, or None if its open question is not a request for a grant."""
    requested = worker.requested_grant
    return requested if requested and worker.question and worker.question.id == requested.question else None


def how_to_answer(worker: Worker) -> str:
    """Return the advice for a worker that waits on a question, which may be a request for a grant."""
    if open_request(worker):
        return f"answer its request with `agent_fleet grant {worker.id} --approve` or `--deny`"
    if worker.question and worker.question.options:
        return f"answer its question with `agent_fleet choices answer {worker.id} CHOICE`"
    return f"answer its question with `agent_fleet intercom reply --to {worker.id} TEXT`"


def widening_for(worker: Worker, requested: RequestedGrant, *, force: bool) -> Widening:
    """Return the grant that approves a request."""
    grants = Project().model_copy(update={_KINDS[requested.kind][0]: [requested.value]})
    network = "allowlist" if requested.needs_allowlist and worker.launch.network == "none" else None
    return Widening(grants, base="/", network=network, force=force, is_requested=True)


def takes_restart(requested: RequestedGrant) -> bool:
    """Return whether the worker must be restarted for this grant to take effect."""
    return requested.kind != "host" or changes_environment(requested.value)


def is_met(worker: Worker, requested: RequestedGrant) -> bool:
    """Return whether the worker has been granted what it asked for."""
    launch, value = worker.launch, requested.value
    grants = launch.grants
    match requested.kind:
        case "host":
            return launch.network == "open" or (launch.network == "allowlist" and has_host(grants, value))
        case "env":
            return value in grants.variables
        case "mcp":
            return value in grants.mcp
        case "socket":
            return not launch.hardened or value in grants.sockets
    folders = [*grants.write, *(grants.read if requested.kind == "read" else [])]
    return not launch.hardened or any(map(Path(value).is_relative_to, folders))


def _full_path(written: str, *, cwd: str, user_home: Path, own_home: Path) -> str:
    path = Path(os.path.normpath(Path("/", cwd, expand([written], user_home)[0])))
    # A worker's shell has turned `~` into the worker's own home, which it needs no grant for.
    return str(user_home / path.relative_to(own_home) if path.is_relative_to(own_home) else path)
