import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.apis import Fail, Hold, Say, Shell
from tests.support.marks import only_in_full
from tests.support.steps import Gate, fake_claude
from tests.support.user import HARNESS_BIN, eventually, finish, is_gone

CONTRACT_KEYS = {
    *("id", "runId", "state", "role", "harness", "profile", "permissionProfile", "model", "effort"),
    *("cwd", "manager", "unit", "intercomTarget", "sessionId"),
}


def test_spawn_prints_the_worker_and_delivers_its_task(user, model):
    result = user.ok("spawn", "--id=api", "--model=auto", model.script(Say("done")))
    worker = result["worker"]
    assert worker.keys() >= CONTRACT_KEYS and result["taskDelivered"]
    expected = {"harness": "pi", "profile": "pi-peer", "permissionProfile": "builder-restricted", "model": None}
    assert worker.items() >= {**expected, "cwd": str(user.repo), "manager": "operator", "intercomTarget": "api"}.items()
    assert user.units() == [worker["unit"]]
    assert user.ok("wait", "api")["workers"][0]["reply"] == "done"


def test_a_harness_that_is_not_installed_is_passed_over(bare_services):
    (bare_services.home / "bin").mkdir()
    (bare_services.home / "bin/claude").symlink_to(HARNESS_BIN / "claude")
    bare_services.env["PATH"] = f"{bare_services.home}/bin:/usr/bin"
    assert bare_services.ok("spawn")["worker"]["harness"] == "claude"


def test_bad_input_is_refused_with_its_fix_and_leaves_no_record(bare_services):
    cases = [
        (["--cwd=nowhere"], "no_folder", "--cwd"),
        (["--cwd=README.md"], "no_folder", "--cwd"),
        (["--cwd=~"], "bad_workspace", "--cwd"),
        (["--cwd=/"], "bad_workspace", "--cwd"),
        (["--cwd=/tmp"], "bad_workspace", "--cwd"),
        ([f"--cwd={bare_services.paths.state}"], "bad_workspace", "--cwd"),
        (["--harness=clade"], "unknown_harness", "did you mean claude"),
        (["--profile=codex-saef"], "unknown_profile", "codex-safe"),
        (["--profile=codex-safe", "--harness=claude"], "other_harness", "claude-safe"),
        (["--permission-profile=readonly"], "unknown_permission_profile", "review-readonly"),
        (["--harness=codex", "--effort=max"], "unknown_effort", "xhigh"),
        (["--id=../x"], "usage", "letters"),
        (["--id="], "usage", "give it a value"),
        ([" \n"], "usage", "say what"),
    ]
    for arguments, code, hint in cases:
        error = bare_services.fails("spawn", *arguments, status=2 if code == "usage" else 1)["error"]
        assert (error["code"], hint in error["hint"]) == (code, True), arguments
    bare_services.env["PATH"] = "/nowhere"
    for arguments in ([], ["--harness=claude"]):
        error = bare_services.fails("spawn", *arguments)["error"]
        assert error["code"] == "no_harness" and "npm install" in error["hint"]
    assert bare_services.ok("list") == {"workers": []}


def test_a_deleted_current_folder_gets_a_message(user):
    command = 'mkdir gone && cd gone && rmdir ../gone && exec "$0" spawn'
    done = subprocess.run(["sh", "-c", command, *user.program], cwd=user.repo, env=user.env, capture_output=True)
    assert done.returncode == 1 and b"no longer exists" in done.stderr


def test_of_racing_spawns_of_one_id_one_wins(user):
    results = [json.loads(finish(p).stdout) for p in [user.start("spawn", "--json", "--id=api") for _ in range(4)]]
    assert sorted(result.get("error", {}).get("code", "won") for result in results) == ["id_taken"] * 3 + ["won"]
    assert len(user.units()) == 1
    assert "only in case" in user.fails("spawn", "--id=API")["error"]["message"]


def test_a_second_writer_gets_a_warning_and_a_reader_does_not(bare_services):
    bare_services.env["PATH"] = f"{HARNESS_BIN}:/usr/bin"
    assert bare_services.ok("spawn", "--harness=claude", "--id=first")["warnings"] == []
    assert bare_services.ok("spawn", "--harness=claude", "--permission-profile=review-readonly")["warnings"] == []
    assert (
        bare_services.ok("spawn", "--harness=claude", f"--cwd={bare_services.make_repo('project-2')}")["warnings"] == []
    )
    done = bare_services.cli("spawn", "--harness=claude", f"--cwd={bare_services.write('project/src/a', '').parent}")
    assert done.returncode == 0 and "warning: first can also write" in done.stderr


def test_a_harness_that_dies_at_start_leaves_no_unit_and_a_record_with_its_stderr(user):
    fake_claude(user, "sys.exit('libfoo.so is missing')")
    error = user.fails("spawn", "--id=api", "my task")["error"]
    assert "status 1" in error["message"] and "libfoo.so is missing" in error["message"]
    worker = user.status("api")
    assert (worker["state"], user.units()) == ("failed", [])
    assert "libfoo.so" in worker["reason"]["message"]
    assert "undelivered, from operator: my task" in user.cli("logs", "api").stdout


def test_a_harness_that_cannot_be_run_is_reported(user):
    user.env["PATH"] = str(user.write("fake/claude", "#!/no/such/interpreter", executable=True).parent)
    assert user.fails("spawn")["error"]["code"] == "cannot_start"


@pytest.mark.full
def test_a_harness_that_only_asks_a_question_is_not_ready(user):
    fake_claude(user, "print('Do you trust this folder?', flush=True); read(); time.sleep(600)")
    user.env["AGENT_FLEET_START_TIMEOUT"] = "8"
    error = user.fails("spawn", "my task")["error"]
    assert error["code"] == "no_handshake" and "Do you trust this folder?" in error["message"]
    assert user.units() == []


def test_a_failed_first_spawn_leaves_nothing_to_resume(user):
    path = user.env["PATH"]
    fake_claude(user, "sys.exit(1)")
    user.fails("spawn", "--id=api", "--model=wrong")
    user.env["PATH"] = path
    result = user.ok("spawn", "--id=api", "--harness=codex")
    assert (result["resumed"], result["worker"]["model"]) == (False, None)


def test_resuming_says_so_drops_trust_and_stays_in_its_repository(bare_services):
    source = bare_services.write("project/src/a", "").parent
    trusted = ["--profile=claude-trusted", "--permission-profile=trusted"]
    bare_services.ok("spawn", "--id=api", *trusted, cwd=source)
    bare_services.end("api")

    other = bare_services.make_repo("other")
    nested = bare_services.make_repo("project/vendor/nested")
    for arguments, cwd in (([], other), ([f"--cwd={other}"], bare_services.repo), ([], nested)):
        assert bare_services.fails("spawn", "--id=api", *arguments, cwd=cwd)["error"]["code"] == "other_repository"
    assert bare_services.fails("spawn", "--id=api", "--harness=codex")["error"]["code"] == "other_harness"

    result = bare_services.ok("spawn", "--id=api")
    worker = result["worker"]
    assert result["resumed"] and "never carries over" in result["warnings"][0]
    assert (worker["profile"], worker["permissionProfile"], worker["cwd"]) == (
        "claude-safe",
        "builder-restricted",
        str(source),
    )
    bare_services.end("api")
    assert bare_services.ok("spawn", "--id=api", "--fresh", cwd=other)["worker"]["cwd"] == str(other)


def test_a_resume_does_not_follow_a_link_that_has_replaced_its_folder(bare_services):
    folder = bare_services.repo / "src"
    folder.mkdir()
    bare_services.ok("spawn", "--id=api", "--harness=claude", cwd=folder)
    bare_services.end("api")
    folder.rmdir()
    folder.symlink_to(bare_services.write("documents/letter", "").parent)
    assert bare_services.fails("spawn", "--id=api")["error"]["code"] == "bad_workspace"


def test_a_read_only_worker_resumes_read_only(bare_services):
    bare_services.ok("spawn", "--id=api", "--harness=claude", "--permission-profile=review-readonly")
    bare_services.end("api")
    assert bare_services.ok("spawn", "--id=api")["worker"]["permissionProfile"] == "review-readonly"


def test_the_check_sets_the_exit_status_and_the_reply_is_still_printed(user, model):
    task = model.script(Shell("touch fixed"), Say("fixed it"))
    assert user.ok("run", "--harness=claude", task, "--check=test -e fixed")["check"]["exitCode"] == 0
    done = user.cli("run", "--harness=claude", task, "--check=echo 2 tests failed; exit 3")
    assert (done.returncode, done.stdout) == (1, "fixed it\n")
    assert "exit status 3" in done.stderr and "2 tests failed" in done.stderr
    failed = user.fails("run", "--harness=claude", model.script(Fail("server")), "--check=touch checked")
    assert failed["error"]["code"] == "server" and not (user.repo / "checked").exists()


def test_a_timeout_stops_the_worker(user, model):
    result = user.fails("run", "--timeout=2", "--harness=claude", model.script(Shell("sleep 600")), status=124)
    assert (result["error"]["code"], result["worker"]["state"], user.units()) == ("timeout", "stopped", [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, *only_in_full(signal.SIGTERM)])
def test_the_worker_stops_when_the_caller_of_run_goes(user, model, number):
    gate = Gate(user)
    running = user.start("run", "--id=api", "--harness=claude", model.script(gate.step))
    tool = gate.reached()
    running.send_signal(number)
    done = finish(running)
    if number == signal.SIGINT:
        assert (done.returncode, user.units()) == (130, [])
    eventually(lambda: user.status("api")["state"] == "stopped")
    assert is_gone(tool)


def test_on_a_terminal_run_shows_progress_and_no_escapes(user, model):
    hold = Hold(Say("done \x1b]0;title\x07"))
    controller, terminal = pty.openpty()
    task = model.script(Shell("echo working"), hold)
    running = user.start("run", "--harness=claude", task, stdout=terminal, stderr=terminal)
    os.close(terminal)
    screen = b""
    while b"tool Bash: echo working" not in screen:
        screen += os.read(controller, 4096)
    hold.release.set()
    while b"done" not in screen:
        screen += os.read(controller, 4096)
    assert running.wait() == 0 and b"\x1b" not in screen
    os.close(controller)


def test_a_run_names_the_question_that_its_worker_got_no_answer_to(tiny):
    result = tiny.ok("run", "shell agent_fleet intercom ask manager 'Which colour?' --timeout 0.1; echo guess")
    [warning] = result["warnings"]
    assert "may be a guess" in warning and warning.endswith("Which colour?")
