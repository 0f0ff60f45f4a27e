"""`fork`: what the second worker gets of the first one's workspace, context and rights."""

import json
import os
from pathlib import Path

import pytest

from fleet.launch.role_setup import load_saved_role
from fleet.runner.local.sessions import copy_sessions
from fleet.workers import recap
from tests.support.apis import Say, Shell
from tests.support.steps import configure, inside
from tests.support.user import eventually
from tests.support.work import build, commit, commit_as_user, run_in


def test_a_fork_has_the_work_and_the_context_and_lands_without_the_original(tiny):
    plant = "git config core.fsmonitor 'touch planted' && mkdir .git/hooks && touch .git/hooks/post-checkout"
    work = f"{commit('kept')} && echo draft >draft && rm README.md && {plant}"
    first = build(tiny, "api", work, "--env=COLOUR=green", "--network=allowlist", "--allow-host=example.invalid")
    forked = tiny.ok("fork", "api", "--id=second", "recall")
    assert (forked["forkedFrom"], forked["context"]) == ("api", "transcript")
    assert forked["worker"]["workspace"]["path"] != first["path"]
    assert not [warning for warning in forked["warnings"] if "carry over" in warning]
    tiny.ok("wait", "second")
    [told] = json.loads(tiny.ok("ask", "second", "recall")["reply"])["prompts"]
    assert "a fork of the worker api" in told and "echo draft >draft" in told

    seen = run_in(tiny, "second", "git log -1 --format=%s; git status -s; echo $COLOUR; git config core.fsmonitor")
    assert seen == "Add kept\n D README.md\n?? draft\ngreen\nstatus 1\n"
    run_in(tiny, "second", "echo later >draft")
    assert Path(first["path"], "draft").read_text() == "draft\n"
    assert tiny.fails("fork", "api", "--id=second")["error"]["code"] == "id_taken"
    tiny.ok("stop", "api")
    tiny.ok("forget", "api", "--discard")
    tiny.git("gc", "-q", "--prune=now")
    tiny.ok("land", "second", "--mode=direct")
    assert (tiny.repo / "draft").read_text() == "later\n" and (tiny.repo / "kept").exists()


@pytest.mark.full
@pytest.mark.parametrize("harness", ["claude", "codex", "pi", "opencode"])
def test_a_fork_on_the_same_harness_remembers_and_works_in_its_own_folder(user, model, harness):
    task = model.script(Shell("echo one >one"), Say("the word is quince"))
    user.ok("spawn", "--id=api", "--worktree", f"--harness={harness}", task)
    first = Path(user.ok("wait", "api")["workers"][0]["workspace"]["path"])
    forked = user.ok("fork", "api", "--id=second")
    assert forked["context"] == ("transcript" if harness in ("opencode", "pi") else "session")
    user.ok("ask", "second", model.script(Shell("cp one two"), Say("copied")))
    assert "the word is quince" in model.requests[-1].text
    assert Path(forked["worker"]["workspace"]["path"], "two").exists() and not (first / "two").exists()
    user.ok("ask", "api", model.script(Say("still here")))
    assert "cp one two" not in model.requests[-1].text


@pytest.mark.full
def test_a_fork_of_a_fork_on_other_harnesses_has_the_transcript(user, model):
    user.ok("run", "--id=api", "--harness=claude", "--env=COLOUR=green", model.script(Say("the word is quince")))
    forked = user.ok("fork", "api", "--id=second", "--harness=codex")
    assert "no private workspace" in str(forked["warnings"]) and "did not carry over: COLOUR" in str(forked["warnings"])
    assert user.ok("fork", "second", "--id=third", "--harness=pi")["context"] == "transcript"
    user.ok("ask", "third", model.script(Say("yes")))
    assert "the word is quince" in model.requests[-1].text


@pytest.mark.full
def test_nobody_gains_a_right_by_forking(tiny):
    tiny.ok("spawn", "--id=free", "--permission-profile=trusted")
    assert tiny.ok("fork", "free")["worker"]["permissionProfile"] == "builder-restricted"
    tiny.ok("spawn", "--id=reader", "--role=reviewer")
    assert tiny.ok("fork", "reader")["worker"]["permissionProfile"] == tiny.status("reader")["permissionProfile"]
    tiny.ok("spawn", "--id=lead", "--scope=project_controller")
    assert inside(tiny, "lead", "fork", "free")["error"]["code"] == "not_yours"
    inside(tiny, "lead", "spawn", "--id=child", "--worktree")
    assert inside(tiny, "lead", "fork", "child")["worker"]["manager"] == "lead"


def test_a_session_is_copied_without_links_or_special_files(tmp_path):
    source, target, private = tmp_path / "source", tmp_path / "target", tmp_path / "private"
    (source / "sessions/day").mkdir(parents=True)
    private.mkdir()
    (private / "key").write_text("secret")
    (source / "sessions/day/log").write_text("hello")
    (source / "sessions/file").symlink_to(private / "key")
    (source / "sessions/folder").symlink_to(private)
    (source / "projects").symlink_to(private)
    os.mkfifo(source / "sessions/pipe")
    assert copy_sessions(source, target, ["sessions", "projects", "absent"])
    copied = sorted(str(path.relative_to(target)) for path in target.rglob("*"))
    assert copied == ["sessions", "sessions/day", "sessions/day/log"]
    assert not copy_sessions(source, target, ["projects"])
    os.truncate(source / "sessions/day/log", 2**30)
    assert not copy_sessions(source, target, ["sessions"]) and not target.exists()


def test_a_long_transcript_keeps_the_task_and_the_end(services):
    services.add_worker("api")
    store = services.core.records.store
    worker = store.worker("api")
    store.add_entry(worker.conversation.id, 0, "message", "operator", "the task")
    for number in range(200):
        store.add_entry(worker.conversation.id, 0, "text", "", f"step {number}. " + "x" * 1000)
    told = recap.of_conversation(store, worker)
    assert len(told) < recap.MOST_CHARS + 100
    assert "the task" in told and "step 199." in told and "step 0." not in told and "left out" in told


def test_a_fork_with_a_transcript_hears_what_the_original_has_yet_to_be_told(services):
    services.ok("spawn", "--id=api", "--harness=claude")
    workers = services.core.records.workers
    with workers.changing(original := workers.find("api")):
        original.notice = recap.with_recap("Your last turn was undone.", "> an old record") + " Your branch has moved."
    services.ok("fork", "api", "--id=second")
    notice = workers.find("second").notice
    assert "was undone. Your branch has moved." in notice and "an old record" not in notice


def test_the_fork_of_a_read_only_controller_can_still_start_builders(services):
    services.ok("spawn", "--id=lead", "--harness=claude", "--scope=project_controller", "--tools=read,@fleet")
    services.ok("fork", "lead", "--id=second")
    first, second = (services.store.worker(name).launch for name in ("lead", "second"))
    assert (second.permission_profile, second.delegates) == ("review-readonly", "builder-restricted")
    assert first.delegates == second.delegates


@pytest.mark.full
def test_a_fork_that_a_crash_cut_short_owns_the_workspace_that_was_made_for_it(tiny):
    build(tiny, "api", "echo draft >draft")
    folders = Path(tiny.status("api")["workspace"]["path"]).parent.parent
    forking = tiny.start("fork", "api", "--json")
    eventually(lambda: len(list(folders.glob("*/*/draft"))) > 1)
    tiny.daemon().kill()
    forked = json.loads(forking.communicate()[0])["worker"]
    assert forked["workspace"]["branch"] == f"fleet/{forked['id']}"


def test_a_fork_runs_the_config_s_shell_rc_once(services):
    configure(services, shellRc="echo once")
    services.ok("spawn", "--id=api", "--harness=claude")
    services.ok("fork", "api", "--id=second")
    assert load_saved_role(services.paths, services.store.worker("second")).shell_rc == "echo once"


@pytest.mark.full
def test_a_sync_leaves_an_idle_fork_its_transcript(tiny):
    build(tiny, "api", f"echo quince {'padding ' * 400} >word")
    tiny.ok("fork", "api", "--id=second")
    commit_as_user(tiny, "news", "x")
    tiny.ok("sync", "second")
    tiny.ok("ask", "second", "hello")
    told = json.loads(tiny.ok("ask", "second", "recall")["reply"])["prompts"][0]
    assert "a fork of the worker api" in told and "echo quince" in told
