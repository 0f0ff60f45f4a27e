"""Adds roles to the user's own store. It needs no daemon, and runs none of a role's commands."""

from __future__ import annotations

from pathlib import Path

from fleet.credentials.detection import secrets_in_variables
from fleet.paths import data_folder
from fleet.results.roles import InstalledRole, RoleFileResult, RoleInstallResult, RoleTemplatesResult, TemplateView
from fleet.roles import requirements, store
from fleet.roles.files import files_in, slug
from fleet.roles.model import Role
from fleet.services.local_context import LocalContext, current_folder
from fleet.settings.load import Settings, load
from fleet.wire import Json


def templates() -> RoleTemplatesResult:
    """List the templates from which a role can be created."""
    listed = [
        TemplateView(name=name, description=template.about, values=template.values)
        for name, template in store.templates().items()
    ]
    return RoleTemplatesResult(templates=listed)


def create(context: LocalContext, name: str, *, template: str, values: list[str], force: bool) -> RoleFileResult:
    """Fill in a template, and save it as a role. With `force`, replace the user's role of that name."""
    text = store.from_template(name, template, values, cwd=current_folder(context))
    [(path, _)] = store.save(_store_folder(context), [(f"{name}.md", text.encode())], force=force)
    return RoleFileResult(path=str(path))


def install(context: LocalContext, source: str, *, force: bool) -> RoleInstallResult:
    """Check the roles at a source and copy them. With `force`, replace the user's roles of the same names."""
    files = store.fetch(source, current_folder(context))
    settings = load(context.paths.config, context.env)
    saved = store.save(_store_folder(context), files, force=force)
    return RoleInstallResult(installed=[_installed(path, role, settings) for path, role in saved])


def fields_without_secrets(role: Role, *, exclude: set[str] | None = None) -> Json:
    """Return a role's fields as JSON. Agents may read them, so secrets in variables and headers are hidden."""
    fields = role.model_dump(by_alias=True, exclude=exclude)
    servers = [server for server in fields["mcpServers"].values() if server]
    for section in (fields, *servers):
        for key in section.keys() & {"env", "headers"}:
            section[key] = {
                name: "(hidden)" if secrets_in_variables({name: value}) else value
                for name, value in section[key].items()
            }
    return fields


def _store_folder(context: LocalContext) -> Path:
    return context.paths.config / "profiles"


def _warnings_at_install(path: Path, role: Role, settings: Settings) -> list[str]:
    """Return the warnings for `role install`: those that a spawn would give, and one if a built-in role is replaced."""
    warnings = [*role.warnings, *settings.objections_to(role), *requirements.missing_delegation(role, role.scope)]
    built_in = {slug(each.stem) for each in files_in(data_folder("profiles"))}
    for name in sorted(built_in & {slug(role.name), slug(path.stem)}):
        warnings.append(
            f"it replaces the built-in role {name}, in pipelines too, and may have more rights than that role. "
            f"To get the built-in role back: agent_fleet role remove {name}"
        )
    return warnings


def _installed(path: Path, role: Role, settings: Settings) -> InstalledRole:
    fields = fields_without_secrets(role)
    return InstalledRole(
        path=str(path),
        name=role.name,
        hooks=fields["hooks"],
        mcp_servers=fields["mcpServers"],
        shell_rc=role.shell_rc,
        args=role.args,
        permission_profile=role.permission_profile,
        scope=role.scope,
        without_effect=[key for key in role.without_effect if key not in role.unknown],
        warnings=_warnings_at_install(path, role, settings),
    )
