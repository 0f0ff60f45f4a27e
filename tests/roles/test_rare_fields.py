"""Fields that few roles have, on each harness that takes them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import tiny_server
from tests.support.apis import Call, Ours, Say
from tests.support.roles import give
from tests.support.steps import REPORT, SKILL
from tests.support.user import eventually

pytestmark = pytest.mark.full


class Kitchen(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = tiny_server.answer(request, f"warm {self.headers['x-flavour']}").encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


@pytest.fixture
def kitchen():
    with ThreadingHTTPServer(("127.0.0.1", 0), Kitchen) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp"
        server.shutdown()


def run(user, harness, *steps):
    return user.ok("run", f"--harness={harness}", "--role=mine", user.model.script(*steps))["reply"]


def test_a_server_by_url_and_skills(user, model, harness, kitchen):
    for name in ("cook-rice", "sew-buttons"):
        user.write(f".agents/skills/{name}/SKILL.md", SKILL.format(name))
    user.env["SPICE"] = "ginger"
    servers = {"kitchen": {"url": kitchen, "headers": {"x-flavour": "${SPICE}"}}}
    give(user, "mine", skills=["cook-*"], mcpServers=servers)
    calls = {"codex": Call("taste", {}, "mcp__kitchen"), "gemini": Call("mcp_kitchen_taste", {})}
    assert "warm ginger" in run(user, harness, calls.get(harness, Ours("taste")), REPORT)
    assert "cook-rice" in model.requests[-1].text and "sew-buttons" not in model.requests[-1].text


def test_arguments_and_more_folders_for_pi_without_the_brief(user, model):
    user.write("team/skills/cook-rice/SKILL.md", SKILL.format("cook-rice"))
    more = ["--append-system-prompt", "From an argument."]
    give(user, "mine", "The role's words.", args=more, pi_extra_config_dirs=["~/team"], include_caco_instructions=False)
    run(user, "pi", Say("done"))
    told = model.requests[-1].text
    assert all(words in told for words in ("The role's words.", "From an argument.", "cook-rice"))
    assert "Your manager" not in told


def test_a_profile_of_hermes(user, model):
    for name in ("config.yaml", ".env"):
        user.write(f".hermes/profiles/chef/{name}", (user.home / ".hermes" / name).read_text())
    user.write(".hermes/profiles/chef/SOUL.md", "The chef's own words.")
    give(user, "mine", hermesProfile="chef")
    run(user, "hermes", Say("done"))
    assert "The chef's own words." in model.requests[-1].text
    give(user, "mine", hermesProfile="absent")
    assert (
        "no profile of its own named absent"
        in user.fails("spawn", "--harness=hermes", "--role=mine")["error"]["message"]
    )


def test_a_role_s_own_measure_of_a_stall(tiny):
    give(tiny, "mine", stale_timeout_secs=1)
    for name, flags in {"plain": [], "hasty": ["--role=mine"]}.items():
        tiny.ok("spawn", f"--id={name}", *flags, "shell sleep 600")
    eventually(lambda: tiny.status("hasty")["stalled"])
    assert not tiny.status("plain")["stalled"]
