"""Writes the Python library's method for each command, in a blocking form and in one to await."""

import types
import typing

from fleet.commands.registry import function_of
from fleet.manifest import public_commands
from fleet.manifest.model import REQUIRED

PATH = "fleet/library/generated.py"
# These take over the terminal or the process, or only print a text for a shell or an editor.
ONLY_ON_THE_COMMAND_LINE = (
    "acp",
    "call",
    "completion",
    "config schema",
    "mcp stdio",
    "open",
    "queue",
    "shell",
    "top",
    "web",
)
# These flags change only how a result is printed, or need the process for themselves.
LEFT_OUT_FLAGS = {
    "run": ("ephemeral",),
    "logs": ("follow",),
    "events": ("follow",),
    "list": ("finished",),
    "status": ("verbose",),
    "report": ("markdown",),
}
RETURN_HANDLES = ("spawn", "fork")
# A handle has these commands. It has its own form of the two whose names start with an underscore.
HANDLE_METHODS = "ask send _wait _status logs diff land undo sync checkout fork grant interrupt hibernate stop".split()  # noqa: SIM905
PATH_PARAMETERS = ("cwd", "folder", "output", "path")
HEADER = '''"""Defines the library's methods. `python -m tools.generate` writes this file, so do not edit it."""

# ruff: noqa: E501
# fmt: off
from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from os import PathLike
from typing import Any, Generic, TypeVar

{imports}
from fleet.library.session import Schema, Session

Handle = TypeVar("Handle")
Json = dict[str, Any]


class _Commands(ABC, Generic[Handle]):
    _session: Session

    @abstractmethod
    def _handle(self, worker_id: str) -> Handle:
        """Return the handle for a worker."""
'''


def commands():
    """Return the commands that the library has, by the names of their methods."""
    return {
        command.cli_name.replace(" ", "_"): command
        for command in public_commands().values()
        if command.served != "workers" and command.name not in ONLY_ON_THE_COMMAND_LINE
    }


def result_model(command):
    """Return the class of a command's result, which is `dict` if the command has no model."""
    function = function_of(command)
    model = eval(function.__annotations__["return"], function.__globals__)
    if isinstance(model, types.UnionType):
        model = typing.get_args(model)[0]
    return model if hasattr(model, "model_validate") else dict


def source():
    """Return the text of the generated module."""
    served = commands()
    modules = sorted({result_model(command).__module__ for command in served.values()} - {"builtins"})
    text = HEADER.format(imports="\n".join(f"import {module}" for module in modules))
    for prefix in ("", "Async"):
        text += f'\n\nclass {prefix}FleetCommands(_Commands[Handle]):\n    """Has a method for each command."""\n'
        text += "".join(
            _method(name, command, is_async=bool(prefix), is_bound=False) for name, command in served.items()
        )
        text += f'\n\nclass {prefix}WorkerCommands(_Commands[Handle]):\n    """Has one worker\'s commands."""\n'
        text += "\n    id: str\n"
        text += "".join(
            _method(name, served[name.lstrip("_")], is_async=bool(prefix), is_bound=True) for name in HANDLE_METHODS
        )
    return text


def _method(name, command, *, is_async, is_bound):
    """Return one method. A bound one is a handle's, and gives the handle's id as the command's first argument."""
    left_out = (*LEFT_OUT_FLAGS.get(command.name, ()), *(("all",) if is_bound and name == "stop" else ()))
    parameters = [each for each in command.parameters if each.name not in left_out]
    values = [f"{parameters.pop(0).name!r}: self.id"] if is_bound else []
    values += [f"{each.name!r}: {each.name}" for each in parameters]
    positional, keywords = (
        [_declared(each) for each in parameters if each.positional is kind] for kind in (True, False)
    )
    signature = ", ".join(["self", *positional, *(["*", *keywords] if keywords else [])])
    model = result_model(command)
    result = "Json" if model is dict else f"{model.__module__}.{model.__name__}"
    caller = "await self._session.call_async" if is_async else "self._session.call"
    call = f"{caller}({command.name!r}, {result}, {{{', '.join(values)}}})"
    if command.name in RETURN_HANDLES:
        result, call = "Handle", f"self._handle(({call}).worker.id)"
    lines = [
        f"{'async ' if is_async else ''}def {name}({signature}) -> {result}:",
        f'    """{command.summary}"""',
        f"    return {call}",
    ]
    return "\n" + "".join(f"    {line}\n" for line in lines)


def _declared(parameter):
    if parameter.name == "output_schema":
        annotation = "Schema"
    elif parameter.kind is list:
        annotation = "Sequence[str | PathLike[str]]" if parameter.arg.metavar in ("PATH", "FILE") else "Sequence[str]"
    else:
        annotation = "str | PathLike[str]" if parameter.name in PATH_PARAMETERS else parameter.kind.__name__
    if parameter.default is REQUIRED:
        return f"{parameter.name}: {annotation}"
    return f"{parameter.name}: {annotation}{' | None' if parameter.default is None else ''} = {parameter.default!r}"


if __name__ == "__main__":
    generated = source()
    with open(PATH, "w") as file:
        file.write(generated)
