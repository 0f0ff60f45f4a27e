"""Tells whether the state folder is on a file system where SQLite's write-ahead log is unsafe.

The log's index is a file that every process maps into its memory, and a network file system does not keep those
mappings the same. See https://sqlite.org/wal.html and https://sqlite.org/useovernet.html.
"""

from __future__ import annotations

import os
from pathlib import Path

from fleet.mountinfo import MountTable

USE_A_LOCAL_DISK = (
    "to keep the state on a local disk, land your workers' work, run `agent_fleet shutdown`, and set XDG_STATE_HOME "
    "(or AGENT_FLEET_HOME, if you use that) to a folder there"
)
# The last line has the folders that a virtual machine or a container shares with its host.
_NETWORK_KINDS = """nfs nfs4 cifs smb3 smbfs afs coda ceph lustre gpfs beegfs panfs wekafs pvfs2 gfs2 ocfs2
    9p drvfs virtiofs vboxsf vmhgfs prl_fs fakeowner""".split()  # noqa: SIM905
# Any other FUSE file system may be remote, as sshfs, GlusterFS and rclone are.
_LOCAL_FUSE_KINDS = ("fuseblk", "fuse.fuse-overlayfs", "fuse.gocryptfs", "fuse.encfs", "fuse.cryfs", "fuse.mergerfs")


def network_kind(path: Path) -> str | None:
    """Return the type of the file system that a path is or would be on, or None if that is a local one."""
    # Resolving the path also has an automounter mount it, so that must come before the table is read.
    resolved = os.path.realpath(path)
    mount = MountTable.read().mount_of(resolved)
    if mount is None or mount.kind in _LOCAL_FUSE_KINDS:
        return None
    return mount.kind if mount.kind in _NETWORK_KINDS or mount.kind.startswith("fuse") else None
