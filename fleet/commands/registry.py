"""One typed function with a docstring is a whole command: its flags, its help, and the daemon's call.

The CLI imports every command to parse a line, so command modules import what they need when they run.
"""

from __future__ import annotations

import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from fleet.commands.call import Call as Call
from fleet.paths import Home
from fleet.wire import WORKER_COMMANDS, Json

JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
COMMAND_ALIASES = {"profile": "role", "land": "reintegrate"}
REQUIRED = object()

Function = TypeVar("Function", bound=Callable[..., Any])
Around = Callable[[Json, Callable[[Json], Json]], Json]


class Arg(NamedTuple):
    """Goes in a parameter's `Annotated`. Parameters before the `*` are positional on the command line."""

    help: str
    metavar: str | None = None
    # Also offer `--NAME-file`.
    from_file: bool = False
    # Never served to an agent.
    for_people: bool = False
    short: str | None = None
    # A text whose flag may be repeated, which is the same as commas.
    joins: bool = False


class Parameter(NamedTuple):
    name: str
    # str, bool, int, float, or list for several strings. A flag that is a list may be repeated.
    kind: type
    default: Any
    positional: bool
    arg: Arg

    @property
    def key(self) -> str:
        return camel_case(self.name)

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


class Place(Protocol):
    """All that a command gets if it may run in the caller's process. Both a Call and a Client are one."""

    @property
    def home(self) -> Home: ...

    @property
    def cwd(self) -> str | None: ...

    @property
    def env(self) -> Mapping[str, str]: ...


# "here" is the caller's process. "either" is the daemon if one is running, since it is warm, and else here.
Where = Literal["daemon", "here", "either"]


class Command(NamedTuple):
    name: str
    function: Callable[..., Any]
    where: Where
    # The keys that its result may have.
    gives: list[str]
    # To which agents it is a tool: to a manager by default, with --all, to workers alone, or to none.
    served: Literal["default", "all", "workers", "people"]
    # The least that a caller in a sandbox must be. With None, no such caller may use it.
    scope: Literal["worker", "controller"] | None
    # Whether it changes nothing, and whether it may end or delete something.
    reads: bool
    destroys: bool
    # A local stand-in, for when the daemon or its database is broken.
    fallback: Callable[..., Any] | None
    # For our own use: not listed, and no part of the public contract.
    hidden: bool
    # Runs in the caller's process, with the arguments and a function that sends them: for a path of the caller's.
    around: Around | None

    @property
    def family(self) -> str:
        first = self.name.partition(" ")[0]
        return first if first != self.name or any(name.startswith(f"{first} ") for name in COMMANDS) else "workers"

    @property
    def description(self) -> str:
        import inspect

        return inspect.cleandoc(self.function.__doc__ or "")

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    @property
    def main_text(self) -> Parameter | None:
        """Return the task, message or other text that `--stdin` adds to, if the command takes one."""
        return next((parameter for parameter in self.parameters() if parameter.arg.from_file), None)

    @property
    def is_open_ended(self) -> bool:
        """Tell whether the command waits for as long as its user says."""
        return any(parameter.name in ("timeout", "follow") for parameter in self.parameters())

    def annotations(self) -> dict[str, Any]:
        """The annotation of each argument. `**options: Unpack[...]` stands for all the keys of that TypedDict."""
        # Not that of the first parameter, which may name what is not imported.
        written = dict(list(self.function.__annotations__.items())[1:-1])
        holder = types.SimpleNamespace(__annotations__=written)
        found = typing.get_type_hints(holder, self.function.__globals__, include_extras=True)
        if "options" in found:
            found |= typing.get_type_hints(typing.get_args(found.pop("options"))[0], include_extras=True)
        return found

    def parameters(self) -> list[Parameter]:
        if self.name in _PARAMETERS:
            return _PARAMETERS[self.name]
        # Not by `inspect`, whose import would be a tenth of a whole command.
        code, last_defaults = self.function.__code__, reversed(self.function.__defaults__ or ())
        positionals = code.co_varnames[: code.co_argcount]
        defaults = dict.fromkeys(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], REQUIRED)
        defaults |= dict(zip(reversed(positionals), last_defaults, strict=False)) | (self.function.__kwdefaults__ or {})
        found = []
        for name, annotation in self.annotations().items():
            hint, arg = typing.get_args(annotation)[:2]
            kind = typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
            default = defaults.get(name, False if kind is bool else None)
            found.append(Parameter(name, typing.get_origin(kind) or kind, default, name in positionals, arg))
        return _PARAMETERS.setdefault(self.name, found)


COMMANDS: dict[str, Command] = {}
_PARAMETERS: dict[str, list[Parameter]] = {}


def command(
    name: str,
    *,
    where: Where = "daemon",
    gives: str = "",
    served: Literal["default", "all", "workers", "people"] = "all",
    scope: Literal["worker", "controller"] | None = None,
    reads: bool = False,
    destroys: bool = False,
    fallback: Callable[..., Any] | None = None,
    hidden: bool = False,
    around: Around | None = None,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        COMMANDS[name] = Command(
            name, function, where, gives.split(), served, scope, reads, destroys, fallback, hidden, around
        )
        WORKER_COMMANDS.extend([name] if scope and where != "here" and not hidden else [])
        return function

    return register


def public_commands() -> dict[str, Command]:
    return {name: each for name, each in COMMANDS.items() if not each.hidden}


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)
