"""Puts into words why a turn or a run went wrong, and what to do about it."""

from __future__ import annotations

import re
import shlex

from fleet.errors import ErrorCode
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.unit import Exit
from fleet.model.worker import Worker
from fleet.reconcile import watchdog
from fleet.wire_types import Cause, Ended

REVOKED = Reason(code=ErrorCode.STOPPED, message="it was stopped while the records could not be written")

# systemd exits with these statuses when it cannot build a sandbox: see systemd.exec(5).
_SANDBOX_STEPS = {217: "USER", 218: "CAPABILITIES", 226: "NAMESPACE", 228: "SECCOMP"}
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# The shim reports a failed hook as a failed start, in the words of shim/hook.py. An older shim writes "a" for "an".
_START_HOOK_FAILED = re.compile(r"an? on_start hook failed")
_NO_SANDBOX = (
    "\n\nIf this host cannot allow user namespaces, `agent_fleet config set sandbox.fallback landlock` chooses a"
    " weaker sandbox, which guards against accidents only. To run without any sandbox: --permission-profile trusted"
)
_HINTS: dict[Cause, str] = {
    "rate_limit": "start the worker with --on-limit wait, or a new worker on another harness with --harness",
    "billing": "add credit to the account, or use another key",
    "model": "start the worker with another --model; `agent_fleet models` lists the models",
    "context": "send a shorter message, or start the worker again with --fresh for a new conversation",
    "cut": "ask the worker to go on or to say less, or raise the model's output limit in the harness's settings",
    "refusal": "reword the task, or start the worker with another --model",
    "prompt_blocked": "reword the message, or change that hook, plugin or extension in the harness's settings",
    "server": "try again; if it keeps failing, check the provider's address and your proxy",
}


def describe(worker: Worker) -> str:
    """Return a worker's profiles and folder, for the first line of its transcript."""
    return f"{worker.launch.profile}, {worker.launch.permission_profile}, in {worker.launch.cwd}"


def failed_turn(worker: Worker, cause: Cause, text: str) -> Reason:
    """Return the reason for a turn that the harness reported as failed."""
    hint = _HINTS.get(cause, f"see `agent_fleet logs {worker.id}`")
    refused = [each for each in worker.denials if each.kind == "network"]
    if refused and cause in ("auth", "server", "other"):  # A harness takes the proxy's 403 for a bad key.
        fix = f"agent_fleet grant {worker.id} {refused[-1].hint}" if worker.is_long_lived else refused[-1].hint
        hint = f"{hint}\nthe cause may instead be a host that the sandbox refused. To allow it: {fix}"
    elif cause == "auth":
        hint = f"{worker.launch.login_hint}, or start a new worker on another harness with --harness"
        if worker.billing == "subscription":
            hint = f"the login could not be renewed: run {worker.launch.title} yourself, and log in again"
    return Reason(code=ErrorCode(cause), message=text, hint=hint)


def no_handshake(worker: Worker) -> Reason:
    """Return the reason for a harness that took too long to start."""
    return Reason(
        code=ErrorCode.NO_HANDSHAKE,
        message=f"the harness did not answer its handshake in {worker.launch.start_seconds:g} s",
        hint="on a slow machine, set the variable AGENT_FLEET_START_TIMEOUT to a larger number of seconds",
    )


def reply_too_large() -> Reason:
    """Return the reason for a reply that we shortened ourselves."""
    hint = "have the worker write long output to a file in $AGENT_FLEET_ARTIFACTS"
    return Reason(code=ErrorCode.CUT, message="the reply was cut, because it is over the size limit", hint=hint)


def program_missing(worker: Worker) -> str:
    """Return why a worker cannot start when its harness is no longer installed."""
    launch = worker.launch
    return (
        f"{launch.title} is no longer at {launch.command}, nor on your PATH. "
        f"Install it ({launch.install}), and run `agent_fleet list` in a shell that finds it"
    )


def limited(worker: Worker, until: str) -> Reason:
    """Return the reason for a usage limit. The caller has put the time of its end into words."""
    message = f"{worker.launch.title} is held by a usage limit until {until}"
    return Reason(code=ErrorCode.RATE_LIMIT, message=message, hint=_HINTS["rate_limit"])


def over_budget(worker: Worker, *, flag: str | None = None) -> Reason:
    """Return the reason why a worker that has used up a budget takes no more turns.

    With `flag`, the reason is for that limit of the worker's, and names the worker so that its children can get it too.
    """
    subject = worker.id if flag else "it"
    message = f"{subject} has used up its budget of {flag or worker.over_budget}"
    limit = (flag or worker.over_budget or "").partition(" ")[0]
    hint = (
        f"to give it a new budget: agent_fleet stop {worker.id} && agent_fleet spawn --id {worker.id}\n"
        f"the count then starts from zero. To change the limit too, give that spawn a new {limit}"
    )
    return Reason(code=ErrorCode.BUDGET, message=message, hint=hint)


def interrupted(worker: Worker) -> Reason:
    """Return the reason for an interrupted turn, which is the worker's stop or its budget if either caused it."""
    if worker.reason:
        return worker.reason
    if worker.over_budget:
        return over_budget(worker)
    return Reason(code=ErrorCode.INTERRUPTED, message="the turn was interrupted")


def crash_loop(worker: Worker) -> Reason:
    """Return the reason for giving up on a worker that keeps crashing."""
    last = worker.reason.message if worker.reason else ""
    message = f"it was restarted {worker.restarts} times in a row, and never stayed up. The last time: {last}"
    return Reason(code=ErrorCode.CRASH_LOOP, message=message, hint=f"see `agent_fleet logs {worker.id}`")


def shim_ended(worker: Worker, event: Ended, *, namespace_fix: str) -> tuple[State, Reason]:
    """Return the state and the reason for a run whose shim reports an end that the daemon did not ask for."""
    title, text = worker.launch.title, event["text"]
    match event["why"]:
        case "asked":
            return State.LOST, Reason(
                code=ErrorCode.LOST, message="its unit was stopped from outside, or you logged out"
            )
        case "sandbox":
            message = f"the sandbox does not hold, so the harness was not started. Broken: {text}"
            hint = _sandbox_fix(worker, text, namespace_fix)
            return State.FAILED, Reason(code=ErrorCode.SANDBOX, message=message, hint=hint)
        case "memory":
            hint = next((each.hint for each in reversed(worker.denials) if each.kind == "memory"), "")
            return State.FAILED, Reason(code=ErrorCode.OUT_OF_MEMORY, message=f"{title} {text}", hint=hint)
        case "auth":
            return State.FAILED, failed_turn(worker, "auth", f"cannot start {title}: {text}")
        case "start" if _START_HOOK_FAILED.match(text):
            return State.FAILED, Reason(code=ErrorCode.CANNOT_START, message=text, hint=_start_hook_fix(worker))
        case "start":
            code, message = ErrorCode.CANNOT_START, f"cannot start {title}: {text}"
        case "crash":
            code, message = ErrorCode.CRASH, f"{title} {text}"
    hint = f"resume it: agent_fleet spawn --id {worker.id}"
    if worker.state is State.STARTING and event["why"] == "start":
        hint = f"run {worker.launch.command} yourself with the same settings, to see whether it works by itself"
    elif worker.state is State.STARTING:
        hint = f"see whether {worker.launch.command} works by itself. If it is old, upgrade: {worker.launch.install}"
    return State.FAILED, Reason(code=code, message=message + last_output(event["output"]), hint=hint)


def unit_gone(worker: Worker) -> Reason:
    """Return the reason for a run whose unit has disappeared."""
    if worker.runs_on is None:
        message = "its unit is gone: the machine restarted, you logged out, or someone stopped it"
        return Reason(code=ErrorCode.LOST, message=message)
    message = f"its unit on {worker.runs_on} is gone: that host restarted or lost power, or someone stopped the unit"
    return Reason(code=ErrorCode.LOST, message=message, hint=f"resume it: agent_fleet spawn --id {worker.id}")


def given_up(worker: Worker, host: str) -> Reason:
    """Return the reason for a run that the home has given up, because its host stays unreachable."""
    message = f"{host} is unreachable"
    if worker.watchdog_seconds:
        message += f", so the watchdog there has ended its run after {worker.watchdog_seconds:g} s without a renewal"
    return Reason(code=ErrorCode.HOST_UNREACHABLE, message=message, hint="see `agent_fleet host list`")


def unit_died(worker: Worker, unit_exit: Exit, shim_log: str, *, namespace_fix: str = "") -> Reason:
    """Return the reason for a unit that failed without a last word from its shim."""
    if watchdog.has_ended_run(worker, unit_exit):
        message = (
            f"the watchdog on {worker.runs_on} ended its run, which had not been renewed by the home for "
            f"{worker.watchdog_seconds:g} s"
        )
        return Reason(code=ErrorCode.WATCHDOG, message=message, hint="to allow longer, raise hosts.watchdogSeconds")
    if worker.runs_on and worker.cgroup is None and worker.clock.reconnected_at and unit_exit.result == "timeout":
        message = f"{worker.runs_on} was unreachable for as long as the run had to start"
        return Reason(code=ErrorCode.HOST_UNREACHABLE, message=message)
    if not unit_exit.by_signal and unit_exit.status in _SANDBOX_STEPS:
        message = f"systemd cannot build the sandbox (status {unit_exit.status}/{_SANDBOX_STEPS[unit_exit.status]})"
        hint = namespace_fix + _NO_SANDBOX
        if _SANDBOX_STEPS[unit_exit.status] == "NAMESPACE":
            hint = f"if other workers start here, a path was probably missing just then, so try again. If not:\n{hint}"
        return Reason(code=ErrorCode.SANDBOX, message=message, hint=hint)
    how = "was killed by signal" if unit_exit.by_signal else "exited with status"
    message = f"the unit's main process {how} {unit_exit.status} (systemd's result: {unit_exit.result})"
    message += last_output(shim_log)
    return Reason(code=ErrorCode.CRASH, message=message, hint=f"resume it: agent_fleet spawn --id {worker.id}")


def last_output(output: str) -> str:
    """Return the last lines of a program's output as a paragraph to add to a message, or nothing if it had none."""
    lines = _COLOURS.sub("", output).strip().splitlines()[-20:]
    return "\nIts last output:\n" + "\n".join(lines) if lines else ""


def _start_hook_fix(worker: Worker) -> str:
    """Return where to correct an `on_start` hook, which comes from the role or from the project's `setup`."""
    lines = ["correct the hook, and start the worker again"]
    if worker.launch.role:
        lines.append(f"to see the role's hooks: agent_fleet role show {shlex.quote(worker.launch.role)}")
    if worker.launch.checkout:
        lines.append("a project's `setup` also runs as an on_start hook; to try it: agent_fleet doctor --project")
    return "\n".join(lines)


def _sandbox_fix(worker: Worker, broken: str, namespace_fix: str) -> str:
    if broken.startswith("the workspace is writable") and ";" not in broken:
        return f"make {worker.launch.cwd} writable for you, or use --permission-profile review-readonly"
    if "by a second mount" in broken:
        return "unmount that second mount, or check for a drop-in that adds it to the worker's unit"
    return namespace_fix + _NO_SANDBOX
