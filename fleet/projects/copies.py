"""Finds the `copy` patterns of a project's file that would put a hidden file into a private workspace."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from fleet.config import keys
from fleet.credentials.project_files import cleaned_in_workspace
from fleet.errors import FleetError
from fleet.paths import expand
from fleet.sandbox.profiles import Profiles


def patterns_with_hidden_files(
    patterns: list[str], root: Path, *, config: keys.Config, config_folder: Path, home: Path
) -> list[str]:
    """Return the `copy` patterns that match a file which the sandbox would hide in the user's own checkout."""
    if not patterns:
        return []
    hidden = [*_hidden_by_profiles(config, config_folder, home), *cleaned_in_workspace(root, root)]
    hidden_here = [path for path in hidden if path.is_relative_to(root)]
    if not hidden_here:
        return []

    def reveals(pattern: str) -> bool:
        # A pattern is also copied as a plain name, such as `app/[id]`.
        matched = (Path(os.path.realpath(path)) for path in (root / pattern, *root.glob(pattern)))
        return any(path.is_relative_to(each) or each.is_relative_to(path) for path in matched for each in hidden_here)

    return list(filter(reveals, patterns))


def _hidden_by_profiles(config: keys.Config, config_folder: Path, home: Path) -> list[Path]:
    profiles = Profiles(config_folder, config.permission_profiles, config_folder)
    written = set()
    for name in profiles.names:
        with contextlib.suppress(FleetError):  # No worker can have a profile that is broken.
            written |= set(profiles.get(name).inaccessible_paths)
    return [Path(os.path.realpath(path)) for path in expand(written, home)]
