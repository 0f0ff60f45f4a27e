"""Turns memory, task and CPU limits into unit properties. It reads nothing but the size of the machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from fleet.config import keys, values
from fleet.wire_types import Proof

_UNLIMITED = 2**64 - 1
_SWITCHES = """LockPersonality MemoryDenyWriteExecute NoNewPrivileges PrivateDevices PrivateIPC PrivateTmp ProtectClock
    ProtectControlGroups ProtectHostname ProtectKernelLogs ProtectKernelModules ProtectKernelTunables RestrictRealtime
    RestrictSUIDSGID"""


def of_worker(
    configured: keys.FleetLimits, of_profile: Mapping[str, Any], extra: Mapping[str, str | int | bool]
) -> dict[str, Any]:
    """Return a worker's unit properties. A profile's limits, and then its extra properties, override the config's."""
    return {
        # By default, one process that is killed for memory would end the whole unit.
        "OOMPolicy": "continue",
        **_properties(dict(configured.worker) | dict(of_profile)),
        **extra_properties(extra),
    }


def of_fleet(configured: keys.FleetLimits) -> dict[str, Any]:
    """Return the properties of the slice that all workers share."""
    return _properties(dict(configured.fleet))


def _properties(limits: Mapping[str, Any]) -> dict[str, Any]:
    memory = _size(limits["memory"])
    return {
        "MemoryMax": memory,
        # With unlimited swap, a worker at its limit would thrash for ever instead of losing a process.
        "MemorySwapMax": memory if memory == _UNLIMITED else memory // 4,
        "TasksMax": limits["tasks"],
        "CPUQuotaPerSecUSec": _quota(limits.get("cpu") or os.cpu_count() or 1),
    }


def extra_properties(given: Mapping[str, str | int | bool]) -> dict[str, Any]:
    """Parse a profile's `systemdProperties`, or raise a ValueError. No accepted property can weaken the sandbox."""
    parsers: dict[str, Callable[[Any], Any]] = {
        **dict.fromkeys(["MemoryMax", "MemoryHigh"], _size),
        "MemorySwapMax": lambda value: 0 if str(value) == "0" else _size(value),
        **dict.fromkeys(["TasksMax", "CPUWeight", "IOWeight", "LimitNOFILE", "LimitCORE"], _count),
        "CPUQuota": _quota,
        **dict.fromkeys(_SWITCHES.split(), _switched_on),
    }
    found = {}
    for name, value in given.items():
        if name not in parsers:
            raise ValueError(f"agent-fleet cannot set {name}. It can set {', '.join(parsers)}")
        try:
            found["CPUQuotaPerSecUSec" if name == "CPUQuota" else name] = parsers[name](value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return found


def proofs(worker: Mapping[str, Any], fleet: Mapping[str, Any]) -> list[Proof]:
    """Return a proof for each limit that is set on a worker's unit, or on the fleet's slice."""
    found: list[Proof] = []
    for whose, folder, unit in (("its", ".", worker), ("the fleet's", "..", fleet)):
        memory = unit["MemoryMax"]
        tasks = unit["TasksMax"]
        cpu = unit["CPUQuotaPerSecUSec"]
        limits = {
            "memory.max": (memory, f"memory is limited to {memory / 2**20:,.0f} MiB"),
            "pids.max": (tasks, f"tasks are limited to {tasks:,}"),
            "cpu.max": (cpu, f"CPU is limited to {cpu / 1e4:g}% of a core"),
        }
        found += [
            {"promise": f"{whose} {words}", "test": "limited", "paths": [f"{folder}/{file}"], "required": False}
            for file, (limit, words) in limits.items()
            if limit != _UNLIMITED
        ]
    return found


def _size(value: str | int) -> int:
    return int(min(values.memory_bytes(value), _UNLIMITED))


def _quota(value: str | float) -> int:
    return int(values.cores(value) * 1e6)


def _count(value: str | int) -> int:
    if not str(value).isdecimal():
        raise ValueError("expected a whole number")
    return min(int(value), _UNLIMITED)


def _switched_on(value: str | bool) -> bool:
    if str(value).lower() not in ("yes", "true", "on", "1"):
        raise ValueError("this can only be turned on")
    return True
