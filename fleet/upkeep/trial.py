"""Starting a harness for real, in a fleet that is thrown away afterwards, so that the user's own is untouched."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fleet.client import Client
from fleet.errors import FleetError
from fleet.paths import Home, delete_tree
from fleet.routing.inventory import Inventory


class Trial:
    def __init__(self, client: Client, workspace: Path) -> None:
        self._client, self._workspace = client, workspace

    def ask(self, harness: str, permission_profile: str = "review-readonly") -> Inventory:
        """No model is called."""
        arguments = {"harness": harness, "permissionProfile": permission_profile, "cwd": str(self._workspace)}
        try:
            return Inventory.model_validate(self._client.call("describe", arguments))
        except FleetError as error:
            if error.code == "auth" and "no provider" in error.message:
                return Inventory(models={}, has_login=False)
            raise


@contextlib.contextmanager
def trial(user: Client, *, with_config: bool = True) -> Iterator[Trial]:
    folder = Path(tempfile.mkdtemp(prefix="agent-fleet-trial-")).resolve()
    client = Client(user.env, lambda _: None)
    client.home = Home.from_environment({"AGENT_FLEET_HOME": str(folder / "state")})
    try:
        (folder / "work").mkdir()
        if with_config:
            client.home = client.home._replace(config=user.home.config)
        else:
            client.home.config.mkdir(mode=0o700)
            (client.home.config / "config.yaml").touch()
        yield Trial(client, folder / "work")
    finally:
        with contextlib.suppress(FleetError):
            if client.is_set_up():
                with contextlib.suppress(FleetError):
                    client.call("stop", {"all": True})
                client.take_down()
                client.set_up_lock.unlink()
        delete_tree(folder)
