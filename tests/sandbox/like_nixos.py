"""These tests change the mounts, so test_toolchains.py runs them beside a systemd of its own."""

import asyncio
import os
import shutil
import socket
from pathlib import Path

from fleet.systemd import calendar, namespaces
from tests.support.steps import attempts, configure


def test_bash_and_systemd_s_programs_are_found_in_the_system_s_profile(tiny):
    system = Path("/mnt/store/system")
    namespaces.mount("tmpfs", "/mnt", "tmpfs")
    (system / "sw/bin").mkdir(parents=True)
    for name in ("bash", "systemd-analyze"):
        shutil.copy(f"/usr/bin/{name}", system / "sw/bin")
        namespaces.bind(Path(os.devnull), Path("/usr/bin", name))
    Path("/run/current-system").symlink_to(system)
    tiny.env["PATH"] = f"/run/current-system/sw/bin:{tiny.env['PATH']}"

    assert asyncio.run(calendar.next_time("daily"))
    configure(tiny, shellRc="export FROM_RC=${BASH_VERSION:+bash}")
    result = tiny.ok("run", "shell echo $FROM_RC")
    assert result["reply"] == "bash\n"


def test_a_closed_network_hides_the_socket_of_the_store_s_daemon_unless_it_is_granted(tiny):
    # Guix's socket stands for Nix's too, since /nix cannot be made here.
    namespaces.mount("tmpfs", "/var", "tmpfs")
    path = Path("/var/guix/daemon-socket/socket")
    path.parent.mkdir(parents=True)
    Path("/var/tmp").mkdir()
    commands = {"daemon": f"test -S {path}"}
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(path))
        daemon.listen()
        assert attempts(tiny, commands) == {"daemon"}
        assert attempts(tiny, commands, "--network=none") == set()
        assert attempts(tiny, commands, "--network=none", f"--socket={path}") == {"daemon"}
