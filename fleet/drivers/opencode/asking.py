"""Decides which of OpenCode's requests for permission a worker must refuse.

A rule that asks before every use of a tool exists so that a person can supervise the agent. The sandbox does that job
for a worker, so such a request is allowed. A rule that asks about one command or path protects it, and is refused.
"""

from __future__ import annotations

import re

from fleet.wire import Json

# OpenCode asks before it reads these, without any rule of the user's.
_BUILT_IN_RULES = (("read", "*.env"), ("read", "*.env.*"))


def guarding_rule(request: Json, agents: list[Json]) -> Json | None:
    """Return the `ask` rule that names this request's command or path, or None if there is no such rule.

    The rules of all agents are searched, because a request does not say which agent made it.
    """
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
    """Return whether a text matches one of OpenCode's wildcard patterns. `git push *` also matches `git push`."""
    expression = re.escape(pattern.removesuffix(" *")).replace(r"\*", ".*").replace(r"\?", ".")
    return bool(re.fullmatch(expression + ("( .*)?" if pattern.endswith(" *") else ""), text, re.DOTALL))
