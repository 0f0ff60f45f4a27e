"""Traces reach a collector whole, have no content unless asked, and never hold a worker up."""

import json

import pytest

from fleet.config.keys import Telemetry
from fleet.drivers import extras
from fleet.telemetry.destination import destination_of, relevant_variables
from tests.support.apis import INPUT_TOKENS, Say, Shell
from tests.support.collector import Collector
from tests.support.steps import Gate, configure, inside
from tests.support.user import eventually

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
IN_CONFIG = {"endpoint": "http://config.test", "headers": {"authorization": "Bearer a,b"}}


@pytest.fixture
def collector():
    started = Collector()
    yield started
    started.close()


def destination(env, **config):
    return destination_of(relevant_variables(env), Telemetry.model_validate(config))


@pytest.mark.parametrize(
    ("env", "config"),
    [
        ({ENDPOINT: "", "OTEL_SERVICE_NAME": "mine"}, {}),
        ({ENDPOINT: "http://a.test"}, {"enabled": False}),
        ({"OTEL_SDK_DISABLED": "TRUE"}, IN_CONFIG),
        ({"OTEL_TRACES_EXPORTER": "none"}, IN_CONFIG),
    ],
)
def test_traces_are_off_unless_asked_for_and_either_side_can_turn_them_off(env, config):
    assert destination(env, **config) is None


def test_a_variable_wins_and_the_config_s_headers_go_only_to_the_config_s_collector():
    assert destination({}, **IN_CONFIG).variables["OTEL_EXPORTER_OTLP_HEADERS"] == "authorization=Bearer%20a%2Cb"
    assert "other" not in str(destination({"OTEL_EXPORTER_OTLP_TRACES_HEADERS": "key=other"}, **IN_CONFIG).variables)
    env = {ENDPOINT: "http://a.test", "OTEL_PYTHON_CONTEXT": "x", "ANTHROPIC_API_KEY": "secret"}
    variables = destination(env, **IN_CONFIG).variables
    assert variables[ENDPOINT] == "http://a.test"
    assert variables.keys() == {ENDPOINT, "OTEL_SERVICE_NAME", "OTEL_BSP_SCHEDULE_DELAY"}
    assert f"{ENDPOINT} must be a URL" in destination({ENDPOINT: "a.test:4317"}).problem


def test_a_worker_is_warned_if_the_extra_is_missing(services, monkeypatch):
    configure(services, telemetry=IN_CONFIG)
    monkeypatch.setitem(extras._MODULES, "otel", ("opentelemetry.missing",))
    warning = services.core.observer.tracing.prepare_run(services.add_worker("api").worker)
    assert "the otel extra is not installed" in warning and "otel]" in warning


def test_a_turn_is_traced_under_its_caller_s_span_without_its_content(tiny, collector):
    trace, caller = "ab" * 16, "cd" * 8
    tiny.env |= {ENDPOINT: collector.url, "TRACEPARENT": f"00-{trace}-{caller}-01", "OTEL_SERVICE_NAME": "mine"}
    tiny.ok("run", "--id=api", "private words")
    [turn] = collector.named("invoke_agent tiny")
    assert (turn.trace, turn.parent, turn.is_error) == (trace, caller, False)
    expected = {"service.name": "mine", "agent_fleet.worker.id": "api", "gen_ai.usage.input_tokens": 3}
    assert expected.items() <= turn.attributes.items() and "private words" not in str(collector.spans)


@pytest.mark.full
def test_a_pipeline_is_one_trace_although_the_daemon_is_killed_in_the_middle(user, model, collector):
    telemetry = {"endpoint": collector.url, "headers": {"authorization": "Bearer x"}}
    configure(user, defaultHarness="claude", telemetry=telemetry)
    gate = Gate(user)
    task = model.script(gate.step, Shell("echo private words; false"), Say("done"))
    run = user.ok("pipeline", "run", "--stages=builder", "--harness=claude", "--detach", task)["run"]
    gate.reached()
    collector.named("chat ")
    user.daemon().kill()
    gate.open()
    [workflow] = collector.named("invoke_workflow")
    [turn], tools, calls = (
        collector.named("invoke_agent builder"),
        collector.named("execute_tool Bash", 2),
        collector.named("chat claude", 3),
    )
    assert (workflow.parent, turn.parent, workflow.attributes["agent_fleet.job.id"]) == ("", workflow.id, run["id"])
    assert {span.parent for span in (*tools, *calls)} == {turn.id}
    assert {span.trace for span in collector.spans} == {workflow.trace} and len(collector.spans) == 7
    assert [span.is_error for span in tools] == [False, True] and all(span.seconds >= 0 for span in collector.spans)
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in (turn, *calls)] == [
        3 * INPUT_TOKENS,
        *[INPUT_TOKENS] * 3,
    ]
    assert turn.attributes["agent_fleet.usage.cost_usd"] == workflow.attributes["agent_fleet.usage.cost_usd"] > 0
    assert "private words" not in str(collector.spans)
    assert {(path, headers["authorization"]) for path, headers in collector.requests} == {("/v1/traces", "Bearer x")}


@pytest.mark.full
def test_content_is_sent_when_asked_for_and_has_no_secrets(user, model, collector):
    configure(user, defaultHarness="claude", telemetry={"endpoint": collector.url, "captureContent": True})
    user.env["MY_TOKEN"] = "ghp_4f9Xk2Lm8Qw7Rt5Yp3Zn6Vb1Cd0HjS"
    user.ok("run", "--env=MY_TOKEN", model.script(Shell("echo said $MY_TOKEN"), Say("done")))
    [turn], [tool] = collector.named("invoke_agent"), collector.named("execute_tool")
    assert json.loads(turn.attributes["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "done"}]
    assert "script-" in turn.attributes["gen_ai.input.messages"]
    assert tool.attributes["gen_ai.tool.call.result"].startswith("said ")
    assert user.env["MY_TOKEN"] not in str(collector.spans)


@pytest.mark.full
def test_a_resumed_pipeline_has_a_span_for_each_try_and_a_crash_is_an_error(tiny, collector):
    tiny.env[ENDPOINT] = collector.url
    run = tiny.fails("pipeline", "run", "--stages=explorer", "crash")["run"]
    collector.named("invoke_workflow")
    tiny.cli("pipeline", "resume", run["id"])
    tries, turns = collector.named("invoke_workflow", 2), collector.named("invoke_agent", 2)
    assert tries[0].id != tries[1].id and {span.parent for span in turns} == {span.id for span in tries}
    assert tries[0].is_error and turns[0].attributes["error.type"] == "crash"


@pytest.mark.full
def test_workers_go_on_while_the_collector_hangs_and_no_exporter_runs_without_traces(tiny, collector):
    def exporters():
        return [each for each in tiny.daemon().children() if "fleet.telemetry.exporter" in each.cmdline()]

    tiny.ok("run", "untraced")
    assert exporters() == []
    collector.answers.clear()
    tiny.env[ENDPOINT] = collector.url
    tiny.ok("spawn", "--id=api", "first")
    eventually(lambda: collector.requests)
    assert [tiny.ok("ask", "api", word)["reply"] for word in ("one", "two")] == ["one", "two"]
    assert len(exporters()) == 1 and collector.spans == []


@pytest.mark.full
def test_the_exporters_of_many_sets_of_variables_are_capped_and_lose_no_span(tiny, collector):
    for number in range(6):
        tiny.env |= {ENDPOINT: collector.url, "OTEL_RESOURCE_ATTRIBUTES": f"build={number}"}
        tiny.ok("run", "hello")
    assert {span.attributes["build"] for span in collector.named("invoke_agent", 6)} == set("012345")
    eventually(lambda: len(tiny.daemon().children()) == 4)


@pytest.mark.full
def test_a_temporary_fleet_sends_its_spans_before_it_ends(tiny, collector):
    tiny.env |= {ENDPOINT: collector.url, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    tiny.ok("run", "--ephemeral", "hello")
    assert collector.named("invoke_agent")


@pytest.mark.full
def test_a_worker_cannot_choose_a_collector_and_a_protocol_that_is_not_supported_is_named(tiny, collector):
    tiny.ok("spawn", "--id=top", "--scope=project_controller", f"--env={ENDPOINT}={collector.url}")
    assert inside(tiny, "top", "run", f"--env={ENDPOINT}", "hello")["reply"] == "hello"
    assert not any("exporter" in " ".join(each.cmdline()) for each in tiny.daemon().children())
    tiny.env |= {ENDPOINT: collector.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    assert "only OTLP over HTTP" in " ".join(tiny.ok("run", "hello")["warnings"])
