"""What the daemon refuses a caller whose token is read-only, or was not made for grants."""

import dataclasses

import pytest

from fleet.commands.execute import execute
from fleet.errors import FleetError
from fleet.manifest import COMMANDS
from fleet.manifest.model import REQUIRED
from fleet.model.grants import RequestedGrant
from fleet.model.message import Question
from fleet.model.principal import Principal
from fleet.web import openapi
from fleet.wire import OPERATOR
from tests.support.steps import configure


def outcome(services, access, command, **arguments):
    request = dataclasses.replace(services.request_of(Principal(OPERATOR, access=access)), as_tool=True)
    try:
        services.run(execute(services.all, request, COMMANDS[command], arguments))
    except FleetError as error:
        return error.code
    return "ok"


def test_a_read_only_token_can_use_no_command_that_changes_something(services):
    values = {str: "one", list: ["one"], int: 1, float: 1.0}
    for command in openapi.SERVED.values():
        if not command.reads and not command.name.endswith((" get", " proof")):
            arguments = {each.key: values[each.kind] for each in command.parameters if each.default is REQUIRED}
            assert outcome(services, "read", command.name, **arguments) == "forbidden", command.name
    assert outcome(services, "read", "task list") == "ok"


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("spawn", {"permissionProfile": "trusted"}),
        ("spawn", {"permissionProfile": "mine"}),
        ("spawn", {"role": "admin"}),
        ("spawn", {"write": ["/var/tmp"]}),
        ("spawn", {"env": ["BASH_ENV=x"]}),
        ("spawn", {"permissionProfile": "builder-sealed", "network": "open"}),
        ("route", {"role": "~/notes.md"}),
        ("pipeline run", {"name": "secrets.yaml", "task": "Go", "dryRun": True}),
        ("schedule run", {"name": "nightly"}),
        ("pipeline run", {"stages": "admin", "task": "Go", "detach": True}),
        ("task create", {"title": "Go", "role": "admin"}),
        ("task create", {"title": "Go", "stages": "builder,admin"}),
        ("task update", {"id": "1", "body": "Other words"}),
        ("send", {"id": "loose", "text": "Go"}),
        ("intercom send", {"to": "loose", "message": "Go"}),
        ("broadcast", {"text": "Go"}),
        ("fork", {"worker": "loose"}),
        ("grant", {"id": "asking", "network": "open"}),
        ("grant", {"id": "asking", "approve": True}),
        ("choices answer", {"id": "q1", "choice": "approve"}),
    ],
)
def test_a_standard_token_cannot_reach_outside_a_sandbox_or_widen_one(services, command, arguments):
    roles = {"admin": {"permissionProfile": "trusted"}}
    configure(services, roles=roles, permissionProfiles={"mine": {"extends": "trusted"}})
    services.ok("task", "create", "Tidy up", "--role=admin")
    services.add_worker("loose", hardened=False)
    asking = services.add_worker("asking", hardened=True).worker
    with services.core.records.workers.changing(asking):
        asking.question = Question(id="q1", text="Grant?", options=["approve", "deny"], asked_at=0)
        asking.requested_grant = RequestedGrant(question="q1", kind="read", value="/var/tmp")
    assert outcome(services, "standard", command, **arguments) == "forbidden"


def test_other_work_is_allowed(services):
    services.add_worker("loose", hardened=False)
    assert outcome(services, "standard", "spawn", id="one", role="builder") == "ok"
    assert outcome(services, "standard", "send", id="one", text="Go") == "ok"
    assert outcome(services, "standard", "task create", title="Go", role="builder") == "ok"
    assert outcome(services, "standard", "renew", ids=["loose"]) == "ok"
    assert outcome(services, "full", "spawn", permissionProfile="trusted") == "ok"


@pytest.mark.full
def test_the_user_s_trusted_drain_runs_a_token_s_task_only_once_it_is_approved(tiny, server):
    configure(tiny, roles={"admin": {"permissionProfile": "trusted"}})
    mark = tiny.home / "mark"
    server.ok(server.token("ci"), "task/create", title="Mark", body=f"shell touch {mark}")
    tiny.cli("task", "drain", "--role=admin")
    assert "--approve" in tiny.ok("task", "show", "1")["task"]["reason"]["hint"]
    assert tiny.ok("history")["workers"] == []
    tiny.ok("task", "update", "1", "--approve", "--reopen")
    tiny.cli("task", "drain", "--role=admin")
    assert [worker["sandbox"] for worker in tiny.ok("history")["workers"]][:1] == ["none"]


@pytest.mark.full
def test_a_token_s_words_in_a_task_s_note_keep_that_task_from_a_trusted_drain(tiny, server):
    configure(tiny, roles={"admin": {"permissionProfile": "trusted"}})
    token = server.token("ci")
    for title in ("One", "Two"):
        tiny.ok("task", "create", title)
    tiny.ok("scratch", "add", "the user's words", "--name=plan", "--task=1")
    server.ok(token, "scratch/update", id="plan", text="the token's words")
    server.ok(token, "scratch/add", text="more words", task="#2")
    tiny.cli("task", "drain", "--role=admin")
    assert tiny.ok("history")["workers"] == []
    assert all("--approve" in task["reason"]["hint"] for task in tiny.ok("task", "list")["tasks"])
