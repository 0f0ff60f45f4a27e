"""A made-up user: a fresh home with a repository, and harnesses that are set up for the scripted model."""

import asyncio
import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import jsonschema
import psutil

from fleet.client import Client
from fleet.commands.local.shutdown import uninstall
from fleet.errors import FleetError
from fleet.library.session import parse_result
from fleet.manifest import COMMAND_ALIASES, COMMANDS
from fleet.mcp.schemas import output_schema
from fleet.paths import FleetPaths
from tests.support.in_process import command_line
from tests.support.isolate import CHECKOUT, MARKER
from tests.support.settings import KEY, harness_settings
from tools.library import result_model

TOOLS = CHECKOUT / ".tools"
HARNESS_BIN = TOOLS / "harnesses/node_modules/.bin"
OUR_PROGRAM = str(Path(sys.executable).with_name("agent_fleet"))


class User:
    def __init__(self, model, *, saves_processes=False):
        """With `saves_processes`, `ok` and `fails` send the daemon's commands from this process where they can."""
        assert os.environ.get(MARKER), "this must run under tests.support.isolate: use the commands in scripts/"
        self.model = model
        self._saves_processes = saves_processes
        self.home = Path(tempfile.mkdtemp(prefix="user-", dir="/home"))
        self.program = [OUR_PROGRAM]
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{HARNESS_BIN}:{TOOLS}/more/node_modules/.bin:{TOOLS}/node/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": model.url,
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "SCRIPTED_KEY": KEY,
            "GEMINI_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": model.url,
            "COPILOT_MODEL": "m1",
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_API_KEY": KEY,
            "COPILOT_PROVIDER_BASE_URL": model.url,
            "COPILOT_PROVIDER_MAX_PROMPT_TOKENS": str(10**7),
        }
        for name, settings in harness_settings(model.url).items():
            self.write(name, settings)
        self.repo = self.make_repo("project")

    @property
    def paths(self):
        return FleetPaths.from_environment(self.env)

    def write(self, name, text, *, executable=False):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        if executable:
            path.chmod(0o755)
        return path

    def make_repo(self, name):
        repo = self.write(f"{name}/README.md", "A sample.\n").parent
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            self.git(*arguments, cwd=repo)
        return repo

    def git(self, *arguments, cwd=None):
        identity = ["-c", "user.name=Sample", "-c", "user.email=sample@example.invalid"]
        command = ["git", *identity, *map(str, arguments)]
        return subprocess.run(command, cwd=cwd or self.repo, env=self.env, check=True, capture_output=True).stdout

    def start(self, *arguments, cwd=None, prefix=(), **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*prefix, *self.program, *arguments]
        return subprocess.Popen(command, cwd=cwd or self.repo, env=self.env, **{**streams, **options})

    def cli(self, *arguments, stdin="", cwd=None):
        process = self.start(*arguments, cwd=cwd, stdin=subprocess.PIPE)
        return finish(process, stdin.encode())

    def ok(self, command, *arguments, **options):
        done = self.as_json(command, *arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        result = json.loads(done.stdout)
        declared = _declared(command, arguments)
        if declared and declared.served != "people" and not declared.hidden:  # So every test checks the output schemas.
            assert set(result) <= {*declared.result, "unread"}
            _output_validator(declared.name).validate(result)
            if "asks systemd directly" not in done.stderr:  # The library has no such fallback.
                parse_result(result_model(declared), result)  # And so that the library can read each result.
        return result

    def fails(self, command, *arguments, status=1, **options):
        done = self.as_json(command, *arguments, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def as_json(self, command, *arguments, **options):
        """Run a command with `--json`, in this process where that is the same, and return its status and output."""
        words = [command, "--json", *arguments]
        if options.keys() <= {"cwd"} and self._needs_no_process(_declared(command, arguments), arguments):
            return command_line(words, cwd=options.get("cwd") or self.repo, env=self.env)
        return self.cli(*words, **options)

    def _needs_no_process(self, declared, arguments):
        """Return whether a command is one that the daemon serves, and would do just the same from this process."""
        if not (self._saves_processes and declared and declared.where != "here" and self.program == [OUR_PROGRAM]):
            return False
        # The folder and the environment belong to the whole process, and setting a daemon up needs a loop of its own.
        if threading.current_thread() is not threading.main_thread() or asyncio._get_running_loop():
            return False
        if any(str(word) in ("--ephemeral", "--stdin", "-") for word in arguments):
            return False
        return self._has_shared_manager()

    def _has_shared_manager(self):
        with contextlib.suppress(FleetError, OSError):
            return not Client(self.env, lambda _note: None).user_manager.private
        return False

    def status(self, worker_id):
        return self.ok("status", worker_id)["worker"]

    def units(self):
        listing = systemctl("list-units", "--all", "--plain", "--no-legend", self.paths.worker_units)
        return [line.split()[0] for line in listing.splitlines()]

    def daemon(self):
        return main_process(f"{self.paths.name}.service")

    def leave(self):
        self._uninstall()
        shutil.rmtree(self.home, ignore_errors=True)

    def _uninstall(self):
        """Run `uninstall` in this process where that is the same, since a new one spends most of its time importing."""
        with contextlib.suppress(FleetError, OSError):
            if self.program == [OUR_PROGRAM] and self._has_shared_manager():
                uninstall(Client(self.env, lambda _note: None))
                return
        self.cli("uninstall", cwd="/")


@functools.cache
def _output_validator(name):
    schema = output_schema(COMMANDS[name])
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def _declared(command, arguments):
    return COMMANDS.get(f"{command} {next(iter(arguments), '')}") or COMMANDS.get(COMMAND_ALIASES.get(command, command))


def finish(process, stdin=None):
    """Decodes by hand, since text mode would change line endings."""
    stdout, stderr = process.communicate(stdin, timeout=150)
    done = subprocess.CompletedProcess(process.args, process.returncode, stdout.decode(), stderr.decode())
    assert "Traceback" not in done.stderr, done.stderr
    return done


def systemctl(*arguments):
    """Tests share a manager, and one of them re-executes it, which drops the calls that it holds."""
    for _ in range(20):
        done = subprocess.run(["systemctl", "--user", *arguments], capture_output=True, text=True)
        if done.returncode == 0:
            return done.stdout
        time.sleep(0.1)
    raise AssertionError(done.stderr)


def main_process(unit):
    pid = int(systemctl("show", "--value", "--property=MainPID", unit))
    assert pid, f"{unit} is not running"
    return psutil.Process(pid)


def eventually(found, seconds=60):
    """Return the first true value of `found`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
