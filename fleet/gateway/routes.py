"""Decides which of a run's routes takes a request. It does no I/O."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from fleet.gateway.interfaces import Headers
from fleet.gateway_types import Route, Rule
from fleet.proxy.peers import HttpError
from fleet.proxy.targets import Origin

_SAME_LOOPBACK = {"localhost", "127.0.0.1"}
# A server may resolve these before it looks at a path, and so reach another path than the one that a rule admitted.
_AMBIGUOUS_PATH = re.compile(r"(^|/)\.\.?(/|$)|[\\;#?\x00-\x1f]|%(2e|2f|5c|25)", re.I)


class Match(NamedTuple):
    """Holds the route under which a request is sent and metered, and the rule of that route that admits it."""

    route: Route
    rule: Rule
    # The request gets the credential of each of these routes. A harness may send several keys in one request.
    authenticating: list[Route]


def routes_at(routes: Iterable[Route], host: str, port: int) -> list[Route]:
    """Return the routes whose server has this host and port."""
    return [route for route in routes if route["port"] == port and _is_same_host(route["host"], host)]


def server_of(route: Route, asked: Origin) -> Origin:
    """Return the server that gets a route's requests, when the client has asked for `asked`."""
    return Origin(route["scheme"], asked.host if route["host"].startswith("*.") else route["host"], route["port"])


def carriers(route: Route, headers: Headers) -> list[str]:
    """Return the names of the headers in which a request is to get the route's credential."""
    if not route["placeholder"]:
        return list(route["headers"])
    holding = (name for name, value in headers if name in route["headers"] and route["placeholder"] in value)
    return list(dict.fromkeys(holding))


def choose(routes: list[Route], method: str, target: str, headers: Headers, *, is_websocket: bool) -> Match | None:
    """Return the route and the rule for a request to the server that these routes share.

    Return None if the request is to be forwarded with no credential, and raise `HttpError` if it is refused.
    """
    claimed = [route for route in routes if route["placeholder"] and carriers(route, headers)]
    candidates = claimed or [route for route in routes if not route["placeholder"]]
    path = target.partition("?")[0]
    admitting = [
        (route, rule)
        for route in candidates
        if not _is_excluded(route, path)
        if (rule := next((each for each in route["rules"] if _admits(each, method, target, is_websocket)), None))
    ]
    if admitting and not _AMBIGUOUS_PATH.search(unquote(path)):
        route, rule = admitting[0]
        return Match(route, rule, [each for each, _ in admitting] if claimed else [route])
    if not claimed and any(route.get("passesOthers") for route in routes):
        return None
    provider = (candidates or routes)[0]["provider"]
    if not candidates:
        fix = "to use a key of its own there, spawn the worker with --env NAME"
        raise HttpError(403, f"the request to {provider} lacks the placeholder key of this run; {fix}")
    raise HttpError(403, f"the gateway does not admit {method} {path[:200]} at {provider}")


def _is_same_host(listed: str, host: str) -> bool:
    if listed.startswith("*."):
        return host.partition(".")[2] == listed[2:]
    return listed == host or {listed, host} == _SAME_LOOPBACK


def _is_excluded(route: Route, path: str) -> bool:
    patterns = route.get("neverPaths", [])
    plain_path = re.sub("/+", "/", unquote(path).lower()) if patterns else ""
    return any(re.search(pattern, plain_path) for pattern in patterns)


def _admits(rule: Rule, method: str, target: str, is_websocket: bool) -> bool:
    path, _, query = target.partition("?")
    if is_websocket and not rule.get("websocket"):
        return False
    return (
        method in rule["methods"] and rule.get("query", query) == query and bool(_pattern(rule["path"]).fullmatch(path))
    )


@functools.lru_cache(maxsize=1024)
def _pattern(path: str) -> re.Pattern[str]:
    # An encoded slash may be a separator to the server, so only `**` matches one.
    return re.compile(re.escape(path).replace(r"\*\*", ".*").replace(r"\*", "(?:(?!%2[fF])[^/])*"))
