"""Cuts the very long strings in a line of JSON, so that the line stays valid and fits in memory."""

from __future__ import annotations

import re

from fleet.wire import MAX_LINE_BYTES, MAX_STRING_BYTES

CUT_MARK = f"[agent-fleet cut this text at its limit of {MAX_STRING_BYTES // 2**20} MiB.]"
_ENCODED_MARK = b"\\n" + CUT_MARK.encode()
# Once a line is this long, each further string keeps only its start, so that the line as a whole fits too.
_CROWDED_LINE_BYTES = MAX_LINE_BYTES * 3 // 4
_CROWDED_STRING_BYTES = 2**13
_LONGEST_WORD_BYTES = 2**12
_STRING_CONTENT = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


class StringCutter:
    """Takes one line in chunks of any size, and gathers it in `line` with each overlong string cut and marked."""

    def __init__(self, limit: int = MAX_STRING_BYTES) -> None:
        self.line = bytearray()
        self._limit = limit
        # Where the content of the open string starts in `line`.
        self._string_start: int | None = None
        self._is_cut = False
        # A backslash that ended the last chunk.
        self._held = b""

    def feed(self, chunk: bytes) -> None:
        """Take the next chunk of the line."""
        data = self._held + chunk
        self._held = b""
        position = 0
        while position < len(data):
            if self._string_start is None:
                position = self._take_up_to_string(data, position)
            else:
                position = self._take_string(data, position, self._string_start)

    def _take_up_to_string(self, data: bytes, position: int) -> int:
        quote = data.find(b'"', position)
        end = len(data) if quote < 0 else quote + 1
        self.line += data[position:end]
        if quote >= 0:
            self._string_start = len(self.line)
            self._is_cut = False
        return end

    def _take_string(self, data: bytes, position: int, start: int) -> int:
        content = _STRING_CONTENT.match(data, position)
        assert content
        if not self._is_cut:
            self.line += content[0]
            limit = self._limit if start < _CROWDED_LINE_BYTES else _CROWDED_STRING_BYTES
            if len(self.line) - start > limit:
                self._cut(start, start + limit - len(_ENCODED_MARK))
        following = data[content.end() : content.end() + 1]
        if following == b'"':
            self.line += following
            self._string_start = None
        else:
            self._held = following
        return content.end() + 1

    def _cut(self, start: int, end: int) -> None:
        # Secrets are redacted later, and only whole ones are recognized. So the cut goes between words if it can.
        space = self.line.rfind(b" ", max(start, end - _LONGEST_WORD_BYTES), end)
        end = space if space >= 0 else self._start_of_character(start, end)
        self.line[end:] = _ENCODED_MARK
        self._is_cut = True

    def _start_of_character(self, start: int, end: int) -> int:
        """Move `end` back until it splits neither an escape sequence nor a UTF-8 character."""
        backslash = self.line.rfind(b"\\", max(start, end - len(b"\\uXXXX")), end)
        if backslash >= 0:
            run = backslash + 1 - start - len(self.line[start : backslash + 1].rstrip(b"\\"))
            # In a run of backslashes, every second one is itself escaped.
            return backslash if run % 2 else backslash + 1
        while end > start and self.line[end] & 0xC0 == 0x80:
            end -= 1
        return end


def cut_long_strings(line: bytes) -> bytes:
    """Return a whole line of JSON with each overlong string cut and marked."""
    if len(line) <= MAX_STRING_BYTES:
        return line
    cutter = StringCutter()
    cutter.feed(line)
    return bytes(cutter.line)


def was_cut(text: str) -> bool:
    """Return whether a text was cut, and does not merely quote the mark.

    A text that was cut is still long, since JSON takes at most 12 bytes for a character.
    """
    return len(text) > MAX_STRING_BYTES // 16 and CUT_MARK in text
