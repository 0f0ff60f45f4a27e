"""Builds a Debian image, boots it with this checkout's wheel on a second disk, and reports what the guest printed."""

import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from tests.support.isolate import CHECKOUT

HERE = Path(__file__).parent
PYTHONS = {"bookworm": "3.11", "trixie": "3.13"}
PACKAGES = """systemd systemd-sysv udev dbus dbus-user-session libpam-systemd login passwd procps git curl
    apparmor openssh-client openssh-server python3 python3-pip python3-venv python3-pytest linux-image-cloud-amd64"""
OVERLAY = {
    "etc/fstab": "/dev/vda / ext4 defaults 0 0\n/dev/vdb /mnt/in ext4 ro 0 0\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "mnt/in/.keep": "",
    "var/lib/systemd/linger/tester": "",
    "etc/systemd/system/tests.service": """[Unit]
After=user@1000.service systemd-logind.service systemd-user-sessions.service
RequiresMountsFor=/mnt/in
[Service]
Type=exec
ExecStart=sh -c 'stty -F /dev/ttyS1 -opost; sh /mnt/in/guest.sh 2>&1 </dev/null | cat >/dev/ttyS1'
""",
    "etc/systemd/system/multi-user.target.d/tests.conf": "[Unit]\nWants=tests.service\n",
}
LIMIT_SECONDS = 3600


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def image(suite):
    """Kept until its recipe changes."""
    folder = CHECKOUT / f".tools/vm/{suite}-{zlib.crc32(repr([PACKAGES, OVERLAY]).encode()):08x}"
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch:
            os.chmod(scratch, 0o755)
            overlay, root, made = (Path(scratch, name) for name in ("overlay", "root", "made"))
            for name, text in OVERLAY.items():
                (overlay / name).parent.mkdir(parents=True, exist_ok=True)
                (overlay / name).write_text(text)
            hooks = ['chroot "$1" useradd -m -u 1000 -s /bin/bash tester', f"sync-in {overlay} /"]
            options = ["--mode=unshare", "--variant=apt", "--quiet", f"--include={','.join(PACKAGES.split())}"]
            run("mmdebstrap", *options, *(f"--customize-hook={hook}" for hook in hooks), suite, root)
            made.mkdir()
            for name in ("vmlinuz", "initrd.img"):
                shutil.copy(root / name, made)
            run("mke2fs", "-q", "-t", "ext4", "-d", root, made / "disk.img", "2G")
            folder.parent.mkdir(exist_ok=True)
            run("cp", "-r", "--sparse=always", made, f"{folder}.part")
            os.rename(f"{folder}.part", folder)
    return folder


def boot(suite, scratch, *, only_hosts):
    base, given = image(suite), scratch / "in"
    shutil.copytree(HERE, given, ignore=shutil.ignore_patterns("__*"))
    for name in ("tiny_agent.py", "tiny.yaml", "team_cluster.sh"):
        shutil.copy(HERE.parent / "support" / name, given)
    shutil.copy(CHECKOUT / ".tools/nomad/bin/nomad", given)
    if only_hosts:
        (given / "only-hosts").touch()
    pip = [sys.executable, "-m", "pip", "-qq"]
    run(*pip, "wheel", "--no-deps", "-w", given, CHECKOUT)
    target = [f"--python-version={PYTHONS[suite]}", "--only-binary=:all:", "-c", CHECKOUT / "requirements-dev.txt"]
    run(*pip, "download", *target, "-d", given / "wheels", *given.glob("*.whl"))
    run("mke2fs", "-q", "-t", "ext4", "-d", given, scratch / "in.img", "384M")
    run(
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "2048", "-nic", "none"),
        *("-display", "none", "-monitor", "none", "-kernel", base / "vmlinuz", "-initrd", base / "initrd.img"),
        *("-append", "root=/dev/vda rw console=ttyS0 quiet"),
        *("-drive", f"file={base}/disk.img,format=raw,if=virtio,snapshot=on"),
        *("-drive", f"file={scratch}/in.img,format=raw,if=virtio,readonly=on"),
        *("-serial", f"file:{scratch}/console.txt", "-serial", f"file:{scratch}/out.txt"),
        timeout=LIMIT_SECONDS,
    )
    return (scratch / "out.txt").read_text(errors="replace") or (scratch / "console.txt").read_text(errors="replace")


def main(arguments):
    suites = [word for word in arguments if word != "--only-hosts"] or list(PYTHONS)
    if unknown := set(suites) - set(PYTHONS):
        sys.exit(f"there is no image {unknown.pop()}; choose from: {', '.join(PYTHONS)}")
    failed = []
    # The checks of hosts get a guest of their own, because they add an account and run a Nomad client as root.
    parts = [True] if "--only-hosts" in arguments else [False, True]
    for suite, only_hosts in itertools.product(suites, parts):
        name = f"{suite} with a host" if only_hosts else suite
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="agent-fleet-vm-") as scratch:
            print(output := boot(suite, Path(scratch), only_hosts=only_hosts), flush=True)
        # QEMU exits with 0 whatever happened, so only the guest's own word counts.
        failed += [] if re.search("^ALL PASSED$", output, re.M) else [name]
    sys.exit(f"failed on {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
