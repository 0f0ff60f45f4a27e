"""Decides which settings in a project's file need the user's trust, and records the values that were trusted.

The user trusts values and not a file, so the trust lapses when one of those values changes. The record is in the config
folder, which no sandbox shows, and which a temporary fleet shares.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from pathlib import Path

from fleet.config.fields import HARMLESS_MODES, split_mode
from fleet.errors import ErrorCode, FleetError
from fleet.paths import write_atomically
from fleet.projects.file import CommittedSettings, Location
from fleet.wire import Json

# Every other key needs trust, so a new key is safe by default. `shellRc` is not listed, because every shell reads it,
# including the shells that run the user's hooks.
_KEYS_WITHOUT_TRUST = ("worktree", "copy", "setup", "teardown", "integration.checks", "integration.strategy")


def by_dotted_key(given: Json) -> Json:
    """Flatten a file's settings, so that `checks` in the section `integration` becomes `integration.checks`."""
    of_landing = {f"integration.{key}": value for key, value in given.get("integration", {}).items()}
    return {key: value for key, value in given.items() if key != "integration"} | of_landing


def widening(given: Json) -> Json:
    """Return those of a file's settings that apply only after `agent_fleet trust`, by their dotted keys."""
    return {key: value for key, value in by_dotted_key(given).items() if value and _widens(key, value)}


def trusted_settings(config_folder: Path, committed: CommittedSettings) -> Json | None:
    """Return the settings that the user has trusted for a project, or None if the user has trusted none.

    Each worktree has its own record. A record that matches the current file is preferred, even if it is another
    worktree's.
    """
    by_worktree = _read(config_folder, committed.location)
    own = by_worktree.get(str(committed.location.root))
    records = list(by_worktree.values())
    if own is not None:
        records.insert(0, own)
    matching = [each for each in records if widening(each) == widening(committed.given)]
    return next(iter([*matching, *records]), None)


def save(config_folder: Path, committed: CommittedSettings) -> None:
    """Record that the user trusts these settings. This replaces any earlier record for the same worktree."""
    location = committed.location
    record = _record(config_folder, location)
    others = {root: given for root, given in _read(config_folder, location).items() if os.path.isdir(root)}
    document = {"project": str(location.identity), "worktrees": others | {str(location.root): committed.given}}
    try:
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(record, json.dumps(document, indent=2) + "\n")
    except OSError as error:
        hint = f"make {config_folder} writable, or put these settings under `projects` in your own config"
        raise FleetError(ErrorCode.CONFIG, f"cannot record your trust: {error}", hint) from error


def revoke(config_folder: Path, location: Location) -> bool:
    """Delete the record of the user's trust in a project, and return whether there was one."""
    try:
        _record(config_folder, location).unlink()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise FleetError(ErrorCode.CONFIG, f"cannot revoke your trust: {error}", "delete that file") from error
    return True


def _widens(key: str, value: object) -> bool:
    if key == "integration.defaultIntent":
        return split_mode(str(value))[0] not in HARMLESS_MODES
    is_default = (key, value) in (("integration.backend", "local"), ("integration.remote", "origin"))
    return key not in _KEYS_WITHOUT_TRUST and not is_default


def _read(config_folder: Path, location: Location) -> dict[str, Json]:
    """Return the trusted settings of each worktree. A record that is missing or damaged trusts nothing."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        worktrees = json.loads(_record(config_folder, location).read_bytes())["worktrees"]
        return {root: dict(given) for root, given in worktrees.items()}
    return {}


def _record(config_folder: Path, location: Location) -> Path:
    digest = hashlib.sha256(bytes(location.identity)).hexdigest()[:24]
    return config_folder / "trusted-projects" / f"{digest}.json"
