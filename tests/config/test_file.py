import re

import pytest

from fleet.config import file as config_file
from fleet.config.values import seconds
from fleet.errors import FleetError
from fleet.settings import harnesses as harness_catalog
from fleet.settings.load import load
from tests.support.isolate import CHECKOUT


def read(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(folder, {"HOME": str(folder)})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "# Mine.\r\n---\r\ndefaultEfforts:\r\n  pi: off\r\nrouting:\r\n"),
        ("config.json", '// Mine.\r\n{"defaultEfforts": {"pi": "off",}, "routing": null}'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, text, encoding):
    assert read(tmp_path, name, text.encode(encoding)).given == {"defaultEfforts": {"pi": "off"}}


@pytest.mark.parametrize(("name", "text"), [("config.yaml", ""), ("config.yaml", "# No"), ("config.json", "\n// No\n")])
def test_an_empty_file_is_the_defaults(tmp_path, name, text):
    assert read(tmp_path, name, text).config.default_harness == "pi"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("routing: {preferense: [pi]}", "routing.preferense: there is no such key did you mean preference"),
        ("profiles: {a: {harnes: pi}}", "profiles.a.harnes: there is no such key did you mean harness"),
        ("disabledHarnesses: [codx]", "disabledHarnesses: there is no harness 'codx' did you mean codex"),
        ("disabledHarnesses: codex", "disabledHarnesses: Input should be a valid list"),
        ("roles: {a: {permissionProfile: review-readony}}", "did you mean review-readonly"),
        ("roles: {a: {effort: hihg}}", "roles.a.effort"),
        ("idleTimeoutMinutes: true", "idleTimeoutMinutes"),
        ("idleTimeoutMinutes: -1", "greater than 0"),
        ("maxRuntime: 3 fortnights", "maxRuntime: expected a duration"),
        ("routing: {modelRouting: {rules: [{harness: pi, patterns: ['*-mini']}]}}", "one trailing *"),
        (
            "defaultHarness: pi\ndefaultHarness: codex",
            "the key 'defaultHarness' is given twice, the second time on line 2",
        ),
        ("roles: {Docs: {model: a}, docs: {model: b}}", "roles: the key 'docs' is given twice"),
        ("defaultHarness: [pi", "line 1"),
        ("- pi", "keys and values at the top"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, text, said):
    with pytest.raises(FleetError) as caught:
        read(tmp_path, "config.yaml", text)
    assert str(tmp_path / "config.yaml") in caught.value.message
    assert said in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize("comment", ["", "// Mine.\n"])
def test_a_key_that_json_gives_twice_is_refused(tmp_path, comment):
    text = '{"permissionProfiles": {"p": {"inaccessiblePaths": ["~/a"], "inaccessiblePaths": ["~/b"]}}}'
    with pytest.raises(FleetError, match=r"config\.json: the key 'inaccessiblePaths' is given twice"):
        read(tmp_path, "config.json", comment + text)


def test_a_mistake_in_json_with_comments_is_given_its_own_line(tmp_path):
    with pytest.raises(FleetError, match=":3 Unexpected"):
        read(tmp_path, "config.json", '// Mine.\n{"maxWorkers": 4,\n"maxRuntime" "2h"}')


def test_nothing_in_a_harness_file_is_lost_to_a_second_key_or_a_second_file(tmp_path):
    (tmp_path / "harnesses").mkdir()
    file = tmp_path / "harnesses/mine.yaml"
    text = "title: Mine\ndriver: acp\ncommand: mine\nstateFolder: .mine\ndropEnv: [A]\n"
    text += "profiles: {a: &a {args: [x]}, b: &b {<<: *a, args: [y]}, c: {<<: *b}}\n"
    file.write_text(text + "dropEnv: [B]\n")
    with pytest.raises(FleetError, match="the key 'dropEnv' is given twice"):
        harness_catalog.harness("mine", tmp_path)
    file.write_text(text)
    assert harness_catalog.harness("mine", tmp_path).profiles["c"].args == ["y"]
    file.with_suffix(".yml").write_text(text)
    with pytest.raises(FleetError, match="two files for one harness"):
        harness_catalog.harness("mine", tmp_path)


def test_two_files_are_refused(tmp_path):
    read(tmp_path, "config.yaml", "")
    with pytest.raises(FleetError, match="two config files"):
        read(tmp_path, "config.json", "{}")


def test_durations_are_systemd_s():
    assert [seconds(text) for text in ("90", 90, "1.5min", "1m 30s", "1h30m")] == [90, 90, 90, 90, 5400]


def test_the_manual_s_example_loads(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/reference/configuration.md").read_text(), re.DOTALL)
    assert read(tmp_path, "config.yaml", example).config.roles["docs"].effort == "low"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[off, no, on, true, False, ~]", ["off", "no", "on", True, False, None]),
        ("[010, 0o10, 0x10, 1_000, 1e3, .5, 1:30, 2020-01-01]", [10, 8, 16, 1000, 1000.0, 0.5, "1:30", "2020-01-01"]),
        ("[localhost, ::1]", ["localhost", "::1"]),
    ],
)
def test_yaml_is_read_as_version_1_2(text, value):
    assert config_file.parse_yaml(text) == value


@pytest.mark.parametrize("text", ["[" * 100_000, "- " * 100_000, "a: &a [*a]"], ids=["brackets", "dashes", "loop"])
def test_yaml_without_an_end_is_refused(text):
    with pytest.raises(ValueError, match=r"too (deeply|large)"):
        config_file.parse_yaml(text)


def test_no_is_false_in_a_harness_file(tmp_path):
    (tmp_path / "harnesses").mkdir()
    text = "title: Mine\ndriver: acp\ncommand: mine\nstateFolder: .mine\nprofiles: {a: {options: {trimsPrompts: no}}}\n"
    (tmp_path / "harnesses/mine.yaml").write_text(text)
    assert harness_catalog.harness("mine", tmp_path).profiles["a"].options == {"trimsPrompts": False}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_rewrite_keeps_comments_quotes_and_anchors(tmp_path, encoding):
    path = tmp_path / "config.yaml"
    text = "# Mine.\nroles:\n  a: &a {model: 'x', effort: off}  # Cheap.\n  b:\n    <<: *a\nmaxWorkers: 2\n"
    path.write_text(text + "shellRc: x\n", encoding)
    document = config_file.read(path) | {"maxWorkers": 3}
    del document["shellRc"]
    config_file.write(path, document)
    assert path.read_text() == text.replace("maxWorkers: 2", "maxWorkers: 3")


def test_a_rewrite_that_would_change_another_setting_is_refused(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(text := "roles:\n  a: &a {model: x}\n  b: {<<: *a}\n")
    with pytest.raises(FleetError, match="cannot rewrite"):
        config_file.write(path, {"roles": {"a": {"model": "x"}, "b": {}}})
    assert path.read_text() == text
