"""Defines a command. One typed function with a docstring gives its flags, its help, its MCP tool and its result.

Front ends read the generated manifest, and import a command's module only to run it. After changing a command, run
`python -m tools.generate`. A new command also needs an example in fleet/cli/examples.py, and a place in
fleet/cli/help_groups.py.
"""

from __future__ import annotations

import importlib
import types
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fleet.manifest.model import Arg as Arg
from fleet.manifest.model import Command
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.manifest.model import Need, Prints, Scope, Served, Where

Function = TypeVar("Function", bound=Callable[..., Any])
Around = Callable[[Json, Callable[[Json], Json]], Json]


class Definition(NamedTuple):
    """Holds a command's function, and the traits that its decorator gave it."""

    function: Callable[..., Any]
    traits: dict[str, Any]


DEFINITIONS: dict[str, Definition] = {}


def command(
    name: str,
    *,
    where: Where = "daemon",
    served: Served = "all",
    scope: Scope | None = None,
    reads: bool = False,
    destroys: bool = False,
    hidden: bool = False,
    needs: tuple[Need, ...] = (),
    prints: Prints = "text",
    timeout_stops: bool = False,
    fallback: Callable[..., Any] | None = None,
    around: Around | None = None,
    on_refusal: str | None = None,
    advice: str = "",
) -> Callable[[Function], Function]:
    """Register a function as a command.

    `scope` is the narrowest scope that a worker needs for the command. With None, no worker may use it. `reads`
    says that it changes nothing, and `destroys` that it may end or delete something. A `hidden` command is for our
    own use, and is not listed. `fallback` runs in the caller's process when the daemon or its database is broken.
    `around` runs in the caller's process too, with the arguments and a function that sends them to the daemon.
    `timeout_stops` says that its timeout stops the work, and not only the wait for it.
    `on_refusal` names a hidden command that a front end calls when it refuses a worker's arguments itself. That
    command takes the error's message as `problem`, and returns a `hint` to add to the error.
    `advice` is for a model. It follows the docstring's first line in the MCP tool, and is never shown in the help.
    """
    traits = {
        "where": where,
        "served": served,
        "scope": scope,
        "reads": reads,
        "destroys": destroys,
        "hidden": hidden,
        "needs": needs,
        "prints": prints,
        "timeout_stops": timeout_stops,
        "fallback": fallback,
        "around": around,
        "on_refusal": on_refusal,
        "advice": advice,
    }

    def register(function: Function) -> Function:
        if name in DEFINITIONS:
            raise ValueError(f"{DEFINITIONS[name].function.__module__} already defines the command {name!r}")
        DEFINITIONS[name] = Definition(function, traits)
        return function

    return register


def function_of(command: Command) -> Callable[..., Any]:
    """Import a command's module, and return its function."""
    importlib.import_module(command.module)
    return DEFINITIONS[command.name].function


def argument_annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the annotation of each argument of a command. `**options: Unpack[...]` stands for all of its keys."""
    not_arguments = (function.__code__.co_varnames[0], "return")  # The first parameter takes the call.
    written = {name: annotation for name, annotation in function.__annotations__.items() if name not in not_arguments}
    holder = types.SimpleNamespace(__annotations__=written)
    found = typing.get_type_hints(holder, function.__globals__, include_extras=True)
    if "options" in found:
        found |= typing.get_type_hints(typing.get_args(found.pop("options"))[0], include_extras=True)
    return found


def result_json(result: Any) -> Json | None:
    """Return a command's result as JSON. A command that only passes on the daemon's answer returns JSON itself."""
    return result if result is None or isinstance(result, dict) else result.to_json()
