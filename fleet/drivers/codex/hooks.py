"""Gives a Codex worker the hooks that the user has trusted.

Codex skips a hook unless its config has the hook's hash under a key that holds the path of the hook's file. Every path
differs in a worker, so all trusted hooks move to the worker's own hooks.json, and are trusted again there.
"""

from __future__ import annotations

import hashlib
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.drivers.hook_commands import carry_command, describe_hook
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

_EVENTS_WITHOUT_MATCHER = ("interrupt", "stop", "user_prompt_submit")
_SHORT_EVENTS = ("interrupt", "session_end")


class HookSource(NamedTuple):
    """Holds the hooks of one file, by event."""

    file: Path
    events: Json
    # The user's config records trust in each of these hooks under a key that starts with one of these prefixes.
    key_starts: list[str]
    of_repository: bool = False
    # The variables that Codex sets for a plugin's hooks.
    variables: Mapping[str, str] = {}


def carry_hooks(setup: WorkerSetup, config: Json, sources: Iterable[HookSource], role_hooks: Json) -> None:
    """Collect the role's hooks and the user's trusted hooks in one hooks.json for the worker.

    Codex runs only the hooks that its config marks as trusted, so the `hooks` table of `config` is rewritten to match.
    """
    user_states = config.pop("hooks", {}).get("state", {})
    events: Json = defaultdict(list, role_hooks)
    states, names = {}, {}
    for source in sources:
        for event, group, hook, key_end in _each_hook(source):
            known = (user_states.get(f"{start}:{key_end}") for start in source.key_starts)
            state: Json = next(filter(None, known), {})
            name = describe_hook(str(hook.get("command") or hook.get("type")), source.file)
            if state.get("enabled") is False:
                continue
            trusted_hash = state.get("trusted_hash")
            if not trusted_hash:
                setup.leave_behind(name, "trust it with /hooks in Codex")
                continue
            # A plugin's hash has a second part, for its files. If the first part differs from our own hash, the hook is
            # passed on unchanged, and Codex decides whether it is trusted.
            is_verified = trusted_hash.partition("/")[0] == _hash(event, group, hook)
            carried = _carry_hook(setup, hook, source, name)
            if is_verified:
                hook, trusted_hash = carried, _hash(event, group, carried)
            key = f"{setup.state_folder}/hooks.json:{_snake_case(event)}:{len(events[event])}:0"
            events[event].append({**group, "hooks": [hook]})
            states[key] = {"trusted_hash": trusted_hash}
            names[key] = name
    if events:
        setup.write("hooks.json", json.dumps({"hooks": events}))
    if states:
        config["hooks"] = {"state": states}
        setup.options["userHooks"] = names


def _each_hook(source: HookSource) -> Iterator[tuple[str, Json, Json, str]]:
    """Yield each hook's event, matcher group and definition, and the end of its trust key. Skip malformed entries."""
    for event, groups in source.events.items() if isinstance(source.events, dict) else []:
        for group_number, group in enumerate(groups if isinstance(groups, list) else []):
            hooks = group.get("hooks") if isinstance(group, dict) else None
            for number, hook in enumerate(hooks if isinstance(hooks, list) else []):
                if isinstance(hook, dict):
                    yield event, group, hook, f"{_snake_case(event)}:{group_number}:{number}"


def _carry_hook(setup: WorkerSetup, hook: Json, source: HookSource, name: str) -> Json:
    """Let the worker read the files that a hook needs, and return the hook's definition for the worker."""
    command = hook.get("command")
    if not isinstance(command, str):
        server = hook.get("server")
        if server and server not in setup.servers:
            setup.lose_guard(name, f"it calls the MCP server {server}; add --mcp {server}")
        return hook
    variables = {"CODEX_HOME": str(setup.source), **source.variables}
    command = carry_command(
        setup, command, origin=source.file, of_repository=source.of_repository, variables=variables, has_own_shell=True
    )
    if source.variables:
        for variable, value in source.variables.items():
            command = command.replace(f"${{{variable}}}", value)
        assignments = " ".join(f"{variable}={shlex.quote(value)}" for variable, value in source.variables.items())
        command = f'export {assignments}; mkdir -p "$PLUGIN_DATA"; {command}'
    return {**hook, "command": command}


def _snake_case(event: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()


def _hash(event: str, group: Json, hook: Json) -> str:
    """Return the hash under which Codex records trust in a command hook. The hook's file does not affect the hash."""
    label = _snake_case(event)
    timeout = hook.get("timeout", 1 if label in _SHORT_EVENTS else 600)
    if isinstance(timeout, int):
        timeout = max(1, min(timeout, 3) if label in _SHORT_EVENTS else timeout)
    optional = {key: hook[key] for key in ("additionalContextLimit", "statusMessage") if hook.get(key) is not None}
    handler = {"type": "command", "command": hook.get("command"), "async": bool(hook.get("async")), "timeout": timeout}
    identity = {"event_name": label, "hooks": [handler | optional]}
    if group.get("matcher") is not None and label not in _EVENTS_WITHOUT_MATCHER:
        identity["matcher"] = group["matcher"]
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=str)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"
