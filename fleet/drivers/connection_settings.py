"""Takes the proxy and CA variables out of a harness's own settings, where they would override the sandbox's."""

from __future__ import annotations

from pathlib import Path

from fleet.drivers.editable_settings import is_restricted
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

_AUTHORITY_VARIABLES = ("CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


def is_connection_variable(name: str) -> bool:
    """Return whether a variable names a proxy or a file of CA certificates."""
    return name.lower().endswith("_proxy") or name in _AUTHORITY_VARIABLES


def take_connection_variables(setup: WorkerSetup, variables: Json, file: Path) -> None:
    """Move the proxy and CA variables out of `variables`, which come from a settings file, and into the setup.

    They still count there, as the user's own proxy and CA. Those in a file that the worker can edit do not, because
    the worker could read the real key by having the gateway send it through a proxy of the worker's choice.
    """
    taken = {name: str(variables.pop(name)) for name in list(variables) if is_connection_variable(name)}
    if not (setup.keys.is_gateway_on and is_restricted(setup, file)):
        setup.proxy_variables |= taken
    elif ignored := [name for name, value in taken.items() if setup.users_env.get(name) != value]:
        flags = " ".join(f"--env {name}=VALUE" for name in ignored)
        setup.warnings.append(f"workers here can edit {file}, so its {', '.join(ignored)} is ignored: add {flags}")
