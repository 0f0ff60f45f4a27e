from pathlib import Path

import pytest

from fleet.config.file import ConfigFile
from fleet.errors import FleetError
from fleet.model.launch import Budget
from fleet.routing.options import SpawnOptions
from fleet.routing.route import route
from fleet.settings.load import from_document

ALL = ("pi", "codex", "claude", "opencode", "wrapper")
OWN_PROFILE = {"profiles": {"mine": {"harness": "codex", "command": "wrapper"}}}


def decide(config=None, installed=ALL, **options):
    settings = from_document(Path("/nowhere"), ConfigFile(Path("config.yaml")), config or {})
    return route(SpawnOptions(**options), settings, lambda command: f"/bin/{command}" if command in installed else None)


def routing(**keys):
    return {"routing": keys}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "pi-peer None None"),
        ({"role": "BUILDER"}, "codex-safe None high"),
        ({"role": "builder", "effort": "minimal"}, "pi-peer None minimal"),
        ({"role": "builder", "installed": ["claude"]}, "claude-safe None None"),
        ({"role": "researcher", "needs_subagents": True}, "codex-safe None None"),
        ({"model": "OpenAI/openai/x"}, "codex-safe openai/x None"),
        ({"model": "opus-9"}, "claude-safe opus-9 None"),
        ({"model": "opuses"}, "pi-peer opuses None"),
        ({"model": "opus", "profile": "codex-minimal"}, "codex-minimal opus None"),
        ({"model": "x", "config": routing(modelRouting={"unmatchedHarness": "opencode"})}, "opencode-peer x None"),
        ({"config": {"defaultHarness": "claude"}}, "claude-safe None None"),
        ({"config": {"defaultHarness": "claude", **routing(preference=["codex"])}}, "codex-safe None None"),
        ({"config": routing(preference=["opencode", "claude"], explicitOnly=[])}, "claude-safe None None"),
        ({"config": {"defaultModels": {"pi": "gpt-9"}, "defaultEfforts": {"pi": "off"}}}, "pi-peer gpt-9 off"),
        ({"config": {"defaultProfiles": {"codex": "codex-minimal"}}, "harness": "codex"}, "codex-minimal None None"),
        (
            {"config": {"roles": {"Docs": {"profile": "mine", "model": "m"}}, **OWN_PROFILE}, "role": "docs"},
            "mine m None",
        ),
        (
            {"config": routing(roleRequirements={"qa": {"requiresSubagents": True}}), "role": "qa"},
            "codex-safe None None",
        ),
    ],
)
def test_the_choice(given, expected):
    chosen = decide(**given)
    assert f"{chosen.profile.name} {chosen.model} {chosen.effort}" == expected


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"model": "opus", "installed": ["pi"]}, "no_harness"),
        ({"model": "gpt-9", "effort": "max"}, "unknown_effort"),
        ({"harness": "pi", "config": {"disabledHarnesses": ["pi"]}}, "harness_disabled"),
        ({"profile": "mine", "config": OWN_PROFILE, "installed": ["codex"]}, "no_harness"),
        (
            {"profile": "claude-trusted", "role": "r", "config": {"roles": {"r": {"permissionProfile": "trusted"}}}},
            "needs_trust",
        ),
        (
            {"permission_profile": "p", "config": {"permissionProfiles": {"p": {"systemdProperties": {"User": "x"}}}}},
            "unsupported",
        ),
        (
            {
                "permission_profile": "p",
                "config": {"permissionProfiles": {"p": {"hardened": False, "git": "read-only"}}},
            },
            "unsupported",
        ),
    ],
)
def test_an_explicit_choice_wins_or_fails(given, code):
    with pytest.raises(FleetError) as caught:
        decide(**given)
    assert caught.value.code == code


def test_every_candidate_keeps_its_reason_and_the_permissions_survive_a_fallback():
    chosen = decide({"disabledHarnesses": ["codex"]}, ["codex", "claude", "opencode"], role="reviewer")
    reasons = [(each.harness, each.objection and each.objection.code) for each in chosen.candidates]
    assert reasons == [
        ("pi", "no_harness"),
        ("codex", "harness_disabled"),
        ("claude", None),
        ("opencode", "explicit_only"),
    ]
    assert chosen.permission_profile == "review-readonly" and "You are a reviewer" in chosen.role_instructions
    assert (
        decide(routing(fallback={"preserveRoleInstructions": False}), ["claude"], role="reviewer").role_instructions
        == ""
    )


@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        (
            {"roles": {"docs": {"harness": "codex", "model": "gpt-9"}}},
            {"role": "docs"},
            ["role docs asks for codex, but pi is used instead: cannot find Codex", "its model, gpt-9, is not used"],
        ),
        ({"roles": {"docs": {"harness": "claude", "model": "opus"}}}, {"role": "docs", "harness": "pi"}, ["opus"]),
        ({"defaultHarness": "codex"}, {}, ["defaultHarness asks for codex, but pi is used instead"]),
        ({"defaultProfiles": {"claude": "claude-minimle"}}, {"harness": "claude"}, ["instead of claude-minimle"]),
        (routing(profilePreferences={"pi": ["pi-pear"]}), {}, ["pi-peer is used instead of pi-pear"]),
        (
            {"roles": {"docs": {"profile": "mine"}}, "profiles": {"mine": {"harness": "pi", "command": "gone"}}},
            {"role": "docs"},
            ["pi-peer is used instead of mine: cannot find gone"],
        ),
        # An order of harnesses expects a fallback.
        ({}, {"role": "builder"}, []),
        (routing(preference=["codex", "pi"]), {}, []),
    ],
)
def test_a_fallback_from_what_the_user_asked_for_is_named(config, options, expected):
    warnings = decide(config, ["pi", "claude"], **options).warnings
    assert len(warnings) == len(expected), warnings
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True)), warnings


def test_a_token_budget_on_a_harness_that_may_not_count_is_a_warning(tmp_path):
    (tmp_path / "harnesses").mkdir()
    fields = "{title: Mine, driver: acp, command: mine, stateFolder: .mine, profiles: {mine: {}}}"
    (tmp_path / "harnesses/mine.yaml").write_text(fields)
    settings = from_document(tmp_path, ConfigFile(Path("config.yaml")), {})
    [warning] = route(SpawnOptions(harness="mine", budget=Budget(tokens=400)), settings, str).warnings
    assert warning.startswith("--max-tokens may not hold")


def test_missing_subagents_on_an_explicit_harness_are_a_warning():
    assert "has none" in decide(harness="pi", needs_subagents=True).warnings[0]


@pytest.mark.parametrize("slip", ["reviwer", "reveiwer", "revieweer", "reviewers", "reviewe", "rewiewer", "eviewer"])
def test_a_slip_in_a_role_is_refused(slip):
    with pytest.raises(FleetError) as caught:
        decide(role=slip)
    assert "did you mean reviewer?" in caught.value.hint


def test_another_name_is_a_custom_role():
    assert [decide(role=name).permission_profile for name in ("review", "tester", "build")] == [
        "builder-restricted"
    ] * 3
