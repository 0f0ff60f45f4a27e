"""A mistake in the settings never gives a worker wider rights without a warning."""

import subprocess

import pytest

from fleet.errors import FleetError
from fleet.roles import skills
from fleet.routing.options import SpawnOptions
from fleet.routing.route import route
from fleet.sandbox import gaps
from fleet.settings.load import load


def settings_with(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return load(home, {"HOME": str(home)})


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("config.yaml", "permissionProfiles: {builder-restrcted: {network: none}}", "not change builder-restricted"),
        ("permissions/Review_readonly.yaml", "network: none", "does not change review-readonly"),
        ("config.yaml", "roles: {bulder: {permissionProfile: builder-sealed}}", "does not change the role builder"),
        ("permissions/builder-restricted.json", '{"network": "none"}', "builder-restricted.json is not read"),
        ("permissions.yaml", "network: none", "permissions.yaml is not read"),
        ("config.yaml.txt", "maxWorkers: 1", "config.yaml.txt is not read"),
        ("config.yaml", "permissionProfiles: {mine: {}}", "permissionProfiles.mine is empty"),
        ("config.yaml", "permissionProfiles:\n  mine:\n    network:\n", "mine.network has no value"),
        ("config.json", '{"permissionProfiles": {"mine": {"extends": ""}}}', "mine.extends has no value"),
        ("config.yaml", "roles: {reviewer: {permissionProfile: ''}}", "reviewer.permissionProfile has no value"),
        ("config.yaml", "limits: {worker: {cpu: null}}", "limits.worker.cpu has no value"),
        ("config.yaml", "projects: {~/*: {worktree: true}}", "a pattern is not expanded"),
        ("config.yaml", "projects: {~/shpo: {worktree: true}}", "there is no such folder"),
    ],
)
def test_a_setting_that_misses_its_aim_gives_a_warning(tmp_path, name, text, warning):
    [found] = settings_with(tmp_path, {name: text}).warnings
    assert warning in found


def test_settings_that_are_meant_give_no_warning(tmp_path):
    config = """
    permissionProfiles: {builder-restricted2: {extends: builder-restricted}, sealed: {network: none}}
    roles: {builder: {effort: low}, builder2: {description: Mine.}, docs: {model: null}, reviewers: {effort: low}}
    projects: {~/shop: {worktree: true}}
    """
    files = {"config.yaml": config, "config.json.bak": "{}", "permissions/README.md": "", "shop/a": ""}
    assert settings_with(tmp_path, files | {"profiles/x.md": "---\nname: reviewers\n---\n"}).warnings == []


def test_an_override_holds_under_each_name_of_its_role(tmp_path):
    config = "roles: {checker: {permissionProfile: review-offline}}"
    settings = settings_with(tmp_path, {"config.yaml": config, "profiles/checker.md": "---\nname: Code Check\n---\n"})
    assert settings.roles().get("code-check").permission_profile == "review-offline"


def test_hosts_and_patterns_that_restrict_nothing_are_named(tmp_path):
    text = "allowHosts: [example.org]\ninaccessiblePaths: ['~/key?.pem', '~/[kept]', ~/later]"
    profile = settings_with(tmp_path, {"permissions/mine.yaml": text, "[kept]": ""}).permission("mine")
    hosts, pattern = gaps.in_profile(profile, "open", tmp_path)
    assert "the network is open" in hosts and "'~/key?.pem'" in pattern
    assert list(gaps.in_profile(profile, "allowlist", tmp_path)) == [pattern]


def test_a_hidden_path_that_git_or_a_copy_gives_away_is_named(tmp_path):
    text = "inaccessiblePaths: [~/shop/keys, ~/shop/.env]"
    files = {"permissions/mine.yaml": text, "shop/keys/a.pem": "", "shop/.env": ""}
    profile = settings_with(tmp_path, files).permission("mine")
    for command in (["init", "-q"], ["add", "keys"]):
        subprocess.run(["git", *command], cwd=tmp_path / "shop", check=True)
    [tracked] = gaps.in_repository(profile, tmp_path / "shop", tmp_path, [])
    assert "shop/keys is in inaccessiblePaths, but git tracks it" in tracked
    _, copied = gaps.in_repository(profile, tmp_path / "shop", tmp_path, [".env*"])
    assert "shop/.env is in inaccessiblePaths, but the project's `copy`" in copied


def test_the_files_that_a_skill_loses_are_named(tmp_path):
    skill = tmp_path / "pdf"
    skill.mkdir()
    (skill / "SKILL.md").write_text("Read.")
    (skill / "big").write_bytes(b"x" * (2**20 + 1))
    (skill / "same").symlink_to("SKILL.md")
    (skill / "shared").symlink_to(tmp_path)
    warnings = []
    assert skills.texts(skill, warnings) == {"SKILL.md": "Read.", "same": "Read."}
    assert warnings == ["the worker gets the skill pdf without big (over 1 MB), shared (a link out of the skill)"]


@pytest.mark.parametrize("parent", ["reviewer", "[reviewer]"])
def test_extends_is_refused_where_it_would_lose_a_restriction(tmp_path, parent):
    library = settings_with(tmp_path, {"profiles/mine.md": f"---\nextends: {parent}\n---\nLook."}).roles()
    with pytest.raises(FleetError, match="lack the restrictions of reviewer"):
        library.compose(["mine"])
    assert library.compose(["reviewer", "mine"]).role.permission_profile == "review-readonly"


@pytest.mark.parametrize("parent", ["builder", "no-such-role"])
def test_a_harmless_extends_is_only_a_warning(tmp_path, parent):
    library = settings_with(tmp_path, {"profiles/mine.md": f"---\nextends: {parent}\n---\nBuild."}).roles()
    assert library.compose(["mine"]).role.warnings == ["the key 'extends' is unknown, and has no effect"]


@pytest.mark.parametrize(("named", "given"), [("builder-sealed", "review-offline"), ("trusted", "review-readonly")])
def test_a_read_only_mode_does_not_open_a_closed_network(tmp_path, named, given):
    role = f"---\npermissionProfile: {named}\npermissionMode: plan\n---\nLook."
    settings = settings_with(tmp_path, {"profiles/mine.md": role})
    assert route(SpawnOptions(role="mine"), settings, lambda command: f"/bin/{command}").permission_profile == given
