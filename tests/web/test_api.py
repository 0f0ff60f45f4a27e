"""The HTTP API, its description, and what it refuses."""

import base64
import json

import pytest
from openapi_spec_validator import validate

from fleet.manifest import public_commands
from fleet.mcp.schemas import command_tool
from fleet.web import openapi
from fleet.web.responses import MAX_BODY_BYTES
from tests.support.web import WebServer


def events_of(stream):
    """Yield the id and the data of each server-sent event."""
    fields = {}
    for line in stream:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name:
            fields[name] = value
        elif "data" in fields:
            yield int(fields.pop("id")), json.loads(fields.pop("data"))


def test_the_description_has_each_command_of_the_registry_with_the_arguments_of_its_tool():
    description = openapi.description()
    validate(description)
    for_agents = [each for each in public_commands().values() if each.served in ("default", "all")]
    for command in for_agents:
        operation = description["paths"][f"/api/v1/{command.name.replace(' ', '/')}"]["post"]
        assert operation["requestBody"]["content"]["application/json"]["schema"] == command_tool(command)["inputSchema"]
    others = set(description["paths"]) - {f"/api/v1/{each.name.replace(' ', '/')}" for each in for_agents}
    assert others == {"/api/v1/land", "/api/v1/choices/answer", "/api/v1/workers/{id}/events"}


def test_a_program_runs_a_worker_and_follows_its_events(tiny, server):
    token = server.token("ci")
    assert token not in "".join(path.read_text() + path.name for path in tiny.paths.state.glob("web/*/*"))
    assert json.load(server.open("GET", "/api/v1/openapi.json", token)) == openapi.description()
    assert server.ok(token, "inbox", timeout=1)["warnings"] == ["--timeout has no effect without --wait"]
    upload = "notes.txt/base64," + base64.b64encode(b"from the API").decode()
    server.ok(token, "spawn", id="one", permissionProfile="review-readonly")
    read = "shell cat $(find $AGENT_FLEET_ARTIFACTS/attachments -name notes.txt)"
    server.ok(token, "ask", id="one", text="hello", attach=[upload])
    assert server.ok(token, "ask", id="one", text=read)["reply"] == "from the API"
    assert server.ok(token, "status", id="one")["worker"].keys() == tiny.status("one").keys()

    other = tiny.make_repo("other")
    server.ok(token, f"task/create?project={other}", title="There")
    assert [task["title"] for task in tiny.ok("task", "list", cwd=other)["tasks"]] == ["There"]
    assert server.ok(token, "task/list")["tasks"] == []

    logged = [event["seq"] for event in tiny.ok("events", "--since=0")["events"]]
    stream = server.open("GET", "/api/v1/events?since=0", token, Last_Event_ID=str(logged[1]))
    events = events_of(stream)
    assert [next(events)[0] for _ in logged[2:]] == logged[2:]
    tiny.daemon().kill()
    server.ok(token, "stop", id="one")
    assert next(events)[0] == logged[-1] + 1
    tiny.ok("web", "token", "revoke", "ci")
    stream.read()  # This returns once the server has ended the stream.
    assert server.call(token, "list")[0] == 401


def test_a_request_needs_a_secret_and_our_own_host_and_origin(tiny, server):
    token = server.token("ci")
    routes = [("POST", f"/api/v1/{path}") for path in openapi.SERVED]
    routes += [("GET", path) for path in ("/", "/api/v1/events", "/ui/changes", "/ui/part/overview/body", "/nowhere")]
    routes += [("GET", "/api/v1/openapi.json"), ("GET", "/ui/artifact"), ("POST", "/ui/act/list")]
    assert {server.open(method, path).status for method, path in routes} == {401}
    assert server.open("GET", "/static/../templates/shell.html").status == 404
    for headers in ({"Host": f"elsewhere.test:{server.port}"}, {"Origin": "http://127.0.0.1:3000"}, {"Origin": "null"}):
        assert server.open("POST", "/api/v1/list", token, **headers).status == 403
    response = server.open("POST", "/api/v1/list", token, Origin=server.url)
    assert response.status == 200 and "default-src 'none'" in response.headers["Content-Security-Policy"]

    link = {"link": server.login_url.partition("#login=")[2]}
    assert server.open("POST", "/ui/login", body=link, Host=f"localhost:{server.port}").status == 403
    login = server.open("POST", "/ui/login", body=link)
    assert "Set-Cookie" not in login.headers
    session = json.load(login)["session"]
    assert server.call(session, "list")[0] == 200
    assert server.open("POST", "/ui/login", body=link).status == 401
    assert [server.call("wrong", "list")[0] for _ in range(20)][-2:] == [401, 429]
    assert server.call(token, "list")[0] == 200

    assert server.open("POST", "/api/v1/send", token, Content_Length=str(MAX_BODY_BYTES + 1)).status == 413
    assert server.open("POST", "/api/v1/list", token, b"[1").status == 400
    assert server.call(token, "list", colour="red")[0] == 400
    assert server.call(token, "status", id="nobody")[0] == 404
    assert server.open("GET", "/api/v1/workers/nobody/events", token).status == 404
    assert server.call(token, "config/set", key="notifyCommand", value="true")[0] == 404
    for command, arguments in (("file/add", {"path": "README.md"}), ("spawn", {"task": "x", "attach": ["README.md"]})):
        assert server.call(token, command, **arguments)[0] == 403
    assert server.call(token, "role/show", name=str(tiny.repo / "README.md"))[0] == 403
    assert server.call(token, "role/show", name="builder")[0] == 200
    assert server.call(token, "spawn", permissionProfile="trusted")[0] == 403
    assert server.call(server.token("reader", "--read-only"), "task/create", title="No")[0] == 403
    assert server.call(server.token("admin", "--allow-grants"), "file/add", path="README.md")[0] == 200


@pytest.mark.full
def test_a_session_ends_with_the_server_that_held_the_port(tiny):
    first = WebServer(tiny)
    again = tiny.ok("web", "--no-open")
    assert again["url"] == first.url and again["loginUrl"] != first.login_url
    assert "other settings" in tiny.fails("web", "--origin=https://fleet.test")["error"]["message"]
    link = {"link": again["loginUrl"].partition("#login=")[2]}
    session = json.load(first.open("POST", "/ui/login", body=link))["session"]
    first.stop()
    second = WebServer(tiny, f"--port={first.port}")
    assert second.call(session, "list")[0] == 401
    assert second.open("POST", "/ui/login", body={"link": first.login_url.partition("#login=")[2]}).status == 401
    second.stop()
