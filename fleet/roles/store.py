"""Putting roles in the user's own store: from a template, a file, a folder or the web."""

from __future__ import annotations

import string
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from fleet.config.syntax import load_yaml, with_each_text
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.paths import data_folder, decode_file, write_atomically
from fleet.roles import reading
from fleet.roles.dialects import role_of
from fleet.roles.library import files_in, load, slug
from fleet.roles.model import Role

_FETCH_SECONDS = 30


class Template(NamedTuple):
    about: str
    # Each with its default, or None if it must be given.
    values: dict[str, str | None]
    fields: dict[str, Any]
    prompt: str


def templates() -> dict[str, Template]:
    found = {}
    for path in sorted((data_folder("profiles") / "templates").glob("*.md")):
        document = reading.parse(path.read_bytes(), str(path))
        fields = {entry.key: entry.value for entry in document.entries}
        found[path.stem] = Template(fields.pop("template"), fields.pop("values"), fields, document.prompt)
    return found


def from_template(name: str, template_name: str, given: list[str], cwd: Path) -> str:
    if slug(name) != name.lower() or not name:
        raise FleetError(
            ErrorCode.USAGE, f"cannot use {name!r} as a role's name", "use letters, digits, '.', '_' and '-'"
        )
    if (template := templates().get(template_name)) is None:
        raise unknown("template", template_name, templates())
    values = template.values | {key: value for each in given for key, value in _values(each, cwd).items()}
    for key, value in values.items():
        if key not in template.values:
            raise unknown("value", key, template.values)
        if value is None:
            raise FleetError(ErrorCode.USAGE, f"the template {template_name} needs {key}", f"add -c {key}=...")

    def filled(value: Any) -> Any:
        """Into the parsed template, so that no value can add a key."""
        return with_each_text(value, lambda text: string.Template(text).substitute(values))

    head = yaml.safe_dump({"name": name, **filled(template.fields)}, sort_keys=False, allow_unicode=True)
    return f"---\n{head}---\n{filled(template.prompt)}\n"


def fetch(source: str, cwd: Path) -> list[tuple[str, bytes]]:
    """Each file's name or address, with its bytes."""
    if "://" in source:
        return [(source.partition("?")[0].partition("#")[0], _download(source))]
    built_in = {path.stem: path for path in files_in(data_folder("profiles"))}
    path = cwd / Path(source).expanduser()
    if not path.exists() or (source in built_in and path.is_dir()):
        if source not in built_in:
            raise unknown("role", source, built_in, "give a built-in's name, a file, a folder or an https URL")
        path = built_in[source]
    if not (paths := list(files_in(path)) if path.is_dir() else [path]):
        raise FleetError(ErrorCode.USAGE, f"there is no .md or .toml file in {path}", "check the path")
    return [(str(each), reading.read(each)) for each in paths]


def save(store: Path, files: list[tuple[str, bytes]], *, force: bool) -> list[tuple[Path, Role]]:
    """All are checked before any is written."""
    own = {name: Path(found.source) for found in map(load, files_in(store)) for name in found.names}
    planned: dict[str, tuple[Path, Role, str]] = {}
    for source, raw in files:
        document = reading.parse(raw, source)
        role = role_of(document, source)
        if "://" in source and not document.entries:
            raise reading.broken(
                source, "it has no frontmatter, so it may be a web page", hint="give the raw file's address"
            )
        name, text = slug(role.name) or "role", decode_file(raw)
        if name in planned:
            raise reading.broken(
                source, f"{planned[name][1].source} is named {name} too", hint="install them one at a time"
            )
        if name in own and not force and own[name].read_bytes() != text.encode():
            raise FleetError(
                ErrorCode.ID_TAKEN, f"you have a role {name} already, in {own[name]}", "to replace it, add --force"
            )
        planned[name] = (store / f"{name}{'.toml' if reading.is_toml(source) else '.md'}", role, text)
    for name, (path, _, text) in planned.items():
        write_atomically(path, text)
        if own.get(name, path) != path:
            own[name].unlink()
    return [(path, role) for path, role, _ in planned.values()]


def _values(written: str, cwd: Path) -> dict[str, str]:
    key, equals, value = written.partition("=")
    if equals and key.isidentifier():
        return {key: value}
    try:
        found = load_yaml(written if written.lstrip().startswith("{") else (cwd / written).read_bytes())
        return {str(name): str(each) for name, each in found.items()}
    except (OSError, ValueError, yaml.YAMLError, AttributeError) as error:
        raise FleetError(ErrorCode.USAGE, f"cannot read the values {written!r}: {error}", "write KEY=VALUE") from None


def _download(url: str) -> bytes:
    import http.client
    import urllib.request

    class OnlyHttps(urllib.request.BaseHandler):
        def http_request(self, request: object) -> None:
            raise ValueError("it leads to an address that is not https")

        ftp_request = file_request = data_request = http_request

    try:
        with urllib.request.build_opener(OnlyHttps).open(url, timeout=_FETCH_SECONDS) as answer:
            return bytes(answer.read(reading.MAX_BYTES + 1))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise FleetError(
            ErrorCode.BAD_ROLE, f"cannot fetch {url}: {error}", "check the address, or install the file"
        ) from None
