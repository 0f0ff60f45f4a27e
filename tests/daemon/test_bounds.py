"""The daemon's memory and its database stay bounded, whatever readers and harnesses do."""

import contextlib
import json
import os
import socket
import time
from pathlib import Path

import pytest

from fleet.client import Client
from fleet.shim.long_strings import CUT_MARK
from fleet.store.database import Store
from fleet.wire import MAX_STRING_BYTES, encode
from tests.support.steps import fake_claude, inside
from tests.support.user import eventually, main_process

MB = 2**20


def paused_reader(user, command, **arguments):
    """Send a request, and read only as far as the start of its answer."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(user.paths.owner_socket(Path(f"/run/user/{os.getuid()}"))))
    head = {"id": os.urandom(6).hex(), "sentAt": time.time(), "build": [0]}
    connection.sendall(encode({"command": command, "arguments": arguments, **head}))
    eventually(lambda: len(connection.recv(4096, socket.MSG_PEEK)) == 4096)
    return connection


def database_bytes(user):
    return sum(path.stat().st_size for path in user.paths.state.glob("state.db*"))


@pytest.mark.fresh_daemons
def test_paused_readers_cost_little_memory_and_miss_nothing(tiny):
    tiny.ok("spawn", "--id=one")
    store = Store(tiny.paths.database)
    conversation = store.worker("one").conversation.id
    with store.transaction():
        for number in range(150):
            store.add_entry(conversation, time.time(), "text", "", f"{number} " + "x" * 200_000)
        for number in range(30_000):
            store.journal.add("one", "operator", "notice", f"{number} " + "x" * 290, notable=False)
    daemon = tiny.daemon()
    before = daemon.memory_info().rss
    with contextlib.ExitStack() as stack:
        requests = [("logs", {"ids": ["one"], "full": True, "follow": follow}) for follow in (True, False)] * 2
        requests += [("events", {"since": 0, "follow": True})] * 2
        readers = [stack.enter_context(paused_reader(tiny, name, **arguments)) for name, arguments in requests]
        assert tiny.ok("ask", "one", "still answering")["reply"] == "still answering"
        assert daemon.memory_info().rss - before < 20 * MB  # They have asked for 140 MB.
        tiny.ok("stop", "one")
        followed = [line["entry"] for line in map(json.loads, readers[0].makefile("rb")) if "entry" in line]
        whole = json.loads(readers[1].makefile("rb").readlines()[-1])["result"]["entries"]
    for entries in (followed, whole):
        assert [int(each["text"].split()[0]) for each in entries if len(each["text"]) > 10**5] == list(range(150))
    assert followed[: len(whole)] == whole and followed[-1]["text"] != whole[-1]["text"]


@pytest.mark.fresh_daemons
def test_memory_is_given_back_after_many_records_and_large_replies(tiny):
    tiny.ok("run", "--id=first", "hello")
    tiny.ok("spawn", "--id=talker")
    daemon = tiny.daemon()
    before = daemon.memory_info().rss
    store = Store(tiny.paths.database)
    record = store.worker("first")
    with store.transaction():
        for number in range(1500):
            store.save_worker(record.model_copy(update={"id": f"copy-{number}", "spawn_id": f"{number:012}"}))
    assert len(tiny.ok("list")["workers"]) == 1502
    for _ in range(2):
        assert len(tiny.ok("ask", "talker", f"shell yes word | head -c {6 * MB}")["reply"]) == 6 * MB
    eventually(lambda: daemon.memory_info().rss - before < 10 * MB, seconds=20)


def test_messages_for_a_shim_that_does_not_read_wait_in_the_database(user, monkeypatch):
    monkeypatch.chdir(user.repo)
    fake_claude(user, "handshake()\nwhile True: answer(take(), 'taken')")
    shim = main_process(user.ok("spawn", "--id=one", "--harness=claude")["worker"]["unit"])
    call = Client(user.env, lambda _: None).call
    shim.suspend()
    for _ in range(20):
        call("send", {"id": "one", "text": "x" * MB, "steer": True})
    queued = user.status("one")["queuedMessages"]
    shim.resume()
    assert queued >= 8
    assert user.ok("wait", "one")["workers"][0]["reply"] == "taken"
    assert [each["text"] for each in user.ok("inbox")["messages"]] == ["taken"] * 19


@pytest.mark.full
def test_a_huge_tool_output_and_a_huge_reply_are_cut_and_the_worker_goes_on(user):
    body = """
handshake()
huge = "word " * 28_000_000
uuid = take()
write(type="assistant", message={"content": [{"type": "tool_use", "id": "t", "name": "Bash", "input": {}}]})
write(type="user", message={"content": [{"type": "tool_result", "tool_use_id": "t", "content": huge}]})
answer(uuid, huge)
answer(take(), "next")
read()
"""
    fake_claude(user, body)
    user.ok("spawn", "--id=one", "--harness=claude")
    cut = user.fails("ask", "one", "say a lot")
    assert cut["error"]["code"] == "cut" and cut["reply"].endswith(f"word\n{CUT_MARK}")
    assert MAX_STRING_BYTES - 100 < len(cut["reply"]) <= MAX_STRING_BYTES
    assert CUT_MARK in next(each["text"] for each in user.ok("logs", "one")["entries"] if each["kind"] == "output")
    assert user.ok("ask", "one", "go on")["reply"] == "next"


def test_a_burst_of_tool_calls_keeps_the_record_small(user):
    body = """
handshake()
uuid = take()
calls = [{"type": "tool_use", "id": f"t{n}", "name": "Bash", "input": {"command": f"job {n}"}} for n in range(500)]
write(type="assistant", message={"content": calls})
read()
"""
    fake_claude(user, body)
    user.ok("spawn", "--id=one", "--harness=claude", "start many")
    eventually(lambda: "job 499" in str(user.status("one")["currentTool"]))
    assert len(Store(user.paths.database).worker("one").tools) <= 16


def test_forgetting_a_worker_and_deleting_a_file_give_the_space_back(tiny):
    tiny.ok("run", "--id=kept", "small")
    tiny.ok("run", "--id=large", f"shell yes | head -c {8 * MB}")
    assert database_bytes(tiny) > 8 * MB
    tiny.ok("forget", "large", "--acknowledge")
    assert database_bytes(tiny) < MB
    (tiny.repo / "data").write_bytes(os.urandom(4 * MB))
    tiny.ok("file", "add", "data")
    tiny.ok("file", "delete", "data")
    assert database_bytes(tiny) < MB and tiny.status("kept")["reply"] == "small"


def test_a_search_lets_other_commands_through(tiny, monkeypatch):
    monkeypatch.chdir(tiny.repo)
    call = Client(tiny.env, lambda _: None).call
    call("file add", {"name": "wanted", "text": "a needle"})
    store = Store(tiny.paths.database)
    [original] = store.artifacts.all()
    with store.transaction():
        for number in range(2000):
            store.artifacts.save(original.model_copy(update={"id": str(number), "name": "other"}))
    head = {"id": "0" * 12, "sentAt": time.time(), "build": [0], "cwd": str(tiny.repo), "env": tiny.env}
    with socket.socket(socket.AF_UNIX) as searching:
        searching.connect(str(tiny.paths.owner_socket(Path(f"/run/user/{os.getuid()}"))))
        searching.sendall(encode({"command": "file search", "arguments": {"query": "needle"}, **head}))
        answers = searching.makefile("rb")
        assert json.loads(answers.readline()) == {"accepted": True}
        # The oldest file is searched last, so the search sees this change only if it lets the change through.
        call("file update", {"id": original.id, "text": "only hay"})
        assert json.loads(answers.readline())["result"] == {"artifacts": []}


def test_a_worker_shares_no_secret_in_a_file_and_its_tools_pass_warnings_on(tiny):
    tiny.ok("spawn", "--id=one", "--env=DEPLOY=hunter2-hunter2")
    tiny.write("project/text", "key hunter2-hunter2")
    tiny.write("project/binary", "\0key hunter2-hunter2")
    assert inside(tiny, "one", "file", "add", "binary")["error"]["code"] == "forbidden"
    inside(tiny, "one", "file", "add", "text", "--tag=hunter2-hunter2")
    shared = tiny.ok("file", "get", "text")
    assert (shared["content"], shared["artifact"]["tags"]) == ("key [redacted]", ["[redacted]"])
    params = {"name": "agent_fleet_scratch_add", "arguments": {"text": "hunter2-hunter2"}}
    tiny.write("project/call", json.dumps({"id": 1, "method": "tools/call", "params": params}) + "\n")
    script = "(cat call; until [ -s answer ]; do sleep 0.05; done) | agent_fleet mcp stdio >answer; cat answer"
    answer = json.loads(tiny.ok("ask", "one", f"shell {script}")["reply"])
    assert "a secret in `text` was replaced" in answer["result"]["structuredContent"]["warnings"][0]
