"""Reads the commands in a page's console blocks, and writes them back with new output."""

import re
from dataclasses import dataclass

_BLOCK = re.compile(r"^```console\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
_ERROR = re.compile(r'^(error: |\{"error": )', re.MULTILINE)
SHOW_STATUS = "echo $?"


@dataclass
class Command:
    """Holds a command of a page, its output, and the exit status that the page implies."""

    line: str
    output: str
    status: int


def read(text):
    """Return the commands of all the console blocks of a page, in order."""
    return [command for block in _BLOCK.findall(text) for command in _commands_of(block)]


def write(text, commands):
    """Return the page with these commands and their output in place of its own."""
    remaining = iter(commands)

    def rewrite(block):
        replacements = [next(remaining) for _ in _commands_of(block[1])]
        return "```console\n" + "".join(f"$ {each.line}\n{each.output}" for each in replacements) + "```"

    return _BLOCK.sub(rewrite, text)


def _commands_of(block):
    before, *parts = _COMMAND.split(block)
    if before:
        raise ValueError(f"a console block must start with `$ ` and a command, but this one starts with: {before}")
    commands = []
    for line, output in zip(parts[::2], parts[1::2], strict=True):
        if line == SHOW_STATUS:
            if not commands or not output.strip().isdigit():
                raise ValueError(f"`{SHOW_STATUS}` needs a command before it, and the expected status after it")
            commands[-1].status = int(output)
        commands.append(Command(line, output, status=1 if _ERROR.search(output) else 0))
    return commands
