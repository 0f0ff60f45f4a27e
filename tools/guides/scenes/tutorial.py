"""Scripts the tutorial: one worker adds to the README, and a second finds a mistake in it."""

from tests.support.apis import Say, Shell
from tools.guides.scene import Busy, Scene, append, replace

SECTION = "\n## Tests\n\nRun `./run-tests`. It needs Python 3 and pytest.\n"

SCENE = Scene(
    page="docs/tutorial.md",
    scripts={
        "Is the new section correct": [
            Shell("cat README.md run-tests"),
            Say("The command is right, but the tests do not need pytest: run-tests uses unittest."),
        ],
        "Explain in the README": [
            Busy(append("README.md", SECTION), since="agent_fleet list", until="agent_fleet wait"),
            Say('I added a section "Tests" to README.md.'),
            replace("README.md", " and pytest", ""),
            Say("I removed it. The section now asks for Python 3 alone."),
            Say("Say in the README how to run the tests"),
        ],
    },
)
