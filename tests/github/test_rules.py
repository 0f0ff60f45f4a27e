"""The parts that need no daemon: remotes, the API's client, descriptions, comments and verdicts."""

import pytest

from fleet.config.keys import Integration
from fleet.errors import FleetError
from fleet.workspaces import landing
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub as Client
from fleet.workspaces.hosting import remotes, untrusted
from fleet.workspaces.hosting.api import RateLimitedError, UnavailableError
from fleet.workspaces.pull_requests import checks, description, wording
from fleet.workspaces.pull_requests.checks import HostedCheck
from fleet.workspaces.pull_requests.comments import Comment, Comments, Discussion
from fleet.workspaces.pull_requests.verdict import Reading, judge
from tests.support.github import GitHub


@pytest.fixture
def hub(bare_services):
    return GitHub(bare_services)


def client_of(hub):
    return Client(Git(hub.user.repo, hub.user.env), Integration())


def test_a_remote_is_resolved_through_ssh_aliases_and_shorthands(bare_services):
    user = bare_services
    config = user.write(
        "ssh-config", "Host github-work\n HostName ssh.github.com\nHost corp\n HostName git.corp.invalid\n"
    )
    user.git("config", "core.sshCommand", f"ssh -F {config}")
    user.git("config", "url.git@github-work:.insteadOf", "work:")
    for url, host in {
        "git@github-work:o/r": "github.com",
        "ssh://git@corp:2222/o/r.git": "git.corp.invalid",
        "work:o/r": "github.com",
        "https://name:secret@www.github.com/o/r.git/": "github.com",
        "https://corp/o/r": "corp",
    }.items():
        assert remotes.of_url(Git(user.repo, user.env), url) == (host, "o/r")
    assert remotes.of_url(Git(user.repo, user.env), "/srv/o/r.git") is None


def test_lists_are_paged_and_cached_and_a_rate_limit_holds_back_every_request(hub):
    api, path = client_of(hub).api, "repos/sample/project/issues/1/comments"
    for _ in range(100):
        hub.comment(1, "Hello")
    assert len(api.get_all(path)) == 100
    hub.comment(1, "On the second page")
    assert api.get_all(path) == api.get_all(path) == hub.comments
    assert [each.status for each in hub.requests] == [200, 200, 200, 304, 304]
    hub.limit_rate(600)
    for each in (api, client_of(hub).api):
        with pytest.raises(RateLimitedError):
            each.get(path)
    assert len(hub.requests) == 6


def test_a_remote_that_is_down_is_an_outage_and_a_missing_branch_is_not(hub):
    with pytest.raises(FleetError) as missing:
        client_of(hub).tip_of("missing", "workspace")
    assert not isinstance(missing.value, UnavailableError)
    hub.user.git("config", "url.http://127.0.0.1:1/.insteadOf", "https://github.localhost/")
    hub.user.git("config", "--unset", f"url.{hub.remote}.insteadOf")
    with pytest.raises(UnavailableError):
        client_of(hub).pushed_tip("work")


def test_only_open_comments_of_writers_wait_and_each_is_answered_once(hub):
    hub.git("branch", "work")
    hub.push("work", "a.py", "x")
    github = client_of(hub)
    pull = github.pull_request("work", hub.default_branch, title="Work", body="", draft=False)
    first = hub.review_comment(1, "Why?", path="a.py", line=7, start_line=3)
    hub.review_comment(1, "Outdated", path="b.py", line=None, original_line=2)
    hub.resolved.add(hub.review_comment(1, "Resolved", path="a.py", line=1)["id"])
    hub.review_comment(1, "Unsent", path="a.py", line=1, review=hub.review(1, "Unsent", state="PENDING"))
    hub.review(1, "Looks good", state="APPROVED")
    hub.comment(1, f"Hush\n<!-- agent-fleet answers line-{first['id']} -->", author="stranger")
    comments = Comments(github, 1)
    waiting = comments.read(pull).unanswered
    assert [each.place for each in waiting] == ["a.py:3-7", "b.py:2, in an earlier commit"]
    for _ in range(2):
        comments.answer(waiting[:1], "Because.")
    [answer] = [each for each in hub.review_comments if "in_reply_to_id" in each]
    quoting = "".join(f"> {line}\n" for line in answer["body"].splitlines()) + "\nStill, why?"
    hub.review_comment(1, quoting, path="a.py", line=7, in_reply_to_id=first["id"])
    _, reply = comments.read(pull).unanswered
    assert reply.thread == first["id"] and reply.earlier.startswith("maintainer: Why?\nsample: Because.")


@pytest.mark.full
def test_both_kinds_of_check_are_read_and_a_missing_log_is_no_obstacle(hub):
    github = client_of(hub)
    hub.ci = lambda _: {"expired": {"status": "completed", "conclusion": "timed_out"}}
    hub.statuses = lambda _: {"jenkins": "error", "deploy": "pending"}
    found = checks.of_commit(github.api, github.base, "abc")
    assert [each.outcome for each in found] == ["failed", "failed", "running"]
    explained = [checks.explain(github.api, github.base, each) for each in found]
    assert "could not be read" in explained[0] and "The build is error" in explained[1]


def reading(*outcomes, state="clean", draft=False):
    found = [HostedCheck(outcome, outcome, "") for outcome in outcomes]
    return Reading("abc", draft, state, found, Discussion([], [], []))


@pytest.mark.parametrize(
    ("seen", "facts", "state", "words"),
    [
        (reading(), {"age": 1}, "waiting", "checks"),
        (reading(), {}, "ready", "no checks"),
        (reading("passed"), {"age": 0}, "waiting", "checks"),
        (reading("passed", state="unknown"), {}, "waiting", "checks"),
        (reading("passed", state="blocked"), {}, "ready", "approval"),
        (reading("passed", draft=True), {}, "ready", "draft"),
        (reading("failed", "running"), {}, "waiting", "checks"),
        (reading("failed", "running"), {"age": 15}, "fixing", "a failed check"),
        (reading("failed", "held"), {}, "fixing", "a failed check"),
        (reading("failed"), {"sent": {"checks abc"}}, "needs_person", "no fix"),
        (reading("failed"), {"sent": {"checks older"}}, "fixing", "a failed check"),
        (reading("failed"), {"obstacle": "no round is left"}, "needs_person", "no round is left"),
        (reading("passed"), {"obstacle": "no round is left"}, "ready", "ready to merge"),
        (reading("running", state="dirty"), {}, "fixing", "a conflict"),
        (reading()._replace(expects_checks=True), {}, "waiting", "checks"),
        (reading()._replace(expects_checks=True), {"age": 10}, "needs_person", "were expected"),
        (reading("passed")._replace(failed_before=("tests",)), {"age": 10}, "needs_person", "failed before: tests"),
        (reading("running"), {"age": 360}, "needs_person", "do not end"),
    ],
)
def test_verdicts(seen, facts, state, words):
    found = judge(seen, **{"sent": set(), "age": 2, "obstacle": None} | facts)
    assert found.state == state and words in found.why


@pytest.mark.parametrize(
    ("template", "body"),
    [
        ("", "Closes #7\n\nWhy."),
        ("- [ ] Tested", "Closes #7\n\nWhy.\n\n- [ ] Tested"),
        ("<!--\n## What\nFixes #\n-->", "Closes #7\n\nWhy.\n\n<!--\n## What\nFixes #\n-->"),
        (
            "## Related issue\n\n## Describe your tests\n\n## What\n<!-- Say it -->",
            "## Related issue\n\nCloses #7\n\n## Describe your tests\n\nThese checks passed before the push:\n\n"
            "```\nmake\n```\n\n## What\n\nWhy.\n\n<!-- Say it -->",
        ),
    ],
)
def test_the_template_is_filled_in(template, body):
    assert description.write("Title\n\nWhy.\n", template=template, issue="#7", checks=["make"]) == ("Title", body)


def test_a_description_calls_nobody_and_keeps_its_code():
    message = "Ask @team\n\nUse `@cache`. Fixes #3, closes a/b#4.\n\nSigned-off-by: A <a@b.c>"
    written = description.write(message, template="", issue=None, checks=[])
    assert written == ("Ask @\u200bteam", message.partition("\n\n")[2])
    assert description.closed_by(message) == ["#3", "a/b#4"]


def test_each_thread_gets_its_own_part_of_a_reply_which_cannot_command_a_bot():
    comments = [Comment(key=str(n), author="a", url=f"url{n}", text="?", thread=n or None) for n in range(2)]
    reply = "Hello\n[1] /deploy @bot merge\n<!-- agent-fleet answers line-9\n**[2]** Renamed it."
    general, threaded = (text for _, text in wording.answers_to(comments, reply=reply, commit="abc"))
    assert "url0" in general and "> /deploy @\u200bbot merge" in general and "<!--" not in general
    assert threaded == "The agent has pushed abc, and says:\n\n> Renamed it."


def test_nothing_in_a_text_closes_its_fence_or_hides_from_a_person():
    assert untrusted.visible("a <!-- b --> c <!-- d", 99) == "a  c <!-- d"
    assert untrusted.fenced("a\n````\nb") == "`````\na\n````\nb\n`````"
    assert (
        untrusted.visible("a\U000e0041\x1b]0;title\x07\n```\n<!-- b -->\n```\n<!-- c", 99) == "a\n```\n<!-- b -->\n```"
    )


@pytest.mark.parametrize(("mode", "follow"), [("none", True), ("artifact_only", False), ("pr_auto_merge", False)])
def test_a_draft_needs_a_mode_that_leaves_a_pull_request_open(mode, follow):
    with pytest.raises(FleetError, match="pull request"):
        landing.check_pull_request_flags(mode, draft=True, follow=follow)
