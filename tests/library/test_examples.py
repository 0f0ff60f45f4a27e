"""The programs and the workflow in examples/."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.support import toolchains
from tests.support.apis import Say, Shell
from tests.support.isolate import CHECKOUT
from tests.support.steps import configure
from tests.support.user import OUR_PROGRAM
from tests.support.work import commit, commit_as_user, subjects

EXAMPLES = CHECKOUT / "examples"


def run_example(user, name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, cwd=user.repo, env=user.env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


@pytest.mark.full
def test_the_three_programs_work(user, model):
    configure(user, defaultHarness="claude")
    model.unscripted = lambda _: Say(json.dumps({"faults": [{"file": "README.md", "problem": "It is short."}]}))
    review = run_example(user, "structured_review.py")
    assert (review.returncode, review.stdout) == (1, "README.md: It is short.\n")

    built = run_example(user, "build_and_land.py", model.script(Shell(commit("one")), Say("Added it.")), "test -e one")
    assert built.returncode == 0 and "Added it." in built.stdout and "[Bash]" in built.stdout
    assert subjects(user)[0] == "Add one"

    asked = run_example(user, "ask_several.py", model.script(Say("In cache.py.")), "claude", "codex")
    assert asked.stdout.count("In cache.py.") == 2


@pytest.mark.full
def test_the_programs_pass_a_strict_type_check(tmp_path):
    command = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={tmp_path}", *EXAMPLES.glob("*.py")]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.full
def test_the_workflow_passes_actionlint_and_its_review_step_gives_the_verdict(user, model):
    subprocess.run([toolchains.program("actionlint"), EXAMPLES / "review.yml"], check=True)
    script = yaml.safe_load((EXAMPLES / "review.yml").read_text())["jobs"]["review"]["steps"][-1]["run"]
    commit_as_user(user, "cart.py", "total = 1\n")
    summary = user.home / "summary"
    env = {"BASE": "HEAD~", "RUNNER_TEMP": str(user.home), "GITHUB_STEP_SUMMARY": str(summary)}
    env |= user.env | {"PATH": f"{OUR_PROGRAM.removesuffix('/agent_fleet')}:{user.env['PATH']}"}
    for faults, status in (([], 0), (["The total is wrong."], 1)):
        model.unscripted = lambda _, faults=faults: Say(json.dumps({"faults": faults}))
        assert subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=user.repo, env=env).returncode == status
    assert summary.read_text() == "- The total is wrong.\n"
