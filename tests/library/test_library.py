"""The Python library, on this machine and over the HTTP API."""

import asyncio
import inspect
import subprocess
import sys

import pytest
from pydantic import BaseModel

from fleet import AsyncFleet, ErrorCode, Fleet, FleetError
from fleet.library import events
from fleet.manifest import public_commands
from tests.support.apis import Say
from tests.support.user import eventually
from tests.support.web import WebServer
from tests.support.work import commit, subjects
from tools.library import ONLY_ON_THE_COMMAND_LINE


class Sum(BaseModel):
    total: int


@pytest.fixture(params=["local", pytest.param("http", marks=pytest.mark.full)])
def settings(request, tiny):
    """The arguments with which a `Fleet` reaches the user's fleet."""
    if request.param == "local":
        yield {"cwd": tiny.repo, "env": tiny.env}
    else:
        server = WebServer(tiny)
        yield {"cwd": tiny.repo, "url": server.url, "token": server.token("library")}
        server.stop()


def test_a_handle_follows_reviews_and_lands_a_worker_s_work(tiny, settings, caplog):
    with Fleet(**settings) as fleet:
        with fleet.spawn(f"shell {commit('one')} && echo built", worktree=True) as worker:
            seen = list(worker.events())
            assert [each.text for each in seen if isinstance(each, events.ToolOutput)] == ["built\n"]
            assert worker.wait().reply == "built\n"
            read = "shell cat $(find $AGENT_FLEET_ARTIFACTS -name README.md)"
            assert worker.ask(read, attach=[tiny.repo / "README.md"]).reply == "A sample.\n"
            assert next(worker.events()).seq > seen[-1].seq
            assert worker.diff(name_only=True).diff.split() == ["one"]
            assert worker.land(mode="direct", branch="unused").landing.outcome == "merged"
            assert "--branch has no effect" in caplog.text
        assert subjects(tiny)[0] == "Add one" and worker.status().state == "stopped"
        assert [each.id for each in fleet.list().workers] == [worker.id]
        assert fleet.task_create("Next").task.state == "ready"
        assert next(fleet.follow_events(since=0)).seq == 1
        with pytest.raises(FleetError) as raised:
            list(fleet.worker("nobody").events())
        assert raised.value.code == ErrorCode.UNKNOWN_WORKER
        with pytest.raises(FleetError, match="empty list"):
            fleet.stop([])


@pytest.mark.full
def test_a_pydantic_model_comes_back_as_an_instance(model, settings):
    with Fleet(**settings) as fleet:
        assert fleet.run(model.script(Say('{"total": 3}')), harness="claude", output_schema=Sum).output == Sum(total=3)


@pytest.mark.full
def test_async_calls_run_at_once_and_a_cancelled_run_stops_its_worker(tiny, settings):
    async def program():
        async with AsyncFleet(**settings) as fleet:
            hanging = asyncio.create_task(fleet.run("hang", id="hanging"))
            async with await fleet.spawn("hello") as worker:
                assert [each.text async for each in worker.events() if isinstance(each, events.Text)] == ["hello"]
            async for event in fleet.follow_events(since=0):
                if (event.worker, event.text) == ("hanging", "working"):
                    break
            hanging.cancel()

    asyncio.run(program())
    eventually(lambda: tiny.status("hanging")["state"] == "stopped")


def test_every_command_for_people_and_managers_is_a_method_of_both_classes():
    for command in public_commands().values():
        if command.served != "workers" and command.name not in ONLY_ON_THE_COMMAND_LINE:
            name = command.cli_name.replace(" ", "_")
            assert inspect.isfunction(getattr(Fleet, name)) and inspect.iscoroutinefunction(getattr(AsyncFleet, name))


@pytest.mark.parametrize(
    "arguments",
    [{"url": "http://fleet.test", "token": "t"}, {"url": "https://fleet.test"}, {"token": "t"}, {"cwd": "/nowhere"}],
)
def test_settings_that_cannot_work_are_refused_at_once(arguments):
    with pytest.raises(FleetError):
        Fleet(**arguments)


def test_importing_the_package_imports_nothing_else():
    script = "import sys; before = set(sys.modules); import fleet; print(*set(sys.modules) - before)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split() == ["fleet"]
