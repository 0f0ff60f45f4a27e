"""A hidden path stays hidden wherever else its file system is mounted."""

import subprocess
import sys
from pathlib import Path

import pytest

from fleet import mountinfo
from fleet.mountinfo import MountTable

BTRFS = rb"""
20 1 0:30 /@ / rw - btrfs /dev/vda rw,subvol=/@
21 20 0:30 /@home /home rw - btrfs /dev/vda rw,subvol=/@home
22 20 0:30 / /mnt/top\040level rw shared:1 master:2 - btrfs /dev/vda rw,subvol=/
23 20 0:30 /@home2 /mnt/other rw - btrfs /dev/vda rw,subvol=/@home2
24 20 0:30 /@home/u/a\134b /srv/part rw - btrfs /dev/vda rw,subvol=/@home
25 20 0:30 /@home /mnt/covered/home rw - btrfs /dev/vda rw,subvol=/@home
26 20 0:31 / /mnt/covered rw - tmpfs  rw
"""
NFS = b"""
20 1 8:1 / / rw - ext4 /dev/vda rw
21 20 0:40 / /home rw - nfs4 server:/export/home rw
22 20 0:40 / /tools rw - nfs4 server:/export/tools rw
23 20 0:40 / /net/server rw - nfs4 server:/export rw
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BTRFS, {"/mnt/top level/@home/u": "/home/u", "/srv/part": "/home/u/a\\b"}),
        (NFS, {"/net/server/home/u": "/home/u"}),
    ],
    ids=["btrfs", "nfs"],
)
def test_second_paths_are_found_in_file_systems_that_a_test_cannot_mount(monkeypatch, text, expected):
    monkeypatch.setattr(mountinfo, "identity", lambda path: [1, 1])
    table = MountTable(text)
    assert {each.path: each.original for each in table.second_paths(table.locate("/home/u"))} == expected


@pytest.mark.timeout(0)  # It runs several tests, each with a limit of its own.
@pytest.mark.parametrize(
    ("flags", "selection"),
    [([], ""), pytest.param(["--deny-namespaces"], "not proof", marks=pytest.mark.full)],
    ids=["namespaces", "landlock"],
)
@pytest.mark.full
def test_real_second_mounts(flags, selection, request):
    isolate = [sys.executable, "-m", "tests.support.isolate", *flags, "--may-mount"]
    tests = Path(__file__).with_name("with_second_mounts.py")
    command = [*isolate, "python", "-m", "pytest", "-q", "--tb=short", "-k", selection, tests]
    if request.config.getoption("--fresh-daemons"):
        command.append("--fresh-daemons")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
