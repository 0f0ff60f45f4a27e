"""Sets up one of the user's own harnesses as a manager. It runs in the caller's process."""

from __future__ import annotations

from fleet.maintenance import harness_setup
from fleet.results.maintenance import SetupChangeView, SetupResult
from fleet.services.local_context import LocalContext


def set_up(context: LocalContext, harness: str, *, execute: bool, remove: bool) -> SetupResult:
    """List the changes that set a harness up, or with `remove` undo that. With `execute`, also make them."""
    changes = harness_setup.plan(harness, context.paths.config, context.env, remove=remove)
    if execute:
        harness_setup.apply(changes)
    listed = [SetupChangeView(path=str(change.path), action=change.action, text=change.summary) for change in changes]
    return SetupResult(changes=listed, executed=execute)
