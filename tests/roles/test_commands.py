import ssl
from pathlib import Path

import pytest
import trustme

from tests.support.roles import give, hook, text_of
from tests.support.servers import Site
from tests.support.steps import configure

REPOSITORY = "project/.agent-fleet/profiles"


def listed(user):
    return {role["name"]: role for role in user.ok("role", "list")["roles"]}


def test_the_first_match_wins_and_shadows_the_rest(services):
    configure(
        services, profileDirs=["~/more"], profiles=[{"name": "inline", "prompt": "In the config.", "tools": "Read"}]
    )
    folders = [REPOSITORY, ".config/agent-fleet/profiles", "more", ".claude/agents", ".config/opencode/agent"]
    paths = [give(services, "scout", folder, folder) for folder in folders]
    give(services, "reviewer", "Theirs.", ".claude/agents")
    roles = listed(services)
    assert [roles["scout"]["source"], *roles["scout"]["shadows"]] == list(map(str, paths))
    assert roles["reviewer"]["origin"] == "built-in" and len(roles["reviewer"]["shadows"]) == 1
    shown = services.ok("profile", "show", "inline")["role"]
    assert (shown["prompt"], shown["tools"]) == ("In the config.", ["fs_read"])


def test_a_broken_file_is_listed_and_nothing_takes_its_place(bare_services):
    bare_services.write(
        ".config/agent-fleet/profiles/mine.md", "---\nname: builder\ndescription: a: b\npermission: {x\n---\n"
    )
    assert listed(bare_services)["builder"]["broken"] and "BROKEN" in bare_services.cli("role", "list").stdout
    assert "mine.md:4" in bare_services.fails("route", "--role=builder")["error"]["message"]
    assert bare_services.ok("route", "--role=reviewer")["permissionProfile"] == "review-readonly"
    invalid = [Path(role["name"]).stem for role in bare_services.fails("role", "validate")["roles"] if role["error"]]
    assert invalid == ["mine", "developer"]  # The second is built on builder.


def test_a_repository_has_limits_until_it_is_trusted(services):
    give(services, "reviewer", "Theirs.", REPOSITORY)
    give(services, "bold", folder=REPOSITORY, permissionProfile="trusted")
    assert services.ok("role", "show", "reviewer")["role"]["prompt"] != "Theirs."
    assert services.ok("route", "--role=bold")["permissionProfile"] == "builder-restricted"
    configure(services, projects={str(services.repo): {"trusted": True}})
    assert services.ok("role", "show", "reviewer")["role"]["prompt"] == "Theirs."
    assert services.ok("route", "--role=bold")["permissionProfile"] == "trusted"


def test_validate_and_show_take_a_path(bare_services):
    assert len(bare_services.ok("role", "validate", "--strict")["roles"]) >= 15
    give(
        bare_services,
        "odd",
        folder="project",
        tools="Read Teleport",
        provider="kiro_cli",
        env={"MY_TOKEN": "s3cret-value"},
    )
    assert len(bare_services.ok("role", "validate", "odd.md")["roles"][0]["warnings"]) == 2
    assert "Teleport" in bare_services.fails("role", "validate", "--strict", "odd.md")["error"]["message"]
    role = bare_services.ok("role", "show", "./odd.md")["role"]
    assert (role["tools"], role["dialect"], role["env"]) == (["fs_read"], "cao", {"MY_TOKEN": "(hidden)"})
    assert role["holds"]["claude"]["readWithoutShell"] and not role["holds"]["codex"]["readWithoutShell"]
    assert "SUPPORTED BY" in bare_services.cli("role", "show", "odd.md").stdout


def test_compose_says_who_set_what(bare_services):
    give(bare_services, "a", "Alpha.", effort="low")
    give(bare_services, "b", "Beta.", effort="high")
    result = bare_services.ok("role", "compose", "--dry-run", "a", "b", "--show-prompt")
    assert {"field": "effort", "value": "high", "setBy": ["a", "b"], "rule": "last wins"} in result["fields"]
    assert "Alpha." in result["prompt"] and not bare_services.ok("role", "compose", "a", "--summary-only")["fields"]
    assert bare_services.ok("route", "--role=b", "--role=a")["effort"] == "low"


def test_create_and_remove(bare_services):
    assert "-c check=" in bare_services.fails("role", "create", "a", "-t", "checked-builder", status=2)["error"]["hint"]
    for template in bare_services.ok("role", "templates")["templates"]:
        values = [f"-c{key}=x: $y\ntools: '*'" for key in template["values"]]
        bare_services.ok("role", "create", template["name"], "-t", template["name"], *values)
    bare_services.ok("role", "validate", "--strict")
    assert bare_services.ok("role", "show", "plain")["role"]["description"] == "x: $y\ntools: '*'"
    assert "--force" in bare_services.fails("role", "create", "plain")["error"]["hint"]
    bare_services.ok("role", "remove", "plain")
    assert (
        "plain" not in listed(bare_services)
        and bare_services.fails("role", "remove", "builder")["error"]["code"] == "unsupported"
    )


def test_install_checks_all_first_and_runs_nothing(bare_services):
    servers = {"docs": {"command": "touch", "args": ["ran"]}}
    give(bare_services, "a", folder="project/in", hooks={"on_start": [hook("touch ran")]}, mcpServers=servers)
    bad = bare_services.write("project/in/b.md", "---\nname: b\n")
    assert "b.md" in bare_services.fails("role", "install", "in")["error"]["message"] and "a" not in listed(
        bare_services
    )
    bad.unlink()
    said = bare_services.cli("role", "install", "in").stdout
    assert "on_start: touch ran" in said and '["touch", "ran"]' in said and not (bare_services.repo / "ran").exists()
    bare_services.ok("role", "install", "tester")
    assert listed(bare_services)["a"]["origin"] == listed(bare_services)["tester"]["origin"] == "user"


@pytest.mark.full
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


def test_routing_by_what_a_role_needs(bare_services):
    give(bare_services, "reader", tools="Read", harness="codex")
    give(bare_services, "modelled", model="sonnet")
    route = bare_services.ok("route", "--role=reader")
    assert route["harness"] != "codex" and route["permissionProfile"] == "review-readonly"
    assert "without a shell" in str(route["candidates"])
    assert "without a shell" in bare_services.fails("spawn", "--role=reader", "--harness=codex")["error"]["message"]
    assert bare_services.ok("route", "--role=reader", "--tools=Bash")["harness"] == "codex"
    assert bare_services.ok("route", "--role=modelled")["harness"] == "claude"
    assert bare_services.ok("route", "--role=explorer", "--harness=claude")["model"] is None
    bare_services.write(".config/agent-fleet/config.json", {"tiers": {"flash": {"claude": "haiku"}}})
    assert bare_services.ok("route", "--role=explorer", "--harness=claude")["model"] == "haiku"


def test_a_mistake_in_the_landing_rules_is_a_warning_that_a_sandboxed_controller_cannot_read(services):
    services.write("project/in/a.md", "---\nname: a\nreintegration: {pushTag: true}\n---\nWork.")
    said = "reintegration.push_tag: there is no such key; did you mean pushTags?"
    installed = services.cli("role", "install", "in")
    assert installed.returncode == 0 and said in installed.stdout + installed.stderr
    assert said in services.cli("route", "--role=a").stderr
    services.add_worker("lead", scope="project_controller")
    [warning] = services.inside("lead", "route", "--role=a")["warnings"]
    assert warning.startswith("role a has warnings: ask your manager")
