"""Scripts a day with several agents: two workers change the same function, and a third asks a question."""

from tests.support.apis import Ours, Say, Shell
from tools.guides.scene import Busy, Failing, Scene, append, commit, replace

DISCOUNT = "def total(prices, discount=0):\n    return sum(prices) * (100 - discount) / 100\n"
SHIPPING = "def total(prices, shipping=0):\n    return sum(prices) + shipping\n"
BOTH = """\
def total(prices, discount=0, shipping=0):
    if not 0 <= discount <= 100:
        raise ValueError("the discount must be from 0 to 100")
    return sum(prices) * (100 - discount) / 100 + shipping
"""
RANGE_CHECK = r'    if not 0 <= discount <= 100:\n        raise ValueError("the discount must be from 0 to 100")\n&'


def write_cart(text):
    return Shell(f"cat >cart.py <<'END'\n{text}END")


def busy(step, until):
    return Busy(step, since="agent_fleet list", until=until)


SCENE = Scene(
    page="docs/guides/several-agents.md",
    scripts={
        "Review this change": [
            Shell("cat cart.py"),
            Say("cart.py:2: a discount over 100 makes the total negative. Reject values outside 0 to 100."),
        ],
        "Add a discount": [
            Shell("cat cart.py"),
            busy(Shell("cat test_cart.py"), until="agent_fleet wait"),
            write_cart(DISCOUNT),
            commit("Add a discount to total()"),
            Say("total() takes a discount, as a percentage. The tests pass."),
            replace("cart.py", "    return", RANGE_CHECK),
            commit("Check the discount's range"),
            Say("A discount outside 0 to 100 now raises ValueError."),
        ],
        "Add a shipping fee": [
            write_cart(SHIPPING),
            busy(commit("Add a shipping fee to total()"), until="agent_fleet wait"),
            Say("total() takes a shipping fee. The tests pass."),
            Failing(Shell("git merge origin/main")),
            write_cart(BOTH),
            commit("Merge the discount"),
            Say("I merged main and kept both arguments. The discount does not apply to the shipping fee."),
        ],
        "Describe the prices": [
            busy(
                Ours("intercom_ask", {"to": "manager", "message": "Are the prices in euros or in dollars?"}),
                until="agent_fleet wait docs",
            ),
            append("README.md", "\nAll prices are in euros.\n"),
            commit("Name the currency"),
            Say("The README says that all prices are in euros."),
        ],
    },
)
