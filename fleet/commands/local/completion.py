"""Defines the commands for shell completion. They run very often, so they import no more than they need."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.services import completion
from fleet.services.completion import Completions, CompletionScript
from fleet.services.local_context import LocalContext


@command("completion", where="here", served="people", reads=True)
def print_script(
    context: LocalContext,
    shell: Annotated[str, Arg("The shell to write the script for, which is `bash`, `zsh` or `fish`.")],
) -> CompletionScript:
    """Print a script with which your shell completes commands, flags and worker ids.

    To turn completion on, put the line from the example in your shell's start-up file.
    """
    return completion.script_for(shell)


@command("complete-word", where="here", hidden=True)
def complete_word(
    context: LocalContext, words: Annotated[list[str], Arg("The words of the command line so far.")]
) -> Completions:
    """List what the last word could become. It starts no daemon."""
    return completion.complete(context, words)
