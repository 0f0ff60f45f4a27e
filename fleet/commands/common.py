"""Defines the arguments that several commands share."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg

WorkerId = Annotated[str, Arg("The id of the worker.")]
Attach = Annotated[
    list[str] | None,
    Arg(
        "Send these files too. The model sees an image.",
        "FILE",
        details="The worker gets a copy of each file. One message may have 20 files, with 10 MiB in all.",
    ),
]
Timeout = Annotated[
    float | None,
    Arg("Stop waiting after this many seconds.", "SECONDS", details="Only the wait ends, and any work goes on."),
]
OutputSchema = Annotated[
    str | None,
    Arg(
        "Have the reply fit this JSON Schema, given as a file or as JSON.",
        "FILE",
        details="A wrong reply is sent back once. The command prints only the JSON, which `--json` has as `output`.",
    ),
]
