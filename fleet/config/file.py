"""Finds, reads, checks and rewrites the config file."""

from __future__ import annotations

import fnmatch
import functools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from fleet.config import suggestions, yaml_editor
from fleet.config.keys import Config, Section
from fleet.config.syntax import parse_json, shipped
from fleet.config.yaml_reader import YamlSyntaxError, load_yaml
from fleet.errors import ErrorCode, FleetError
from fleet.paths import decode_file, user_home, write_atomically
from fleet.wire import Json

FILE_NAMES = ("config.yaml", "config.yml", "config.json")
# The keys of a permission profile whose defaults may give more rights than the user meant.
RESTRICTING_PROFILE_KEYS = (
    *("extends", "workspace", "git", "network", "allowRegistries", "inaccessiblePaths", "piTools"),
    *("limits.*", "systemdProperties.*"),
)
# The keys of the whole config whose defaults may give more rights than the user meant.
_RESTRICTING_KEYS = (
    *(f"permissionProfiles.*.{key}" for key in RESTRICTING_PROFILE_KEYS),
    *("roles.*.permissionProfile", "workers.*.permissionProfile", "workers.*.role", "limits.*.*", "controllers.*"),
    *("projects.*.worktree", "projects.*.integration.checks", "projects.*.integration.defaultIntent"),
    "dailyBudget.*",
)


class ConfigFile(NamedTuple):
    """Describes the config file in use, which need not exist."""

    path: Path
    # Whether it is Agent Intercom Orchestrator's file, which is read while we have none, and is never written.
    borrowed: bool = False


def own_file(folder: Path) -> Path:
    """Return our config file in this folder, or the path for a new one."""
    found = [folder / name for name in FILE_NAMES if (folder / name).exists()]
    if len(found) > 1:
        raise FleetError(ErrorCode.CONFIG, f"there are two config files: {found[0]} and {found[1]}", "keep one of them")
    return found[0] if found else folder / FILE_NAMES[0]


def find(folder: Path, env: Mapping[str, str]) -> ConfigFile:
    """Return our config file or, if there is none, that of Agent Intercom Orchestrator."""
    own = own_file(folder)
    if own.exists():
        return ConfigFile(own)
    location = shipped("harnesses", "shared/orchestrator")
    theirs = Path(env.get(location["variable"]) or user_home(env) / location["folder"], location["file"])
    return ConfigFile(theirs, borrowed=True) if theirs.exists() else ConfigFile(own)


def borrowed_folder_variable() -> str:
    """Return the name of the variable that moves the folder in which `find` looks for a borrowed config."""
    return str(shipped("harnesses", "shared/orchestrator")["variable"])


def read(path: Path) -> Json:
    """Parse a YAML or JSON settings file, without checking its keys. A missing file gives no keys."""
    try:
        return parse(path, path.read_bytes())
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise FleetError(ErrorCode.CONFIG, f"cannot read {path}: {error}", "correct that file") from error


def parse(path: Path, content: bytes) -> Json:
    """Parse the content of a settings file, as JSON or as YAML according to its name."""
    try:
        text = decode_file(content)
        if path.suffix != ".json":
            document = parse_yaml(text)
        else:
            document = parse_json(text, refuse_repeats=True) if _has_content(text) else None
    except ValueError as error:
        raise FleetError(ErrorCode.CONFIG, f"cannot read {path}: {error}", "correct that file") from error
    if not isinstance(document, dict | None):
        raise FleetError(
            ErrorCode.CONFIG, f"cannot read {path}: expected keys and values at the top", "correct that file"
        )
    return {} if document is None else document


def check(document: Json, file: ConfigFile, form: type[Section] = Config) -> tuple[Json, list[str]]:
    """Validate a document, and return it without its nulls, together with any warnings.

    An unknown key is an error. In a borrowed file, it is left out with a warning instead.
    """
    plain = _without_nulls(document)
    warnings = []
    if isinstance(plain.get("profiles"), list):
        plain["inlineRoles"] = [*plain.get("inlineRoles", []), *plain.pop("profiles")]
    if document.get("hibernateAfterMinutes", 1) is None:  # This is the one null that means something: never.
        plain["hibernateAfterMinutes"] = None
    try:
        form.model_validate(plain)
    except ValidationError as error:
        # A misspelt key may be why a required one is missing, so those come first.
        for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
            *parents, last = problem["loc"]
            parts = [str(part) for part in problem["loc"] if not str(part).startswith(("literal[", "[key]"))]
            key = ".".join(parts)
            if problem["type"] == "missing":
                raise mistake(file.path, key, "it is missing") from None
            if problem["type"] != "extra_forbidden":
                wrong = f"{problem['msg'].removeprefix('Value error, ')}; it is {problem['input']!r}"
                if problem["type"] == "model_type":  # Pydantic's own words name a class of ours.
                    wrong = f"it must be a section with keys of its own; it is {problem['input']!r}"
                hint = suggestions.for_missing_name(form, parts) or _hint_for_form(problem["type"], problem["input"])
                raise mistake(file.path, key, wrong, hint) from None
            if not file.borrowed:
                raise mistake(
                    file.path, key, "there is no such key", suggestions.for_unknown_key(form, parts)
                ) from None
            section = functools.reduce(lambda outer, name: outer[name], parents, plain)
            del section[last]
            warnings.append(f"{file.path}: the unknown key {key} is ignored")
    for key in keys_without_value(document, _RESTRICTING_KEYS):
        warnings.append(f"{file.path}: {key} has no value, so it restricts nothing; give it one, or delete the line")
    for name, profile in (document.get("permissionProfiles") or {}).items():
        if not profile:
            warnings.append(f"{file.path}: permissionProfiles.{name} is empty, so it restricts nothing")
    return plain, warnings


def _hint_for_form(error_type: str, value: Any) -> str:
    """Return a hint for a value that YAML has read in another form than its author meant, or ""."""
    if error_type == "string_type" and isinstance(value, dict):
        return "put the text in quotes, since YAML takes `: ` for the end of a key"
    if error_type == "list_type" and isinstance(value, str):
        return "write it as a list, such as [one, two]"
    return ""


def keys_without_value(section: Json, patterns: tuple[str, ...], prefix: str = "") -> Iterator[str]:
    """Yield each dotted key that matches one of the patterns, and whose value is null or empty text."""
    for name, value in section.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict):
            yield from keys_without_value(value, patterns, f"{key}.")
        elif value in (None, "") and any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns):
            yield key


def mistake(path: Path, key: str, problem: str, hint: str = "") -> FleetError:
    """Make the error for a wrong setting, which names the file and the key."""
    return FleetError(ErrorCode.CONFIG, f"{path}: {key}: {problem}", hint or "see `agent_fleet config schema`")


def write(path: Path, document: Json) -> list[str]:
    """Replace the file's settings with the document, and return any warnings.

    A YAML file keeps its comments. If the path is a link, its target is written.
    """
    before = decode_file(path.read_bytes()) if path.exists() else ""
    warnings = []
    if path.suffix == ".json":
        text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
        if re.search(r"(^|\s)(//|/\*)", before):
            backup = path.with_name(f"{path.name}.bak")
            write_atomically(backup, before)
            warnings.append(f"JSON is written without its comments; the earlier text is in {backup}")
    else:
        text = _as_yaml(path, before, document)
    write_atomically(path.resolve(), text)
    return warnings


def _as_yaml(path: Path, before: str, document: Json) -> str:
    """Return the file's earlier text, changed to hold the document."""
    hint = "make the change in an editor"
    try:
        if _has_content(before):
            text = yaml_editor.with_values(before, document)
        else:  # A file of comments alone has no document to keep them in.
            text = "\n".join([*before.splitlines(), yaml_editor.with_values("", document)])
        reads_back = _without_nulls(parse_yaml(text)) == _without_nulls(document)
    except ValueError as error:
        raise FleetError(ErrorCode.CONFIG, f"cannot rewrite {path}: {error}", hint) from error
    if not reads_back:
        message = f"cannot rewrite {path} without changing another setting, such as one that a YAML anchor shares"
        raise FleetError(ErrorCode.CONFIG, message, hint)
    return text


def parse_yaml(text: str) -> Any:
    """Parse YAML that the user or `config set` has written, or raise a ValueError."""
    try:
        return load_yaml(text)
    except YamlSyntaxError as error:
        # The editor accepts, and writes, a few forms that the reader lacks, such as the unquoted address in `[::1]`.
        try:
            return yaml_editor.parse(text)
        except ValueError:
            raise error from None


def _has_content(text: str) -> bool:
    """Say whether a text has anything but comments and white space."""
    return bool(re.sub(r"(?m)^\s*(#|//).*$|^---\s*$", "", text).strip("\ufeff \t\r\n"))


def _without_nulls(value: Any) -> Any:
    """Return a copy of a value in built-in types, with text for keys, and without the keys whose value is null."""
    if isinstance(value, dict):
        return {str(key): _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    return next((kind(value) for kind in (bool, str, int, float) if isinstance(value, kind)), value)
