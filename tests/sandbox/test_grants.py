"""What users add: their own profiles, a spawn's flags, and a project's entry in the config."""

import pytest

from fleet.config.keys import Permissions
from fleet.errors import FleetError
from fleet.sandbox.profiles import Profiles
from tests.support.apis import Say
from tests.support.steps import attempts, configure, shell
from tests.support.user import systemctl

CONFIG = ".config/agent-fleet/config.yaml"


def profiles(folder, **configured):
    return Profiles(folder, {name: Permissions.model_validate(each) for name, each in configured.items()}, folder / "c")


def test_a_hidden_path_adds_to_ours_and_reaches_a_reviewer_but_a_right_does_not(tmp_path):
    (tmp_path / "permissions").mkdir()
    (tmp_path / "permissions/mine.yaml").write_text("extends: builder-sealed\ninaccessiblePaths: [/b]")
    known = profiles(tmp_path, **{"builder-restricted": {"inaccessiblePaths": ["/a"], "writablePaths": ["/w"]}})
    mine, reviewer = known.get("mine"), known.get("review-offline")
    assert {"~/.ssh", "/a", "/b"} <= set(mine.inaccessible_paths) and mine.network == "allowlist"
    assert "/a" in reviewer.inaccessible_paths and reviewer.writable_paths == []
    assert known.get("builder-restricted").writable_paths == ["/w"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("inaccesiblePaths: [/a]", "did you mean inaccessiblePaths"),
        ("network: closed", "network: Input should be"),
        ("extends: builder-seeled", "did you mean builder-sealed"),
        ("extends: mine", "leads back to itself"),
        ("extends: trusted\nnetwork: none", "cannot be enforced without a sandbox"),
        ("extends: review-readonly\nhardened: false", "hardened"),
        ("workspace: host", "hardened: false"),
        ("allowHosts: ['a b']", "HOST:PORT"),
        ("limits: {memory: 512}", "16M or more"),
        ("systemdProperties: {ExecStartPre: x}", "cannot set ExecStartPre"),
        ("systemdProperties: {PrivateTmp: 'no'}", "can only be turned on"),
        ("- a list", "keys and values"),
        ("inaccessiblePaths: [/srv/*.key]", "is a pattern"),
        ("", "the file is empty"),
        ("---\n# network: none\n", "the file is empty"),
        ("description:", "the file is empty"),
        ("description: Offline.\nnetwork:", "network: it has no value"),
        ("limits:\n  memory:", "limits.memory: it has no value"),
        ("extends: ''", "extends: it has no value"),
        ("network: none\nnetwork: open", "'network' is given twice"),
    ],
)
def test_a_wrong_profile_is_an_error_that_names_its_file_and_leaves_the_others(tmp_path, text, words):
    (tmp_path / "permissions").mkdir()
    (tmp_path / "permissions/mine.yaml").write_text(text)
    with pytest.raises(FleetError) as caught:
        profiles(tmp_path).get("mine")
    assert "mine.yaml" in caught.value.message and words in caught.value.message + caught.value.hint
    assert profiles(tmp_path).get("review-readonly").workspace == "read-only"


def test_a_profile_with_two_files_or_a_dead_link_is_an_error(tmp_path):
    (tmp_path / "permissions").mkdir()
    (tmp_path / "permissions/mine.yaml").symlink_to("gone")
    with pytest.raises(FleetError, match="a link to a missing file"):
        profiles(tmp_path).get("mine")
    (tmp_path / "permissions/mine.yml").write_text("network: open")
    with pytest.raises(FleetError, match="has two files"):
        profiles(tmp_path).get("mine")


def test_flags_and_a_project_s_entry_each_add_to_one_spawn(tiny):
    data, other = tiny.write("my data/file", "").parent, tiny.make_repo("other")
    build = tiny.write("project/build/old", "").parent
    tiny.env |= {"PASSED": "1", "KEPT_BACK": "1"}
    granted = {
        "read": f"cat '{data}/file' ~/'my data/file'",
        "write": f"touch {other}/new",
        "write-inside": "touch build/new",
        "variables": 'test "$PASSED $SET" = "1 a=b"',
    }
    never = {
        "write-what-is-read": f"touch '{data}/new'",
        "write-workspace": "touch new",
        "write-its-git": f"touch {other}/.git/new",
        "other-variable": 'test -n "$KEPT_BACK"',
    }
    flags = ["--read=~/my data", f"--write={other}", "--write=build", "--env=PASSED", "--env=SET=a=b"]
    reviewer = ["--id=w1", "--permission-profile=review-readonly"]
    assert attempts(tiny, granted | never, *reviewer, *flags) == {*granted}
    assert tiny.status("w1")["grants"]["write"] == [str(other), str(build)]
    assert attempts(tiny, granted | never, *reviewer) == set()
    assert "give them again to keep them" in tiny.status("w1")["warnings"][0]

    tiny.git("worktree", "add", tiny.home / "tree")
    entry = {"read": ["~/my data", "missing"], "write": [str(other), "build"], "env": ["PASSED", "SET=a=b"]}
    configure(tiny, projects={"~/project": entry})
    assert attempts(tiny, granted | never, *reviewer) == {*granted}
    assert {"read", "variables"} <= attempts(tiny, granted, cwd=tiny.home / "tree")
    assert attempts(tiny, {"read": granted["read"]}, cwd=other) == set()
    assert "a=b" not in tiny.cli("config").stdout
    tiny.ok("config", "set", "projects./srv/my.site.read", "[/srv/data]")
    assert tiny.ok("config", "get", "projects")["value"]["/srv/my.site"]["read"] == ["/srv/data"]


def test_a_grant_that_would_cost_a_promise_is_refused(bare_services):
    bare_services.write(".ssh/key", "")
    bare_services.write(CONFIG, "")
    (bare_services.repo / "planted").symlink_to(bare_services.write("documents/letter", "").parent)
    (bare_services.home / "innocent").symlink_to(".ssh")
    reads = [
        "~",
        "/",
        "/tmp",
        "~/.ssh/key",
        "~/innocent",
        "~/.codex",
        "~/.config/agent-fleet",
        "/run/user/1000",
        "planted",
    ]
    for flag in (*(f"--read={path}" for path in reads), "--write=.git/hooks", "--write=/proc"):
        assert bare_services.fails("route", flag)["error"]["code"] == "bad_path", flag
    for flag in ("--read=missing", "--read=", "--env=UNSET", "--env=HOME=/", "--env=a b=c"):
        assert bare_services.fails("route", flag, status=2)["error"]["code"] == "usage", flag


def test_a_folder_that_is_shown_keeps_its_credentials_hidden(tiny):
    names = (".config/gh/hosts.yml", ".config/google-chrome/Cookies", ".config/opencode/x", ".config/tool/settings")
    commands = {name: f"cat {tiny.write(name, '')}" for name in names}
    assert attempts(tiny, commands, "--read=~/.config") == {".config/tool/settings"}


@pytest.mark.full
def test_a_profile_s_git_tools_paths_and_properties_take_effect(user, model):
    shared = user.write("shared/file", "").parent
    properties = {"CPUQuota": "50%", "LimitNOFILE": 999, "ProtectClock": "yes"}
    profile = {"git": "full", "writablePaths": ["~/shared"], "piTools": ["read"], "systemdProperties": properties}
    user.write(CONFIG, {"permissionProfiles": {"mine": {**profile, "limits": {"memory": "1G"}}}})
    allowed = {
        "commit": "git -c user.name=a -c user.email=b commit --allow-empty -m x",
        "write": f"touch {shared}/new",
        "push-refused": "git push; test $? = 126",
    }
    refused = {"hook": "touch .git/hooks/pre-commit", "config": "git config core.pager x"}
    user.git("worktree", "add", user.home / "tree")
    for folder in (user.repo, user.home / "tree"):
        assert attempts(user, allowed | refused, "--permission-profile=mine", cwd=folder) == {*allowed}

    unit = user.ok("spawn", "--id=w1", "--permission-profile=mine", model.script(Say("done")))["worker"]["unit"]
    user.ok("wait", "w1")
    assert {name for name in model.requests[-1].tools if "agent_fleet" not in name} == {"read"}
    actual = set(systemctl("show", unit).splitlines())
    assert {"CPUQuotaPerSecUSec=500ms", "LimitNOFILE=999", "ProtectClock=yes", "MemoryMax=1073741824"} <= actual
    shown = user.cli("permissions", "show", "mine").stdout.splitlines()
    assert {"MemoryMax=1073741824", "ProtectSystem=strict", f"Slice={user.paths.slice}"} <= actual & set(shown)
    assert f"BindPaths={shared}" in shown


def test_a_project_s_own_credential_files_lose_their_credentials_alone(tiny):
    tiny.write("project/.npmrc", "registry=https://me:pa55word@r.test/\n//r.test/:_authToken=t0ken\n_auth=${MINE}\n")
    tiny.write("project/packages/it's/.yarnrc.yml", "nodeLinker: pnp\nnpmAuthToken: t0ken\n")
    tiny.write("project/.netrc", "machine r.test\nlogin me\npassword t0ken\n")
    tiny.write("project/plain/.npmrc", "save-exact=true\n")
    command = "cat .npmrc packages/*/.yarnrc.yml .netrc; echo more >>plain/.npmrc"
    assert shell(tiny, command) == (0, "registry=https://r.test/\n_auth=${MINE}\nnodeLinker: pnp\n")
    assert shell(tiny, command, "--permission-profile=trusted")[1].count("t0ken") == 3
