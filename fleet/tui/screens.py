"""Defines the dashboard's other screens: one worker in detail, and the prompt that a key opens.

A worker's words are always shown as `Text`, so that they are never read as markup.
"""

from __future__ import annotations

from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen, Screen
from textual.widgets import Footer, Input, OptionList, RichLog, Static, TabbedContent, TabPane

from fleet.client import Client
from fleet.display import render_workers
from fleet.display.text import harmless
from fleet.errors import FleetError
from fleet.tui.calls import call
from fleet.wire import Json

_LINES = 2000
_ENTRY_STYLES = {"message": "bold", "tool": "cyan", "output": "dim", "error": "red", "question": "bold magenta"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}


def plain(text: str, style: str = "") -> Text:
    """Return a text that can be neither markup nor a terminal escape."""
    return Text(harmless(text), style)


def error_text(error: FleetError) -> str:
    """Return an error's message, with its hint on the next line."""
    return f"{error.message}\n{error.hint}".strip()


class Detail(Screen[None]):
    """Shows one worker's transcript, diff and processes, each on a tab."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "back"),
        Binding("tab", "next_tab", "next", show=False, priority=True),
    ]
    _TABS = ("transcript", "diff", "processes")

    def __init__(self, client: Client, worker_id: str) -> None:
        super().__init__()
        self._client = client
        self.worker_id = worker_id

    def compose(self) -> ComposeResult:
        """Lay out the heading, the tabs and the footer."""
        yield Static(plain(f"{self.worker_id} · tab changes the view"), classes="heading")
        with TabbedContent():
            for name in self._TABS:
                with TabPane(name.title(), id=name):
                    if name == "transcript":
                        yield RichLog(wrap=True, min_width=20, max_lines=10 * _LINES)
                    else:
                        yield VerticalScroll(Static())
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        """Follow the transcript, and refresh any other tab every two seconds."""
        self._follow()
        self.set_interval(2, self._refresh_tab)

    def action_next_tab(self) -> None:
        """Show the next tab."""
        tabs = self.query_one(TabbedContent)
        self.set_focus(None)
        tabs.active = self._TABS[(self._TABS.index(tabs.active) + 1) % len(self._TABS)]

    def on_tabbed_content_tab_activated(self, event: TabbedContent.TabActivated) -> None:
        """Focus the tab that has become active, and load it."""
        event.pane.query_one("RichLog, VerticalScroll").focus()
        self._refresh_tab()

    @work(group="transcript")
    async def _follow(self) -> None:
        log = self.query_one(RichLog)

        def show(entry: Json) -> None:
            text = plain(render_workers.transcript_entry(entry), _ENTRY_STYLES.get(entry["kind"], ""))
            log.write(text, scroll_end=log.is_vertical_scroll_end)

        try:
            await call(self._client, "logs", {"ids": [self.worker_id], "follow": True, "lines": _LINES // 4}, show)
        except FleetError as error:
            log.write(plain(error_text(error), "red"))

    def _refresh_tab(self) -> None:
        name = self.query_one(TabbedContent).active
        if name != "transcript" and not any(each.group == name and each.is_running for each in self.workers):
            self.run_worker(self._load(name), group=name)

    async def _load(self, name: str) -> None:
        try:
            if name == "diff":
                result = await call(self._client, "diff", {"id": self.worker_id})
                text = _coloured_diff(result["diff"])
            else:
                result = await call(self._client, "status", {"id": self.worker_id})
                text = plain("\n".join(render_workers.processes(result["worker"])) or "none")
        except FleetError as error:
            text = plain(error_text(error))
        self.query_one(f"#{name} Static", Static).update(text)


class Ask(ModalScreen[str | None]):
    """Prompts for a line of text, or for one of some choices. Its result is None if it is cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "cancel")]

    def __init__(self, question: str, choices: list[str] | None = None) -> None:
        super().__init__()
        self._question = question
        self._choices = choices or []

    def compose(self) -> ComposeResult:
        """Lay out the question above its choices or its input line."""
        with Vertical():
            yield Static(plain(self._question[:600]))
            yield OptionList(*map(plain, self._choices), compact=True) if self._choices else Input(compact=True)
            yield Static(plain("enter confirms · escape cancels", "dim"))

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        """Mark the highlighted choice with a sign, since no colour stands out in every terminal."""
        for number, choice in enumerate(self._choices):
            prompt = plain(f"> {choice}", "bold") if number == event.option_index else plain(f"  {choice}")
            event.option_list.replace_option_prompt_at_index(number, prompt)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        """Close with the text that was typed."""
        self.dismiss(event.value.strip() or None)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        """Close with the choice that was picked."""
        self.dismiss(self._choices[event.option_index])


def _coloured_diff(diff: str) -> Text:
    if not diff:
        return plain("no changes")
    lines = diff.split("\n", _LINES)
    if len(lines) > _LINES:
        lines[_LINES] = "[Cut. `agent_fleet diff` has all of it.]"
    return Text("\n").join(plain(line[:1000], _DIFF_STYLES.get(line[:1], "")) for line in lines)
