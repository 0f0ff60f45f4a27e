import contextlib
import gzip
import json
import sqlite3

import pytest

from fleet.store.database import Store
from tests.support import release

# These follow the clock, the installation or the files beside the database.
VARYING = {"source", "description", "browser", "cacheFolder", "pipelines"}


@pytest.fixture(params=sorted(release.RELEASES.iterdir()), ids=lambda folder: folder.name)
def recorded(request, user):
    def read(name):
        return (
            gzip.decompress((request.param / f"{name}.gz").read_bytes()).decode().replace(release.HOME, str(user.home))
        )

    return read


def assert_keeps(now, then, where=""):
    """Keys may have been added."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{where}.{key} is gone"
            if key not in VARYING:
                assert_keeps(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for number, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, f"{where}[{number}]")
    else:
        assert now == then, where


def test_its_database_opens_whole(user, recorded):
    user.paths.state.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(user.paths.database)) as database:
        database.executescript(recorded("state.sql"))
    for words, result in json.loads(recorded("readings.json")).items():
        assert_keeps(user.ok(*words.split()), result, words)
    store = Store(user.paths.database)
    assert all(
        table.all()
        for table in (store.workspaces, store.jobs, store.steps, store.tasks, store.artifacts, store.schedules)
    )


def test_all_of_its_interface_is_still_there(user, recorded):
    then, now = json.loads(recorded("interface.json")), release.interface(user)
    for part in ("tools", "config"):
        assert all(set(names) <= set(now[part][group]) for group, names in then[part].items())
    commands = {command["name"]: command for command in now["help"]["commands"]}
    for old in then["help"]["commands"]:
        arguments = {argument["name"]: argument for argument in commands[old["name"]]["arguments"]}
        assert set(old["result"]) <= set(commands[old["name"]]["result"]), old["name"]
        positional = [name for name in arguments if arguments[name]["flag"] is None]
        before = [argument["name"] for argument in old["arguments"] if argument["flag"] is None]
        assert positional[: len(before)] == before, old["name"]
        for argument in old["arguments"]:
            kept = arguments.pop(argument["name"])
            assert_keeps(kept, {key: argument[key] for key in ("flag", "type", "default")}, old["name"])
            assert all(kept[key] <= argument[key] for key in ("required", "forPeople")), old["name"]
            assert argument["fileFlag"] in (None, kept["fileFlag"]), old["name"]
        assert not any(added["required"] for added in arguments.values()), old["name"]
