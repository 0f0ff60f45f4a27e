"""Chooses the scripted model's replies by the words of a task, so that a page's commands need no script tags."""

import re
import threading

from tests.support.apis import Hold, Say
from tests.support.model import strings
from tools.guides.scene import Busy, Failing

# This only keeps a broken page from hanging.
_LONGEST_WAIT_SECONDS = 120


class Replies:
    """Hands out a scene's steps, and notes where the conversations did not go as the scene says."""

    def __init__(self, scripts):
        self._scripts = scripts
        self._steps_taken = dict.fromkeys(scripts, 0)
        self._faults = []
        self._lock = threading.Lock()
        steps = [step for script in scripts.values() if isinstance(script, list) for step in script]
        self._holds = {step: Hold(_plain(step)) for step in steps if isinstance(step, Busy)}
        self._not_yet_busy = list(self._holds)

    def next_step(self, request):
        """Return the next step of the first script whose phrase is in the conversation's opening."""
        if not request.tools:  # The harness asks for a title or a summary.
            return Say("A title")
        opening = _opening_of(request)
        phrase = next((each for each in self._scripts if each in opening), None)
        script = self._scripts.get(phrase, [])
        if not isinstance(script, list):
            return script
        with self._lock:
            taken = self._steps_taken.get(phrase, 0)
            if taken == len(script):
                latest = "\n".join(strings(request.conversation[-2:]))[-1500:]
                self._faults.append(f"the script {phrase!r} has no step for this request:\n{latest}")
                return Say("The scene has no reply to this.")
            if taken and _has_failed_call(request) != _should_fail(script[taken - 1]):
                self._faults.append(f"{script[taken - 1]} had an unexpected result:\n{request.tool_output}")
            self._steps_taken[phrase] += 1
        step = script[taken]
        return self._holds[step] if isinstance(step, Busy) else _plain(step)

    def prepare_for(self, line):
        """Before a command, wait for the workers that it should find busy, and release those that it should not."""
        for busy, hold in self._holds.items():
            if busy in self._not_yet_busy and line.startswith(busy.since):
                self._not_yet_busy.remove(busy)
                if not hold.reached.wait(_LONGEST_WAIT_SECONDS):
                    self._faults.append(f"no worker was busy before `{line}`")
            if line.startswith(busy.until):
                hold.release.set()

    def faults(self):
        """Return each difference between the scene and what has happened so far."""
        return list(self._faults)

    def unused(self):
        """Return a sentence for each script that has steps left."""
        return [
            f"the script {phrase!r} has unused steps: {script[self._steps_taken[phrase] :]}"
            for phrase, script in self._scripts.items()
            if isinstance(script, list) and self._steps_taken[phrase] < len(script)
        ]


def _plain(step):
    """Return a step without the `Busy` or `Failing` around it."""
    return _plain(step.step) if isinstance(step, Busy | Failing) else step


def _should_fail(step):
    return _should_fail(step.step) if isinstance(step, Busy) else isinstance(step, Failing)


def _has_failed_call(request):
    """Return whether a tool call in the model's latest reply has failed."""
    for message in reversed(request.conversation):
        if message["role"] == "assistant":
            break
        if isinstance(message["content"], list) and any(part.get("is_error") for part in message["content"]):
            return True
    return False


def _opening_of(request):
    """Return the text of the user's messages before the model's first reply.

    Claude Code's reminders are left out, because they quote commit messages, and those repeat earlier tasks.
    """
    texts = []
    for message in request.conversation:
        if message["role"] == "assistant":
            break
        if message["role"] == "user":
            texts += strings(message["content"])
    return re.sub(r"<system-reminder>.*?</system-reminder>", "", "\n".join(texts), flags=re.DOTALL)
