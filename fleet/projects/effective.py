"""Combines the trusted parts of a project's settings file with the user's own config entries for that project."""

from __future__ import annotations

import functools
import json
from pathlib import Path

from fleet.config import keys
from fleet.errors import FleetError
from fleet.projects import copies, trust
from fleet.projects import file as project_file
from fleet.projects.file import CommittedSettings
from fleet.sandbox.grants import GrantRequest
from fleet.settings.project_entries import entries_for
from fleet.wire import Json

_TRUST_HINT = "read that file, and run `agent_fleet trust` for the next spawn or landing"
_MOST_SHOWN_CHARACTERS = 80


class ProjectSettings:
    """Holds the project settings that apply in one of the user's folders.

    The user's own config overrides the project's file, except that grants, checks and copies add up. If `needs_file` is
    false, a file with a mistake is skipped instead of raising an error. `branch` is the branch on which a private
    workspace's work will land.
    """

    def __init__(
        self,
        folder: Path,
        config: keys.Config,
        config_folder: Path,
        home: Path,
        *,
        branch: str | None = None,
        needs_file: bool = True,
    ) -> None:
        self._folder = folder
        self._config = config
        self._config_folder = config_folder
        self._home = home
        self._entries = entries_for(folder, config.projects, home)
        self.file: CommittedSettings | None = None
        # This is the error for which the project's file was skipped, if it was skipped.
        self.file_error: FleetError | None = None
        try:
            self.file = project_file.read(folder, home, branch=branch)
        except FleetError as error:
            if needs_file:
                raise
            self.file_error = error
        self._given = self.file.given if self.file else {}
        self._trusted = trust.trusted_settings(config_folder, self.file) if self.file else None
        widening = trust.widening(self._given)
        # These settings of the file do not apply until the user runs `agent_fleet trust`. Their keys are dotted.
        self.withheld: Json = {} if widening == trust.widening(self._trusted or {}) else widening

    @property
    def grant_requests(self) -> list[GrantRequest]:
        """Return what the file and the config's entries add to a permission profile."""
        of_config = [GrantRequest(each.given, each.folder, f"projects.{each.key}.") for each in self._entries]
        if self.file is None:
            return of_config
        return [GrantRequest(self._of_file, self.file.location.root, f"{self.file.path}: "), *of_config]

    @property
    def integration(self) -> keys.Integration:
        """Return how work is checked and landed."""
        committed, own = self._of_file.integration, self._of_config.integration
        overrides = {key: getattr(own, key) for key in own.model_fields_set}
        checks = list(dict.fromkeys([*committed.checks, *own.checks]))
        return committed.model_copy(update={**overrides, "checks": checks})

    def merged(self, *, is_sandboxed: bool = True) -> keys.Project:
        """Return all the settings but the grants. This may search the project, so the daemon calls it in a thread."""
        committed, own = self._of_file, self._of_config
        values = {key: getattr(each, key) for each in (committed, own) for key in each.model_fields_set}
        allowed_copies = [pattern for pattern in committed.copy_files if pattern not in self._withheld_copies]
        values["copy_files"] = list(dict.fromkeys([*allowed_copies, *own.copy_files]))
        values["integration"] = self.integration
        if not is_sandboxed and self._has_untrusted_setup:
            del values["setup"]
        return keys.Project().model_copy(update=values)

    def warnings(self, *, is_sandboxed: bool = True) -> list[str]:
        """Return a warning for each part of the project's file that has no effect on a new worker."""
        warnings = project_file.unread_files(self._folder, self._home)
        if self.file is None:
            return warnings
        warnings += [*self.file.warnings, *self._untrusted(self.withheld)]
        if self._withheld_copies:
            patterns = ", ".join(self._withheld_copies)
            warnings.append(f"{self.file.path}: {patterns} is not copied, since it has hidden content; {_TRUST_HINT}")
        if not is_sandboxed and self._has_untrusted_setup:
            warnings.append(f"{self.file.path}: setup was not run, since this worker has no sandbox; {_TRUST_HINT}")
        return warnings

    def landing_warnings(self) -> list[str]:
        """Return a warning if a landing ignores some of the file's settings because the user has not trusted them."""
        return self._untrusted({key: value for key, value in self.withheld.items() if key.startswith("integration.")})

    @functools.cached_property
    def _of_file(self) -> keys.ProjectFile:
        given = {key: value for key, value in self._given.items() if key not in self.withheld}
        integration = given.get("integration", {}).items()
        given["integration"] = {key: value for key, value in integration if f"integration.{key}" not in self.withheld}
        return keys.ProjectFile.model_validate(given)

    @functools.cached_property
    def _of_config(self) -> keys.Project:
        """Return the user's own settings, with each key from the innermost entry that sets it."""
        innermost = {key: getattr(each.given, key) for each in self._entries for key in each.given.model_fields_set}
        return keys.Project().model_copy(update=innermost)

    @functools.cached_property
    def _withheld_copies(self) -> list[str]:
        if self.file is None:
            return []
        allowed = [*(self._trusted or {}).get("copy", []), *self._of_config.copy_files]
        untrusted = [pattern for pattern in self._of_file.copy_files if pattern not in allowed]
        root = self.file.location.root
        return copies.patterns_with_hidden_files(
            untrusted, root, config=self._config, config_folder=self._config_folder, home=self._home
        )

    @property
    def _has_untrusted_setup(self) -> bool:
        is_the_files = bool(self._of_file.setup) and "setup" not in self._of_config.model_fields_set
        return is_the_files and self._of_file.setup != (self._trusted or {}).get("setup")

    def _untrusted(self, settings: Json) -> list[str]:
        if not settings or self.file is None:
            return []
        listed = "; ".join(f"{key}: {_shortened(value)}" for key, value in settings.items())
        reason = "you have not trusted them" if self._trusted is None else "they have changed since you trusted them"
        return [f"{self.file.path}: some settings do not apply, because {reason} ({listed}); {_TRUST_HINT}"]


def _shortened(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MOST_SHOWN_CHARACTERS else f"{text[:_MOST_SHOWN_CHARACTERS]}..."
