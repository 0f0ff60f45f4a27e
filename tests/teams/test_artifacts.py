import hashlib
import json
import os

import pytest

from tests.support.apis import Ours
from tests.support.settings import KEY
from tests.support.steps import REPORT, inside


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [("scratch", "A note\nof two lines", "Another"), ("link", "https://a.test/x", "https://b.test")],
)
def test_the_life_of_a_note_and_a_link(services, kind, first, second):
    made = services.ok(kind, "add", first, "--name=it", "--tag=one", "--tag=two")["artifact"]
    services.ok(kind, "add", second)
    assert (
        made["sha256"] == hashlib.sha256(first.encode()).hexdigest()
        and services.cli(kind, "get", "it").stdout == first + "\n"
    )
    assert (
        services.ok(kind, "list", "--tag=two")["artifacts"]
        == services.ok(kind, "search", f"ONE {first[-3:]}")["artifacts"]
        == [made]
    )
    assert services.ok(kind, "update", made["id"], second)["artifact"]["tags"] == ["one", "two"]
    assert services.ok(kind, "get", "it", "--offset=2")["content"] == second[2:]
    services.ok(kind, "delete", "it")
    assert services.fails(kind, "get", made["id"])["error"]["message"] == "it was deleted by operator"
    assert [len(services.ok(kind, "list", *flags)["artifacts"]) for flags in ([], ["--deleted"])] == [1, 2]
    assert (
        services.ok("file", "list")["artifacts"]
        == services.ok(kind, "list", cwd=services.make_repo("other"))["artifacts"]
        == []
    )


def test_a_screenshot_goes_from_one_sandbox_to_another_and_to_the_user(tiny):
    (tiny.repo / "shot.png").write_bytes(content := os.urandom(5 * 2**20))
    tiny.ok("spawn", "--id=one")
    tiny.ok("spawn", "--id=two", "--worktree")
    made = inside(tiny, "one", "file", "add", "shot.png")["artifact"]
    assert made["sha256"] == hashlib.sha256(content).hexdigest() and made["createdBy"] == "one"
    assert "--output" in inside(tiny, "two", "file", "get", "shot.png")["error"]["hint"]
    assert (
        made["sha256"]
        in tiny.ok("ask", "two", "shell agent_fleet file get shot.png --output=/tmp/a; sha256sum /tmp/a")["reply"]
    )
    assert inside(tiny, "two", "file", "delete", "shot.png")["error"]["code"] == "not_yours"
    tiny.ok("file", "get", made["id"], "--output=copy")
    assert (tiny.repo / "copy").read_bytes() == content
    assert "File exists" in tiny.fails("file", "get", made["id"], "--output=README.md", status=2)["error"]["message"]
    assert tiny.ok("file", "update", made["id"], "README.md")["artifact"]["size"] == len("A sample.\n")


def test_limits_and_bad_input(bare_services):
    (bare_services.repo / "big").write_bytes(bytes(10 * 2**20 + 1))
    assert bare_services.fails("file", "add", "big")["error"]["code"] == "too_large"
    (bare_services.repo / "long").write_text("x" * 2**19)
    assert bare_services.fails("scratch", "add", "--text-file=long")["error"]["code"] == "too_large"
    for wrong in (["link", "add", "not a url"], ["file", "add", "absent"], ["file", "add"], ["scratch", "add"]):
        bare_services.fails(*wrong, status=2)


def test_a_worker_s_tool_reaches_no_path_and_shares_no_secret(user, model):
    secret = user.write("secret", "for the user alone")
    stolen = user.ok("run", "--harness=claude", model.script(Ours("file_add", {"path": str(secret)}), REPORT))["reply"]
    assert "cannot reach a path" in stolen
    shared = user.ok("run", "--harness=claude", model.script(Ours("scratch_add", {"text": f"key {KEY}"}), REPORT))[
        "reply"
    ]
    assert KEY not in json.dumps(user.ok("scratch", "get", json.loads(shared)["artifact"]["id"]))
