import ssl
from pathlib import Path

import trustme

from tests.support.roles import give, hook, text_of
from tests.support.servers import Site
from tests.support.steps import configure

REPOSITORY = "project/.agent-fleet/profiles"


def listed(user):
    return {role["name"]: role for role in user.ok("role", "list")["roles"]}


def test_the_first_match_wins_and_shadows_the_rest(tiny):
    configure(tiny, profileDirs=["~/more"], profiles=[{"name": "inline", "prompt": "In the config.", "tools": "Read"}])
    folders = [REPOSITORY, ".config/agent-fleet/profiles", "more", ".claude/agents", ".config/opencode/agent"]
    paths = [give(tiny, "scout", folder, folder) for folder in folders]
    give(tiny, "reviewer", "Theirs.", ".claude/agents")
    roles = listed(tiny)
    assert [roles["scout"]["source"], *roles["scout"]["shadows"]] == list(map(str, paths))
    assert roles["reviewer"]["origin"] == "built-in" and len(roles["reviewer"]["shadows"]) == 1
    shown = tiny.ok("profile", "show", "inline")["role"]
    assert (shown["prompt"], shown["tools"]) == ("In the config.", ["fs_read"])


def test_a_broken_file_is_listed_and_nothing_takes_its_place(user):
    user.write(".config/agent-fleet/profiles/mine.md", "---\nname: builder\ndescription: a: b\npermission: {x\n---\n")
    assert listed(user)["builder"]["broken"] and "BROKEN" in user.cli("role", "list").stdout
    assert "mine.md:4" in user.fails("route", "--role=builder")["error"]["message"]
    assert user.ok("route", "--role=reviewer")["permissionProfile"] == "review-readonly"
    invalid = [Path(role["name"]).stem for role in user.fails("role", "validate")["roles"] if role["error"]]
    assert invalid == ["mine", "developer"]  # The second is built on builder.


def test_a_repository_has_limits_until_it_is_trusted(tiny):
    give(tiny, "reviewer", "Theirs.", REPOSITORY)
    give(tiny, "bold", folder=REPOSITORY, permissionProfile="trusted")
    assert tiny.ok("role", "show", "reviewer")["role"]["prompt"] != "Theirs."
    assert tiny.ok("route", "--role=bold")["permissionProfile"] == "builder-restricted"
    configure(tiny, projects={str(tiny.repo): {"trusted": True}})
    assert tiny.ok("role", "show", "reviewer")["role"]["prompt"] == "Theirs."
    assert tiny.ok("route", "--role=bold")["permissionProfile"] == "trusted"


def test_validate_and_show_take_a_path(user):
    assert len(user.ok("role", "validate", "--strict")["roles"]) >= 15
    give(user, "odd", folder="project", tools="Read Teleport", provider="kiro_cli", env={"MY_TOKEN": "s3cret-value"})
    assert len(user.ok("role", "validate", "odd.md")["roles"][0]["warnings"]) == 2
    assert "Teleport" in user.fails("role", "validate", "--strict", "odd.md")["error"]["message"]
    role = user.ok("role", "show", "./odd.md")["role"]
    assert (role["tools"], role["dialect"], role["env"]) == (["fs_read"], "cao", {"MY_TOKEN": "(hidden)"})
    assert role["holds"]["claude"]["readWithoutShell"] and not role["holds"]["codex"]["readWithoutShell"]
    assert "HOLDS ON" in user.cli("role", "show", "odd.md").stdout


def test_compose_says_who_set_what(user):
    give(user, "a", "Alpha.", effort="low")
    give(user, "b", "Beta.", effort="high")
    result = user.ok("role", "compose", "--dry-run", "a", "b", "--show-prompt")
    assert {"field": "effort", "value": "high", "setBy": ["a", "b"], "rule": "last wins"} in result["fields"]
    assert "Alpha." in result["prompt"] and not user.ok("role", "compose", "a", "--summary-only")["fields"]
    assert user.ok("route", "--role=b", "--role=a")["effort"] == "low"


def test_create_and_remove(user):
    assert "-c check=" in user.fails("role", "create", "a", "-t", "checked-builder", status=2)["error"]["hint"]
    for template in user.ok("role", "templates")["templates"]:
        values = [f"-c{key}=x: $y\ntools: '*'" for key in template["values"]]
        user.ok("role", "create", template["name"], "-t", template["name"], *values)
    user.ok("role", "validate", "--strict")
    assert user.ok("role", "show", "plain")["role"]["description"] == "x: $y\ntools: '*'"
    assert "--force" in user.fails("role", "create", "plain")["error"]["hint"]
    user.ok("role", "remove", "plain")
    assert "plain" not in listed(user) and user.fails("role", "remove", "builder")["error"]["code"] == "unsupported"


def test_install_checks_all_first_and_runs_nothing(user):
    servers = {"docs": {"command": "touch", "args": ["ran"]}}
    give(user, "a", folder="project/in", hooks={"on_start": [hook("touch ran")]}, mcpServers=servers)
    bad = user.write("project/in/b.md", "---\nname: b\n")
    assert "b.md" in user.fails("role", "install", "in")["error"]["message"] and "a" not in listed(user)
    bad.unlink()
    said = user.cli("role", "install", "in").stdout
    assert "on_start: touch ran" in said and '["touch", "ran"]' in said and not (user.repo / "ran").exists()
    user.ok("role", "install", "tester")
    assert listed(user)["a"]["origin"] == listed(user)["tester"]["origin"] == "user"


def test_install_from_the_web(user):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Site(tls=tls) as site:
        site.pages = {"/far.md": text_of("From afar.", tools="Read").encode(), "/page.md": b"<html>"}
        assert "CERTIFICATE" in user.fails("role", "install", f"{site.url}/far.md")["error"]["message"]
        user.env["SSL_CERT_FILE"] = str(user.write("ca.pem", authority.cert_pem.bytes().decode()))
        user.ok("role", "install", f"{site.url}/far.md")
        for path, cause in (("page.md", "web page"), ("none.md", "404")):
            assert cause in user.fails("role", "install", f"{site.url}/{path}")["error"]["message"]
        assert "not https" in user.fails("role", "install", f"http://127.0.0.1:{site.port}/far.md")["error"]["message"]
    assert user.ok("role", "show", "far")["role"]["prompt"] == "From afar."


def test_routing_by_what_a_role_needs(user):
    give(user, "reader", tools="Read", harness="codex")
    give(user, "modelled", model="sonnet")
    route = user.ok("route", "--role=reader")
    assert route["harness"] != "codex" and route["permissionProfile"] == "review-readonly"
    assert "without a shell" in str(route["candidates"])
    assert "without a shell" in user.fails("spawn", "--role=reader", "--harness=codex")["error"]["message"]
    assert user.ok("route", "--role=reader", "--tools=Bash")["harness"] == "codex"
    assert user.ok("route", "--role=modelled")["harness"] == "claude"
    assert user.ok("route", "--role=explorer", "--harness=claude")["model"] is None
    user.write(".config/agent-fleet/config.json", {"tiers": {"flash": {"claude": "haiku"}}})
    assert user.ok("route", "--role=explorer", "--harness=claude")["model"] == "haiku"
