"""Scripts a night's backlog: two tasks land, one fails for want of a file, and one waits for the failed one."""

from tests.support.apis import Fail, Ours, Say, Shell
from tests.support.user import eventually
from tools.guides.scene import Busy, Failing, Scene, append, commit

ROLE = """\
---
description: Works on one task of the backlog, with nobody watching.
maxTurns: 60
---
Make the change that the task asks for, add a test, and run ./run-tests.
Nobody can answer questions tonight. If you cannot do the task, use `complete --blocked --summary REASON`.
"""
COUNT = "\n\ndef count(prices):\n    return len(prices)\n"
AVERAGE = "\n\ndef average(prices):\n    return total(prices) / count(prices)\n"


def busy(step):
    return Busy(step, since="agent_fleet task list", until="agent_fleet inbox")


def wait_for_the_morning(user):
    """Wait for the drain to end. `pipeline status --wait` would take its result out of the inbox."""
    eventually(lambda: all(run["state"] != "active" for run in user.ok("pipeline", "list")["runs"]), seconds=240)


def wait_for_the_limit(user):
    eventually(lambda: any(worker["limitResetsAt"] for worker in user.ok("list")["workers"]))


SCENE = Scene(
    page="docs/guides/overnight.md",
    files={"~/.config/agent-fleet/profiles/night.md": ROLE},
    before={"agent_fleet inbox": wait_for_the_morning, "agent_fleet list": wait_for_the_limit},
    scripts={
        "Add count()": [busy(append("cart.py", COUNT)), commit("Add count()"), Say("I added count().")],
        "Add average()": [append("cart.py", AVERAGE), commit("Add average()"), Say("I added average().")],
        "Add VAT": [
            busy(Failing(Shell("cat rates.csv"))),
            Ours("complete", {"blocked": True, "summary": "There is no rates.csv in the repository."}),
            Say("I could not do this, because rates.csv is missing."),
            append("vat.py", "def with_vat(price):\n    return price * 1.2\n"),
            commit("Add VAT"),
            Say("I added with_vat()."),
        ],
        "Explain VAT": [
            append("README.md", "\nwith_vat() adds 20% to a price.\n"),
            commit("Explain VAT"),
            Say("The README explains VAT."),
        ],
        "Round the totals": Fail("rate_limit"),
    },
)
