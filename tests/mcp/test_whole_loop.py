"""Each real harness manages a job from start to end with the tools that `setup` installs, and with no shell."""

import json
import subprocess

import pytest

from tests.maintenance.test_harness_setup import ONE_TASK, STREAMS, set_up, tool
from tests.support.apis import Say
from tests.support.user import finish
from tests.support.work import commit, subjects

WITHOUT_A_SHELL = {
    "claude": ["claude", "--disallowedTools=Bash", "--allowedTools=mcp__fleet", "-p"],
    "codex": [*ONE_TASK["codex"], "--disable=shell_tool"],
    "pi": ["pi", "--no-builtin-tools", "-p"],
    "opencode": ONE_TASK["opencode"],
}
SHELLS = {"Bash", "bash", "shell", "shell_command", "exec_command"}


@pytest.fixture(params=WITHOUT_A_SHELL)
def harness(request):
    return request.param


@pytest.mark.full
def test_a_manager_splits_builds_reviews_asks_for_changes_and_lands(tiny, model, harness):
    set_up(tiny, harness)
    tiny.env["OPENCODE_PERMISSION"] = json.dumps({"bash": "deny"})
    steps = [
        ("task_create", {"title": "Add the API"}, "Add the API"),
        ("spawn", {"id": "api", "worktree": True, "task": f"shell {commit('api', 'draft')}; echo api built"}, "wait"),
        ("spawn", {"id": "web", "worktree": True, "task": f"shell {commit('web')}; echo web built"}, "wait"),
        ("wait", {"ids": ["api", "web"]}, "web built"),
        ("diff", {"id": "api"}, "+draft"),
        ("spawn", {"id": "critic", "review": "api", "task": "Review it"}, "critic"),
        # The tiny agent repeats the last line of its task, which is the end of the diff under review.
        ("wait", {"ids": ["critic"]}, "+draft"),
        ("ask", {"id": "api", "text": f"shell {commit('api', 'final')}; echo changed"}, "changed"),
        ("diff", {"id": "api"}, "+final"),
        ("land", {"id": "api", "mode": "direct", "check": "grep final api", "summary": "Add the API"}, "merged"),
        ("land", {"id": "web", "mode": "direct", "summary": "Add the site"}, "merged"),
        ("task_close", {"id": "1"}, "closed"),
        ("stop", {"ids": ["api", "web", "critic"]}, "stopped"),
    ]
    script = model.script(*(tool(harness, name, **arguments) for name, arguments, _ in steps), Say("all landed"))
    done = finish(subprocess.Popen([*WITHOUT_A_SHELL[harness], script], env=tiny.env, cwd=tiny.repo, **STREAMS))

    assert "all landed" in done.stdout, done.stderr
    assert not any(SHELLS & request.tools for request in model.requests)
    results = [request.tool_output for request in model.requests[1 : len(steps) + 1]]
    for (name, _, expected), result in zip(steps, results, strict=True):
        assert expected in result and '"error"' not in result and "runId" not in result, (name, result)
    assert subjects(tiny)[:2] == ["Add the site", "Add the API"] and (tiny.repo / "api").read_text() == "final\n"
