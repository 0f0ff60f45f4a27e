"""The demo: a builder fixes a test and a reviewer checks it. Then three tasks land, and a fourth cannot be done.

With the scripted model, a night of work on GitHub issues follows.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.apis import Say, Shell
from tests.support.model import ScriptedModel
from tests.support.user import User
from tools import demo_night

SAMPLE = {
    ".gitignore": "__pycache__/\n",
    "stats.py": "def mean(numbers):\n    return sum(numbers) / (len(numbers) + 1)\n",
    "test_stats.py": """\
import unittest

from stats import mean


class MeanTest(unittest.TestCase):
    def test_mean(self):
        self.assertEqual(mean([1, 2, 3]), 2)
""",
}
TEST = "python3 -B -m unittest -q"
FIX = "Fix the failing test."
# Each builder's harness, and the function that it adds. The first two both go at the end of one file.
TASKS = {
    "claude": ("stats", "total", "sum(numbers)", 6),
    "codex": ("stats", "spread", "max(numbers) - min(numbers)", 2),
    "pi": ("ranks", "largest", "max(numbers)", 3),
}
REVIEW = "Review the uncommitted change, run the tests, and give your verdict."
IMPOSSIBLE = "Copy the figures from ~/survey.csv into a test"
DEPENDENT = "Describe the survey test in a README"


def show(command, repo, env, *, must_fail=False):
    print(f"\n$ {shlex.join([Path(command[0]).name, *command[1:]])}", flush=True)
    failed = subprocess.run(command, cwd=repo, env=env, stdin=subprocess.DEVNULL).returncode != 0
    if failed != must_fail:
        sys.exit("\nThe demo failed at that command.")


def play(repo, env, builder, reviewer, tasks):
    """Run the demo. `builder`, `reviewer` and each task are a text and its flags. The last task cannot be done."""
    repo.mkdir()
    for name, text in SAMPLE.items():
        (repo / name).write_text(text)
    git = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.invalid", "-c", "commit.gpgSign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add a mean with a bug"]):
        subprocess.run([*git, *arguments], cwd=repo, env=env, check=True)

    fleet = str(Path(sys.executable).with_name("agent_fleet"))
    try:
        show(TEST.split(), repo, env, must_fail=True)
        show([fleet, "run", *builder, "--id", "builder", "--check", TEST], repo, env)
        show(["git", "--no-pager", "diff"], repo, env)
        show([fleet, "spawn", *reviewer, "--id", "reviewer", "--permission-profile", "review-readonly"], repo, env)
        for arguments in (["wait", "reviewer"], ["logs", "reviewer"], ["status", "reviewer"], ["stop", "--all"]):
            show([fleet, *arguments], repo, env)
        subprocess.run([*git, "commit", "-qam", "Correct the mean"], cwd=repo, env=env, check=True)
        for task in tasks:
            show([fleet, "task", "create", *task], repo, env)
        show([fleet, "task", "create", DEPENDENT, "--needs", str(len(tasks))], repo, env)
        show([fleet, "task", "drain", "--workers", "3", "--mode", "direct", "--check", TEST], repo, env, must_fail=True)
        show([fleet, "task", "list"], repo, env)
        listed = subprocess.run([fleet, "task", "list", "--json"], cwd=repo, env=env, capture_output=True).stdout
        left = {task["title"]: task["state"] for task in json.loads(listed)["tasks"]}
        if left != {IMPOSSIBLE: "failed", DEPENDENT: "blocked"}:
            sys.exit("\nThe demo failed: only the task that cannot be done, and the one that needs it, should be left.")
        show(["git", "--no-pager", "log", "--stat", "--format=%n%s", "-3"], repo, env)
        show(TEST.split(), repo, env)
    finally:
        subprocess.run([fleet, "shutdown"], cwd=repo, env=env, stdout=subprocess.DEVNULL)
    print("\nThe tests pass, the task that could not be done is still open, and no process is left.")


def verdict(request):
    output = request.tool_output
    tests = "pass" if "\nOK" in output else "FAIL"
    write = "was refused" if "Read-only file system" in output else "SUCCEEDED"
    return f"The divisor is right now, and the tests {tests}. My own try at editing the file {write}."


def title(module, name):
    return f"Add {name}() to {module}.py, with a test"


def build(model, module, name, body, expected):
    """If its work comes back, it keeps both sides of the conflict."""
    test = f"import unittest, {module}\nclass Test(unittest.TestCase):\n"
    test += f"    def test(self): self.assertEqual({module}.{name}([1, 2, 3]), {expected})\n"
    add = f"printf '\\n\\ndef {name}(numbers):\\n    return {body}\\n' >>{module}.py"
    write = Shell(f"{add}; printf %s {shlex.quote(test)} >test_{name}.py; git add -A; git commit -qm 'Add {name}'")
    merge = "git merge $(git for-each-ref --format='%(refname)' refs/remotes)"
    resolve = Shell(f"{merge}; sed -i '/^[<=>]\\{{7\\}}/d' {module}.py; {TEST} && git commit -qam 'Keep both'")
    return model.script(write, Say(f"I added {name}()."), resolve, Say("I kept both functions."))


def scripted():
    print("The model is SCRIPTED, on loopback. Codex, Claude Code, Pi, systemd and the sandboxes are real.")
    user = User(ScriptedModel())
    edit = Shell("sed -i 's/(len(numbers) + 1)/len(numbers)/' stats.py")
    fix = user.model.script(Shell(TEST), edit, Say("mean() divided by one too many. I corrected the divisor."))
    review = user.model.script(Shell(f"git diff --stat; {TEST}; echo '# seen' >>stats.py"), Say(verdict))
    builder, reviewer = [f"{FIX} ({fix})", "--harness", "codex"], [f"{REVIEW} ({review})", "--harness", "claude"]
    tasks = [
        [title(*task[:2]), "--body", build(user.model, *task), "--harness", harness] for harness, task in TASKS.items()
    ]
    gives_up = user.model.script(Shell("cat ~/survey.csv"), Say("I could not do this: there is no ~/survey.csv."))
    tasks.append([IMPOSSIBLE, "--body", gives_up, "--harness", "claude"])
    play(user.home / "sample", user.env, builder, reviewer, tasks)
    demo_night.play(show)


def real(harness):
    print("This uses your own harness and key, for six short tasks, in a temporary fleet and repository.")
    flags = ["--harness", harness] if harness else []
    with tempfile.TemporaryDirectory(prefix="agent-fleet-demo-") as folder:
        play(
            Path(folder, "sample"),
            {**os.environ, "AGENT_FLEET_HOME": f"{folder}/fleet"},
            [FIX, *flags],
            [REVIEW, *flags],
            [*([title(*task[:2]), *flags] for task in TASKS.values()), [IMPOSSIBLE, *flags]],
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--harness")
    options = parser.parse_args()
    real(options.harness) if options.real else scripted()
