"""A commit's message comes from the worker, and never from a prompt or from agent-fleet's own text."""

import json

import pytest

from fleet.workspaces import messages
from fleet.workspaces.landing_question import QUESTION
from tests.support.apis import Say, Shell
from tests.support.github import GitHub
from tests.support.steps import inside
from tests.support.work import build, commit, git, project, subjects

SIGNED = "Signed-off-by: Ada <ada@example.com>"


def test_several_commits_become_one_message_with_each_trailer_once():
    commits = [
        "WIP",
        f"Add paging\n\nIt was slow.\n\nFixes: #12\n{SIGNED}\n",
        f"fixup! Add paging\n\n{SIGNED}",
        f"Test paging\r\n\r\nCo-authored-by: Bo <bo@example.com>\r\n\r\nIt \x1b[31mpasses.\r\n\r\n{SIGNED}",
    ]
    trailers = f"Fixes: #12\n{SIGNED}\nCo-authored-by: Bo <bo@example.com>\n"
    assert (
        messages.of_commits(commits)
        == f"Add paging\n\nIt was slow.\n\n- WIP\n\n- Test paging\n\n  It passes.\n\n{trailers}"
    )
    assert messages.of_summary(f"feat: page\n\n{SIGNED}", commits[1:2]) == f"feat: page\n\n{SIGNED}\nFixes: #12\n"
    assert messages.of_commits(["fix: one line\n"]) == "fix: one line\n" and messages.of_commits(["\n"]) == ""


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("Add paging\nIt was slow.", "Add paging\n\nIt was slow."),
        ("Sure!\n```text\nAdd paging\n\nIt was slow.\n```\nAnything else?", "Add paging\n\nIt was slow."),
        ("Here is the commit message:\n\n**Add paging**", "Add paging"),
        ('Commit message: "Add paging"', "Add paging"),
        ("`limit` now bounds `/users`", "`limit` now bounds `/users`"),
        (f"I added paging. {'It is long. ' * 9}End.", f"I added paging\n\nI added paging. {'It is long. ' * 9}End."),
        ("Which changes do you mean?", ""),
        (QUESTION.splitlines()[-1], ""),
        ("...", ""),
    ],
)
def test_an_answer_is_taken_out_of_a_reply(reply, message):
    assert messages.from_answer(reply, QUESTION) == message


@pytest.mark.parametrize(
    ("changes", "subject"),
    [
        ([("A", "a"), ("A", "new\nline")], "Add a and new line"),
        ([("D", "caf\udce9")], "Remove caf\ufffd"),
        ([("A", "src/a"), ("M", "src/b"), ("D", "src/c/d")], "Update 3 files in src"),
        ([("M", "x" * 80)], "Update 1 file"),
    ],
)
def test_a_diff_is_described_plainly(changes, subject):
    assert messages.subject_of(messages.of_changes(changes)) == subject


@pytest.mark.full
def test_a_worker_that_has_ended_is_asked_once_and_names_the_pull_request(user, model):
    hub = GitHub(user)
    task = model.script(Shell("echo x >a"), Say("done"), Say(f"```\nAdd the file a\n\nWhy.\n\n{SIGNED}\n```"))
    user.ok("run", "--worktree", "--harness=claude", "--id=one", task)
    asked_before = len(model.requests)
    assert user.ok("land", "one", "--dry-run") and len(model.requests) == asked_before
    assert user.ok("land", "one", "--mode=pr_review")["landing"]["warnings"] == []
    assert "need a commit message" in model.requests[-1].text
    assert (hub.pulls[0]["title"], hub.pulls[0]["body"]) == ("Add the file a", f"Why.\n\n{SIGNED}")
    worker = user.status("one")
    assert worker["state"] == "stopped" and not worker["workspace"]["unlanded"]
    asked = len(model.requests)
    user.ok("land", "one")
    user.ok("land", "one", "--mode=direct")
    assert subjects(user) == subjects(user, "fleet/one") == ["Add the file a", "Start"] and len(model.requests) == asked


@pytest.mark.full
def test_without_an_answer_the_task_s_title_or_the_diff_names_the_work(tiny):
    project(tiny, integration={"defaultIntent": "direct"})
    build(tiny, "one", "touch a")
    tiny.ok("land", "one")
    assert sum("need a commit" in each for each in json.loads(tiny.ok("ask", "one", "recall")["reply"])["prompts"]) == 1
    tiny.ok("task", "create", "Make the file b")
    build(tiny, "two", "touch b; agent_fleet task claim 1")
    assert inside(tiny, "two", "complete")["landing"]["warnings"] == []
    build(tiny, "three", f"{commit('c')} -m '{SIGNED}'")
    inside(tiny, "three", "complete", "--summary=Make the file c")
    assert subjects(tiny) == ["Make the file c", "Make the file b", "Add a", "Start"]
    assert git(tiny, "log", "-1", "--format=%(trailers)") == SIGNED


@pytest.mark.full
def test_a_drain_and_a_pipeline_land_no_line_of_their_prompts(tiny):
    tiny.ok("task", "create", "Make the file a", "--body=shell touch a; echo done")
    tiny.ok("task", "create", "Make two files", f"--body=shell {commit('b')}; {commit('c')}; echo done", "--needs=1")
    tiny.ok("task", "drain", "--role=implementer", "--mode=direct", "--strategy=rebase")
    assert subjects(tiny) == ["Add c", "Add b", "Make the file a", "Start"]
    tiny.ok("pipeline", "run", "--stages=implementer", "--branch=piped", "shell touch d; echo done")
    assert git(tiny, "log", "-1", "--format=%B", "piped") == "Add d"
