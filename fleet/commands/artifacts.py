"""Defines the `file`, `link` and `scratch` commands, which share the three kinds of artifact."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.local.file_transfer import download, upload
from fleet.commands.registry import Arg, command
from fleet.results.artifacts import ArtifactContentResult, ArtifactListResult, ArtifactResult
from fleet.services.artifacts import ArtifactInput

Id = Annotated[str, Arg("Its id, or its name.")]
Text = Annotated[str | None, Arg("The content.", from_file=True)]
Name = Annotated[str | None, Arg("What to call it.")]
Tags = Annotated[list[str] | None, Arg("Labels.", "TAG")]
Base64 = Annotated[str | None, Arg("The content, encoded.", for_people=True)]
Path = Annotated[str | None, Arg("A file to read. In a worker, only from the shell.")]
Output = Annotated[str | None, Arg("Save it as this new file. In a worker, only from the shell.", "PATH")]
Offset = Annotated[int, Arg("Characters to skip.", "N")]
Encoded = Annotated[bool, Arg("Give it as base64.", for_people=True)]
Deleted = Annotated[bool, Arg("Deleted ones too.")]
Query = Annotated[str, Arg("Words that must all be there.")]


@command("file add", scope="worker", around=upload)
async def add_file(
    call: Call, path: Path = None, *, name: Name = None, text: Text = None, base64: Base64 = None, tag: Tags = None
) -> ArtifactResult:
    """Share a file, such as a log or a screenshot, with this repository's workers."""
    given = ArtifactInput(name=name, tags=tag, text=text, base64=base64, path=path)
    return call.services.artifacts.add(call.request, "file", given)


@command("file update", scope="worker", around=upload)
async def update_file(
    call: Call,
    id: Id,
    path: Path = None,
    *,
    name: Name = None,
    text: Text = None,
    base64: Base64 = None,
    tag: Tags = None,
) -> ArtifactResult:
    """Replace the content, name or tags of a file."""
    given = ArtifactInput(name=name, tags=tag, text=text, base64=base64, path=path)
    return call.services.artifacts.update(call.request, "file", id, given)


@command("file get", scope="worker", around=download, prints="verbatim")
async def get_file(
    call: Call, id: Id, *, output: Output = None, offset: Offset = 0, encoded: Encoded = False
) -> ArtifactContentResult:
    """Read a file."""
    return call.services.artifacts.get(call.request, "file", id, output=output, offset=offset, encoded=encoded)


@command("file list", scope="worker", reads=True)
async def list_files(call: Call, *, tag: Tags = None, deleted: Deleted = False) -> ArtifactListResult:
    """List them, the newest first."""
    return call.services.artifacts.list_all(call.request, "file", tags=tag, include_deleted=deleted)


@command("file search", scope="worker", reads=True)
async def search_files(call: Call, query: Query) -> ArtifactListResult:
    """Find them by name, tag or content."""
    return await call.services.artifacts.search(call.request, "file", query)


@command("file delete", scope="worker", destroys=True)
async def delete_file(call: Call, id: Id) -> ArtifactResult:
    """Delete a file. A tombstone stays."""
    return await call.services.artifacts.delete(call.request, "file", id)


@command("link add", scope="worker")
async def add_link(call: Call, text: Text = None, *, name: Name = None, tag: Tags = None) -> ArtifactResult:
    """Share a URL with this repository's workers."""
    return call.services.artifacts.add(call.request, "link", ArtifactInput(name=name, tags=tag, text=text))


@command("link update", scope="worker")
async def update_link(call: Call, id: Id, text: Text = None, *, name: Name = None, tag: Tags = None) -> ArtifactResult:
    """Replace the content, name or tags of a URL."""
    return call.services.artifacts.update(call.request, "link", id, ArtifactInput(name=name, tags=tag, text=text))


@command("link get", scope="worker", around=download)
async def get_link(
    call: Call, id: Id, *, output: Output = None, offset: Offset = 0, encoded: Encoded = False
) -> ArtifactContentResult:
    """Read a URL."""
    return call.services.artifacts.get(call.request, "link", id, output=output, offset=offset, encoded=encoded)


@command("link list", scope="worker", reads=True)
async def list_links(call: Call, *, tag: Tags = None, deleted: Deleted = False) -> ArtifactListResult:
    """List them, the newest first."""
    return call.services.artifacts.list_all(call.request, "link", tags=tag, include_deleted=deleted)


@command("link search", scope="worker", reads=True)
async def search_links(call: Call, query: Query) -> ArtifactListResult:
    """Find them by name, tag or content."""
    return await call.services.artifacts.search(call.request, "link", query)


@command("link delete", scope="worker", destroys=True)
async def delete_link(call: Call, id: Id) -> ArtifactResult:
    """Delete a URL. A tombstone stays."""
    return await call.services.artifacts.delete(call.request, "link", id)


@command("scratch add", scope="worker")
async def add_note(call: Call, text: Text = None, *, name: Name = None, tag: Tags = None) -> ArtifactResult:
    """Share a note with this repository's workers."""
    return call.services.artifacts.add(call.request, "scratch", ArtifactInput(name=name, tags=tag, text=text))


@command("scratch update", scope="worker")
async def update_note(call: Call, id: Id, text: Text = None, *, name: Name = None, tag: Tags = None) -> ArtifactResult:
    """Replace the content, name or tags of a note."""
    return call.services.artifacts.update(call.request, "scratch", id, ArtifactInput(name=name, tags=tag, text=text))


@command("scratch get", scope="worker", around=download, prints="verbatim")
async def get_note(
    call: Call, id: Id, *, output: Output = None, offset: Offset = 0, encoded: Encoded = False
) -> ArtifactContentResult:
    """Read a note."""
    return call.services.artifacts.get(call.request, "scratch", id, output=output, offset=offset, encoded=encoded)


@command("scratch list", scope="worker", reads=True)
async def list_notes(call: Call, *, tag: Tags = None, deleted: Deleted = False) -> ArtifactListResult:
    """List them, the newest first."""
    return call.services.artifacts.list_all(call.request, "scratch", tags=tag, include_deleted=deleted)


@command("scratch search", scope="worker", reads=True)
async def search_notes(call: Call, query: Query) -> ArtifactListResult:
    """Find them by name, tag or content."""
    return await call.services.artifacts.search(call.request, "scratch", query)


@command("scratch delete", scope="worker", destroys=True)
async def delete_note(call: Call, id: Id) -> ArtifactResult:
    """Delete a note. A tombstone stays."""
    return await call.services.artifacts.delete(call.request, "scratch", id)
