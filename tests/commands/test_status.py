import json
import subprocess

from tests.support.apis import Fail, Say, Shell
from tests.support.steps import Gate
from tests.support.user import eventually, finish


def test_status_shows_the_tool_the_queue_the_usage_and_the_processes(user, model):
    gate = Gate(user)
    user.ok("spawn", "--id=api", "--harness=claude", model.script(Say("first")))
    user.ok("send", "api", model.script(gate.step))
    user.ok("send", "api", "the next thing")
    tool = gate.reached()
    worker = eventually(lambda: (worker := user.status("api"))["currentTool"] and worker)
    assert worker["currentTool"]["name"] == "Bash" and worker["currentTool"]["ageSeconds"] >= 0
    shim, harness, *below = worker["processes"]
    assert (harness["name"], harness["parentPid"], harness["depth"]) == ("claude", shim["pid"], 1)
    assert tool in [process["pid"] for process in below] and harness["rssBytes"] > 10**7
    eventually(lambda: user.status("api")["usage"]["inputTokens"] == 200)  # The running turn's call counts too.
    text = user.cli("status", "api").stdout
    expected = ["api: working", "Bash for", "from operator: the next thing", "200 tokens in, 20 out, $0.0", "MiB"]
    assert [part for part in expected if part not in text] == []
    assert "Bash for" in user.cli("list").stdout


def test_logs_is_a_transcript_without_escapes(user, model):
    user.ok("spawn", "--id=api", "--harness=claude")
    user.ok("ask", "api", "Please look. " + model.script(Shell("echo looked"), Say("one\ntwo \x1b[2J\nthree")))
    user.fails("ask", "api", model.script(Fail("billing")))
    text = user.cli("logs", "api").stdout
    expected = [
        "from operator: Please look.",
        "tool Bash: echo looked",
        "output ok: looked",
        "two \\x1b[2J",
        "error billing",
    ]
    assert [text.index(part) for part in expected] == sorted(text.index(part) for part in expected)
    last = user.cli("logs", "api", "--lines=3").stdout.splitlines()
    assert len(last) == 3 and last[0].endswith("agent: three")


def test_logs_follow_goes_on_across_a_daemon_s_death_until_the_worker_ends(user, model):
    user.ok("spawn", "--id=api", "--harness=claude")
    user.ok("ask", "api", model.script(Say("before")))
    following = user.start("logs", "api", "--follow", "--json", "--lines=1", bufsize=0)
    assert json.loads(following.stdout.readline())["text"] == "before"
    user.daemon().kill()
    user.ok("ask", "api", model.script(Say("after")))
    user.ok("stop", "api")
    done = finish(following)
    assert [json.loads(line)["kind"] for line in done.stdout.splitlines()] == ["message", "text", "state"]
    assert done.returncode == 0


def test_a_manager_lists_and_stops_its_own_and_the_operator_everyone_s(user):
    user.ok("spawn", "--id=hers", "--harness=claude", "--manager=first")
    user.env["AGENT_FLEET_MANAGER"] = "second"
    user.ok("spawn", "--id=his", "--harness=claude")
    assert [w["id"] for w in user.ok("list")["workers"]] == ["his"]
    adopted = user.cli("adopt", "--all", "--json")
    assert json.loads(adopted.stdout)["workers"] == [] and "leaves out hers" in adopted.stderr
    assert [w["id"] for w in user.ok("list", "--all")["workers"]] == ["hers", "his"]
    assert [w["id"] for w in user.ok("stop", "--all")["workers"]] == ["his"]
    del user.env["AGENT_FLEET_MANAGER"]
    assert [(w["id"], w["state"]) for w in user.ok("list")["workers"]] == [("hers", "idle"), ("his", "stopped")]


def test_a_closed_pipe_is_no_error(user):
    user.ok("spawn", "--id=api", "--harness=claude")
    done = subprocess.run(["sh", "-c", '"$0" logs api | true', *user.program], env=user.env, capture_output=True)
    assert done.stderr == b""
