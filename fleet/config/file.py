"""Finding, reading and rewriting the config file."""

from __future__ import annotations

import functools
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from fleet.config.keys import Config, Section, key_names
from fleet.config.syntax import parse_json
from fleet.errors import ErrorCode, FleetError, did_you_mean
from fleet.paths import decode_file, user_home, write_atomically
from fleet.wire import Json

_NAMES = ("config.yaml", "config.yml", "config.json")


class ConfigFile(NamedTuple):
    path: Path
    # Agent Intercom Orchestrator's, which is read while we have none, and never written.
    borrowed: bool = False


def own_file(folder: Path) -> Path:
    found = [folder / name for name in _NAMES if (folder / name).exists()]
    if len(found) > 1:
        raise FleetError(ErrorCode.CONFIG, f"there are two config files: {found[0]} and {found[1]}", "keep one of them")
    return found[0] if found else folder / _NAMES[0]


def find(folder: Path, env: Mapping[str, str]) -> ConfigFile:
    own = own_file(folder)
    agent_folder = Path(env.get("PI_CODING_AGENT_DIR") or user_home(env) / ".pi/agent")
    theirs = agent_folder / "intercom/orchestrator/config.json"
    return ConfigFile(theirs, borrowed=True) if theirs.exists() and not own.exists() else ConfigFile(own)


def read(path: Path) -> Json:
    """The document as it is written. YAML keeps its comments, so that `write` can put them back."""
    try:
        raw = path.read_bytes()
        text = decode_file(raw)
        document = parse_json(text, refuse_repeats=True) if path.suffix == ".json" and _has_content(text) else None
        if path.suffix != ".json":
            document = parse_yaml(text)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise FleetError(ErrorCode.CONFIG, f"cannot read {path}: {error}", "mend that file") from error
    if not isinstance(document, dict | None):
        raise FleetError(ErrorCode.CONFIG, f"cannot read {path}: expected keys and values at the top", "mend that file")
    return {} if document is None else document


def check(document: Json, file: ConfigFile, form: type[Section] = Config) -> tuple[Json, list[str]]:
    """The document as plain values, without its nulls and, in a borrowed file, its unknown keys. Also warnings."""
    plain, warnings = _without_nulls(document), []
    if isinstance(plain.get("profiles"), list):
        plain["inlineRoles"] = [*plain.get("inlineRoles", []), *plain.pop("profiles")]
    if document.get("hibernateAfterMinutes", 1) is None:  # The one null that means something: never.
        plain["hibernateAfterMinutes"] = None
    try:
        form.model_validate(plain)
    except ValidationError as error:
        # A misspelt key may be why a required one is missing, so those come first.
        for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
            *parents, last = problem["loc"]
            key = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("literal["))
            if problem["type"] != "extra_forbidden":
                wrong = f"{problem['msg'].removeprefix('Value error, ')}; it is {problem['input']!r}"
                raise mistake(file.path, key, "it is missing" if problem["type"] == "missing" else wrong) from None
            if not file.borrowed:
                raise mistake(file.path, key, "there is no such key", did_you_mean(str(last), key_names())) from None
            del functools.reduce(lambda section, name: section[name], parents, plain)[last]
            warnings.append(f"{file.path}: the unknown key {key} is ignored")
    return plain, warnings


def mistake(path: Path, key: str, problem: str, hint: str = "") -> FleetError:
    return FleetError(ErrorCode.CONFIG, f"{path}: {key}: {problem}", hint or "see `agent_fleet config schema`")


def write(path: Path, document: Json) -> list[str]:
    """Through a link, if it is one. Returns any warnings."""
    before = path.read_text(errors="replace") if path.exists() else ""
    warnings = []
    if path.suffix == ".json":
        text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
        if re.search(r"(^|\s)(//|/\*)", before):
            write_atomically(backup := path.with_name(f"{path.name}.bak"), before)
            warnings.append(f"JSON is written without its comments; the earlier text is in {backup}")
    else:
        _yaml().dump(document, stream := io.StringIO())
        # A file of comments alone has no document to keep them in.
        text = stream.getvalue() if _has_content(before) else "\n".join([*before.splitlines(), stream.getvalue()])
    write_atomically(path.resolve(), text)
    return warnings


def parse_yaml(text: str) -> Any:
    """YAML 1.2, in which the effort `off` is a word and not false. A key that is given twice is an error."""
    from ruamel.yaml.error import YAMLError

    try:
        return _yaml().load(text)
    except YAMLError as error:
        raise ValueError(str(error).partition("\n\nTo suppress")[0].strip()) from error


def _yaml() -> Any:
    from ruamel.yaml import YAML

    yaml = YAML()
    yaml.preserve_quotes = True
    return yaml


def _has_content(text: str) -> bool:
    return bool(re.sub(r"(?m)^\s*(#|//).*$|^---\s*$", "", text).strip("\ufeff \t\r\n"))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    return next((kind(value) for kind in (bool, str, int, float) if isinstance(value, kind)), value)
