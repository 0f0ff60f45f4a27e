"""The table of workers, and its keys. Each key is one command."""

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
from fleet.tui.screens import Ask, Detail, plain, problem
from fleet.wire import Json

# But for the first and the last, which share the rest.
_WIDTHS = (10, 5, 6, 6, 4)
_MODES = ["as configured", "artifact_only", "direct", "pr_review", "pr_auto_merge", "pr_submit"]
_KEYS = {"s": "send", "t": "steer", "i": "interrupt", "x": "stop", "a": "adopt", "l": "land", "c": "answer"}


class _Table(DataTable[Text]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "select_cursor", "look")]


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key, f"do('{name}')", name) for key, name in _KEYS.items()),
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
        yield self._heading
        yield self._table
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self._listen()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def on_data_table_row_selected(self) -> None:
        if worker := self._chosen():
            self.push_screen(Detail(self._client, worker["id"]))

    def take(self, news: Json) -> None:
        kept = {} if news["isAll"] else {name: each for name, each in self.known.items() if name not in news["gone"]}
        self.known = kept | {worker["id"]: worker for worker in news["workers"]}
        for tool in filter(None, (worker["currentTool"] for worker in news["workers"])):
            tool["startedAt"] = time.time() - tool["ageSeconds"]
        self._memory, self._awaiting = news.get("memory", self._memory), news["awaiting"]
        self._draw()

    @work(group="keys")
    async def action_do(self, name: str) -> None:
        if isinstance(self.screen, Ask) or (worker := self._chosen()) is None:
            return
        try:
            if request := await self._request(name, worker):
                self._tell(
                    render.result(request[0], await call(self._client, *request)).partition("\n\n")[0], "information"
                )
        except FleetError as error:
            self._tell(problem(error), "error")

    async def _request(self, name: str, worker: Json) -> tuple[str, Json] | None:
        worker_id, question = worker["id"], worker["question"]

        async def ask(text: str, choices: list[str] | None = None) -> str | None:
            return await self.push_screen_wait(Ask(text, choices))

        if name in ("send", "steer") and (text := await ask(f"{name.title()} {worker_id}:")):
            return "send", {"id": worker_id, "text": text, "steer": name == "steer"}
        if name == "interrupt":
            return "interrupt", {"id": worker_id}
        if name == "stop" and await ask(f"Stop {worker_id}, and all that it started?", ["stop", "leave it"]) == "stop":
            return "stop", {"ids": [worker_id]}
        if (
            name == "adopt"
            and await ask(f"Take {worker_id} from {worker['manager']}?", ["adopt", "leave it"]) == "adopt"
        ):
            return "adopt", {"ids": [worker_id], "force": True}
        if name == "land" and (mode := await ask(f"Land the work of {worker_id}:", _MODES)):
            self._tell(f"landing {worker_id}", "information")
            return "reintegrate", {"id": worker_id, "mode": None if mode == _MODES[0] else mode}
        if name == "answer" and not question:
            raise FleetError(ErrorCode.USAGE, f"{worker_id} has asked nothing")
        if name == "answer" and (answer := await ask(f"{worker_id} asks: {question['text']}", question["choices"])):
            if question["choices"]:
                return "choices answer", {"id": question["id"], "choice": answer}
            return "intercom reply", {"to": worker_id, "message": answer}
        return None

    @work(group="feed")
    async def _listen(self) -> None:
        while True:
            try:
                await call(self._client, "feed", {}, self.take)
            except FleetError as error:
                self._heading.update(plain(f"not live: {error.message}".splitlines()[0]))
                await asyncio.sleep(2)

    def _tell(self, text: str, severity: str) -> None:
        self.notify(harmless(text[:500]), severity="error" if severity == "error" else "information", markup=False)

    def _chosen(self) -> Json | None:
        if detail := next((screen for screen in self.screen_stack if isinstance(screen, Detail)), None):
            return self.known.get(detail.worker_id)
        return self.known.get(self.shown[self._table.cursor_row].key) if self.shown else None

    def _draw(self) -> None:
        """Only the cells that differ. The cursor stays with its worker, so that a key never hits another."""
        table, before = self._table, self.shown
        at = before[table.cursor_row].key if before else None
        now = rows.rows(self.known.values(), self._memory, self._awaiting, time.time())
        self._heading.update(plain(rows.summary(self.known.values())))
        room = self.size.width - 1 - sum(_WIDTHS) - len(_WIDTHS)
        first = min(max([8, *(len(row.cells[0]) + 1 for row in now)]), max(12, room * 2 // 5))
        if (widths := [first, *(width + 1 for width in _WIDTHS), max(4, room - first)]) != self._widths:
            table.clear(columns=True)
            self._widths, self.shown = widths, []
            for number, (heading, width) in enumerate(zip(rows.HEADINGS, widths, strict=True)):
                table.add_column(heading, width=width, key=str(number))
        for number, row in enumerate(now):
            old = self.shown[number] if number < len(self.shown) else None
            if old is None:
                table.add_row(*self._cells(row), key=str(number))
            for column, text in enumerate(self._cells(row)) if old and old != row else []:
                table.update_cell(str(number), str(column), text)
        for number in range(len(self.shown) - 1, len(now) - 1, -1):
            table.remove_row(str(number))
        self.shown = now
        place = next((number for number, row in enumerate(now) if row.key == at and at in self.known), None)
        if now and (place is not None or not before) and table.cursor_row != (place or 1):
            table.move_cursor(row=place or 1)

    def _cells(self, row: rows.TableRow) -> list[Text]:
        cells = [plain(cell, row.style) for cell in row.cells]
        for cell, width in zip(cells, self._widths, strict=True):
            cell.truncate(width - 1, overflow="ellipsis")
        return cells
