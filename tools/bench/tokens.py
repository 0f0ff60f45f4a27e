"""Measures what agent-fleet adds to each of a worker's calls to its model, in the requests that the model receives."""

from tests.support import prompts
from tests.support.apis import Say
from tests.support.steps import configure
from tools.bench.measure import HARNESSES
from tools.bench.tables import Table

MOST_TOOL_CHARS = 3500
# Codex sends a model that it knows no MCP tool until the model searches for one. Any other model gets them all.
_VARIANTS = [(title, [f"--harness={harness}"]) for harness, title in HARNESSES.items()]
_VARIANTS.insert(2, ("Codex, with a model that it does not know", ["--harness=codex", "--model=m1"]))


def tables(user):
    """Return the tables of the tool definitions and of the prompt's start."""
    tool_rows, prompt_rows = [], []
    for number, (title, flags) in enumerate(_VARIANTS):
        configure(user, defaultHarness="claude")
        turns = prompts.requests_by_turn(user, f"prompt-{number}", *flags)
        changes = prompts.changes_by_turn(turns)
        prompt_rows.append([title, *map(_described, changes.values()), not any(changes.values())])
        worker = max(prompts.tool_chars(request) for requests in turns.values() for request in requests)
        controller = _tool_chars(user, *flags, "--scope=project_controller")
        configure(user, defaultHarness="claude", workerTools="all")
        sizes = [f"{size:,}" for size in (_tool_chars(user, *flags), worker, controller, MOST_TOOL_CHARS)]
        tool_rows.append([title, *sizes, max(worker, controller) <= MOST_TOOL_CHARS])
    return [
        Table(
            "tools", ["Harness", "With `workerTools: all`", "A worker", "A controller", "Target", "Holds"], tool_rows
        ),
        Table("prompt", ["Harness", "Within a turn", "The next turn", "A wake", "A resume", "Holds"], prompt_rows),
    ]


def _tool_chars(user, *flags):
    user.ok("run", *flags, user.model.script(Say("done")))
    return prompts.tool_chars(user.model.requests[-1])


def _described(changes):
    """Return "identical", or the names of the parts of the prompt that have changed."""
    return ", ".join(change.partition(":")[0] for change in changes) or "identical"
