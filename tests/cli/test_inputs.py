"""Piped input, repeated and ineffective flags, closed streams and other locales."""

import json
import os
import subprocess

import pytest

from fleet.cli.parser import parse
from fleet.errors import FleetError
from tests.support.user import eventually, finish

UNREAD = "add --stdin"


def in_shell(user, line, **variables):
    """Run a shell line, in which $0 is the program."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = user.env | variables
    return finish(subprocess.Popen(["sh", "-c", line, *user.program], cwd=user.repo, env=env, **streams))


def test_stdin_is_appended_when_asked_for_and_otherwise_left_with_a_warning(tiny):
    tiny.ok("spawn", "--id=api")
    tiny.ok("ask", "api", "review this", "--stdin", stdin="a diff")
    assert tiny.ok("ask", "api", "--stdin", stdin="only piped")["reply"] == "only piped"
    assert json.loads(tiny.ok("ask", "api", "recall")["reply"])["prompts"][0].endswith("review this\n\na diff")
    assert "added nothing" in tiny.cli("ask", "api", "hello", "--stdin").stderr
    assert "only one" in tiny.fails("run", "--stdin", "--task-file=-", status=2)["error"]["message"]

    assert UNREAD in tiny.ok("run", "review this", stdin="a diff")["warnings"][0]
    assert UNREAD in in_shell(tiny, '"$0" ask api hello <README.md').stderr
    assert tiny.cli("ask", "api", "hello").stderr == tiny.cli("status", "api", stdin="unrelated").stderr == ""
    loop = in_shell(tiny, 'printf "a\\nb\\n" | while read -r word; do "$0" ask api "$word"; done')
    assert loop.stdout == "a\nb\n"


def test_input_that_comes_late_is_noticed_and_a_silent_pipe_is_not_waited_for(tiny):
    reading, writing = os.pipe()
    done = finish(tiny.start("run", "hello", stdin=reading))
    assert done.stdout == "hello\n" and UNREAD not in done.stderr

    running = tiny.start("run", "shell touch started; until [ -e opened ]; do sleep 0.05; done; echo ok", stdin=reading)
    eventually((tiny.repo / "started").exists)
    os.write(writing, b"a diff")
    assert UNREAD in running.stderr.readline().decode()
    (tiny.repo / "opened").touch()
    assert finish(running).returncode == 0 and os.read(reading, 100) == b"a diff"
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (
            "spawn --harness claude --harness codex",
            "--harness takes one value, so only the last is used, and not 'claude'",
        ),
        ("list --manager=a --manager=b", "--manager takes one value"),
        ("run x --timeout=1 --timeout=2", "--timeout takes one value"),
        ("shell api -c one --command two", "--command takes one value"),
        ("inbox --timeout=5", "--timeout has no effect without --wait"),
        ("task drain --detach --timeout=5", "--timeout has no effect with --detach"),
        ("spawn --model=", "--model is empty"),
    ],
)
def test_a_flag_that_is_not_applied_is_named(line, said):
    [warning] = parse(line.split()).warnings
    assert said in warning


@pytest.mark.parametrize(
    "words",
    [
        *(["spawn", f"--{flag}="] for flag in ("permission-profile", "role", "network", "review", "cwd", "read", "id")),
        ["spawn", "--network= "],
        ["spawn", "--role=builder", "--role="],
        ["reintegrate", "api", "--mode=direct", "--target="],
        ["stop", "--all", "--manager="],
    ],
)
def test_an_empty_flag_that_chooses_rights_or_a_target_is_refused(words):
    with pytest.raises(FleetError, match=f"^{words[-1].partition('=')[0]} is empty"):
        parse(words)


def test_an_empty_flag_of_an_update_clears_the_field():
    invocation = parse(["task", "update", "1", "--role="])
    assert (invocation.arguments["role"], invocation.warnings) == ("", [])


def test_flags_that_may_be_repeated_are_all_applied():
    invocation = parse("spawn --role=a --role=b --read=x --read=y --model=m --model=m".split())  # noqa: SIM905
    assert (invocation.arguments, invocation.warnings) == ({"role": "a,b", "read": ["x", "y"], "model": "m"}, [])


@pytest.mark.full
def test_closed_or_full_streams_and_an_ascii_locale(tiny):
    for redirection in (">&-", "2>&-", "<&-", "<&- >&- 2>&-"):
        assert in_shell(tiny, f'"$0" list {redirection}').returncode == 0
    assert in_shell(tiny, '"$0" run hello <&- 2>&-').stdout == "hello\n"
    for words in ("run --task-file -", "run --stdin"):
        done = in_shell(tiny, f'"$0" {words} <&-')
        assert done.returncode == 2 and "it is closed" in done.stderr
    assert json.loads(in_shell(tiny, '"$0" call <&-').stdout)["error"]["code"] == "usage"
    full = in_shell(tiny, '"$0" list --json >/dev/full')
    assert full.returncode == 1 and "No space left" in full.stderr

    (tiny.repo / "tâche").write_text("café")
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for words in ("--task-file tâche", "café", "--stdin <tâche"):
        assert in_shell(tiny, f'"$0" run {words}', **ascii_locale).stdout == "café\n"
