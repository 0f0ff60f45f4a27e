"""Shows the table of workers, and runs a command for each key that is pressed."""

from __future__ import annotations

import asyncio
import time
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import DataTable, Footer, Static

from fleet.client import Client
from fleet.display import render
from fleet.display.text import harmless
from fleet.errors import ErrorCode, FleetError
from fleet.tui import rows
from fleet.tui.calls import call
from fleet.tui.screens import Ask, Detail, error_text, plain
from fleet.wire import Json

# These are the widths of the middle columns. The first and the last column share the rest of the screen.
_MIDDLE_WIDTHS = (10, 5, 6, 6, 4)
_LANDING_MODES = ["as configured", "artifact_only", "direct", "pr_review", "pr_auto_merge", "pr_submit"]
# The flags of `grant` that the dashboard offers, each with the name of its argument.
_GRANT_KINDS = {"read": "read", "write": "write", "allow-host": "allowHost", "env": "env", "port": "port"}
_KEYS = {"s": "send", "t": "steer", "i": "interrupt", "x": "stop", "a": "adopt", "l": "land", "c": "answer"}
# The footer has no room for these in a narrow terminal, so the key `w` also offers them as a list.
_MORE_KEYS = {"y": "sync", "u": "undo", "o": "checkout", "f": "fork", "g": "grant"}


class _Table(DataTable[Text]):
    """Shows the workers, and opens the details of one with the enter key."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "select_cursor", "look")]


class Top(App[None]):
    """Runs the dashboard. `known` has each worker by its id, and `shown` has the rows that are on the screen."""

    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key, f"do('{name}')", name) for key, name in _KEYS.items()),
        *(Binding(key, f"do('{name}')", name, show=False) for key, name in _MORE_KEYS.items()),
        Binding("w", "do('more')", "more"),
        Binding("q", "quit", "quit"),
    ]
    CSS = """
    .heading { height: 1; text-style: bold reverse; padding: 0 1; }
    DataTable, TabbedContent { height: 1fr; }
    DataTable { overflow-x: hidden; scrollbar-size-vertical: 1; }
    DataTable > .datatable--header { color: ansi_default; background: ansi_default; text-style: bold underline; }
    DataTable > .datatable--cursor, DataTable:focus > .datatable--cursor {
        color: ansi_default; background: ansi_default; text-style: reverse;
    }
    Toast { color: ansi_default; background: ansi_default; border: round ansi_green; padding: 0 1; }
    Toast.-error { border: round ansi_red; }
    OptionList > .option-list--option-highlighted, OptionList:focus > .option-list--option-highlighted {
        color: ansi_default; background: ansi_default;
    }
    Underline { display: none; }
    Tabs { height: 1; }
    Tab.-active { text-style: bold underline; }
    RichLog { overflow-x: hidden; scrollbar-size-vertical: 1; }
    Ask { align: center middle; }
    Ask > Vertical {
        width: 90%; max-width: 90; height: auto; max-height: 100%; padding: 0 1;
        border: round ansi_default; background: ansi_default;
    }
    """

    def __init__(self, client: Client) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # It takes the terminal's own colours, and so suits a light one too.
        self._client = client
        self._table = _Table(cursor_type="row", cell_padding=0, cursor_foreground_priority="css")
        self._heading = Static(classes="heading")
        self.known: dict[str, Json] = {}
        self._memory: dict[str, int] = {}
        self._awaiting: list[str] = []
        self.shown: list[rows.TableRow] = []
        self._widths: list[int] = []

    def compose(self) -> ComposeResult:
        """Lay out the heading, the table and the footer."""
        yield self._heading
        yield self._table
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        """Start to follow the daemon's feed."""
        self._follow_feed()

    def on_resize(self) -> None:
        """Fit the columns to the new size."""
        self.call_after_refresh(self._draw)

    def on_data_table_row_selected(self) -> None:
        """Open the details of the selected worker."""
        if worker := self._selected_worker():
            self.push_screen(Detail(self._client, worker["id"]))

    def take(self, update: Json) -> None:
        """Apply one update from the feed, which has either all of the workers or only those that have changed."""
        if update["isAll"]:
            self.known = {}
        for worker_id in update.get("gone", []):
            self.known.pop(worker_id, None)
        for worker in update["workers"]:
            self.known[worker["id"]] = worker
            if tool := worker["currentTool"]:  # Its age must go on growing between updates.
                tool["startedAt"] = time.time() - tool["ageSeconds"]
        self._memory = update.get("memory", self._memory)
        self._awaiting = update["awaiting"]
        self._draw()

    @work(group="keys")
    async def action_do(self, name: str) -> None:
        """Carry out a key's action on the selected worker, and show the first paragraph of the result."""
        worker = None if isinstance(self.screen, Ask) else self._selected_worker()
        if worker is None:
            return
        try:
            if request := await self._request(name, worker):
                command, arguments = request
                result = await call(self._client, command, arguments)
                self._toast(render.result(command, result).partition("\n\n")[0])
                for warning in result.get("warnings", []) if command in _MORE_KEYS.values() else []:
                    self._toast(f"warning: {warning}")
        except FleetError as error:
            self._toast(error_text(error), is_error=True)

    async def _request(self, name: str, worker: Json) -> tuple[str, Json] | None:
        """Prompt for whatever an action needs, and return its command and arguments, or None if it is cancelled."""
        worker_id, question = worker["id"], worker["question"]

        async def ask(text: str, choices: list[str] | None = None) -> str | None:
            return await self.push_screen_wait(Ask(text, choices))

        async def confirm(text: str) -> bool:
            return await ask(text, [name, "leave it"]) == name

        if name == "more":
            name = await ask(f"More for {worker_id}:", list(_MORE_KEYS.values())) or ""
        if name in ("sync", "checkout"):
            return name, {"id": worker_id}
        if name == "fork":
            return await self._fork_request(worker)
        if name == "grant":
            return await self._grant_request(worker_id)
        if name == "undo" and await confirm(f"Take back the last change to the workspace of {worker_id}?"):
            return "undo", {"id": worker_id}
        if name in ("send", "steer") and (text := await ask(f"{name.title()} {worker_id}:")):
            return "send", {"id": worker_id, "text": text, "steer": name == "steer"}
        if name == "interrupt":
            return "interrupt", {"id": worker_id}
        if name == "stop" and await confirm(f"Stop {worker_id}, and all that it started?"):
            return "stop", {"ids": [worker_id]}
        if name == "adopt" and await confirm(f"Take {worker_id} from {worker['manager']}?"):
            return "adopt", {"ids": [worker_id], "force": True}
        if name == "land" and (mode := await ask(f"Land the work of {worker_id}:", _LANDING_MODES)):
            self._toast(f"landing {worker_id}")
            return "reintegrate", {"id": worker_id, "mode": None if mode == _LANDING_MODES[0] else mode}
        if name == "answer" and not question:
            raise FleetError(ErrorCode.USAGE, f"{worker_id} has asked nothing")
        if name == "answer" and (answer := await ask(f"{worker_id} asks: {question['text']}", question["choices"])):
            if question["choices"]:
                return "choices answer", {"id": question["id"], "choice": answer}
            return "intercom reply", {"to": worker_id, "message": answer}
        return None

    async def _fork_request(self, worker: Json) -> tuple[str, Json] | None:
        """Prompt for the harness of a fork, and return the `fork` command, or None if the prompt is cancelled."""
        own, other = f"on {worker['harness']}", "on another harness"
        choice = await self.push_screen_wait(Ask(f"Fork {worker['id']}:", [own, other]))
        if choice == other and (harness := await self.push_screen_wait(Ask("The name of the harness:"))):
            arguments = {"worker": worker["id"], "harness": harness}
        elif choice == own:
            arguments = {"worker": worker["id"]}
        else:
            return None
        self._toast(f"forking {worker['id']}")
        return "fork", arguments

    async def _grant_request(self, worker_id: str) -> tuple[str, Json] | None:
        """Prompt for one thing to grant a worker, and return the `grant` command, or None if a prompt is cancelled."""
        kind = await self.push_screen_wait(Ask(f"Grant {worker_id}:", list(_GRANT_KINDS)))
        if kind and (value := await self.push_screen_wait(Ask(f"Grant {worker_id} --{kind}:"))):
            return "grant", {"id": worker_id, _GRANT_KINDS[kind]: [value]}
        return None

    @work(group="feed")
    async def _follow_feed(self) -> None:
        while True:
            try:
                await call(self._client, "feed", {}, self.take)
            except FleetError as error:
                self._heading.update(plain(f"not live: {error.message}".splitlines()[0]))
                await asyncio.sleep(2)

    def _toast(self, text: str, *, is_error: bool = False) -> None:
        self.notify(harmless(text[:500]), severity="error" if is_error else "information", markup=False)

    def _selected_worker(self) -> Json | None:
        if detail := next((screen for screen in self.screen_stack if isinstance(screen, Detail)), None):
            return self.known.get(detail.worker_id)
        return self.known.get(self.shown[self._table.cursor_row].key) if self.shown else None

    def _draw(self) -> None:
        """Bring the screen up to date. The cursor stays with its worker, so that a key never hits another."""
        selected_key = self.shown[self._table.cursor_row].key if self.shown else None
        workers = self.known.values()
        new_rows = rows.table_rows(workers, memory=self._memory, awaiting=self._awaiting, now=time.time())
        self._heading.update(plain(rows.summary(workers)))
        self._fit_columns(new_rows)
        self._update_cells(new_rows)
        if selected_key in self.known:
            wanted_row = [row.key for row in new_rows].index(selected_key)
        elif selected_key is None and new_rows:
            wanted_row = 1  # The first row is a group's heading.
        else:
            return
        if self._table.cursor_row != wanted_row:
            self._table.move_cursor(row=wanted_row)

    def _fit_columns(self, new_rows: list[rows.TableRow]) -> None:
        """Empty the table and make its columns anew, if their widths have to change."""
        middle = [width + 1 for width in _MIDDLE_WIDTHS]
        room = self.size.width - 1 - sum(middle)
        longest_name = max([8, *(len(row.cells[0]) + 1 for row in new_rows)])
        first = min(longest_name, max(12, room * 2 // 5))
        widths = [first, *middle, max(4, room - first)]
        if widths == self._widths:
            return
        self._table.clear(columns=True)
        self._widths = widths
        self.shown = []
        for number, (heading, width) in enumerate(zip(rows.HEADINGS, widths, strict=True)):
            self._table.add_column(heading, width=width, key=str(number))

    def _update_cells(self, new_rows: list[rows.TableRow]) -> None:
        """Change only the rows that differ from those on the screen, since a table may have hundreds."""
        for number, row in enumerate(new_rows):
            if number >= len(self.shown):
                self._table.add_row(*self._cells(row), key=str(number))
            elif row != self.shown[number]:
                for column, text in enumerate(self._cells(row)):
                    self._table.update_cell(str(number), str(column), text)
        for number in reversed(range(len(new_rows), len(self.shown))):
            self._table.remove_row(str(number))
        self.shown = new_rows

    def _cells(self, row: rows.TableRow) -> list[Text]:
        cells = [plain(cell, row.style) for cell in row.cells]
        for cell, width in zip(cells, self._widths, strict=True):
            cell.truncate(width - 1, overflow="ellipsis")
        return cells
