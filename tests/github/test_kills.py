"""SIGKILL for the daemon at every step from a landing to the merge of its followed pull request."""

import os
from pathlib import Path

import pytest

from tests.support.github import GitHub
from tests.support.pull_requests import answers, fails_until, pushes, script_worker, start_worker
from tests.support.user import eventually, finish, systemctl

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]


@pytest.fixture
def points(tiny):
    """The file that lists the points at which the daemon was killed. The kills begin once it exists."""
    reached, killer = tiny.home / "points", Path(__file__).parents[1] / "support/step_killer"
    drop_in = Path(f"/run/user/{os.getuid()}/systemd/user/{tiny.paths.name}.service.d/killer.conf")
    drop_in.parent.mkdir(parents=True)
    drop_in.write_text(
        f"[Unit]\nStartLimitIntervalSec=0\n[Service]\nEnvironment=PYTHONPATH={killer} KILL_POINTS={reached}\n"
    )
    yield reached
    reached.unlink(missing_ok=True)
    systemctl("daemon-reload")


@pytest.mark.parametrize(("mode", "has_ended"), [("pr_auto_merge", False), ("pr_review", True)])
def test_no_kill_leads_to_a_second_turn_push_answer_or_merge(tiny, points, mode, has_ended):
    script_worker(tiny)
    hub = GitHub(tiny)
    hub.merge_state = "clean"
    fails_until(hub, "file1")
    for line in (1, 2):
        hub.review_comment(1, "Change this", path="file0", line=line)
    hub.comment(1, "And that")
    folder = Path(start_worker(tiny))
    if has_ended:
        tiny.ok("stop", "fixer")
    points.touch()
    # The client would give up on a daemon that dies this often, and the jobs must go on without it.
    process = tiny.start("land", "fixer", f"--mode={mode}", "--follow", "--detach")
    last_point = "feedback 2: stored" if mode == "pr_auto_merge" else "status ready"
    eventually(lambda: last_point in points.read_text(), 3000)
    finish(process)
    reached = points.read_text()
    points.unlink()

    assert (reached.count("\npush "), reached.count("\nPOST "), reached.count("answer 1: ")) == (2, 4, 3)
    assert sorted(path.name for path in folder.glob("file*")) == ["file0", "file1"]
    assert (len(hub.pulls), len(pushes(hub, "fleet/fixer")), len(answers(hub))) == (1, 2, 3)
    assert hub.merged == ([hub.tip("fleet/fixer")] if mode == "pr_auto_merge" else [])
    assert not [each for each in hub.requests if each.status >= 400]
    mail = lambda: [each for each in tiny.ok("inbox", "--all")["messages"] if each["from"].startswith("pr-1-")]  # noqa: E731
    assert len(eventually(mail)) == 1
