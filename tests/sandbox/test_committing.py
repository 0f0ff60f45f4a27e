"""A worker with `git: full` commits in the user's own repository, so it must do that as the user's git would."""

import shutil

import pytest

from tests.support.marks import only_in_full
from tests.support.user import TOOLS
from tests.support.work import git


@pytest.fixture
def commits(tiny):
    tiny.write(".config/agent-fleet/permissions/committer.yaml", "git: full")
    tiny.git("config", "--global", "user.name", 'A "Sample" \\ #1')
    tiny.git("config", "--global", "user.email", "sample@example.invalid")

    def commits(command):
        task = f"shell ({command} && git add -A && git commit -qm Work) 2>&1; echo status $?"
        return tiny.ok("run", "--permission-profile=committer", task)["reply"]

    return commits


def test_the_user_s_name_and_line_endings_hold_and_no_other_setting_is_shown(tiny, commits):
    work = tiny.write("work.gitconfig", "[user]\nemail = work@example.invalid")
    tiny.git("config", "--global", "includeIf.gitdir:~/project/.path", work)
    tiny.git("config", "--global", "http.extraHeader", "Authorization: t0ken-of-mine")
    tiny.write(".config/git/config", "[core]\nautocrlf")
    assert "status 0" in commits(r"printf 'x\r\n' >a && test $(git config -l | grep -c t0ken) = 0")
    assert git(tiny, "log", "-1", "--format=%an <%ae>") == 'A "Sample" \\ #1 <work@example.invalid>'
    assert tiny.git("show", "HEAD:a") == b"x\n"


@pytest.mark.parametrize("file", [".config/git/ignore", *only_in_full(".gitignore_global", "xdg/git/ignore")])
def test_what_the_user_ignores_is_not_committed(tiny, commits, file):
    tiny.write(file, ".env\n")
    if file.startswith("xdg"):
        tiny.env["XDG_CONFIG_HOME"] = str(shutil.copytree(tiny.home / ".config", tiny.home / "xdg", dirs_exist_ok=True))
    if file == ".gitignore_global":
        tiny.git("config", "--global", "core.excludesFile", f"~/{file}")
    tiny.write("project/.env", "KEY=1")
    assert "status 0" in commits("touch a")
    assert git(tiny, "show", "--format=", "--name-only") == "a"


def test_lfs_files_go_through_their_filter(tiny, commits):
    tiny.env["PATH"] += f":{TOOLS}/git-lfs/bin"
    tiny.git("lfs", "install")
    tiny.git("lfs", "track", "*.bin")
    assert "status 0" in commits("echo large >a.bin")
    assert git(tiny, "lfs", "ls-files", "-n") == "a.bin" and "OK" in git(tiny, "lfs", "fsck")


def test_a_filter_that_the_sandbox_hides_fails_the_commit(tiny, commits):
    tiny.git("config", "--global", "filter.My.own.clean", tiny.write("hidden/scrub", "#!/bin/sh\n", executable=True))
    tiny.write(".config/git/attributes", "*.log filter=My.own\n")
    assert "clean filter 'My.own' failed" in commits("echo private >a.log")
    assert git(tiny, "log", "--format=%s") == "Start"


@pytest.mark.full
def test_a_filter_that_only_cleans_lets_its_files_be_checked_out(tiny, commits):
    tiny.git("config", "--global", "filter.loud.clean", "tr a-z A-Z")
    tiny.write("project/.gitattributes", "*.txt filter=loud\n")
    assert "status 0" in commits("echo quiet >a.txt && git add a.txt && rm a.txt && git checkout a.txt")
    assert git(tiny, "show", "HEAD:a.txt") == "QUIET"
