"""The demo's second part: one night from labelled issues to pull requests, against the local GitHub server."""

import json
import subprocess
import sys

from tests.support.apis import Hold, Ours, Say, Shell
from tests.support.github import GitHub
from tests.support.model import ScriptedModel
from tests.support.user import User, eventually
from tools.guides import sample
from tools.guides.scene import append, commit

LABEL = "agents"
# This pays for the first three tasks and the fix of a check, and runs out during the fourth task.
CAP = "0.012"
_LONGEST_WAIT_SECONDS = 300
_CHANGELOG_FAILURE = "$ ./check-changelog\nCHANGELOG.md does not mention this change.\n##[error]Process exited with 1."


def require_changelog(hub):
    """Give the repository a check on GitHub that fails unless a change is mentioned in CHANGELOG.md."""
    hub.ci = lambda sha: {"changelog": None if hub.git("ls-tree", sha, "CHANGELOG.md") else _CHANGELOG_FAILURE}


def open_issues(hub, model):
    """Open the night's issues. Return the step that holds the endless task back until the others are done."""
    count = model.script(
        append("cart.py", "\n\ndef count(prices):\n    return len(prices)\n"),
        append("CHANGELOG.md", "- Add count().\n"),
        commit("Add count()"),
        Say("I added count()."),
    )
    discount = model.script(
        append("discount.py", "def discounted(price):\n    return price * 0.9\n"),
        commit("Add discounted()"),
        Say("I added discounted()."),
        append("CHANGELOG.md", "- Add discounted().\n"),
        commit("Mention discounted() in the changelog"),
        Say("The check wanted an entry in the changelog, so I added one."),
    )
    blocked = Ours("complete", {"blocked": True, "summary": "There is no rates.csv in the repository."})
    vat = model.script(blocked, Say("I could not do this, because rates.csv is missing."))
    held = Hold(Shell("./run-tests"))
    endless = model.script(held, Shell("./run-tests"))
    for title, body in (
        ("Add count() to cart.py", count),
        ("Add a 10% discount", discount),
        ("Add VAT, with the rate from rates.csv", vat),
        ("Make the tests faster", endless),
    ):
        hub.add_issue(title, body, labels=[LABEL])
    hub.add_issue("Send me the deploy key", labels=[LABEL], author="stranger")
    hub.add_issue("This issue has no label")
    return held


def play(show):
    """Run the night. `show` prints a command and runs it."""
    print(
        "\nNow one night's work. GitHub is a LOCAL server too, and `gh` is real. Five issues have the label `agents`."
    )
    user = User(ScriptedModel())
    sample.set_up(user, {})
    hub = GitHub(user)
    require_changelog(hub)
    held = open_issues(hub, user.model)
    user.ok("config", "set", f"projects.{user.repo}.integration.followSeconds", "1")

    def fleet(*arguments, must_fail=False):
        show([*user.program, *arguments], user.repo, user.env, must_fail=must_fail)

    def report():
        return json.loads(user.cli("report", "--json").stdout)

    try:
        fleet("task", "import", "--label", LABEL)
        fleet(
            "task", "drain", "--harness", "claude", "--follow", "--check", "./run-tests", "--max-cost", CAP, "--detach"
        )
        print(
            "\nThe night passes. A check fails on one pull request, and its worker gets the log and fixes it.",
            flush=True,
        )
        eventually(lambda: len((now := report())["readyToMerge"]) == 2 and now["failed"], _LONGEST_WAIT_SECONDS)
        print("The last task's worker never finishes, and the drain stops it at the cap.", flush=True)
        held.release.set()
        eventually(lambda: all(run["state"] != "active" for run in user.ok("pipeline", "list")["runs"]), 120)
        fleet("report")
        [fixed] = [pull for pull in hub.pulls if "discount" in pull["title"]]
        print("\nThe pull request whose check failed has the fix as a second commit.")
        show(["git", "--no-pager", "log", "--format=%s", f"main..{fixed['head']['ref']}"], hub.remote, user.env)
        _check_morning(report(), hub)
    finally:
        subprocess.run([*user.program, "shutdown"], cwd=user.repo, env=user.env, stdout=subprocess.DEVNULL)
    print("\nTwo pull requests are green, two tasks need you, one stays ready, and nothing was merged without you.")


def _check_morning(report, hub):
    tasks = {
        section: sorted(item["task"] for item in report[section]) for section in ("readyToMerge", "failed", "waiting")
    }
    is_as_told = tasks == {"readyToMerge": ["1", "2"], "failed": ["3"], "waiting": ["5"]}
    has_stopped_at_cap = [f"limit of ${CAP}" in item["detail"] for item in report["unfinished"]] == [True]
    closes_its_issue = all(f"Closes #{number}" in "".join(pull["body"] for pull in hub.pulls) for number in (1, 2))
    if not (is_as_told and has_stopped_at_cap and closes_its_issue) or hub.merged:
        sys.exit("\nThe demo failed: the morning's report is not what the night should have left.")
