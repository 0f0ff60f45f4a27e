import pytest

from tests.support.settings import KEY, harness_settings
from tests.support.user import systemctl

EXPECTED = {"claude": "opus", "codex": "gpt-5.5", "pi": "scripted/m1", "opencode": "scripted/m1"}


@pytest.mark.parametrize("harness", EXPECTED)
def test_a_harness_lists_its_models_offline_and_leaves_no_worker(user, model, harness):
    listed = user.ok("models", f"--harness={harness}")["models"]
    assert "high" in {each["model"]: each["efforts"] for each in listed}[EXPECTED[harness]]
    assert model.requests == [] and not user.paths.database.exists()
    routed = user.ok("route", f"--harness={harness}", f"--model={EXPECTED[harness]}", "--effort=high")
    assert routed["unchecked"] == (["that it has a login"] if harness == "opencode" else [])


@pytest.mark.full
def test_the_answer_is_cached_until_the_settings_change(user):
    def names():
        return {each["model"] for each in user.ok("models", "--harness=pi")["models"]}

    assert "scripted/other" in names()
    user.env["XDG_RUNTIME_DIR"] = str(user.repo)  # Nothing can be started now.
    assert "scripted/other" in names()
    assert [each["model"] for each in user.ok("variants", "m1", "--harness=pi")["variants"]] == ["scripted/m1"]
    assert "scripted/m1" in user.fails("variants", "scripted/m2", "--harness=pi")["error"]["hint"]
    del user.env["XDG_RUNTIME_DIR"]
    settings = harness_settings(user.model.url)[".pi/agent/models.json"]
    settings["providers"]["scripted"]["models"].pop()
    user.write(".pi/agent/models.json", settings)
    assert "scripted/other" not in names()


@pytest.mark.full
def test_a_variant_that_the_model_lacks_is_refused_before_a_spawn(user):
    user.ok("models", "--harness=opencode")
    error = user.fails("spawn", "--harness=opencode", "--model=scripted/m1", "--effort=max")["error"]
    assert error["code"] == "unknown_effort" and "high" in error["hint"]
    assert user.ok("list") == {"workers": []}
    assert "worker" not in systemctl("list-units", "--no-legend", f"{user.paths.name}*")


@pytest.mark.full
def test_routing_passes_over_a_harness_that_is_known_to_have_no_login(user):
    keys = {name: user.env.pop(name) for name in list(user.env) if user.env[name] == KEY}
    for harness in ("pi", "codex", "claude"):
        assert "has no login" in user.ok("models", f"--harness={harness}")["warnings"][0]
    assert user.fails("route")["error"]["message"].count("has no login") == 3
    user.env |= keys
    assert user.ok("route")["harness"] == "pi"
