"""Describes a command and its arguments, so that a front end can offer it without importing its code."""

from __future__ import annotations

from fleet.quick_typing import TYPE_CHECKING, Any, NamedTuple

PROGRAM = "agent_fleet"
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
# This stands in for the default of a required parameter.
REQUIRED = object()

if TYPE_CHECKING:
    from typing import Literal

    # "here" is the caller's process. "either" is the daemon if one is running, since it is warm, and otherwise here.
    Where = Literal["daemon", "here", "either"]
    # Which agents get a command as a tool: managers by default, managers with --all, only workers, or none.
    Served = Literal["default", "all", "workers", "people"]
    Scope = Literal["worker", "controller"]
    # How the command line prints a result: as text that is safe for a terminal, as text that a pipe gets unchanged
    # because it is a worker's reply or a file's content, or as JSON even without --json.
    Prints = Literal["text", "verbatim", "json"]
    # What is done for a request before its command runs:
    # - saved_settings: wait while a settings file may be half saved.
    # - environment: remember where the caller's config and programs are, for work that outlives the request.
    # - manager_process: record the caller's harness process, so that its workers are orphans when that ends.
    # - declared_workers: start the workers that the config declares.
    # - process_list: send the caller's list of processes, if the daemon cannot see them.
    Need = Literal["saved_settings", "environment", "manager_process", "declared_workers", "process_list"]

# A command's name is fixed by its MCP tool, roles and the wire. These commands have another name on the command line.
CLI_NAMES = {"reintegrate": "land"}


class Arg(NamedTuple):
    """Describes a parameter, in its `Annotated` type. Parameters before the `*` are positional on the command line."""

    help: str
    metavar: str | None = None
    # Whether the command line also offers `--NAME-file`.
    from_file: bool = False
    # Whether it is left out of agents' tools.
    for_people: bool = False
    short: str | None = None
    # Whether repeating the flag is the same as joining its values with commas.
    joins: bool = False
    # Whether its values must come after `--`, so that none of them is taken for a flag of ours.
    after_dashes: bool = False
    # These sentences follow `help` on the command line. Tools leave them out, because a model pays for each word.
    details: str = ""

    @property
    def full_help(self) -> str:
        """Return the whole explanation, as a person gets it."""
        return f"{self.help} {self.details}".strip()


class Parameter(NamedTuple):
    """Describes one argument of a command."""

    name: str
    # This is str, bool, int, float, or list for several strings. A flag that is a list may be repeated.
    kind: type
    default: Any
    positional: bool
    arg: Arg

    @property
    def key(self) -> str:
        """Return the parameter's name in JSON, which is in camelCase."""
        first, *rest = self.name.split("_")
        return first + "".join(word.title() for word in rest)

    @property
    def flag(self) -> str:
        """Return the parameter's flag on the command line."""
        return "--" + self.name.replace("_", "-")

    @property
    def metavar(self) -> str:
        """Return the word that stands for the parameter's value in the help and in error messages."""
        return self.arg.metavar or self.name.upper()


class Command(NamedTuple):
    """Describes one command. `fleet.commands.registry.command` explains the traits."""

    name: str
    family: str
    # The module that defines its function.
    module: str
    description: str
    parameters: tuple[Parameter, ...]
    # The JSON type of each key that its result may have.
    result: dict[str, str | list[str]]
    where: Where = "daemon"
    served: Served = "all"
    scope: Scope | None = None
    reads: bool = False
    destroys: bool = False
    hidden: bool = False
    needs: tuple[Need, ...] = ()
    prints: Prints = "text"
    timeout_stops: bool = False
    # Each of these names a function, as "module:name".
    fallback: str | None = None
    around: str | None = None
    # This names a command.
    on_refusal: str | None = None
    advice: str = ""

    @property
    def cli_name(self) -> str:
        """Return the name under which the help, the reference and error messages show the command."""
        return CLI_NAMES.get(self.name, self.name)

    @property
    def summary(self) -> str:
        """Return the first line of the command's description."""
        return self.description.partition("\n")[0]

    @property
    def tool_description(self) -> str:
        """Return what a model is told about the command: its summary, and any advice that is only for models."""
        return f"{self.summary} {self.advice}".strip()

    @property
    def main_text(self) -> Parameter | None:
        """Return the task, message or other text that `--stdin` adds to, if the command takes one."""
        if self.name == "acp":  # Its standard input carries a protocol.
            return None
        return next((parameter for parameter in self.parameters if parameter.arg.from_file), None)

    @property
    def can_wait_again(self) -> bool:
        """Return whether the command has a timeout that ends only the wait, so that a caller may repeat the call."""
        return not self.timeout_stops and any(parameter.name == "timeout" for parameter in self.parameters)

    @property
    def is_open_ended(self) -> bool:
        """Return whether the command waits for as long as its user says."""
        return any(parameter.name in ("timeout", "follow") for parameter in self.parameters)
