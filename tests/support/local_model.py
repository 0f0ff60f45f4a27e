"""Runs llama.cpp's server with the small model that scripts/install-local-model has installed."""

import re
import socket
import subprocess
import urllib.request
from pathlib import Path
from typing import NamedTuple

from tests.support.user import TOOLS, eventually

FOLDER = TOOLS / "local-model"
MODEL = "smol"


class Counts(NamedTuple):
    """Holds the server's own totals, which come from its metrics and its log, and not from its replies."""

    prompt: int
    # The tokens of the prompts that were not in the server's cache.
    evaluated: int
    generated: int


class LocalModel:
    def __init__(self, log):
        assert (FOLDER / "model.gguf").exists(), "the local model is missing: run scripts/install-tools --full"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.log = log
        command = [FOLDER / "llama/bin/llama-server", "--model", FOLDER / "model.gguf", "--alias", MODEL]
        command += ["--port", str(port), "--threads", "1", "--ctx-size", "2048", "--parallel", "1", "--temp", "0"]
        command += ["--jinja", "--chat-template-file", Path(__file__).with_suffix(".jinja")]
        command += ["--metrics", "--log-verbosity", "4"]
        with log.open("w") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        eventually(self._is_ready, seconds=180)

    def counts(self):
        metrics = dict(re.findall(r"^llamacpp:(\w+) (\S+)$", self._get("/metrics"), re.MULTILINE))
        prompts = re.findall(r"new prompt, .*task\.n_tokens = (\d+)", self.log.read_text(errors="replace"))
        return Counts(
            prompt=sum(map(int, prompts)),
            evaluated=int(metrics["prompt_tokens_total"]),
            generated=int(metrics["tokens_predicted_total"]),
        )

    def close(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, self.log.read_text(errors="replace")
        try:
            return self._get("/health")
        except OSError:
            return False

    def _get(self, path):
        with urllib.request.urlopen(self.url + path) as reply:
            return reply.read().decode()
