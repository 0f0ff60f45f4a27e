"""The help's length, groups, examples and wording."""

import io
import json
import re
import shlex

import pytest

from fleet.cli import help, parser
from fleet.cli.examples import EXAMPLES
from fleet.cli.help_groups import EVERYDAY, FLAG_GROUPS
from fleet.manifest import COMMANDS, first_words, public_commands
from fleet.mcp.tools import Toolbox
from tools import reference

PUBLIC = list(public_commands().values())


def listed(text):
    return re.findall(r"^  (\S+(?: \S+)?)  ", text, re.MULTILINE)


@pytest.mark.parametrize("columns", [40, 80, 200])
def test_the_plain_help_has_at_most_40_lines(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = help.overview()
    assert len(text.splitlines()) <= 40
    assert "land" in listed(text) and "hibernate" not in text and "--help --all" in text
    assert {name for group in EVERYDAY.values() for name in group} <= first_words()


def test_the_full_help_lists_each_public_command_once():
    assert sorted(listed(help.overview(everything=True))) == sorted(command.cli_name for command in PUBLIC)


def test_the_program_prints_each_kind_of_help_and_starts_nothing(user):
    assert user.cli().stdout == user.cli("--help").stdout != user.cli("--help", "--all").stdout
    assert "task drain" in listed(user.cli("--help", "--all").stdout)
    assert "task drain" in listed(user.cli("task", "--help", "--all").stdout)
    assert "--task-file FILE" in user.cli("run", "--help").stdout
    assert [each["name"] for each in user.ok("--help")["commands"]] == list(public_commands())
    assert not user.paths.state.exists()


def test_every_command_shows_examples_that_the_parser_accepts(monkeypatch):
    monkeypatch.setattr(parser, "open", lambda *_, **__: io.BytesIO(b"piped text"), raising=False)
    assert set(EXAMPLES) == {command.cli_name for command in PUBLIC}
    page = reference.commands()
    for command in PUBLIC:
        assert help.examples(command), command.name
        for line in help.examples(command):
            words = shlex.split(line.partition("agent_fleet ")[2].removesuffix(')"'))
            invocation = parser.parse(words)
            assert (invocation.command, invocation.wants_help, invocation.warnings) == (command, False, []), line
            assert line in help.text(command) and line in page


def test_a_command_with_many_flags_has_each_under_a_heading():
    assert set(FLAG_GROUPS) <= set(EXAMPLES)
    for command in PUBLIC:
        groups = help.argument_groups(command)
        flags = [parameter.flag for parameter in command.parameters if not parameter.positional]
        shown = [word for rows in groups.values() for row in rows for word in row.split()]
        assert all(shown.count(flag) == 1 for flag in flags), command.name
        assert len(flags) <= 5 or "Flags" not in groups, command.name
    assert "\nSandbox:\n  --permission-profile" in help.text(COMMANDS["spawn"])


def test_each_explanation_stands_by_itself():
    for command in PUBLIC:
        for text in (command.summary, *(parameter.arg.help for parameter in command.parameters)):
            assert text[0].isupper() and text.endswith(".") and len(text.split()) >= 4, text
            assert not re.match(r"(Likewise|Don't|Or|Even|For|By default|Such as|In place of)\b", text), text


def test_advice_for_a_model_is_only_in_its_tool_and_details_are_only_in_the_help():
    spawn = COMMANDS["spawn"]
    for single in (False, True):
        tools = json.dumps(Toolbox([spawn], single=single).listing())
        assert "do not send it again" in tools and "not a git worktree" not in tools
    for text in (" ".join(help.text(spawn).split()), json.dumps(help.as_json(spawn))):
        assert "send it again" not in text and "not a git worktree" in text


@pytest.mark.parametrize("name", ["land", "reintegrate"])
def test_land_is_the_name_in_the_help_and_reintegrate_is_the_name_for_scripts(name):
    for words in ([name, "api"], ["--manager", "lead", name, "api"], ["--help", name], ["help", name]):
        command = parser.parse(words).command
        assert help.text(command).startswith("usage: agent_fleet land ID")
        assert help.as_json(command)["name"] == "reintegrate"
