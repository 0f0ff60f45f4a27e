"""Lets a worker call Vertex with the user's Google login.

The worker gets a made-up login file, with which its harness asks the gateway for an access token. That token is a
placeholder, which the gateway replaces with a real one in each call to a model.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path

from fleet.drivers import cloud_access
from fleet.drivers.cloud_access import CannotServe, CloudAccess, HandedOver
from fleet.drivers.key_store import ServedKey
from fleet.drivers.placeholders import placeholder_for
from fleet.drivers.worker_setup import WorkerSetup
from fleet.gateway_types import Route, Rule, SignerModule
from fleet.paths import read_small_file
from fleet.wire import Json

KEY_VARIABLE = "GOOGLE_CLOUD_API_KEY"
_FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_PROJECT_VARIABLE = re.compile(r"(\w+_VERTEX|GOOGLE_CLOUD|GCLOUD|GCP)_PROJECT(_ID)?")
_LOCATION_VARIABLE = re.compile(r"CLOUD_ML_REGION|VERTEX_REGION_\w+|(GOOGLE_CLOUD|GOOGLE_VERTEX|VERTEX)_LOCATION")
_PROJECT = re.compile(r"[a-z0-9][a-z0-9.:-]*")
# No such host can exist, so only the gateway ever answers for it.
TOKEN_HOST = "login.agent-fleet.invalid"
_TOKEN_SECONDS = 86400


def access(setup: WorkerSetup, env: Mapping[str, str], *, needs_login: bool) -> CloudAccess:
    """Return how a worker reaches Vertex. `env` has the user's variables, with those of the harness's settings."""
    folder = setup.path(env.get("CLOUDSDK_CONFIG") or ".config/gcloud", setup.home)
    file = setup.path(env.get(_FILE_VARIABLE) or str(folder / "application_default_credentials.json"), setup.home)
    projects = [str(env[name]) for name in env if _PROJECT_VARIABLE.fullmatch(name) and env[name]]
    locations = [str(env[name]) for name in env if _LOCATION_VARIABLE.fullmatch(name)]
    hosts = [vertex_host(each) for each in locations if re.fullmatch(r"[a-z0-9-]+", each)]
    found = CloudAccess(urls=[f"https://{host}" for host in hosts])
    if needs_login:
        stored = _checked_login(setup, file, folder)
        projects = projects or _own_project(env, folder, stored)
        if not projects:
            raise CannotServe("your Google project is unknown; name it in GOOGLE_CLOUD_PROJECT")
        options = {"cwd": str(setup.home), "env": cloud_access.login_environment(setup, env, ("GOOGLE_", "CLOUDSDK_"))}
        signer = SignerModule(kind="signer", module="google_signer", options={**options, "file": str(file)})
        found.login = ServedKey(placeholder_for(""), {"authorization": "Bearer "}, signer, "Google login")
        found.routes.append(_token_route(found.login.placeholder))
        # Without a project in its variables, Google's SDK would ask the machine's metadata server for one.
        found.variables["GOOGLE_CLOUD_PROJECT"] = env.get("GOOGLE_CLOUD_PROJECT") or projects[0]
        found.variables[_FILE_VARIABLE] = str(_write_made_up_login(setup))
    found.projects = list(filter(_PROJECT.fullmatch, dict.fromkeys(projects)))
    return found


def _checked_login(setup: WorkerSetup, file: Path, folder: Path) -> Json:
    """Hide the login file, the files that it names and gcloud's folder, and return the login file's contents.

    The file may be missing. Raise `CannotServe` if the gateway cannot use the login.
    """
    if _FILE_VARIABLE in setup.granted_env:
        raise HandedOver(f"--env hands the worker {_FILE_VARIABLE}, with which it gets its own tokens")
    cloud_access.require_extra("vertex")
    text = read_small_file(file)
    named = [setup.path(each, setup.home) for each in _texts_in(text, "file|output_file|certificate_config_location")]
    files = [file, *named, *filter(Path.is_dir, [folder])]
    cloud_access.require_out_of_reach(setup, files, _texts_in(text, "command"))
    cloud_access.hide(setup, files, _texts_in(text, "refresh_token|private_key_id"))
    if not text:
        cloud_access.note_machine_login(setup, "Google service account")
    try:
        stored = json.loads(text.removeprefix("\ufeff"))
    except ValueError:
        return {}  # The first call reports this.
    return stored if isinstance(stored, dict) else {}


def _texts_in(login: str, names: str) -> list[str]:
    """Return the strings at any depth of a JSON text whose keys match the pattern `names`."""
    found = re.findall(rf'"(?:{names})"\s*:\s*("(?:[^"\\\x00-\x1f]|\\["\\/])+")', login)
    return list(map(json.loads, found))


def _own_project(env: Mapping[str, str], folder: Path, stored: Json) -> list[str]:
    """Return the project of the login file or of gcloud's active configuration, in a list that may be empty."""
    active = env.get("CLOUDSDK_ACTIVE_CONFIG_NAME") or read_small_file(folder / "active_config").strip() or "default"
    of_gcloud = cloud_access.read_ini(folder / f"configurations/config_{active}").get("core", "project", fallback="")
    named = (stored.get("project_id"), env.get("CLOUDSDK_CORE_PROJECT"), of_gcloud, stored.get("quota_project_id"))
    return [str(each) for each in named if each][:1]


def vertex_host(location: str) -> str:
    """Return the host that serves Vertex in a region, a multi-region or the location `global`."""
    if location in ("eu", "us"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com".removeprefix("global-")


def _write_made_up_login(setup: WorkerSetup) -> Path:
    """Give the worker a login file of the one kind that names its own token server, and return the file's path."""
    login = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/0/locations/global/workloadIdentityPools/fleet/providers/fleet",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"https://{TOKEN_HOST}/token",
        "credential_source": {"file": str(setup.write("google-subject", "placeholder"))},
    }
    return setup.write("google-login.json", json.dumps(login))


def _token_route(placeholder: str) -> Route:
    """Return the route on which the gateway answers a request for an access token with the placeholder."""
    reply = {
        "access_token": placeholder,
        "token_type": "Bearer",
        "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "expires_in": _TOKEN_SECONDS,
    }
    return Route(
        scheme="https",
        host=TOKEN_HOST,
        port=443,
        provider="google-vertex",
        rules=[Rule(methods=["POST"], path="/token", reply=json.dumps(reply))],
        placeholder="",
        headers={},
        credential=None,
        isLocal=False,
        budgetStatus=402,
    )
