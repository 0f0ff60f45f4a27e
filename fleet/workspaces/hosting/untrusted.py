"""Makes text from GitHub safe to print, and to put into a worker's prompt. Anyone may have written such text."""

from __future__ import annotations

import re

_ESCAPE_SEQUENCES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
# Control characters, and characters that a model reads although a person does not see them.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff\U000e0000-\U000e01ef]"
)
# GitHub shows an HTML comment only inside code, so code is matched first, and kept.
# Each alternative that has begun also ends, so that no text can make the search take quadratic time.
_CODE_OR_COMMENT = re.compile(
    r"^ {0,3}(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n.*?(?:^ {0,3}(?P=fence)|\Z)|`[^`\n]++`"
    r"|(?P<hidden>^ {0,3}<!--.*?(?:-->|\Z))|<!--.*?(?:(?P<end>-->)|\Z)",
    re.DOTALL | re.MULTILINE,
)


def plain(text: str | None) -> str:
    """Return a text without terminal escapes and invisible characters, and with plain line ends."""
    return _UNSEEN.sub("", re.sub(r"\r\n?", "\n", _ESCAPE_SEQUENCES.sub("", text or "")))


def one_line(text: str | None, most_chars: int) -> str:
    """Return a name or a title as one plain line of limited length."""
    line = " ".join(plain(text).split())
    return line if len(line) <= most_chars else f"{line[: most_chars - 1]}…"


def visible(markdown: str | None, most_chars: int) -> str:
    """Return Markdown without the HTML comments that GitHub hides. A longer text is cut, and says so."""
    text = _CODE_OR_COMMENT.sub(
        lambda found: "" if found["hidden"] or found["end"] else found[0], plain(markdown)
    ).strip()
    return text if len(text) <= most_chars else f"{text[:most_chars]}\n[The rest is cut.]"


def without_mentions(markdown: str, *, in_code: bool) -> str:
    """Break each `@name`, so that posting the text calls nobody. A bot may also read a mention that is in code."""
    code = "" if in_code else r"```.*?(?:```|\Z)|`[^`\n]++`|"
    pattern = re.compile(rf"{code}(?P<mention>(?<!\w)@(?=\w))", re.DOTALL)
    return pattern.sub(lambda found: "@\u200b" if found["mention"] else found[0], markdown)


def fenced(text: str) -> str:
    """Return a text inside a code fence that nothing in the text can close."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}\n{text}\n{fence}"
