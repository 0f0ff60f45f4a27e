"""Renews one subscription login, as `python -m fleet.keeper JOB`.

The keeper is a unit of its own, so that stopping a worker or the daemon cannot interrupt it. A harness that is killed
during a renewal has spent the old token and not saved the new one.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from fleet.drivers.subscription import Renewal, login_of, read_login


def main(job_file: Path) -> None:
    """Renew the login that a job file names, if its token is about to expire or was rejected.

    The job file is deleted as soon as it is read, because it holds secrets.
    """
    # SIGTERM is ignored with a handler, since the harness would inherit SIG_IGN. systemd signals only this process.
    signal.signal(signal.SIGTERM, lambda *_: None)
    job = json.loads(job_file.read_bytes())
    job_file.unlink()
    login = login_of(job["driver"])
    file = Path(job["file"])

    # The unit's name prevents a second keeper under this user manager, and this lock prevents one under any other.
    fcntl.flock(os.open(file.parent, os.O_RDONLY), fcntl.LOCK_EX)
    _, tokens = read_login(login, file)
    token = tokens.get(job["account"])
    if token is None:
        return
    rejected = token.fingerprint == job["rejected"]
    if rejected or time.time() >= token.expires_at - login.RENEW_AHEAD_SECONDS:
        with tempfile.TemporaryDirectory() as scratch:
            renewal = Renewal(
                command=job["command"],
                env=job["env"],
                file=file,
                account=job["account"],
                model=job["model"],
                token=token,
                rejected=rejected,
                scratch=Path(scratch),
            )
            login.renew(renewal)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
