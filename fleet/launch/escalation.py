"""A worker that finds its task too hard hands it one tier up. Pure."""

from __future__ import annotations

import re
from typing import NamedTuple

from fleet.config.keys import TIERS, Config
from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import Launch
from fleet.model.worker import Worker

INVITATION = "If the task is beyond you, start a line of your reply with ESCALATE, and add notes for a stronger model."
_NOTES_CHARS = 20_000


class Retry(NamedTuple):
    worker_id: str
    tier: str
    model: str | None
    task: str
    warnings: list[str]


def asks_to_escalate(reply: str) -> bool:
    return re.search(r"(?m)^ESCALATE\b", reply) is not None


def tier_above(launch: Launch, config: Config) -> str | None:
    """A worker of no known tier counts as `pro`."""
    of_model = (
        tier for tier, models in config.tiers.items() if launch.model and models.get(launch.harness) == launch.model
    )
    reached = max([TIERS.index(tier) for tier in (*of_model, launch.tier) if tier] or [TIERS.index("pro")])
    return next(iter(TIERS[reached + 1 :]), None)


def has_stronger_model(launch: Launch, config: Config) -> bool:
    """Return whether the config names a model of the worker's harness for the next tier."""
    above = tier_above(launch, config)
    return any(launch.harness in models for tier, models in config.tiers.items() if tier == above)


def retry(worker: Worker, task: str, reply: str, config: Config) -> Retry | None:
    if not asks_to_escalate(reply):
        return None
    launch = worker.launch
    if (tier := tier_above(launch, config)) is None:
        message = f"{worker.id} asks to escalate, but is at the top tier:\n{reply[:2000]}"
        raise FleetError(ErrorCode.ESCALATED, message, "split the task, or say more about it", reply=reply)
    model = next((models.get(launch.harness) for name, models in config.tiers.items() if name == tier), None)
    warnings = [] if model else [f"the config has no tiers.{tier}.{launch.harness}, so the same model tries again"]
    notes = f"## Notes of {worker.id}, who found this too hard. Its changes are still there\n\n{reply[:_NOTES_CHARS]}"
    stem = re.sub(rf"-({'|'.join(TIERS)})$", "", worker.id)
    return Retry(f"{stem[:70]}-{tier}", tier, model or launch.model, f"{task}\n\n{notes}", warnings)
