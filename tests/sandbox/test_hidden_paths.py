"""The flags that `status` names for a command that failed on a hidden path."""

import json
import os
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from fleet.paths import FleetPaths
from fleet.sandbox import visibility
from fleet.sandbox.failed_paths import Attempt, failed_paths
from fleet.sandbox.plan import Access
from fleet.sandbox.survey import Bounds
from tests.support.apis import Call, Say, Shell
from tests.support.steps import configure, fleet_command, inside, use_tiny

MISSING = "No such file or directory"


def listen(path):
    """Make a socket. It is bound from its own folder, since a socket's address must be short."""
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"/proc/self/fd/{folder}/{path.name}")
    os.close(folder)


@pytest.fixture
def advice(tmp_path):
    """Return a function from a command's output to the advice. HOME is the user's home, and OWN is the worker's."""
    home = tmp_path / "home"
    paths = FleetPaths("fleet", home / "state", home / "config")
    own, project = paths.conversation_folder("one", "c") / "home", home / "code/project"
    files = ["data/a.csv", "My Files/it's", ".ssh/id", ".claude/x", "tools/x", "code/lib/x", "code/project/.git/HEAD"]
    for path in (*(home / name for name in files), own / ".profile", home / ".profile"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for link, target in ((project / "data", "data"), (project / "key", ".ssh/id"), (own / "tools", "tools")):
        link.symlink_to(home / target)
    (home / "to-data").symlink_to("data")
    (home / "to-tools").symlink_to("tools")
    (project / "loop").symlink_to("loop")
    listen(home / "db/pg.sock")
    mounts = {tmp_path: Access.HIDDEN, project: Access.WRITE, project / ".git": Access.READ, own: Access.WRITE}
    mounts[home / "tools"] = Access.READ
    host = SimpleNamespace(git=[project / ".git"], protected=[])
    visibility.save(own, mounts, host, Bounds(home, paths, [home / ".ssh"], [home / ".claude"]))

    def advise(output, command="", failed=False, writes=False):
        texts = (text.replace("/HOME", str(home)).replace("/OWN", str(own)) for text in (command, output))
        denials = visibility.explain(paths, own.parent, project, [Attempt(*texts, failed, writes)])
        return [denial.hint.replace(str(home), "/HOME") for denial in denials]

    return advise


@pytest.mark.parametrize(
    ("output", "command", "flag"),
    [
        (f"cat: /HOME/data/a.csv: {MISSING}", "", "--read /HOME/data/a.csv"),
        (f"cat: /OWN/data/a.csv: {MISSING}", "", "--read /HOME/data/a.csv"),
        (f"ls: cannot access \u2018/HOME/data/\u2019: {MISSING}", "", "--read /HOME/data"),
        (f"FileNotFoundError: [Errno 2] {MISSING}: '../lib/x'", "", "--read /HOME/code/lib/x"),
        (f"cat: data/a.csv: {MISSING}", "", "--read /HOME/data/a.csv"),
        (f"bash: line 1: cd: data: {MISSING}", "", "--read /HOME/data"),
        (f"bash: /HOME/My Files/it's: {MISSING}", "", """--read '/HOME/My Files/it'"'"'s'"""),
        ("\x1b[31merror\x1b[0m: failed to read \x1b[1m/HOME/code/lib/x\x1b[0m.", "", "--read /HOME/code/lib/x"),
        (
            "File does not exist. Note: your current working directory is /HOME/code/project.",
            "~/data",
            "--read /HOME/data",
        ),
        (f"FileNotFoundError: [Errno 2] {MISSING}", 'run "$HOME/db/pg.sock"', "--socket /HOME/db/pg.sock"),
        ("Cannot connect to the daemon at unix:///HOME/db/pg.sock. Is it running?", "", "--socket /HOME/db/pg.sock"),
        ("touch: cannot touch '/OWN/tools/new': Read-only file system", "", "--write /HOME/tools"),
        ("EROFS: read-only file system, open '/HOME/tools/x'", "", "--write /HOME/tools/x"),
        (
            "mkdir: cannot create directory '/HOME/data': Read-only file system",
            "mkdir /HOME/data",
            "--write /HOME/data",
        ),
        (f"bash: /OWN/data/new: {MISSING}", "date >> ~/data/new", "--write /HOME/data"),
    ],
)
def test_the_flag_is_named(advice, output, command, flag):
    assert advice(output, command) == [flag]


@pytest.mark.parametrize(
    "path",
    ["/HOME/nothing", "/HOME/.ssh/id", "~/.ssh", "key", "~/.claude/x", "/HOME/state", "/HOME", "/OWN", "loop/x", "/"],
)
def test_no_flag_is_named_for_a_path_that_is_missing_or_can_never_be_granted(advice, path):
    assert advice(f"cat: {path}: {MISSING}", f"cat {path}", failed=True) == []


def test_no_flag_is_named_if_the_sandbox_is_not_the_cause(advice):
    assert advice("/HOME/data/a.csv is mentioned in this text", "cat ~/data/a.csv") == []
    assert advice("1 test failed", "cd /HOME/code && /HOME/tools/x ~/.profile /usr/bin/env", failed=True) == []
    assert advice("fatal: Unable to create '/HOME/code/project/.git/index.lock': Read-only file system") == []
    assert advice("touch: cannot touch '/HOME/new': Read-only file system") == []


def test_a_failure_without_output_is_explained_from_its_command(advice):
    assert advice("", "/bin/bash -c 'test -f ~/data/a.csv'", failed=True) == ["--read /HOME/data/a.csv"]
    assert advice("", "/HOME/My Files/new.txt", failed=True, writes=True) == ["--write '/HOME/My Files'"]
    assert advice("String not found in file: /HOME/data", "/HOME/code/project/a.py", failed=True, writes=True) == []


def test_a_hidden_link_gets_a_flag_only_while_its_target_is_hidden(advice):
    assert advice("", "cat ~/to-data/a.csv ~/to-tools/x /HOME/to-tools/x", failed=True) == ["--read /HOME/data/a.csv"]


def test_a_failure_in_another_language_is_explained(advice):
    assert advice("cat: /HOME/data: Datei oder Verzeichnis nicht gefunden", failed=True) == ["--read /HOME/data"]


@pytest.mark.parametrize(
    "text", ["/a\0b", "/" + "a" * 5000, "/a" * 500_000, "'" * 10**6, "> " * 10**6, "/\udc80"], ids=len
)
def test_odd_output_is_harmless(advice, text):
    assert advice(f"not found: {text}", text, failed=True) == []


def flags(user, worker):
    return sorted(each["hint"] for each in user.ok("status", worker)["worker"]["blocked"])


@pytest.mark.full
def test_the_flags_that_status_names_mend_the_commands(user, harness):
    data, out = user.write("data/a b.txt", "the data"), user.write("out/old", "").parent
    user.write(".ssh/id", "private")
    commands = ["cat ~/'data/a b.txt'", f"echo written > {out}/new", "cat ~/.ssh/id ~/nothing"]
    task, again = (user.model.script(*map(Shell, commands), Say("done")) for _ in range(2))
    user.ok("run", f"--harness={harness}", "--id=one", task)
    assert flags(user, "one") == [f"--read '{data}'", f"--write {out}"]
    assert f"To allow it: --write {out}" in user.cli("status", "one").stdout
    user.ok("run", "--id=one", "--read", str(data), "--write", str(out), again)
    assert flags(user, "one") == [] and (out / "new").read_text() == "written\n"
    assert "the data" in user.cli("logs", "one").stdout


@pytest.mark.full
@pytest.mark.parametrize("harness", ["claude", "codex", "opencode", "pi"])
def test_a_file_tool_s_failure_is_explained(user, harness):
    data, new = str(user.write("data/a", "")), str(user.write("out/old", "").with_name("new"))
    steps = {
        "claude": [Call("Read", {"file_path": data}), Call("Write", {"file_path": new, "content": "a"})],
        "codex": [
            Shell(f"test -f {data}"),
            Call("apply_patch", f"*** Begin Patch\n*** Add File: {new}\n+a\n*** End Patch"),
        ],
        "opencode": [Call("read", {"filePath": data}), Call("write", {"filePath": new, "content": "a"})],
        "pi": [Call("read", {"path": data}), Call("write", {"path": new, "content": "a"})],
    }
    user.ok("run", f"--harness={harness}", "--id=one", user.model.script(*steps[harness], Say("done")))
    assert flags(user, "one") == [f"--read {data}", f"--write {user.home}/out"]


@pytest.mark.full
def test_a_failed_setup_and_failed_checks_are_explained(user):
    use_tiny(user)
    flag = f"--read {user.write('data/a', '')}"
    assert flag in user.fails("run", "--id=run", "hello", "--check", "cat ~/data/a")["error"]["hint"]
    user.ok("run", "--id=lands", "--worktree", "shell echo text | tee new")
    assert flag in user.fails("land", "lands", "--check", "cat ~/data/a")["error"]["hint"]
    configure(user, projects={str(user.repo): {"setup": ["cat ~/data/a"]}})
    assert flag in user.fails("spawn", "--id=setup", "--worktree")["error"]["hint"]
    assert flags(user, "run") == flags(user, "lands") == flags(user, "setup") == [flag]
    configure(user, projects={str(user.repo): {"setup": ["test ! -e new || cat ~/data/a"]}})
    assert flag in user.fails("land", "lands", "--check", "true")["error"]["hint"]
    assert flags(user, "lands") == [flag]


@pytest.mark.full
def test_a_socket_is_explained(user):
    use_tiny(user)
    listen(user.home / "db/pg.sock")
    user.fails("run", "--id=one", "hello", "--check", "test -S ~/db/pg.sock")
    [flag] = flags(user, "one")
    assert flag == f"--socket {user.home}/db/pg.sock"
    user.ok("run", "--id=two", "hello", "--check", "test -S ~/db/pg.sock", *flag.split())


@pytest.mark.full
def test_a_sandboxed_controller_cannot_learn_which_paths_exist(user):
    use_tiny(user)
    flag = f"--read {user.write('data/a', '')}"
    user.ok("spawn", "--id=boss", "--scope=project_controller")
    failure = user.ok("ask", "boss", fleet_command("run", "--id=child", "hello", "--check", "cat ~/data/a"))["reply"]
    assert "check_failed" in failure and flag not in failure
    assert flags(user, "child") == [flag]
    assert inside(user, "boss", "status", "child")["worker"]["blocked"] == []
    assert flag not in json.dumps([user.ok("logs", "child"), user.ok("events")])
    folder = Path(user.ok("status", "boss")["worker"]["artifactFolder"]).parent
    assert "visibility.json" not in user.ok("ask", "boss", f"shell ls {folder}")["reply"]


def test_the_program_that_reports_an_error_is_not_taken_for_the_file_that_it_could_not_write():
    output = "/bin/sh: 1: cannot create ../lib/c: Read-only file system"
    written = [each.written for each in failed_paths(Attempt("", output, failed=True)) if each.writes]
    assert "../lib/c" in written and "/bin/sh" not in written


@pytest.mark.parametrize("shown", ["/data/a,b", "'/data/a:b'", '"/data/it\'s"', "/data/a+b@c=d"])
def test_a_path_may_have_punctuation(shown):
    found = failed_paths(Attempt("", f"cat: {shown}: No such file or directory", failed=True))
    assert shown.strip("'\"") in [each.written for each in found]
