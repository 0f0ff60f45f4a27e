"""Sets up what every guide starts from: a user who has installed Claude Code and agent-fleet, and one repository."""

import shutil

from tests.support.user import HARNESS_BIN, TOOLS

FILES = {
    ".gitignore": "__pycache__/\n",
    "README.md": "# shop\n\nPrices for a small web shop.\n",
    "cart.py": "def total(prices):\n    return sum(prices)\n",
    "test_cart.py": """\
import unittest

import cart


class CartTest(unittest.TestCase):
    def test_total(self):
        self.assertEqual(cart.total([20, 10]), 30)
""",
    "run-tests": "#!/bin/sh\nexec python3 -B -m unittest -q\n",
}
GIT_CONFIG = "[user]\nname = Sample\nemail = sample@example.invalid\n[init]\ndefaultBranch = main\n"


def set_up(user, more_files):
    """Give the user the repository ~/shop, with a scene's files, and no harness but Claude Code."""
    programs = user.write(".local/bin/.keep", "").parent
    (programs / "agent_fleet").symlink_to(user.program[0])
    (programs / "claude").symlink_to((HARNESS_BIN / "claude").resolve())
    user.env["PATH"] = f"{programs}:{TOOLS}/node/bin:/usr/bin:/bin"
    user.write(".gitconfig", GIT_CONFIG)

    shutil.rmtree(user.repo)
    user.repo = user.home / "shop"
    for name, text in {**FILES, **more_files}.items():
        path = name.removeprefix("~/") if name.startswith("~/") else f"shop/{name}"
        user.write(path, text, executable=text.startswith("#!"))
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the cart"]):
        user.git(*arguments)


def as_the_reader_sees_it(text, user):
    """Replace the made-up home with `~`, and the path of the program with the one that it has on the user's PATH."""
    return text.replace(user.program[0], "~/.local/bin/agent_fleet").replace(str(user.home), "~")
