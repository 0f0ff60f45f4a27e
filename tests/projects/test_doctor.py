"""`doctor --project`, and what `doctor` meets in the current project."""

import pytest

from tests.support.projects import SETTINGS, add_files, settings
from tests.support.steps import configure


def by_name(result):
    return {check["name"]: check for check in result["checks"]}


def assert_nothing_is_left(user):
    assert user.git("for-each-ref", "--format=%(refname)").split() == [user.git("symbolic-ref", "HEAD").strip()]
    assert list(user.paths.workspaces.iterdir()) == [] and user.ok("list", "--all")["workers"] == []


@pytest.mark.full
def test_each_failed_check_is_explained_and_nothing_is_left(tiny):
    data = tiny.write("data/seed.sql", "")
    add_files(tiny, {".gitignore": ".env\n", ".env": "A=1"})
    tiny.write("project/forgotten.sh", "")
    tiny.env["DATABASE_URL"] = "postgres:///app"
    advice = {
        f"cat {data}": f"--read {data}",
        "cat .env": "add `copy: [.env]`",
        "sh forgotten.sh": "git add forgotten.sh",
        "no-such-runner": "`no-such-runner` is not on your PATH",
        'echo "${DATABASE_URL:?}"': "--env DATABASE_URL",
        "cat ../data/seed.sql": f"write {data}",
        "exit 3": "see whether the command passes there",
    }
    configure(tiny, shellRc="export FROM_RC=1")
    passing = 'test -e made -a "$FROM_RC" = 1'
    settings(tiny, setup="touch made", teardown="true", integration={"checks": [*advice, passing]})
    checks = by_name(tiny.fails("doctor", "--project"))
    assert [checks[name]["status"] for name in ("setup", f"check `{passing}`", "teardown")] == ["ok"] * 3
    for command, words in advice.items():
        assert checks[f"check `{command}`"]["status"] == "failure" and words in checks[f"check `{command}`"]["fix"]
    assert not (tiny.repo / "made").exists() and tiny.model.requests == []
    assert_nothing_is_left(tiny)


def test_a_failed_setup_is_shown_with_its_output_and_no_check_runs(tiny):
    tool = tiny.write("tools/prepare.sh", "")
    settings(tiny, setup=["echo installing", f"sh {tool}"], integration={"checks": "true"})
    done = tiny.cli("doctor", "--project")
    assert done.returncode == 1 and "installing" in done.stdout and f"--read {tool}" in done.stdout
    assert "check `true`" not in done.stdout
    assert_nothing_is_left(tiny)


def test_a_project_that_cannot_be_tried_says_why(services):
    services.write(f"project/{SETTINGS}", "setup: {")
    assert SETTINGS in by_name(services.fails("doctor", "--project"))["settings"]["detail"]
    plain = services.write("plain/file", "").parent
    assert "not in a git repository" in by_name(services.fails("doctor", "--project", cwd=plain))["workspace"]["detail"]


@pytest.mark.full
def test_the_doctor_starts_a_harness_in_the_current_project_or_else_in_an_empty_folder(user):
    user.write(".config/agent-fleet/config.yaml", "disabledHarnesses: [claude, pi, opencode, gemini, hermes]")
    shim = f'#!/bin/sh\n[ -e .broken ] && echo no such version >&2 && exit 1\nPATH={user.env["PATH"]} exec codex "$@"\n'
    user.env["PATH"] = f"{user.write('shims/codex', shim, executable=True).parent}:{user.env['PATH']}"
    user.write("project/.broken", "")
    assert "no such version" in by_name(user.fails("doctor"))["codex"]["detail"]
    assert by_name(user.ok("doctor", cwd=user.home))["codex"]["status"] != "failure"
