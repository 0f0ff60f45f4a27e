"""What must hold for every command that the daemon serves."""

from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS
from fleet.manifest.model import REQUIRED
from tests.support.steps import configure

SERVED = [command for command in COMMANDS.values() if command.where != "here"]


def required_arguments(command):
    values = {str: "other", list: ["other"], int: 1, float: 1.0}
    return {each.name: values[each.kind] for each in command.parameters if each.default is REQUIRED}


def not_refused(services, caller, commands):
    """Return each command that does not refuse the caller by itself, with what it did instead."""
    outcomes = {}
    for command in commands:
        try:
            services.call_unchecked(command, caller, required_arguments(command))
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


def test_a_read_only_tool_changes_no_record_and_starts_no_declared_worker(services):
    configure(services, workers={"declared": {"cwd": str(services.repo)}})
    services.add_worker("other")
    services.ok("task", "create", "other")
    services.ok("scratch", "add", "--name=other", "A note")
    before = list(services.store._db.iterdump())
    answered = set()
    # `boss doctor` starts each harness in a sandbox of our own, which needs the supervisor.
    for command in (each for each in SERVED if each.reads and each.name != "boss doctor"):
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
