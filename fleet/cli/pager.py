"""Shows a diff on a terminal, in colour and through the user's pager."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator

from fleet.display.text import harmless
from fleet.wire import Json

_BOLD, _RED, _GREEN, _CYAN, _PLAIN = (f"\x1b[{code}m" for code in ("1", "31", "32", "36", ""))
_IN_A_HUNK = {"+": _GREEN, "-": _RED, "@": _CYAN}
_STAT_BAR = re.compile(r"(?m)(\| +\d+ )(\+*)(-*)$")
_COMMAND_NOT_FOUND = 127
# Without a pager, a terminal gets no more than this.
_MOST_LINES = 1000
_MOST_CHARS = 100_000


def show_diff(diff: str, arguments: Json, *, warn: Callable[[str], None]) -> None:
    """Show a diff on the terminal. Escape sequences in the diff are removed before our own colours are added."""
    is_dumb = os.environ.get("TERM", "dumb") == "dumb"

    def for_terminal(plain: str) -> bytes:
        text = harmless(plain)
        if not (is_dumb or os.environ.get("NO_COLOR") or arguments.get("nameOnly")):
            bars = rf"\1{_GREEN}\2{_RED}\3{_PLAIN}"
            text = _STAT_BAR.sub(bars, text) if arguments.get("stat") else "\n".join(_coloured_lines(text))
        return text.encode(errors="replace")

    pager = None if is_dumb else _pager()
    if pager and _page(pager, for_terminal(diff)) != _COMMAND_NOT_FOUND:
        return
    if pager:
        warn(f"cannot run your pager, {pager}")
    start = "\n".join(diff[:_MOST_CHARS].split("\n")[:_MOST_LINES])
    is_cut = bool(diff[len(start) :].strip())
    sys.stdout.buffer.write(for_terminal(f"{start}\n" if is_cut else diff))
    sys.stdout.buffer.flush()
    if is_cut:
        shown, total = start.count("\n") + 1, diff.rstrip("\n").count("\n") + 1
        fix = "name the paths that you want, or add `| less` or `| cat` for all of it"
        warn(f"without a pager, only the start of the diff is shown ({shown:,} of {total:,} lines); {fix}")


def _coloured_lines(patch: str) -> Iterator[str]:
    is_in_hunk = False
    for line in patch.split("\n"):
        is_in_hunk = line.startswith("@@") or (is_in_hunk and not line.startswith("diff "))
        colour = _IN_A_HUNK.get(line[:1]) if is_in_hunk else _BOLD
        yield f"{colour}{line}{_PLAIN}" if colour and line else line


def _pager() -> str | None:
    """Return the shell command that git would page with. A repository's config is not read, as a worker may own it."""
    choices = (os.environ.get("GIT_PAGER"), _global_git_pager(), os.environ.get("PAGER"), shutil.which("less"))
    pager = next((each for each in choices if each is not None), "").strip()
    return None if pager in ("", "cat") else pager


def _global_git_pager() -> str | None:
    try:
        found = subprocess.run(["git", "config", "--global", "--includes", "core.pager"], cwd="/", capture_output=True)
    except OSError:
        return None
    return None if found.returncode else os.fsdecode(found.stdout)


def _page(pager: str, data: bytes) -> int:
    """Run the pager until it exits, and return its status. Meanwhile Ctrl-C goes to the pager alone."""
    env = {"LESS": "FRX", "LV": "-c", **os.environ}
    if pager.split()[0].rpartition("/")[2] == "less":
        env["LESS"] += " -R"
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run(pager, shell=True, input=data, env=env).returncode
    finally:
        signal.signal(signal.SIGINT, before)
