"""Runs all the commands of a page as its reader would, and checks that they go as the page says."""

import contextlib
import re

from tests.support.isolate import CHECKOUT
from tools.guides import blocks, sample
from tools.guides.replies import Replies
from tools.guides.shell import Shell

_GENERATED_ID = re.compile(r"\b([a-z][\w-]*-)[0-9a-f]{6,8}\b")


class PageError(Exception):
    """Says that a page's commands did not go as the page or its scene says."""


def play(text, scene, user):
    """Run the commands in a page's text, and return the text with their output."""
    commands = blocks.read(text)
    sample.set_up(user, scene.files)
    if scene.set_up:
        scene.set_up(user)
    replies = Replies(scene.scripts)
    user.model.unscripted = replies.next_step
    preparations = dict(scene.before)
    transcript = ""
    with contextlib.closing(Shell(user, in_container=scene.in_container)) as shell:
        try:
            for command in commands:
                command.line = _with_current_ids(command.line, transcript)
                replies.prepare_for(command.line)
                for start in [start for start in preparations if command.line.startswith(start)]:
                    preparations.pop(start)(user)
                status, output = shell.run(command.line)
                command.output = sample.as_the_reader_sees_it(output, user)
                transcript += f"$ {command.line}\n{command.output}"
                if fault := _fault_of(command, status):
                    raise PageError("\n".join([*replies.faults(), f"`{command.line}` {fault}.", "", transcript]))
        finally:
            if scene.in_container:  # The private systemd can be reached only from this shell.
                shell.run("agent_fleet shutdown")
    if faults := replies.faults() + replies.unused():
        raise PageError("\n".join([*faults, "", transcript]))
    return blocks.write(text, commands)


def _with_current_ids(line, transcript):
    """Replace each generated id in a command with the latest one in the transcript that has the same prefix."""
    latest = {found[1]: found[0] for found in _GENERATED_ID.finditer(transcript)}
    return _GENERATED_ID.sub(lambda found: latest.get(found[1], found[0]), line)


def _fault_of(command, status):
    """Return what is wrong with a command's result, or None."""
    if status != command.status:
        return f"exited with status {status}, but the page implies {command.status}"
    if "Traceback (most recent call last)" in command.output and "/fleet/" in command.output:
        return "crashed"
    if any(str(path) in command.output for path in (CHECKOUT, (CHECKOUT / ".tools/harnesses").resolve())):
        return "printed a path of this machine"
    if re.search(r"^(\$ |```)", command.output, re.MULTILINE):
        return "printed a line that would be read as a command, or as the end of the block"
    return None
