"""Lets a worker call Bedrock with the user's AWS login.

The worker gets a made-up access key, with which its harness signs each request as usual. The gateway recognises that
key in the signature, and signs the request again with the real login.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from fleet.drivers import cloud_access
from fleet.drivers.cloud_access import CloudAccess, HandedOver
from fleet.drivers.key_store import ServedKey
from fleet.drivers.worker_setup import WorkerSetup
from fleet.gateway_types import SignerModule

KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
# A driver may put a command that prints the login as JSON under this name, among the user's variables.
EXPORT_COMMAND = "AWS_FLEET_EXPORT_COMMAND"
_SECRET_VARIABLES = (
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SECURITY_TOKEN",
    "AWS_SESSION_TOKEN",
)
# With any of these, the worker's SDK would look for the user's login instead of using the made-up key.
_LOGIN_VARIABLE = re.compile(
    r"AWS_((DEFAULT_)?PROFILE|(CONFIG|SHARED_CREDENTIALS|WEB_IDENTITY_TOKEN)_FILE|ROLE_\w+|CONTAINER_\w+"
    r"|ACCESS_KEY_ID|SECRET_ACCESS_KEY|(SESSION|SECURITY)_TOKEN|CREDENTIAL_EXPIRATION)"
)
# Without any of these settings and variables, AWS's SDK asks the machine's metadata service for a login.
_OWN_LOGIN_SETTINGS = frozenset(
    (
        *("aws_access_key_id", "credential_process", "login_session", "source_profile"),
        *("sso_session", "sso_start_url", "web_identity_token_file"),
    )
)
_OWN_LOGIN_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", EXPORT_COMMAND)
_HOSTS = ("bedrock-runtime.{}.amazonaws.com", "bedrock-mantle.{}.api.aws", "bedrock.{}.amazonaws.com")
_REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+")
_REGION_IN_ARN = re.compile(r"arn:aws[\w-]*:bedrock:([\w-]+):")


def access(setup: WorkerSetup, env: Mapping[str, str], *, needs_login: bool) -> CloudAccess:
    """Return how a worker reaches Bedrock. `env` has the user's variables, with those of the harness's settings."""
    if {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} & setup.granted_env.keys():
        if needs_login:
            raise HandedOver("--env hands the worker an AWS key, with which it signs its own requests")
        return CloudAccess()
    config_file = _file(setup, env, "AWS_CONFIG_FILE", "config")
    keys_file = _file(setup, env, "AWS_SHARED_CREDENTIALS_FILE", "credentials")
    found = CloudAccess(variables={name: "" for name in env if _LOGIN_VARIABLE.fullmatch(name)})
    found.variables["AWS_BEDROCK_FORCE_HTTP1"] = "1"  # The gateway does not speak HTTP/2.
    if needs_login:
        found.login = _login(setup, env, config_file=config_file, keys_file=keys_file)
        found.variables |= {"AWS_ACCESS_KEY_ID": found.login.placeholder, "AWS_SECRET_ACCESS_KEY": "placeholder"}
        found.variables["AWS_EC2_METADATA_DISABLED"] = "true"
    cloud_access.hide(setup, [], map(env.get, _SECRET_VARIABLES))

    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or _profile_region(setup, env, config_file)
    if region:
        found.variables["AWS_REGION"] = region
    others = [value for name, value in env.items() if name.endswith("_AWS_REGION")]
    in_arns = _REGION_IN_ARN.findall(" ".join([setup.model or "", *map(str, env.values())]))
    for each in filter(_REGION.fullmatch, dict.fromkeys([region or "us-east-1", *others, *in_arns])):
        found.optional_urls += [f"https://{host.format(each)}" for host in _HOSTS]
    return found


def _login(setup: WorkerSetup, env: Mapping[str, str], *, config_file: Path, keys_file: Path) -> ServedKey:
    """Return the made-up access key and its signer, or raise `CannotServe`."""
    cloud_access.require_extra("bedrock")
    sections = [section for file in (config_file, keys_file) for section in cloud_access.read_ini(file).values()]
    commands = [*(section.get("credential_process") for section in sections), env.get(EXPORT_COMMAND)]
    token_files = [env[name] for name in env if re.fullmatch(r"AWS_\w+_TOKEN_FILE", name)]
    token_files += [section.get("web_identity_token_file", "") for section in sections]
    files = [config_file, keys_file, *(setup.path(file, setup.home) for file in token_files if file)]
    cloud_access.require_out_of_reach(setup, files, filter(None, commands))
    cloud_access.hide(setup, files, (section.get("aws_secret_access_key") for section in sections))
    profile = _profile(env)
    in_profile = {key for section in sections if section.name in (profile, f"profile {profile}") for key in section}
    if not (in_profile & _OWN_LOGIN_SETTINGS or any(map(env.get, _OWN_LOGIN_VARIABLES))):
        cloud_access.note_machine_login(setup, "AWS role")

    options = {"cwd": str(setup.home), "env": cloud_access.login_environment(setup, env, ("AWS_",))}
    signer = SignerModule(kind="signer", module="aws_signer", options=options)
    return ServedKey(f"FLEETPLACEHOLDER{secrets.token_hex(16).upper()}", {"authorization": ""}, signer, "AWS login")


def _file(setup: WorkerSetup, env: Mapping[str, str], variable: str, usual_name: str) -> Path:
    return setup.path(env.get(variable) or f".aws/{usual_name}", setup.home)


def _profile(env: Mapping[str, str]) -> str:
    return env.get("AWS_PROFILE") or env.get("AWS_DEFAULT_PROFILE") or "default"


def _profile_region(setup: WorkerSetup, env: Mapping[str, str], config_file: Path) -> str:
    """Return the region of the user's profile, which the worker cannot look up by itself, or ""."""
    profile = _profile(env)
    config = cloud_access.read_ini(config_file)
    region = config.get(f"profile {profile}", "region", fallback="") or config.get(profile, "region", fallback="")
    return region if _REGION.fullmatch(region) and not setup.is_editable(config_file) else ""
