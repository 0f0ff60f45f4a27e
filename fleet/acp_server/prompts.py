"""Turns the blocks of an editor's prompt into the text and the attachments of a message. No file is opened."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from acp import RequestError, schema

from fleet.wire import ATTACHED_CONTENT

_INVALID_PARAMS = -32602


class Prompt(NamedTuple):
    """Holds a message for a worker. Each attachment is a name and its content in base64, as `send` takes them."""

    text: str
    attachments: list[str]


def read_prompt(blocks: Iterable[object], folder: str) -> Prompt:
    """Return the message that a prompt's blocks make. `folder` is the one that the editor has open."""
    words: list[str] = []
    quoted: list[str] = []
    attachments: list[str] = []

    def attach(name: str, content: str) -> None:
        attachments.append(f"{len(attachments) + 1}-{name}{ATTACHED_CONTENT}{content}")

    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ResourceContentBlock():
                words.append(_name_of(block.uri, folder))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
                words.append(name := _name_of(resource.uri, folder))
                quoted.append(f"The editor shows {name} as:\n{code_block(resource.text)}")
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as resource):
                attach(PurePosixPath(unquote(urlsplit(resource.uri).path)).name or "file", resource.blob)
            case schema.ImageContentBlock():
                attach(f"image{mimetypes.guess_extension(block.mime_type) or ''}", block.data)
            case _:
                raise RequestError(_INVALID_PARAMS, "a worker takes text, files and images, but no audio")
    text = "\n\n".join(filter(None, [_joined(words), *quoted]))
    return Prompt(text or ("See the attachments." if attachments else ""), attachments)


def code_block(text: str) -> str:
    """Return a text as a block of code in Markdown, with a fence that the text cannot close."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _name_of(uri: str, folder: str) -> str:
    """Return a resource's name for a worker. A file in `folder` gets a relative path, which works in a workspace."""
    parts = urlsplit(uri)
    if parts.scheme != "file":
        return uri
    path = PurePosixPath(unquote(parts.path))
    name = path.relative_to(folder) if path.is_relative_to(folder) else path
    return f"{name}#{parts.fragment}" if parts.fragment else str(name)


def _joined(words: list[str]) -> str:
    """Join the parts of a prompt, with a space wherever two of them would otherwise run together."""
    text = ""
    for word in words:
        needs_space = text[-1:].strip() and word[:1].strip()
        text += f" {word}" if needs_space else word
    return text
