"""Shows the results of the `web` commands."""

from __future__ import annotations

from fleet.display.text import Renderer, listing
from fleet.wire import Json


def address(document: Json) -> str:
    """Return where the web interface is served, with the link to sign in."""
    if document["url"] is None:
        return "the web interface's units are removed"
    how = "by a systemd user unit " if document["installed"] else ""
    return (
        f"the web interface is served {how}at {document['url']}\n"
        f"sign in with this link, which works once, for 10 minutes:\n{document['loginUrl']}"
    )


def _token(document: Json) -> str:
    if "tokens" in document:
        return listing("tokens", "name", "access", "createdAt")(document)
    return f"revoked {document['revoked']}" if "revoked" in document else str(document["token"])


RENDERERS: dict[str, Renderer] = {"web": address, "web token": _token}
