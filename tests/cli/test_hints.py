"""The hints that a mistaken command line gets, and the words that the shell completes."""

import shlex

import pytest

from fleet.cli.parser import parse
from fleet.commands.local.completion import complete_word
from fleet.errors import FleetError
from fleet.manifest import COMMANDS

HIDDEN = [name for name, command in COMMANDS.items() if command.hidden]


def refusal(line):
    with pytest.raises(FleetError) as caught:
        parse(shlex.split(line))
    assert caught.value.exit_status == 2
    return f"{caught.value.message}: {caught.value.hint}"


@pytest.mark.parametrize(
    ("wrong", "said", "corrected"),
    [
        ("lnad api", "did you mean land?", "land api"),
        ("tsak list", "did you mean task", "task list"),
        ("drain", "did you mean task drain or host drain?", "task drain"),
        ("task lsit", "did you mean task list?", "task list"),
        ("config foo", "choose from: get, set", "config get foo"),
        ("task --ready", "choose from: create, list", "task list --ready"),
        ("zzz", "`agent_fleet --help --all`", "--help --all"),
        ("land api --zzz", "see `agent_fleet land --help`", "land --help"),
        ("status api -v", "did you mean --verbose?", "status api --verbose"),
        ("run x --instruction='be brief'", "did you mean --instructions", "run x --instructions='be brief'"),
        ("send api -1", "put -- before TEXT", "send api -- -1"),
        ("config set key -1", "put -- before VALUE", "config set key -- -1"),
        ("permissions check p git push -f", "put -- before COMMAND", "permissions check p -- git push -f"),
        ("run fix it", "in quotes", "run 'fix it'"),
        ("land api --summary Add it", "in quotes", "land api --summary 'Add it'"),
        ("complete --blocked 'no key'", "put --summary before it", "complete --blocked --summary 'no key'"),
        ("status a b", "takes only ID; see", "status a"),
        ("list api", "takes only flags; see", "list"),
        ("shell api -c -x", "write --command=VALUE", "shell api --command=-x"),
        ("list --all=yes", "write --all by itself", "list --all"),
        ("wait --timeout 5m", "--timeout needs a number, and not '5m'", "wait --timeout 300"),
        ("logs api --lines 1.5", "--lines needs a whole number", "logs api --lines 2"),
    ],
)
def test_following_a_hint_corrects_the_line(wrong, said, corrected):
    assert said in refusal(wrong)
    parse(shlex.split(corrected))


@pytest.mark.parametrize(
    "line", ["list --zzz", "status --zzz", "stop a --zzz", "land --zzz", "run task --zzz", "send --zzz api hello"]
)
def test_two_dashes_are_not_suggested_where_no_text_could_follow(line):
    assert refusal(line).startswith("there is no flag --zzz: see `agent_fleet ")


def test_a_lone_dash_is_told_how_to_read_standard_input():
    assert "write --stdin in place of the -" in refusal("run -")


def test_a_misspelt_flag_that_is_taken_for_the_task_gets_a_warning():
    [warning] = parse(["spawn", "--instruction=be brief"]).warnings
    assert warning == "there is no flag --instruction, so '--instruction=be brief' is taken as an argument"
    assert parse(["spawn", "--", "--instruction=be brief"]).warnings == parse(["spawn", "- set x=1"]).warnings == []


def test_unread_input_beside_a_path_gets_a_hint_that_works(user):
    assert "--stdin and --name in place of the path" in user.cli("file", "add", "README.md", stdin="a log").stderr
    assert user.ok("file", "add", "--stdin", "--name=log", stdin="a log")["artifact"]["size"] == 5


@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_command_is_neither_suggested_nor_completed(name):
    assert name not in refusal(f"{name}x").partition(": ")[2]
    assert name not in complete_word(None, [name[:2]])["words"]


def test_the_shell_completes_land_and_the_flags_of_both_its_names():
    assert complete_word(None, ["la"])["words"] == ["land"]
    assert "reintegrate" not in complete_word(None, [""])["words"]
    for name in ("land", "reintegrate"):
        assert complete_word(None, [name, "api", "--mo"])["words"] == ["--mode"]
