"""Reports the keys and the model URLs in a project's own settings, which the gateway never serves.

A worker can edit those settings, so it can read a key in them, and must not have a real key sent to a URL in them.
"""

from __future__ import annotations

from pathlib import Path

from fleet.drivers.key_store import Provider, ReadableKey
from fleet.drivers.placeholders import looks_random
from fleet.drivers.worker_setup import WorkerSetup


def note_project_key(setup: WorkerSetup, file: Path, name: str, value: object) -> None:
    """Record a key in a project's settings as readable. A reference to a variable or a file is no key."""
    if isinstance(value, str) and looks_random(value) and not value.startswith(("$", "{")):
        setup.keys.readable.setdefault(value, ReadableKey(name, f"it is in {file}, which is part of the project"))


def note_project_url(setup: WorkerSetup, file: Path, provider: Provider | None, url: object) -> None:
    """Warn that calls to a URL in a project's settings go around the gateway, and so lack the user's key."""
    known = [*provider.urls, *provider.editable_urls] if provider else []
    if not setup.keys.is_gateway_on or not isinstance(url, str) or url in known:
        return
    setup.warn_once(
        f"{file} is part of the project, so calls to its URL {url} get none of your keys and are not metered: "
        "move the URL to your own settings, or hand the key over with --env"
    )
