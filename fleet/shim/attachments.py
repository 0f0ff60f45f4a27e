"""Saves a message's attachments where the worker can read them, and hands its images to the driver.

The shim does this inside the sandbox, because the worker may have put links to the user's files in the folder.
"""

from __future__ import annotations

import binascii
import contextlib
import os
import re

from fleet.drivers.base import Driver, Image
from fleet.wire import Json

_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_IMAGE_ENDS = {"image/png": b"IEND\xaeB`\x82", "image/jpeg": b"\xff\xd9", "image/gif": b"\x00;"}
# As base64 this is 5 MB. A provider that refuses a larger image would refuse every later turn of the conversation too.
_MAX_IMAGE_BYTES = 3_750_000


def attach(driver: Driver, offer: Json) -> str:
    """Save the files that are attached to a message, and return the lines that tell the model where they are."""
    folder = os.path.join(driver.plan["env"]["AGENT_FLEET_ARTIFACTS"], "attachments", offer["id"])
    os.makedirs(folder, exist_ok=True)
    lines = []
    images = []
    for file in offer["attachments"]:
        path = os.path.join(folder, file["name"])
        content = binascii.a2b_base64(file["base64"])
        _save(path, content)
        media_type = next((kind for kind, start in _IMAGE_SIGNATURES.items() if re.match(start, content)), None)
        obstacle = _why_not_shown(driver, media_type, content) if media_type else ""
        if obstacle:
            driver.report_warning(f"the worker got the image {file['name']} only as a file, because {obstacle}")
        if media_type and not obstacle:
            images.append(Image(path=path, media_type=media_type, base64=file["base64"]))
            lines.append(f"[Attached image, also saved as {path}]\n")
        else:
            lines.append(f"[Attached file: {path}]\n")
    driver.images[offer["id"]] = images
    return "".join(lines)


def _save(path: str, content: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):  # A message that is repeated has been saved before.
        os.unlink(path)
    with open(path, "xb") as file:
        file.write(content)


def _why_not_shown(driver: Driver, media_type: str, content: bytes) -> str:
    """Return why the model cannot be shown an image, or "" if it can."""
    if not driver.takes_images:
        return "its harness does not say that this model takes images"
    if len(content) > _MAX_IMAGE_BYTES:
        return f"it has more than {_MAX_IMAGE_BYTES:,} bytes"
    # A harness would drop such an image without a word, or fail the whole message.
    return "" if _is_complete(media_type, content) else "it is incomplete or damaged"


def _is_complete(media_type: str, content: bytes) -> bool:
    """Return whether an image is complete, judging by its length or its end marker. Data may follow that marker."""
    if media_type == "image/webp":
        return len(content) >= 8 + int.from_bytes(content[4:8], "little")
    return _IMAGE_ENDS[media_type] in content
