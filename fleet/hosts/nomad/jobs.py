"""Builds the jobs that agent-fleet posts. A job holds a unit's name and node ids, but no task text and no secret."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fleet.hosts.registry import Host
from fleet.wire import Json

_NANOSECONDS = 10**9
# Nomad stops a task whose node has been away for this long, which would stop its worker.
_LOST_AFTER_SECONDS = 10 * 365 * 86400
# This is the least memory that Nomad lets a task reserve.
_LEAST_MEMORY_MB = 10


def id_prefix(fleet_id: str) -> str:
    """Return the text with which the id of each reservation's job begins. The id of the run follows it."""
    return f"agent-fleet-{fleet_id}-"


def reservation(job_id: str, hosts: Sequence[Host], *, unit: str, memory_mb: int) -> Json:
    """Return the job that holds memory on one of these hosts for as long as a unit runs there."""
    return _job(job_id, hosts, ["hold", unit], memory_mb)


def probe(job_id: str, host: Host, machine_id: str) -> Json:
    """Return a job that checks that a node is on the machine with this id, and can reach the account's systemd."""
    return _job(job_id, [host], ["probe", machine_id], _LEAST_MEMORY_MB)


def for_no_node(job_id: str) -> Json:
    """Return a valid job that no node can take, with which to find out whether Nomad accepts a caller's jobs."""
    return _job(job_id, [], ["probe", ""], _LEAST_MEMORY_MB)


def _job(job_id: str, hosts: Sequence[Host], arguments: list[str], memory_mb: int) -> Json:
    accounts = [f"{host.node_id}={host.uid}" for host in hosts]
    task = {
        "Name": "reservation",
        "Driver": "raw_exec",
        "Config": {
            "command": "/bin/sh",
            "args": ["-c", _SCRIPT, "agent-fleet-reservation", *arguments, "${node.unique.id}", *accounts],
        },
        "KillSignal": "SIGTERM",
        "KillTimeout": 30 * _NANOSECONDS,
        "Resources": {"CPU": 1, "MemoryMB": memory_mb},
        # Collecting the task's output would take another process of 25 MiB.
        "LogConfig": {"Disabled": True, "MaxFiles": 1, "MaxFileSizeMB": 1},
    }
    # Only the home may start a run again, or a worker could run on two hosts at once.
    group = {
        "Name": "run",
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
        "Disconnect": {"LostAfter": _LOST_AFTER_SECONDS * _NANOSECONDS, "Replace": False, "Reconcile": "keep_original"},
        "EphemeralDisk": {"SizeMB": 10},
        "Tasks": [task],
    }
    node_ids = ",".join(host.node_id for host in hosts) or "none"
    job = {
        "ID": job_id,
        "Type": "batch",
        "Datacenters": ["*"],
        "NodePool": "all",
        "Constraints": [{"LTarget": "${node.unique.id}", "Operand": "set_contains_any", "RTarget": node_ids}],
        "TaskGroups": [group],
    }
    # With these two keys, Nomad refuses to change a job that exists.
    return {"EnforceIndex": True, "JobModifyIndex": 0, "Job": job}


def _read_script() -> str:
    lines = (line.strip() for line in Path(__file__).with_name("task.sh").read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


_SCRIPT = _read_script()
