"""Writes the references for commands and config keys, and the Claude plugins."""

import json
import shutil

from fleet.cli import help
from fleet.cli.parser import COMMON_FLAGS
from fleet.config.keys import Config
from fleet.manifest import public_commands
from fleet.settings.load import defaults
from tests.support.isolate import CHECKOUT
from tools import plugins


def table(heading, rows):
    cells = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join("| " + " | ".join(row) + " |" for row in (heading, ["---"] * len(heading), *cells))


def commands():
    def arguments(rows):
        return table(["Argument", "Meaning"], ([f"`{name}`", about] for name, about in rows.items()))

    parts = ["# Commands", "Generated from the code. `agent-fleet` is the same program. Every command takes:"]
    parts.append(arguments(COMMON_FLAGS))
    for command in public_commands().values():
        parts += [f"## {command.cli_name}", f"`{help.usage(command)}`", command.description]
        parts += [arguments(rows)] if (rows := help.arguments(command)) else []
    return "\n\n".join(parts) + "\n"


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
