"""What must hold for every command that the daemon serves."""

import inspect
from unittest import mock

from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS, worker_commands
from fleet.manifest.model import REQUIRED
from fleet.model.inbox import InboxItem
from fleet.model.job import Job
from fleet.model.launch import RolePolicy
from fleet.model.principal import Principal
from fleet.services.request import RequestContext
from fleet.wire import OPERATOR
from tests.support.steps import configure

SERVED = [command for command in COMMANDS.values() if command.where != "here"]


def required_arguments(command):
    values = {str: "other", list: ["other"], int: 1, float: 1.0}
    return {each.name: values[each.kind] for each in command.parameters if each.default is REQUIRED}


def not_refused(services, caller, commands, arguments=None):
    """Return each command that does not refuse the caller by itself, with what it did instead."""
    outcomes = {}
    for command in commands:
        try:
            services.call_unchecked(command, caller, arguments or required_arguments(command))
            outcomes[command.name] = "it ran"
        except FleetError as error:
            if error.code != ErrorCode.FORBIDDEN:
                outcomes[command.name] = error.message
    return outcomes


def test_a_service_refuses_a_worker_what_is_for_controllers_or_for_the_user(services):
    services.add_worker("other")
    beyond_its_scope = [command for command in SERVED if command.scope != "worker"]
    assert not_refused(services, services.add_worker("plain"), beyond_its_scope) == {}


def test_a_service_refuses_a_controller_what_is_for_the_user(services):
    services.add_worker("other")
    controller = services.add_worker("lead", scope="cluster_controller")
    assert not_refused(services, controller, [command for command in SERVED if command.scope is None]) == {}


def test_a_service_refuses_a_command_that_the_role_does_not_list(services):
    services.add_worker("other")
    for number, name in enumerate(worker_commands()):
        others = [each for each in worker_commands() if each != name]
        policy = RolePolicy(commands=others, memory="project", tool_aliases=["load_skill"])
        caller = services.add_worker(f"lead-{number}", scope="cluster_controller", role_policy=policy, job="job")
        assert not_refused(services, caller, [COMMANDS[name]]) == {}


def test_a_command_needs_no_other_command_in_the_role(services, monkeypatch):
    asked_for = []
    monkeypatch.setattr(RequestContext, "require_command", lambda _, name: asked_for.append(name))
    lead = services.add_worker("lead", scope="cluster_controller")
    services.add_worker("other", manager="lead")
    # These two share their code with `prune` and `intercom send`.
    for name, arguments in (("forget", {"id": "other"}), ("intercom reply", {"message": "Hello", "to": "manager"})):
        asked_for.clear()
        outcome = not_refused(services, lead, [COMMANDS[name]], arguments)
        assert asked_for == [name], outcome


def test_every_service_method_checks_its_caller_before_anything_else(services):
    """This finds the methods by itself, so it covers those that no command calls, and those that are added later."""
    request = services.request_of(services.add_worker("without-tools", has_tools=False))
    unchecked, count = [], 0
    for service_name, service in vars(services.all).items():
        # These two serve the front ends: one identifies callers, and one only moves a function to a thread.
        if service_name in ("requests", "local_commands"):
            continue
        for name, method in inspect.getmembers(service, inspect.ismethod):
            if name.startswith("_"):
                continue
            parameters = list(inspect.signature(method).parameters)[1:]
            arguments = {each: "file" if each == "kind" else mock.Mock() for each in parameters}
            count += 1
            if not is_forbidden(services, method, request, arguments):
                unchecked.append(f"{service_name}.{name}")
    assert unchecked == [] and count > 70


def is_forbidden(services, method, request, arguments):
    try:
        outcome = method(request, **arguments)
        if inspect.isawaitable(outcome):
            services.run(outcome)
    except Exception as error:
        return isinstance(error, FleetError) and "may not use `" in error.message
    return False


def test_a_wait_leaves_mail_unread_until_its_reading_is_acknowledged(services):
    ended = services.add_worker("other").worker
    services.end("other")
    job = Job(
        id="drain-1",
        kind="drain",
        manager=OPERATOR,
        mailbox=OPERATOR,
        repository="",
        params={"task": "", "cwd": "/"},
        started_at=1,
        ended_at=2,
        state="done",
    )
    services.store.jobs.save(job)
    for item_id, sender in ((f"{ended.spawn_id}-ended", "other"), ("about-the-job", job.id)):
        item = InboxItem(id=item_id, mailbox=OPERATOR, sender=sender, kind="notice", text="It has ended", at=1)
        services.core.records.inboxes.add_system_notice(item)
    request = services.request_of(Principal(OPERATOR))
    before = list(services.store._db.iterdump())
    readings = [
        services.run(services.all.waiting.wait(request, ["other"])),
        services.run(services.all.pipelines.status(request, job.id, wait=True, timeout=None)),
    ]
    assert list(services.store._db.iterdump()) == before
    for reading, left in zip(readings, (["about-the-job"], []), strict=True):
        assert services.all.requests.acknowledge(request, reading) is reading.result
        assert [item.id for item in services.store.mail.unread(OPERATOR)] == left


def test_a_read_only_tool_changes_no_record_and_starts_no_declared_worker(services):
    configure(services, workers={"declared": {"cwd": str(services.repo)}})
    services.add_worker("other")
    services.ok("task", "create", "other")
    services.ok("scratch", "add", "--name=other", "A note")
    before = list(services.store._db.iterdump())
    answered = set()
    # `boss doctor` and `diff` start sandboxes of our own, which need the supervisor.
    for command in (each for each in SERVED if each.reads and each.name not in ("boss doctor", "diff")):
        waits = ["--timeout=0"] if any(each.name == "timeout" for each in command.parameters) else []
        words = [*command.name.split(), *["other" for _ in required_arguments(command)], *waits]
        if services.cli(*words, as_tool=True).returncode == 0:  # Some fail, since no run or schedule has that name.
            answered.add(command.name)
        assert list(services.store._db.iterdump()) == before, command.name
    assert {"list", "status", "wait", "task list", "scratch list"} <= answered


def test_recording_a_refusal_leaves_a_notice_for_the_next_result(services):
    services.add_worker("plain")
    services.ok("adopt", "plain", "--manager", "lead")
    assert services.ok("complete-refused", "a flag is unknown", worker="plain") == {"hint": ""}
    assert services.inside("plain", "intercom", "list")["notice"] == "Your manager is now lead."
