"""Shows the report as plain text or as Markdown."""

from __future__ import annotations

import re

from fleet.display.text import clock, harmless, one_line, short_path
from fleet.wire import Json

_HEADINGS = {
    "readyToMerge": "Ready to merge",
    "waiting": "Needs you",
    "failed": "Failed",
    "landed": "Landed",
    "unfinished": "Not finished",
}
_SUBJECT_CHARS = 200
_DETAIL_CHARS = 400
# This matches a code span, and what GitHub turns into a link or a mention even after a backslash. Code stays inert.
_ACTIVE = re.compile(r"(`[^`]+`|(?:\w+://|www\.)[\w./:#%?=-]*\w|[\w.+-]*@[\w./-]*\w|[\w./-]*#\d+)")
# These characters could start a link, an image or HTML, or change the look of the rest of the line.
_MARKUP = re.compile(r"([\\`*_\[\]<>|~&@$])")


def text(report: Json) -> str:
    """Return the report for a terminal."""
    paragraphs = [_title(report)]
    for heading, items in _sections(report):
        lines = [heading]
        for item in items:
            lines += [f"  {_subject(item)}", f"    {_detail(item)}", f"    $ {item['command']}"]
        paragraphs.append("\n".join(lines))
    if len(paragraphs) == 1:
        paragraphs.append("Nothing has happened, and nothing waits for you.")
    spending = report["spending"]
    return "\n\n".join([*paragraphs, f"Spent\n  {_spent(spending)}\n    $ {spending['command']}"])


def markdown(report: Json) -> str:
    """Return the report as Markdown, in which no text from a worker or an issue acts as markup."""
    paragraphs = [f"# {_escaped(_title(report))}"]
    for heading, items in _sections(report):
        paragraphs += [f"## {heading}", "\n".join(map(_list_item, items))]
    if len(paragraphs) == 1:
        paragraphs.append("Nothing has happened, and nothing waits for you.")
    spending = report["spending"]
    return "\n\n".join([*paragraphs, "## Spent", f"{_escaped(_spent(spending))} {_code(spending['command'])}"])


def _title(report: Json) -> str:
    return f"Report on {short_path(report['folder'])} since {clock(report['since'])}"


def _sections(report: Json) -> list[tuple[str, list[Json]]]:
    has_closed_task = any(item["kind"] == "task" for item in report["landed"])
    headings = _HEADINGS | ({"landed": "Landed or closed"} if has_closed_task else {})
    return [(f"{heading} ({len(report[key])})", report[key]) for key, heading in headings.items() if report[key]]


def _subject(item: Json) -> str:
    subject = one_line(item["subject"], _SUBJECT_CHARS)
    used = item["usage"]
    if not used:
        return subject
    return f"{subject} ({_tokens(used) if used['costUsd'] is None else _dollars(used)})"


def _detail(item: Json) -> str:
    return one_line(item["detail"], _DETAIL_CHARS)


def _list_item(item: Json) -> str:
    detail = _escaped(_detail(item), link=item["url"])
    return f"- **{_escaped(_subject(item))}**: {detail}\n  Next: {_code(item['command'])}"


def _spent(spending: Json) -> str:
    here, everywhere = spending["repository"], spending["fleet"]
    if here == everywhere:
        return f"{_amount(here)}."
    return f"{_amount(here)} in this repository, and {_amount(everywhere)} in all."


def _amount(used: Json) -> str:
    if used["costUsd"] is None:
        has_tokens = used["inputTokens"] + used["outputTokens"] > 0
        return f"{_tokens(used)} with no known price" if has_tokens else "$0.00"
    unpriced = f" ({used['unpricedTokens']:,} of them have no known price)" if used.get("unpricedTokens") else ""
    return f"{_dollars(used)} for {_tokens(used)}{unpriced}"


def _dollars(used: Json) -> str:
    return f"${used['costUsd']:.2f}" if used["costUsd"] >= 1 else f"${used['costUsd']:.4f}"


def _tokens(used: Json) -> str:
    return f"{used['inputTokens'] + used['outputTokens']:,} tokens"


def _escaped(line: str, *, link: str | None = None) -> str:
    """Escape Markdown's markup in a line. Only the URL `link` becomes a link, and nothing becomes a mention."""
    shown = []
    for index, part in enumerate(_ACTIVE.split(line)):
        if index % 2 == 0:
            shown.append(_MARKUP.sub(r"\\\1", part))
        else:
            # Two code spans with nothing between them would be read as one.
            gap = " " if index > 1 and not shown[-1] else ""
            shown.append(gap + (f"<{part}>" if part == link else _code(part.strip("`"))))
    return "".join(shown)


def _code(command: str) -> str:
    """Return a command as a code span, whose fence is longer than any run of backticks in the command."""
    line = harmless(command).replace("\n", " ")
    longest_run = max(map(len, re.findall("`+", line)), default=0)
    fence = "`" * (longest_run + 1)
    return f"{fence} {line} {fence}" if longest_run else f"{fence}{line}{fence}"
