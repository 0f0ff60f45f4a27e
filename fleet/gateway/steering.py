"""Refuses the headers with which a worker could have the user's own model proxy send the real key to another server."""

from __future__ import annotations

import re

from fleet.gateway.interfaces import Headers
from fleet.gateway.routes import Match, carriers
from fleet.proxy.peers import HttpError

# A Portkey config can name a host too, unless it is the id of one that the user has saved there.
_STEERING = re.compile(r"(helicone|x-portkey)-[^:]*(host|url|base|fallbacks)[^:]*:.*|x-portkey-config:(?!pc-[\w-]+$).*")


def check_steering_headers(match: Match, headers: Headers, allowed: list[str]) -> None:
    """Raise `HttpError` if a request that gets a credential has such a header, and `allowed` does not list it."""
    with_credential = [route for route in match.authenticating if route["credential"]]
    replaced = {name for route in with_credential for name in carriers(route, headers)}
    listed = {(name.strip().lower(), value.strip()) for name, _, value in (each.partition(":") for each in allowed)}
    for name, value in headers if with_credential else ():
        if _STEERING.fullmatch(f"{name}:{value}") and name not in replaced and (name, value) not in listed:
            fix = f'if it is your own, add "{name}: VALUE" to gateway.allowHeaders in your config'
            raise HttpError(403, f"the header {name} could send the real key to another server; {fix}")
