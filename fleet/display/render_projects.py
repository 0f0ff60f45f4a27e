"""Shows the results of `init` and `trust` as text for people."""

from __future__ import annotations

from fleet.display.text import Renderer, setting
from fleet.wire import Json


def _proposal(document: Json) -> str:
    found = ", ".join(f"{each['name']} ({each['file']})" for each in document["toolchains"])
    indented = "".join(f"    {line}" if line.strip() else line for line in document["text"].splitlines(keepends=True))
    if document["executed"]:
        closing = f"Wrote {document['path']}. Try it with `agent_fleet doctor --project`, and then commit it."
    elif document["exists"]:
        closing = f"{document['path']} exists already, so copy into it what you want of this."
    else:
        closing = f"Nothing is written yet. To save this as {document['path']}, add --execute."
    return f"Found {found or 'no known toolchain'}.\n\n{indented}\n{closing}"


def _trust(document: Json) -> str:
    path = document["path"]
    lines = [f"{each['key']}: {setting(each['value'])}\n    {each['effect']}" for each in document["settings"]]
    if not document["trusted"]:
        closing = f"{path} is not trusted."
    elif lines:
        closing = f"{path} is trusted with these settings, until they change."
    else:
        closing = f"{path} has no setting that needs your trust."
    return "\n".join([*lines, closing])


RENDERERS: dict[str, Renderer] = {"init": _proposal, "trust": _trust}
