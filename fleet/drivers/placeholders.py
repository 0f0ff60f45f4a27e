"""Makes the worthless placeholders that a worker gets instead of its keys and tokens."""

from __future__ import annotations

import base64
import json
import re
import secrets

from fleet.wire import Json

# A token expires in the year 2100, so that no harness tries to refresh it.
DISTANT_EXPIRY = 4_102_444_800

_LABEL = "fleetplaceholder"
_RANDOM_BYTES = 16
# Harnesses choose their kind of login, and even the form of a request, by how a key starts.
_KIND_OF_KEY = re.compile(r"sk-ant-[a-z]{3,5}\d\d-|sk-(admin|or-v1|proj|svcacct)-|sk-|AIza|(csk|gsk|hf|nvapi|xai)[-_]")
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{12,}|\S{20,}")


def placeholder_for(secret: str) -> str:
    """Return a new random placeholder that has the shape of this key or token.

    The placeholder for a JSON Web Token keeps the claims that name the account and its plan.
    """
    random_part = _LABEL + secrets.token_hex(_RANDOM_BYTES)
    claims = jwt_claims(secret)
    if claims is not None:
        kept = {name: value for name, value in claims.items() if name.endswith("/auth")}
        return f"{_encode({'alg': 'none', 'typ': 'JWT'})}.{_encode({**kept, 'exp': DISTANT_EXPIRY})}.{random_part}"
    kind = _KIND_OF_KEY.match(secret)
    return f"{kind[0] if kind else ''}{random_part}".ljust(len(secret), "0")


def jwt_claims(token: str) -> Json | None:
    """Return the claims of a JSON Web Token without checking its signature, or None for any other text."""
    try:
        _header, payload, _signature = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    except ValueError:
        return None
    return claims if isinstance(claims, dict) else None


def looks_random(text: str) -> bool:
    """Return whether a key is unlikely to occur in ordinary text, unlike a made-up key such as `ollama`."""
    return bool(_RANDOM_TEXT.fullmatch(text))


def _encode(part: Json) -> str:
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
