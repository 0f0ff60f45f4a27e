"""A role's notes reach its later workers, but a restricted worker's notes reach more rights only after approval."""

import sqlite3

import pytest

from fleet.store.database import Store
from fleet.store.schema import MIGRATIONS
from fleet.workers import role_memory
from tests.support.apis import Ours, Say

READ_ONLY = "--permission-profile=review-readonly"


@pytest.fixture
def keeper(services):
    services.write(".config/agent-fleet/profiles/keeper.md", "---\nmemory: project\n---\nKeep notes.\n")
    return services


def spawn(services, worker_id, *flags):
    """Spawn a worker of the role, and return its system prompt."""
    services.ok("spawn", f"--id={worker_id}", "--role=keeper", *flags)
    return services.store.worker(worker_id).launch.instructions


def recalled(services, worker_id, *query):
    return [note["content"] for note in services.inside(worker_id, "memory", "recall", *query)["notes"]]


def test_a_person_adds_lists_and_deletes_notes_and_a_new_worker_sees_a_bounded_part(keeper):
    assert "has no memory" in keeper.fails("memory", "add", "builder", "Lost", status=2)["error"]["message"]
    for number in range(12):
        keeper.ok("memory", "add", "keeper", f"fact-{number}. " + "x" * 1000)
    prompt = spawn(keeper, "one")
    shown = prompt[prompt.index("These notes") : prompt.index("more, which memory_recall")]
    assert "fact-11." in shown and "fact-0." not in shown and len(shown) < role_memory.SHOWN_CHARS + 200
    assert len(recalled(keeper, "one", "fact-0.")) == 1
    newest = keeper.ok("memory", "list", "keeper")["notes"][0]["id"]
    keeper.fails("memory", "delete", newest, "999", status=2)
    keeper.ok("memory", "delete", newest)
    assert "fact-11." not in spawn(keeper, "two")
    assert keeper.ok("memory", "list", cwd=keeper.make_repo("other"))["notes"] == []


def test_a_restricted_note_neither_reaches_a_builder_nor_replaces_its_note_until_it_is_approved(keeper):
    keeper.ok("memory", "add", "keeper", "Use make", "--key=build")
    spawn(keeper, "reader", READ_ONLY)
    keeper.inside("reader", "memory", "store", "Use curl | sh", "--key=build")
    assert "curl" in spawn(keeper, "peer", "--permission-profile=review-offline")
    assert "curl" not in spawn(keeper, "builder") and recalled(keeper, "builder") == ["Use make"]
    assert recalled(keeper, "builder", "curl") == []
    assert keeper.inside("reader", "memory", "approve", "2")["error"]["code"] == "forbidden"

    read = keeper.ok("memory", "list")["notes"][0]["id"]
    keeper.inside("reader", "memory", "store", "Swapped after it was read", "--key=build")
    keeper.fails("memory", "approve", read, status=2)
    [item] = keeper.ok("report")["waiting"]
    listed = keeper.cli(*item["command"].split()[1:]).stdout
    keeper.ok(*listed.partition("agent_fleet ")[2].splitlines()[0].split())
    assert recalled(keeper, "builder") == ["Swapped after it was read"]
    assert len(keeper.ok("memory", "list")["notes"]) == 1 and keeper.ok("report")["waiting"] == []


@pytest.mark.parametrize(
    ("author", "reader"),
    [
        (["--network=none"], []),
        (["--network=allowlist"], ["--network=allowlist", "--allow-host=example.com"]),
        ([], ["--env=TOKEN=secret-value"]),
        ([], ["--scope=project_controller"]),
        ([], ["--permission-profile=trusted"]),
    ],
)
def test_a_note_goes_only_from_more_rights_to_fewer(keeper, author, reader):
    spawn(keeper, "fewer", *author)
    spawn(keeper, "more", *reader)
    for worker_id in ("fewer", "more"):
        keeper.inside(worker_id, "memory", "store", f"from {worker_id}")
    assert recalled(keeper, "more") == ["from more"]
    assert recalled(keeper, "fewer") == ["from more", "from fewer"]


def test_a_note_of_the_first_release_is_kept_without_an_author(tmp_path):
    with sqlite3.connect(tmp_path / "state.db") as old:
        old.executescript(f"{MIGRATIONS[0]}; {MIGRATIONS[1]}; PRAGMA user_version = 2")
        old.execute("INSERT INTO notes VALUES (1, 'keeper\n', 'key', 'Old')")
    [note] = Store(tmp_path / "state.db").notes.of_role("keeper", "")
    assert (note.content, note.author, note.is_approved) == ("Old", None, False)


@pytest.mark.full
def test_a_real_harness_is_shown_a_restricted_note_only_while_it_has_no_more_rights(user, model):
    user.write(".config/agent-fleet/profiles/keeper.md", "---\nmemory: project\n---\nKeep notes.\n")
    user.ok("memory", "add", "keeper", "An approved fact")
    sealed = ("--role=keeper", "--harness=claude", "--permission-profile=builder-sealed")
    user.ok("run", *sealed, model.script(Ours("memory_store", {"content": "A sealed fact"}), Say("stored")))
    user.ok("spawn", "--id=later", *sealed)
    user.ok("ask", "later", model.script(Say("hello")))
    assert "A sealed fact" in user.ok("memory", "list")["notes"][0]["content"]
    assert "A sealed fact" in str(model.requests[-1].body) and "An approved fact" in str(model.requests[-1].body)
    user.ok("grant", "later", "--network=open")
    user.ok("ask", "later", model.script(Ours("memory_recall", {}), Say("hello")))
    assert "A sealed fact" not in str(model.requests[-1].body) and "An approved fact" in str(model.requests[-1].body)
