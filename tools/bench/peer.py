"""Drives CLI Agent Orchestrator through its own CLI and HTTP API, with the same harnesses and scripted model."""

import contextlib
import json
import os
import subprocess
import time
import urllib.parse
import urllib.request

import psutil

from tests.support.apis import Say
from tests.support.settings import KEY
from tests.support.user import TOOLS, User, eventually
from tools.bench.measure import idle_share, pss, timed, to_the_model

PROVIDERS = {"claude": "claude_code", "codex": "codex"}


class Peer:
    """Runs the peer's server for a user of its own."""

    def __init__(self, model):
        self.user = user = User(model)
        # It reads the screen, and never sees a turn end in the newer Codex.
        user.env["PATH"] = f"{TOOLS}/peer/bin:{TOOLS}/peer/codex/node_modules/.bin:{user.env['PATH']}"
        user.env |= {"TERM": "xterm-256color", "TMUX_TMPDIR": str(user.home), "USER": "sample"}
        user.env["AWS_EC2_METADATA_DISABLED"] = "true"
        user.write(".tmux.conf", 'set -g default-command "bash --noprofile --norc"\n')
        settled = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY], "rejected": []}}
        user.write(
            ".claude.json", {**settled, "theme": "dark", "projects": {str(user.repo): {"hasTrustDialogAccepted": True}}}
        )
        user.write(
            ".claude/settings.json",
            {"env": {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}},
        )
        codex = (user.home / ".codex/config.toml").read_text()
        trust = f'apps = false\n[projects."{user.repo}"]\ntrust_level = "trusted"\n'
        user.write(".codex/config.toml", f'model = "mock"\ncheck_for_update_on_startup = false\n{codex}{trust}')
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.server = psutil.Popen([TOOLS / "peer/bin/cao-server"], env=user.env, cwd=user.repo, **quiet)
        self.start_seconds = timed(eventually, self._is_up)

    def _is_up(self):
        with contextlib.suppress(OSError):
            return self.api("/health")

    def api(self, path, **posted):
        query = f"?{urllib.parse.urlencode(posted)}" if posted else ""
        with urllib.request.urlopen(f"http://127.0.0.1:9889{path}{query}", b"" if posted else None) as answer:
            return json.load(answer)

    def cli(self, *words):
        done = subprocess.run(["cao", *words], env=self.user.env, cwd=self.user.repo, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _launch(self, harness, session, *task):
        flags = ["--agents=developer", "--headless", "--auto-approve", f"--provider={PROVIDERS[harness]}"]
        return self.cli("launch", *flags, f"--session-name={session.removeprefix('cao-')}", *task)

    def _idle_worker(self, harness):
        """Start a worker without a task, and return its session and its terminal once it is ready."""
        session = f"cao-{os.urandom(3).hex()}"
        self._launch(harness, session)
        terminal = self.api(f"/sessions/{session}/terminals")[0]["id"]
        eventually(lambda: self.api(f"/terminals/{terminal}")["status"] in ("idle", "completed"))
        return session, terminal

    def task_seconds(self, harness):
        """Return how long `cao launch` takes to print the answer to a task."""
        task = self.user.model.script(Say("the peer is done"))
        session, start = f"cao-{os.urandom(3).hex()}", time.perf_counter()
        said = self._launch(harness, session, task)
        seconds = time.perf_counter() - start
        assert "the peer is done" in said, said
        self.cli("shutdown", f"--session={session}")
        return seconds

    def call_seconds(self, harness):
        """Return the times of one spawn, one message and one stop."""
        start = time.perf_counter()
        session, terminal = self._idle_worker(harness)
        found = {"spawn": time.perf_counter() - start}

        def send(text):
            self.api(f"/terminals/{terminal}/inbox/messages", sender_id=terminal, message=text)

        found["message"] = to_the_model(self.user.model, send)
        time.sleep(2)
        found["stop"] = timed(self.cli, "shutdown", f"--session={session}")
        return found

    def footprint(self, harness, count):
        """Return the PSS of each worker beyond its harness, and the share of a core that this many idle at."""
        before, sessions = pss(self.server), [self._idle_worker(harness)[0] for _ in range(count)]
        time.sleep(2)
        below = self._tmux().children(recursive=True)
        own = [p for p in below if not any(harness in word for word in [p.name(), *p.cmdline()[:2]])]
        memory = (pss(*own) + max(0, pss(self.server) - before)) / count
        share = idle_share([self.server, self._tmux(), *own])
        for session in sessions:
            self.cli("shutdown", f"--session={session}")
        return memory, share

    def _tmux(self):
        return psutil.Process(int(subprocess.check_output(["tmux", "display", "-p", "#{pid}"], env=self.user.env)))

    def close(self):
        """End the peer's server and its tmux server, which TMUX_TMPDIR keeps apart from any other."""
        subprocess.run(["tmux", "kill-server"], env=self.user.env, stderr=subprocess.DEVNULL)
        self.server.kill()
        self.server.wait()  # The next server needs its port.
        self.user.leave()
