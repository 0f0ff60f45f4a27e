"""Prints docs/commands.md."""

from fleet.cli import help
from fleet.cli.parser import COMMON_FLAGS
from fleet.commands import public_commands


def table(rows):
    return "\n".join(
        ["| Argument | Meaning |", "|---|---|", *(f"| `{name}` | {about} |" for name, about in rows.items())]
    )


def page():
    parts = ["# Commands", "Generated from the code. `agent-fleet` is the same program. Every command takes:"]
    parts.append(table(COMMON_FLAGS))
    for command in public_commands().values():
        parts += [f"## {command.name}", f"`{help.usage(command)}`", command.description]
        if arguments := help.arguments(command):
            parts.append(table(arguments))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
