"""Steps for the tests of what a worker gets of the user's harness settings."""

import json

from tests.support.apis import Say, Shell


def add_settings(user, name, **settings):
    """Add keys to one of the user's JSON files."""
    path = user.home / name
    user.write(name, {**(json.loads(path.read_text()) if path.exists() else {}), **settings})


def try_commands(user, harness, words, *flags):
    """Have a worker echo each word. Return the words whose command ran, and the spawn's warnings."""
    steps = [Shell(f"echo {word} $((6 * 7))") for word in words]
    result = user.ok("run", f"--harness={harness}", *flags, user.model.script(*steps, Say("done")))
    seen = "\n".join(request.text for request in user.model.requests)
    return [word for word in words if f"{word} 42" in seen], "\n".join(result["warnings"])
