"""These tests change the mounts, so test_second_mounts.py runs them beside a systemd of their own."""

import ctypes
import os
import shlex
import shutil
from pathlib import Path

import pytest

from fleet.systemd import namespaces
from tests.sandbox.test_promises import RUNTIME, connect
from tests.support.steps import configure
from tests.support.user import systemctl

HAS_NAMESPACES = Path("/proc/sys/user/max_user_namespaces").read_text().strip() != "0"
MNT_DETACH = 2


class Mounts:
    def __init__(self):
        self.points = []

    def tmpfs(self, point, source="tmpfs"):
        Path(point).mkdir(parents=True, exist_ok=True)
        namespaces.mount(source, point, "tmpfs")
        self.points.append(point)

    def bind(self, source, point):
        namespaces.bind(Path(source), Path(point))
        self.points.append(point)


@pytest.fixture
def mounts(tiny):
    made = Mounts()
    made.tmpfs("/mnt")
    configure(tiny, sandbox={"fallback": "landlock"})
    yield made
    tiny.cli("stop", "--all")
    for point in reversed(made.points):
        ctypes.CDLL(None).umount2(os.fsencode(point), MNT_DETACH)


def write(path, text="secret"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def read(path):
    return f"grep -q . {shlex.quote(str(path))}"


def successes(user, commands, *flags, **options):
    """Run each of the named commands in one worker, and return the names of those that succeeded."""
    script = "; ".join(f"sh -c {shlex.quote(line)} >/dev/null 2>&1 && echo {name}" for name, line in commands.items())
    return set(user.ok("run", f"shell {script}; true", *flags, **options)["reply"].split())


def test_every_second_mount_of_a_hidden_path_is_hidden(tiny, mounts):
    key, letter = tiny.write(".ssh/keys/id", "secret"), tiny.write("documents/letter", "secret")
    tiny.write("datasets/rows", "data")
    tiny.write("project/.npmrc", "//registry.test/:_authToken=secret\n")
    tiny.ok("list")
    home = tiny.home.relative_to("/home")
    mounts.bind("/home", "/mnt/all homes")
    mounts.bind(tiny.home, "/mnt/back\\slash\t'home")
    mounts.bind(letter.parent, "/mnt/documents")
    mounts.bind(key.parent, "/mnt/keys")
    mounts.bind(key, "/mnt/one key")
    mounts.bind(letter, "/mnt/one-letter")
    mounts.bind(RUNTIME, "/mnt/runtime")
    mounts.bind(tiny.paths.state, "/mnt/state")
    mounts.tmpfs("/mnt/disk")
    write("/mnt/disk/photos/one")
    write("/mnt/disk/public", "data")
    mounts.bind("/mnt/disk/photos", tiny.home / "photos")
    mounts.bind("/usr", tiny.home / "chroot/usr")
    mounts.bind(tiny.home / "datasets", tiny.repo / "data")
    mounts.bind(key.parent, tiny.repo / "keys")
    mounts.bind(tiny.repo / ".git/hooks", tiny.repo / "hooks")

    allowed = {"data": read("data/rows"), "public": read("/mnt/disk/public"), "write": "touch new"}
    hidden = {
        "ancestor": read(f"/mnt/all homes/{home}/.ssh/keys/id"),
        "itself": read("/mnt/back\\slash\t'home/documents/letter"),
        "part": read("/mnt/documents/letter"),
        "part-of-a-secret": read("/mnt/keys/id"),
        "secret-file": read("/mnt/one key"),
        "file": read("/mnt/one-letter"),
        "state": read("/mnt/state/state.db"),
        "mounted-in-the-home": read("/mnt/disk/photos/one"),
    }
    if HAS_NAMESPACES:  # Landlock can protect neither a socket nor what lies in the workspace.
        hidden |= {
            "bus": connect("/mnt/runtime/bus"),
            "secret-in-the-workspace": read("keys/id"),
            "git-hooks": "touch hooks/new",
            "project-token": f"grep secret '/mnt/all homes/{home}/project/.npmrc'",
        }
    assert successes(tiny, allowed | hidden, "--permission-profile=trusted") == {*allowed, *hidden}
    assert successes(tiny, allowed | hidden) == {*allowed}

    for flag in ("--cwd=/mnt/all homes", "--cwd=/mnt/keys", "--read=/mnt/keys", "--write=/mnt/state", "--read=/mnt"):
        assert tiny.fails("route", flag)["error"]["code"] in ("bad_workspace", "bad_path"), flag
    # A folder that may be granted may also be granted, or worked in, by its second name.
    assert successes(tiny, hidden, "--read=/mnt/documents") - {"itself"} == {"part"}
    commands = {"write": "touch new", "above": read("../.ssh/keys/id")}
    assert successes(tiny, commands, cwd=f"/mnt/all homes/{home}/documents") == {"write"}


def test_wsl_s_folders_and_drives_are_hidden_while_dns_and_a_workspace_on_a_drive_work(tiny, mounts):
    key = tiny.write(".ssh/id", "secret")
    tiny.ok("list")
    mounts.tmpfs("/mnt/etc")
    for name in ("passwd", "group", "hosts", "nsswitch.conf", "ld.so.cache"):
        shutil.copy(f"/etc/{name}", "/mnt/etc")
    os.symlink("/mnt/wsl/resolv.conf", "/mnt/etc/resolv.conf")
    mounts.bind("/mnt/etc", "/etc")
    mounts.tmpfs("/mnt/wsl")
    mounts.tmpfs("/mnt/wslg")
    mounts.bind("/", "/mnt/wslg/distro")
    mounts.bind("/run/user", "/mnt/wslg/run/user")
    mounts.tmpfs("/mnt/c")
    mounts.tmpfs("/mnt/windows/share", source="D:\\")
    write("/mnt/wsl/resolv.conf", "nameserver 127.0.0.1")
    hidden_files = ["/mnt/wsl/other-distro/file", "/mnt/wslg/weston.log", "/run/WSL/1_interop", "/mnt/windows/share/a"]
    hidden_files += ["/mnt/c/Users/me/.ssh/id", "/mnt/c/Windows/win.ini", "/mnt/c/ProgramData/file"]
    for path in (*hidden_files, "/mnt/c/Users/me/project/README.md"):
        write(path)
    tiny.env["PATH"] += ":/mnt/c/Windows"

    allowed = {"dns": "grep nameserver /etc/resolv.conf", "read": read("README.md"), "write": "touch new"}
    hidden = {path: read(path) for path in (*hidden_files, f"/mnt/wslg/distro{key}")}
    if HAS_NAMESPACES:
        hidden["bus"] = connect(f"/mnt/wslg{RUNTIME}/bus")
    assert successes(tiny, allowed | hidden, "--permission-profile=trusted") == {*allowed, *hidden}
    for workspace in (tiny.repo, "/mnt/c/Users/me/project"):
        assert successes(tiny, allowed | hidden, cwd=workspace) == {*allowed}
    for folder in ("/mnt/c", "/mnt/c/Users/me", "/mnt/wslg", "/mnt/wsl", f"/mnt/wslg/distro{tiny.home}"):
        assert tiny.fails("route", f"--cwd={folder}")["error"]["code"] == "bad_workspace", folder
    assert successes(tiny, hidden, "--read=/mnt/windows/share") == {"/mnt/windows/share/a"}


def test_the_proof_fails_for_a_second_mount_that_was_not_planned(tiny, mounts):
    key, letter = tiny.write(".ssh/keys/id", "secret"), tiny.write("documents/letter", "secret")
    tiny.ok("list")
    added = {"/home": "homes", letter.parent: "documents", key.parent: "keys", RUNTIME: "runtime"}
    added[tiny.paths.state] = "state"
    for name in added.values():
        os.mkdir(f"/mnt/{name}")
    drop_in = RUNTIME / f"systemd/user/{tiny.paths.name}-worker-.service.d/test.conf"

    def broken_by(*sources):
        write(drop_in, "[Service]\n" + "".join(f"BindReadOnlyPaths={each}:/mnt/{added[each]}\n" for each in sources))
        systemctl("daemon-reload")
        result = tiny.fails("spawn")
        assert result["error"]["code"] == "sandbox" and "by a second mount" in result["error"]["message"]
        promises = tiny.status(result["worker"]["id"])["promises"]
        return {each["promise"] for each in promises if each["status"] == "broken"}

    private, credentials = "the home and temp folders are private", "credentials are hidden"
    state, bus = "the fleet's state is hidden", "the user's bus is out of reach"
    assert broken_by("/home") == {private, credentials, state}
    assert broken_by(letter.parent) == {private}
    assert broken_by(key.parent, RUNTIME, tiny.paths.state) == {private, credentials, state, bus}
