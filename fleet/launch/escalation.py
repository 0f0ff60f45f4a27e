"""Decides how a task goes to a stronger model when its worker finds it too hard. These functions are pure."""

from __future__ import annotations

import re
from typing import NamedTuple

from fleet.config.fields import TIERS
from fleet.config.keys import Config
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Launch
from fleet.model.worker import Worker

INVITATION = "If the task is beyond you, start a line of your reply with ESCALATE, and add notes for a stronger model."
_NOTES_CHARS = 20_000
_TIER_SUFFIX = re.compile(rf"-({'|'.join(TIERS)})$")


class Retry(NamedTuple):
    """Describes the worker that takes over. Its task includes the notes of the worker before it."""

    worker_id: str
    tier: str
    model: str | None
    task: str
    warnings: list[str]


def asks_to_escalate(launch: Launch, reply: str) -> bool:
    """Return whether a line of a worker's reply starts with ESCALATE, and the worker's role may escalate."""
    return launch.role_policy.escalates and re.search(r"(?m)^ESCALATE\b", reply) is not None


def model_of_tier(config: Config, tier: str | None, harness: str) -> str | None:
    """Return the model that the config names for a harness at a tier, if it names one."""
    return next((models.get(harness) for name, models in config.tiers.items() if name == tier), None)


def tier_above(launch: Launch, config: Config) -> str | None:
    """Return the tier above a worker's, or None if it is at the top. A worker of no known tier counts as `pro`."""
    reached = [
        rank
        for rank, tier in enumerate(TIERS)
        if tier == launch.tier or (launch.model and model_of_tier(config, tier, launch.harness) == launch.model)
    ]
    next_rank = max(reached, default=TIERS.index("pro")) + 1
    return TIERS[next_rank] if next_rank < len(TIERS) else None


def has_stronger_model(launch: Launch, config: Config) -> bool:
    """Return whether the config names a model of the worker's harness for the next tier, and the role may use it."""
    if not launch.role_policy.escalates:
        return False
    return model_of_tier(config, tier_above(launch, config), launch.harness) is not None


def retry(worker: Worker, task: str, reply: str, config: Config) -> Retry | None:
    """Plan the stronger worker that takes over a task, or return None if the reply does not ask to escalate.

    Raise an error if the worker is already at the top tier.
    """
    if not asks_to_escalate(worker.launch, reply):
        return None
    launch = worker.launch
    tier = tier_above(launch, config)
    if tier is None:
        problem = f"{worker.id} asks to escalate, but is at the top tier:\n{reply[:2000]}"
        raise FleetError(ErrorCode.ESCALATED, problem, "split the task, or say more about it", reply=reply)
    model = model_of_tier(config, tier, launch.harness)
    notes = f"## Notes of {worker.id}, who found this too hard. Its changes are still there\n\n{reply[:_NOTES_CHARS]}"
    stem = _TIER_SUFFIX.sub("", worker.id)
    return Retry(
        worker_id=f"{stem[:70]}-{tier}",
        tier=tier,
        model=model or launch.model,
        task=f"{task}\n\n{notes}",
        warnings=[] if model else [f"the config has no tiers.{tier}.{launch.harness}, so the same model tries again"],
    )
