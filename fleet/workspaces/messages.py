"""Puts a commit's message together from a worker's words, or from the names of the changed files."""

from __future__ import annotations

import os
import posixpath
import re
import textwrap
from collections.abc import Iterable

_SUBJECT_CHARS = 72
# A first line that is longer than this is a paragraph, and needs a subject above it.
_PARAGRAPH_CHARS = 100
_ANSWER_CHARS = 4000
_MOST_LISTED = 100
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TRAILER = re.compile(r"(?:[A-Za-z][\w-]*|BREAKING CHANGE): +\S.*(?:\n[ \t]+\S.*)*")
_CREDIT = re.compile(r"^[A-Za-z][\w-]*-by: +\S.*$\n?", re.IGNORECASE | re.MULTILINE)
_PROVISIONAL = re.compile(r"(fixup|squash|amend)!|wip\b", re.IGNORECASE)
_VERBS = {"A": "Add", "D": "Remove"}


def subject_of(message: str) -> str:
    """Return a message's first line."""
    return _clean(message).partition("\n")[0]


def of_summary(summary: str, commit_messages: Iterable[str] = ()) -> str:
    """Turn a worker's summary into a commit message, and add the trailers of the commits that are being squashed."""
    text, trailers = _split_trailers(summary)
    return _joined([text], [*trailers, *(each for other in commit_messages for each in _split_trailers(other)[1])])


def of_commits(commit_messages: list[str]) -> str:
    """Combine several commit messages into one, for a squash.

    The first message that is not a `fixup!` or a `wip` comes first, and the others follow as a list.
    """
    parts = [_split_trailers(message) for message in commit_messages]
    texts = list(dict.fromkeys(text for text, _ in parts if text))
    if not texts:
        return ""
    leading = next((text for text in texts if not _PROVISIONAL.match(text)), texts[0])
    others = [text for text in texts if text != leading and not text.startswith("fixup!")]
    items = [f"- {textwrap.indent(text, '  ').lstrip()}" for text in others[:_MOST_LISTED]]
    separator = "\n\n" if any("\n" in item for item in items) else "\n"
    return _joined([leading, separator.join(items)], [each for _, trailers in parts for each in trailers])


def of_changes(changes: list[tuple[str, str]]) -> str:
    """Return a commit message that lists the changed files. Each change is git's status letter and a path."""
    verbs = [_VERBS.get(kind, "Update") for kind, _ in changes]
    paths = [" ".join(_clean(path).split()) for _, path in changes]
    verb = verbs[0] if len(set(verbs)) == 1 else "Update"
    subject = f"{verb} {' and '.join(paths) or 'no files'}"
    if len(paths) <= 2 and len(subject) <= _SUBJECT_CHARS:
        return f"{subject}\n"
    subject = f"{verb} {len(paths)} files" if len(paths) > 1 else f"{verb} 1 file"
    folder = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    if folder and len(f"{subject} in {folder}") <= _SUBJECT_CHARS:
        subject += f" in {folder}"
    lines = [f"- {each} {path}" for each, path in zip(verbs, paths, strict=True)]
    return _joined([subject, "\n".join(lines[:_MOST_LISTED])], [])


def with_subject(text: str) -> str:
    """Return a worker's text with a first line that can serve as a subject, and an empty line below that."""
    text = _clean(text)
    first_line, _, rest = text.partition("\n")
    if len(first_line) <= _PARAGRAPH_CHARS:
        return f"{first_line}\n\n{rest.strip()}".strip()
    sentence = re.split(r"(?<=[.!?]) ", first_line)[0].removesuffix(".")
    if len(sentence) > _SUBJECT_CHARS:
        sentence = f"{sentence[: _SUBJECT_CHARS - 3].rsplit(' ', 1)[0]}..."
    return f"{sentence}\n\n{text}"


def from_answer(reply: str, question: str) -> str:
    """Extract a commit message from a model's reply, dropping any preamble, quotes or code fence.

    Return "" if the reply has no usable message.
    """
    text = _clean(reply)
    if fenced := re.search(r"^```\w*\n(.*?)\n```", text, re.DOTALL | re.MULTILINE):
        text = fenced[1]
    text = re.sub(r"\A.*\bmessage\b.*:\**\n+", "", text.strip(), flags=re.IGNORECASE)
    first_line, _, rest = text.partition("\n")
    first_line = re.sub(r"^#+ |^(commit message|subject): +", "", first_line, flags=re.IGNORECASE)
    if quoted := re.fullmatch(r"(\*\*|[\"`])([^\"`]+)\1", first_line):
        first_line = quoted[2]
    is_echo = any(line in text for line in question.splitlines() if line)
    if is_echo or not re.search(r"\w", first_line) or first_line.endswith("?"):
        return ""
    return with_subject(f"{first_line}\n{rest}"[:_ANSWER_CHARS])


def has_controls(text: str) -> bool:
    """Say whether a text has a control character other than a newline or a tab."""
    return bool(_CONTROLS.search(text))


def without_controls(text: str) -> str:
    """Return a text without its control characters and colour codes, and otherwise as it is."""
    return _CONTROLS.sub("", text)


def _clean(text: str) -> str:
    """Return valid text without control characters, since `git log` would send those to a terminal."""
    return _CONTROLS.sub("", os.fsencode(text).decode(errors="replace")).strip()


def _split_trailers(message: str) -> tuple[str, list[str]]:
    """Split a commit message into its text and its trailers.

    A line such as `Signed-off-by` counts anywhere in the body.
    """
    text, trailers = _clean(message), []
    before, _, last_paragraph = text.rpartition("\n\n")
    if before and not _TRAILER.sub("", last_paragraph).strip():
        text, trailers = before, _TRAILER.findall(last_paragraph)
    subject, _, body = text.partition("\n")
    credit_lines = [line.strip() for line in _CREDIT.findall(body)]
    rest = re.sub(r"\n{3,}", "\n\n", f"{subject}\n{_CREDIT.sub('', body)}")
    return rest.strip(), [*credit_lines, *trailers]


def _joined(paragraphs: list[str], trailers: list[str]) -> str:
    return "\n\n".join(filter(None, [*paragraphs, "\n".join(dict.fromkeys(trailers))])) + "\n"
