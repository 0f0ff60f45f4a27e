import pytest

from fleet.credentials import detection
from tests.support.apis import Say, Shell
from tests.support.settings import KEY
from tests.support.steps import Gate
from tests.support.user import systemctl


@pytest.mark.parametrize(
    ("name", "value", "hidden"),
    [
        ("API_KEY", "abc123def", {"abc123def"}),
        ("AWS_SECRET_ACCESS_KEY", "/a1+bcdefgh/ijk+l", {"/a1+bcdefgh/ijk+l"}),
        ("DATABASE_URL", "postgres://me:hunter2hunter@db/x", {"hunter2hunter"}),
        ("ANYTHING", "f00dfeedf00dfeed", {"f00dfeedf00dfeed"}),
        ("PGPASSWORD", "postgres", set()),
        ("NODE_ENV", "production-like", set()),
        ("MAX_THINKING_TOKENS", "100000000", set()),
        ("SSH_AUTH_SOCK", "/run/user/1000/agent", set()),
        ("GIT_AUTHOR_NAME", "Somebody Long-Named", set()),
        ("GIT_AUTHOR_EMAIL", "somebody@example.invalid", set()),
    ],
)
def test_which_values_are_secrets(name, value, hidden):
    assert detection.secrets_in_variables({name: value}, of_any_name=[name]) == hidden


def test_a_secret_that_a_worker_prints_or_is_sent_is_in_no_log_status_or_unit(user, model):
    given, stored, gate = "g1ven-with-a-flag", "st0red-in-settings", Gate(user)
    user.write(".claude/settings.json", {"env": {"SERVICE_TOKEN": stored}})
    # The long line puts a secret across the place where a tool's output is cut.
    printing = Shell(f"printf x%1990s; echo $ANTHROPIC_API_KEY; printf %4000s; echo $MINE $SERVICE_TOKEN {KEY}")
    task = model.script(printing, gate.step, Say(f"it is {given}"))
    unit = user.ok("spawn", "--id=w1", "--harness=claude", f"--env=MINE={given}", f"{task} {KEY}")["worker"]["unit"]
    gate.reached()
    assert all(secret in model.requests[-1].tool_output for secret in (KEY, given, stored))
    user.ok("send", "w1", f"{model.script(Say('done'))} use {given}")
    shown = [user.cli("status", "w1", "--json").stdout, systemctl("show", unit)]
    gate.open()
    user.ok("wait", "w1")
    shown.append(logs := user.cli("logs", "w1").stdout)
    assert "it is [redacted]" in logs and f"use {given}" in model.requests[-1].text
    assert not [secret for secret in (KEY[:7], given, stored) for text in shown if secret in text]
