"""Finds the harness's files that the user's checkout has and a private workspace lacks, such as ignored ones."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from fleet.drivers.worker_setup import WorkerSetup


def missing_paths(setup: WorkerSetup, *patterns: str) -> Iterator[Path]:
    """Yield the user's paths that match a pattern in or above the worker's folder, and that its workspace lacks."""
    project = setup.project
    for folder in project.folders_down_to(setup.workspace) if project.is_private else []:
        found = (path for pattern in patterns for path in sorted(project.for_user(folder).glob(pattern)))
        yield from (path for path in found if not os.path.lexists(project.for_worker(path)))


def missing_texts(setup: WorkerSetup, *patterns: str, are_guards: bool = False) -> dict[Path, str]:
    """Return the text of each file of `missing_paths`. For a link out of the project, name the flag instead."""
    texts = {}
    for file in filter(os.path.isfile, missing_paths(setup, *patterns)):
        text = setup.read_project_file(file)
        flag = f"--read {shlex.quote(str(file.resolve()))}"
        if text is not None:
            texts[file] = text
        elif are_guards:
            setup.lose_guard(str(file), f"it is a link out of the project; add {flag}")
        else:
            setup.leave_behind(str(file), flag)
    return texts


def leave_missing_behind(setup: WorkerSetup, *patterns: str) -> None:
    """Record that the paths of `missing_paths` stay behind, and so do those that are links to what is hidden."""
    for folder in setup.project.folders_down_to(setup.workspace):
        for path in (path for pattern in patterns for path in sorted(folder.glob(pattern))):
            setup.expect_shown(path)
    if names := [str(path.relative_to(setup.project.users_root)) for path in missing_paths(setup, *patterns)]:
        setup.leave_behind(f"the uncommitted {', '.join(names)}", "the project's `copy`")
