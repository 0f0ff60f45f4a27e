"""What is particular to Pi."""

import json

import pytest

from tests.support.apis import Call, Say, Shell
from tests.support.steps import REPORT, SKILL
from tests.support.user import TOOLS

ASKING = """export default function (pi) {
  pi.registerTool({ name: "ask_me", label: "Ask", description: "asks", parameters: { type: "object", properties: {} },
    execute: async (_id, _arguments, _signal, _update, context) => ({
      content: [{ type: "text", text: "chosen: " + await context.ui.select("Which?", ["a", "b"]) }], details: {} }) });
}
"""


def run(user, *steps, flags=()):
    return user.ok("run", "--harness=pi", *flags, user.model.script(*steps))


def test_instructions_skills_and_extensions_carry_over_and_a_dialog_is_declined(user, model):
    settings = json.loads((user.home / ".pi/agent/settings.json").read_text())
    user.write(".pi/agent/settings.json", {**settings, "skills": ["../../elsewhere"]})
    user.write(".pi/agent/AGENTS.md", "My global rule.")
    user.write(".pi/agent/extensions/asking.js", ASKING)
    places = {".pi/agent/skills": "mine", ".agents/skills": "shared", "project/.pi/skills": "ours", "elsewhere": "far"}
    for folder, name in places.items():
        user.write(f"{folder}/{name}/SKILL.md", SKILL.format(name))
    assert run(user, Call("ask_me", {}), REPORT)["reply"] == "chosen: undefined"
    expected = ["My global rule.", *(f"About {name}." for name in places.values())]
    assert [text for text in expected if text not in model.requests[0].text] == []


def test_a_stored_key_command_runs_outside_and_only_provider_keys_are_passed(user, model):
    user.write(".ssh/key", "stored-key\n")
    user.write(".pi/agent/auth.json", {"scripted": {"type": "api_key", "key": "!cat ~/.ssh/key"}})
    user.env |= {"GROQ_API_KEY": "for-models", "STRIPE_API_KEY": "for-money"}
    assert run(user, Shell("echo ${GROQ_API_KEY:0:16} $STRIPE_API_KEY"), REPORT)["reply"] == "fleetplaceholder\n"
    assert model.requests[0].key == "stored-key"


def test_a_guessed_model_and_a_lowered_effort_are_stated(user, model):
    done = user.cli("run", "--harness=pi", "--model=some-mod", "--effort=max", model.script(Say("done")))
    assert "warning: Pi took the model some-mod to mean scripted/some-model" in done.stderr
    assert f"has no effort max, so Pi uses {model.requests[0].effort}" in done.stderr


@pytest.mark.full
def test_a_default_model_that_is_passed_over_is_stated(user):
    user.write(".pi/agent/settings.json", {"defaultProvider": "scripted", "defaultModel": "retired"})
    assert "your default model retired" in user.ok("spawn", "--harness=pi")["warnings"][0]


def test_an_unknown_provider_fails_the_spawn(user):
    assert "zzz/nope" in user.fails("spawn", "--harness=pi", "--model=zzz/nope")["error"]["message"]


def test_an_old_pi_is_refused_with_the_upgrade_command(user):
    user.write("old/package.json", {"name": "@earendil-works/pi-coding-agent", "version": "1.0.4"})
    user.env["PATH"] = str(user.write("old/dist/pi", "#!/bin/sh\nexec sleep 600", executable=True).parent)
    error = user.fails("spawn")["error"]
    assert error["code"] == "harness_too_old" and "npm install -g @earendil-works/pi-coding-agent" in error["hint"]


@pytest.mark.full
@pytest.mark.parametrize("behind_a_wrapper", [False, True])
def test_the_real_old_pi_is_refused_and_does_not_hang(user, behind_a_wrapper):
    folder = TOOLS / "old/node_modules/.bin"
    wrapper = user.write("wrappers/pi", f'#!/bin/sh\nexec {folder}/pi "$@"', executable=True)
    user.env["PATH"] = f"{wrapper.parent if behind_a_wrapper else ''}:{folder}:{user.env['PATH']}"
    error = user.fails("run", "--harness=pi", "hello")["error"]
    assert "npm install -g @earendil-works/pi-coding-agent" in error["message"] + error["hint"]
