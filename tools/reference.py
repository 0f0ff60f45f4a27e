"""Writes the references for commands and config keys, and the Claude plugins."""

import json
import shutil

from fleet.cli import help
from fleet.config.keys import Config
from fleet.settings.load import defaults
from tests.support.isolate import CHECKOUT
from tools import plugins


def table(heading, rows):
    cells = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join("| " + " | ".join(row) + " |" for row in (heading, ["---"] * len(heading), *cells))


COMMANDS_INTRODUCTION = """# Commands

This page lists every command, with its examples and flags. `agent_fleet COMMAND --help` prints the same text, and
`agent-fleet` is another name for the same program. The page is generated from the code, so do not edit it."""


def commands():
    """Return the reference page of the commands."""
    groups = help.command_groups()
    index = ([heading, ", ".join(map(_link, members))] for heading, members in groups.items())
    parts = [COMMANDS_INTRODUCTION, table(["What you want to do", "Commands"], index)]
    parts.append(_arguments("Flags of every command", help.COMMON_FLAGS))
    for members in groups.values():
        parts += map(_command, members)
    return "\n\n".join(parts) + "\n"


def _link(command):
    return f"[`{command.cli_name}`](#{command.cli_name.replace(' ', '-')})"


def _command(command):
    # The manual's test runs each `sh` block, and these examples name workers and tasks that it does not have.
    examples = "\n".join(["```shell", *help.examples(command), "```"])
    parts = [f"## {command.cli_name}", f"`{help.usage(command)}`", command.description, examples]
    parts += [_arguments(heading, rows) for heading, rows in help.argument_groups(command).items()]
    return "\n\n".join(parts)


def _arguments(heading, rows):
    return table([heading, "Meaning"], ([f"`{name}`", about] for name, about in rows.items()))


def config_keys():
    schema = Config.model_json_schema()

    def kind(node):
        if "anyOf" in node:
            return " or ".join(kind(each) for each in node["anyOf"] if each.get("type") != "null")
        named = {"array": "list", "object": "map", "string": "text"}.get(node.get("type"), node.get("type", "any"))
        return ", ".join(filter(None, node["enum"])) if "enum" in node else named

    def rows(node, key, value):
        inner = node.get("additionalProperties") or next(iter(node.get("patternProperties", {}).values()), None)
        if "$ref" in node:
            yield from rows(schema["$defs"][node["$ref"].rpartition("/")[2]], key, value)
        elif "properties" in node:
            for name, each in node["properties"].items():
                yield from rows(each, f"{key}.{name}".lstrip("."), (value or {}).get(name, each.get("default")))
        elif isinstance(inner, dict) and "$ref" in inner:
            yield from rows(inner, f"{key}.*", None)
        else:
            shown = "" if value in (None, "", [], {}) else json.dumps(value)
            yield f"`{key}`", kind(node), "see `config`" if len(shown) > 60 else shown and f"`{shown}`"

    listed = table(["Key", "Value", "Default"], rows(schema, "", defaults().model_dump(by_alias=True, warnings=False)))
    about = "Generated from the code. [Configuration](configuration.md) says what they mean."
    return f"# Config keys\n\n{about}\n\n{listed}\n"


def files():
    return {"docs/reference/commands.md": commands(), "docs/reference/config-keys.md": config_keys(), **plugins.files()}


if __name__ == "__main__":
    shutil.rmtree(CHECKOUT / "plugins", ignore_errors=True)
    for name, text in files().items():
        (CHECKOUT / name).parent.mkdir(parents=True, exist_ok=True)
        (CHECKOUT / name).write_text(text)
