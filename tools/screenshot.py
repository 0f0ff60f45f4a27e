"""Runs a small team on real harnesses with the scripted model, and draws `top` as its terminal showed it."""

import argparse
import io
import re
import time
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import DEFAULT_TERMINAL_THEME, MONOKAI
from rich.text import Text

from tests.support.apis import Ours, Say, Shell
from tests.support.isolate import CHECKOUT
from tests.support.model import ScriptedModel
from tests.support.steps import configure
from tests.support.terminal import Terminal
from tests.support.user import User, eventually
from tests.support.work import commit


def start_team(user):
    script = user.model.script
    configure(user, defaultHarness="claude", maxWorkers=20)
    user.write("project/run-tests", "sleep 600\n", executable=True)
    user.git("add", ".")
    user.git("commit", "-qm", "Add the tests")
    user.ok("run", "--id=parser", "--worktree", "--harness=codex", script(Shell(commit("parser.py")), Say("Done.")))
    question = {"question": "Drop the old table?", "choices": ["drop it", "keep it"]}
    user.ok("spawn", "--id=schema", "--manager=lead", script(Ours("choices_present", question)))
    status = Ours("intercom_status", {"text": "moving the handlers"})
    user.ok(
        "spawn",
        "--id=api",
        "--manager=lead",
        "--worktree",
        script(Shell(commit("api.py")), status, Shell("./run-tests")),
    )
    user.ok("spawn", "--id=review", "--manager=lead", "--harness=pi", "--role=reviewer", script(Say("No faults.")))
    user.ok("spawn", "--id=docs", "--harness=opencode", script(Say("Written.")))
    user.ok("wait", "docs")
    user.ok("hibernate", "docs")
    user.ok("pipeline", "run", "moderate", script(Say("A map."), Shell("./run-tests --all")), "--detach")
    eventually(lambda: sum(bool(worker["currentTool"]) for worker in user.ok("list")["workers"]) == 3)


def drawn(screen, theme):
    console = Console(record=True, width=screen.columns, file=io.StringIO(), force_terminal=True)
    for row in (screen.buffer[y] for y in range(screen.lines)):
        line = Text()
        for cell in (row[x] for x in range(screen.columns)):
            colours = (c.replace("brown", "yellow").replace("bright", "bright_") for c in (cell.fg, cell.bg))
            fore, back = (f"#{c}" if re.fullmatch("[0-9a-f]{6}", c) else c for c in colours)
            marks = "bold " * cell.bold + "reverse " * cell.reverse + "underline " * cell.underscore
            line.append(cell.data, f"{marks}{fore} on {back}")
        console.print(line)
    # Without the web font, so that showing it fetches nothing.
    return re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="agent_fleet top", theme=theme), flags=re.DOTALL)


def main():
    parser = argparse.ArgumentParser(prog="scripts/screenshot", description=__doc__)
    parser.add_argument("file", nargs="?", default=CHECKOUT / "docs/top.svg")
    parser.add_argument("--light", action="store_true")
    options, user = parser.parse_args(), User(ScriptedModel())
    start_team(user)
    with Terminal(user, "top", columns=80, lines=16) as terminal:
        terminal.shows("schema", "implementer", "quit")
        time.sleep(1)
        Path(options.file).write_text(drawn(terminal.screen, DEFAULT_TERMINAL_THEME if options.light else MONOKAI))
    user.leave()


if __name__ == "__main__":
    main()
