"""Files that are sent with a task or a message."""

import base64
import contextlib
import json
import os
import random
import sqlite3
import struct
import zlib
from types import SimpleNamespace

import pytest

from fleet.commands.local.attachments import send_with_attachments
from fleet.drivers.none.protocol import Protocol
from fleet.errors import FleetError
from fleet.shim.attachments import attach
from fleet.wire import MAX_FILE_BYTES
from tests.support import install
from tests.support.apis import Say, Shell
from tests.support.mcp import Session
from tests.support.model import strings
from tests.support.settings import KEY
from tests.support.steps import Gate, configure, inside
from tests.support.user import eventually
from tests.test_upgrade import RELEASE_0_1_0, old_cli

WAITS = "shell until [ -e opened ]; do sleep 0.05; done; echo late"
PRINTS_THEM = "cat $AGENT_FLEET_ARTIFACTS/attachments/*/*.txt"


def png(side, seed=0):
    """Return a valid image of noise, which takes about three bytes for each pixel."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def image_file(user, name, side=32, seed=0):
    path = user.home / name
    path.write_bytes(png(side, seed))
    return path


def images_in(value):
    """Yield the base64 of each image block in a request, in the form of any provider's API."""
    if isinstance(value, dict):
        if value.get("type") in ("image", "image_url", "input_image") or "inlineData" in value:
            yield max(strings(value), key=len).rpartition(",")[2]
        else:
            yield from images_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from images_in(item)


def was_shown(model, path):
    return base64.b64encode(path.read_bytes()).decode() in images_in(model.requests[-1].conversation)


def declare_vision(user):
    """These harnesses send images only to a model whose settings say that it takes them."""
    for name, old, new in (
        (".pi/agent/models.json", '"reasoning"', '"input": ["text", "image"], "reasoning"'),
        (
            ".config/opencode/opencode.json",
            '"reasoning":',
            '"modalities": {"input": ["text", "image"], "output": ["text"]}, "reasoning":',
        ),
        (".hermes/config.yaml", '"context_length"', '"supports_vision": true, "context_length"'),
    ):
        user.write(name, (user.home / name).read_text().replace(old, new))


def stored_files(user):
    with contextlib.closing(sqlite3.connect(user.paths.database)) as database:
        return database.execute("SELECT count(*) FROM texts WHERE part = 'attachments'").fetchone()[0]


def sent(*paths):
    return send_with_attachments({"attach": list(map(str, paths))}, lambda arguments: arguments)["attach"]


def refusal(*paths):
    with pytest.raises(FleetError) as raised:
        sent(*paths)
    return raised.value.message


def test_only_regular_files_within_the_limit_are_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "half").write_bytes(bytes(MAX_FILE_BYTES // 2 + 1))
    (tmp_path / "link").symlink_to("half")
    assert "No such file" in refusal(tmp_path / "missing") and "is a folder" in refusal(tmp_path)
    assert "not a regular file" in refusal(tmp_path / "pipe") and "is empty" in refusal("")
    assert sent(tmp_path / "link")[0].startswith("link/")
    assert "10,485,760 bytes in all" in refusal(tmp_path / "half", tmp_path / "link")


@pytest.mark.parametrize("folder", ["project", "state/workers/api"])
def test_a_link_that_a_worker_may_have_made_does_not_lead_to_the_user_s_files(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("AGENT_FLEET_HOME", str(tmp_path / "state"))
    (tmp_path / "project/.git").mkdir(parents=True)
    theirs = tmp_path / folder
    theirs.mkdir(parents=True, exist_ok=True)
    for path in (tmp_path / "key", theirs / ".env", theirs / "log"):
        path.write_text("x")
    for name, target in {"out": tmp_path / "key", "hidden": ".env", "up": tmp_path, "latest": "log"}.items():
        (theirs / name).symlink_to(target)
    for name in ("out", "hidden", "up/key"):
        assert "through a link" in refusal(theirs / name)
    assert len(sent(theirs / "latest", theirs / ".env", tmp_path / "key")) == 3


@pytest.mark.parametrize("case", ["home is a checkout", "reached by the user's link", "no checkout"])
def test_a_worker_s_link_is_refused_however_its_folder_is_placed(tmp_path, case):
    shots = tmp_path / "project/shots"
    secret = tmp_path / (".ssh/key" if case == "no checkout" else "documents/key")
    for folder in (shots, secret.parent):
        folder.mkdir(parents=True)
    secret.write_text("x")
    (shots / "plain.png").write_text("x")
    (shots / "page.png").symlink_to(secret)
    if case != "no checkout":
        (tmp_path / "project/.git").mkdir()
    if case == "home is a checkout":
        (tmp_path / ".git").mkdir()
    if case == "reached by the user's link":
        (tmp_path / "shots").symlink_to(shots)
        shots = tmp_path / "shots"
    assert "through a link" in refusal(shots / "page.png")
    assert len(sent(shots / "plain.png", secret)) == 2


@pytest.mark.parametrize(
    "content",
    [png(4), b"\xff\xd8\xff\xe0data\xff\xd9", b"GIF89adata\x00;", b"RIFF\x08\0\0\0WEBPdata"],
    ids=["png", "jpeg", "gif", "webp"],
)
def test_an_image_is_known_by_its_content_and_one_without_its_end_gives_a_warning(tmp_path, content):
    events = []
    driver = Protocol({"env": {"AGENT_FLEET_ARTIFACTS": str(tmp_path)}}, SimpleNamespace(emit=events.append))
    driver.takes_images = True
    files = {"whole": content, "cut": content[:-2], "text.png": b"words"}
    offered = [{"name": name, "base64": base64.b64encode(data).decode()} for name, data in files.items()]
    attach(driver, {"id": "m", "attachments": offered})
    assert [os.path.basename(image.path) for image in driver.images["m"]] == ["whole"]
    assert ["cut only as a file, because it is incomplete" in event["text"] for event in events] == [True]
    assert {path.name: path.read_bytes() for path in (tmp_path / "attachments/m").iterdir()} == files


def test_the_model_sees_an_image_and_the_worker_reads_a_file(user, model, harness):
    declare_vision(user)
    image, notes = image_file(user, "shot.png"), user.write("notes.txt", "the attached words")
    task = model.script(Shell(PRINTS_THEM), Say("done"))
    result = user.ok("run", f"--harness={harness}", task, f"--attach={image}", f"--attach={notes}")
    assert was_shown(model, image) and "the attached words" in model.requests[-1].tool_output
    assert "/notes.txt]" in model.requests[-1].text and not any("image" in each for each in result["warnings"])


@pytest.mark.full
def test_an_image_arrives_in_a_steer_and_after_a_hibernation(user, model, harness):
    declare_vision(user)
    first, second = image_file(user, "first.png", seed=1), image_file(user, "second.png", seed=2)
    gate = Gate(user)
    worker = user.ok("spawn", "--id=api", f"--harness={harness}", model.script(gate.step, Say("one")))["worker"]
    gate.reached()
    steer = ["--steer"] if worker["capabilities"]["steer"] else []
    user.ok("send", "api", model.script(Say("two")), f"--attach={first}", *steer)
    gate.open()
    assert user.ok("wait", "api")["workers"][0]["reply"] == "two" and was_shown(model, first)
    user.ok("hibernate", "api")
    assert user.ok("ask", "api", model.script(Say("three")), f"--attach={second}")["reply"] == "three"
    assert was_shown(model, second)


@pytest.mark.full
@pytest.mark.parametrize(("harness", "side"), [("pi", 32), ("opencode", 32), ("claude", 1200)])
def test_an_image_that_the_model_cannot_take_is_copied_with_a_warning(user, model, harness, side):
    image = image_file(user, "shot.png", side)
    result = user.ok("run", f"--harness={harness}", model.script(Say("done")), f"--attach={image}")
    assert any("shot.png only as a file" in warning for warning in result["warnings"])
    assert not list(images_in(model.requests[-1].conversation)) and "/shot.png]" in model.requests[-1].text


@pytest.mark.full
def test_queued_files_outlive_their_originals_and_the_daemon_and_are_cleaned_up(tiny):
    notes, other = tiny.write("notes.txt", "first\n"), tiny.write("other/notes.txt", "second\n")
    tiny.ok("spawn", "--id=api", WAITS)
    # The same text with a new file is no repeat of the task.
    assert not tiny.ok("send", "api", WAITS, f"--attach={tiny.write('a.log', '')}")["duplicate"]
    tiny.ok("send", "api", f"shell {PRINTS_THEM}", f"--attach={notes}", f"--attach={other}")
    notes.unlink()
    tiny.daemon().kill()
    (tiny.repo / "opened").touch()
    assert sorted(tiny.ok("wait", "api")["workers"][0]["reply"].split()) == ["first", "second"]
    assert stored_files(tiny) == 0 and "[Attached: notes-2.txt]" in tiny.cli("logs", "api").stdout
    tiny.ok("hibernate", "api")
    assert "first" in tiny.ok("ask", "api", f"shell {PRINTS_THEM}")["reply"]
    tiny.ok("stop", "api")
    tiny.ok("forget", "api", "--acknowledge")
    assert not list(tiny.paths.state.rglob("notes*"))


@pytest.mark.full
def test_a_task_that_was_never_seen_keeps_its_files_for_the_next_spawn(tiny):
    configure(tiny, maxWorkers=1)
    notes = f"--attach={tiny.write('notes.txt', 'kept')}"
    assert "needs a task" in tiny.fails("spawn", notes, status=2)["error"]["message"]
    tiny.ok("spawn", "--id=busy", WAITS)
    assert tiny.ok("spawn", "--id=api", f"shell {PRINTS_THEM}", notes)["worker"]["state"] == "queued"
    tiny.ok("stop", "api", "busy")
    tiny.ok("spawn", "--id=api")
    assert tiny.ok("wait", "api")["workers"][0]["reply"] == "kept"
    assert tiny.ok("run", "--ephemeral", f"shell {PRINTS_THEM}", notes)["reply"] == "kept"
    with Session(tiny, "mcp", "stdio", "--brief", manager="operator") as session:
        answer = session.text("ask", id="api", text=f"shell {PRINTS_THEM}", attach=["~/notes.txt"])
    assert json.loads(answer)["reply"] == "keptkept"


@pytest.mark.full
def test_a_controller_attaches_only_what_it_can_read_and_none_of_its_secrets(tiny):
    private = tiny.write(".ssh/id_ed25519", "private")
    tiny.write("project/large.txt", f"{KEY}\n" + "x" * 3_000_000)
    tiny.write("project/binary", f"\0{KEY}")
    tiny.ok("spawn", "--id=lead", "--scope=project_controller", f"--env=API_TOKEN={KEY}")
    inside(tiny, "lead", "spawn", "--id=api")

    assert "cannot attach" in inside(tiny, "lead", "ask", "api", "hello", f"--attach={private}")["error"]["message"]
    call = {"name": "agent_fleet_ask", "arguments": {"id": "api", "text": "hello", "attach": [str(private)]}}
    tiny.write("project/call", json.dumps({"id": 1, "method": "tools/call", "params": call}) + "\n")
    relay = "shell (cat call; until [ -s answer ]; do sleep 0.05; done) | agent_fleet mcp stdio >answer; cat answer"
    assert "tool call cannot read a file" in tiny.ok("ask", "lead", relay)["reply"]
    assert inside(tiny, "lead", "send", "api", "hello", "--attach=binary")["error"]["code"] == "forbidden"
    assert not list(tiny.paths.state.glob("workers/api/*/artifacts/attachments"))

    inside(tiny, "lead", "ask", "api", "hello", "--attach=large.txt")
    [copy] = eventually(lambda: list(tiny.paths.state.glob("workers/api/*/artifacts/attachments/*/large.txt")))
    assert copy.read_text() == "[redacted]\n" + "x" * 3_000_000


@pytest.mark.full
def test_a_worker_that_0_1_0_started_refuses_files_until_it_has_hibernated(user):
    old_wheel = install.wheel_of_commit(user, RELEASE_0_1_0)
    install.install(user, old_wheel)
    old_support = old_wheel.parents[1] / "tests/support"
    user.write(".config/agent-fleet/harnesses/tiny.yaml", (old_support / "tiny.yaml").read_text())
    user.env["PATH"] += f":{old_support}"
    old_cli(user, "spawn", "--id=api", "--harness=tiny")
    install.upgrade_in_place(user, install.wheel(user))
    ask = ("ask", "api", f"shell {PRINTS_THEM}", f"--attach={user.write('notes.txt', 'words')}")
    assert "hibernate api" in user.fails(*ask)["error"]["hint"]
    user.ok("hibernate", "api")
    assert user.ok(*ask)["reply"] == "words"
