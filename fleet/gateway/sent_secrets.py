"""Finds the secrets in the headers that the gateway has added to a request, so that no reply quotes one to a worker."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Iterable

# A signer adds these too. They hold no secret, and an error that names them is easier to understand.
_PLAIN_HEADERS = ("x-amz-content-sha256", "x-amz-date", "x-goog-user-project")


def secrets_in(added: Iterable[tuple[str, str]]) -> list[bytes]:
    """Return the value of each header without its scheme, and the password in a Basic login.

    AWS, for example, quotes the session token when it rejects a signature.
    """
    secrets = []
    for name, value in added:
        scheme, _, secret = value.rpartition(" ")
        if name not in _PLAIN_HEADERS:
            secrets.append(secret.encode("latin-1"))
        if scheme == "Basic":
            with contextlib.suppress(ValueError):
                username, _, password = base64.b64decode(secret).partition(b":")
                secrets.append(password or username)
    return secrets
