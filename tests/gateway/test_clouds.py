"""The real harnesses call Bedrock and Vertex from a sandbox that has none of the user's cloud login."""

import json

import pytest

from tests.support.apis import INPUT_TOKENS, OUTPUT_TOKENS, Say, Shell
from tests.support.clouds import AWS_ID, AWS_SECRET, AWS_SESSION, NO_METADATA, REFRESH_TOKEN, Cloud
from tests.support.registries import Network, search_for
from tests.support.steps import REPORT

SEALED = "--permission-profile=builder-sealed"
HAIKU = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
HOSTS = (
    "bedrock-runtime.eu-west-1.amazonaws.com",
    "bedrock.eu-west-1.amazonaws.com",
    "bedrock-mantle.eu-west-1.api.aws",
    "us-east5-aiplatform.googleapis.com",
    "aiplatform.googleapis.com",
    "oauth2.googleapis.com",
)
AWS_KEYS = {"AWS_ACCESS_KEY_ID": AWS_ID, "AWS_SECRET_ACCESS_KEY": AWS_SECRET, "AWS_REGION": "eu-west-1"}
GCLOUD_LOGIN = ".config/gcloud/application_default_credentials.json"
GOOGLE_USER = {"type": "authorized_user", "client_id": "id", "client_secret": "s", "refresh_token": REFRESH_TOKEN}
NO_LOGIN = search_for(AWS_SECRET, AWS_SESSION, REFRESH_TOKEN, "ya29.access", "BEGIN PRIVATE KEY-----\\n")


@pytest.fixture
def cloud(user):
    """Return the two clouds under their real names, for a user who has no other provider."""
    user.env = {name: user.env[name] for name in ("HOME", "PATH", "LANG", "SHELL", "CLAUDE_CODE_MAX_RETRIES")}
    user.env |= NO_METADATA
    with Network() as network, Cloud(network, *HOSTS) as made:
        network.connect(user)
        yield made


def run(user, harness, task, *flags):
    result = user.ok("run", "--id=w1", f"--harness={harness}", task, *flags)
    assert not [warning for warning in result.get("warnings", []) if "read" in warning or "login" in warning]
    return result


def assert_metered(user, cloud):
    total = user.ok("usage")["totals"]
    assert not cloud.rejected and cloud.billed
    assert (total["inputTokens"], total["outputTokens"]) == tuple(
        len(cloud.billed) * each for each in (INPUT_TOKENS, OUTPUT_TOKENS)
    )
    return total


def test_claude_code_calls_bedrock_with_the_profile_in_the_user_s_hidden_files(user, cloud):
    cloud.aws_keys = {AWS_ID: (AWS_SECRET, AWS_SESSION)}
    keys = f"aws_access_key_id = {AWS_ID}\naws_secret_access_key = {AWS_SECRET}\naws_session_token = {AWS_SESSION}\n"
    user.write(".aws/credentials", f"[work]\n{keys}")
    user.write(".aws/config", "[profile work]\nregion = eu-west-1\n")
    user.write(".claude/settings.json", {"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "work"}})
    signed = 'curl -s --aws-sigv4 aws:amz:eu-west-1:bedrock -u "$AWS_ACCESS_KEY_ID:x" -d {}'
    other_call = f"{signed} https://bedrock.eu-west-1.amazonaws.com/model-invocation-job"
    task = cloud.script(Shell(f"{NO_LOGIN} && echo clean; {other_call}"), REPORT)
    reply = run(user, "claude", task, f"--model={HAIKU}")["reply"]
    assert reply.startswith("clean") and "does not admit POST /model-invocation-job" in reply
    assert_metered(user, cloud)
    [row] = [row for row in user.ok("usage", "--by=model")["rows"] if row["model"] == HAIKU]
    assert row["costUsd"] == pytest.approx((row["inputTokens"] + 5 * row["outputTokens"]) / 1e6)


@pytest.mark.full
def test_claude_code_calls_vertex_with_the_gcloud_login_and_a_rejected_token_is_renewed(user, cloud):
    user.write(GCLOUD_LOGIN, {**GOOGLE_USER, "quota_project_id": "pays"})
    user.env |= {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "us-east5", "ANTHROPIC_VERTEX_PROJECT_ID": "mine"}
    task = cloud.script(Shell(f"{NO_LOGIN} && echo clean"), REPORT)
    assert run(user, "claude", task, SEALED, "--model=claude-sonnet-4-5@20250929")["reply"].startswith("clean")
    assert assert_metered(user, cloud)["costUsd"] > 0
    assert all("/projects/mine/" in path and sent["x-goog-user-project"] == "pays" for *_, path, sent in cloud.admitted)

    user.ok("spawn", "--id=w2", "--harness=claude", cloud.script(Say("first")))
    user.ok("wait", "w2")
    cloud.bearer_tokens.clear()
    assert user.ok("ask", "w2", cloud.script(Say("second")))["reply"] == "second" and cloud.rejected


@pytest.mark.full
@pytest.mark.parametrize("harness", ["pi", "opencode"])
@pytest.mark.parametrize("login", ["keys", "api-key"])
def test_other_harnesses_call_bedrock_s_converse_api(user, cloud, harness, login):
    cloud.bearer_tokens.add("bedrock-api-key-0123456789")
    user.env |= AWS_KEYS | ({"AWS_BEARER_TOKEN_BEDROCK": "bedrock-api-key-0123456789"} if login == "api-key" else {})
    check = f"{NO_LOGIN} && {search_for('bedrock-api-key-0123456789')}"
    result = run(user, harness, "hello", SEALED, f"--model=amazon-bedrock/{HAIKU}", "--check", check)
    assert result["reply"] == "said by Bedrock" and assert_metered(user, cloud)["costUsd"] > 0
    assert {sent["authorization"][:4] for *_, sent in cloud.admitted} == {"AWS4" if login == "keys" else "Bear"}


@pytest.mark.full
@pytest.mark.parametrize(
    ("harness", "model_id"),
    [
        ("pi", "google-vertex/gemini-2.5-pro"),
        ("opencode", "google-vertex/gemini-4-argon"),
        ("opencode", "google-vertex-anthropic/claude-opus-4-5@20251101"),
    ],
)
def test_other_harnesses_call_vertex_with_a_service_account(user, cloud, harness, model_id):
    key_file = user.write("keys/robot.json", cloud.service_account())
    user.env |= {"GOOGLE_APPLICATION_CREDENTIALS": str(key_file), "GOOGLE_CLOUD_LOCATION": "us-east5"}
    task, check = cloud.script(Say("said by Vertex")), f"{NO_LOGIN} && ! cat {key_file}"
    assert run(user, harness, task, SEALED, f"--model={model_id}", "--check", check)["reply"] == "said by Vertex"
    assert_metered(user, cloud)
    assert all("/projects/of-the-key/" in path for *_, path, _ in cloud.admitted)


@pytest.mark.full
def test_codex_calls_bedrock_with_the_profile_in_its_config(user, cloud):
    user.write(".aws/credentials", f"[work]\naws_access_key_id = {AWS_ID}\naws_secret_access_key = {AWS_SECRET}\n")
    table = '[model_providers.amazon-bedrock.aws]\nprofile = "work"\nregion = "eu-west-1"\n'
    user.write(".codex/config.toml", f'model_provider = "amazon-bedrock"\n{table}')
    assert run(user, "codex", cloud.script(Say("signed")), SEALED, "--check", NO_LOGIN)["reply"] == "signed"
    assert_metered(user, cloud)


@pytest.mark.full
def test_an_export_command_is_run_again_when_its_keys_are_rejected_at_the_user_s_own_url(user, cloud):
    with Cloud() as own:
        own.aws_keys = {AWS_ID: (AWS_SECRET, AWS_SESSION)}
        keys = {"AccessKeyId": AWS_ID, "SecretAccessKey": AWS_SECRET}
        lines = [json.dumps({"Credentials": {**keys, "SessionToken": each}}) for each in ("expired-1234", AWS_SESSION)]
        user.write("logins", "\n".join(lines))
        env = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": own.url}
        user.write(".claude/settings.json", {"env": env, "awsCredentialExport": "head -1 logins; sed -i '$!d' logins"})
        assert run(user, "claude", own.script(Say("signed")), f"--model={HAIKU}")["reply"] == "signed"
        assert own.rejected and not cloud.admitted


@pytest.mark.full
@pytest.mark.parametrize(("env", "said"), [({}, "aws sso login"), ({"AWS_SESSION_TOKEN": AWS_SESSION}, "[redacted]")])
def test_a_missing_or_wrong_aws_login_fails_the_turn_and_gives_no_secret_away(user, cloud, env, said):
    user.env |= {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", **(AWS_KEYS | env if env else {})}
    done = user.cli("run", "--harness=claude", "hello", f"--model={HAIKU}")
    assert done.returncode and said in done.stdout + done.stderr, done
