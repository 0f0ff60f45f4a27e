"""Defines pipelines, and finds and reads their files. docs/reference/teams.md explains each key."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

import fleet.old_daemon  # noqa: F401
from fleet.accepted_work import reading_settings
from fleet.config import suggestions
from fleet.config.fields import Commands, Effort, Positive
from fleet.config.file import parse_yaml
from fleet.errors import ErrorCode, FleetError, did_you_mean, unknown
from fleet.paths import data_folder, decode_file
from fleet.roles.library import plain_name

_CHECKING_ROLES = ("tester", "reviewer", "reviewer-critical", "security-reviewer")
_MOST_STAGES = 100
_MOST_BYTES = 2**18
# The keys that have an effect on each kind of stage, besides `name`, `when` and the kind's own key.
_KEYS_BY_KIND = {
    "role": ("prompt", "harness", "model", "effort", "tier", "read_only", "stays", "checks", "optional"),
    "run": ("checks", "optional", "timeout_secs"),
    "parallel": (),
    "loop": ("stages", "optional"),
    "proof": (),
    "approval": ("stages",),
}


class Stage(BaseModel):
    """Describes one stage of a pipeline, which may contain other stages."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid", defer_build=True)

    name: Annotated[str, Field(pattern=r"^([A-Za-z0-9][A-Za-z0-9_-]{0,29})?$")] = ""
    # Exactly one of the next six fields is set, and gives the stage's kind.
    role: str | None = None
    run: str | None = None
    parallel: list[Stage] = []
    loop: Annotated[int, Field(ge=1, le=50)] | None = None
    proof: bool = False
    approval: bool = False

    stages: list[Stage] = []
    prompt: str = ""
    harness: str | None = None
    model: str | None = None
    effort: Effort | None = None
    tier: Literal["flash", "pro", "max"] | None = None
    read_only: bool = False
    # Whether the stage's worker keeps running between its turns.
    stays: bool = False
    checks: bool | None = None
    optional: bool = False
    when: Commands = []
    timeout_secs: Annotated[Positive, Field(le=3600)] = 1800

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        """Read a plain string as a stage with that role."""
        return {"role": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_and_fill_in(self) -> Stage:
        """Check that the stage is of exactly one kind, and give `name` and `checks` their defaults."""
        kinds = [kind for kind in _KEYS_BY_KIND if getattr(self, kind)]
        if len(kinds) != 1:
            raise ValueError("a stage has exactly one of role, run, parallel, loop, proof and approval")
        if bool(self.stages) != bool(self.loop) and not self.approval:
            raise ValueError("`loop` needs `stages`, and `stages` needs `loop`")
        self.name = self.name or re.sub(r"[^A-Za-z0-9]+", "-", self.role or kinds[0]).strip("-")[:30] or "stage"
        if self.checks is None:
            self.checks = bool(self.run) or plain_name(self.role or "").lower() in _CHECKING_ROLES
        return self

    def unused_keys(self) -> list[str]:
        """Return a warning for each key that is set, but means nothing for this kind of stage."""
        kind = next(kind for kind in _KEYS_BY_KIND if getattr(self, kind))
        given = self.model_dump(exclude_defaults=True, exclude={"name", "when", kind, *_KEYS_BY_KIND[kind]})
        unused = [to_camel(key) for key, value in given.items() if value]
        return [f"the stage {self.name}: `{key}` has no effect on a `{kind}` stage" for key in unused]

    def walk(self) -> Iterator[Stage]:
        """Yield this stage, and then every stage inside it."""
        yield self
        for inner in (*self.parallel, *self.stages):
            yield from inner.walk()


class Pipeline(BaseModel):
    """Describes the stages that a task goes through."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    name: str = ""
    description: str = ""
    stages: Annotated[list[Stage], Field(min_length=1)]

    def walk(self) -> Iterator[Stage]:
        """Yield every stage, with those inside loops and parallel stages, in the order of the file."""
        return (each for stage in self.stages for each in stage.walk())

    @property
    def flags(self) -> list[str]:
        """Return the flags that stages wait for. A condition with a dot names a verdict, and is not a flag."""
        return sorted({each for stage in self.walk() for each in stage.when if "." not in each})

    @model_validator(mode="after")
    def _check_names(self) -> Pipeline:
        """Check that each name stands for one worker, which never has two turns at once."""
        first_by_name: dict[str, Stage] = {}
        for number, stage in enumerate(self.walk(), 1):
            names: list[str] = []
            for branch in stage.parallel:
                names += {inner.name for inner in branch.walk() if inner.role or inner.run}
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"two stages that run at once are called {twice[0]}; give each a `name`")
            first = first_by_name.setdefault(stage.name, stage)
            if first.role != stage.role:
                roles = f"{first.role} and {stage.role}"
                raise ValueError(f"the stages called {stage.name} are one worker, but {roles} differ")
            if first.stays and stage.read_only and not first.read_only:
                raise ValueError(f"the stages called {stage.name} are one worker that stays, but only one is readOnly")
            if number > _MOST_STAGES:
                raise ValueError(f"it has over {_MOST_STAGES} stages")
        return self

    @model_validator(mode="after")
    def _check_conditions(self) -> Pipeline:
        """Check that each condition on a verdict names a stage that gives one."""
        checking = [stage.name for stage in self.walk() if stage.checks or stage.loop]
        verdicts = [f"{name}.{outcome}" for name in checking for outcome in ("passed", "failed")]
        for stage in self.walk():
            for condition in stage.when:
                if "." in condition and condition not in verdicts:
                    suggestion = did_you_mean(condition, verdicts)
                    raise ValueError(f"`when: {condition}` names no checking stage's verdict. {suggestion}")
        return self


def is_path(name: str) -> bool:
    """Return whether a pipeline is named by the path of its file."""
    return "/" in name or name.endswith((".yaml", ".yml"))


def files(config: Path, project: Path) -> dict[str, Path]:
    """Return the file of each pipeline, by name. A repository's file replaces neither the user's nor a built-in."""
    folders = (project / ".agent-fleet/pipelines", data_folder("profiles") / "pipelines", config / "pipelines")
    return {path.stem: path for folder in folders for path in sorted(folder.glob("[!.]*.y*ml"))}


def find(name: str, *, config: Path, project: Path, cwd: Path) -> Pipeline:
    """Read the pipeline that has this name, or whose file has this path."""
    if is_path(name):
        return load(cwd / name)
    known = files(config, project)
    if name not in known:
        raise unknown("pipeline", name, known)
    return load(known[name])


@reading_settings()
def load(path: Path) -> Pipeline:
    """Read a pipeline's file, which holds either the pipeline's keys or only a list of stages."""
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is not a file of at most {_MOST_BYTES:,} bytes")
        document = parse_yaml(decode_file(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise FleetError(ErrorCode.BAD_PIPELINE, f"cannot read {path}: {error}", "correct that file") from None
    keys = document if isinstance(document, dict) else {"stages": document}
    given = {key: value for key, value in keys.items() if value is not None}
    return validate(given, name=path.stem, source=str(path))


def validate(document: Any, *, name: str, source: str) -> Pipeline:
    """Return the pipeline that a document describes. `name` is its default name, and an error names `source`."""
    try:
        pipeline = Pipeline.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        message = ": ".join(filter(None, [source, where, suggestions.first_problem(error)]))
        hint = (
            suggestions.for_error(Pipeline, error) or "docs/reference/teams.md in agent-fleet's source lists the keys"
        )
        raise FleetError(ErrorCode.BAD_PIPELINE, message, hint) from None
    pipeline.name = pipeline.name or name
    return pipeline
