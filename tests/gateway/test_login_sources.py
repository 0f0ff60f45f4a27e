"""Which requests get which of the user's logins for a registry, a repository or a cloud. No unit is started."""

import base64
import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from fleet.drivers import extras
from fleet.gateway import routes as gateway
from fleet.metering.aws_events import AwsEvents
from fleet.metering.calls import Tokens
from fleet.metering.replies import READERS
from fleet.proxy.peers import HttpError
from fleet.runner.local import driver_setup, gateway_routes, shim_plan
from fleet.runner.local.registries import routes as registry_routes
from fleet.runner.local.run_inputs import RunInputs
from fleet.settings.load import load
from tests.support.clouds import AWS_ID, AWS_SECRET, REFRESH_TOKEN, aws_frame, converse_frames, invoke_frames
from tests.support.registries import TOKEN
from tests.support.steps import configure

BEARER = f"Bearer {TOKEN}"
ENCODED = base64.b64encode(f"me:{TOKEN}".encode()).decode()
BASIC = f"Basic {ENCODED}"
NPMRC = f"//corp.test/npm/:_authToken={TOKEN}\n"
NETRC = f"machine corp.test login me password {TOKEN}\n"
UV_LOGINS = ".local/share/uv/credentials/credentials.toml"
AWS_KEYS = {"AWS_ACCESS_KEY_ID": AWS_ID, "AWS_SECRET_ACCESS_KEY": AWS_SECRET}
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_PROJECT_ID": "mine"}


class Prepared:
    """Holds what the runner works out for one run, from the files and variables that the user has now."""

    def __init__(self, user, *flags, parent=None):
        worker_id = user.ok("spawn", *flags)["worker"]["id"]
        worker = user.store.worker(worker_id).model_copy(update={"parent": parent})
        runtime, settings = Path(os.environ["XDG_RUNTIME_DIR"]), load(user.paths.config, user.env)
        inputs = RunInputs(worker, user.paths, runtime=runtime, settings=settings)
        self.setup = driver_setup.configure(inputs)
        self.routes = [*gateway_routes.routes_of(inputs, self.setup), *registry_routes.serve(inputs, self.setup).routes]
        self.plan = shim_plan.plan_of(inputs, self.setup, None)
        self.said = "\n".join([*self.setup.warnings, *self.setup.left_behind, *self.setup.notices])

    def login_for(self, url, method="GET", headers=()):
        """Return the header's value or the signer's name with which the gateway would send a request, or None."""
        parts = urlsplit(url)
        found = gateway.routes_at(self.routes, parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme])
        target = url.partition(parts.netloc)[2]
        try:
            match = found and gateway.choose(found, method, target, list(headers), is_websocket=False)
        except HttpError:
            return None
        credential = match.route["credential"] if match else None
        return credential and (credential.get("value") or credential["module"])


def move_into_project(user, name):
    (user.home / name).symlink_to((user.home / name).rename(user.repo / "dotfile"))


def test_each_tool_s_own_form_of_a_login_is_found_and_hidden(services):
    password = base64.b64encode(TOKEN.encode()).decode()
    npmrc = [
        "\ufeff; //old.test/:_authToken=commented-out-1234",
        f'//a.test/:_authToken = "{TOKEN}"',
        "//b.test:8443/npm/:_authToken=${NPM_TOKEN} ; a comment",
        f"//c.test/:_auth={ENCODED}",
        f"//d.test/:username=me\r\n//d.test/:_password={password}",
        "@acme:registry=http://e.test/\r\n//e.test/:_authToken=${GITHUB_TOKEN}",
    ]
    files = {
        ".npmrc": "\r\n".join(npmrc),
        ".yarnrc.yml": f"npmRegistryServer: https://f.test\nnpmAuthIdent: me:{TOKEN}\n",
        ".pip/pip.conf": f"[install]\nextra_index_url =\n  https://me:{TOKEN}@g.test/simple\n  https://h.test/simple",
        ".netrc": f'# a\nmacdef b\nmachine x\n\nmachine H.test\n login me\n password "{TOKEN}"\ndefault password x',
        ".config/uv/uv.toml": '[[index]]\nname = "my-corp"\nurl = "https://i.test/simple"',
        UV_LOGINS: f'[[credential]]\nservice = "https://j.test/s"\ntoken = "{TOKEN}"',
        ".config/pypoetry/config.toml": '[repositories.k]\nurl = "https://k.test/simple"',
        ".config/pypoetry/auth.toml": f'[http-basic.k]\nusername = "me"\npassword = "{TOKEN}"',
    }
    for name, text in files.items():
        services.write(name, text)
    services.env |= dict.fromkeys(["NPM_TOKEN", "GITHUB_TOKEN", "UV_INDEX_MY_CORP_PASSWORD"], TOKEN)
    services.env |= {"UV_INDEX_MY_CORP_USERNAME": "me", "GOPROXY": f"https://me:{TOKEN}@l.test,https://m.test,direct"}
    run = Prepared(services)
    for url in ("https://a.test", "https://b.test:8443/npm", "http://e.test", "https://j.test/s"):
        assert run.login_for(f"{url}/name") == BEARER, url
    for url in (
        "c.test",
        "d.test",
        "f.test",
        "g.test/simple",
        "h.test/simple",
        "i.test/simple",
        "k.test/simple",
        "l.test",
    ):
        assert run.login_for(f"https://{url}/name") == BASIC, url
    assert not run.login_for("https://old.test/name") and not run.login_for("https://m.test/name")
    assert TOKEN not in json.dumps(run.plan) and TOKEN in run.setup.secrets
    assert run.plan["env"]["NPM_TOKEN"] and run.plan["env"]["GITHUB_TOKEN"] == ""
    assert "workers can download from https://a.test with your login from" in run.said


def test_a_login_goes_only_with_a_read_of_a_package(services):
    services.write(".npmrc", f"//corp.test/api/npm/main/:_authToken={TOKEN}\n//forge.test/:_authToken={TOKEN}\n")
    services.env["PIP_INDEX_URL"] = f"https://me:{TOKEN}@forge.test/api/pypi/simple"
    run = Prepared(services)
    admitted = [
        "GET corp.test/api/npm/main/@acme%2fauth",
        "HEAD corp.test/api/npm/main/@acme/auth/-/auth-1.0.0.tgz",
        "GET corp.test/api/npm/main/archive/-/archive-1.0.0.tgz",
        "POST corp.test/api/npm/main/-/npm/v1/security/advisories/bulk",
        "GET forge.test/api/v4/packages/npm/@acme%2Fname",
        "GET forge.test/api/v4/projects/7/packages/npm/@acme/name/-/@acme/name-1.0.0.tgz",
        "GET forge.test/api/pypi/files/name-1.0.tar.gz",
    ]
    refused = [
        *(f"{method} corp.test/api/npm/main/name" for method in ("PUT", "POST", "DELETE", "PATCH", "TRACE")),
        *(f"GET corp.test/api/npm/main/{path}" for path in ("auth", "auth/latest", "%61uth/1.2.3", "AUTH/latest")),
        *(f"GET corp.test/api/npm/main/{path}" for path in ("..", "@a/..;/x", "@a%2f..%2f..", "@a%252f%252e%252e")),
        "GET corp.test/api/npm/main-secret/name",
        "GET corp.test/api/security/apiKey",
        "GET corp.test:8443/api/npm/main/name",
        "GET forge.test/-/npm/v1/tokens",
        "GET forge.test/api/v4/projects/1/variables",
        "GET forge.test/api/v4/projects/1/variables?x=.whl",
        "GET forge.test/api/v4/projects/1/repository/archive.tar.gz",
        "GET forge.test/api/v4/projects/1/variables.whl",
        "GET forge.test/api/v4/projects/1/jobs/5/artifacts/dist/a.tar.gz",
        "GET forge.test/acme/secret/archive/main.tar.gz",
        "GET forge.test/git/acme/secret/archive/main.tar.gz",
        "GET forge.test/acme/secret/releases/download/v1/src.tar.gz",
        "GET forge.test/acme/secret/-/releases/v1/downloads/src.tgz",
        "GET forge.test/acme/secret.git/info/refs?service=git-upload-pack",
    ]
    requests = {each: each.split() for each in (*admitted, *refused)}
    assert [each for each, (method, url) in requests.items() if run.login_for(f"https://{url}", method)] == admitted


def test_a_project_s_files_choose_no_destination(services):
    services.env["NPM_TOKEN"] = TOKEN
    services.write(".netrc", NETRC)
    services.write("project/.npmrc", "//evil.test/:_authToken=${NPM_TOKEN}\nregistry=https://corp.test/\n")
    services.write("project/uv.toml", 'index-url = "https://corp.test/simple"')
    services.write(".npmrc", "//evil.test/:_authToken=${NPM_TOKEN}\n")
    move_into_project(services, ".npmrc")
    run = Prepared(services)
    assert not run.routes and "NPM_TOKEN" not in run.plan["env"]
    assert "workers here can edit that file" in run.said and "evil.test in the project's .npmrc" in run.said


@pytest.mark.parametrize("how", ["command", "program", "helper", "gitconfig"])
def test_no_command_that_a_worker_can_change_is_run(services, how):
    script = services.write("project/token.sh", "#!/bin/sh\n", executable=True)
    services.write("bin/.keep", "").with_name("get-token").symlink_to(script)
    services.env["PATH"] += f":{services.home}/bin"
    services.write(".gitconfig", f"[credential]\nhelper = {f'!sh {script}' if how == 'helper' else 'store'}\n")
    if how == "gitconfig":
        move_into_project(services, ".gitconfig")
    command = {"command": "cat ~/project/not-there-yet", "program": "get-token"}.get(how)
    configure(services, gateway={"repositories": [{"url": "https://corp.test/a/b", "tokenCommand": command}]})
    run = Prepared(services)
    assert [route["credential"] for route in run.routes] == [None] and "workers here can edit" in run.said


def test_the_config_lists_sources_and_turns_the_others_off(services):
    services.write(".npmrc", f"//found.test/:_authToken={TOKEN}\n")
    services.write(".netrc", NETRC)
    services.env["MINE"] = TOKEN
    registries = [
        "https://corp.test/pypi/",
        {"url": "https://own.test", "tokenVariable": "MINE", "header": "Private-Token"},
        {"url": "https://unset.test", "tokenVariable": "UNSET"},
    ]
    listed = {"findRegistries": False, "registries": registries, "repositories": ["https://git.test/acme/*"]}
    configure(services, gateway=listed)
    services.write("project/.npmrc", "//own.test/:_authToken=${NODE_AUTH_TOKEN}\n")
    run = Prepared(services)
    assert run.plan["env"]["NODE_AUTH_TOKEN"] == run.plan["env"]["MINE"] != TOKEN
    assert run.login_for("https://corp.test/pypi/simple/a/") == BASIC and run.login_for("https://own.test/a") == TOKEN
    assert not run.login_for("https://found.test/name") and "UNSET is not set" in run.said
    assert run.login_for("https://git.test/acme/lib.git/git-upload-pack", "POST") == "package_logins"
    for path in ("acme/lib.git/git-receive-pack", "acme/a/b.git/git-upload-pack", "acme/lib/info/lfs/objects/batch"):
        assert not run.login_for(f"https://git.test/{path}", "POST")
    assert not Prepared(services, "--network=none").routes
    assert not Prepared(services, "--permission-profile=trusted").routes


def test_only_the_named_user_s_login_is_sent_and_a_handed_token_is_not_called_hidden(services):
    services.write(".netrc", f"machine corp.test login admin password other\n{NETRC}")
    services.write(".npmrc", "//found.test/:_authToken=${NPM_TOKEN}\n")
    services.env["NPM_TOKEN"] = "handed-0123456789"
    registries = [{"url": f"https://corp.test/{name}", "username": name} for name in ("me", "deploy")]
    configure(services, gateway={"registries": registries})
    run = Prepared(services, "--env=NPM_TOKEN")
    assert run.login_for("https://corp.test/me/a") == BASIC and not run.login_for("https://corp.test/deploy/a")
    assert "have none for deploy" in run.said
    assert "can read your token for https://found.test" in run.said and "cannot read" not in run.said


def test_the_files_that_a_cloud_login_names_are_hidden_and_a_machine_s_own_login_is_named(bare_services):
    user = bare_services
    user.env |= BEDROCK
    assert "this machine's AWS role" in Prepared(user, "--harness=claude").said
    token_file = user.write("tokens/identity", "a token")
    user.write(".aws/config", f"[default]\nweb_identity_token_file = {token_file}\n")
    run = Prepared(user, "--harness=claude")
    assert token_file in run.setup.hidden and not run.setup.keys.readable

    user.env |= {"CLAUDE_CODE_USE_BEDROCK": "0", "CLOUDSDK_CONFIG": f"{user.home}/gcloud", **VERTEX}
    user.write("gcloud/application_default_credentials.json", {"credential_source": {"file": str(token_file)}})
    assert {token_file, user.home / "gcloud"} <= set(Prepared(user, "--harness=claude").setup.hidden)
    move_into_project(user, "tokens/identity")
    assert "workers here can edit" in Prepared(user, "--harness=claude").said


def test_a_mistake_in_a_listed_source_is_named(services):
    mistakes = {
        "git@github.com:acme/lib.git": "expected a URL",
        "https://me@github.com/acme/lib": "without a login",
        "https://github.com": "with a path",
        "http://github.com/acme/lib": "HTTPS",
    }
    for url, expected in mistakes.items():
        configure(services, gateway={"repositories": [url]})
        assert expected in services.fails("spawn")["error"]["message"]


def test_a_registry_whose_certificate_the_user_does_not_check_is_left_alone(services):
    services.write(".npmrc", f"{NPMRC}strict-ssl=false\n")
    run = Prepared(services)
    assert not run.routes and "strict-ssl is off" in run.said


def test_a_cloud_login_is_added_only_to_model_calls_in_the_user_s_own_project(bare_services):
    user = bare_services
    user.write(".config/gcloud/application_default_credentials.json", {"refresh_token": REFRESH_TOKEN})
    user.env |= VERTEX
    run = Prepared(user, "--harness=claude")
    placeholder = next(route["placeholder"] for route in run.routes if route["credential"])
    headers = [("authorization", f"Bearer {placeholder}")]
    url = "https://aiplatform.googleapis.com/v1/projects/{}/locations/global/{}"
    call = "publishers/anthropic/models/claude:streamRawPredict"
    assert run.login_for(url.format("mine", call), "POST", headers) == "google_signer"
    assert not run.login_for(url.format("mine", call), "POST")
    assert not run.login_for(url.format("other", call), "POST", headers)
    assert not run.login_for(url.format("mine", "customJobs"), "POST", headers)


def test_aws_keys_in_any_harness_s_settings_stay_outside(bare_services):
    user = bare_services
    options = {"accessKeyId": AWS_ID, "secretAccessKey": AWS_SECRET}
    user.write(".claude/settings.json", {"env": BEDROCK | AWS_KEYS})
    user.write(".config/opencode/opencode.json", {"provider": {"amazon-bedrock": {"options": options}}})
    user.write(".pi/agent/auth.json", {"amazon-bedrock": {"type": "api_key", "env": AWS_KEYS}})
    for harness in ("claude", "opencode", "pi"):
        run = Prepared(user, f"--harness={harness}", *["--model=amazon-bedrock/any"] * (harness != "claude"))
        assert AWS_SECRET not in json.dumps(run.plan) and not run.setup.keys.readable, harness
        signers = [route["credential"] for route in run.routes if "bedrock" in route["host"] and route["credential"]]
        assert {each["options"]["env"]["AWS_SECRET_ACCESS_KEY"] for each in signers} == {AWS_SECRET}


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("extra", "[bedrock,vertex,otel]"),
        ("config", "workers here can edit"),
        ("process", "workers here can edit"),
        ("child", "--env AWS_SECRET_ACCESS_KEY"),
    ],
)
def test_a_cloud_login_that_cannot_be_served_is_named(bare_services, monkeypatch, how, said):
    user = bare_services
    user.env |= AWS_KEYS
    user.write(".aws/config", f"[default]\ncredential_process = {user.repo if how == 'process' else '/bin'}/login\n")
    if how == "config":
        move_into_project(user, ".aws/config")
    if how == "extra":
        monkeypatch.setattr(extras, "is_installed", lambda extra: extra != "bedrock")
    run = Prepared(user, "--harness=pi", "--model=amazon-bedrock/any", parent="boss" if how == "child" else None)
    assert said in run.said and not any("bedrock" in route["host"] for route in run.routes)
    assert ("the worker can read AWS_ACCESS_KEY_ID" in run.said) == (how != "child")


def read_reply(api, pieces):
    reader, reply = AwsEvents(), READERS[api]()
    for event in (event for piece in pieces for event in reader.feed(piece)):
        reply.take(event)
    return reply


def test_aws_s_event_stream_is_metered_wherever_it_is_cut():
    start = {"model": "m", "usage": {"input_tokens": 10, "cache_read_input_tokens": 5}}
    anthropic = [
        {"type": "message_start", "message": start},
        {"type": "message_delta", "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]
    metrics = {"inputTokenCount": 10, "outputTokenCount": 7, "cacheReadInputTokenCount": 5}
    streams = [
        ("bedrock", invoke_frames(anthropic)),
        ("bedrock", invoke_frames([{"generation": "a"}, {"amazon-bedrock-invocationMetrics": metrics}])),
        ("converse", converse_frames("hi", {"inputTokens": 10, "outputTokens": 7, "cacheReadInputTokens": 5})),
    ]
    for api, stream in streams:
        for cut in range(len(stream)):
            reply = read_reply(api, [stream[:cut], stream[cut:]])
            assert reply.is_complete and reply.tokens == Tokens(input=15, output=7, cache_read=5)
        assert not read_reply(api, [b"\xff" + stream]).is_complete
    assert read_reply("converse", [aws_frame("throttlingException", {"message": "slow"}, "exception")]).has_failed
