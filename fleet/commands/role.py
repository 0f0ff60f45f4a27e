"""role, and its family. None of them needs a daemon, or runs anything that a role says."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fleet.commands.registry import Arg, LocalContext, command
from fleet.commands.sandboxed import check_current_folder, is_sandboxed
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.roles.compose import Composed
    from fleet.roles.library import Found, Library
    from fleet.settings.load import Settings

NameOrPath = Annotated[str, Arg("A role's name, or the path of its file.", "NAME")]
Force = Annotated[bool, Arg("Replace a role of yours that has that name.")]


@command("role list", where="either", gives="roles", scope="controller", served="default", reads=True)
def list_roles(place: LocalContext) -> Json:
    """List the roles that a worker can have."""
    check_current_folder(place)
    listed, taken = [], dict[str, Json]()
    for found in _library(place)[1].everything():
        if is_sandboxed(place):
            found = _without_host_details(found)
        role = found.role
        about = {"error": role.message} if isinstance(role, FleetError) else {"description": role.description[:200]}
        entry = {"name": found.names[0], "source": found.source, "origin": found.origin, "shadows": [], **about}
        if winner := taken.get(found.names[0]):
            winner["shadows"].append(found.source)
        if not winner or isinstance(role, FleetError):
            listed.append(entry | {"broken": isinstance(role, FleetError)})
        taken = dict.fromkeys(found.names, entry) | taken
    return {"roles": sorted(listed, key=lambda each: each["name"])}


@command("role show", where="here", gives="role", reads=True)
def show(place: LocalContext, name: NameOrPath) -> Json:
    """Show a role as a worker would get it, and what of it holds on which harness."""
    from fleet.roles import requirements, tools

    known, library = _library(place)
    role = _composed(place, library, [name]).role
    holds = {
        each: {need: need in harness.enforces for need in requirements.needs(role)}
        for each, harness in known.harnesses.items()
    }
    shown = _hiding_secrets(role.model_dump(by_alias=True, exclude={"faults", "composes", "hook_mixins"}))
    warnings = [*role.warnings, *known.objections_to(role)]
    return {"role": {**shown, "tools": tools.effective(role), "holds": holds, "warnings": warnings}}


@command("role validate", where="here", gives="valid roles", reads=True)
def validate(
    place: LocalContext,
    names: Annotated[list[str] | None, Arg("Names, files or folders. By default, every role.", "NAME")] = None,
    *,
    strict: Annotated[bool, Arg("Also fail on an unknown key or value.")] = False,
) -> Json:
    """Check roles. The exit status is 1 if one is broken."""
    from fleet.roles.library import files_in

    known, library = _library(place)
    folders = {name: Path(place.cwd or "/", name) for name in names or [] if "/" in name or name == "."}
    wanted = [
        str(each)
        for name in names or []
        for each in (files_in(folders[name]) if name in folders and folders[name].is_dir() else [name])
    ]
    report = []
    for found in wanted if names else library.everything():
        entry: Json = {"name": found if isinstance(found, str) else found.source, "error": None, "warnings": []}
        try:
            role = _composed(place, library, [found]).role
            objections = known.objections_to(role)
            entry["warnings"] = [*role.warnings, *objections]
            if role.permission_profile:
                known.permission(role.permission_profile)
            entry["error"] = "; ".join([*role.faults, *objections]) if strict and (role.faults or objections) else None
        except FleetError as error:
            entry["error"] = f"{error.message} ({error.hint})"
        report.append(entry)
    if failed := [each for each in report if each["error"]]:
        message = failed[0]["error"] if len(report) == 1 else f"{len(failed)} of {len(report)} roles are not valid"
        raise FleetError(ErrorCode.INVALID_ROLES, message, "", valid=False, roles=report)
    return {"valid": True, "roles": report}


@command("role compose", where="here", gives="order fields prompt warnings", reads=True)
def compose(
    place: LocalContext,
    names: Annotated[list[str], Arg("The roles to stack, in order.", "NAME")],
    *,
    dry_run: Annotated[bool, Arg("Accepted for clarity: this never changes anything.")] = False,
    show_prompt: Annotated[bool, Arg("Include the whole prompt.")] = False,
    summary_only: Annotated[bool, Arg("Leave the fields out.")] = False,
) -> Json:
    """Show what a stack of roles comes to: each field, who set it, and by which rule."""
    from pydantic.alias_generators import to_camel

    from fleet.roles.model import MERGES

    role, parts, set_by = _composed(place, _library(place)[1], [*names])
    values = _hiding_secrets(role.model_dump(by_alias=True)) | {"prompt": f"{len(role.prompt):,} characters"}
    fields = [
        {
            "field": to_camel(field),
            "value": values[to_camel(field)],
            "setBy": setters,
            "rule": MERGES.get(field, "last wins"),
        }
        for field, setters in ({} if summary_only else set_by).items()
    ]
    prompt = role.prompt if show_prompt else None
    return {"order": [part.name for part in parts], "fields": fields, "prompt": prompt, "warnings": role.warnings}


@command("role templates", where="here", gives="templates", reads=True)
def templates(place: LocalContext) -> Json:
    """List the templates for `role create`, with the values that each takes."""
    from fleet.roles import store

    return {
        "templates": [
            {"name": name, "description": t.about, "values": t.values} for name, t in store.templates().items()
        ]
    }


@command("role create", where="here", gives="path", served="people")
def create(
    place: LocalContext,
    name: Annotated[str, Arg("The new role's name.")],
    *,
    template: Annotated[str, Arg("See `role templates`.", "TEMPLATE", short="-t")] = "plain",
    config: Annotated[
        list[str] | None, Arg("KEY=VALUE, a JSON object, or a JSON or YAML file.", "VALUES", short="-c")
    ] = None,
    force: Force = False,
) -> Json:
    """Make a role of your own from a template."""
    from fleet.roles import store

    text = store.from_template(name, template, config or [], Path(place.cwd or "/"))
    [(path, _)] = store.save(place.paths.config / "profiles", [(f"{name}.md", text.encode())], force=force)
    return {"path": str(path)}


@command("role install", where="here", gives="installed", served="people")
def install(
    place: LocalContext,
    source: Annotated[str, Arg("A built-in's name, a file, a folder or an https URL.")],
    *,
    force: Force = False,
) -> Json:
    """Check roles and copy them into your own store, and show the commands that they would run."""
    from fleet.roles import store

    saved = store.save(place.paths.config / "profiles", store.fetch(source, Path(place.cwd or "/")), force=force)
    shown = ("name", "hooks", "mcpServers", "shellRc", "args", "permissionProfile", "scope", "warnings")
    roles = ((path, _hiding_secrets(role.model_dump(by_alias=True))) for path, role in saved)
    return {"installed": [{"path": str(path), **{key: role[key] for key in shown}} for path, role in roles]}


@command("role remove", where="here", gives="path", served="people", destroys=True)
def remove(place: LocalContext, name: Annotated[str, Arg("A role in your own store.")]) -> Json:
    """Delete a role from your own store. Workers that have it keep it."""
    from fleet.roles.library import slug

    library = _library(place)[1]
    if own := next((each for each in library.everything() if each.origin == "user" and slug(name) in each.names), None):
        Path(own.source).unlink()
        return {"path": own.source}
    source = found.source if (found := library.find(name)) else library.get(name).source
    raise FleetError(
        ErrorCode.UNSUPPORTED, f"cannot remove {name}: it is not in your store, but in {source}", "change it there"
    )


def _without_host_details(found: Found) -> Found:
    """Leave out the path of a role's file, and any quotation from it, unless the file is in the repository."""
    if found.origin == "repository":
        return found
    if isinstance(found.role, FleetError):
        found = found._replace(role=FleetError(ErrorCode.BAD_ROLE, "its file has a mistake"))
    return found._replace(source=found.origin)


def _library(place: LocalContext) -> tuple[Settings, Library]:
    from fleet.launch.checkouts import in_source
    from fleet.settings import load as settings

    known = settings.load(place.paths.config, place.env)
    # In a private workspace, a spawn takes its roles from the user's own checkout.
    return known, known.roles(in_source(Path(place.cwd or "/").resolve(), place.paths))


def _composed(place: LocalContext, library: Library, names: list[str | Found]) -> Composed:
    from fleet.paths import expand, user_home
    from fleet.roles.compose import compose
    from fleet.roles.library import load
    from fleet.roles.model import Role

    def found(name: str | Found) -> Found | None:
        if isinstance(name, str) and ("/" in name or name.lower().endswith((".md", ".toml"))):
            return load(Path(place.cwd or "/") / expand([name], user_home(place.env))[0])
        return None if isinstance(name, str) else name

    # A file's own dependencies may lie beside it.
    files = {each.source: each for each in map(found, names) if each}

    def get(name: str) -> Role:
        beside = (path for source in files if (path := Path(source).with_name(f"{Path(name).name}.md")).is_file())
        file = files.get(name) or (None if library.find(name) else next(map(load, beside), None))
        if file and isinstance(file.role, FleetError):
            raise FleetError(file.role.code, file.role.message, file.role.hint)
        return file.role if file and isinstance(file.role, Role) else library.get(name)

    return compose([file.source if (file := found(name)) else str(name) for name in names], get)


def _hiding_secrets(role: Json) -> Json:
    """Agents read this too."""
    from fleet.credentials.detection import secrets_in_variables

    for holder in (role, *filter(None, role["mcpServers"].values())):
        for key in holder.keys() & {"env", "headers"}:
            holder[key] = {
                name: "(hidden)" if secrets_in_variables({name: value}) else value
                for name, value in holder[key].items()
            }
    return role
