"""Scripts Claude Code as a manager: it has a change built and reviewed, and leaves a second worker running."""

from tests.support.apis import Ours, Say
from tools.guides.scene import Scene, append, commit

COUNT = "\n\ndef count(prices):\n    return len(prices)\n"


def tool(name, **arguments):
    return Ours(f"agent_fleet_{name}", arguments)


SCENE = Scene(
    page="docs/guides/agent-as-manager.md",
    scripts={
        "Review the new count()": [Say("I found no faults.")],
        "Have a builder add": [
            tool("spawn", id="count", role="builder", worktree=True, task="Add count(prices) to cart.py"),
            tool("wait", ids=["count"]),
            tool("spawn", id="review", role="reviewer", review="count", task="Review the new count()"),
            tool("wait", ids=["review"]),
            tool("stop", ids=["review"]),
            Say(
                'The worker "count" added count() to cart.py, and the reviewer found no faults.\n'
                "The change is in that worker's workspace. I have not landed it."
            ),
        ],
        "Add count(prices)": [
            append("cart.py", COUNT),
            commit("Add count()"),
            Say("I added count(). The tests pass."),
            Say("It returns 0, because len([]) is 0."),
        ],
    },
)
