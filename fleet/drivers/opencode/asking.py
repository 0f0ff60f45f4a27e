"""Decides which of OpenCode's requests for permission a worker must refuse.

A rule that asks about every use of a tool is how OpenCode's users keep a person in the loop, and the sandbox takes that
place. A rule that singles out a command or a path is a guard.
"""

from __future__ import annotations

import re

from fleet.wire import Json

# OpenCode asks before it reads these, without any rule of the user's.
_BUILT_IN_RULES = (("read", "*.env"), ("read", "*.env.*"))


def guarding_rule(request: Json, agents: list[Json]) -> Json | None:
    """Return the `ask` rule that singles out this request, or None. The request does not say whose rules made it."""
    for agent in agents:
        for_tool = [rule for rule in agent["permission"] if _matches(request["permission"], rule["permission"])]
        for subject in request.get("patterns", []):
            # The last rule that matches decides.
            rule: Json = next((rule for rule in reversed(for_tool) if _matches(subject, rule["pattern"])), {})
            is_specific = rule.get("action") == "ask" and rule["pattern"] != "*"
            if is_specific and (rule["permission"], rule["pattern"]) not in _BUILT_IN_RULES:
                return rule
    return None


def _matches(text: str, pattern: str) -> bool:
    """Match as OpenCode does, for which `git push *` also covers `git push`."""
    expression = re.escape(pattern.removesuffix(" *")).replace(r"\*", ".*").replace(r"\?", ".")
    return bool(re.fullmatch(expression + ("( .*)?" if pattern.endswith(" *") else ""), text, re.DOTALL))
