"""Has the gateway serve Bedrock and Vertex, with the user's own cloud login or with an API key."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from fleet.config.syntax import shipped
from fleet.drivers import aws_login, google_login
from fleet.drivers.cloud_access import CannotServe, CloudAccess, HandedOver
from fleet.drivers.endpoints import UNKNOWN_CREDENTIAL, ModelEndpoint, is_key, known_providers, variables_of
from fleet.drivers.key_store import Provider
from fleet.drivers.worker_setup import WorkerSetup
from fleet.gateway_types import Rule
from fleet.wire import Json

_CLOUD_HOST = re.compile(
    r"(bedrock-(runtime|mantle)\.[\w-]+\.(amazonaws\.com|api\.aws)|.*aiplatform.*\.googleapis\.com)"
)
_SKIPS_LOGIN = re.compile(r"\w*(SKIP_{0}_AUTH|{0}_SKIP_AUTH)".format("(BEDROCK|MANTLE|VERTEX)"))


def serve(
    setup: WorkerSetup, provider: Provider, env: Mapping[str, str], *, has_key: bool = False, may_log_in: bool = True
) -> bool:
    """Put a provider's calls through the gateway if the provider is a cloud, and return whether that was done.

    `env` has the user's variables, with those of the harness's settings that no worker can edit. `has_key` says that
    those settings hold an API key for the provider. `may_log_in` says that the user, and no worker, chose the provider.
    """
    clouds = shipped("harnesses", "shared/clouds")
    name = next((name for name, cloud in clouds.items() if provider.name in cloud["providers"]), None)
    if name is None or not setup.keys.is_gateway_on or setup.keys.obstacle or not provider.urls:
        return False
    login = aws_login if name == "aws" else google_login
    skips_login = any(_SKIPS_LOGIN.fullmatch(each) and str(env[each]).lower() in ("1", "true") for each in env)
    needs_login = not (has_key or skips_login or env.get(login.KEY_VARIABLE))
    if needs_login and provider.editable_file:
        provider.problem = f"workers here can edit {provider.editable_file}, which chooses the provider or its URL"
        setup.warnings.append(f"the gateway cannot use your login for {provider.name}: {provider.problem}")
        return False
    if needs_login and not may_log_in:
        provider.problem = "your own settings do not name that provider"
        return False
    try:
        found = login.access(setup, env, needs_login=needs_login)
    except CannotServe as problem:
        provider.problem = str(problem)
        if not isinstance(problem, HandedOver):
            setup.warnings.append(f"the gateway cannot use your login for {provider.name}: {problem}")
        return False
    provider.problem = ""
    provider.keys += [found.login] if found.login else []
    _admit_calls(setup, provider, found, clouds[name])
    setup.pass_env([login.KEY_VARIABLE])
    _give_variables(setup, provider, found, env)
    return True


def _admit_calls(setup: WorkerSetup, provider: Provider, found: CloudAccess, cloud: Json) -> None:
    """Record the URLs at which the provider is called, and the calls that are admitted there."""
    optional_urls = []
    # A login must not be sent to the cloud's own hosts if the user has named another server.
    if all(_CLOUD_HOST.fullmatch(urlsplit(url).hostname or "") for url in provider.urls):
        # A closed network admits only the kinds of host that the harness is known to need, in each region.
        kinds = {url.partition(".")[0] for url in provider.urls}
        needed = [*found.urls, *(url for url in found.optional_urls if url.partition(".")[0] in kinds)]
        provider.urls = list(dict.fromkeys([*needed, *provider.urls]))
        optional_urls = found.optional_urls
    endpoints = setup.endpoints or []
    credential = next((each.credential for each in endpoints if each.provider == provider.name), UNKNOWN_CREDENTIAL)
    # This drops the cloud's login server, which the worker no longer needs.
    urls = [*provider.urls, *provider.editable_urls]
    others = [each for each in endpoints if each.provider != provider.name]
    setup.endpoints = [*others, *(ModelEndpoint(provider.name, url, credential) for url in urls)]
    provider.own_rules = {url: _rules(url, cloud, found.projects) for url in (*urls, *optional_urls)}
    provider.own_routes = found.routes


def _rules(url: str, cloud: Json, projects: list[str]) -> list[Rule]:
    """Return the rules that admit a cloud's calls below one base URL."""
    # A base URL may already name the publisher, and a harness may fill in a segment such as `${PROJECT}` by itself.
    base = re.sub(r"/(publishers|endpoints)/.*", "", urlsplit(url).path.rstrip("/"))
    base = re.sub(r"[^/]*[${][^/]*", "*", base)
    infixes = [infix for infix in cloud["infixes"] if "{project}" not in infix]
    infixes += [infix.format(project=project) for infix in cloud["infixes"] for project in projects]
    rules = []
    for api, calls in cloud["calls"].items():
        for method, path in map(str.split, calls):
            for infix in dict.fromkeys(infixes):
                rule = Rule(methods=[method], path=base + infix + path)
                if method == "WEBSOCKET":
                    rule["methods"], rule["websocket"] = ["GET"], True
                if api != "free":
                    rule["api"] = api
                rules.append(rule)
    return rules


def _give_variables(setup: WorkerSetup, provider: Provider, found: CloudAccess, env: Mapping[str, str]) -> None:
    """Give the worker the provider's settings, and the made-up login in place of the user's."""
    settings = [name for name in variables_of(provider.name, setup.caller_env, "variablesInUse") if not is_key(name)]
    setup.pass_env(settings)
    variables = dict(found.variables)
    url_variable = known_providers()[provider.name].get("urlVariable", "")
    if env.get(url_variable) in provider.urls:
        variables[url_variable] = setup.keys.url_for(env[url_variable])
    setup.keys.cloud_variables |= variables
    setup.env |= {name: value for name, value in variables.items() if value or name in setup.users_env}
