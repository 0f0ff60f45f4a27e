"""This test changes the mounts, so test_toolchains.py runs it beside a systemd of its own."""

import asyncio
import os
import shutil
from pathlib import Path

from fleet.systemd import calendar, namespaces
from tests.support.steps import configure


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
