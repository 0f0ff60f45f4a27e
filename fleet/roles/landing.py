"""Reads what a role says about finishing and landing its work. docs/reference/workspaces.md explains each key."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from fleet.config import suggestions
from fleet.config.fields import Mode, Positive
from fleet.errors import ErrorCode, FleetError
from fleet.roles.model import Role

_CLIPPY = "cargo clippy --workspace --all-targets -- -D warnings"


class _Part(BaseModel):
    """Serves as the base of each section of the rules. An unknown key is an error."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid", defer_build=True)


class Completion(_Part):
    """Describes the files that must exist, and the command that must pass, before the work counts as complete."""

    files: list[str] = []
    command: str | None = None
    exit_status: int = 0


class Gate(_Part):
    """Requires the work to have had a dry run before it lands."""

    require_clean: bool = True
    stage: Literal["before_reintegration", "before_complete"] = "before_reintegration"
    on_missing: Literal["block", "warn"] = "block"


class Reintegration(_Part):
    """Says how the work is landed, and which landing modes the worker may ask for."""

    mode: Mode | None = None
    allowed_modes: list[Mode] | None = None
    push_tags: bool = False
    auto_rebase_retry_limit: Annotated[int, Field(ge=0, le=20)] = 2
    dry_run_gate: Gate | None = None


class Checks(_Part):
    """Describes the commands that test the work before it lands."""

    # A landing always rebases the work, so True and False have no effect. A text is a command to run.
    rebase_check: bool | str = True
    test_command: str | None = None
    check_command: str | None = None
    # True runs Rust's linter with every warning as an error, and a text is the command to run instead.
    clippy: bool | str = False
    abort_on_failure: bool = True
    timeout_secs: Annotated[Positive, Field(le=3600)] = 1800

    @property
    def commands(self) -> list[str]:
        """Return the check commands that are set, in the order in which they run."""
        clippy = _CLIPPY if self.clippy is True else self.clippy
        given = (self.rebase_check, self.check_command, clippy, self.test_command)
        return [command for command in given if isinstance(command, str) and command.strip()]


class Rules(_Part):
    """Describes all of a role's rules for completing and landing its work."""

    completion: Completion
    reintegration: Reintegration
    reintegration_checks: Checks


def rules(role: Role) -> Rules:
    """Validate a role's landing rules. An unknown key is an error, since it may have been meant to hold work back."""
    completion = {"command": role.completion} if isinstance(role.completion, str) else role.completion or {}
    given = {"completion": completion, **role.model_dump(include={"reintegration", "reintegration_checks"})}
    try:
        return Rules.model_validate(given)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        message = f"{role.source or role.name}: {key}: {suggestions.first_problem(error)}"
        hint = (
            suggestions.for_error(Rules, error) or "docs/reference/workspaces.md in agent-fleet's source lists the keys"
        )
        raise FleetError(ErrorCode.BAD_ROLE, message, hint) from None


def warnings_of(role: Role) -> list[str]:
    """Return a warning if a role's landing rules have a mistake. The role can still do work that is not landed."""
    if role.completion or role.reintegration or role.reintegration_checks:
        try:
            rules(role)
        except FleetError as error:
            return [f"its work cannot be landed: {error.message}; {error.hint}"]
    return []
