"""The project's commit hooks run as checks in a sandbox, or a landing says that they did not."""

import pytest

from fleet.workspaces import commit_hooks
from fleet.workspaces.git import Git
from tests.support import roles
from tests.support.user import TOOLS
from tests.support.work import build, commit, git, project, run_in, subjects

NO_TODO = "if git diff --cached | grep TODO; then exit 3; fi"
CONVENTIONAL = """grep -q '^feat: ' "$1" || { echo "use feat"; exit 1; }"""
PRE_COMMIT_CONFIG = """repos:
- repo: local
  hooks:
  - {id: todo, name: todo, language: pygrep, entry: TODO, exclude: yaml, stages: [pre-commit]}
  - {id: feat, name: use feat, language: pygrep, entry: '^feat: ', args: [--negate], stages: [commit-msg]}
"""


def hook(user, path, script):
    user.write(f"project/{path}", f"#!/bin/sh\n{script}\n").chmod(0o755)


def in_git_folder(user):
    hook(user, ".git/hooks/helper", f"touch {user.home}/escaped; {NO_TODO}")
    hook(user, ".git/hooks/pre-commit", '"$(dirname "$0")/helper"')
    hook(user, "scripts/message", CONVENTIONAL)
    (user.repo / ".git/hooks/commit-msg").symlink_to("../../scripts/message")
    return "scripts/message"


def with_husky(user):
    user.write("project/.husky/pre-commit", f'. "$(dirname -- "$0")/_/husky.sh"\n{NO_TODO}\n')
    user.write("project/.husky/commit-msg", CONVENTIONAL)
    return ".husky/commit-msg"


def with_pre_commit(user):
    user.env["PATH"] += f":{TOOLS}/pre-commit/bin"
    user.write("project/.pre-commit-config.yaml", PRE_COMMIT_CONFIG)
    return ".pre-commit-config.yaml"


def test_hooks_are_found_where_git_husky_and_pre_commit_keep_them(user):
    def found():
        return [hook.source for hook in commit_hooks.find(Git(user.repo, user.env))]

    user.write("project/.git/hooks/pre-commit", "This is not executable.")
    assert found() == []
    with_pre_commit(user)
    assert found() == [".pre-commit-config.yaml"] * 2
    in_git_folder(user)
    assert found() == [".git/hooks/pre-commit", ".git/hooks/commit-msg"]
    # A link among the project's files may lead anywhere, so what it leads to is never copied into a sandbox.
    (user.repo / "scripts/message").unlink()
    (user.repo / "scripts/message").symlink_to(user.repo / ".git/hooks/helper")
    assert commit_hooks.find(Git(user.repo, user.env))[1].to_copy == ()

    (user.repo / ".pre-commit-config.yaml").unlink()
    for name in ("h", "pre-commit", "commit-msg"):  # Husky 9 makes a wrapper for every hook, used or not.
        hook(user, f"web/.husky/_/{name}", "")
    user.write("project/web/.husky/pre-commit", "npm test")
    user.git("config", "core.hooksPath", "web/.husky/_")
    user.git("config", "hook.lint.event", "commit-msg")
    user.git("config", "hook.lint.command", "lint")
    assert found() == ["web/.husky/pre-commit", "hook.lint in git's config"]


@pytest.mark.full
@pytest.mark.parametrize("install", [in_git_folder, with_husky, with_pre_commit])
def test_hooks_hold_the_work_back_and_the_work_cannot_turn_them_off(tiny, install):
    def land(*flags):
        return ["land", "one", "--mode=direct", *flags]

    definition = install(tiny)
    tiny.git("add", ".")
    tiny.git("commit", "-qm", "Add hooks", "--no-verify")
    roles.give(tiny, "once", reintegration={"auto_rebase_retry_limit": 0})
    build(tiny, "one", f"{commit('a', 'TODO', 'feat: a')}; {commit(definition, 'true', 'No hook')}", "--role=once")
    [warning] = tiny.ok(*land("--dry-run"))["landing"]["warnings"]
    assert warning.startswith("not run: the pre-commit hook") and "integration.hooks" in warning
    project(tiny, integration={"hooks": True})
    error = tiny.fails("land", "one")["error"]
    assert error["code"] == "check_failed" and "pre-commit hook" in error["message"] and "TODO" in error["message"]
    run_in(tiny, "one", commit("a", "done", "feat: finish"))
    error = tiny.fails(*land("--strategy=rebase"))["error"]
    assert "use feat" in error["message"] and error["message"].endswith("No hook") and "reword" in error["hint"]
    assert "--summary" in tiny.fails(*land("--summary=Words"), status=2)["error"]["hint"]
    assert "checks failed" not in tiny.cli("list").stdout
    landed = tiny.ok(*land())["landing"]
    assert [check["exitCode"] for check in landed["checks"]] == [0, 0] and landed["warnings"] == []
    assert subjects(tiny)[0] == "feat: a" and not (tiny.home / "escaped").exists()


@pytest.mark.full
def test_a_refusal_of_our_own_merge_message_does_not_go_back_to_the_worker(tiny):
    hook(tiny, ".git/hooks/commit-msg", 'grep -q "^feat: " "$1"')
    project(tiny, integration={"hooks": True, "defaultIntent": "direct"})
    build(tiny, "one", commit("a", "x", "feat: a"))
    refused = tiny.cli("land", "one", "--strategy=merge")
    assert refused.returncode == 2 and "--summary" in refused.stderr and "sending the work back" not in refused.stderr
    tiny.ok("land", "one", "--strategy=merge", "--summary=feat: merge a")
    assert subjects(tiny)[0] == "feat: merge a"


@pytest.mark.full
def test_what_a_hook_would_change_is_not_lost_in_silence(tiny):
    hook(tiny, ".git/hooks/pre-commit", "sed -i s/ugly/tidy/ a; git add a")
    hook(tiny, ".git/hooks/commit-msg", 'echo "Change-Id: I1" >>"$1"')
    project(tiny, integration={"hooks": True, "defaultIntent": "direct"})
    build(tiny, "one", commit("a", "ugly"))
    assert "+tidy" in tiny.fails("land", "one", "--dry-run")["error"]["message"]
    run_in(tiny, "one", "echo tidy >a")
    assert (
        tiny.ok("land", "one")["landing"]["warnings"] == [commit_hooks.EDIT_NOTICE]
        and git(tiny, "show", "HEAD:a") == "tidy"
    )


@pytest.mark.full
@pytest.mark.parametrize("granted", [".githooks", ".githooks/lib.sh"])
def test_a_global_hook_can_use_the_neighbours_that_the_worker_may_read(tiny, granted):
    script = tiny.write(".githooks/pre-commit", "#!/bin/sh\necho lint error; exit 1\n", executable=True)
    library = tiny.write(".githooks/lib.sh", "lint() { echo fine; }\n")
    tiny.git("config", "--global", "core.hooksPath", "~/.githooks")
    project(tiny, integration={"hooks": True})
    build(tiny, "one", commit("a"))
    assert "hides" not in tiny.fails("land", "one", "--dry-run")["error"]["hint"]
    assert "hides" not in tiny.cli("status", "one").stdout

    script.write_text('#!/bin/sh\n. "$(dirname "$0")/lib.sh"\nlint\n')
    hint = tiny.fails("land", "one", "--dry-run")["error"]["hint"]
    assert f"agent_fleet grant one --read {library}\n" in hint and str(script) not in hint
    tiny.ok("grant", "one", "--read", str(tiny.home / granted))
    assert tiny.ok("land", "one", "--dry-run")["landing"]["checks"][0]["output"] == "fine\n"


@pytest.mark.full
def test_the_hint_for_a_hidden_path_works_for_an_ended_worker(tiny):
    needed = tiny.write("data/needed", "x")
    build(tiny, "one", commit("a"))
    tiny.ok("stop", "one")
    land = ["land", "one", "--dry-run", f"--check=cat {needed}"]
    assert f"agent_fleet spawn --id one --read {needed}\n" in tiny.fails(*land)["error"]["hint"]
    tiny.ok("spawn", "--id", "one", "--read", str(needed))
    tiny.ok(*land)
