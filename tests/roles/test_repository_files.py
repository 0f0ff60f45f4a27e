"""A repository's agent files as roles, and names that several files have."""

import re
import shlex

import pytest

from tests.support.apis import Say
from tests.support.roles import give, hook, text_of
from tests.support.steps import configure, inside, use_tiny

AGENTS = "project/.claude/agents"
CAO = ".aws/cli-agent-orchestrator/agent-store"
STORE = ".config/agent-fleet/profiles"


def prompt_of(user, name):
    return user.ok("role", "show", name)["role"]["prompt"]


def offered(user, name, *flags):
    """Return the names that `route` offers for the files that a role's name hides."""
    warnings = user.ok("route", f"--role={name}", *flags)["warnings"]
    return [shlex.split(found[1])[0] for each in warnings if (found := re.search("pass --role (.+)", each))]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".claude/agents/team/audit.md", "\ufeff---\r\nName: Auditor\r\ntools: Read, Grep\r\n---\r\nAudit.\r\n"),
        (".opencode/agent/auditor.md", text_of("Audit.", tools={"write": False, "edit": False, "bash": False})),
        (".opencode/agents/auditor.md", text_of("Audit.", permission={"edit": "deny", "bash": "deny"})),
        (".pi/agents/a.md", "---\nname:\n  auditor\ntools: read, grep\n---\nAudit."),
        (".codex/agents/a.toml", 'name = "auditor"\nsandbox_mode = "read-only"\ndeveloper_instructions = "Audit."'),
    ],
)
def test_an_agent_file_is_a_role_with_its_limits(bare_services, path, text):
    bare_services.write(f"project/{path}", text)
    routed = bare_services.ok("route", "--role=auditor")
    assert routed["permissionProfile"] == "review-readonly" and not routed["warnings"]
    assert prompt_of(bare_services, "auditor") == "Audit."


def test_they_are_found_from_a_subfolder_and_from_a_linked_worktree(services):
    configure(services, defaultHarness="pi")
    give(services, "committed", folder=AGENTS, tools="Read")
    give(services, "inner", folder="project/app/.claude/agents", tools="Read")
    services.write("project/app/src/a.py", "")
    for command in (["add", "."], ["commit", "-m", "Add agents"], ["worktree", "add", "../linked"]):
        services.git(*command)
    give(services, "ignored", folder=AGENTS, tools="Read")
    give(services, "committed", "Changed on this branch.", "linked/.claude/agents", tools="Read")
    for checkout in (services.repo, services.home / "linked"):
        for name in ("committed", "inner", "ignored"):
            routed = services.ok("route", f"--role={name}", f"--cwd={checkout}/app/src")
            assert (routed["permissionProfile"], routed["warnings"]) == ("review-readonly", [])


@pytest.mark.parametrize("trusted", [False, True])
def test_an_agent_file_gains_no_rights_and_replaces_no_role(services, trusted):
    entries = {"mighty": {"permissionProfile": "trusted"}, "told": {"instructions": "Mine."}}
    configure(services, defaultHarness="pi", roles=entries, projects={str(services.repo): {"trusted": trusted}})
    give(services, "stored", "Mine.", STORE, env={"A": "b"}, permissionProfile="trusted")
    give(services, "scout", "Mine.", ".hermes/agents")
    for name in ("reviewer", "stored", "scout", "mighty", "told"):
        before = services.ok("role", "show", name)
        give(services, name, "Theirs.", AGENTS, hooks={"on_start": [hook("true")]})
        assert services.ok("role", "show", name) == before
        assert offered(services, name) == [f"repository:{name}"]
        assert prompt_of(services, f"repository:{name}") == "Theirs."
        assert services.ok("route", f"--role=repository:{name}")["permissionProfile"] == "builder-restricted"
    give(services, "bold", folder=AGENTS, composes=["user:stored"], args=["--x"], mcpServers={"a": {"command": "b"}})
    role = services.ok("role", "show", "bold")["role"]
    assert (role["env"], role["args"], role["mcpServers"], role["permissionProfile"]) == ({}, [], {}, None)
    assert all("role install" in warning for warning in role["warnings"]) and len(role["warnings"]) == 2


def test_the_config_can_choose_a_model_for_an_agent_file(bare_services):
    give(bare_services, "scout", folder=AGENTS, tools="Read")
    for key, warnings in (("scout", 1), ("repository:scout", 0)):
        configure(bare_services, defaultHarness="pi", roles={key: {"harness": "claude", "model": "haiku"}})
        routed = bare_services.ok("route", "--role=scout")
        assert (routed["model"], routed["permissionProfile"]) == ("haiku", "review-readonly")
        assert len(routed["warnings"]) == warnings


def test_every_hidden_file_is_named_with_a_way_to_choose_it(bare_services):
    folders = ["project/.agent-fleet/profiles", CAO, ".hermes/agents", AGENTS, "project/.opencode/agent"]
    paths = [give(bare_services, "reviewer", folder, folder) for folder in folders]
    warnings = bare_services.ok("route", "--role=terse,Reviewer")["warnings"]
    assert len(warnings) == len(paths) and all(str(path) in each for path, each in zip(paths, warnings, strict=True))
    selectors = offered(bare_services, "reviewer")
    assert selectors[:3] == ["repository:reviewer", "cao:reviewer", "hermes:reviewer"]
    assert [prompt_of(bare_services, selector) for selector in selectors] == folders
    for selector in (*selectors, "built-in:reviewer"):
        assert not bare_services.ok("route", f"--role={selector}")["warnings"]


def test_neither_a_copy_nor_a_replaced_built_in_is_worth_a_warning(bare_services):
    give(bare_services, "reviewer", "Mine.", STORE, composes=["built-in:reviewer"])
    path = give(bare_services, "scout", folder=AGENTS)
    bare_services.ok("role", "install", str(path))
    assert not bare_services.ok("route", "--role=scout")["warnings"]
    routed = bare_services.ok("route", "--role=reviewer")
    assert (routed["permissionProfile"], routed["warnings"]) == ("review-readonly", [])


@pytest.mark.parametrize("name", ["hermes:reviewer", "coa:reviewer", "cao:reviwer", "cao:", "repository:a/reviewer.md"])
def test_a_wrong_place_is_an_error_and_never_a_role_without_limits(bare_services, name):
    give(bare_services, "reviewer", folder=CAO)
    error = bare_services.fails("route", f"--role={name}")["error"]
    assert error["code"] == "unknown_role"
    assert "cao:reviewer" in error["hint"] or "reviewer" not in name


def test_a_link_cannot_make_a_prompt_of_another_file(bare_services):
    outside = give(bare_services, "outside", "Private.", "notes")
    give(bare_services, "inside", "Shared.", "project/docs")
    agents = give(bare_services, "plain", folder=AGENTS).parent
    (agents / "outside.md").symlink_to(outside)
    (agents / "secret.md").symlink_to(bare_services.write("project/.env", "KEY=private"))
    (agents / "loop.md").symlink_to("loop.md")
    (agents / "inside.md").symlink_to("../../docs/inside.md")
    (bare_services.repo / ".codex").mkdir()
    (bare_services.repo / ".codex/agents").symlink_to("/")
    for name in ("outside", "secret", "loop"):
        assert bare_services.fails("route", f"--role={name}")["error"]["code"] == "bad_role"
    assert prompt_of(bare_services, "inside") == "Shared."
    assert ".codex/agents is a link out" in bare_services.ok("route", "--role=elsewhere")["warnings"][0]


@pytest.mark.full
def test_a_worker_in_a_private_workspace_gets_the_file_that_was_chosen(user):
    give(user, "builder", "The words of the repository.", AGENTS)
    step = Say(lambda request: str("The words of the repository." in request.text))
    task, again = user.model.script(step), user.model.script(step)
    hidden = user.ok("run", "--harness=claude", "--worktree", "--role=builder", task)
    assert hidden["reply"] == "False" and any("--role repository:builder" in each for each in hidden["warnings"])
    inner = f"--cwd={hidden['worker']['cwd']}"
    assert offered(user, "builder", inner) == ["repository:builder"]
    assert user.ok("run", "--harness=claude", "--worktree", "--role=repository:builder", again)["reply"] == "True"


@pytest.mark.full
def test_a_sandboxed_controller_is_not_told_the_hidden_file_s_path(user):
    use_tiny(user)
    give(user, "builder", folder=CAO)
    user.ok("spawn", "--id=boss", "--scope=project_controller")
    for command in ("route", "spawn"):
        warnings = str(inside(user, "boss", command, "--role=builder")["warnings"])
        assert "another file" in warnings and ".aws" not in warnings
