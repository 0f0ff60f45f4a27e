"""Packs all that a host needs to fill a workspace, apart from the mirror's objects, into one tar file, and reads that.

The members are the contents as JSON, a git pack, and then one member for each entry of the project's `copy`. They are
read in order, and never extracted by their names.
"""

from __future__ import annotations

import io
import json
import os
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from typing import IO, BinaryIO

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from fleet.workspaces.clone import Contents
from fleet.workspaces.copy_source import Entry, Facts, cannot_copy

_FACTS_HEADER = "AGENT_FLEET.facts"


def write(file: BinaryIO, contents: Contents, *, pack: BinaryIO, copies: Iterable[Entry]) -> None:
    """Write an archive. `pack` has the git objects that only this workspace gets, and may be an empty file."""
    # The standard library's JSON can hold a name that is not UTF-8, and pydantic's cannot.
    document = json.dumps(contents, default=to_jsonable_python).encode()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as archive:
        archive.addfile(_member("contents.json", len(document)), io.BytesIO(document))
        pack.seek(0)
        archive.addfile(_member("work.pack", os.fstat(pack.fileno()).st_size), pack)
        for facts, content in copies:
            member = _member("copy", facts.size)
            member.pax_headers = {_FACTS_HEADER: json.dumps(facts)}
            try:
                archive.addfile(member, content)
            except OSError as error:
                raise cannot_copy(facts.pattern, error) from None


def read(archive: tarfile.TarFile, *, pack: BinaryIO) -> tuple[Contents, Iterator[Entry]]:
    """Return an archive's contents and its entries to copy, and write its git pack to the file `pack`."""
    members = iter(archive)
    contents = TypeAdapter(Contents).validate_python(json.load(_content(archive, next(members))))
    shutil.copyfileobj(_content(archive, next(members)), pack)
    pack.flush()
    return contents, _entries(archive, members)


def _entries(archive: tarfile.TarFile, members: Iterator[tarfile.TarInfo]) -> Iterator[Entry]:
    adapter = TypeAdapter(Facts)
    for member in members:
        facts = adapter.validate_python(json.loads(member.pax_headers[_FACTS_HEADER]))
        yield Entry(facts, _content(archive, member) if facts.kind == "file" else None)


def _member(name: str, size: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size = size
    return member


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    content = archive.extractfile(member)
    assert content
    return content
