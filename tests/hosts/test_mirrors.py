"""What the home sends to a mirror, and what it accepts from a host. Both sides run in the test's own process."""

import asyncio
import socket
import tempfile

import pytest
from pydantic import ValidationError

from fleet.credentials import fingerprints
from fleet.credentials.fingerprints import Fingerprints
from fleet.errors import FleetError
from fleet.workers import file_transfer
from fleet.workers.utility_files import UtilityFileCalls
from fleet.workspaces.remote import objects
from fleet.workspaces.remote.host_calls import Holdings
from fleet.workspaces.remote.mirror import Mirror
from fleet.workspaces.remote.objects import Wanted
from tests.support.marks import only_in_full
from tests.support.work import commit_as_user, git, use_git


def send(user, revision="HEAD", *, tags=(), missing=None):
    """Bring the user's mirror up to date for a commit, and return how many objects that took."""
    mirror = Mirror(user.home / "mirror.git", user.env)
    mirror.make("sha1")
    holdings = Holdings(receipts=mirror.receipts(), missing=missing or mirror.lacks(list(tags)))
    wanted = Wanted(str(user.repo / ".git"), [git(user, "rev-parse", revision)], annotated_tags=tags)
    with tempfile.TemporaryFile(buffering=0) as pack:
        receipts = objects.write_pack(pack, wanted, holdings, user.env)
        if not pack.tell():
            return 0
        pack.seek(8)
        count = int.from_bytes(pack.read(4))
        pack.seek(0)
        mirror.add(pack, receipts)
    return count


def in_mirror(user, *words):
    return git(user, *words, cwd=user.home / "mirror.git")


def thin_clone(user, kind):
    user.git("config", "uploadpack.allowFilter", "true")
    user.git("clone", "-q", kind, user.repo.as_uri(), user.home / "thin")
    user.repo = user.home / "thin"


def test_a_mirror_is_sent_only_what_it_lacks(user):
    assert [send(user), send(user)] == [3, 0]
    commit_as_user(user, "a", "x")
    user.git("tag", "-am", "One", "v1")
    tags = [git(user, "rev-parse", "v1")]
    assert [send(user, tags=tags), send(user, tags=tags), send(user, "HEAD~")] == [4, 0, 0]
    # A commit that the mirror has, and that the user has since dropped, does not get in the way.
    user.git("tag", "-d", "v1")
    user.git("commit", "--amend", "-qm", "Reworded")
    user.git("reflog", "expire", "--expire=all", "--all")
    user.git("gc", "-q", "--prune=now")
    send(user)
    assert in_mirror(user, "show", f"{git(user, 'rev-parse', 'HEAD')}:a") == "x"


def test_a_host_cannot_ask_for_other_objects(user):
    send(user)
    commit_as_user(user, "private", "x")
    assert send(user, "HEAD~", missing=[git(user, "rev-parse", "HEAD")]) == 0


@pytest.mark.parametrize("version", ["system", *only_in_full("old", "new")])
def test_a_shallow_clone_that_is_deepened_sends_its_older_history(user, version):
    use_git(user, version)
    commit_as_user(user, "a", "old")
    commit_as_user(user, "a", "new")
    thin_clone(user, "--depth=1")
    assert send(user) == 4
    user.git("fetch", "-q", "--unshallow")
    send(user)
    assert in_mirror(user, "show", f"{git(user, 'rev-parse', 'HEAD')}~:a") == "old"


@pytest.mark.parametrize("kind", ["blob:none", *only_in_full("tree:0")])
@pytest.mark.parametrize("version", ["system", *only_in_full("old", "new")])
def test_a_partial_clone_fetches_nothing_for_a_mirror_and_later_sends_an_older_commit_s_files(user, kind, version):
    use_git(user, version)
    commit_as_user(user, "a", "old")
    commit_as_user(user, "a", "new")
    old_file = git(user, "rev-parse", "HEAD~:a")
    thin_clone(user, f"--filter={kind}")
    send(user)
    assert old_file not in git(user, "cat-file", "--batch-check", "--batch-all-objects")
    user.git("checkout", "-q", "HEAD~")
    send(user)
    assert in_mirror(user, "show", f"{git(user, 'rev-parse', 'HEAD')}:a") == "old"


@pytest.mark.parametrize("version", only_in_full("system", "old", "new"))
def test_many_packs_are_joined_and_no_object_is_lost(user, version):
    use_git(user, version)
    commit_as_user(user, "a", "first")
    thin_clone(user, "--depth=1")
    for number in range(35):
        commit_as_user(user, "a", str(number))
        send(user)
    assert len(list(user.home.glob("mirror.git/objects/pack/*.pack"))) < 30
    assert in_mirror(user, "show", f"{git(user, 'rev-parse', 'HEAD')}~34:a") == "0"


def test_a_host_s_fingerprints_are_checked_before_they_are_used(user):
    found = Fingerprints(salt=fingerprints.lasting_salt(user.paths, "one"))
    found.add(["a-secret-of-the-host"])
    fingerprints.adopt(user.paths, "one", found)
    assert list(fingerprints.of_workspace(user.paths, "one").find(b"x a-secret-of-the-host")) == [
        "a-secret-of-the-host"
    ]
    other_salt, too_many = Fingerprints(), Fingerprints(salt=found.salt)
    other_salt.add(["another-long-secret"])
    too_many.add(f"one-of-many-secrets-{number}" for number in range(3000))
    for refused in (other_salt, too_many):
        with pytest.raises(ValueError, match="damaged or too long"):
            fingerprints.adopt(user.paths, "one", refused)
    with pytest.raises(ValidationError):
        Fingerprints(secrets={("", 0, "0" * 64)})


def test_an_output_file_is_cut_at_its_limit_and_a_link_is_refused(tmp_path):
    async def read(name, *, sent_bytes):
        with tempfile.TemporaryFile() as file:
            async with file_transfer.receiving(file, most_bytes=10) as stream:
                size = await UtilityFileCalls(None).read(str(tmp_path / name), stream, most_bytes=sent_bytes)
            return size, file.tell()

    (tmp_path / "large").write_bytes(b"x" * 2**22)
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to("large")
    assert asyncio.run(read("large", sent_bytes=10)) == asyncio.run(read("large", sent_bytes=2**30)) == (2**22, 10)
    assert asyncio.run(read("empty", sent_bytes=10)) == (0, 0)
    assert asyncio.run(read("missing", sent_bytes=10)) == (None, 0)
    with pytest.raises(FleetError, match="not a plain file"):
        asyncio.run(read("link", sent_bytes=10))


def test_an_input_file_that_is_cut_short_is_refused():
    sender, receiver = socket.socketpair()
    with sender:
        sender.sendall(b"half")
    with tempfile.TemporaryFile() as file, pytest.raises(FleetError, match="only 4 of 8"):
        asyncio.run(file_transfer.receive(receiver, file, size=8))
