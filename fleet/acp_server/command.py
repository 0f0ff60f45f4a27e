"""Defines the command `acp`."""

from __future__ import annotations

import os
import stat
from typing import Unpack

from fleet.client import Client
from fleet.commands.registry import command
from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import SpawnFlags, to_spawn_options, wants_worktree
from fleet.manifest import COMMANDS


@command("acp", where="here", served="people")
def acp(client: Client, **options: Unpack[SpawnFlags]) -> None:
    """Serve the Agent Client Protocol on standard input and output, for an editor such as Zed.

    Each of the editor's sessions is one worker, which starts in the editor's folder with these flags. The workers stop
    when the editor disconnects, and loading a session resumes its conversation.
    """
    if options.get("id") or options.get("fresh"):
        hint = "leave the flag out. To go on with a worker, open its session in the editor"
        raise FleetError(ErrorCode.USAGE, "--id and --fresh don't go with `acp`, whose sessions are new workers", hint)
    to_spawn_options(options)
    wants_worktree(options)
    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        hint = "name this command in your editor's settings. To talk to a worker yourself, use `agent_fleet spawn`"
        raise FleetError(
            ErrorCode.USAGE, "`acp` must be started by an editor, with pipes as its input and output", hint
        )
    given = dict(options)
    flags = {each.key: given[each.name] for each in COMMANDS["spawn"].parameters if each.name in given}
    from fleet.acp_server.agent import serve_until_closed  # The protocol's package is slow to import.

    serve_until_closed(client, flags)
