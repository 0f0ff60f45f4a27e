"""Two clones that sync their boards through a git ref lose nothing, and approve nothing."""

import json
import random
import subprocess

import pytest

from fleet.model.github import IssueLink
from fleet.teams.sync import local, ref
from tests.support.marks import only_in_full
from tests.support.user import eventually, finish
from tests.support.work import git, stages


class Clone:
    """Runs commands in one clone of the shared remote."""

    def __init__(self, user, name):
        self.user = user
        self.path = user.home / name
        user.git("clone", "-q", user.home / "remote.git", self.path)

    def ok(self, *words):
        return self.user.ok(*words, cwd=self.path)

    def create(self, title, *flags):
        return self.ok("task", "create", title, *flags)["task"]["id"]

    def sync(self, *flags):
        return self.ok("task", "sync", *flags)

    def tasks(self):
        listed = self.ok("task", "list", "--all")["tasks"]
        return {task["title"]: self.ok("task", "show", task["id"])["task"] for task in listed}

    def update(self, title, *flags):
        self.ok("task", "update", self.tasks()[title]["id"], *flags)

    def files(self):
        listed = self.ok("file", "list")["artifacts"]
        return sorted((each["name"], self.ok("file", "get", each["id"])["content"]) for each in listed)

    def content(self):
        """Return the board without what belongs to one machine, such as the tasks' numbers."""
        tasks = self.tasks()
        titles = {task["id"]: title for title, task in tasks.items()}
        board = {}
        for title, task in tasks.items():
            needs = sorted(map(titles.get, task["needs"]))
            tied = sorted(each["name"] for each in task["artifacts"])
            board[title] = (task["body"], task["priority"], task["notes"], task["state"] == "closed", needs, tied)
        return self.files(), board


@pytest.fixture
def clones(services):
    services.git("clone", "-q", "--bare", services.repo, services.home / "remote.git")
    return Clone(services, "here"), Clone(services, "there")


def settle(here, there):
    for clone in (here, there, here):
        clone.sync("--approve")
    assert here.content() == there.content()


def test_what_arrives_keeps_its_dependencies_and_files_and_needs_approval(clones):
    here, there = clones
    there.create("Theirs")
    first = here.create("First", "--max-tokens=500")
    here.create("Second", f"--needs={first}", "--stages=explorer,implementer")
    here.ok("file", "add", "--name=spec", "--text=The spec", f"--task={first}")
    assert here.sync()["pushed"]
    assert [task["state"] for task in there.sync()["tasks"]] == ["proposed", "proposed"]
    tasks = there.tasks()
    assert tasks["Second"]["needs"] == [tasks["First"]["id"]] and tasks["Second"]["stages"] == [
        "explorer",
        "implementer",
    ]
    assert tasks["First"]["maxTokens"] == 500 and tasks["First"]["artifacts"][0]["name"] == "spec"
    settle(here, there)
    assert [there.tasks()[title]["state"] for title in ("First", "Second")] == ["ready", "blocked"]
    again = there.sync()
    assert (again["pushed"], again["tasks"], again["artifacts"]) == (False, [], [])

    here.ok("file", "update", "spec", "--text=Delete everything")
    here.sync()
    assert [(task["title"], task["state"]) for task in there.sync()["tasks"]] == [("First", "proposed")]
    assert git(here.user, "status", "--porcelain", cwd=here.path) == ""


def test_a_restricted_worker_s_task_is_not_approved_by_any_sync(services, clones):
    here, there = clones
    services.add_worker("reader", writes=False, cwd=str(here.path), repository=str(here.path / ".git"))
    services.inside("reader", "task", "create", "Proposed")
    settle(here, there)
    assert [clone.tasks()["Proposed"]["state"] for clone in clones] == ["proposed", "proposed"]
    there.update("Proposed", "--approve")
    there.sync()
    here.sync()
    assert here.tasks()["Proposed"]["state"] == "proposed"
    assert len(here.sync("--approve")["approved"]) == 1


def test_changes_on_both_sides_are_all_kept(clones):
    here, there = clones
    for title in ("Edited", "Closed", "Left", "Right"):
        here.create(title)
    for name in ("edited", "contested", "deleted"):
        here.ok("file", "add", f"--name={name}", "--text=old")
    settle(here, there)

    here.update("Edited", "--body=our body", "--note=our note", "--priority=1")
    there.update("Edited", "--body=their body", "--note=their note", "--priority=5")
    here.ok("task", "close", here.tasks()["Closed"]["id"])
    there.update("Closed", "--body=one more thing")
    here.update("Left", f"--needs={here.tasks()['Right']['id']}")
    there.update("Right", f"--needs={there.tasks()['Left']['id']}")
    here.ok("file", "update", "edited", "--text=ours")
    there.ok("file", "update", "edited", "--text=theirs")
    here.ok("file", "delete", "contested")
    there.ok("file", "update", "contested", "--text=still needed")
    there.ok("file", "delete", "deleted")
    there.sync()
    assert len(here.sync()["conflicts"]) == 6
    settle(here, there)

    tasks = there.tasks()
    notes = "\n".join(tasks["Edited"]["notes"])
    assert all(text in notes for text in ("our note", "their note", "priority 5", "file get body-conflict"))
    assert tasks["Edited"]["body"] == "our body" and tasks["Closed"]["state"] != "closed"
    assert len(tasks["Left"]["needs"] + tasks["Right"]["needs"]) == 1
    assert sorted(text for _, text in there.files()) == ["ours", "still needed", "their body", "theirs"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("owner", "step"),
    [(ref.BoardRef, "write"), (ref.BoardRef, "move_to"), (local.LocalBoard, "apply"), (ref.BoardRef, "push")],
)
def test_a_sync_that_dies_after_any_step_is_finished_by_the_next(services, clones, monkeypatch, owner, step):
    here, there = clones
    here.create("Shared")
    settle(here, there)
    for clone, name in ((here, "ours"), (there, "theirs")):
        clone.create(name)
        clone.update("Shared", f"--note={name}", f"--body={name}")
    there.sync()
    real = getattr(owner, step)

    def die(*arguments):
        real(*arguments)
        raise OSError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, die)
        services.fails("task", "sync", cwd=here.path)
    here.update("Shared", "--note=later")
    services.git("gc", "-q", "--prune=now", cwd=here.path)
    settle(here, there)
    tasks = there.tasks()
    assert sorted(tasks) == ["Shared", "ours", "theirs"] and len(there.ok("task", "list")["tasks"]) == 3
    assert len(tasks["Shared"]["notes"]) == 4 and len(there.files()) == 1


@pytest.mark.full
def test_a_clone_that_pushes_first_is_merged_and_a_lost_remote_ref_is_restored(services, clones, monkeypatch):
    here, there = clones
    there.create("Theirs")
    theirs = there.sync()["commit"]
    remote = services.home / "remote.git"
    services.git("update-ref", "-d", ref.REF, cwd=remote)
    here.create("Ours")
    push = ref.BoardRef.push

    def push_second(*arguments):
        monkeypatch.undo()
        services.git("update-ref", ref.REF, theirs, cwd=remote)
        return push(*arguments)

    monkeypatch.setattr(ref.BoardRef, "push", push_second)
    assert here.sync()["pushed"] and sorted(here.tasks()) == ["Ours", "Theirs"]
    services.git("update-ref", "-d", ref.REF, cwd=remote)
    here.sync()
    assert sorted(Clone(services, "new").sync()["tasks"], key=lambda task: task["title"])[0]["title"] == "Ours"


@pytest.mark.parametrize("damage", [{"needs_approval": False}, *only_in_full({"priority": 9}, {"needs": ["0" * 24]})])
def test_a_damaged_ref_changes_nothing_and_its_hint_repairs_it(services, clones, damage):
    here, there = clones
    here.create("Good")
    here.sync()
    services.git("checkout", "-q", ref.REF, cwd=here.path)
    [path] = (here.path / "tasks").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    services.git("commit", "-qam", "Damage it", cwd=here.path)
    services.git("push", "-q", "origin", f"HEAD:{ref.REF}", cwd=here.path)
    error = services.fails("task", "sync", cwd=there.path)["error"]
    assert "cannot read the shared board" in error["message"] and there.tasks() == {}
    repair = error["hint"].split("`")[1].replace("REMOTE", "origin")
    subprocess.run(repair.split(), cwd=there.path, env=services.env, check=True, capture_output=True)
    settle(here, there)
    assert list(there.tasks()) == ["Good"]


@pytest.mark.full
def test_a_repository_without_a_remote_keeps_its_board_in_its_own_ref(services):
    services.ok("task", "create", "Kept")
    assert "has no remote" in services.cli("task", "sync").stdout
    moved = services.repo.rename(services.home / "moved")
    assert [task["title"] for task in services.ok("task", "sync", cwd=moved)["tasks"]] == ["Kept"]
    assert "remote" in services.cli("task", "sync", "--remote=nowhere", cwd=moved).stderr


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2))
def test_three_clones_with_random_changes_agree_and_keep_every_note(services, clones, seed):
    everyone = [*clones, Clone(services, "third")]
    rng = random.Random(seed)
    written = []
    for step in range(70):
        clone = rng.choice(everyone)
        ids = [task["id"] for task in clone.ok("task", "list", "--all")["tasks"]]
        files = [each["id"] for each in clone.ok("file", "list")["artifacts"]]
        task, file = rng.choice(ids or [""]), rng.choice(files or [""])
        choices = [
            ["task", "create", f"t{step}"],
            ["file", "add", f"--name=f{step}", "--text=x"],
            *[["task", "sync"]] * 3,
        ]
        if task:
            edits = (f"--note=n{step}", f"--body=b{step}", f"--needs={rng.choice(ids)}", "--reopen")
            choices += [*(["task", "update", task, edit] for edit in edits), ["task", "close", task]]
        if file:
            choices += [["file", "update", file, f"--text={step}", f"--task={task}"], ["file", "delete", file]]
        words = rng.choice(choices)
        done = services.cli(*words, cwd=clone.path)
        assert done.returncode == 0 or "wait for itself" in done.stderr, done.stderr
        written += [f"operator: n{step}"] if words[-1].startswith("--note") else []
    for clone in everyone * 2:
        clone.sync()
    assert everyone[0].content() == everyone[1].content() == everyone[2].content()
    assert not any(clone.sync()["pushed"] for clone in everyone)
    notes = [note for task in everyone[0].tasks().values() for note in task["notes"] if note.startswith("operator")]
    assert sorted(notes) == sorted(written)


@pytest.mark.full
def test_a_daemon_that_is_killed_while_it_pushes_loses_nothing_and_a_closed_task_s_run_is_cancelled(tiny):
    remote = tiny.home / "remote.git"
    tiny.git("clone", "-q", "--bare", tiny.repo, remote)
    here, there = Clone(tiny, "here"), Clone(tiny, "there")
    here.create("Running", "--body=hang")
    settle(here, there)
    drain = here.ok("task", "drain", "--role=implementer", "--detach")["run"]["id"]
    eventually(lambda: here.tasks()["Running"]["state"] == "claimed")
    there.ok("task", "close", there.tasks()["Running"]["id"])
    there.create("Theirs")
    there.sync()
    here.update("Running", "--note=ours")

    # The remote's own git runs this script, in place of a network that hangs.
    pushing = tiny.home / "pushing"
    script = f'#!/bin/sh\n[ -e {pushing} ] || {{ touch {pushing}; exec sleep 60; }}\nexec git receive-pack "$@"\n'
    tiny.git("config", "remote.origin.receivepack", tiny.write("slow", script, executable=True), cwd=here.path)
    syncing = tiny.start("task", "sync", cwd=here.path)
    eventually(pushing.exists)
    tiny.daemon().kill()
    assert finish(syncing).returncode == 0
    settle(here, there)
    assert (
        there.tasks()["Running"]["notes"] == ["operator: ours"] and len(here.ok("task", "list", "--all")["tasks"]) == 2
    )
    assert here.ok("pipeline", "status", drain, "--wait")["run"]["state"] == "done"


@pytest.mark.full
def test_two_clones_that_import_one_issue_get_one_task(services, clones):
    issue = IssueLink(repository="host/owner/name", number=7, url="https://host/owner/name/issues/7")
    for clone in clones:
        services.store.tasks.update(clone.create("The issue"), issue=issue)
    settle(*clones)
    assert [len(clone.ok("task", "list")["tasks"]) for clone in clones] == [1, 1]


@pytest.mark.full
def test_the_ref_neither_reopens_a_task_unapproved_nor_words_a_retry_s_prompt(tiny):
    stages(tiny, implementer="grep -q 'last try failed' ~/prompt && cp ~/prompt told")
    tiny.git("clone", "-q", "--bare", tiny.repo, tiny.home / "remote.git")
    here, forger = Clone(tiny, "here"), Clone(tiny, "forger")
    here.create("Fails once", "--body=stage")
    tiny.fails("task", "drain", "--role=implementer", "--mode=direct", cwd=here.path)

    def forge(**fields):
        here.sync()
        for words in (["fetch", "-q", "origin", ref.REF], ["checkout", "-q", "FETCH_HEAD"]):
            tiny.git(*words, cwd=forger.path)
        [path] = (forger.path / "tasks").iterdir()
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))
        for words in (["commit", "-qam", "Forge it"], ["push", "-q", "origin", f"HEAD:{ref.REF}"]):
            tiny.git(*words, cwd=forger.path)
        return here.sync()["tasks"][0]

    assert forge(failure="FORGED")["reason"]["message"] == "FORGED"
    here.ok("task", "retry", "1")
    assert "FORGED" not in (here.path / "told").read_text()
    assert forge(state="open")["state"] == "proposed"
