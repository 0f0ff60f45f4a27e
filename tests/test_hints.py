"""The commands, flags and config keys that messages name exist, and a hint fits the mistake that it answers."""

import ast
import functools
import re
import shlex
import signal

import pytest

from fleet.cli.help import COMMON_FLAGS
from fleet.config.keys import Config
from fleet.config.suggestions import key_paths
from fleet.manifest import COMMAND_ALIASES, COMMANDS, public_commands
from fleet.model.states import State
from fleet.reconcile import reasons
from tests.support.apis import Say, Shell
from tests.support.isolate import CHECKOUT
from tests.support.records import LAUNCH, a_worker
from tests.support.steps import fake_claude, fleet_command
from tests.support.user import finish
from tests.support.work import build, commit, subjects

# This stands for a value that an f-string fills in.
VALUE = "\N{HORIZONTAL ELLIPSIS}"
# A command ends at a closing backtick, at the end of its line or clause, or where the next command starts.
# In "agent_fleet or boss", the name is that of an MCP tool.
COMMAND_LINE = re.compile(r"(?<![\w./-])agent_fleet (?!or )((?:(?!agent_fleet|[,.:] )[^`\n;&|)])+)")
CONFIG_KEY = re.compile(
    rf"(?<![\w./-])(?:projects|integration|limits|sandbox|routing|tiers|profiles|permissionProfiles|mcpServers|"
    rf"controllers|roles|workers|boss)(?:\.[\w{VALUE}]+)+"
)
# These hold shell scripts that name the program without running it, and a copy of other files' strings.
NOT_MESSAGES = ("fleet/services/completion.py", "fleet/manifest/generated.py")


def strings_in(node):
    """Yield the line number and the text of each string under a node, apart from docstrings."""
    if isinstance(node, ast.JoinedStr):
        yield node.lineno, "".join(part.value if isinstance(part, ast.Constant) else VALUE for part in node.values)
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                yield from strings_in(part.value)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from strings_in(child)


def fault_in(command_line):
    """Return why a user could not run this command line, or None. The line lacks the program's name."""
    # Quoted words, and those after `--`, are a text or another program's command line.
    words = re.sub(r'"[^"]*"| -- .*', "", command_line).rstrip(".").split()
    words[0] = COMMAND_ALIASES.get(words[0], words[0])
    if VALUE in words[0] or words[0].isupper() or words[0].startswith("--"):
        return None
    command = COMMANDS.get(" ".join(words[:2])) or COMMANDS.get(words[0])
    if command is None:
        is_family = any(name.startswith(f"{words[0]} ") for name in public_commands())
        is_left_open = len(words) > 1 and (words[1] in (VALUE, "--help") or words[1].isupper())
        return None if is_family and is_left_open else "there is no such command"
    if command.hidden:
        return "the command is hidden"
    known = {"--help", *(flag.split()[0] for flag in COMMON_FLAGS), *(["--stdin"] if command.main_text else [])}
    known |= {each.flag for each in command.parameters if not each.positional}
    known |= {f"{each.flag}-file" for each in command.parameters if each.arg.from_file}
    flags = [word.partition("=")[0] for word in words if re.match(r"--\w", word) and VALUE not in word]
    return next((f"there is no flag {flag}" for flag in flags if flag not in known), None)


@functools.cache
def messages():
    """Return the place and the text of each string in the source that has several words."""
    found = []
    for path in sorted((CHECKOUT / "fleet").rglob("*.py")):
        source, name = path.read_text(), str(path.relative_to(CHECKOUT))
        if name not in NOT_MESSAGES and ("agent_fleet " in source or CONFIG_KEY.search(source)):
            found += [(f"{name}:{number}", text) for number, text in strings_in(ast.parse(source)) if " " in text]
    return found


def matches_of(pattern):
    return [(place, match) for place, text in messages() for match in pattern.findall(text) if match.strip()]


def is_config_key(key):
    """Say whether a dotted key exists. A message may leave out the project before `integration`."""
    parts = re.sub(r"^integration", "projects.PATH.integration", key).split(".")
    return any(
        len(path) == len(parts)
        and all(part in (known, VALUE) or known.isupper() for part, known in zip(parts, path, strict=True))
        for path in key_paths(Config, len(parts))
    )


def test_each_command_that_a_message_names_can_be_run():
    assert len(matches_of(COMMAND_LINE)) > 100
    faults = [
        f"{place}: agent_fleet {line}: {fault}" for place, line in matches_of(COMMAND_LINE) if (fault := fault_in(line))
    ]
    assert not faults, "\n".join(faults)


def test_each_config_key_that_a_message_names_exists():
    assert len(matches_of(CONFIG_KEY)) > 10 and not is_config_key("projects.PATH.checks")
    assert [(place, key) for place, key in matches_of(CONFIG_KEY) if not is_config_key(key)] == []


@pytest.mark.parametrize("line", ["rebuild", "lst", "task finish 1", "ask api --fresh", "task"])
def test_the_check_finds_a_wrong_command(line):
    assert fault_in(line)


@pytest.mark.parametrize(
    ("words", "one_choice", "other_choice"),
    [
        (["schedule", "add", "nightly", "daily", "tidy up"], "--role=builder", "--pipeline=review"),
        (["stop"], "api", "--all"),
        (["adopt"], "api", "--all"),
    ],
)
def test_only_a_caller_who_gave_both_choices_is_told_not_both(services, words, one_choice, other_choice):
    neither = services.fails(*words, status=2)["error"]
    assert "not both" not in neither["message"] and other_choice.partition("=")[0] in neither["hint"]
    assert "not both" in services.fails(*words, one_choice, other_choice, status=2)["error"]["message"]


def follow(user, hint):
    """Run each command that a hint names, as it is written, and require it to succeed."""
    lines = COMMAND_LINE.findall(hint)
    assert lines, hint
    for line in lines:
        user.ok(*shlex.split(line))


def test_the_hint_for_a_schedule_whose_name_is_taken_frees_the_name(tiny):
    add = ("schedule", "add", "nightly", "yearly", "--role=builder")
    tiny.ok(*add, "tidy up")
    follow(tiny, tiny.fails(*add, "something else")["error"]["hint"])
    tiny.ok(*add, "something else")


def test_the_hint_for_a_used_up_budget_lets_the_worker_go_on(tiny):
    tiny.ok("spawn", "--id=api", "--max-turns=1")
    tiny.ok("ask", "api", "first")
    follow(tiny, tiny.fails("ask", "api", "second")["error"]["hint"])
    assert tiny.ok("ask", "api", "second")["reply"] == "second"


def test_the_hint_for_unlanded_work_discards_it_in_one_step(tiny):
    tiny.ok("run", "--id=api", "--worktree", "shell touch new; echo done")
    follow(tiny, tiny.fails("forget", "api")["error"]["hint"].partition("or lose it")[2])
    assert tiny.fails("status", "api")["error"]["code"] == "unknown_worker"


@pytest.mark.full
def test_a_conflict_is_resolved_in_the_sandbox_that_its_hint_names(tiny):
    tiny.ok("run", "--id=api", "--worktree", "shell echo theirs >README.md; echo done")
    (tiny.repo / "README.md").write_text("mine\n")
    tiny.git("commit", "-qam", "Change the same line")
    hint = tiny.fails("land", "api", "--mode=direct", "--dry-run")["error"]["hint"]
    [merge] = re.findall(r"`agent_fleet shell api`.*`(git merge \S+)`", hint)
    resolve = f"git commit -qam Work; {merge}; echo both >README.md; git commit -qam Merge"
    assert tiny.cli("shell", "api", "--command", resolve).returncode == 0
    tiny.ok("land", "api", "--mode=direct")
    assert (tiny.repo / "README.md").read_text() == "both\n"


@pytest.mark.full
def test_a_task_whose_worker_ran_out_of_budget_goes_on_with_its_hint(user, model):
    user.write(".config/agent-fleet/profiles/brief.md", "---\nmaxTurns: 2\n---\nDo it.\n")
    user.ok("task", "create", model.script(Shell("echo a >a"), Shell("true"), Shell("true"), Say("done")))
    user.fails("task", "drain", "--role=brief", "--harness=claude")
    listed = user.cli("task", "list").stdout
    assert "budget" in listed and "spawn --id" not in listed
    model.unscripted = lambda _: Say("done")
    user.ok(*re.search(r"agent_fleet (task retry \S+)", listed)[1].split())
    assert user.ok("task", "show", "1")["task"]["state"] == "closed"


def test_a_reply_to_a_question_with_choices_names_the_command_that_picks_one(tiny):
    tiny.ok("spawn", "--id=api", fleet_command("choices", "present", "Which?", "red", "blue"))
    tiny.ok("wait", "api")
    hint = tiny.fails("intercom", "reply", "blue", status=2)["error"]["hint"]
    assert tiny.ok(*hint.partition("agent_fleet ")[2].replace("NUMBER", "2").split())["choice"] == "blue"


def test_a_max_runtime_that_stops_every_spawn_is_warned_of_when_it_is_set(bare_services):
    assert "raise it above 75 minutes" in bare_services.cli("config", "set", "maxRuntime", "1h").stderr
    assert bare_services.cli("config", "set", "maxRuntime", "76m").stderr == ""


def test_an_interrupted_land_says_that_the_landing_goes_on_and_how_to_end_it(tiny):
    build(tiny, "api", commit("one"))
    landing = tiny.start("land", "api", "--mode=direct", "--check=sleep 600")
    while b"any checks" not in landing.stderr.readline():
        assert landing.poll() is None
    landing.send_signal(signal.SIGINT)
    done = finish(landing)
    assert done.returncode == 130 and "goes on in the background" in done.stderr
    cancel = re.search(r"agent_fleet (pipeline cancel \S+)", done.stderr)[1]
    assert tiny.ok(*cancel.split())["run"]["state"] == "cancelled"
    assert subjects(tiny) == ["Start"]


def test_wait_counts_the_last_turn_s_changes_and_land_says_that_no_check_ran(tiny):
    tiny.ok("spawn", "--id=api", "--worktree", "shell echo a | tee a")
    [worker] = tiny.ok("wait", "api")["workers"]
    assert worker["workspace"]["unlanded"] == ["1 uncommitted file"]
    assert "no check was run" in tiny.cli("land", "api", "--mode=direct").stdout


def test_a_run_that_times_out_before_it_has_its_task_is_not_told_to_continue(user):
    fake_claude(user, "time.sleep(600)")
    hint = user.fails("run", "--harness=claude", "--timeout=1", "Do it.", status=124)["error"]["hint"]
    assert "longer --timeout" in hint


def test_config_set_warns_of_a_misspelt_project_in_the_home(bare_services):
    assert "no such folder" in bare_services.cli("config", "set", "projects.~/projetc.worktree", "true").stderr
    assert "~/project " not in bare_services.cli("config", "set", "projects.~/project.worktree", "true").stderr


def test_a_word_in_the_wrong_place_gets_the_flag_that_takes_it(services):
    assert "--id" in services.fails("spawn", "api", "do something", status=2)["error"]["hint"]
    assert "--to" in services.fails("intercom", "reply", "api", "English", status=2)["error"]["hint"]
    assert "--permission-profile review-offline" in services.cli("route", "--profile=review-offline").stderr


def test_a_drain_warns_of_its_role_and_of_unmerged_dependencies_before_it_detaches(tiny):
    tiny.write(".config/agent-fleet/profiles/late.md", "---\nmaxturn: 6\n---\nDo it.\n")
    tiny.ok("task", "create", "hang")
    tiny.ok("task", "create", "second", "--needs=1")
    warnings = tiny.cli("task", "drain", "--role=late", "--detach").stderr
    assert "maxturn" in warnings and "only becomes a branch" in warnings
    assert "only becomes a branch" not in tiny.cli("task", "drain", "--role=late", "--mode=direct", "--detach").stderr


def test_a_reply_to_the_wrong_worker_names_the_one_that_still_waits(tiny):
    tiny.ok("spawn", "--id=quiet")
    tiny.ok("spawn", "--id=api", fleet_command("intercom", "ask", "manager", "Which language?"))
    tiny.ok("wait", "api")
    assert "You have not answered api" in tiny.cli("intercom", "reply", "--to=quiet", "English").stderr


def test_a_role_s_name_is_quoted_in_a_command_that_a_hint_gives():
    worker = a_worker(State.STARTING, launch=LAUNCH.model_copy(update={"role": "my role; true"}))
    command = reasons._start_hook_fix(worker).rpartition(": ")[2]
    assert shlex.split(command) == ["agent_fleet", "role", "show", "my role; true"]
