"""models and variants, which ask the harnesses themselves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.errors import FleetError, unknown
from fleet.launch.flags import Check, SpawnFlags, to_spawn_options
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.client import Client
    from fleet.routing.inventory import Inventory

Only = Annotated[str | None, Arg("Ask only this harness.", "NAME")]
Refresh = Annotated[bool, Arg("Ask again, even if the answer is cached.")]


@command("models", where="here", gives="models warnings", reads=True)
def models(client: Client, *, harness: Only = None, refresh: Refresh = False) -> Json:
    """List the models that each installed harness offers, with their efforts.

    The answer is cached for a day, or until the harness or its settings change. No model is called.
    """
    inventories, warnings = _inventories(client, harness, refresh)
    listed = [
        {"harness": name, "model": model, "efforts": efforts}
        for name, inventory in inventories.items()
        for model, efforts in inventory.models.items()
    ]
    return {"models": listed, "warnings": warnings}


@command("variants", where="here", gives="model variants warnings", reads=True)
def variants(
    client: Client, model: Annotated[str, Arg("A model, as `models` lists it.")], *, harness: Only = None
) -> Json:
    """List the efforts that a model takes, on each harness that has it."""
    offered = models(client, harness=harness)
    found = [each for each in offered["models"] if model in (each["model"], each["model"].partition("/")[2])]
    if not found:
        raise unknown("model", model, {each["model"] for each in offered["models"]}, "see `agent_fleet models`")
    return {"model": model, "variants": found, "warnings": offered["warnings"]}


@command("trial", hidden=True)
async def try_out(call: Call, *, check: Check = None, **options: Unpack[SpawnFlags]) -> Json:
    """Start a worker, have it run a check or else ask its harness about its models and its login, and stop it."""
    from fleet.workers import utility_sandbox

    async with utility_sandbox.utility_sandbox(
        call.core, to_spawn_options(options, is_utility=True), call.env
    ) as trial:
        output, findings = (await trial.run(check)).output, call.core.records.store.findings(trial.worker.spawn_id)
        return {"output": output, "sandbox": trial.worker.sandbox, "promises": findings}


def _inventories(client: Client, only: str | None, refresh: bool) -> tuple[dict[str, Inventory], list[str]]:
    from fleet.launch.caller_setup import find_program, inventory_key
    from fleet.maintenance.probe import probe_harness
    from fleet.routing import inventory
    from fleet.routing.route import none_if_auto
    from fleet.settings import load as settings

    known, only = settings.load(client.paths.config, client.env), none_if_auto(only)
    installed = (
        harness
        for harness in known.harnesses.values()
        if find_program(harness.command, client.env) and harness.name not in known.config.disabled_harnesses
    )
    found, warnings = {}, []
    with probe_harness(client) as trying:
        for harness in [known.harness(only)] if only else installed:
            key = inventory_key(harness, known, client.env)
            try:
                answer = None if refresh else inventory.cached(client.paths, harness.name, key)
                if answer is None:
                    inventory.remember(client.paths, harness.name, key, answer := trying.ask(harness.name))
            except FleetError as error:
                if only:
                    raise FleetError(error.code, error.message, error.hint) from None
                warnings.append(f"{harness.name} is left out: {error.message}")
                continue
            found[harness.name] = answer
            if answer.has_login is False:
                warnings.append(f"{harness.name} has no login: {harness.login}")
    return found, warnings
