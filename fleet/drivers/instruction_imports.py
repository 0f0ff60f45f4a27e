"""Finds the files that an instruction file imports with `@path`, and shows them to the worker."""

from __future__ import annotations

import os
import re
from pathlib import Path

from fleet.drivers.worker_setup import WorkerSetup

_IMPORT = re.compile(r"(?<!\S)@(\S+)")


def share_imports(setup: WorkerSetup, instructions: Path, depth: int = 5) -> None:
    """Show the files that an instruction file pulls in with `@path`."""
    if depth == 0 or not instructions.is_file():
        return
    is_editable = setup.is_editable(instructions)
    for name in _IMPORT.findall(instructions.read_text(errors="replace")):
        path = setup.path(name, instructions.resolve().parent)
        if is_editable:
            setup.expect_shown(path)
        elif os.path.isfile(path):
            setup.show(path)
            share_imports(setup, path, depth - 1)


def expect_imports(setup: WorkerSetup, instructions: Path) -> None:
    """Have the spawn suggest `--read` if the sandbox hides a project's instruction file or one of its imports."""
    setup.expect_shown(instructions)
    for path in imports_in(setup, setup.read_project_file(instructions) or "", instructions.parent):
        setup.expect_shown(path)


def imports_in(setup: WorkerSetup, instructions: str, folder: Path) -> list[Path]:
    """Return the existing files that the text of an instruction file in this folder pulls in with `@path`."""
    return list(filter(os.path.isfile, (setup.path(name, folder) for name in _IMPORT.findall(instructions))))
