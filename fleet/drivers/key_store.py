"""Holds the credentials that a driver keeps out of one run's sandbox, and the servers that may be sent them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fleet.config.syntax import shipped
from fleet.drivers.placeholders import looks_random, placeholder_for
from fleet.gateway_types import CredentialSource, Route, Rule
from fleet.wire import Json


def gateway_data() -> Json:
    """Return the contents of harnesses/shared/gateway.yaml."""
    data: Json = shipped("harnesses", "shared/gateway")
    return data


class ServedKey(NamedTuple):
    """Describes a credential that the gateway puts in the place of a placeholder."""

    placeholder: str
    # The lower-case names of the headers that can carry the credential, each with the text that precedes it.
    headers: dict[str, str]
    source: CredentialSource
    # The variable or the setting that gives the credential.
    name: str


class ReadableKey(NamedTuple):
    """Names a credential that the worker can read, and says why."""

    name: str
    why: str
    # Whether the user has asked for this, by a flag or by the config. Otherwise the spawn warns.
    is_chosen: bool = False


@dataclass
class Provider:
    """Describes one model provider that a worker may call."""

    name: str
    # The base URLs that may be sent the provider's credentials.
    urls: list[str]
    # Whether the worker needs this provider. Only then is it given a key that the gateway cannot serve.
    is_in_use: bool
    # Why the gateway cannot serve the provider, or "" if it can.
    problem: str = ""
    # Whether the provider is called with a subscription that the user has not put behind the gateway.
    shares_login: bool = False
    # A settings file that the worker can edit and that sets this provider up, and the other URLs which that file
    # names. Calls to those URLs are metered, but get no credential.
    editable_file: Path | None = None
    editable_urls: list[str] = field(default_factory=list)
    # Whether only another worker or a repository's role, and none of the user's settings, may have chosen it.
    is_delegated_choice: bool = False
    # The variables from which the harness takes a key, each with its custom header or "" for the usual headers.
    variables: dict[str, str] = field(default_factory=dict)
    keys: list[ServedKey] = field(default_factory=list)
    # Whether the worker holds a real key of this provider.
    has_readable_key: bool = False
    # For a cloud, these are the calls that are admitted at each URL instead of the usual ones, and any further routes.
    own_rules: dict[str, list[Rule]] = field(default_factory=dict)
    own_routes: list[Route] = field(default_factory=list)

    @property
    def is_served(self) -> bool:
        """Return whether the provider's calls pass through the gateway."""
        return not self.problem and not self.shares_login


@dataclass
class KeyStore:
    """Collects the placeholders of one run, and the credentials that stay readable in it."""

    is_gateway_on: bool = False
    serves_subscriptions: bool = False
    # Given a base URL, this returns the URL that the harness must use so that its calls pass through the gateway.
    url_for: Callable[[str], str] = str
    # Why the gateway can serve none of this run's providers, or "" if nothing prevents it.
    obstacle: str = ""

    providers: dict[str, Provider] = field(default_factory=dict)
    # Both are keyed by the real credential.
    placeholders: dict[str, str] = field(default_factory=dict)
    readable: dict[str, ReadableKey] = field(default_factory=dict)
    # The caller's variables from which the settings took a key that they now have a placeholder for.
    replaced_variables: set[str] = field(default_factory=set)
    # The values that stand in for the variables of the user's cloud login, wherever those are set.
    cloud_variables: dict[str, str] = field(default_factory=dict)
    # The user's files that may hold one of the credentials, such as a settings file or a key command's script.
    files: list[Path] = field(default_factory=list)

    def placeholder(self, secret: str) -> str:
        """Return the run's placeholder for a credential.

        From now on the credential is redacted, is replaced wherever else it occurs in the worker's variables and
        files, and is searched for by the shim. The caller must add the route on which the gateway puts it back.
        """
        if secret not in self.placeholders:
            self.placeholders[secret] = placeholder_for(secret)
        return self.placeholders[secret]

    @property
    def hidden_secrets(self) -> list[str]:
        """Return the credentials that must occur nowhere in the sandbox, longest first.

        A made-up key such as `ollama` is left out, because the same word may rightly occur in other settings.
        """
        hidden = (secret for secret in self.placeholders if looks_random(secret) and secret not in self.readable)
        return sorted(hidden, key=len, reverse=True)

    def with_placeholders(self, text: str) -> str:
        """Replace each hidden credential in a text with its placeholder."""
        for secret in self.hidden_secrets:
            text = text.replace(secret, self.placeholders[secret])
        return text
