import json
import subprocess

from tests.support.steps import configure, inside
from tests.support.user import eventually

CONTROLLER = "--scope=project_controller"
HARNESS = "import subprocess, sys\nfor line in sys.stdin: subprocess.run(line, shell=True); print(flush=True)"


def code(result):
    return result.get("error", {}).get("code")


def codes(user, worker, attempts):
    """Each attempt is a command line for agent_fleet. They run in one turn."""
    script = user.write("project/attempts", "".join(f"agent_fleet {each} --json\n" for each in attempts))
    lines = user.ok("ask", worker, f"shell sh {script}")["reply"].splitlines()
    return dict(zip(attempts, (code(json.loads(line)) for line in lines), strict=True))


def service_codes(services, worker, attempts):
    """Return the error code, or None, that a worker gets from the services for each of these command lines."""
    return {each: code(services.inside(worker, *each.split())) for each in attempts}


def test_only_its_manager_or_the_operator_acts_on_a_worker(services):
    services.ok("spawn", "--id=api", "--manager=lead")
    for words in (
        ["send", "api", "x"],
        ["ask", "api", "x"],
        ["interrupt", "api"],
        ["stop", "api"],
        ["intercom", "send", "api", "x"],
    ):
        assert code(services.fails(*words, "--manager=rival")) == "not_yours"
    assert (
        services.ok("stop", "--all", "--manager=rival")["workers"]
        == services.ok("list", "--manager=rival")["workers"]
        == []
    )


def test_the_operator_asks_a_manager_s_worker_and_that_manager_stops_it(tiny):
    tiny.ok("spawn", "--id=api", "--manager=lead")
    assert tiny.ok("ask", "api", "hello")["reply"] == "hello"
    assert tiny.ok("stop", "api", "--manager=lead")["workers"][0]["state"] == "stopped"


def test_a_new_manager_sees_the_orphans_and_adopts_them_with_their_mail(tiny):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = ["python3", tiny.write("codex", HARNESS)]
    with subprocess.Popen(command, env=tiny.env, cwd=tiny.repo, **streams) as old:
        for flags in ("--id=api 'a result'", "--id=web", f"--id=far --cwd={tiny.make_repo('other')}"):
            print(f"{tiny.program[0]} spawn {flags} >/dev/null", file=old.stdin, flush=True)
            old.stdout.readline()
        new = "--manager=new"
        assert tiny.ok("list", new)["workers"] == tiny.ok("adopt", "--all", new)["workers"] == []
        assert "--force" in tiny.fails("adopt", "api", new)["error"]["hint"]
        assert tiny.ok("adopt", "web", "--force", new)["workers"][0]["manager"] == "new"
    eventually(lambda: tiny.status("api")["reply"])
    was = tiny.status("api")["manager"]
    assert [(w["id"], w["orphaned"]) for w in tiny.ok("list", new)["workers"]] == [("api", True), ("web", False)]
    assert "api: idle, orphaned, with 1 unread" in tiny.cli("greeting", new).stdout
    assert [worker["id"] for worker in tiny.ok("adopt", "--all", new)["workers"]] == ["api"]
    assert [letter["text"] for letter in tiny.ok("inbox", new)["messages"]] == ["a result"]

    assert inside(tiny, "api", "intercom", "team", manager=[new])["manager"] == "new"
    inside(tiny, "api", "intercom", "send", was, "by the old name", manager=[new])
    assert [letter["text"] for letter in tiny.ok("inbox", new)["messages"]] == ["by the old name"]
    assert "[Your manager is now new.]" in tiny.ok("ask", "api", "recall", new)["reply"]


def test_a_plain_worker_is_known_by_its_cgroup_even_without_a_sandbox(tiny):
    tiny.ok("spawn", "--id=peer")
    attempts = ["spawn", "stop peer", "logs peer", "list", "adopt peer", "config set a b", "shutdown", "send peer x"]
    attempts += ["stop peer --manager=operator", "choices answer peer 1", "trial --harness=tiny"]
    tiny.ok("spawn", "--id=api")
    assert set(codes(tiny, "api", attempts).values()) == {"forbidden"}
    tiny.ok("spawn", "--id=free", "--permission-profile=trusted")
    reply = tiny.ok("ask", "free", f"shell env -u AGENT_FLEET_WORKER {tiny.program[0]} stop peer --json")["reply"]
    assert code(json.loads(reply)) == "forbidden"


def tool_names(user, worker):
    listing = """shell (echo '{"id":1,"method":"tools/list"}'; sleep 1) | agent_fleet mcp stdio"""
    return {
        tool["name"].removeprefix("agent_fleet_")
        for tool in json.loads(user.ok("ask", worker, listing)["reply"])["result"]["tools"]
    }


def test_a_controller_runs_a_team_of_its_own_which_ends_with_it(tiny):
    configure(tiny, workerTools="all")
    tiny.ok("spawn", "--id=lead", CONTROLLER)
    tiny.ok("spawn", "--id=peer")
    assert {"spawn", "stop", "inbox", "intercom_ask"} <= tool_names(tiny, "lead") and "adopt" not in tool_names(
        tiny, "lead"
    )
    assert {name.partition("_")[0] for name in tool_names(tiny, "peer")} == {
        "intercom",
        "choices",
        "inbox",
        "complete",
        "task",
        "file",
        "link",
        "scratch",
    }

    slow = "shell until [ -e opened ]; do sleep 0.05; done; echo from below"
    assert inside(tiny, "lead", "spawn", "--id=child", slow)["worker"]["manager"] == "lead"
    (tiny.repo / "opened").touch()
    eventually(lambda: tiny.status("lead")["reply"] == "from below")  # An idle controller is handed its mail.
    assert codes(tiny, "lead", ["stop peer", "status peer", "spawn --id=operator"]) == {
        "stop peer": "not_yours",
        "status peer": "not_yours",
        "spawn --id=operator": "usage",
    }
    tiny.ok("stop", "peer")
    assert code(inside(tiny, "lead", "spawn", "--id=peer")) == "not_yours"
    assert code(tiny.fails("stop", "child", "--manager=lead")) == "not_yours"
    assert [(w["id"], w["state"]) for w in tiny.ok("stop", "lead")["workers"]] == [
        ("lead", "stopped"),
        ("child", "stopped"),
    ]

    tiny.ok("spawn", "--id=lead")
    inside(tiny, "lead", "spawn", "--id=child")
    tiny.fails("ask", "lead", "crash")
    eventually(lambda: tiny.status("child")["state"] == "stopped")


def test_no_controller_grants_more_than_it_holds(services):
    other, data, secret = (
        services.make_repo("other"),
        services.write("data/sub/x", "").parents[1],
        services.write("own/x", "").parent,
    )
    configure(services, permissionProfiles={"wide": {"extends": "review-offline", "readablePaths": [str(secret)]}})
    services.env |= {"HELD": "1", "NOT_HELD": "1"}
    held = ["--permission-profile=review-readonly", "--network=allowlist", "--allow-host=a.test", "--env=GIVEN=2"]
    services.ok("spawn", "--id=lead", CONTROLLER, *held, f"--read={data}", "--env=HELD")
    same = "spawn --permission-profile=review-offline"
    wider = [f"spawn --permission-profile={name}" for name in ("builder-sealed", "trusted", "wide", "review-readonly")]
    wider += [f"{same} {flag}" for flag in (f"--read={secret}", f"--write={data}", "--write=.", f"--cwd={other}")]
    wider += [f"{same} {flag}" for flag in ("--env=NOT_HELD", "--env=HELD=x", "--env=PATH=/", "--network=open")]
    wider += [f"{same} --network=allowlist --allow-host=b.test", f"{same} --scope=cluster_controller"]
    within = f"{same} --id=child --read={data}/sub --env=HELD --env=GIVEN --network=allowlist --allow-host=a.test:443"
    assert service_codes(services, "lead", [*wider, within]) == {**dict.fromkeys(wider, "forbidden"), within: None}

    services.ok("spawn", "--id=narrow", CONTROLLER, f"--cwd={services.write('project/src/x', '').parent}")
    assert service_codes(services, "narrow", ["spawn --cwd=..", "spawn"]) == {
        "spawn --cwd=..": "forbidden",
        "spawn": None,
    }
    services.ok("spawn", "--id=wide", "--scope=cluster_controller")
    places = {other: None, secret: "forbidden", services.make_repo(".tool"): "forbidden"}
    assert list(service_codes(services, "wide", [f"spawn --cwd={place}" for place in places]).values()) == list(
        places.values()
    )


def test_a_controller_hands_on_the_variables_that_it_holds_and_no_others(tiny):
    tiny.env |= {"HELD": "1", "NOT_HELD": "1"}
    tiny.ok("spawn", "--id=lead", CONTROLLER, "--permission-profile=review-readonly", "--env=HELD", "--env=GIVEN=2")
    within = "spawn --permission-profile=review-offline --id=child --env=HELD --env=GIVEN"
    wider = "spawn --permission-profile=review-offline --env=NOT_HELD"
    assert codes(tiny, "lead", [wider, within]) == {wider: "forbidden", within: None}
    assert tiny.ok("ask", "child", "shell echo $HELD $GIVEN $NOT_HELD")["reply"] == "1 2\n"


def test_depth_and_fan_out_are_bounded(services):
    configure(services, controllers={"maxDepth": 2, "maxWorkers": 2})
    services.ok("spawn", "--id=top", CONTROLLER)
    attempts = [f"spawn --id=mid {CONTROLLER}", "spawn --id=second", "spawn --id=third"]
    assert list(service_codes(services, "top", attempts).values()) == [None, None, "too_many_workers"]
    assert code(services.inside("mid", "spawn", "--id=low", CONTROLLER)) is None
    assert code(services.inside("low", "spawn")) == "too_many_workers"
