"""Explains the failures of a worker's commands that are due to paths which its sandbox hides.

An explanation tells which of the user's files exist. It is therefore worked out only when someone outside a sandbox
asks, and is never stored: a record, a transcript or a landing's result may be read by a worker.
"""

from __future__ import annotations

import asyncio
import re
import shlex
import sys

from fleet.errors import FleetError
from fleet.model.message import TranscriptEntry
from fleet.model.principal import Principal
from fleet.model.worker import SandboxDenial, Worker
from fleet.sandbox.failed_paths import Attempt
from fleet.workers import host_reads
from fleet.workers.core import Core

# A page of a transcript has up to 200 entries.
_PAGES = 10
_WRITING_TOOL = re.compile("write|edit|patch", re.IGNORECASE)
# A commit hook's check is listed under a name with the hook's path, which is not a command that the sandbox ran.
_HOOK_NAME = re.compile(r"the [a-z-]+ hook \(.*\)", re.DOTALL)


async def explain(core: Core, worker: Worker, output: str, *, command: str = "") -> list[SandboxDenial]:
    """Find the hidden paths that made a command fail, from its output, and return each with the flag that shows it.

    The worker may have ended, but must still have a record. The result must not reach a sandbox.
    """
    return await _explain(core, worker, [Attempt(command, output, failed=True)])


async def add_to_hint(core: Core, caller: Principal, worker: Worker, error: FleetError, *, command: str = "") -> None:
    """Put the flags that would mend a failed setup or check at the start of its error's hint."""
    if not caller.is_sandboxed:
        denials = await explain(core, worker, error.message, command=command)
        advice = [f"{each.message}. To allow it: {each.hint}" for each in denials]
        error.hint = "\n".join(filter(None, [*advice, error.hint]))


async def add_to_landing_hint(core: Core, caller: Principal, worker: Worker, error: FleetError) -> None:
    """Put the commands that would mend a landing's failed check at the start of its error's hint.

    A landing's checks have the worker's rights, so the flag goes to the worker and not to `land`.
    """
    if caller.is_sandboxed:
        return
    worker = core.records.workers.current(worker)
    widen = f"agent_fleet spawn --id {worker.id}" if worker.ended_at else f"agent_fleet grant {worker.id}"
    denials = await _explain(core, worker, [each for each in _attempts_of_checks(core, worker) if each.failed])
    advice = [
        f"{each.message}. To allow it: {f'{widen} ' if each.hint.startswith('--') else ''}{each.hint}"
        for each in denials
    ]
    error.hint = "\n".join(filter(None, [*advice, error.hint]))


async def of_worker(core: Core, caller: Principal, worker: Worker) -> list[SandboxDenial]:
    """Return the hidden paths behind the latest failures of a worker's start, its checks and its commands."""
    if caller.is_sandboxed or not worker.launch.hardened:
        return []
    attempts = []
    if worker.reason and not worker.became_ready:
        attempts.append(Attempt("", worker.reason.message, failed=True))
    attempts += _attempts_of_checks(core, worker)
    run_check = core.records.store.last_check(worker.spawn_id)
    if run_check and run_check.exit_code:
        output = core.records.store.reply(run_check.id) or ""
        attempts.append(Attempt(core.records.messages.shown_body(run_check), output, failed=True))
    attempts += _attempts_in(await _latest_entries(core, worker))
    return await _explain(core, worker, attempts)


def _attempts_of_checks(core: Core, worker: Worker) -> list[Attempt]:
    """Return the checks that last ran on the work in a worker's private workspace."""
    workspace = core.records.store.workspace_of(worker)
    return [
        Attempt("" if _HOOK_NAME.fullmatch(check.command) else check.command, check.output, failed=check.exit_code != 0)
        for check in (workspace.checks if workspace else [])
    ]


async def _explain(core: Core, worker: Worker, attempts: list[Attempt]) -> list[SandboxDenial]:
    if not (attempts and worker.launch.hardened):
        return []
    denials = await host_reads.read(core, worker, lambda runner: runner.explain_paths(worker, attempts))
    return [each for each in denials or [] if each.kind != "path" or _is_flag_with_path(each.hint)]


def _is_flag_with_path(hint: str) -> bool:
    """Return whether a hint is one flag with one value. It becomes part of a command, and a host may have sent it."""
    try:
        words = shlex.split(hint)
    except ValueError:
        return False
    return len(words) == 2 and words[0] in ("--read", "--write", "--socket")


async def _latest_entries(core: Core, worker: Worker) -> list[TranscriptEntry]:
    """Return the end of what a worker's current spawn has added to its transcript, oldest first."""
    entries: list[TranscriptEntry] = []
    before = sys.maxsize
    for _ in range(_PAGES):
        page = core.records.store.entries_before(worker.conversation.id, before)
        entries += [entry for entry in page if entry.at >= worker.started_at]
        if not page or page[-1].at < worker.started_at:
            break
        before = page[-1].seq
        await asyncio.sleep(0)
    return entries[::-1]


def _attempts_in(entries: list[TranscriptEntry]) -> list[Attempt]:
    """Pair each tool's output with its input, and return the pairs with the newest first."""
    attempts = []
    # A transcript does not say which of several running calls an output belongs to, so it gets the inputs of all.
    calls: list[TranscriptEntry] = []
    running = 0
    for entry in entries:
        if entry.kind == "tool":
            calls = [*(calls[-7:] if running else []), entry]
            running += 1
        elif entry.kind == "output":
            own = calls if running else []
            command = "\n".join(call.text for call in own)
            writes = bool(own) and all(_WRITING_TOOL.search(call.label) for call in own)
            failed = entry.label == "failed"
            if failed or not writes:  # The output of an edit that worked only quotes the file.
                attempts.append(Attempt(command, entry.text, failed=failed, writes=writes))
            running = max(running - 1, 0)
        elif entry.kind == "notice":  # A hook that fails is reported in this way.
            attempts.append(Attempt("", entry.text, failed=False))
        elif entry.kind in ("message", "state"):
            running = 0
    return attempts[::-1]
