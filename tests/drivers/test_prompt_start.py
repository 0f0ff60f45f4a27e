"""Each request of a worker begins with the whole of the request before it, so that the provider's cache holds."""

from pathlib import Path

import pytest

from tests.support import prompts
from tests.support.apis import Ours, Say
from tests.support.model import Request
from tests.support.roles import give, hook
from tests.support.steps import SKILL

SERVER = Path(__file__).parents[1] / "support/tiny_server.py"
UNCHANGED = {"the first turn": [], "the next turn": [], "a wake": [], "a resume": []}


@pytest.fixture(params=["claude", "codex", "pi", "opencode"])
def harness(request):
    return request.param


def test_turns_a_wake_and_a_resume_only_add_to_the_prompt(user, harness):
    turns = prompts.requests_by_turn(user, "one", f"--harness={harness}")
    assert [len(requests) for requests in turns.values()] == [2, 2, 2, 2]
    assert prompts.changes_by_turn(turns) == UNCHANGED


@pytest.mark.full
def test_a_role_s_skills_servers_hooks_and_notes_keep_their_place(user, model, harness):
    for name in ("cook", "sew"):
        user.write(f".agents/skills/{name}/SKILL.md", SKILL.format(name))
    user.write("project/AGENTS.md", "The project's own rules.\n")
    server = user.write("tools/server", SERVER.read_text(), executable=True)
    user.git("add", ".")
    user.git("commit", "-qm", "Add rules")
    servers = {name: {"command": str(server), "args": [name]} for name in ("pantry", "kitchen", "cellar")}
    fields = {"skills": ["sew", "cook"], "mcpServers": servers, "hooks": {"before_tool": [hook("true")]}}
    give(user, "mine", "Keep task_list and file_list tidy.", memory="project", scope="project_controller", **fields)
    store = Ours("agent_fleet_memory_store", {"content": "The oven runs hot."})
    flags = [f"--harness={harness}", "--role=mine", f"--read={server.parent}", "--network=allowlist"]
    user.ok("run", *flags, model.script(store, Say("kept")))

    turns = prompts.requests_by_turn(user, "one", *flags)
    for words in ("The oven runs hot.", "sew", "own rules"):
        assert words in turns["a wake"][0].text
    assert prompts.changes_by_turn(turns) == UNCHANGED


def test_a_change_is_found_in_any_part_but_a_moved_cache_marker_is_no_change():
    def request(*, tools=("a", "b"), system="Rules", messages):
        return Request("", {}, {"tools": list(tools), "system": system, "messages": messages}, 0)

    marked = {"role": "user", "content": [{"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}]}
    first, later = request(messages=[marked]), [{"role": "user", "content": "Hello"}, {"role": "assistant"}]
    assert prompts.first_change(first, request(messages=later)) is None
    assert prompts.first_change(first, request(tools="ba", messages=later)).startswith("tools")
    assert prompts.first_change(first, request(system="Rules!", messages=later)).startswith("system")
    assert prompts.first_change(first, request(messages=later[::-1])).startswith("message 0")
    assert prompts.first_change(request(messages=later), first)
