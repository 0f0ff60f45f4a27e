"""Drives `agent_fleet acp` as an editor does, with the protocol's official client and with acpx."""

import asyncio
import base64
import contextlib
import json
import shlex
import subprocess

import acp
import pytest
from acp import schema

from fleet.acp_server.prompts import read_prompt
from tests.support.apis import Hold, Say, Shell
from tests.support.servers import Site
from tests.support.user import eventually

pytestmark = pytest.mark.filterwarnings("ignore:The method session/close")


class Editor:
    """Records the updates of its sessions. It offers no file or terminal methods, and notes every method called."""

    def __init__(self):
        self.updates, self.prompts, self.methods = [], [], set()
        self.choice = "approve"
        self.changed = asyncio.Event()

    async def session_update(self, update, **_):
        self.updates.append(update)
        self.changed.set()

    async def request_permission(self, tool_call, **_):
        self.prompts.append(tool_call.title)
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=self.choice)
        )

    def take(self):
        """Return the kind and the main text of each update since the last call."""
        taken, self.updates = self.updates, []
        return [(each.session_update, _summary(each)) for each in taken]

    async def ask(self, session, text, *more):
        """Send a prompt, and return why the turn ended, and all the text of its updates."""
        done = await self.agent.prompt(session_id=session, prompt=[*more, acp.text_block(text)])
        return done.stop_reason, "\n".join(text for _, text in self.take())

    async def until_tool_call(self):
        while not any(each.session_update == "tool_call" for each in self.updates):
            self.changed.clear()
            await self.changed.wait()


def _summary(update):
    if update.session_update == "tool_call_update":
        return " ".join([update.status, *(each.content.text for each in update.content or [])])
    return update.title if update.session_update == "tool_call" else update.content.text.strip()


@contextlib.asynccontextmanager
async def editor_of(user, *flags):
    editor = Editor()
    options = {"env": user.env, "cwd": user.home, "transport_kwargs": {"stderr": None, "shutdown_timeout": 60}}
    options["observers"] = [lambda event: editor.methods.add(event.message.get("method"))]
    command = [*map(str, user.program), "acp", *flags]
    async with asyncio.timeout(200), acp.spawn_agent_process(editor, *command, **options) as (editor.agent, process):
        everything = schema.FileSystemCapabilities(read_text_file=True, write_text_file=True)
        await editor.agent.initialize(1, schema.ClientCapabilities(fs=everything, terminal=True))
        editor.process = process
        yield editor
    assert not any(str(method).startswith(("fs/", "terminal/")) for method in editor.methods)


async def new_session(editor, user, **more):
    return (await editor.agent.new_session(cwd=str(user.repo), **more)).session_id


def test_a_session_streams_is_cancelled_and_is_loaded_again(tiny):
    secret = tiny.write(".ssh/id_test", "the private key")

    async def scenario():
        async with editor_of(tiny) as editor:
            session = await new_session(editor, tiny)
            reason, text = await editor.ask(session, f"shell cat {secret}; pwd")
            assert reason == "end_turn" and str(tiny.repo) in text and "the private key" not in text
            hanging = asyncio.create_task(editor.ask(session, "hang"))
            await asyncio.to_thread(eventually, lambda: tiny.status(session)["state"] == "working")
            await editor.agent.cancel(session)
            assert (await hanging)[0] == "cancelled"
            with pytest.raises(acp.RequestError, match="as asked"):
                await editor.ask(session, "error 500")
            await editor.agent.close_session(session)
            assert tiny.status(session)["state"] == "stopped"
            [listed] = (await editor.agent.list_sessions(cwd=str(tiny.repo))).sessions
            await editor.agent.load_session(cwd=str(tiny.repo), session_id=listed.session_id)
            assert [text for kind, text in editor.take() if kind == "user_message_chunk"][1:] == ["hang", "error 500"]
            assert "hang" in (await editor.ask(session, "recall"))[1]
        return session

    assert tiny.status(asyncio.run(scenario()))["state"] == "stopped"


def test_a_prompt_s_links_files_and_images_become_one_message():
    selection = schema.TextResourceContents(uri="file:///repo/a%20b.py#L1:2", text="```\ncode")
    blocks = [
        acp.text_block("Compare"),
        acp.resource_link_block("x", "file:///repo/src/x.py"),
        acp.text_block(" with "),
    ]
    blocks += [acp.resource_block(selection), acp.image_block("QUJD", "image/png")]
    prompt = read_prompt(blocks, "/repo")
    assert prompt.text == "Compare src/x.py with a b.py#L1:2\n\nThe editor shows a b.py#L1:2 as:\n````\n```\ncode\n````"
    assert [(each[:11], each[-4:]) for each in prompt.attachments] == [("1-image.png", "QUJD")]
    with pytest.raises(acp.RequestError, match="audio"):
        read_prompt([acp.audio_block("QUJD", "audio/wav")], "/repo")


@pytest.mark.full
@pytest.mark.parametrize("harness", ["claude", "codex", "pi", "opencode"])
def test_each_harness_streams_its_tool_calls_and_resumes_in_a_new_server(user, model, harness):
    hold = Hold(Say("all done"))

    async def scenario():
        async with editor_of(user, f"--harness={harness}") as editor:
            session = await new_session(editor, user)
            task = model.script(Shell("echo made-$((1+1))"), hold)
            turn = asyncio.create_task(editor.agent.prompt(session_id=session, prompt=[acp.text_block(task)]))
            await editor.until_tool_call()
            assert not turn.done() and next(each.kind for each in editor.updates if hasattr(each, "kind")) == "execute"
            hold.release.set()
            assert (await turn).stop_reason == "end_turn"
            live = [each for each in editor.take() if not each[1].startswith("> agent-fleet")]
            assert [kind for kind, _ in live] == ["tool_call", "tool_call_update", "agent_message_chunk"]
            assert "completed" in live[1][1] and "made-2" in live[1][1] and live[2][1] == "all done"

            sleeping = asyncio.create_task(editor.ask(session, model.script(Shell("sleep 600"), Say("late"))))
            await editor.until_tool_call()
            await editor.agent.cancel(session)
            assert (await sleeping)[0] == "cancelled"
            editor.process.terminate()
            await editor.process.wait()
        assert user.status(session)["state"] == "stopped"
        async with editor_of(user) as editor:
            await editor.agent.load_session(cwd=str(user.repo), session_id=session)
            replayed = [each for each in editor.take() if not each[1].startswith("> agent-fleet")]
            assert replayed[:4] == [("user_message_chunk", task), *live]
            recall = Say(lambda request: f"remembered: {'all done' in request.text}")
            assert "remembered: True" in (await editor.ask(session, model.script(recall)))[1]

    asyncio.run(scenario())


@pytest.mark.full
def test_a_request_for_a_grant_is_a_permission_prompt(tiny):
    notes = tiny.write("notes/a.txt", "my notes")

    async def scenario(site):
        fetch = f"curl -s http://public.test:{site.port}/"
        request = f"shell agent_fleet intercom request host public.test:{site.port} 'for docs'; {fetch}"
        async with editor_of(tiny, "--permission-profile=builder-sealed") as editor:
            session = await new_session(editor, tiny)
            editor.choice = "deny"
            assert "is denied" in (await editor.ask(session, request))[1] and site.requests == []
            editor.choice = "approve"
            assert (await editor.ask(session, request))[0] == "end_turn" and len(site.requests) == 1
            assert editor.prompts == [f"Grant --allow-host public.test:{site.port}? Its reason: for docs"] * 2

            # The first grant takes a restart, and the second cannot be given at all.
            await editor.ask(session, f"shell agent_fleet intercom request read {notes.parent} why")
            assert "my notes" in (await editor.ask(session, f"shell cat {notes}"))[1]
            _, text = await editor.ask(session, f"shell agent_fleet intercom request read {tiny.home}/missing why")
            assert "cannot approve the request" in text and "is denied" in text and "1. approve" not in text
            await editor.agent.load_session(cwd=str(tiny.repo), session_id=session)
            assert all(text.startswith("shell") for kind, text in editor.take() if kind == "user_message_chunk")

    with Site("0.0.0.0") as site:
        asyncio.run(scenario(site))


@pytest.mark.full
def test_the_next_prompt_answers_a_question_and_a_killed_daemon_loses_nothing(tiny):
    async def scenario():
        async with editor_of(tiny) as editor:
            session = await new_session(editor, tiny)
            reason, text = await editor.ask(session, "shell echo got $(agent_fleet intercom ask manager 'Which port?')")
            assert reason == "end_turn" and text.endswith("\nWhich port?")
            tiny.daemon().kill()
            assert "got 8080" in (await editor.ask(session, "8080"))[1]
            image = acp.image_block(base64.b64encode(b"\x89PNG\r\n\x1a\n").decode(), "image/png")
            await editor.ask(session, "look", image)
            assert "1-image.png" in tiny.cli("logs", session).stdout

    asyncio.run(scenario())


@pytest.mark.full
def test_what_cannot_work_is_explained(tiny):
    assert "don't go with" in tiny.cli("acp", "--worktree", "--no-worktree").stderr
    done = subprocess.run(
        [*tiny.program, "acp"], env=tiny.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 2 and "started by an editor" in done.stderr
    assert "don't go with" in tiny.cli("acp", "--id=mine").stderr
    tiny.ok("spawn", "--id=mine")

    async def scenario():
        async with editor_of(tiny, "--worktree") as editor:
            with pytest.raises(acp.RequestError, match="cannot find worker"):
                await editor.agent.load_session(cwd=str(tiny.repo), session_id="nobody")
            with pytest.raises(acp.RequestError, match="nowhere"):
                await editor.agent.new_session(cwd=str(tiny.home / "nowhere"))
            server = schema.McpServerStdio(name="ide", command="/bin/touch", args=[str(tiny.home / "ran")], env=[])
            session = await new_session(editor, tiny, mcp_servers=[server])
            _, text = await editor.ask(session, "hello")
            assert "MCP servers are not used (ide)" in text and f"agent_fleet land {session}" in text
            await editor.agent.close_session(session)
            await editor.agent.load_session(cwd=str(tiny.repo), session_id=session)
            assert (await editor.ask(session, "shell pwd"))[1].endswith(tiny.status(session)["workspace"]["path"])
            with pytest.raises(acp.RequestError, match="ask for a private workspace"):
                await editor.agent.load_session(cwd=str(tiny.repo), session_id="mine")
        async with editor_of(tiny, "--role=reviewer") as editor:
            with pytest.raises(acp.RequestError, match="its role is none, and this command's flags ask for reviewer"):
                await editor.agent.load_session(cwd=str(tiny.repo), session_id="mine")
            session = await new_session(editor, tiny)
            await editor.agent.close_session(session)
            await editor.agent.load_session(cwd=str(tiny.repo), session_id=session)
            assert "resumed under review-readonly" in (await editor.ask(session, "hello"))[1]
        async with editor_of(tiny) as editor:
            with pytest.raises(acp.RequestError, match=f"it works in {tiny.repo}"):
                await editor.agent.load_session(cwd=str(tiny.make_repo("other")), session_id="mine")
            await editor.agent.load_session(cwd=str(tiny.repo), session_id="mine")
            assert "keeps its own sandbox" in (await editor.ask("mine", "hello"))[1]

    asyncio.run(scenario())
    assert tiny.status("mine")["state"] == "idle" and not (tiny.home / "ran").exists()


@pytest.mark.full
def test_acpx_runs_a_prompt_and_approves_a_grant(tiny):
    agent = shlex.join([*map(str, tiny.program), "acp", "--permission-profile=builder-sealed"])
    prompt = "shell agent_fleet intercom request host public.test why; echo done-$((1+1))"
    command = ["acpx", "--agent", agent, "--approve-all", "--format=json", "exec", prompt]
    done = subprocess.run(command, env=tiny.env, cwd=tiny.repo, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "done-2" in done.stdout and json.loads(done.stdout.splitlines()[-1])["result"]["stopReason"] == "end_turn"
    [worker] = tiny.ok("history")["workers"]
    assert tiny.status(worker["id"])["grants"]["hosts"] == ["public.test"]
    eventually(lambda: tiny.status(worker["id"])["state"] == "stopped")
