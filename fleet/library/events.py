"""Defines the events that `Worker.events` yields. Each has a `seq`, a time `at`, a `kind`, a `label` and a `text`."""

from __future__ import annotations

from fleet.results.status import TranscriptEntryView
from fleet.wire import Json


class Event(TranscriptEntryView):
    """Describes one thing that a worker has said or done. Some kinds, such as a warning, have no subclass."""


class Text(Event):
    """Holds something that the agent has said. The last one of a turn is its reply."""


class ToolCall(Event):
    """Says that the agent has called the tool `label`, with the input `text`."""


class ToolOutput(Event):
    """Holds the output of a tool or a check. Its `label` says how that ended, such as `ok` or `failed`."""


class Message(Event):
    """Holds a message that the worker has got from the sender `label`."""


class Question(Event):
    """Holds a question that the worker asks. It waits until the question is answered."""


class StateChange(Event):
    """Says that the worker has started, been interrupted, hibernated or stopped. Its `label` says which."""


class Failure(Event):
    """Says that a turn or the worker has failed."""


_CLASSES: dict[str, type[Event]] = {
    "text": Text,
    "tool": ToolCall,
    "output": ToolOutput,
    "message": Message,
    "question": Question,
    "state": StateChange,
    "error": Failure,
}


def from_json(entry: Json) -> Event:
    """Return the event for one entry of a transcript."""
    return _CLASSES.get(entry["kind"], Event).model_validate(entry, extra="ignore")
