"""Has the gateway serve a Claude Code worker on Bedrock or Vertex."""

from __future__ import annotations

from collections.abc import Mapping

from fleet.drivers import aws_login, cloud_logins, editable_settings, google_login
from fleet.drivers.key_store import Provider
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

# Each of these opens a browser for the user, which cannot work in a sandbox or in the gateway.
_LOGIN_COMMANDS = ("awsAuthRefresh", "gcpAuthRefresh")
_EXPORT_COMMAND = "awsCredentialExport"


def serve(setup: WorkerSetup, provider: Provider, settings: Json, env: Mapping[str, str]) -> None:
    """Give the worker a made-up cloud login, and take the commands for the real one out of its `settings`."""
    settings_file = setup.source / "settings.json"
    is_restricted = editable_settings.is_restricted(setup, settings_file)
    trusted = dict(setup.users_env if is_restricted else env)
    if settings.get(_EXPORT_COMMAND) and not is_restricted:
        trusted[aws_login.EXPORT_COMMAND] = settings[_EXPORT_COMMAND]
    if not cloud_logins.serve(setup, provider, {name: str(value) for name, value in trusted.items()}):
        return
    settings.pop(_EXPORT_COMMAND, None)
    for name in _LOGIN_COMMANDS:
        if settings.pop(name, None):
            setup.leave_behind(f"{name} in {settings_file}", "run that command yourself when your login has expired")
    if project := setup.keys.cloud_variables.get("GOOGLE_CLOUD_PROJECT"):
        setup.env["ANTHROPIC_VERTEX_PROJECT_ID"] = env.get("ANTHROPIC_VERTEX_PROJECT_ID") or project
        # Claude Code takes a token only from Google's own server, or from one that is named here.
        setup.env["CLAUDE_CODE_GOOGLE_CREDENTIAL_HOSTS"] = f"{google_login.TOKEN_HOST}:443"
