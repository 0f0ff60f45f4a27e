"""Asks the harnesses which models they offer, and caches their answers. It runs in the caller's process."""

from __future__ import annotations

from fleet.client import Client
from fleet.errors import FleetError, unknown
from fleet.launch.caller_setup import find_program, inventory_key
from fleet.maintenance.probe import probe_harness
from fleet.results.routing import ModelsResult, ModelView, VariantsResult
from fleet.routing import inventory
from fleet.routing.options import none_if_auto
from fleet.settings.harnesses import Harness
from fleet.settings.load import Settings, load


def list_models(client: Client, harness_name: str | None, *, refresh: bool = False) -> ModelsResult:
    """List the models of one harness, or of all installed harnesses. When listing all, a failure is a warning."""
    settings = load(client.paths.config, client.env)
    only = none_if_auto(harness_name)
    harnesses = [settings.harness(only)] if only else _installed_harnesses(client, settings)
    models: list[ModelView] = []
    warnings = []
    with probe_harness(client) as probe:
        for harness in harnesses:
            key = inventory_key(harness, settings, client.env)
            offered = None if refresh else inventory.cached(client.paths, harness.name, key)
            if offered is None:
                try:
                    offered = probe.inventory(harness.name)
                except FleetError as error:
                    if only:
                        raise FleetError(error.code, error.message, error.hint) from None
                    warnings.append(f"{harness.name} is left out: {error.message}")
                    continue
                inventory.remember(client.paths, harness.name, key=key, inventory=offered)
            if offered.has_login is False:
                warnings.append(f"{harness.name} has no login: {harness.login}")
            for model, efforts in offered.models.items():
                models.append(ModelView(harness=harness.name, model=model, efforts=efforts))
    return ModelsResult(models=models, warnings=warnings)


def list_variants(client: Client, model: str, harness_name: str | None) -> VariantsResult:
    """List one model's efforts on each harness that has it. The model's name may leave out its provider."""
    offered = list_models(client, harness_name)
    variants = [each for each in offered.models if model in (each.model, each.model.partition("/")[2])]
    if not variants:
        raise unknown("model", model, {each.model for each in offered.models}, "see `agent_fleet models`")
    return VariantsResult(model=model, variants=variants, warnings=offered.warnings)


def _installed_harnesses(client: Client, settings: Settings) -> list[Harness]:
    return [
        harness
        for harness in settings.harnesses.values()
        if harness.name not in settings.config.disabled_harnesses and find_program(harness.command, client.env)
    ]
