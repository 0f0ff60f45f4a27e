import re

import pytest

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
        ("defaultHarness: pi\ndefaultHarness: codex", "duplicate key"),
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
    [example] = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/configuration.md").read_text(), re.DOTALL)
    assert read(tmp_path, "config.yaml", example).config.roles["docs"].effort == "low"
