"""Turns the user's private registries and git repositories into routes on which the gateway adds their logins."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from fleet.config.keys import PackageSource
from fleet.config.syntax import shipped
from fleet.drivers.editable_settings import is_restricted
from fleet.drivers.placeholders import looks_random
from fleet.drivers.worker_setup import WorkerSetup
from fleet.gateway_types import CredentialSource, Route, Rule, SignerModule
from fleet.paths import read_small_file
from fleet.runner.local import gateway_certificates
from fleet.runner.local.registries import compiled, npm, python
from fleet.runner.local.registries.listed import ListedLogins, Unusable
from fleet.runner.local.registries.user_settings import DUMMY_TOKEN, Login, Registry, UserSettings
from fleet.runner.local.run_environment import given_variables
from fleet.runner.local.run_inputs import RunInputs
from fleet.sandbox import network

_READ = ["GET", "HEAD"]
# Many other tools send these to a forge's API, which refuses a wrong token where it would accept none.
_FORGE_VARIABLE = re.compile(r"(GH|GITHUB|GITLAB|GL)(_API|_ACCESS)?_(TOKEN|PAT)")


class Source(NamedTuple):
    """Describes one registry or repository that the gateway serves to a run."""

    # The URL has no login and no final slash.
    url: str
    # This is "git", "listed", or a key of `kinds` in permissions/shared/registries.yaml.
    kind: str
    login: Login | SignerModule | None


class Served(NamedTuple):
    """Holds the registries and repositories of one run, and what the gateway and the worker's tools need for them."""

    sources: list[Source]
    routes: list[Route]
    # The user's CA files, by the variable that overrides the setting which names the file.
    authorities: dict[str, Path]


def serve(inputs: RunInputs, setup: WorkerSetup) -> Served:
    """Find the sources that a run may read with the user's logins, hide their tokens, and return their routes."""
    config = inputs.config.gateway
    if not inputs.launch.hardened or inputs.launch.network == "none":
        return Served([], [], {})
    if not config.enabled:
        if config.registries or config.repositories:
            setup.warnings.append("gateway.registries and gateway.repositories are unused: gateway.enabled is false")
        return Served([], [], {})

    user = UserSettings(setup)
    found = [each for tool in (npm, python, compiled) for each in tool.registries(user)]
    # The listed sources come first, so that the config overrides a tool's settings for the same URL.
    sources = _listed_sources(inputs, user, found)
    if config.find_registries:
        sources += _usable(setup, found, listed=sources)
    if sources and (variable := network.unsupported_proxy(setup.trusted_env)):
        setup.warnings.append(f"your private packages are out of reach, because {variable} names no plain HTTP proxy")
        return Served([], [], {})

    _note_project_logins(user, sources)
    if not sources:
        return Served([], [], {})
    _hide_tokens(inputs, setup, sources)
    _give_dummy_tokens(inputs, user)
    bundles = ({"SSL_CERT_FILE": str(file)} for file in user.authorities.values())
    trusted = "".join(gateway_certificates.own_authorities(bundle, setup.home) for bundle in bundles)
    follows_network = inputs.launch.network != "open" and not inputs.permission.allow_registries
    routes = _routes(sources, follows_network=follows_network, trusted=trusted)
    return Served(sources, routes, user.authorities)


def _routes(sources: list[Source], *, follows_network: bool, trusted: str) -> list[Route]:
    """Return the sources' routes. The gateway takes the first that admits a request, so the narrowest come first."""
    data = shipped("permissions", "shared/registries")
    below_url, on_server = [], []
    for source in sorted(sources, key=lambda each: (each.kind != "git", "*" in each.url, -len(each.url))):
        base = urlsplit(source.url).path
        if source.kind == "git":
            below_url.append(_route(source, _git_rules(base), never=[]))
            continue
        paths = _paths_of(source.kind)
        rules = [Rule(methods=_READ, path=f"{base}/{path}") for path in (*paths["reads"], *paths["layouts"])]
        rules += [Rule(methods=["POST"], path=f"{base}/{path}", query="") for path in paths["queries"]]
        below_url.append(_route(source, rules, never=data["never"]))
        parent, _, folder = base.rpartition("/")
        elsewhere = [f"{parent}/{path}" for path in paths["beside"] if folder in data["indexFolders"]]
        elsewhere += [f"/{path}" for path in paths["layouts"] if base]
        if elsewhere:
            rules = [Rule(methods=_READ, path=path) for path in elsewhere]
            on_server.append(_route(source, rules, never=data["never"]))
    for route in (*below_url, *on_server):
        route["followsNetwork"], route["trusted"] = follows_network, trusted
    return [*below_url, *on_server]


def _paths_of(kind: str) -> dict[str, list[str]]:
    """Return each group of paths for one kind of registry. A listed registry gets those of every kind."""
    kinds = shipped("permissions", "shared/registries")["kinds"]
    chosen = list(kinds.values()) if kind == "listed" else [kinds[kind]]
    groups = ("reads", "beside", "layouts", "queries")
    return {group: list(dict.fromkeys(path for each in chosen for path in each.get(group, []))) for group in groups}


def _git_rules(path: str) -> list[Rule]:
    """Return the rules that admit a fetch of one repository, and nothing else."""
    names = dict.fromkeys([path, path.lower()])  # GitHub ignores case, and Go writes module paths in either.
    rules = [Rule(methods=["GET"], path=name, query="go-get=1") for name in names]
    for name in (each + suffix for each in names for suffix in ("", ".git")):
        rules.append(Rule(methods=["GET"], path=f"{name}/info/refs", query="service=git-upload-pack"))
        rules.append(Rule(methods=["POST"], path=f"{name}/git-upload-pack", query=""))
    return rules


def _route(source: Source, rules: list[Rule], *, never: list[str]) -> Route:
    parts = urlsplit(source.url)
    login = source.login
    headers: dict[str, str] = {}
    credential: CredentialSource | None
    if isinstance(login, Login):
        headers, credential = {login.header: ""}, {"kind": "value", "value": login.value}
    else:
        credential = login
    return Route(
        scheme="https" if parts.scheme == "https" else "http",
        host=(parts.hostname or "").rstrip("."),
        port=parts.port or (443 if parts.scheme == "https" else 80),
        provider=source.url,
        rules=rules,
        # A tool sends no login that it does not have, so the run's own listener is all that identifies the worker.
        placeholder="",
        headers=headers,
        credential=credential,
        passesOthers=True,
        isLocal=False,
        budgetStatus=403,
        isForPackages=True,
        neverPaths=never,
    )


def _listed_sources(inputs: RunInputs, user: UserSettings, found: list[Registry]) -> list[Source]:
    """Return the sources that the config lists. Warn of each one that has no login."""
    config, setup = inputs.config.gateway, user.setup
    entries = [*((each, "listed") for each in config.registries), *((each, "git") for each in config.repositories)]
    if not entries:
        return []
    if file := next((each for each in inputs.paths.config.glob("config.*") if is_restricted(setup, each)), None):
        setup.warnings.append(f"the registries and repositories in {file} are not served: workers here can edit it")
        return []
    logins = ListedLogins(user)
    sources = []
    for entry, kind in entries:
        url = _plain(entry.url).removesuffix(".git" if kind == "git" else "")
        try:
            login = logins.of(entry, is_git=kind == "git") or _found_login(entry, found)
        except Unusable as problem:
            setup.warnings.append(f"the worker has no login for {entry.url}, because {problem}")
            login = None
        sources.append(Source(url, kind, login))
        if kind == "git":
            user.note_authority(f"git {url}", logins.git_setting("sslcainfo", url))
    return sources


def _found_login(entry: PackageSource, found: list[Registry]) -> Login:
    """Return the login that a package manager's settings have for a listed registry, or raise `Unusable`."""
    for registry in sorted(found, key=lambda each: -len(_plain(each.url))):
        is_below = f"{_plain(entry.url)}/".startswith(f"{_plain(registry.url)}/")
        if is_below and entry.username in (None, registry.login.username):
            return registry.login
    for_user = f" for {entry.username}" if entry.username else ""
    raise Unusable(f"your settings and ~/.netrc have none{for_user}: give its entry a tokenVariable or a tokenCommand")


def _usable(setup: WorkerSetup, found: list[Registry], *, listed: list[Source]) -> list[Source]:
    """Return the registries that the gateway can serve and that the config does not list. Warn of the others."""
    sources: dict[tuple[str, str], Source] = {}
    for registry in found:
        url = _plain(registry.url)
        if any(url == each.url for each in listed):
            continue
        if registry.obstacle and url.startswith("https:"):
            fix = "if its certificate is valid, or SSL_CERT_FILE names its authority, list it in gateway.registries"
            setup.leave_behind(f"your login for {url}, because {registry.obstacle}", fix)
        elif not re.fullmatch(r"[ -~]+", registry.login.value):
            setup.warnings.append(f"the login for {url} in {registry.login.origin} is not one line of plain ASCII")
        else:
            sources.setdefault((url, registry.kind), Source(url, registry.kind, registry.login))
    return list(sources.values())


def _hide_tokens(inputs: RunInputs, setup: WorkerSetup, sources: list[Source]) -> None:
    """Have the tokens redacted in all output, and have the shim prove that the worker cannot read them.

    A token that the worker gets in some other way, as with `--env` or for an MCP server, stays as it is. The user is
    told of that, and of each registry that is served without being listed.
    """
    given = json.dumps([given_variables(inputs) | setup.env, setup.servers, setup.files], ensure_ascii=False)
    given = setup.keys.with_placeholders(given)
    for source in sources:
        login = source.login
        if not isinstance(login, Login):
            continue
        file = Path(login.origin)
        is_granted = file.is_absolute() and any(map(file.resolve().is_relative_to, setup.granted_reads))
        secrets = list(filter(looks_random, login.secrets))
        setup.secrets.update(secrets)
        notice = ""
        if is_granted or any(secret in given for secret in secrets):
            how = f"{file} is granted" if is_granted else "--env, a role or an MCP server gives it to them"
            notice = f"workers can read your token for {source.url}, and use it as they like, because {how}"
        else:
            for secret in secrets:
                setup.keys.placeholder(secret)
            if source.kind not in ("git", "listed"):
                notice = (
                    f"workers can download from {source.url} with your login from {login.origin}, which they cannot "
                    "read; to stop that, set gateway.findRegistries to false"
                )
        if notice and notice not in setup.notices:
            setup.notices.append(notice)


def _give_dummy_tokens(inputs: RunInputs, user: UserSettings) -> None:
    """Set the variables that the tools take a token from, unless the user gives the worker the real value."""
    env = user.setup.env
    for name in user.token_variables - given_variables(inputs).keys() - env.keys():
        env[name] = "" if _FORGE_VARIABLE.fullmatch(name) else DUMMY_TOKEN
        if name.startswith("CARGO_REGISTRIES_"):  # Cargo reads that variable only through this provider.
            env[name.removesuffix("TOKEN") + "CREDENTIAL_PROVIDER"] = "cargo:token"


def _note_project_logins(user: UserSettings, sources: list[Source]) -> None:
    """Check each login in the project's .npmrc, without using it.

    If its registry is served, the variable that it names gets a dummy token. If not, the user is told how to serve it.
    """
    setup = user.setup
    file = setup.project.users_root / ".npmrc"
    served_hosts = {urlsplit(source.url).netloc for source in sources}
    for name, value in npm.settings_in("" if file.is_symlink() else read_small_file(file)).items():
        place = re.fullmatch(r"//([\w.:-]+)/[\w./@%-]*:(_authToken|_auth|_password)", name, re.ASCII)
        if place and place[1] in served_hosts:
            user.token_variables.update(re.findall(r"^\$\{(\w*(?:TOKEN|AUTH|PASSWORD|_PAT))\}$", value, re.ASCII))
        elif place and value.strip("${}") not in setup.granted_env:
            setup.leave_behind(f"the login for {place[1]} in the project's .npmrc", "list it in gateway.registries")


def _plain(url: str) -> str:
    """Return a URL without its login, its query and its final slash."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}"
