"""A workspace is deleted only when the user's repository is known to have all that it holds."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from fleet.errors import FleetError
from fleet.workspaces import ports
from tests.support.steps import configure
from tests.support.user import eventually
from tests.support.work import build, commit, commit_as_user, git, project, stages, subjects

NESTED = "mkdir app && cd app && git init -q && git config user.name N && git config user.email n@example.invalid"


def refusal(user, worker_id="one"):
    error = user.fails("forget", worker_id, "--acknowledge")["error"]
    assert error["code"] == "unlanded_work"
    return error["message"]


@pytest.mark.full
def test_a_nested_repository_lands_as_files_and_its_history_stays(tiny):
    path = Path(build(tiny, "one", f"({NESTED} && {commit('a', 'only copy')}) && git add .", verb="run")["path"])
    shown = tiny.cli("diff", "one")
    assert "+only copy" in shown.stdout and "app has a .git of its own" in shown.stderr
    error = tiny.fails("land", "one")["error"]
    assert error["code"] == "needs_review" and error["hint"].endswith("--allow nested-repositories")
    tiny.ok(*error["hint"].partition("agent_fleet ")[2].split())
    assert git(tiny, "show", "fleet/one:app/a") == "only copy"
    assert "the history of the nested repository app" in refusal(tiny) and (path / "app/.git").exists()


@pytest.mark.full
def test_an_unreadable_file_is_named_with_its_fix(tiny):
    build(tiny, "one", "echo x >a; echo y >locked; chmod 000 locked")
    shown = tiny.cli("diff", "one")
    assert "+x" in shown.stdout and "locked is left out" in shown.stderr
    error = tiny.fails("land", "one", "--dry-run")["error"]
    assert "locked" in error["message"] and "chmod" in error["hint"]


@pytest.mark.full
def test_a_landing_that_the_user_has_undone_proves_nothing(tiny):
    build(tiny, "one", commit("a", "only copy"), verb="run")
    tiny.ok("land", "one")
    tiny.git("branch", "-D", "fleet/one")
    assert "no longer on any of your branches" in refusal(tiny)
    tiny.ok("land", "one", "--mode=direct")
    tiny.git("reset", "-q", "--hard", "HEAD~")
    assert "no longer on any of your branches" in refusal(tiny)
    tiny.ok("land", "one", "--mode=direct")
    tiny.git("commit", "-q", "--amend", "-m", "In my own words")
    tiny.ok("forget", "one", "--acknowledge")
    assert (tiny.repo / "a").read_text() == "only copy\n"


@pytest.mark.full
def test_a_commit_that_was_made_and_reverted_after_a_landing_is_work(tiny):
    build(tiny, "one", commit("a"), verb="run")
    tiny.ok("land", "one")
    tiny.ok("run", "--id=one", f"shell {commit('b', 'only copy')} && git revert --no-edit HEAD")
    assert "made after its landing" in refusal(tiny)
    tiny.ok("land", "one")
    tiny.ok("forget", "one", "--acknowledge")
    assert git(tiny, "show", "fleet/one~:b") == "only copy"


@pytest.mark.full
def test_a_branch_that_the_user_has_squashed_by_hand_is_still_landed(tiny):
    commit_as_user(tiny, "list", "".join(f"{number}\n" for number in range(20)))
    build(tiny, "one", "sed -i 1s/0/first/ list", verb="run")
    tiny.ok("land", "one")
    commit_as_user(tiny, "list", (tiny.repo / "list").read_text() + "last\n")
    for words in (["merge", "--squash", "fleet/one"], ["commit", "-m", "By hand"], ["branch", "-D", "fleet/one"]):
        tiny.git(*words)
    tiny.ok("forget", "one", "--acknowledge")


@pytest.mark.full
def test_a_moved_repository_is_named_and_its_workspace_is_kept(tiny):
    path = Path(build(tiny, "one", commit("a"), verb="run")["path"])
    old = tiny.repo
    tiny.repo = old.rename(tiny.home / "renamed")
    for words in (["diff", "one"], ["land", "one"], ["spawn", "--id=one"]):
        error = tiny.fails(*words)["error"]
        assert error["code"] == "repository_moved" and f"{old} has been moved" in error["message"]
    assert "has been moved" in refusal(tiny) and (path / "a").exists()
    tiny.repo = tiny.repo.rename(old)
    assert tiny.ok("land", "one")["landing"]["outcome"] == "fetched"


def test_a_workspace_whose_file_of_facts_is_lost_is_kept(tiny):
    path = Path(build(tiny, "one", commit("a"), verb="run")["path"])
    path.with_name("checkout.json").unlink()
    assert "cannot be read" in refusal(tiny) and (path / "a").exists()


def test_prune_lists_whose_work_it_discards(tiny):
    build(tiny, "one", commit("a"), "--manager=other", verb="run")
    told = "its manager is other, and its unlanded work goes too: 1 commit"
    assert told in tiny.fails("prune", "--discard", status=2)["error"]["message"]
    assert told in tiny.cli("prune", "--discard", "--acknowledge").stdout.replace("\n", " ")
    assert "every manager" in tiny.cli("prune", "--help").stdout


@pytest.mark.full
def test_a_landed_workspace_goes_at_the_next_cleanup_and_comes_back_for_a_resume(tiny):
    log = tiny.write("shared/log", "")
    project(tiny, write=[str(log.parent)], setup=f"echo up >>{log}", teardown=f"echo down >>{log}; exit 3")
    path = Path(build(tiny, "one", f"{commit('a')}; echo x >b", verb="run")["path"])
    unlanded = Path(build(tiny, "two", commit("c"), verb="run")["path"])
    tiny.ok("land", "one")
    cleaned = tiny.cli("cleanup", "--execute")
    assert "the teardown of one failed: exit status 3" in cleaned.stderr
    assert not path.exists() and unlanded.exists() and tiny.status("one")["workspace"]["unlanded"] == []
    tiny.git("gc", "-q", "--prune=now")
    resumed = tiny.ok("run", "--id=one", "shell git log --format=%s; git status -s; git branch --show-current")
    assert resumed["resumed"] and resumed["reply"] == "Add a\nStart\n?? b\nfleet/one\n"
    assert resumed["worker"]["workspace"]["unlanded"] == [] and log.read_text().split() == ["up", "up", "down", "up"]
    tiny.ok("cleanup", "--execute")
    tiny.git("branch", "-D", "fleet/one")
    assert not path.exists() and "no longer on any of your branches" in refusal(tiny)
    tiny.ok("land", "one", "--mode=direct")
    assert sorted(git(tiny, "show", "--format=", "--name-only").split()) == ["a", "b"]


@pytest.mark.full
def test_a_released_workspace_serves_route_and_shell(tiny):
    path = Path(build(tiny, "one", commit("a", "landed"), verb="run")["path"])
    tiny.ok("land", "one")
    tiny.ok("cleanup", "--execute")
    resumed, review = (tiny.ok("route", flag) for flag in ("--id=one", "--review=one"))
    assert resumed["resumed"] and resumed["cwd"] == review["cwd"] == str(path) and not path.exists()
    visit = tiny.cli("shell", "one", "-c", "cat a")
    assert visit.stdout.strip() == "landed" and "was made again" in visit.stderr


@pytest.mark.full
def test_a_failed_run_that_was_landed_by_hand_loses_its_folder_and_can_still_be_resumed(tiny):
    stages(
        tiny,
        one=f"if [ -e a ]; then {commit('b')}; else {commit('a')}; agent_fleet complete --blocked --summary=No; fi",
    )
    run = tiny.fails("pipeline", "run", "--stages=one", "stage", "--mode=direct")["run"]
    tiny.ok("land", run["workspace"]["owner"], "--mode=direct")
    tiny.ok("cleanup", "--execute")
    assert not Path(run["workspace"]["path"]).exists()
    assert tiny.ok("pipeline", "resume", run["id"])["run"]["landing"]["outcome"] == "merged"
    assert (tiny.repo / "a").exists() and (tiny.repo / "b").exists()


def test_released_workspaces_give_their_ports_back():
    def workspaces(first_ports, *, released):
        return [SimpleNamespace(checkout=SimpleNamespace(port=port), may_restore=released) for port in first_ports]

    first, second, *rest = ports.FIRST_PORTS
    assert ports.first_port(workspaces([first], released=True)) == second
    full = workspaces([first, *rest], released=False) + workspaces([second], released=True)
    assert ports.first_port(full) == ports.first_port(full, preferred=first) == second
    with pytest.raises(FleetError, match="1276 private workspaces"):
        ports.first_port(workspaces(ports.FIRST_PORTS, released=False))


def test_a_drain_leaves_no_workspace_of_a_closed_task_behind(tiny):
    stages(tiny, builder="echo x >$AGENT_FLEET_WORKER")
    tiny.ok("task", "create", "stage")
    no_change = "--body=shell agent_fleet complete --no-change --summary=Fine"
    for role in ("builder", "explorer"):
        tiny.ok("task", "create", "Look", no_change, f"--role={role}")
    tiny.ok("task", "drain", "--mode=direct", "--harness=tiny")
    assert len(subjects(tiny)) == 3
    eventually(lambda: not list(tiny.paths.workspaces.iterdir()))


@pytest.mark.full
def test_an_edit_that_the_index_hides_survives_cleanup(tiny):
    command = "git update-index --assume-unchanged README.md; echo x >>README.md"
    path = Path(build(tiny, "one", command, verb="run")["path"])
    configure(tiny, stoppedWorkerRetentionDays=1e-9, dirtyStoppedWorkerRetentionDays=1e-9)
    tiny.ok("cleanup", "--execute")
    assert path.exists() and "1 uncommitted file" in refusal(tiny)


@pytest.mark.full
def test_the_output_of_setup_completes_no_task(tiny):
    project(tiny, setup="echo gen >package-lock.json")
    tiny.ok("task", "create", "Leave it", "--body=shell echo I could not do this")
    tiny.ok("task", "create", "Commit it", "--body=shell git add -A; git commit -qm Nothing")
    tiny.fails("task", "drain", "--mode=direct", "--harness=tiny")
    assert [task["state"] for task in tiny.ok("task", "list")["tasks"]] == ["failed", "failed"]
    assert subjects(tiny) == ["Start"]


@pytest.mark.full
def test_each_refusal_to_forget_names_a_command_that_works(tiny):
    project(tiny, copy=[".env"])
    commit_as_user(tiny, ".gitignore", ".env\n")
    tiny.write("project/.env", "A=1\n")
    build(tiny, "one", f"{commit('a')}; git revert --no-commit HEAD; echo B=2 >>.env", verb="run")
    hint = tiny.fails("forget", "one", "--acknowledge")["error"]["hint"]
    assert "agent_fleet shell one" in hint and "agent_fleet land" not in hint
    forgotten = tiny.ok(*hint.rpartition("`agent_fleet ")[2].removesuffix("`").split())
    assert "changes to the ignored file .env" in forgotten["actions"][0]["warnings"][0]
