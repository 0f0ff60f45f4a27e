"""Lets Pi resume a session on a host where the workspace has another path than it had before."""

from __future__ import annotations

import json
import os


def set_folder(session_file: str, cwd: str) -> None:
    """Put the present working folder in a session's header if the folder there is gone, since Pi would not start."""
    with open(session_file, "rb") as session:
        try:
            header = json.loads(session.readline())
            is_gone = not os.path.isdir(header["cwd"])
        except (ValueError, LookupError, TypeError):
            return  # Pi itself reports a damaged session.
        if not is_gone:
            return
        with open(f"{session_file}.new", "wb") as draft:
            draft.write(json.dumps({**header, "cwd": cwd}).encode() + b"\n")
            draft.writelines(session)
    os.replace(draft.name, session_file)
