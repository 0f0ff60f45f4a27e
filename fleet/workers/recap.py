"""Summarises a worker's conversation in a text of bounded size, for a harness that lacks that conversation."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fleet.model.message import TranscriptEntry
from fleet.model.worker import Worker
from fleet.store.database import Store

# The kind of the transcript entry that holds another worker's recap, so that a later recap can pass it on.
RECAP = "recap"
MOST_CHARS = 40_000
_AFTER_EVERY_ENTRY = 2**62
# The transcript has such a line for each file of a message, and a recap quotes it.
_ATTACHED = re.compile(r"^(?:> )*\[Attached: (.+)\]$", re.MULTILINE)
_MOST_MESSAGES_SEARCHED = 1000
_RECORD_BEGINS = " This is a record of its conversation, which may be shortened.\n\n"
_RECORD_ENDS = "\n\nThe record ends here."
_RECORD = re.compile(f"{re.escape(_RECORD_BEGINS)}.*?{re.escape(_RECORD_ENDS)}", re.DOTALL)
# For each kind of entry that is retold: its heading, and the most characters of its text.
_RETOLD = {
    "message": ("Message from {label}", 6000),
    "text": ("The worker said", 4000),
    "tool": ("The worker called {label}", 600),
    "output": ("Output ({label})", 600),
    "question": ("The worker asked", 2000),
    "answer": ("Answer from {label}", 2000),
    "error": ("Error ({label})", 300),
    RECAP: ("What {label} did", MOST_CHARS // 2),
}


def of_conversation(store: Store, worker: Worker, *, after: int = -1) -> str:
    """Return a worker's first message and as many of its latest entries as fit. The transcript has no secrets.

    With `after`, the transcript counts as beginning after the entry of that number.
    """
    first_page = store.entries_after(worker.conversation.id, after)
    first = next((entry for entry in first_page if entry.kind in ("message", RECAP)), None)
    opening = [_retell(first)] if first else []
    room = MOST_CHARS - sum(map(len, opening))
    latest: list[str] = []
    for entry in _newest_first(store, worker):
        if entry.seq <= (first.seq if first else after):
            break
        if entry.kind not in _RETOLD:
            continue
        text = _retell(entry)
        room -= len(text) + 2
        if room < 0:
            latest.append("(Earlier entries are left out here.)")
            break
        latest.append(text)
    return "\n\n".join([*opening, *reversed(latest)])


def with_recap(notice: str, told: str) -> str:
    """Append the recap `told`, a shortened transcript of a worker, to a notice. An empty recap adds nothing."""
    if not told:
        return notice
    return f"{notice}{_RECORD_BEGINS}{told}{_RECORD_ENDS}"


def without_recaps(notice: str) -> str:
    """Remove the recaps that `with_recap` has added to a notice.

    A new recap of the worker's transcript includes them, so they would otherwise be passed on twice.
    """
    return _RECORD.sub("", notice)


def attached_names(store: Store, worker: Worker, told: str) -> list[str]:
    """Return the names of the files attached to a worker's messages.

    `told` is the summary that the worker got when it was forked. The files that it names are included.
    """
    texts = [*store.first_messages(worker.conversation.id, _MOST_MESSAGES_SEARCHED), told]
    return list(dict.fromkeys(name for text in texts for name in _ATTACHED.findall(text)))


def _newest_first(store: Store, worker: Worker) -> Iterator[TranscriptEntry]:
    before = _AFTER_EVERY_ENTRY
    while page := store.entries_before(worker.conversation.id, before):
        yield from page
        before = page[-1].seq


def _retell(entry: TranscriptEntry) -> str:
    """Format one transcript entry under a heading.

    Its lines are quoted, so that a tool's output cannot pose as a message.
    """
    heading, most = _RETOLD[entry.kind]
    text = "\n".join(f"> {line}" for line in entry.text.strip().splitlines())
    if len(text) > most:
        text = f"{text[: most // 2]} (cut) {text[-most // 2 :]}"
    label = " ".join(entry.label[:80].split())
    return f"{heading.format(label=label)}:\n{text}"
