"""Records this version's database and interface in tests/releases, for later versions to be held to."""

import contextlib
import gzip
import json
import sqlite3

import fleet
from fleet.config.keys import Config
from fleet.mcp.tools import Toolbox
from tests.support.isolate import CHECKOUT
from tests.support.model import ScriptedModel
from tests.support.steps import fleet_command, use_tiny
from tests.support.user import User
from tests.support.work import PASS, build, commit, stages

RELEASES = CHECKOUT / "tests/releases"
# Its user's home. A test puts its own in that place.
HOME = "/home/sample"
READINGS = [
    "history",
    "status built",
    "logs built --full",
    "inbox --all",
    "events --since=0",
    "usage --days=100000",
    "task list --all",
    "task show 1",
    "scratch get note",
    "file list --deleted",
    "pipeline list",
    "boss status",
]


def interface(user):
    def tools(**which):
        return [tool["name"] for tool in Toolbox.of_manager(family=None, wait_seconds=1, **which).listing()]

    sections = Config.model_json_schema()["$defs"] | {"Config": Config.model_json_schema()}
    return {
        "help": user.ok("--help"),
        "tools": {
            "default": tools(everything=False, single=False),
            "all": tools(everything=True, single=False),
            "single": tools(everything=False, single=True),
        },
        "config": {name: sorted(section["properties"]) for name, section in sections.items()},
    }


def fill(user):
    """A row of each kind."""
    use_tiny(user)
    stages(user, scout="", worker="echo x >x", manager=PASS, adversary=PASS)
    build(user, "built", commit("a"))
    user.ok("land", "built", "--check=true")
    user.ok("ask", "built", fleet_command("intercom", "send", "manager", "A message"))
    user.fails("run", "--id=failed", "crash")
    user.ok("task", "create", "A task", "--body=Its body")
    user.ok("task", "close", "1", "--note=A note")
    user.ok("scratch", "add", "A text", "--name=note")
    user.ok("file", "delete", user.ok("file", "add", "README.md")["artifact"]["id"])
    user.ok("schedule", "add", "yearly", "yearly", "A task", "--role=builder", "--harness=tiny")
    user.ok("boss", "setup", "--apply")
    run = user.ok("boss", "status", user.ok("boss", "create", "stage")["run"]["id"], "--wait")["run"]
    user.ok("boss", "approve", run["id"], "--note=Good")
    user.ok("stop", "--all")


def main():
    user, folder = User(ScriptedModel()), RELEASES / fleet.__version__
    folder.mkdir(parents=True)
    fill(user)
    user.ok("shutdown")
    with contextlib.closing(sqlite3.connect(user.paths.database)) as database:
        database.execute("DELETE FROM settings")  # Only this user's PATH.
        database.commit()
        [[version]] = database.execute("PRAGMA user_version")
        dump = "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};"])
    readings = {words: user.ok(*words.split()) for words in READINGS}
    files = {"state.sql": dump, "readings.json": json.dumps(readings), "interface.json": json.dumps(interface(user))}
    for name, text in files.items():
        portable = text.replace(str(user.home), HOME).replace(str(CHECKOUT), "/opt/agent-fleet")
        (folder / f"{name}.gz").write_bytes(gzip.compress(portable.encode(), mtime=0))
    user.leave()


if __name__ == "__main__":
    main()
