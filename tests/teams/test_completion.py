"""A task is done only when its work has landed, or its worker has said that no change was needed."""

import pytest

from tests.support.apis import Ours, Say, Shell
from tests.support.steps import configure, inside
from tests.support.work import commit, project, run_in, stages, subjects

DRAIN = ("task", "drain", "--role=implementer", "--mode=direct")
NO_CHANGE = "agent_fleet complete --no-change --summary 'It is so already'"
BLOCKED = "agent_fleet complete --blocked --summary 'The key is missing'"


def create(user, title, command, *flags):
    return user.ok("task", "create", title, f"--body=shell {command}; echo done", *flags)["task"]["id"]


def board(user):
    return {task["title"]: task for task in user.ok("task", "list", "--all")["tasks"]}


def states(user):
    return {title: task["state"] for title, task in board(user).items()}


def test_a_drain_closes_a_task_only_on_evidence(tiny):
    create(tiny, "Gives up", "echo I could not find the credentials.")
    create(tiny, "Needs it", commit("never"), "--needs=1")
    create(tiny, "Needs no change", NO_CHANGE)
    create(tiny, "Blocked halfway", f"{commit('half')}; {BLOCKED}")
    create(tiny, "Contradicts itself", f"echo x >stray; {NO_CHANGE}")
    create(tiny, "Reverts", f"{commit('undone')}; git revert --no-edit HEAD; agent_fleet complete")
    create(tiny, "Works", f"{commit('a')}; agent_fleet task close 7; agent_fleet complete --summary 'Why I did it'")
    done = tiny.cli(*DRAIN)
    assert done.returncode == 1 and "tasks: 2 done, 4 failed, 1 left" in done.stdout
    assert "Task 1 needs you: its worker changed nothing, and said: I could not find the credentials." in done.stdout
    tasks = board(tiny)
    assert {title: task["reason"]["code"] if task["reason"] else task["state"] for title, task in tasks.items()} == {
        "Gives up": "not_done",
        "Needs it": "blocked",
        "Needs no change": "closed",
        "Blocked halfway": "blocked",
        "Contradicts itself": "not_done",
        "Reverts": "not_done",
        "Works": "closed",
    }
    assert subjects(tiny) == ["Why I did it", "Start"]
    assert "no change was needed: It is so already" in tiny.ok("task", "show", "3")["task"]["notes"][0]
    blocked = tasks["Blocked halfway"]
    assert blocked["state"] == "failed" and "The key is missing" in blocked["reason"]["message"]
    assert "half" in tiny.ok("diff", blocked["reason"]["message"].split()[0])["diff"]


@pytest.mark.full
def test_a_refused_complete_holds_the_landing_until_a_valid_one_follows(tiny):
    # The daemon refuses the first two, and the command line's parser refuses the last.
    refused = ["--blocked", "--mode none --summary 'Do not land'", "--blocked 'The key is missing'"]
    for flags in refused:
        create(tiny, f"Says {flags}", f"echo half >half; agent_fleet complete {flags}")
    create(tiny, "Tries again", f"{commit('a')}; agent_fleet complete --dry-run; agent_fleet complete")
    *held, landed = tiny.fails(*DRAIN)["tasks"]
    assert [task["reason"]["code"] for task in held] == ["blocked"] * len(refused)
    assert landed["state"] == "closed" and subjects(tiny) == ["Add a", "Start"]


@pytest.mark.full
def test_work_on_another_branch_closes_no_task_and_is_named_with_its_task(tiny):
    on_a_side_branch = f"git switch -qc side; {commit('aside')}; git switch -q -"
    create(tiny, "Only aside", f"{on_a_side_branch}; {NO_CHANGE}")
    create(tiny, "Also aside", f"{on_a_side_branch}; {commit('a')}")
    drained = tiny.fails(*DRAIN)
    only, also = drained["tasks"]
    assert only["state"] == "failed" and "the branch side" in only["reason"]["message"]
    assert also["state"] == "closed" and "the branch side" in tiny.ok("task", "show", "2")["task"]["notes"][0]
    assert any(each.startswith("task 2: ") and "the branch side" in each for each in drained["run"]["warnings"])


def test_a_task_that_failed_earlier_fails_a_drain_and_its_run_cannot_close_it_once_rewritten(tiny):
    create(tiny, "Gives up", "true")
    tiny.fails(*DRAIN)
    again = tiny.fails(*DRAIN)
    assert again["run"]["summary"] == "tasks: 0 done, 1 failed, 0 left" and again["tasks"][0]["state"] == "failed"
    run_id = tiny.ok("task", "update", "1", "--body=Something else")["task"]["notes"][0].partition(":")[0]
    assert "has been rewritten" in tiny.fails("pipeline", "resume", run_id)["error"]["message"]


@pytest.mark.full
def test_work_that_the_target_has_already_is_landed_and_work_that_is_only_kept_is_not(tiny):
    create(tiny, "One", commit("same"))
    create(tiny, "Same again", commit("same"))
    assert tiny.ok(*DRAIN)["run"]["summary"] == "tasks: 2 done, 0 failed, 0 left" and len(subjects(tiny)) == 2
    create(tiny, "Kept", commit("kept"))
    [task] = tiny.fails(*DRAIN, "--mode=none")["tasks"]
    assert task["state"] == "failed" and "has not landed" in task["reason"]["message"]


def test_a_worker_that_cannot_write_must_say_that_no_change_is_needed(tiny):
    create(tiny, "Silent", "echo Looks fine")
    create(tiny, "Says so", NO_CHANGE)
    tiny.fails("task", "drain", "--role=explorer")
    assert states(tiny) == {"Silent": "failed", "Says so": "closed"}


@pytest.mark.full
def test_a_run_that_changed_nothing_fails_and_its_resume_repeats_the_later_stages(tiny):
    gate = tiny.write("gate/file", "").parent
    project(tiny, read=[str(gate)])
    stages(tiny, one=f"test -e {gate}/open && {commit('a')}", two=f"ls; {NO_CHANGE}")
    failed = tiny.fails("pipeline", "run", "--stages=one,two", "stage", "--mode=direct")
    assert failed["error"]["code"] == "not_done" and "one has run" in failed["error"]["message"]
    (gate / "open").touch()
    run = tiny.ok("pipeline", "resume", failed["run"]["id"])["run"]
    assert run["landing"]["outcome"] == "merged" and "a" in run["reply"].split()


def test_an_archiver_s_note_is_no_evidence_that_the_task_is_done(tiny):
    stages(tiny, implementer="echo I could not do this.", archiver="echo Nothing was done >CHANGELOG")
    failed = tiny.fails("pipeline", "run", "trivial", "stage", "--mode=direct")
    assert "changed nothing, and said: I could not do this." in failed["error"]["message"]
    assert subjects(tiny)[0] == "Script the stages"


@pytest.mark.full
def test_a_stage_whose_reply_is_cut_goes_on_once_and_fails_if_it_is_cut_again(user, model):
    run = ("pipeline", "run", "--stages=explorer", "--harness=pi")
    cut = Say("The first half.", stop="length")
    reply = user.ok(*run, model.script(cut, Say("The second half.")))["run"]["reply"]
    assert reply == "The first half.\nThe second half."
    assert user.fails(*run, model.script(cut, cut))["error"]["code"] == "cut"


@pytest.mark.full
def test_a_worker_that_is_blocked_when_its_work_comes_back_lands_nothing(tiny):
    stages(tiny, one=f"if [ -e a ]; then touch wanted; {BLOCKED}; else {commit('a')}; fi")
    failed = tiny.fails("pipeline", "run", "--stages=one", "stage", "--mode=direct", "--check=test -e wanted")
    assert failed["error"]["code"] == "blocked" and subjects(tiny)[0] == "Script the stages"


@pytest.mark.full
def test_a_worker_that_claims_tasks_itself_needs_the_same_evidence(tiny):
    for title in ("Lands", "Unchanged", "Blocked"):
        tiny.ok("task", "create", title)
    tiny.ok("spawn", "--id=one", "--worktree")
    inside(tiny, "one", "task", "claim", "1")
    run_in(tiny, "one", commit("a"))
    for words in (["task", "close", "1"], ["complete", "--no-change", "--summary=None"]):
        assert inside(tiny, "one", *words)["error"]["code"] == "not_done"
    assert "Task 1 is closed" in inside(tiny, "one", "complete")["landing"]["summary"]
    assert inside(tiny, "one", "task", "close", "1")["task"]["state"] == "closed"

    inside(tiny, "one", "task", "claim", "2")
    assert "Task 2 stays open" in inside(tiny, "one", "complete")["landing"]["summary"]
    assert inside(tiny, "one", "complete", "--no-change")["error"]["code"] == "usage"
    inside(tiny, "one", "complete", "--no-change", "--summary=The first task covered it")

    inside(tiny, "one", "task", "claim", "3")
    assert tiny.fails("ask", "one", f"shell {BLOCKED}")["error"]["code"] == "blocked"
    assert states(tiny) == {"Lands": "closed", "Unchanged": "closed", "Blocked": "failed"}


def test_a_real_harness_is_told_of_the_statements_and_has_the_tool(user, model):
    configure(user, defaultHarness="claude")
    said = Ours("complete", {"noChange": True, "summary": "It is so already"})
    user.ok("task", "create", "Check", f"--body={model.script(said, Say('Nothing to do'))}")
    assert user.ok(*DRAIN)["tasks"][0]["state"] == "closed" and "`noChange`" in model.requests[0].text


@pytest.mark.full
def test_a_tool_call_with_a_wrong_argument_holds_the_landing_too(user, model):
    configure(user, defaultHarness="claude")
    script = model.script(Shell("echo half >half"), Ours("complete", {"blocked": True, "why": "No key"}), Say("Sorry"))
    user.ok("task", "create", "Try", f"--body={script}")
    assert user.fails(*DRAIN)["tasks"][0]["reason"]["code"] == "blocked" and subjects(user) == ["Start"]
