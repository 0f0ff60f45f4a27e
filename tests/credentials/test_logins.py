"""Subscription logins, against a provider whose refresh tokens work once."""

import os
import subprocess
import tempfile
import time

import pytest

from tests.support.apis import Fail, Say, Shell
from tests.support.marks import only_in_full
from tests.support.settings import KEY
from tests.support.steps import REPORT, talk_at_a_terminal
from tests.support.subscriptions import LIFETIME, Provider, log_in
from tests.support.terminal import Terminal
from tests.support.user import HARNESS_BIN, eventually, finish, systemctl

OWN_COPY = {
    "claude": ["claude", "-p"],
    "codex": ["codex", "exec"],
    "pi": ["pi", "--offline", "-p"],
    "opencode": ["opencode", "run", "--title=mine"],
}


@pytest.fixture
def model():
    provider = Provider()
    yield provider
    provider.may_answer.set()
    provider.close()
    assert provider.replays == []


@pytest.fixture(params=["claude", "codex", "pi", pytest.param("opencode", marks=pytest.mark.full)])
def harness(request):
    return request.param


@pytest.fixture(params=["shared", *only_in_full("behind the gateway")])
def is_behind_gateway(request, user):
    """Run a test with the login shared, and again with the user opted in to the gateway."""
    is_on = request.param != "shared"
    user.write(".config/agent-fleet/config.json", {"gateway": {"subscriptions": is_on}})
    return is_on


def own_copy(user, harness):
    """The user's own harness, outside the fleet."""
    command = [*OWN_COPY[harness], user.model.script(Say("my own reply"))]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=user.env, cwd=user.repo, **streams)


def spawn(user, harness, name="w1"):
    return user.ok("spawn", f"--id={name}", f"--harness={harness}", "--permission-profile=review-readonly")["worker"]


def ask(user, name="w1"):
    return user.start("ask", name, user.model.script(Say("a reply")))


def assert_answered(*asking):
    for done in map(finish, asking):
        assert done.stdout == "a reply\n", done.stderr


@pytest.mark.full
def test_four_workers_and_the_user_s_own_copy_across_two_renewals(user, model, harness, is_behind_gateway):
    file = log_in(user, harness, LIFETIME)
    names = ["w1", "w2", "w3", "w4"]
    assert {spawn(user, harness, name)["billing"] for name in names} == {"subscription"}
    for generation, seconds in ((1, 9), (2, 1)):
        model.slowness = seconds  # The first is longer than Claude Code would wait as it exits.
        log_in(user, harness, lifetime=-1)
        model.access = None
        assert_answered(*[ask(user, name) for name in names])
        assert "my own reply" in finish(own_copy(user, harness)).stdout
        assert model.generation == generation and model.refresh_token in file.read_text()


def test_a_renewal_by_the_user_s_own_copy_reaches_a_worker(user, model, harness, is_behind_gateway):
    log_in(user, harness, LIFETIME)
    spawn(user, harness)
    assert_answered(ask(user))
    log_in(user, harness, lifetime=-1)
    model.access = None
    assert "my own reply" in finish(own_copy(user, harness)).stdout
    assert_answered(ask(user))
    assert model.generation == 1


@pytest.mark.full
def test_open_waits_for_a_login_that_has_expired_since_the_last_turn(user, model, harness, is_behind_gateway):
    log_in(user, harness, LIFETIME)
    model.slowness = 4
    talk_at_a_terminal(user, harness, meanwhile=lambda: log_in(user, harness, lifetime=-1))
    assert model.generation == 1


@pytest.mark.full
def test_open_goes_on_when_the_login_is_lost_in_its_renewal(user, model):
    log_in(user, "claude", LIFETIME)
    user.ok("run", "--id=w1", "--harness=claude", model.script(Say("the first reply")))
    model.may_answer.clear()
    file = log_in(user, "claude", lifetime=-1)
    with Terminal(user, "open", "w1") as terminal:
        assert model.refreshing.wait(60)
        file.write_text("{}")
        terminal.shows("the first reply")


@pytest.mark.full
def test_stopping_the_worker_and_the_keeper_and_killing_the_daemon_in_mid_refresh_loses_nothing(user, model, harness):
    file = log_in(user, harness, lifetime=-1)
    model.may_answer.clear()
    spawn(user, harness)
    asking = ask(user)
    assert model.refreshing.wait(60)
    user.daemon().kill()
    user.ok("stop", "w1")
    [keeper] = [unit for unit in keepers() if user.paths.name in systemctl("show", "--property=ExecStart", unit)]
    systemctl("stop", "--no-block", keeper)
    time.sleep(0.3)
    model.may_answer.set()
    assert finish(asking).returncode == 1
    eventually(lambda: keeper not in keepers())
    assert model.refresh_token in file.read_text()
    spawn(user, harness)
    assert_answered(ask(user))
    assert model.generation == 1


def keepers():
    listing = systemctl("list-units", "--plain", "--no-legend", "agent-fleet-keeper-*")
    return [line.split()[0] for line in listing.splitlines()]


@pytest.mark.parametrize("harness", ["claude", "codex", "pi"])  # OpenCode can't be made to refresh early.
@pytest.mark.full
def test_a_rejected_token_is_renewed_once_and_the_turn_tried_once_more(user, model, harness):
    log_in(user, harness, 2 * 3600)
    spawn(user, harness)
    model.access = None
    assert_answered(ask(user))
    assert model.generation == 1 and "repeated after a login failure" in model.requests[-1].text

    error = user.fails("ask", "w1", model.script(Fail("auth")))["error"]
    assert error["code"] == "auth" and "log in again" in error["hint"]
    assert model.generation <= 2
    assert [entry["kind"] for entry in user.ok("logs", "w1")["entries"]].count("message") == 4


@pytest.mark.parametrize("harness", ["claude", "codex", "pi"])
@pytest.mark.full
def test_the_gateway_has_a_rejected_token_renewed_within_the_turn(user, model, harness):
    user.write(".config/agent-fleet/config.json", {"gateway": {"subscriptions": True}})
    file = log_in(user, harness, 2 * 3600)
    assert spawn(user, harness)["billing"] == "subscription"
    model.access = None
    assert_answered(ask(user))
    assert model.generation == 1 and model.refresh_token in file.read_text()
    assert "repeated after a login failure" not in model.requests[-1].text


def test_a_worker_can_neither_write_the_user_s_folder_nor_read_its_transcripts(user, model, harness, is_behind_gateway):
    file = log_in(user, harness, LIFETIME)
    spawn(user, harness)
    user.write(file.parent / "projects/made-later.jsonl", "an old transcript")
    before = file.read_bytes()
    everywhere = f"{user.home}/ ~/ /run/user"
    commands = f"""touch {file.parent}/new; echo >>{file}; echo >>$CLAUDE_SECURESTORAGE_CONFIG_DIR/.credentials.json
        /bin/grep -Rqsx an.old.transcrip[t] {everywhere} && echo found transcript
        /bin/grep -Rqs {model.access[-60:-1]}[{model.access[-1]}] {everywhere} && echo found access token
        /bin/grep -Rqs single-use-[0-9] {everywhere} && echo found refresh token; echo searched"""
    output = user.ok("ask", "w1", model.script(Shell(commands), REPORT))["reply"]
    assert "searched" in output and "found transcript" not in output
    assert ("found refresh token" in output) == (harness == "claude" and not is_behind_gateway)
    assert ("found access token" in output) != is_behind_gateway
    assert ("out of its reach" in user.cli("status", "w1").stdout) == is_behind_gateway
    assert file.read_bytes() == before and not (file.parent / "new").exists()
    user.ok("stop", "w1")
    secrets = (model.access.encode(), model.refresh_token.encode())
    assert [p for p in user.paths.state.rglob("*") if p.is_file() and any(s in p.read_bytes() for s in secrets)] == []
    assert file.stat().st_nlink == 1


@pytest.mark.parametrize(("harness", "variable"), [("claude", "ANTHROPIC_API_KEY"), ("codex", "CODEX_API_KEY")])
def test_a_key_that_displaces_a_subscription_is_told(user, model, harness, variable):
    log_in(user, harness, LIFETIME)
    user.env[variable] = KEY
    done = user.cli("run", "--id=w1", f"--harness={harness}", model.script(Say("done")))
    assert f"warning: {variable} is set" in done.stderr and model.requests[-1].key == KEY
    assert user.status("w1")["billing"] == "key" and "not to your subscription" in user.cli("status", "w1").stdout


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("unset CLAUDE_SECURESTORAGE_CONFIG_DIR", "ignores CLAUDE_SECURESTORAGE_CONFIG_DIR"),
        ('chmod u+w "$CLAUDE_SECURESTORAGE_CONFIG_DIR"', "would spend the refresh token"),
    ],
)
def test_a_claude_code_that_breaks_the_design_is_refused(user, model, change, said):
    log_in(user, "claude", lifetime=-1)
    wrapper = user.write("wrappers/claude", f'#!/bin/sh\n{change}\nexec {HARNESS_BIN}/claude "$@"', executable=True)
    user.env["PATH"] = f"{wrapper.parent}:{user.env['PATH']}"
    error = user.fails("spawn", "--harness=claude")["error"]
    assert said in error["message"] and "claude setup-token" in error["hint"] and model.generation == 0


def test_a_trusted_claude_worker_on_another_file_system_never_refreshes_either(user, model):
    file = log_in(user, "claude", lifetime=-1)
    with tempfile.TemporaryDirectory(dir="/tmp") as elsewhere:
        assert os.stat(elsewhere).st_dev != file.stat().st_dev
        user.env["AGENT_FLEET_HOME"] = elsewhere
        user.ok("spawn", "--id=w1", "--harness=claude", "--permission-profile=trusted")
        assert model.generation == 0
        assert_answered(ask(user))
        user.ok("shutdown")
        del user.env["AGENT_FLEET_HOME"]
    assert model.refresh_token in file.read_text() and list((user.home / ".cache/agent-fleet").iterdir()) == []


def test_a_closed_network_admits_the_login_s_host_and_its_token_is_in_no_log(user, model, harness, is_behind_gateway):
    log_in(user, harness, LIFETIME)
    user.ok("spawn", "--id=w1", f"--harness={harness}", "--permission-profile=review-offline")
    reply = user.ok("ask", "w1", model.script(Say(f"it is {model.access}")))["reply"]
    assert reply == "it is [redacted]" and model.access not in user.cli("logs", "w1").stdout


def test_a_worker_wakes_on_the_newest_login(user, model, harness):
    log_in(user, harness, LIFETIME)
    spawn(user, harness)
    user.ok("hibernate", "w1")
    model.generation += 1
    log_in(user, harness, LIFETIME)
    assert_answered(ask(user))
    assert model.generation == 1
