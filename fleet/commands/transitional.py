"""TRANSITIONAL: this goes once the commands are thin."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

from fleet.commands.call import Call
from fleet.errors import FleetError
from fleet.model.worker import Worker

T = TypeVar("T")


async def within(call: Call, timeout: float | None, work: Awaitable[T], late: Callable[[], FleetError]) -> T:
    return await call.request.within(timeout, work, late)


def find_own(call: Call, worker_id: str, verb: str) -> Worker:
    return call.services.access.find_managed(call.caller, worker_id, verb)


def find_visible(call: Call, worker_id: str) -> Worker:
    return call.services.access.find_visible(call.caller, worker_id)


def as_worker(call: Call) -> Worker:
    return call.services.access.own_worker(call.caller)
