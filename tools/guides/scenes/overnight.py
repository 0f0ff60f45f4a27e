"""Scripts a night: two issues become pull requests, one fails for want of a file, and one is by an outsider."""

from tests.support.apis import Ours, Say, Shell
from tests.support.github import GitHub
from tests.support.user import eventually
from tools.demo_night import LABEL, require_changelog
from tools.guides.scene import Failing, Scene, append, commit

COUNT = "\n\ndef count(prices):\n    return len(prices)\n"


def open_issues(user):
    hub = GitHub(user)
    require_changelog(hub)
    hub.add_issue("Add count() to cart.py", labels=[LABEL])
    hub.add_issue("Add a 10% discount", labels=[LABEL])
    hub.add_issue("Add VAT", "Take the rate from rates.csv.", labels=[LABEL])
    hub.add_issue("Support other currencies", labels=[LABEL], author="visitor")
    user.ok("config", "set", "projects.~/shop.integration.followSeconds", "1")


def wait_for_the_morning(user):
    def is_done():
        report = user.ok("report")
        return len(report["readyToMerge"]) == 2 and not report["unfinished"]

    eventually(is_done, seconds=300)


SCENE = Scene(
    page="docs/guides/overnight.md",
    set_up=open_issues,
    before={"agent_fleet report": wait_for_the_morning},
    scripts={
        "Add count()": [
            append("cart.py", COUNT),
            append("CHANGELOG.md", "- Add count().\n"),
            commit("Add count()"),
            Say("I added count()."),
        ],
        "Add a 10% discount": [
            append("discount.py", "def discounted(price):\n    return price * 0.9\n"),
            commit("Add discounted()"),
            Say("I added discounted()."),
            append("CHANGELOG.md", "- Add discounted().\n"),
            commit("Mention discounted() in the changelog"),
            Say("The check wanted an entry in the changelog, so I added one."),
        ],
        "Add VAT": [
            Failing(Shell("cat rates.csv")),
            Ours("complete", {"blocked": True, "summary": "There is no rates.csv in the repository."}),
            Say("I could not do this, because rates.csv is missing."),
            append("vat.py", "def with_vat(price):\n    return price * 1.2\n"),
            append("CHANGELOG.md", "- Add with_vat().\n"),
            commit("Add VAT"),
            Say("I added with_vat()."),
        ],
        "Make the tests faster": Shell("./run-tests"),
    },
)
