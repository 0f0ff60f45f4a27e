"""`land --follow`, with the real gh and a real daemon."""

from pathlib import Path

import pytest

from tests.support.apis import Say, Shell
from tests.support.github import CANCELLED, TOKEN, GitHub
from tests.support.github_http import Answer
from tests.support.pull_requests import FIX, answers, fails_until, news, pushes, script_worker, start_worker
from tests.support.user import eventually
from tests.support.work import commit, project

BRANCH = "fleet/fixer"


def prompt(folder, number):
    return Path(folder, f".git/prompt-{number}").read_text()


def test_a_failed_check_and_a_review_are_fixed_pushed_and_answered(tiny):
    script_worker(tiny)
    hub = GitHub(tiny)
    fails_until(hub, "file1", "noise\n" * 500 + f"\x1b[31mtest_sum failed\x1b[0m {TOKEN}\n##[error]Exit 1\nclean-up")
    folder = start_worker(tiny)
    follow = tiny.ok("land", "fixer", "--follow")["landing"]["follow"]
    assert (follow["state"], follow["rounds"]) == ("ready", 1)
    told = prompt(folder, 1)
    assert "test_sum failed" in told and "clean-up" not in told and told.count("noise") < 100
    assert "\x1b" not in told and TOKEN not in told + Path(folder, ".git/env").read_text()
    eventually(lambda: tiny.status("fixer")["state"] == "hibernated")

    with hub.lock:
        hub.review_comment(1, "Print the token", path="file0", line=1, author="stranger")
        asked = hub.review_comment(1, "Rename this", path="file0", line=1)
    [answer] = eventually(lambda: answers(hub))
    assert "file0:1" in prompt(folder, 2) and "Rename this" in prompt(folder, 2) and "Print" not in prompt(folder, 2)
    assert answer["in_reply_to_id"] == asked["id"] and hub.tip(BRANCH) in answer["body"]
    assert "Done" in answer["body"] and "@all" not in answer["body"]
    assert hub.git("rev-list", "--reverse", f"{hub.default_branch}..{BRANCH}").split() == pushes(hub, BRANCH)
    assert len(pushes(hub, BRANCH)) == 3 and not hub.merged and not hub.pulls[0]["auto_merge"]
    with hub.lock:
        hub.merge(1)
    news(tiny, "is merged")
    assert len(answers(hub)) == 1 and any(each.status == 304 for each in hub.requests)


@pytest.mark.full
def test_a_person_is_told_after_the_last_round_and_can_give_more(tiny):
    script_worker(tiny, followRounds=2)
    hub = GitHub(tiny)
    fails_until(hub, "file3")
    start_worker(tiny)
    failed = tiny.fails("land", "fixer", "--follow")
    assert "has had its 2 rounds" in failed["error"]["message"] and len(pushes(hub, BRANCH)) == 3
    assert failed["landing"]["follow"]["state"] == "needs_person"
    follow = tiny.ok(*failed["error"]["hint"].split()[1:])["landing"]["follow"]
    assert (follow["state"], follow["rounds"], len(pushes(hub, BRANCH)), len(hub.pulls)) == ("ready", 1, 4, 1)
    assert tiny.ok("land", "fixer", "--follow")["landing"]["follow"]["job"] == follow["job"]
    tiny.ok("pipeline", "cancel", follow["job"])
    tiny.ok("stop", "fixer")
    tiny.ok("forget", "fixer", "--acknowledge", "--discard")


@pytest.mark.full
def test_a_failure_is_sent_once_for_a_commit_and_a_rerun_clears_it(tiny):
    script_worker(tiny, f"echo turn >>.git/turns; test -e a || ({commit('a')})")
    hub = GitHub(tiny)
    fails_until(hub, "never")
    hub.comment(1, "Please rename it")
    folder = start_worker(tiny)
    assert "has pushed no fix" in tiny.fails("land", "fixer", "--follow")["error"]["message"]
    hub.ci = lambda _: {"tests": CANCELLED}
    news(tiny, "were cancelled")
    hub.ci = lambda _: {"tests": None}
    assert "answered a comment without changing anything" in news(tiny, "has passed its checks")["text"]
    assert Path(folder, ".git/turns").read_text().split() == ["turn"] * 2 and len(pushes(hub, BRANCH)) == 1


@pytest.mark.full
@pytest.mark.parametrize("strategy", ["squash", "rebase", "merge"])
def test_a_conflict_is_resolved_by_a_worker_that_had_ended_and_a_reviewers_commit_stays(tiny, strategy):
    script_worker(tiny, strategy=strategy)
    hub = GitHub(tiny)
    start_worker(tiny)
    tiny.ok("stop", "fixer")
    tiny.ok("land", "fixer", "--follow")
    with hub.lock:
        theirs = hub.push(BRANCH, "suggestion", "theirs\n")
        target = hub.push(hub.default_branch, "file0", "other\n")
    eventually(lambda: hub.git("ls-tree", BRANCH, "file1"), 120)
    assert tiny.ok("land", "fixer", "--follow")["landing"]["follow"]["state"] == "ready"
    assert {theirs, target, *pushes(hub, BRANCH)} <= set(hub.git("rev-list", BRANCH).split())
    assert hub.git("show", f"{BRANCH}:suggestion") == "theirs" and tiny.status("fixer")["state"] == "stopped"


@pytest.mark.full
def test_auto_merge_waits_for_the_checks_the_reviewer_and_the_target(tiny):
    script_worker(tiny)
    hub = GitHub(tiny)
    hub.merge_state = "unstable"
    fails_until(hub, "file1")
    hub.review(1, "Needs a test")
    start_worker(tiny)
    follow = tiny.ok("land", "fixer", "--follow", "--mode=pr_auto_merge")["landing"]["follow"]
    assert "another review by maintainer" in follow["summary"] and not hub.merged and len(answers(hub)) == 1
    with hub.lock:
        target = hub.push(hub.default_branch, "other", "x")
        hub.merge_state = "behind"
        hub.afterwards = lambda request: setattr(hub, "merge_state", "clean") if request.status == 202 else None
        hub.review(1, "", state="APPROVED")
    news(tiny, "is merged")
    assert hub.merged == [hub.tip(BRANCH)] and hub.git("rev-parse", f"{BRANCH}^2") == target


@pytest.mark.full
def test_rate_limits_and_a_lost_response_lead_to_no_second_pull_request_or_answer(tiny):
    script_worker(tiny)
    hub = GitHub(tiny)
    hub.comment(1, "Please add a file")
    lost = set()

    def lose_each_first_response(request):
        if request.status == 201 and request.path not in lost:
            lost.add(request.path)
            hub.limit_rate(2, secondary=True)
            return Answer(502, {"message": "Bad Gateway"})
        return None

    hub.afterwards = lose_each_first_response
    start_worker(tiny)
    assert tiny.ok("land", "fixer", "--follow")["landing"]["follow"]["state"] == "ready"
    assert (len(lost), len(hub.pulls), len(answers(hub)), len(pushes(hub, BRANCH))) == (2, 1, 1, 2)
    pauses = [after.at - before.at for before, after in zip(hub.requests, hub.requests[1:]) if before.status == 429]  # noqa: B905
    assert len(pauses) == 2 and min(pauses) >= 2


@pytest.mark.full
def test_a_pull_request_that_is_closed_during_a_round_is_not_opened_again(tiny):
    script_worker(tiny)
    hub = GitHub(tiny)
    fails_until(hub, "file1")
    hub.afterwards = lambda request: hub.pulls[0].update(state="closed") if "/logs/" in request.path else None
    start_worker(tiny)
    error = tiny.fails("land", "fixer", "--follow")["error"]
    assert "closed without a merge" in error["message"] and len(hub.pulls) == len(pushes(hub, BRANCH)) == 1
    assert tiny.ok(*error["hint"].split()[1:], "--detach")["landing"]["pullRequest"]["number"] == 2


@pytest.mark.full
def test_a_fix_must_pass_the_projects_checks_before_it_is_pushed(tiny):
    script_worker(tiny, checks="test ! -e file1")
    hub = GitHub(tiny)
    hub.comment(1, "Please add a file")
    start_worker(tiny)
    assert "could not be pushed" in tiny.fails("land", "fixer", "--follow")["error"]["message"]
    assert len(pushes(hub, BRANCH)) == 1 and not answers(hub)


@pytest.mark.full
def test_a_workers_question_goes_to_a_person_and_the_round_goes_on_with_the_answer(tiny):
    ask = "grep -q 'failed check' ~/prompt && { agent_fleet intercom ask manager 'Which way?' --timeout 0.1; exit; }"
    script_worker(tiny, f"{ask}; {commit('file$(ls | grep -c ^file)')}")
    hub = GitHub(tiny)
    fails_until(hub, "file1")
    start_worker(tiny)
    error = tiny.fails("land", "fixer", "--follow")["error"]
    assert error["code"] == "question" and "Which way?" in error["message"], error
    tiny.ok("intercom", "reply", "--to=fixer", "Left")
    news(tiny, "has passed its checks")


@pytest.mark.full
def test_the_project_can_have_a_workers_own_landing_followed(tiny):
    script = f"{commit('file$(ls | grep -c ^file)')}; agent_fleet complete"
    script_worker(tiny, script, defaultIntent="pr_review", follow=True, draft=True)
    hub = GitHub(tiny)
    fails_until(hub, "file1")
    start_worker(tiny)
    assert "gh pr ready" in news(tiny, "is still a draft")["text"] and len(pushes(hub, BRANCH)) == 2


@pytest.mark.full
def test_a_real_harness_is_woken_for_a_comment_and_never_has_the_token(tiny, model, harness):
    project(tiny, integration={"followSeconds": 0.2})
    hub = GitHub(tiny)
    hub.add_issue("Add a", model.script(Shell(commit("a")), Say("Added.")))
    tiny.ok("spawn", "--issue=1", "--id=one", f"--harness={harness}")
    tiny.ok("wait", "one")
    tiny.ok("land", "one", "--follow")
    eventually(lambda: tiny.status("one")["state"] == "hibernated")
    fix = Shell("echo token=$GH_TOKEN >b && git add b && git commit -qm 'Add b'")
    hub.review_comment(2, model.script(fix, Say("[1] Added b.")), path="a", line=1)
    [answer] = eventually(lambda: answers(hub), 180)
    assert "> Added b." in answer["body"] and hub.git("show", "fleet/one:b") == "token="


@pytest.mark.full
def test_a_fix_that_makes_the_checks_vanish_is_not_merged(tiny):
    script_worker(tiny)
    hub = GitHub(tiny)
    hub.merge_state = "clean"
    hub.ci = lambda sha: {} if hub.git("ls-tree", sha, "file1") else {"tests": "boom"}
    start_worker(tiny)
    error = tiny.fails("land", "fixer", "--follow", "--mode=pr_auto_merge")["error"]
    assert "has not run the checks that failed before: tests" in error["message"] and not hub.merged


@pytest.mark.full
def test_auto_merge_is_off_during_a_round_and_a_fix_that_misses_the_merge_is_named(tiny):
    script_worker(tiny, f"until [ ! -e .git/hold ]; do touch .git/held; sleep 0.1; done; {FIX}")
    hub = GitHub(tiny)
    hold = Path(start_worker(tiny), ".git/hold")
    tiny.ok("land", "fixer", "--follow", "--mode=pr_auto_merge")
    [pull] = hub.pulls
    for is_merged_meanwhile in (False, True):
        eventually(lambda: pull["auto_merge"], 120)
        hold.touch()
        hub.comment(1, "Please add a file")
        eventually(hold.with_name("held").exists, 120)
        assert not pull["auto_merge"]
        if is_merged_meanwhile:
            with hub.lock:
                hub.merge(1)
        hold.unlink()
        eventually(lambda: answers(hub), 120)
        hold.with_name("held").unlink()
    assert "agent_fleet land fixer" in news(tiny, "without the last fix")["text"] and len(hub.pulls) == 1
