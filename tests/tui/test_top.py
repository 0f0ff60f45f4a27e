import asyncio
import time

import pytest
from textual.widgets import DataTable

from fleet.client import Client
from fleet.tui.app import Top
from fleet.tui.screens import Ask
from tests.support.steps import fleet_command
from tests.support.terminal import HOSTILE, Terminal
from tests.support.user import eventually
from tests.support.work import build, commit, commit_as_user, subjects


async def until(pilot, found):
    deadline = time.monotonic() + 40
    while not found():
        assert time.monotonic() < deadline, pilot.app.shown
        await pilot.pause(0.05)


def drive(user, play):
    async def run():
        async with Top(Client(user.env, lambda _: None)).run_test(size=(80, 24), notifications=True) as pilot:
            await until(pilot, lambda: pilot.app.shown)
            await play(pilot, pilot.app)

    asyncio.run(run())


async def press_on(pilot, worker_id, key, *answer):
    pilot.app.query_one(DataTable).move_cursor(row=[row.key for row in pilot.app.shown].index(worker_id))
    await pilot.press(key)
    if answer:
        await until(pilot, lambda: isinstance(pilot.app.screen, Ask))
        await pilot.pause()
        await pilot.press(*answer)
        await until(pilot, lambda: not isinstance(pilot.app.screen, Ask))


def test_what_needs_a_person_comes_first_and_each_key_does_its_command(tiny):
    build(tiny, "built", commit("a"))
    tiny.ok("spawn", "--id=busy", "hang")
    tiny.ok("spawn", "--id=asker", "--manager=lead", fleet_command("choices", "present", "Which?", "red", "[blue]"))
    eventually(lambda: tiny.status("asker")["question"])

    async def play(pilot, app):
        def told(words):
            return until(pilot, lambda: any(words in each.message for each in app._notifications))

        assert [row.cells[0].strip() for row in app.shown] == ["lead", "asker", "operator", "built", "busy"]
        await press_on(pilot, "asker", "c", "down", "enter")
        await told("answered asker: [blue]")
        await until(pilot, lambda: app.shown[0].cells[0] == "operator")
        assert app.shown[app.query_one(DataTable).cursor_row].key == "asker"
        await press_on(pilot, "asker", "a", "enter")
        await until(pilot, lambda: app.known["asker"]["manager"] == "operator")
        await press_on(pilot, "busy", "t", *"x", "enter")
        await told("cannot take a message during a turn")
        await press_on(pilot, "busy", "i")
        await told("interrupted busy")
        await press_on(pilot, "busy", "s", *"quix", "enter")
        await told("accepted for busy")
        await press_on(pilot, "built", "l", "down", "down", "enter")
        await told("the work of built is on")
        await press_on(pilot, "built", "x", "escape")
        await press_on(pilot, "busy", "x", "enter")
        await until(pilot, lambda: app.known["busy"]["state"] == "stopped")

    drive(tiny, play)
    assert (
        tiny.status("busy")["reply"] == "quix"
        and subjects(tiny)[0] == "Add a"
        and tiny.status("built")["state"] == "idle"
    )


def test_with_300_workers_a_change_redraws_only_its_own_row(tiny, monkeypatch):
    tiny.ok("spawn", "--id=one")

    async def play(pilot, app):
        app.workers.cancel_group(app, "feed")
        many = [{**app.known["one"], "id": f"w{n}", "manager": f"m{n % 7}", "leaseEnds": None} for n in range(300)]
        news = {"gone": [], "awaiting": [], "isAll": True}
        app.take({**news, "workers": many})
        await pilot.press("ctrl+end")
        updated = []
        monkeypatch.setattr(DataTable, "update_cell", lambda _, row, *__: updated.append(row))
        app.take({**news, "isAll": False, "workers": [{**many[5], "state": "working"}]})
        assert len(set(updated)) == 1 and app.query_one(DataTable).row_count == 307

    drive(tiny, play)


@pytest.mark.full
def test_in_a_real_terminal_it_stays_live_through_a_daemon_s_death_and_shows_words_as_words(tiny):
    hostile = tiny.write("shared/hostile", HOSTILE)
    build(tiny, "one", f'cp {hostile} a; agent_fleet intercom status "[red]x[/oops]"; cat a', f"--read={hostile}")
    with Terminal(tiny, "top") as terminal:
        terminal.shows("1 worker", "WORKER", "operator", "[red]x[/oops]", "quit")
        tiny.daemon().kill()
        tiny.ok("spawn", "--id=two", "hang")
        terminal.shows("2 workers", "1 working")
        terminal.type("\r")
        terminal.shows("Transcript", "markup[/][/oops]")
        tiny.ok("ask", "one", "a live line")
        terminal.shows("agent: a live line")
        terminal.type("\t")
        terminal.shows("+++ b/a", r"\x1b]0;title")
        terminal.type("\t")
        terminal.shows("tiny_agent.py", "MiB")
        terminal.type("q")
        assert terminal.ends() == 0 and b"\x1b]0;title" not in terminal.raw and b"\x1b]52" not in terminal.raw


@pytest.mark.full
def test_the_keys_for_a_worker_s_work(tiny):
    build(tiny, "built", commit("a"))
    commit_as_user(tiny, "b", "mine")

    async def play(pilot, app):
        def told(words):
            return until(pilot, lambda: any(words in each.message for each in app._notifications))

        await press_on(pilot, "built", "y")
        await told("built now has 1 new commit")
        await press_on(pilot, "built", "u", "enter")
        await told("as it was before the sync")
        await press_on(pilot, "built", "w", "down", "down", "enter")
        await told("on the branch review/built")
        await press_on(pilot, "built", "g", "down", "down", "down", "enter", *"A=b", "enter")
        await told("--env A")
        await press_on(pilot, "built", "f", "enter")
        await until(pilot, lambda: len(app.known) == 2)
        await press_on(pilot, "built", "f", "down", "enter", *"nope", "enter")
        await told("nope")

    drive(tiny, play)
