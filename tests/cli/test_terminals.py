import json
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.terminal import Filter
from tests.support import roles
from tests.support.apis import Say, Shell
from tests.support.marks import only_in_full
from tests.support.terminal import HOSTILE, INTERFACES, Terminal
from tests.support.user import eventually


def test_a_shell_sees_what_the_worker_sees_even_in_mid_turn(tiny):
    roles.give(tiny, "flavoured", env={"FLAVOUR": "mint"}, shell_rc="greet() { echo hello $FLAVOUR; }")
    tiny.ok("spawn", "--id=one", "--role=flavoured", "shell echo own >/tmp/note; touch begun; sleep 600")
    eventually((tiny.repo / "begun").exists)
    with Terminal(tiny, "shell", "one") as terminal:
        terminal.shows("(one) project$")
        terminal.resize(100, 30)
        time.sleep(0.2)
        terminal.type(
            f"greet; cat /tmp/note; stty size; ls {tiny.home}/.claude; printf '\\e]52;c;eA==\\a'; sleep 600\r"
        )
        terminal.shows("hello mint", "own", "30 100", "No such file")
        terminal.type("\x03exit\r")
        assert terminal.ends() == 0 and b"\x1b]52" not in terminal.raw
    assert tiny.status("one")["state"] == "working"


@pytest.mark.full
def test_a_shell_for_a_worker_that_sleeps_has_ended_or_never_started(tiny):
    tiny.ok("spawn", "--id=one", "shell echo kept >~/note; echo done")
    tiny.ok("wait", "one")
    for verb, state in (("hibernate", "hibernated"), ("stop", "stopped")):
        tiny.ok(verb, "one")
        assert tiny.cli("shell", "one", "-c", "cat ~/note").stdout.strip() == "kept"
        eventually(lambda: tiny.status("one")["state"] == state)  # noqa: B023
    assert len(json.loads(tiny.ok("run", "--id=one", "recall")["reply"])["prompts"]) == 1
    roles.give(tiny, "broken", hooks={"on_start": [roles.hook("exit 1")]}, permissionProfile="review-readonly")
    tiny.fails("spawn", "--id=two", "--role=broken")
    failed = tiny.cli("shell", "two", "-c", "touch x")
    assert failed.returncode == 1 and "Read-only" in failed.stdout
    assert "needs a terminal" in tiny.cli("open", "one").stderr and "needs a terminal" in tiny.cli("top").stderr
    with Terminal(tiny, "open", "one") as terminal:
        assert terminal.ends() == 1 and "cannot continue this conversation" in terminal.text


@pytest.mark.parametrize("name", ["claude", *only_in_full(*(name for name in INTERFACES if name != "claude"))])
def test_open_hands_the_conversation_over_and_takes_it_back(user, model, name):
    ready, leave = INTERFACES[name]
    user.ok("spawn", f"--harness={name}", "--id=one", model.script(Say("the first reply")))
    user.ok("wait", "one")
    with Terminal(user, "open", "one", columns=120, lines=40) as terminal:
        terminal.shows("the first reply", ready)
        user.ok("send", "one", model.script(Say("the mail's reply")))
        terminal.enter(model.script(Shell(f"sh -c 'touch {user.home}/escaped made'"), Say("said to a person")))
        terminal.shows("said to a person")
        assert (user.repo / "made").exists() and not (user.home / "escaped").exists()
        assert [user.status("one")[key] for key in ("atTerminal", "queuedMessages")] == [True, 1]
        terminal.enter(leave)
        assert terminal.ends() == 0
    assert user.ok("wait", "one")["workers"][0]["reply"] == "the mail's reply"
    assert all(words in model.requests[-1].text for words in ("the first reply", "said to a person"))


def test_a_held_worker_outlives_the_daemon_and_is_freed_when_its_person_is_killed(tiny):
    tiny.ok("spawn", "--id=one")
    tiny.ok("hibernate", "one")
    with Terminal(tiny, "shell", "one") as terminal:
        terminal.shows("(one)")
        tiny.ok("send", "one", "waiting mail")
        tiny.daemon().kill()
        assert tiny.status("one")["queuedMessages"] == 1
        terminal.type("echo still $((1 + 1))\r")
        terminal.shows("still 2")
    assert tiny.ok("wait", "one")["workers"][0]["reply"] == "waiting mail"


@given(
    st.lists(
        st.sampled_from(
            [b"\x1b", b"]", b"P", b"52;c;x", b"\x07", b"\\", b"\n", b"\xc2", b"\x9d", b"a", b"\x1b]0;t\x07"]
        )
    ),
    st.integers(0, 20),
)
def test_no_cut_or_nesting_gets_a_private_sequence_past_the_filter(pieces, cut):
    screen, written = Filter(), b"".join(pieces)
    shown = screen.feed(written[:cut]) + screen.feed(written[cut:])
    assert not re.search(rb"\x1b[\x00-\x17]*[\]P]|\xc2\x9d", shown)


def test_the_filter_passes_drawing_and_text():
    drawing, screen = "\x1b[1;31m£ é\x1b[0m\x1b]11;?\x1b\\\x1b[2J.".encode(), Filter()
    assert b"".join(screen.feed(bytes([byte])) for byte in drawing) == drawing


def test_a_worker_s_words_reach_no_terminal_as_escapes_and_tables_fit(tiny):
    tiny.write("project/hostile", HOSTILE)
    tiny.git("add", ".")
    tiny.git("commit", "-qm", "Add a hostile text")
    uses = ["intercom status", "intercom send manager", "task create", "scratch add --name=title"]
    script = "; ".join(f'agent_fleet {words} "$(cat hostile)"' for words in uses)
    tiny.ok("spawn", "--id=one", "--worktree", f'shell {script}; cp hostile "$(tr / _ <hostile)"; cat hostile')
    commands = ["wait one", "list", "status one", "logs one", "events", "inbox --all", "intercom team", "diff one"]
    for words in [*commands, "task list", "task show 1", "scratch list", "scratch get title"]:
        # A pager would add escapes of its own.
        with Terminal(tiny, *words.split(), columns=50, NO_COLOR="1", GIT_PAGER="cat") as terminal:
            assert terminal.ends() == 0 and b"title" in re.sub(rb"\s", b"", terminal.raw), words
            assert not re.search("[\x1b\x07\x9b\u202e]", terminal.raw.decode()), words
            assert not words.endswith("list") or max(map(len, terminal.raw.decode().splitlines())) <= 50
    assert len(tiny.cli("list").stdout.splitlines()) == 2


@pytest.mark.full
def test_logs_of_several_since_a_time_and_in_full(tiny):
    for name in ("one", "two"):
        tiny.ok("spawn", f"--id={name}")
    tiny.ok("ask", "one", "shell seq 100")
    moment = tiny.ok("ask", "two", "second")["message"]["sentAt"]
    tiny.ok("ask", "one", "third")
    said = [
        (e["worker"], e["text"])
        for e in tiny.ok("logs", "one", "two", f"--since={moment}")["entries"]
        if e["kind"] == "text"
    ]
    assert (
        said == [("two", "second"), ("one", "third")] and "[two] agent: second" in tiny.cli("logs", "one", "two").stdout
    )
    assert "seq 100" not in tiny.cli("logs", "one").stdout
    assert tiny.cli("logs", "one", "--full").stdout == tiny.cli("logs", "one", "--since=1h").stdout != ""
    assert (
        "seq 100" in tiny.cli("logs", "one", "--full").stdout
        and "14:30" in tiny.cli("logs", "one", "--since=soon").stderr
    )
    following = tiny.start("logs", "one", "two", "--follow", "--lines=1")
    assert following.stdout.readline()
    tiny.ok("ask", "two", "live")
    tiny.ok("stop", "--all")
    assert b"[two] agent: live" in following.communicate()[0]


@pytest.mark.full
def test_a_shell_ends_with_its_piped_input(tiny):
    tiny.ok("spawn", "--id=one")
    done = tiny.cli("shell", "one", stdin="sleep 1; echo $((6 * 7))\n")
    assert (done.returncode, "42" in done.stdout) == (0, True)
