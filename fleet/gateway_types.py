"""Defines the file that tells the gateway how to serve one run.

The daemon writes the file into the run's folder, which no sandbox shows. A newer gateway may have to read an older
file, so add fields, and never change or drop one.
"""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

from fleet.wire import Json
from fleet.wire_types import ProxyPolicy


class Rule(TypedDict):
    """Admits the requests that have one of these methods and match this path."""

    # A WebSocket's handshake is a GET, and is admitted only if `websocket` is true.
    methods: list[str]
    # The whole path at the server, without the query. `*` matches within one segment, and `**` across segments.
    path: str
    # If this is given, the request's query must be exactly this text.
    query: NotRequired[str]
    websocket: NotRequired[bool]
    # If this is given, the request is a model call: it is checked against the budgets, and its reply is metered in
    # this format, which is "anthropic", "responses", "chat", "gemini" or another that the meter knows.
    api: NotRequired[str]
    # If this is given, the gateway answers with this JSON text by itself, and the request reaches no server.
    reply: NotRequired[str]


class FixedKey(TypedDict):
    """Holds a credential that does not change during the run."""

    kind: Literal["value"]
    value: str


class KeyCommand(TypedDict):
    """Describes a command that prints a credential.

    The gateway runs the command outside any sandbox, so it must come from the user's own settings, never from a file
    that a worker can write. It runs when there is no key yet, and again when the server rejects the key.
    """

    kind: Literal["command"]
    command: list[str]
    cwd: str
    # These are all the variables that the command gets.
    env: dict[str, str]
    # If this is given, a key is used for no longer than this.
    lifetimeSeconds: NotRequired[float]
    # The key that the command printed when the run was prepared, if it was run then.
    value: NotRequired[str]


class LoginFile(TypedDict):
    """Names an access token in the user's own subscription login, and says how the keeper renews the token."""

    kind: Literal["login"]
    driver: str
    file: str
    account: str
    # The harness's program, the model and the variables with which the keeper is run.
    command: str
    model: str | None
    env: dict[str, str]


class SignerModule(TypedDict):
    """Names a module of `fleet.gateway` whose `make_signer(options)` returns a `Signer` for the route's requests."""

    kind: Literal["signer"]
    module: str
    options: Json


CredentialSource = FixedKey | KeyCommand | LoginFile | SignerModule


class Route(TypedDict):
    """Describes the requests to one server that the gateway reads, and the credential that it adds to them.

    Several routes may share a server. A request gets the credential of every route that admits it and whose placeholder
    it carries, and is metered under the first of those. A request with no placeholder takes the first route that has
    none and admits it.
    """

    scheme: Literal["http", "https"]
    # The host is in lower case, and an IPv6 address has no brackets. A leading `*.` stands for exactly one label.
    host: str
    port: int
    provider: str
    rules: list[Rule]
    # A request gets the credential only if one of `headers` contains this text. If the text is empty, every admitted
    # request gets the credential.
    placeholder: str
    # The lower-case names of the headers that can carry the credential, each with the text that precedes it, such as
    # {"authorization": "Bearer "}. Each of these headers that contains the placeholder is replaced whole.
    headers: dict[str, str]
    # This is None for a server that needs no credential, and is only metered.
    credential: CredentialSource | None
    # More headers that are set whole whenever the credential is added.
    extraHeaders: NotRequired[dict[str, str]]
    # Whether other requests to the server are forwarded as they came, with no credential added. By default they are
    # refused. A request that carries the placeholder to a path that no rule admits is refused in either case.
    passesOthers: NotRequired[bool]
    # Whether the server runs on the user's own hardware, so that no vendor's prices apply.
    isLocal: bool
    # The HTTP status with which a call over a budget is refused. It must be one that the harness does not retry.
    budgetStatus: int
    # Whether the server is a package registry or a git host. The worker then gets plain errors, and no cookies.
    isForPackages: NotRequired[bool]
    # Whether the run's network must admit the server. By default a route's requests are sent in any network.
    followsNetwork: NotRequired[bool]
    # No rule admits a path in which one of these regular expressions is found. The path is decoded and in lower case.
    neverPaths: NotRequired[list[str]]
    # More CA certificates of the user's as PEM, which the settings of a package manager or of git name.
    trusted: NotRequired[str]


class GatewayRun(TypedDict):
    """Holds all that the gateway needs to serve one run."""

    runId: str
    worker: str
    # The shim shows this to hand over its listeners. The harness never sees it.
    ticket: str
    # This is in the proxy's URL. It is empty in a closed network, where only the worker can reach the listeners.
    password: str
    # The name that the socket and the service of the run's gateway share.
    unit: str
    routes: list[Route]
    # This says which proxy leads to the routes' servers. The policy for all other connections is in `network.json`,
    # beside this file, where a live grant can change it.
    routePolicy: ProxyPolicy
    # The config's `gateway.allowHeaders`, each as "NAME: VALUE".
    allowedHeaders: NotRequired[list[str]]
    # The private key and the certificate for the routes' HTTPS hosts, as PEM, or "" if there is no such host.
    certificate: str
    # The user's own CA certificates as PEM, which the gateway trusts as well as the system's.
    trusted: str
    # The settings of the run's meter, which only the meter reads.
    metering: Json
