"""Checks the files that a caller attaches to a task or a message."""

from __future__ import annotations

import base64
import os
from collections.abc import Collection, Sequence

from fleet.credentials.redactor import Redactor
from fleet.errors import ErrorCode, FleetError, shorten
from fleet.model.attachment import Attachment
from fleet.services.request import RequestContext
from fleet.teams.artifacts import as_text
from fleet.wire import ATTACHED_CONTENT, MAX_FILE_BYTES

_MOST_FILES = 20
# This leaves room for a number, within the 255 bytes that file systems allow.
_NAME_BYTES = 240


def read_attachments(request: RequestContext, redactor: Redactor, given: Sequence[str] | None) -> list[Attachment]:
    """Return the attached files, with safe names. If a worker attached them, its secrets are redacted."""
    if given and len(given) > _MOST_FILES:
        problem = f"a message may have {_MOST_FILES} attachments, and this one has {len(given)}"
        raise FleetError(ErrorCode.TOO_LARGE, problem, "attach an archive of them, or send several messages")
    attachments: dict[str, Attachment] = {}
    size = 0
    for item in given or []:
        name, content = _decode(item)
        size += len(content)
        if size > MAX_FILE_BYTES:
            problem = f"the files of one message may have {MAX_FILE_BYTES:,} bytes in all"
            raise FleetError(ErrorCode.TOO_LARGE, problem, "let the worker read them where they are, with --read")
        if worker := request.principal.worker:
            name = redactor.redact(worker, name)
            content = _without_secrets(request, redactor, name, content)
        name = _safe_name(name, taken=attachments)
        attachments[name] = Attachment(name, base64.b64encode(content).decode())
    return list(attachments.values())


def _decode(item: str) -> tuple[str, bytes]:
    """Return the name and the content of one file. A bare path is refused, since the daemon must not open it."""
    name, separator, encoded = item.rpartition(ATTACHED_CONTENT)
    if not separator:
        problem = f"cannot attach {shorten(item, 200)}: a worker's tool call cannot read a file"
        raise FleetError(ErrorCode.UNSUPPORTED, problem, "run the command in your shell, with --attach FILE")
    try:
        return name, base64.b64decode(encoded, validate=True)
    except ValueError:
        problem = f"the content of {shorten(name, 200)} is not valid base64"
        raise FleetError(ErrorCode.USAGE, problem, "run the command in your shell, with --attach FILE") from None


def _without_secrets(request: RequestContext, redactor: Redactor, name: str, content: bytes) -> bytes:
    """Redact the secrets in a worker's text file.

    A binary file with a secret is refused, since redacting would damage it.
    """
    worker = request.principal.worker
    if worker is None or not redactor.find(worker, content):
        return content
    text = as_text(content)
    if text is None:
        problem = f"cannot attach {name}: it holds one of your secrets, and is not text"
        raise FleetError(ErrorCode.FORBIDDEN, problem, "attach a copy without it")
    request.warn(f"{name} held one of your secrets, which was redacted")
    return redactor.redact(worker, text).encode()


def _safe_name(name: str, *, taken: Collection[str]) -> str:
    """Return a file name with no folder and no control character, numbered if another attachment has that name."""
    printable = "".join(char if char.isprintable() and char != "/" else "_" for char in name)
    shortened = printable.encode()[-_NAME_BYTES:].decode(errors="ignore")
    candidate = shortened if shortened.strip(".") else "attachment"
    stem, suffix = os.path.splitext(candidate)
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{stem}-{number}{suffix}"
    return candidate
