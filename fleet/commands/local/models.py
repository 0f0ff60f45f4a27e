"""Defines the `models` and `variants` commands, which ask the harnesses themselves."""

from __future__ import annotations

from typing import Annotated

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.results.routing import ModelsResult, VariantsResult
from fleet.services.models import list_models, list_variants

OnlyHarness = Annotated[str | None, Arg("Ask only this harness.", "NAME")]


@command("models", where="here", reads=True)
def models(
    client: Client,
    *,
    harness: OnlyHarness = None,
    refresh: Annotated[bool, Arg("Ask the harnesses again, even if their answers are cached.")] = False,
) -> ModelsResult:
    """List the models that each installed harness offers, with their reasoning efforts.

    A harness's answer is cached for a day, or until the harness or its settings change. No model is called.
    """
    return list_models(client, harness, refresh=refresh)


@command("variants", where="here", reads=True)
def variants(
    client: Client,
    model: Annotated[str, Arg("The name of a model, as `models` lists it.")],
    *,
    harness: OnlyHarness = None,
) -> VariantsResult:
    """List the reasoning efforts that a model accepts, on each harness that offers it."""
    return list_variants(client, model, harness)
