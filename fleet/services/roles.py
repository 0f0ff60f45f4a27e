"""Lists, shows, checks and removes roles. It needs no daemon, and runs none of a role's commands."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from pydantic.alias_generators import to_camel

from fleet.errors import ErrorCode, FleetError
from fleet.launch.checkouts import in_source
from fleet.paths import expand, user_home
from fleet.results.roles import (
    ComposedField,
    RoleComposeResult,
    RoleFileResult,
    RoleListing,
    RoleListResult,
    RoleShowResult,
    RoleValidation,
    RoleValidationResult,
    RoleView,
)
from fleet.roles import library, requirements, tools
from fleet.roles.compose import Composed, compose
from fleet.roles.library import Found
from fleet.roles.model import MERGES, Role
from fleet.routing.role_check import check_can_spawn
from fleet.services.local_context import CallerContext, LocalContext, current_folder
from fleet.services.role_store import fields_without_secrets
from fleet.settings.load import load

_DESCRIPTION_CHARS = 200


def list_roles(caller: CallerContext) -> RoleListResult:
    """List the available roles. A role that another of the same name hides is left out, unless it is broken."""
    caller.require_command("role list")
    if caller.worker:
        caller.worker.check_current_folder()
    listed = []
    first_of_name: dict[str, RoleListing] = {}
    for found in RoleService(caller).library.everything():
        listing = _listing(_without_host_details(found) if caller.is_sandboxed else found)
        earlier = first_of_name.get(listing.name)
        if earlier:
            earlier.shadows.append(listing.source)
        if earlier is None or listing.broken:
            listed.append(listing)
        for name in found.names:
            first_of_name.setdefault(name, listing)
    return RoleListResult(roles=sorted(listed, key=lambda listing: listing.name))


class RoleService:
    """Answers the user's questions about the roles that a spawn in the current folder would find."""

    def __init__(self, context: LocalContext) -> None:
        self._context = context
        self._folder = current_folder(context)
        self._settings = load(context.paths.config, context.env)
        # In a private workspace, a spawn takes its roles from the user's own checkout.
        self.library = self._settings.roles(in_source(self._folder.resolve(), context.paths))

    def show(self, name: str) -> RoleShowResult:
        """Show a role, given by name or by path, with its dependencies merged in."""
        role = self._compose([name]).role
        fields = fields_without_secrets(role, exclude={"faults", "composes", "hook_mixins"})
        fields["tools"] = tools.effective(role)
        fields["holds"] = {
            harness.name: {need: need in harness.enforces for need in requirements.needs(role)}
            for harness in self._settings.harnesses.values()
        }
        fields["warnings"] = [*role.warnings, *self._settings.objections_to(role)]
        # The fields were checked when the role was read, and a second check would convert some of their values.
        return RoleShowResult(role=RoleView.model_construct(**fields))

    def validate(self, names: list[str] | None, *, strict: bool) -> RoleValidationResult:
        """Check the roles with these names, files or folders, or else every role. Raise if one is not valid."""
        roles: Sequence[str | Found]
        if names:
            roles = [each for name in names for each in self._expand_folder(name)]
        else:
            roles = list(self.library.everything())
        checked = [self._validate_one(role, strict=strict) for role in roles]
        errors = [each.error for each in checked if each.error]
        result = RoleValidationResult(valid=not errors, roles=checked)
        if errors:
            message = errors[0] if len(checked) == 1 else f"{len(errors)} of {len(checked)} roles are not valid"
            raise FleetError(ErrorCode.INVALID_ROLES, message, "", **result.to_json())
        return result

    def compose(self, names: list[str], *, show_prompt: bool, summary_only: bool) -> RoleComposeResult:
        """Stack roles in order, and show each field of the outcome with the roles that set it."""
        composed = self._compose(names)
        role = composed.role
        values = fields_without_secrets(role) | {"prompt": f"{len(role.prompt):,} characters"}
        fields = [
            ComposedField(
                field=to_camel(field),
                value=values[to_camel(field)],
                set_by=setters,
                rule=MERGES.get(field, "last wins"),
            )
            for field, setters in composed.set_by.items()
        ]
        return RoleComposeResult(
            order=[part.name for part in composed.parts],
            fields=[] if summary_only else fields,
            prompt=role.prompt if show_prompt else None,
            warnings=role.warnings,
        )

    def remove(self, name: str) -> RoleFileResult:
        """Delete a role's file from the user's own store, and refuse a role that comes from anywhere else."""
        for found in self.library.everything():
            if found.origin == "user" and library.slug(name) in found.names:
                Path(found.source).unlink()
                return RoleFileResult(path=found.source)
        # `find` also returns a broken role. `get` also returns one that only the config defines, or else raises.
        elsewhere = self.library.find(name) or self.library.get(name)
        problem = f"cannot remove {name}: it is not in your store, but in {elsewhere.source}"
        raise FleetError(ErrorCode.UNSUPPORTED, problem, "change it there")

    def _expand_folder(self, name: str) -> list[str]:
        """Return the role files in the folder that an argument names, or else the argument itself."""
        folder = self._folder / name
        if ("/" in name or name == ".") and folder.is_dir():
            return [str(path) for path in library.files_in(folder)]
        return [name]

    def _validate_one(self, given: str | Found, *, strict: bool) -> RoleValidation:
        name = given if isinstance(given, str) else given.source
        warnings: list[str] = []
        try:
            role = self._compose([given]).role
            objections = self._settings.objections_to(role)
            warnings = [*role.warnings, *objections]
            if role.permission_profile:
                self._settings.permission(role.permission_profile)
            warnings += check_can_spawn(role, self._settings)
        except FleetError as error:
            return RoleValidation(name=name, error=f"{error.message} ({error.hint})", warnings=warnings)
        faults = [*role.faults, *objections] if strict else []
        return RoleValidation(name=name, error="; ".join(faults) or None, warnings=warnings)

    def _compose(self, roles: Sequence[str | Found]) -> Composed:
        """Stack roles, each of which is a name, the path of a file, or a file that has been read already."""
        names = []
        files: dict[str, Found] = {}
        for role in roles:
            file = self._read_if_path(role) if isinstance(role, str) else role
            if file:
                files[file.source] = file
            names.append(file.source if file else str(role))
        return compose(names, lambda name: self._role_named(name, files))

    def _read_if_path(self, argument: str) -> Found | None:
        is_like_a_path = "/" in argument or argument.lower().endswith((".md", ".toml"))
        if not is_like_a_path or library.split_place(argument)[0]:
            return None
        [path] = expand([argument], user_home(self._context.env))
        return library.load(self._folder / path)

    def _role_named(self, name: str, files: dict[str, Found]) -> Role:
        """Return a role from the given files, from the library, or from beside one of the files, in that order."""
        file = files.get(name)
        if file is None and self.library.find(name) is None:
            neighbours = (Path(source).with_name(f"{Path(name).name}.md") for source in files)
            file = next((library.load(path) for path in neighbours if path.is_file()), None)
        if file is None:
            return self.library.get(name)
        if isinstance(file.role, FleetError):
            raise FleetError(file.role.code, file.role.message, file.role.hint)
        return file.role


def _listing(found: Found) -> RoleListing:
    if isinstance(found.role, FleetError):
        about = {"error": found.role.message}
    else:
        about = {"description": found.role.description[:_DESCRIPTION_CHARS]}
    return RoleListing(
        name=found.names[0], source=found.source, origin=found.origin, shadows=[], broken="error" in about, **about
    )


def _without_host_details(found: Found) -> Found:
    """Leave out the path of a role's file, and any quotation from it, unless the file is in the repository."""
    if found.origin == "repository":
        return found
    if isinstance(found.role, FleetError):
        found = found._replace(role=FleetError(ErrorCode.BAD_ROLE, "its file has a mistake"))
    return found._replace(source=found.origin)
