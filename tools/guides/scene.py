"""Describes what a page needs besides its commands: the model's replies, more files, and the kind of machine."""

import shlex
from dataclasses import dataclass, field

from tests.support.apis import Shell


@dataclass
class Scene:
    # The page's path from the repository's root.
    page: str
    # Each key is a phrase from the first message of a conversation. Its value has the model's steps for the whole of
    # that conversation, as in tests/support/apis.py. Each step of a list must be used once. A lone step in place of a
    # list answers any number of requests. The first key that matches wins, so put a reviewer's phrase before that of
    # the worker whose task the reviewer is shown.
    scripts: dict
    # Files for the sample repository, or for the home if the name starts with `~/`. A page can show one with `cat`.
    files: dict = field(default_factory=dict)
    # A function of the user, which is called before the page's shell starts. It can start a server, and set variables.
    set_up: object = None
    # Stands in for time that passes, or for what somebody else does. Each key is the start of a command, and its value
    # is a function of the user, which is called before the first such command.
    before: dict = field(default_factory=dict)
    # Whether the machine looks like a container that was not booted with systemd.
    in_container: bool = False


@dataclass(eq=False)
class Busy:
    """Keeps a worker in its turn while the page looks at it, and then takes `step`.

    The page waits for the model to get here before it runs the first command that starts with `since`. The model then
    waits until the page reaches a command that starts with `until`.
    """

    step: object
    since: str
    until: str


@dataclass
class Failing:
    """Marks a tool call that is meant to fail. Any other call that fails is a fault of the page."""

    step: object


def append(name, text):
    """Return a step that adds text to the end of a file."""
    return Shell(f"printf %s {shlex.quote(text)} >>{name}")


def replace(name, old, new):
    """Return a step that replaces text in a file. The text is a basic regular expression without `|`."""
    return Shell(f"sed -i {shlex.quote(f's|{old}|{new}|')} {name}")


def commit(message):
    """Return a step that runs the tests, and commits everything if they pass."""
    return Shell(f"./run-tests && git add -A && git commit -qm {shlex.quote(message)}")
