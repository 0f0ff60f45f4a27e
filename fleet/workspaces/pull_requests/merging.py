"""Merges a pull request, or turns its auto-merge on, by a method that its repository allows."""

from __future__ import annotations

import re
import time
from typing import NamedTuple
from urllib.parse import quote

from fleet.errors import FleetError
from fleet.wire import Json
from fleet.workspaces.github import GitHub
from fleet.workspaces.hosting.api import RefusedError

_AUTO_MERGE = """mutation($id: ID!, $method: PullRequestMergeMethod!) {
  enablePullRequestAutoMerge(input: {pullRequestId: $id, mergeMethod: $method}) { clientMutationId }
}"""
_NO_AUTO_MERGE = """mutation($id: ID!) {
  disablePullRequestAutoMerge(input: {pullRequestId: $id}) { clientMutationId }
}"""
# The setting that allows each method. If the strategy is forbidden, the first allowed method takes its place.
_SETTINGS = {"squash": "allow_squash_merge", "rebase": "allow_rebase_merge", "merge": "allow_merge_commit"}
# In these states a pull request has nothing to wait for, so GitHub refuses auto-merge, and gh merges at once.
_MERGEABLE_NOW = ("clean", "has_hooks", "unstable")
_STATE_IN_ERROR = re.compile(r"in (\w+) status")
# GitHub works out a new commit's state in the background.
_STATE_READINGS = 5


class Merging(NamedTuple):
    """Says whether a pull request is merged now. If it is not, its auto-merge is on."""

    is_merged: bool
    warnings: list[str]


def merge_when_allowed(github: GitHub, pull: Json, *, commit: str, strategy: str) -> Merging:
    """Turn auto-merge on, or merge at once if nothing holds the pull request back. `commit` is the checked head."""
    method = _allowed_method(github, pull["base"]["ref"], strategy)
    warnings = []
    if method != strategy:
        warnings.append(f"{github.base.name} does not allow {strategy} merges, so the merge method is {method}")
    if (pull.get("auto_merge") or {}).get("merge_method") == method:
        return Merging(is_merged=False, warnings=warnings)
    try:
        github.api.graphql(_AUTO_MERGE, id=pull["node_id"], method=method.upper())
        return Merging(is_merged=False, warnings=warnings)
    except RefusedError as error:
        named = _STATE_IN_ERROR.search(error.message)
        state = named[1] if named else _merge_state(github, pull["number"])
        if state not in (*_MERGEABLE_NOW, "merged"):
            raise _not_merged(pull, error, _hint(pull, state)) from None
    if state == "unstable":
        warnings.append("the pull request was merged although a check that is not required had not passed")
    if state != "merged":
        try:
            path = f"{github.path_for_changes}/pulls/{pull['number']}/merge"
            github.api.send("PUT", path, {"merge_method": method, "sha": commit})
        except RefusedError as error:
            raise _not_merged(pull, error, "merge it on GitHub, or land again") from None
    return Merging(is_merged=True, warnings=warnings)


def turn_auto_merge_off(github: GitHub, pull: Json) -> None:
    """Keep GitHub from merging a pull request by itself."""
    github.api.graphql(_NO_AUTO_MERGE, id=pull["node_id"])


def update_branch(github: GitHub, number: int, *, head: str) -> None:
    """Have GitHub merge the target into a pull request's branch, unless the branch has moved on from `head`."""
    github.api.send("PUT", f"{github.path_for_changes}/pulls/{number}/update-branch", {"expected_head_sha": head})


def _allowed_method(github: GitHub, target: str, strategy: str) -> str:
    # GitHub leaves these settings out for a login that may not see them.
    allowed = [method for method, setting in _SETTINGS.items() if github.base_facts.get(setting, True)]
    try:
        rules = github.api.get_all(f"{github.base.path}/rules/branches/{quote(target, safe='')}")
    except RefusedError:  # Not every plan and server has rulesets.
        rules = []
    for rule in rules:
        by_rule = (rule.get("parameters") or {}).get("allowed_merge_methods") or list(_SETTINGS)
        if rule["type"] == "required_linear_history":
            by_rule = ["squash", "rebase"]
        allowed = [method for method in allowed if method in by_rule]
    return strategy if strategy in allowed or not allowed else allowed[0]


def _merge_state(github: GitHub, number: int) -> str:
    for _ in range(_STATE_READINGS):
        pull = github.api.get(f"{github.base.path}/pulls/{number}")
        if pull["merged"] or pull.get("draft"):
            return "merged" if pull["merged"] else "draft"
        if pull["mergeable_state"] != "unknown":
            return str(pull["mergeable_state"])
        time.sleep(1)
    return "unknown"


def _hint(pull: Json, state: str) -> str:
    if state == "draft":
        return f"mark it as ready with `gh pr ready {pull['html_url']}`, and land again"
    if state == "dirty":
        return "land again, so that the worker resolves its conflict"
    return "allow auto-merge in the repository's settings, or merge it on GitHub yourself"


def _not_merged(pull: Json, error: FleetError, hint: str) -> FleetError:
    return FleetError(error.code, f"{pull['html_url']} is open, but {error.message}", hint)
