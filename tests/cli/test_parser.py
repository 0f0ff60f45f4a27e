import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.cli import flags
from fleet.cli.parser import parse
from fleet.commands import registry
from fleet.commands.registry import function_of
from fleet.display import render
from fleet.errors import FleetError
from fleet.manifest import public_commands


@pytest.mark.parametrize(
    ("argv", "arguments"),
    [
        (["send", "api", "--steer", "hello"], {"id": "api", "text": "hello", "steer": True}),
        (["--json", "--manager", "lead", "spawn", "--permission-profile", "x"], {"permissionProfile": "x"}),
        (["run", "- a list\n- of things"], {"task": "- a list\n- of things"}),
        (["inbox", "--wait", "--timeout", "60"], {"wait": True, "timeout": 60}),
        (["run", "--", "--help"], {"task": "--help"}),
        (["wait", "a1", "--timeout", "1.5", "b2"], {"ids": ["a1", "b2"], "timeout": 1.5}),
    ],
)
def test_a_line_becomes_arguments(argv, arguments):
    assert parse(argv).arguments == arguments


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["spwan"], "did you mean spawn?"),
        (["run"], "name a file with --task-file"),
        (["run", "fix", "it"], "in quotes"),
        (["run", "x", "--modle=y"], "did you mean --model"),
        (["run", "x", "--timeout=soon"], "--timeout"),
        (["run", "x", "--task-file=-"], "not both"),
        (["run", "--task-file=-", "--instructions-file=-"], "only one"),
        (["run", "--task-file=/no/such/file"], "No such file"),
        (["run", "caf\udce9"], "not valid UTF-8"),
    ],
)
def test_bad_usage_names_the_cause(argv, said):
    with pytest.raises(FleetError) as caught:
        parse(argv)
    assert caught.value.exit_status == 2 and said in caught.value.message + caught.value.hint


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_keeps_its_text_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "task").write_bytes("café\r\n".encode(encoding))
    assert parse(["run", f"--task-file={tmp_path}/task"]).arguments == {"task": "café\r\n"}


def test_a_file_in_another_encoding_or_without_end_is_refused(tmp_path):
    (tmp_path / "task").write_bytes("café".encode("latin-1"))
    with pytest.raises(FleetError, match="byte 3 is not valid UTF-8"):
        parse(["run", f"--task-file={tmp_path}/task"])
    with pytest.raises(FleetError, match="over the limit"):
        parse(["run", "--task-file=/dev/zero"])


def test_a_call_imports_nothing_heavy(user):
    user.ok("list")
    command = [sys.executable, "-X", "importtime", "-m", "fleet", "list"]
    report = subprocess.run(command, env=user.env, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "fleet.client" in imported
    assert not imported & {"asyncio", "dbus_fast", "psutil", "pydantic", "sqlite3", "subprocess", "yaml"}
    assert not imported & {"fleet.cli.examples", "fleet.cli.help", "fleet.cli.help_groups", "fleet.cli.hints"}
    # Each of these would add between a twentieth and a tenth to the command's time.
    assert not imported & {"argparse", "fleet.display.render_teams", "pathlib", "shutil", "signal", "socket", "typing"}


@given(st.data())
def test_plain_flags_are_read_as_argparse_reads_them(data):
    command = public_commands()[data.draw(st.sampled_from(["run", "wait", "logs", "shell", "task create"]))]
    names = ["--json", "--manager", "--stdin", "--task-file", "--typo", *(each.flag for each in command.parameters)]
    values = st.sampled_from(["", "7", "1.5", "-1", "-", "-c", "a=b", "two words", "- a list"])
    with_value = st.tuples(st.sampled_from(names), values).map("=".join)
    words = data.draw(st.lists(st.sampled_from(names) | values | with_value, max_size=4))
    if plain := flags.read_plain(command, words):
        assert plain == flags.read_with_argparse(command, words)


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        ("completion bash", "pydantic"),
        ("complete-word -- spawn --network o", "pydantic"),
        ("complete-word -- stop w", "pydantic"),
        ("route", "fleet.workers.core"),
        ("role list", "fleet.workers.core"),
        ("permissions", "fleet.workers.core"),
    ],
)
def test_a_local_command_imports_only_what_it_needs(user, words, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "fleet", *words.split()]
    report = subprocess.run(command, env=user.env, cwd=user.repo, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "fleet.dispatch" in imported and unwanted not in imported


def test_every_command_with_a_result_has_a_text_form():
    with_results = {name for name, command in public_commands().items() if command.result}
    assert [name for name in with_results if not render.renderer_of(name)] == []


def test_a_second_command_cannot_take_a_name():
    function_of(public_commands()["stop"])
    with pytest.raises(ValueError, match="already defines the command 'stop'"):
        registry.command("stop")(lambda call: None)
