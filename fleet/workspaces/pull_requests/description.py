"""Writes the title and the text of a new pull request, in the repository's template if it has one."""

from __future__ import annotations

import re
from typing import NamedTuple

from fleet.workspaces.git import Git
from fleet.workspaces.hosting import untrusted

_TITLE_CHARS = 250
# GitHub takes 65,536 characters, and the template and the issue's number need room too.
_TEXT_CHARS = 40_000
_TEMPLATE_CHARS = 20_000
# GitHub looks for a template in these folders, in this order.
_FOLDERS = (".github/", "", "docs/")
_TEMPLATE = re.compile(r"pull_request_template(\.\w+)?", re.IGNORECASE)
_HEADING = re.compile(r"#{1,6} +\S.*|\*\*[^*]+\*\*:?")
_ASKS_FOR_SUMMARY = re.compile(r"summary|descri|overview|\bwhat\b|\bchanges\b|purpose|motivation", re.IGNORECASE)
_ASKS_FOR_TESTS = re.compile(r"\btest|verif", re.IGNORECASE)
_ASKS_FOR_ISSUE = re.compile(r"\bissues?\b|ticket", re.IGNORECASE)
_CLOSING_WORD = r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? *"
# A line that waits for an issue's number, such as `Fixes # (issue)` or `Closes #<number>`.
_ISSUE_PLACEHOLDER = re.compile(
    rf"([-*] +)?{_CLOSING_WORD}#? *(?:\(.*\)|<.*>|\[.*\]|\{{.*\}}|[x?_.]+|issue\w*|n)?", re.IGNORECASE
)


class Description(NamedTuple):
    """Holds a pull request's title and text."""

    title: str
    body: str


def find_template(git: Git, commit: str) -> str:
    """Return the pull request template in a commit, or "". A folder of templates counts only if it holds just one."""
    found: list[tuple[bool, int, str]] = []
    for rank, folder in enumerate(_FOLDERS):
        for kind, blob, path in _entries(git, commit, folder):
            if not _TEMPLATE.fullmatch(path.removeprefix(folder)):
                continue
            if kind == "file":
                found.append((False, rank, blob))
            elif kind == "folder":
                inside = [each for each in _entries(git, commit, f"{path}/") if each[2].lower().endswith(".md")]
                if len(inside) == 1 and inside[0][0] == "file":
                    found.append((True, rank, inside[0][1]))
    return untrusted.plain(git("cat-file", "blob", min(found)[2]))[:_TEMPLATE_CHARS] if found else ""


def write(message: str, *, template: str, issue: str | None, checks: list[str]) -> Description:
    """Describe work by its commit message. `issue` is a reference such as `#12`, and `checks` are those that passed.

    Each part goes under the template's heading that asks for it. A checkbox is never ticked, since ticking one is a
    claim that only a person can make.
    """
    title, _, text = untrusted.without_mentions(message, in_code=False).partition("\n")
    text = text.strip()[:_TEXT_CHARS]
    is_closed_already = issue and re.search(rf"{_CLOSING_WORD}{re.escape(issue)}\b", text, re.IGNORECASE)
    closing = f"Closes {issue}" if issue and not is_closed_already else ""
    lines = template.strip().splitlines()
    if lines:
        shown = _shown_lines(lines)
        placeholder = next((index for index, line in shown.items() if _ISSUE_PLACEHOLDER.fullmatch(line)), None)
        if closing and placeholder is not None:
            lines[placeholder], closing = closing, ""
        passed = "\n".join(["These checks passed before the push:", "", untrusted.fenced("\n".join(checks))])
        if checks:
            _put_under(lines, _ASKS_FOR_TESTS, passed)
        if closing and _put_under(lines, _ASKS_FOR_ISSUE, closing):
            closing = ""
        if _put_under(lines, _ASKS_FOR_SUMMARY, text or title, unless=_ASKS_FOR_TESTS):
            text = ""
    # The closing words come first, since an open code fence in the worker's text would swallow them.
    return Description(title[:_TITLE_CHARS], "\n\n".join(filter(None, [closing, text, "\n".join(lines)])))


def closed_by(message: str) -> list[str]:
    """Return the references to the issues that a text closes, such as `#12` or `acme/shop#12`."""
    return list(dict.fromkeys(re.findall(rf"{_CLOSING_WORD}((?:[\w.-]+/[\w.-]+)?#\d+)", message, re.IGNORECASE)))


def _entries(git: Git, commit: str, folder: str) -> list[tuple[str, str, str]]:
    """Return the kind, the object and the path of each entry in a commit's folder."""
    kinds = {"100644": "file", "100755": "file", "040000": "folder"}
    records = git.records("ls-tree", "-z", "--full-tree", commit, *filter(None, [folder]))
    entries = (record.split(maxsplit=3) for record in records)
    return [(kinds.get(mode, "other"), name, path) for mode, _, name, path in entries]


def _shown_lines(lines: list[str]) -> dict[int, str]:
    """Return each line that is outside HTML comments and code fences, by its index."""
    hidden = re.compile(r"<!--.*?-->|^```.*?^```", re.DOTALL | re.MULTILINE)
    # A line may hold several once a text has been put in, so the line ends inside it are masked.
    text = "\n".join(line.replace("\n", "\0") for line in lines)
    shown = hidden.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n")
    return {index: line.strip() for index, line in enumerate(shown) if line.strip()}


def _put_under(lines: list[str], asks: re.Pattern[str], text: str, *, unless: re.Pattern[str] | None = None) -> bool:
    """Insert a text below the first heading that asks for it, and say whether there was such a heading."""
    for index, line in _shown_lines(lines).items():
        if _HEADING.fullmatch(line) and asks.search(line) and not (unless and unless.search(line)):
            is_empty_line_next = lines[index + 1 : index + 2] in ([], [""])
            lines.insert(index + 1, f"\n{text}" if is_empty_line_next else f"\n{text}\n")
            return True
    return False
