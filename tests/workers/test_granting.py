"""Widening a live worker with `grant`, and a worker's requests for that."""

import json
import shlex
import socket
from pathlib import Path

import pytest

from fleet.credentials import environment
from fleet.errors import ErrorCode, FleetError
from fleet.runner.local import proxy_policy
from fleet.workers import grant_notices
from fleet.workers.granting import Granter
from tests.support import tiny_server
from tests.support.apis import Call, Ours, Say, Shell
from tests.support.servers import Site
from tests.support.steps import REPORT, Gate, configure, fleet_command
from tests.support.user import eventually
from tests.support.work import stages

SEALED, OFFLINE = "--permission-profile=builder-sealed", "--permission-profile=review-offline"
SLEEPER = "sleep 600 >/dev/null 2>&1 &"


def run_in(user, command, worker="api"):
    return user.ok("ask", worker, f"shell {command}")["reply"].strip()


def fetch(host, port):
    return f"curl -s -o /dev/null -w '%{{http_code}}' http://{host}:{port}/"


def run_of(user, worker="api"):
    return user.status(worker)["runId"]


def ask_for(services, *words, worker="api"):
    """Make a request as a worker, without waiting for the answer, and return the error that ends the wait."""
    return services.inside(worker, "intercom", "request", *map(str, words), "--timeout=0")["error"]


def test_a_host_takes_effect_at_once_and_a_path_after_a_restart_that_keeps_the_rest(tiny):
    first, second = tiny.write("one/file", "first"), tiny.write("two/file", "second")
    tiny.env["API_TOKEN"] = "the-value-of-the-token"
    with Site("0.0.0.0") as site:
        both = f"{fetch('public.test', site.port)}; {fetch('127.0.0.1', site.port)}"
        tiny.ok("spawn", "--id=api", SEALED, f"--read={first}")
        assert run_in(tiny, f"{both}; cat {second} 2>&1; {SLEEPER}").startswith("403000cat:")
        commands = {each["kind"]: shlex.split(each["command"])[1:] for each in tiny.status("api")["blocked"]}
        run = run_of(tiny)

        assert tiny.ok(*commands["network"], f"--allow-host=127.0.0.1:{site.port}")["takesEffect"] == "now"
        assert run_in(tiny, both) == "200200" and run_of(tiny) == run

        error = tiny.fails(*commands["path"])["error"]
        assert "sleep" in error["message"] and "--force" in error["hint"]
        assert tiny.status("api")["grants"]["read"] == [str(first)]
        assert tiny.ok(*commands["path"], "--env=API_TOKEN", "--force")["takesEffect"] == "next_start"
        assert tiny.status("api")["blocked"] == []
        assert run_in(tiny, f"cat {first} {second}; {both}; echo $API_TOKEN") == "firstsecond200200[redacted]"
    prompts = json.loads(tiny.ok("ask", "api", "recall")["reply"])["prompts"]
    assert "sleep 600" in prompts[0] and f"You now have the grant --read {second} --env API_TOKEN" in prompts[-1]


@pytest.mark.full
def test_an_approved_request_restarts_the_worker_and_has_it_go_on(tiny):
    data = tiny.write("data/rates.csv", "the rates")
    tiny.ok("spawn", "--id=api", 'shell agent_fleet intercom request read ~/data "The rates are there." >told')
    question = tiny.ok("wait", "api")["workers"][0]["question"]
    assert question["text"] == f"Grant --read {data.parent}? Its reason: The rates are there."
    tiny.ok("choices", "answer", question["id"], "approve")
    assert "is approved. Go on" in tiny.ok("wait", "api")["workers"][0]["reply"]
    assert "end your turn now" in (tiny.repo / "told").read_text()
    assert run_in(tiny, "cat ~/data/rates.csv") == "the rates"


@pytest.mark.full
def test_an_approved_host_is_reached_in_the_same_turn_even_from_no_network(tiny):
    with Site("0.0.0.0") as site:
        request = f"agent_fleet intercom request host public.test:{site.port} why"
        tiny.ok("spawn", "--id=api", OFFLINE, f"shell {request}; {fetch('public.test', site.port)}")
        assert "--network allowlist --allow-host public.test" in tiny.cli("wait", "api").stdout
        run = run_of(tiny)
        tiny.daemon().kill()
        assert tiny.ok("grant", "api", "--approve")["takesEffect"] == "now"
        assert tiny.ok("wait", "api")["workers"][0]["reply"].endswith("200")
        assert run_in(tiny, fetch("www.public.test", site.port)) == "403" and run_of(tiny) == run
        tiny.ok("grant", "api", "--network=open")
        assert run_in(tiny, fetch("www.public.test", site.port)) == "200"


@pytest.mark.full
def test_a_grant_during_a_turn_waits_for_its_end_and_comes_before_the_next_message(tiny):
    out, gate = tiny.write("out/old", "").parent, Gate(tiny)
    tiny.ok("spawn", "--id=api", f"shell {gate.step.command}; echo whole")
    gate.reached()
    assert tiny.ok("grant", "api", f"--write={out}")["takesEffect"] == "after_turn"
    tiny.ok("send", "api", f"shell touch {out}/new; echo done")
    tiny.daemon().kill()
    gate.open()
    tiny.ok("wait", "api")
    assert (out / "new").exists() and "whole" in tiny.cli("logs", "api").stdout


@pytest.mark.full
def test_processes_that_a_turn_leaves_hold_the_restart_until_it_is_forced(tiny):
    data, gate = tiny.write("data/file", "text"), Gate(tiny)
    tiny.ok("spawn", "--id=api", f"shell {gate.step.command}; echo started; {SLEEPER}")
    gate.reached()
    tiny.ok("grant", "api", f"--read={data}")
    gate.open()
    eventually(lambda: "agent_fleet grant api --force" in tiny.cli("inbox", "--all").stdout)
    assert run_in(tiny, f"cat {data} || echo hidden") == "hidden"
    assert tiny.status("api")["pendingGrants"] == [f"--read {data}"]
    tiny.ok("grant", "api", "--force")
    assert run_in(tiny, f"cat {data}") == "text"


@pytest.mark.full
def test_a_job_waits_for_the_answer_and_its_worker_goes_on_with_the_grant(tiny):
    data = tiny.write("data/file", "text")
    stages(tiny, implementer=f"cp {data} copy || agent_fleet intercom request read {data} why --timeout=0.1")
    tiny.ok("task", "create", "Copy", "--body=stage")
    waiting = tiny.fails("task", "drain", "--role=implementer", "--mode=direct")
    assert waiting["error"]["code"] == "question", waiting
    tiny.ok("grant", waiting["tasks"][0]["question"]["worker"], "--approve")
    tiny.ok("pipeline", "status", waiting["run"]["id"], "--wait")
    assert (tiny.repo / "copy").read_text() == "text"


@pytest.mark.full
def test_each_harness_keeps_its_conversation_through_a_request_and_its_restart(user, model, harness):
    data = user.write("data/file", "the hidden text")
    request = Shell(f"agent_fleet intercom request read {data} why")
    user.ok("spawn", "--id=api", f"--harness={harness}", model.script(request, REPORT))
    session = user.ok("wait", "api")["workers"][0]["sessionId"]
    model.unscripted = lambda _: Say("going on")
    user.ok("grant", "api", "--approve")
    user.ok("wait", "api")
    assert "the hidden text" in user.ok("ask", "api", model.script(Shell(f"cat {data}"), REPORT))["reply"]
    assert user.status("api")["sessionId"] == session and "end your turn now" in model.requests[-1].text


@pytest.mark.full
def test_a_worker_asks_for_a_server_with_its_tool_and_can_then_call_that(user, model):
    server = user.write("servers/tiny.py", Path(tiny_server.__file__).read_text(), executable=True)
    configure(user, defaultHarness="claude", mcpServers={"docs": {"command": str(server), "args": ["sweet"]}})
    request = Ours("agent_fleet_intercom_request", {"kind": "mcp", "value": "docs", "reason": "why"})
    user.ok("spawn", "--id=api", model.script(request, REPORT))
    [worker] = user.ok("wait", "api")["workers"]
    assert worker["question"], worker["reply"]
    model.unscripted = lambda _: Say("going on")
    user.ok("grant", "api", "--approve")
    user.ok("wait", "api")
    assert "sweet" in user.ok("ask", "api", model.script(Call("mcp__docs__taste", {}), REPORT))["reply"]


@pytest.mark.full
def test_a_hibernated_worker_wakes_with_a_socket_and_a_host(tiny):
    path = tiny.home / "db.sock"
    connect = f"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{path}\")'"
    with socket.create_server(str(path), family=socket.AF_UNIX), Site() as site:
        tiny.ok("spawn", "--id=api", SEALED)
        tiny.ok("hibernate", "api")
        tiny.ok("grant", "api", "--socket=~/db.sock", "--allow-host=localhost", "--allow-host=127.0.0.1")
        assert run_in(tiny, f"{connect} && {fetch('127.0.0.1', site.port)}") == "200"


@pytest.mark.full
def test_a_run_whose_proxy_never_reads_its_policy_again_gets_a_host_by_a_restart(tiny):
    with Site("0.0.0.0") as site:
        tiny.ok("spawn", "--id=api", SEALED)
        file = proxy_policy.policy_file(tiny.paths, run_of(tiny))
        policy = json.loads(file.read_text())
        del policy["revision"], policy["ports"]  # Release 0.1.0 wrote neither.
        file.write_text(json.dumps(policy))
        assert tiny.ok("grant", "api", "--allow-host=public.test")["takesEffect"] == "next_start"
        assert run_in(tiny, fetch("public.test", site.port)) == "200"


def test_what_a_spawn_would_refuse_is_refused_and_nothing_is_granted(services):
    data, key = services.write("data/file", ""), services.write(".ssh/id_test", "")
    services.ok("spawn", "--id=api", OFFLINE)
    refused = {
        "nothing to grant": [],
        "does not exist": [f"--read={data}", "--write=missing"],
        "the sandbox hides it": [f"--read={key}"],
        "is not set": ["--env=UNSET"],
        "not a socket": [f"--socket={data}"],
        "no MCP server 'nowhere'": ["--mcp=nowhere"],
        "admits only the model": ["--allow-host=example.org"],
        "--port cannot be": ["--port=http"],
        "both into and out of": ["--network=allowlist", "--allow-host=localhost:5432", "--port=5432"],
        "no open request": ["--approve"],
        "neither each other nor a grant": ["--deny", f"--read={data}"],
    }
    before = services.store.worker("api")
    for problem, flags in refused.items():
        assert problem in json.loads(services.cli("grant", "api", *flags, "--json").stdout)["error"]["message"]
    assert services.store.worker("api") == before
    services.end("api")
    assert services.fails("grant", "api", f"--read={data}")["error"]["code"] == "not_running"


def test_a_flag_that_has_nothing_to_widen_gets_a_warning_and_a_network_is_never_narrowed(services):
    services.ok("spawn", "--id=api", "--permission-profile=trusted")
    done = services.cli("grant", "api", "--allow-host=example.org", "--port=3000", "--read=.")
    assert "nothing new" in done.stdout and len(done.stderr.splitlines()) == 3
    assert "cannot narrow" in services.fails("grant", "api", "--network=none", status=2)["error"]["message"]


def test_a_grant_adds_to_the_record_and_to_the_system_prompt_once(services):
    out = services.write("out/file", "").parent
    configure(services, mcpServers={"docs": {"command": "true"}})
    services.ok("spawn", "--id=api")
    flags = [f"--write={out}", "--env=MODE=the-value", "--mcp=docs"]
    assert services.ok("grant", "api", *flags)["granted"] == [f"--write {out}", "--env MODE", "--mcp docs"]
    assert services.ok("grant", "api", *flags)["granted"] == []
    worker = services.store.worker("api")
    assert worker.launch.grants.write == [str(out)] and str(out) in worker.launch.brief
    assert "the-value" not in worker.model_dump_json()


def test_a_link_that_the_worker_may_have_made_is_not_followed(services):
    out, private = services.write("out/file", "").parent, services.write("private/file", "").parent
    (out / "link").symlink_to(private)
    (services.home / "other").symlink_to(private)
    services.ok("spawn", "--id=api", f"--write={out}")
    assert "a worker may have made" in services.fails("grant", "api", f"--read={out}/link")["error"]["message"]
    ask_for(services, "read", "~/other", "why")
    assert f"leads to {private}" in services.fails("grant", "api", "--approve")["error"]["message"]
    assert services.store.worker("api").launch.grants.read == []


def test_a_controller_grants_only_what_it_holds_whether_or_not_the_path_exists(services):
    held, private = services.write("held/file", ""), services.write("private/file", "")
    services.env |= {"HELD": "1", "OTHER": "2"}
    flags = [SEALED, "--scope=project_controller", f"--read={held}", "--env=HELD", "--allow-host=example.org"]
    services.ok("spawn", "--id=lead", *flags)
    assert "error" not in services.inside("lead", "spawn", "--id=api", SEALED)
    excess = [f"--read={private}", f"--read={private}-not", f"--write={held}", "--env=OTHER", "--mcp=docs"]
    for flag in (*excess, "--allow-host=example.com", "--network=open", "--port=3000", f"--socket={private}"):
        assert services.inside("lead", "grant", "api", flag)["error"]["code"] == "forbidden", flag
    assert services.inside("lead", "grant", "lead", f"--read={held}")["error"]["code"] == "not_yours"
    ask_for(services, "read", private, "why")
    assert services.inside("lead", "grant", "api", "--approve")["error"]["code"] == "forbidden"
    assert "error" not in services.inside("lead", "grant", "api", f"--read={held}", "--env=HELD")
    assert services.store.worker("api").launch.grants.variables == ["HELD"]


def test_a_worker_learns_the_same_of_a_hidden_a_missing_and_a_forbidden_path(services):
    paths = [services.write("data/file", ""), services.home / "missing", services.write(".ssh/id_test", "")]
    services.ok("spawn", "--id=api")
    told = set()
    for path in paths:
        waited = ask_for(services, "read", path, "why")
        if path != paths[0]:
            assert (
                "stays open" in json.loads(services.cli("grant", "api", "--approve", "--json").stdout)["error"]["hint"]
            )
        services.ok("grant", "api", "--deny")
        answer = services.inside("api", "intercom", "request", "read", str(path), "why")
        told.add(json.dumps([waited, answer]).replace(str(path), "PATH"))
    assert len(told) == 1 and "is denied" in told.pop()
    assert "exist" not in services.cli("status", "api").stdout + services.cli("logs", "api").stdout


def test_a_request_shows_as_a_question_and_a_grant_that_covers_it_answers_it(services):
    data = services.write("data/file", "")
    services.ok("spawn", "--id=api")
    ask_for(services, "read", data, "It has\nthe rates.")
    for command in (["wait", "api"], ["list"], ["status", "api"], ["choices", "list"], ["inbox", "--all"], ["events"]):
        assert "Grant --read" in services.cli(*command).stdout, command
    assert services.ok("grant", "api", "--env=A=b")["request"] is None
    assert services.ok("grant", "api", f"--read={data.parent}")["request"] == "approve"
    assert services.status("api")["question"] is None


def test_an_open_request_cannot_be_swapped_and_a_copy_of_its_words_grants_nothing(services):
    data = services.write("data/file", "")
    services.ok("spawn", "--id=api")
    assert ask_for(services, "env", "LD_PRELOAD=x", "why")["code"] == "usage"
    assert ask_for(services, "read", "a\x1b[2Kb", "why")["code"] == "usage"
    ask_for(services, "read", data, "why")
    assert ask_for(services, "write", data, "why")["code"] == "busy"
    services.inside("api", "choices", "present", f"Grant --write {data}?", "approve", "deny", "--timeout=0")
    services.ok("choices", "answer", "api", "approve")
    assert not any(services.status("api")["grants"].values())


@pytest.mark.parametrize("how", ["denied", "displaced"])
def test_a_request_that_a_controller_helped_to_swap_is_not_approved_by_the_worker_s_id(services, how):
    harmless, private = services.write("data/file", ""), services.write("private/file", "")
    services.ok("spawn", "--id=lead", "--scope=project_controller")
    services.inside("lead", "spawn", "--id=api")
    ask_for(services, "read", harmless, "why")
    if how == "denied":
        services.inside("lead", "grant", "api", "--deny")
    else:
        services.inside("api", "intercom", "ask", "manager", "Ready?", "--timeout=0")
        services.inside("lead", "intercom", "reply", "--to=api", "Yes")
    ask_for(services, "write", private, "why")
    for command in (["grant", "api", "--approve"], ["choices", "answer", "api", "approve"]):
        error = services.fails(*command)["error"]
        assert f"--write {private}" in error["message"] and services.status("api")["grants"]["write"] == []
    services.ok(*shlex.split(error["hint"].partition("agent_fleet")[2]))
    assert services.status("api")["grants"]["write"] == [str(private)]
    ask_for(services, "read", harmless, "once more")
    assert services.ok("grant", "api", "--approve")["request"] == "approve"


@pytest.mark.parametrize("write", [(Granter, "_record"), (environment, "save_environment")], ids=["record", "value"])
def test_a_grant_of_a_variable_that_fails_between_its_writes_gives_no_value_and_can_be_repeated(
    services, monkeypatch, write
):
    def fail(*_arguments, **_keywords):
        raise FleetError(ErrorCode.SYSTEM, "the disk is full", "")

    services.ok("spawn", "--id=api")
    with monkeypatch.context() as patch:
        patch.setattr(*write, fail)
        services.fails("grant", "api", "--env=MODE=fast")
    assert environment.saved_environment(services.paths, services.store.worker("api").spawn_id, "granted") == {}
    assert services.ok("grant", "api", "--env=MODE=fast")["granted"] == ["--env MODE"]


@pytest.mark.full
def test_a_request_for_a_host_that_is_met_by_opening_the_network_waits_for_the_restart(tiny):
    tiny.ok("spawn", "--id=api", SEALED, "shell agent_fleet intercom request host public.test why >told")
    assert tiny.ok("wait", "api")["workers"][0]["question"]
    assert tiny.ok("grant", "api", "--network=open")["request"] == "approve"
    reply = tiny.ok("wait", "api")["workers"][0]["reply"]
    assert "end your turn now" in (tiny.repo / "told").read_text() and "is approved. Go on" in reply


@pytest.mark.full
def test_the_worker_of_run_is_told_at_once_that_nobody_can_answer(tiny):
    done = tiny.cli("run", SEALED, fleet_command("intercom", "request", "host", "example.org", "why"))
    assert "can't answer" in done.stdout and "--allow-host example.org" in done.stderr


def test_a_resumed_worker_is_not_told_of_the_grants_that_ended_with_its_last_spawn(services):
    data = services.write("data/file", "")
    services.ok("spawn", "--id=api")
    ask_for(services, "read", data, "It has the rates.")
    services.ok("grant", "api", "--approve")
    before = services.store.worker("api")
    with services.core.records.workers.changing(before):
        before.add_notice(grant_notices.GRANTED.format("--allow-host example.invalid"))
    assert services.store.mail.count_unread(before.mailbox) == 1
    services.end("api")
    services.ok("spawn", "--id=api")
    resumed = services.store.worker("api")
    assert resumed.notice == "" and services.store.mail.unread(resumed.mailbox) == []


def test_only_the_sentences_about_grants_are_removed_from_a_notice():
    flags = f"--read {shlex.quote(str(Path('/a. b') / chr(39)))} --port 80 --allow-host example.invalid"
    about_grants = [text.format(flags) for text in (grant_notices.GRANTED, grant_notices.HELD, grant_notices.IN_EFFECT)]
    notice = " Keep this. ".join(about_grants)
    assert grant_notices.removed_from(notice) == "Keep this. Keep this."
