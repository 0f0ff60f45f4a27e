"""Sets up a fleet that has something on every web page. The harnesses are real, and their model is scripted."""

import base64
import shlex
import struct
import zlib
from collections import Counter

from tests.support.apis import Ours, Say, Shell
from tests.support.model import ScriptedModel, strings
from tests.support.steps import configure

_USERS = '''"""Serves the list of users."""

from shop import database


def list_users(request):
    users = database.query("SELECT id, name FROM users ORDER BY id")
    return {"users": [user.to_json() for user in users]}
'''
_PAGED_USERS = '''"""Serves the list of users."""

from shop import database
from shop.paging import decode_cursor, encode_cursor

PAGE_SIZE = 50


def list_users(request):
    after = decode_cursor(request.args.get("cursor"))
    users = database.query("SELECT id, name FROM users WHERE id > ? ORDER BY id LIMIT ?", after, PAGE_SIZE)
    cursor = encode_cursor(users[-1].id) if len(users) == PAGE_SIZE else None
    return {"users": [user.to_json() for user in users], "next": cursor}
'''
_PAGING = '''"""Encodes the position in a list as an opaque cursor."""

import base64


def encode_cursor(last_id: int) -> str:
    return base64.urlsafe_b64encode(str(last_id).encode()).decode()


def decode_cursor(cursor: str | None) -> int:
    return int(base64.urlsafe_b64decode(cursor)) if cursor else 0
'''
_REPORT = """`/users` now returns **50 users at a time**, with a `next` cursor.

- `shop/paging.py` encodes and decodes the cursor.
- `./run-tests` passes.

A malformed cursor still gives a status 500. I left that, because the task did not name a status for it."""


class SceneModel(ScriptedModel):
    """Chooses its replies by the words of a task, so that the pages show no script tags."""

    def __init__(self):
        super().__init__()
        self._steps_by_task = {}
        self._steps_taken = Counter()

    def task(self, text, *steps):
        self._steps_by_task[text] = steps
        return text

    def next_step(self, request):
        if not request.tools:  # The harness asks for a title or a summary.
            return Say("A title")
        conversation = "\n".join(strings(request.conversation))
        task = next((text for text in self._steps_by_task if text in conversation), None)
        # The candidates of a best-of run have one task, but different APIs.
        self._steps_taken[task, request.path] += 1
        remaining = self._steps_by_task.get(task, ())[self._steps_taken[task, request.path] - 1 :]
        return (
            remaining[0] if remaining else Say("I have read that. This demo's model is scripted, so I change nothing.")
        )


def _write(files):
    return " && ".join(f"printf %s {shlex.quote(text)} >{name}" for name, text in files.items())


def _picture():
    """Return a PNG of coloured stripes, which stands for a worker's screenshot."""
    rows = b"".join(b"\0" + bytes([80 + y // 20 * 25, 100 + y // 20 * 20, 220]) * 240 for y in range(120))
    chunks = (
        (b"IHDR", struct.pack(">IIBBBBB", 240, 120, 8, 2, 0, 0, 0)),
        (b"IDAT", zlib.compress(rows)),
        (b"IEND", b""),
    )
    body = b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)) for kind, data in chunks
    )
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + body).decode()


def start_fleet(user):
    """Give the user a project with work to review, a question, a grant request, a board and a best-of run."""
    task = user.model.task
    user.repo = user.make_repo("shop")
    user.write("shop/shop/users.py", _USERS)
    user.write("shop/run-tests", "#!/bin/sh\necho '14 passed'\n", executable=True)
    user.write("datasets/orders.csv", "id,total\n")
    user.git("add", ".")
    user.git("commit", "-qm", "List the users")
    configure(
        user,
        defaultHarness="claude",
        maxWorkers=20,
        hibernateAfterMinutes=None,
        stallAfterMinutes=120,
        dailyBudget={"cost": 1},
        prices={models: {"input": 300, "output": 1500} for models in ("claude-*", "gpt-*")},
        projects={str(user.repo): {"integration": {"checks": ["./run-tests"]}}},
    )
    paging = [
        Shell("cat shop/users.py"),
        Shell(_write({"shop/users.py": _PAGED_USERS, "shop/paging.py": _PAGING})),
        Shell("./run-tests && git add . && git commit -qm 'Page the list of users'"),
        Shell(f"echo {_picture()} | base64 -d >$AGENT_FLEET_ARTIFACTS/users.png"),
        Say(_REPORT),
    ]
    user.ok(
        "spawn",
        "--id=paging",
        "--worktree",
        "--role=builder",
        "--max-cost=2",
        task("Add pagination to /users", *paging),
    )
    question = {
        "question": "The migration leaves the table orders_old behind. Should I drop it?",
        "choices": ["Drop it", "Keep it"],
    }
    asking = [Ours("choices_present", question), Say("Done as you chose.")]
    user.ok("spawn", "--id=schema", task("Split the orders table", *asking))
    request = {
        "kind": "read",
        "value": str(user.home / "datasets"),
        "reason": "The import needs a sample of real orders.",
    }
    user.ok(
        "spawn",
        "--id=import",
        "--harness=pi",
        task("Import orders from CSV", Ours("intercom_request", request), Say("Thanks.")),
    )
    working = [Ours("intercom_status", {"text": "measuring the checkout page"}), Shell("sleep 3600")]
    user.ok("spawn", "--id=speed", "--worktree", task("Find out why checkout is slow", *working))
    fix = [
        Shell("echo 'RATE = 0.2' >shop/vat.py && git add . && git commit -qm 'Add the VAT rate'"),
        Say("Added the rate."),
    ]
    user.ok("run", "--id=vat", "--best-of=claude,codex", task("Add the VAT rate", *fix))
    user.ok("task", "create", "Add a cursor to /orders", "--priority=2")
    user.ok("task", "create", "Document the cursors", "--needs=1")
    user.ok("task", "create", "Remove the old CSV importer")
    user.ok("task", "close", "3")
    user.ok("wait", "paging")
    user.ok("land", "paging", "--mode=direct", "--dry-run")
    for asker in ("schema", "import"):
        user.cli("wait", asker)  # This returns when the worker asks.
        assert user.status(asker)["question"], user.cli("logs", asker).stdout
