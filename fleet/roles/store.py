"""Puts roles in the user's own store, from a template, a file, a folder or the web."""

from __future__ import annotations

import string
from pathlib import Path
from typing import Any, NamedTuple

import frontmatter

from fleet.config.syntax import with_each_text
from fleet.config.yaml_reader import Dumper, load_yaml
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.paths import data_folder, decode_file, write_atomically
from fleet.roles import reading
from fleet.roles.library import files_in, load, slug
from fleet.roles.model import Role
from fleet.roles.translation import role_of

_FETCH_SECONDS = 30


class Template(NamedTuple):
    """Describes a built-in role with placeholders, from which `role create` makes a role."""

    about: str
    # Each placeholder with its default, or with None if it must be given.
    values: dict[str, str | None]
    fields: dict[str, Any]
    prompt: str


def templates() -> dict[str, Template]:
    """Return the built-in templates by name."""
    found = {}
    for path in sorted((data_folder("profiles") / "templates").glob("*.md")):
        document = reading.parse(path.read_bytes(), str(path))
        fields = {entry.key: entry.value for entry in document.entries}
        about = fields.pop("template")
        values = fields.pop("values")
        found[path.stem] = Template(about=about, values=values, fields=fields, prompt=document.prompt)
    return found


def from_template(name: str, template_name: str, given: list[str], cwd: Path) -> str:
    """Return the text of a new role. Each item of `given` is KEY=VALUE, a map, or a file that holds a map."""
    if slug(name) != name.lower() or not name:
        hint = "use letters, digits, '.', '_' and '-'"
        raise FleetError(ErrorCode.USAGE, f"cannot use {name!r} as a role's name", hint)
    template = templates().get(template_name)
    if template is None:
        raise unknown("template", template_name, templates())
    values = template.values | {key: value for each in given for key, value in _values(each, cwd).items()}
    for key, value in values.items():
        if key not in template.values:
            raise unknown("value", key, template.values)
        if value is None:
            raise FleetError(ErrorCode.USAGE, f"the template {template_name} needs {key}", f"add -c {key}=...")

    def filled(value: Any) -> Any:
        """Fill in a part of the template after it has been parsed, so that no value can add a key."""
        return with_each_text(value, lambda text: string.Template(text).substitute(values))

    post = frontmatter.Post(filled(template.prompt))
    post.metadata.update({"name": name, **filled(template.fields)})
    return frontmatter.dumps(post, Dumper=Dumper, sort_keys=False) + "\n"


def fetch(source: str, cwd: Path) -> list[tuple[str, bytes]]:
    """Read the roles at a URL, in a file or folder, or of a built-in's name. Return each one's source and bytes."""
    if "://" in source:
        return [(source.partition("?")[0].partition("#")[0], _download(source))]
    built_in = {path.stem: path for path in files_in(data_folder("profiles"))}
    path = cwd / Path(source).expanduser()
    if not path.exists() or (source in built_in and path.is_dir()):
        if source not in built_in:
            raise unknown("role", source, built_in, "give a built-in's name, a file, a folder or an https URL")
        path = built_in[source]
    paths = list(files_in(path)) if path.is_dir() else [path]
    if not paths:
        raise FleetError(ErrorCode.USAGE, f"there is no .md or .toml file in {path}", "check the path")
    return [(str(each), reading.read(each)) for each in paths]


def save(store: Path, files: list[tuple[str, bytes]], *, force: bool) -> list[tuple[Path, Role]]:
    """Write roles to the store, and return where each went. All are checked before any is written."""
    own = {name: Path(found.source) for found in map(load, files_in(store)) for name in found.names}
    planned: dict[str, tuple[Path, Role, str]] = {}
    for source, raw in files:
        document = reading.parse(raw, source)
        role = role_of(document, source)
        if "://" in source and not document.entries:
            problem = "it has no frontmatter, so it may be a web page"
            raise reading.broken(source, problem, hint="give the raw file's address")
        name = slug(role.name) or "role"
        text = decode_file(raw)
        if name in planned:
            problem = f"{planned[name][1].source} is named {name} too"
            raise reading.broken(source, problem, hint="install them one at a time")
        if name in own and not force and own[name].read_bytes() != text.encode():
            message = f"you have a role {name} already, in {own[name]}"
            raise FleetError(ErrorCode.ID_TAKEN, message, "to replace it, add --force")
        planned[name] = (store / f"{name}{'.toml' if reading.is_toml(source) else '.md'}", role, text)
    for name, (path, _, text) in planned.items():
        write_atomically(path, text)
        if own.get(name, path) != path:
            own[name].unlink()
    return [(path, role) for path, role, _ in planned.values()]


def _values(written: str, cwd: Path) -> dict[str, str]:
    """Parse values for a template: KEY=VALUE, a YAML or JSON map, or the path of a file that holds one."""
    key, equals, value = written.partition("=")
    if equals and key.isidentifier():
        return {key: value}
    try:
        found = load_yaml(written if written.lstrip().startswith("{") else (cwd / written).read_bytes())
        return {str(name): str(each) for name, each in found.items()}
    except (OSError, ValueError, AttributeError) as error:
        raise FleetError(ErrorCode.USAGE, f"cannot read the values {written!r}: {error}", "write KEY=VALUE") from None


def _download(url: str) -> bytes:
    """Fetch a role over HTTPS, and refuse a redirect to any other scheme."""
    # These are slow to import, and only an installation from a URL needs them.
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
        hint = "check the address, or install the file"
        raise FleetError(ErrorCode.BAD_ROLE, f"cannot fetch {url}: {error}", hint) from None
