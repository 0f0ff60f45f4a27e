"""Starting a harness for real, in a fleet that is thrown away afterwards, so that the user's own is untouched."""

from __future__ import annotations

import contextlib
import json
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fleet.client import Client
from fleet.entry_points import Script, script_command
from fleet.errors import ErrorCode, FleetError
from fleet.paths import TEMPORARY, FleetPaths, delete_tree
from fleet.routing.inventory import Inventory
from fleet.settings.harnesses import NO_HARNESS
from fleet.wire import OPERATOR, Json


class HarnessProbe:
    def __init__(self, client: Client, workspace: Path) -> None:
        self._client, self._workspace = client, workspace

    def ask(self, harness: str) -> Inventory:
        """No model is called."""
        try:
            return Inventory.model_validate_json(self._try(harness, "review-readonly", None)["output"])
        except FleetError as error:
            if error.code == ErrorCode.AUTH and "no provider" in error.message:
                return Inventory(models={}, has_login=False)
            raise

    def verify(self, permission_profile: str, *, with_browser: bool) -> Json:
        """Each promise of a profile, from a real unit. It needs no harness."""
        browser = shlex.join(script_command(Script.BROWSER))
        verdict: Json = {"permissionProfile": permission_profile, "sandbox": None, "browser": [], "problem": None}
        try:
            result = self._try(NO_HARNESS.name, permission_profile, browser if with_browser else "echo []")
        except FleetError as error:
            if error.code != ErrorCode.SANDBOX:
                raise
            return verdict | {"promises": error.details.get("promises", []), "problem": error.to_json()["error"]}
        return verdict | {
            "sandbox": result["sandbox"],
            "promises": result["promises"],
            "browser": json.loads(result["output"]),
        }

    def _try(self, harness: str, permission_profile: str, check: str | None) -> Json:
        arguments = {"harness": harness, "permissionProfile": permission_profile, "cwd": str(self._workspace)}
        return self._client.call("trial", {**arguments, "check": check}) or {}


@contextlib.contextmanager
def probe_harness(user: Client, *, with_config: bool = True) -> Iterator[HarnessProbe]:
    with temporary_fleet(user) as client:
        workspace = client.paths.state.parent / "work"
        (workspace / ".git/hooks").mkdir(parents=True)  # So that the promises about git have something to hold.
        (workspace / ".git/config").touch()
        if not with_config:
            client.paths = client.paths._replace(config=client.paths.state)
            (client.paths.config / "config.yaml").touch()
        client.on_note = lambda _: None
        yield HarnessProbe(client, workspace)


@contextlib.contextmanager
def temporary_fleet(user: Client) -> Iterator[Client]:
    """With the user's config. If we are killed, its daemon removes it."""
    folder = Path(tempfile.mkdtemp(prefix=TEMPORARY)).resolve()
    client = Client(user.env, user.on_note, user.manager)
    client.watched = user.watched
    client.paths = FleetPaths.from_environment({"AGENT_FLEET_HOME": str(folder / "state")})._replace(
        config=user.paths.config
    )
    try:
        client.paths.state.mkdir(mode=0o700)
        (client.paths.state / "temporary").touch()
        yield client
    finally:
        with contextlib.suppress(FleetError):
            if client.is_set_up():
                with contextlib.suppress(FleetError):
                    client.manager = OPERATOR
                    client.call("stop", {"all": True})
                    client.call("wind-down", {})
                client.take_down()
        delete_tree(folder)
