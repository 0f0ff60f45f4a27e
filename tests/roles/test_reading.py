import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import FleetError
from fleet.roles import reading, requirements, tools
from fleet.roles.translation import role_of

OURS = tools.OURS
PROMPT = "First: a line.\n\n---\n\ntools: not a key\nÜber."


def read(head, source="/x/sample.md"):
    raw = head if isinstance(head, bytes) else f"---\n{head}\n---\n{PROMPT}\n".encode()
    return role_of(reading.parse(raw, source), source)


def refusal(head):
    with pytest.raises(FleetError) as caught:
        read(head)
    assert caught.value.code == "bad_role"
    return caught.value.message


@pytest.mark.parametrize(
    ("head", "dialect", "fields"),
    [
        ("tools: Read, Grep\nmodel: inherit", "claude", {"tools": ["fs_read", "fs_list"], "model": None}),
        ("provider: claude_code\nrole: reviewer", "cao", {"harness": "claude", "provider": None}),
        ("role: supervisor", "cao", {"tools": [OURS, "fs_read", "fs_list"], "scope": "project_controller"}),
        ("role: developer\nallowedTools: ['fs_*']", "cao", {"tools": ["fs_read", "fs_list", "fs_write"]}),
        ("provider: openai\ntoolsets: [terminal, web]", "hermes", {"provider": "openai", "harness": None}),
        ("type: codex\nprovider: openai\ncomposes: [a]", "cacophony", {"harness": "codex", "provider": "openai"}),
        ("type: analyst\ntools: Read", "claude", {"harness": None, "without_effect": ["type"]}),
        ("mode: subagent\ntools: {write: false}", "opencode", {"disallowed_tools": ["fs_write"]}),
        ("permission: {bash: deny, edit: ask}", "opencode", {"disallowed_tools": ["execute_bash", "fs_write"]}),
        ("tools: read, ls\nthinking: high", "pi", {"tools": ["fs_read", "fs_list"], "effort": "high"}),
        ("tier: pro\ninitialPrompt: a\nshell_rc: b", "agent-fleet", {"initial_prompt": "a", "shell_rc": "b"}),
    ],
)
def test_each_dialect(head, dialect, fields):
    role = read(head)
    assert (role.dialect, role.name, role.prompt, role.faults) == (dialect, "sample", PROMPT, [])
    assert {name: getattr(role, name) for name in fields} == fields


def test_codex_s_toml():
    raw = b'name = "a"\nsandbox_mode = "read-only"\nmodel_reasoning_effort = "low"\ndeveloper_instructions = "Look."'
    role = read(raw, "/x/b.toml")
    assert (role.dialect, role.name, role.permission_mode, role.effort) == ("codex", "a", "read-only", "low")
    assert role.prompt == "Look." and read(raw, "/x/B.TOML").permission_mode == "read-only"
    assert "outside" in refusal(raw)  # Saved as Markdown.


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_encoding_and_blank_lines_change_nothing(encoding, ending):
    text = f"\n \n---\ntools: Read\n---\n{PROMPT}\n".replace("\n", ending)
    assert read(text.encode(encoding)) == read("tools: Read")


@pytest.mark.parametrize(
    ("head", "effective"),
    [
        ("description: Use it: now\nuser: tidy up\ntools: Read", ["fs_read"]),
        ("description: a: b\ntools: [@builtin, fs_read]", ["@builtin", "fs_read"]),
        ("description: a: b\ntools:\n  - Read\n  - Bash", ["fs_read", "execute_bash"]),
        ("tools: *", None),
        ("tools: Read, Bash\ndisalowedTools: Bash", ["fs_read"]),
        ("tools: Read, Bash\ndisallowedTools: Bsah", ["fs_read"]),
        ("tool: Read", ["fs_read"]),
        ("tools: Teleport", []),
        ("role: unheard_of", []),
    ],
)
def test_a_slip_gives_a_warning_and_no_more_rights(head, effective):
    role = read(head)
    assert (tools.effective(role), role.prompt) == (effective, PROMPT) and role.warnings


def test_what_cannot_be_recovered_is_refused_with_its_line():
    assert ":3: " in refusal("description: a: b\npermission: {bash: deny")
    assert ":3: " in refusal("description: a: b\n  tools: Read")
    assert ":3: " in refusal("description: a: b\nauthorization: {scope: cluster_controller}")
    assert ":2: " in refusal("authorization: {scope: emperor}")
    assert ":2: " in refusal("hooks: {on_start: [{type: prompt, command: x}]}")
    assert "before_tool" in refusal("hooks: {befor_tool: [{command: x}]}")
    for gate in ("reintegration", "reintegration_checks"):
        assert ":2: " in refusal(f"{gate}: 7")
    assert read("completon: make test").completion == "make test"
    assert "never closed" in refusal(b"---\nname: a\n")
    assert "outside" in refusal(b"name: a\ntools: Read\n---\nText")


def test_what_explodes_is_refused():
    laughs = "a0: &a0 [x, x]\n" + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]" for n in range(40))
    assert "too large" in refusal(laughs) and "too large" in refusal("a: &a [*a]")
    assert "too deeply" in refusal("a: " + "[" * 100_000)
    assert "1 MB" in refusal(b"x" * (2**20 + 1))


def test_unknown_keys_are_kept_and_other_hooks_never_run():
    role = read("shoe_size: 9\nvoice: low\nhooks: {pre: echo hi}\neffort: heroic")
    assert (role.unknown, role.hooks, role.effort) == ({"shoe_size": 9}, {}, None)
    assert role.without_effect == ["shoe_size", "voice"] and len(role.faults) == 3


def test_a_missing_or_repeated_restriction_is_refused():
    assert "it is empty" in refusal(b"") and "it is empty" in refusal(b" \r\n")
    assert "it is empty" in refusal(b"---\n---\n")
    assert ":2: `permissionProfile`: it has no value" in refusal("permissionProfile:")
    assert "`bash` twice" in refusal("permission: {bash: deny, bash: allow}")
    assert "`on_stop` twice" in refusal("hooks:\n  on_stop: [{command: a}]\n  on_stop: [{command: b}]")


@pytest.mark.parametrize(
    "head",
    [
        *("readonly: true", "read_only: yes", "readonyl: true", "writable: false", "sandbox: read-only", "mode: plan"),
        *("workspace: Read Only", "profile: review-readonly", "sandbox: {readonly: true}"),
        *("readonly: true\npermissionMode: default", "description: a: b\nreadonly: true"),
        'description: "Looks\nreadonly: true\ncolor: red"',
    ],
)
def test_a_wrong_key_for_read_only_is_applied(head):
    role = read(head)
    assert role.permission_mode == "read-only" and role.faults


@pytest.mark.parametrize("head", ["network: none", "offline: true", "sandbox: {network: off}", "allowHosts: [a.org]"])
def test_a_wrong_key_for_the_network_is_refused_unless_a_profile_may_close_it(head):
    assert ":2: a role cannot set" in refusal(head)
    assert read(f"{head}\npermissionProfile: builder-sealed").permission_profile == "builder-sealed"


@pytest.mark.parametrize("head", ["readonly: false", "network: open", "sandbox: docker", "database: read-only"])
def test_a_key_that_asks_for_no_restriction_is_only_a_warning(head):
    role = read(head)
    assert role.permission_mode is None and "has no effect" in role.faults[0]


@pytest.mark.parametrize(("opening", "closing"), [("---yaml", "..."), ("  ---- ", "-----\t")])
def test_other_delimiters_of_frontmatter(opening, closing):
    assert read(f"{opening}\ntools: Read\n{closing}\n{PROMPT}".encode()) == read("tools: Read")


def test_a_prompt_in_a_key_does_not_replace_the_body():
    assert read("instructions: Never push.").prompt == f"Never push.\n\n{PROMPT}"


@pytest.mark.parametrize(
    ("head", "fault"),
    [
        ("model: a\nmodel: b", "`model` is given twice"),
        ("mcpServers: {db: {command: x, disabled_tools: [drop]}}", "'disabled_tools' of the MCP server db"),
        ("mcpServers: {db: {type: sse, url: 'http://localhost/sse'}}", "db has the type sse"),
        ("hooks: {on_stop: [{command: x, timout: 600}]}", "'timout' of the hook on_stop"),
        ("hooks: {PreToolUse: [{matchers: Bash, hooks: [{command: x}]}]}", "'matchers' of the hook PreToolUse"),
    ],
)
def test_a_setting_that_is_not_applied_is_named(head, fault):
    [found] = read(head).faults
    assert fault in found


def test_a_server_that_is_switched_off_stays_off_and_the_others_keep_their_headers():
    servers = "{a: {command: x, enabled: false}, b: {command: x, disabled: true}, c: {url: u, http_headers: {A: b}}}"
    role = read(f"mcpServers: {servers}")
    assert ({name: server.headers for name, server in role.mcp_servers.items()}, role.faults) == ({"c": {"A": "b"}}, [])


PIECES = [*"\n\n:\t\"'[]{}&*#|>-!%@`,? ", "description: ", "name: ", "model: ", "  ", "a", "é", "<<: ", "!!binary "]
NOISE = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@given(NOISE, NOISE, st.sampled_from(["tools: Read", "tools:\n  - Read", "disallowedTools: [Bash, Write]"]))
def test_no_noise_around_a_restriction_takes_it_away(before, after, restriction):
    try:
        role = read(f"description: {before}\n{restriction}\ncolor: {after}")
    except FleetError:
        return
    assert requirements.changes_nothing(role) and role.prompt.endswith(PROMPT)


def test_a_restriction_that_a_stray_quote_swallows_is_not_lost():
    assert requirements.changes_nothing(read('description: "Looks\ntools: Read\ncolor: red"'))


@given(st.binary(max_size=60), st.sampled_from(["a.md", "a.toml"]))
def test_any_bytes_give_a_role_or_a_refusal(noise, source):
    try:
        assert read(b"---\n" + noise + b"\n---\nText", source).prompt.endswith("Text")
    except FleetError as error:
        assert error.message.startswith(source)
