"""Steps for the tests of what a worker gets of the user's harness settings."""

import json
from pathlib import Path

from tests.support import tiny_server
from tests.support.apis import Say, Shell

SERVER = Path(tiny_server.__file__).read_text()


def add_settings(user, name, **settings):
    """Add keys to one of the user's JSON files."""
    path = user.home / name
    user.write(name, {**(json.loads(path.read_text()) if path.exists() else {}), **settings})


def link(user, name, target):
    """Make a relative link in the home, as stow does."""
    path = user.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to("../" * name.count("/") + target)


def ignore(user, *patterns):
    user.write("project/.gitignore", "\n".join(patterns))
    user.git("add", ".")
    user.git("commit", "-qm", "Ignore")


def try_commands(user, harness, words, *flags):
    """Have a worker echo each word. Return the words whose command ran, and the spawn's warnings."""
    steps = [Shell(f"echo {word} $((6 * 7))") for word in words]
    result = user.ok("run", f"--harness={harness}", *flags, user.model.script(*steps, Say("done")))
    seen = "\n".join(request.text for request in user.model.requests)
    return [word for word in words if f"{word} 42" in seen], "\n".join(result["warnings"])
