"""Defines the values that a flag or a setting may take.

Shell completion reads these, so this module imports no pydantic.
"""

from __future__ import annotations

from typing import Literal, get_args

Restart = Literal["never", "failure", "always"]
RESTARTS: tuple[Restart, ...] = get_args(Restart)

OnLimit = Literal["wait", "fail", "switch"]
ON_LIMITS: tuple[OnLimit, ...] = get_args(OnLimit)

Network = Literal["open", "allowlist", "none"]
# These are ordered from the narrowest to the widest.
NETWORKS: tuple[Network, ...] = get_args(Network)[::-1]

# What each value of --subagents says about the need for them. None leaves that to the role.
SUBAGENT_NEEDS = {"auto": None, "required": True, "not-required": False}
