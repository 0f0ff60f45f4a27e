"""Defines the `file`, `link` and `scratch` commands, which share the three kinds of artifact."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.local.file_transfer import download, upload
from fleet.commands.registry import Arg, command
from fleet.results.artifacts import ArtifactContentResult, ArtifactListResult, ArtifactResult
from fleet.services.artifacts import ArtifactInput

Id = Annotated[str, Arg("The id or the name of the item.")]
Text = Annotated[str | None, Arg("Use this text as the file's content, instead of reading a path.", from_file=True)]
Url = Annotated[str | None, Arg("The URL to share.", from_file=True)]
NoteText = Annotated[str | None, Arg("The text of the note.", from_file=True)]
Name = Annotated[str | None, Arg("Give the item this name.")]
Tags = Annotated[list[str] | None, Arg("Label the item with these tags.", "TAG")]
WantedTags = Annotated[list[str] | None, Arg("List only the items that have all of these tags.", "TAG")]
TiedTask = Annotated[
    str | None,
    Arg(
        "Tie the item to the task with this number, whose workers are then told about it.",
        "ID",
        details="In an update, an empty value unties the item.",
    ),
]
WantedTask = Annotated[str | None, Arg("List only the items that are tied to the task with this number.", "ID")]
Base64 = Annotated[
    str | None, Arg("Take the file's content from this base64 text, instead of from a path.", for_people=True)
]
Path = Annotated[
    str | None,
    Arg("The path of the file to share. A worker can give a path only from its shell, and not in a tool call."),
]
Output = Annotated[
    str | None,
    Arg(
        "Save the content as a new file at this path. A worker can do so only from its shell, and not in a tool call.",
        "PATH",
    ),
]
Offset = Annotated[int, Arg("Skip this many characters.", "N")]
Encoded = Annotated[bool, Arg("Return the content encoded as base64.", for_people=True)]
Deleted = Annotated[bool, Arg("Also list the items that have been deleted.")]
Query = Annotated[str, Arg("The words to look for. An item matches if it has all of them.")]


@command("file add", scope="worker", around=upload)
async def add_file(
    call: Call,
    path: Path = None,
    *,
    name: Name = None,
    text: Text = None,
    base64: Base64 = None,
    tag: Tags = None,
    task: TiedTask = None,
) -> ArtifactResult:
    """Share a file, such as a log or a screenshot, with this repository's workers."""
    given = ArtifactInput(name=name, tags=tag, task=task, text=text, base64=base64, path=path)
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
    task: TiedTask = None,
) -> ArtifactResult:
    """Replace the content, name or tags of a shared file."""
    given = ArtifactInput(name=name, tags=tag, task=task, text=text, base64=base64, path=path)
    return call.services.artifacts.update(call.request, "file", id, given)


@command("file get", scope="worker", around=download, prints="verbatim")
async def get_file(
    call: Call, id: Id, *, output: Output = None, offset: Offset = 0, encoded: Encoded = False
) -> ArtifactContentResult:
    """Print a shared file, or save a copy of it."""
    return call.services.artifacts.get(call.request, "file", id, output=output, offset=offset, encoded=encoded)


@command("file list", scope="worker", reads=True)
async def list_files(
    call: Call, *, tag: WantedTags = None, task: WantedTask = None, deleted: Deleted = False
) -> ArtifactListResult:
    """List the shared files, with the newest first."""
    return call.services.artifacts.list_all(call.request, "file", tags=tag, task=task, include_deleted=deleted)


@command("file search", scope="worker", reads=True)
async def search_files(call: Call, query: Query) -> ArtifactListResult:
    """Find shared files by their name, tags or content."""
    return await call.services.artifacts.search(call.request, "file", query)


@command("file delete", scope="worker", destroys=True)
async def delete_file(call: Call, id: Id) -> ArtifactResult:
    """Delete a shared file. A record of the deletion stays."""
    return await call.services.artifacts.delete(call.request, "file", id)


@command("link add", scope="worker")
async def add_link(
    call: Call, text: Url = None, *, name: Name = None, tag: Tags = None, task: TiedTask = None
) -> ArtifactResult:
    """Share a URL with this repository's workers."""
    return call.services.artifacts.add(call.request, "link", ArtifactInput(name=name, tags=tag, task=task, text=text))


@command("link update", scope="worker")
async def update_link(
    call: Call, id: Id, text: Url = None, *, name: Name = None, tag: Tags = None, task: TiedTask = None
) -> ArtifactResult:
    """Replace the URL, name or tags of a shared link."""
    return call.services.artifacts.update(
        call.request, "link", id, ArtifactInput(name=name, tags=tag, task=task, text=text)
    )


@command("link get", scope="worker", around=download)
async def get_link(
    call: Call, id: Id, *, output: Output = None, offset: Offset = 0, encoded: Encoded = False
) -> ArtifactContentResult:
    """Print the URL of a shared link."""
    return call.services.artifacts.get(call.request, "link", id, output=output, offset=offset, encoded=encoded)


@command("link list", scope="worker", reads=True)
async def list_links(
    call: Call, *, tag: WantedTags = None, task: WantedTask = None, deleted: Deleted = False
) -> ArtifactListResult:
    """List the shared links, with the newest first."""
    return call.services.artifacts.list_all(call.request, "link", tags=tag, task=task, include_deleted=deleted)


@command("link search", scope="worker", reads=True)
async def search_links(call: Call, query: Query) -> ArtifactListResult:
    """Find shared links by their name, tags or URL."""
    return await call.services.artifacts.search(call.request, "link", query)


@command("link delete", scope="worker", destroys=True)
async def delete_link(call: Call, id: Id) -> ArtifactResult:
    """Delete a shared link. A record of the deletion stays."""
    return await call.services.artifacts.delete(call.request, "link", id)


@command("scratch add", scope="worker")
async def add_note(
    call: Call, text: NoteText = None, *, name: Name = None, tag: Tags = None, task: TiedTask = None
) -> ArtifactResult:
    """Share a note with this repository's workers."""
    return call.services.artifacts.add(
        call.request, "scratch", ArtifactInput(name=name, tags=tag, task=task, text=text)
    )


@command("scratch update", scope="worker")
async def update_note(
    call: Call, id: Id, text: NoteText = None, *, name: Name = None, tag: Tags = None, task: TiedTask = None
) -> ArtifactResult:
    """Replace the text, name or tags of a shared note."""
    return call.services.artifacts.update(
        call.request, "scratch", id, ArtifactInput(name=name, tags=tag, task=task, text=text)
    )


@command("scratch get", scope="worker", around=download, prints="verbatim")
async def get_note(
    call: Call, id: Id, *, output: Output = None, offset: Offset = 0, encoded: Encoded = False
) -> ArtifactContentResult:
    """Print a shared note."""
    return call.services.artifacts.get(call.request, "scratch", id, output=output, offset=offset, encoded=encoded)


@command("scratch list", scope="worker", reads=True)
async def list_notes(
    call: Call, *, tag: WantedTags = None, task: WantedTask = None, deleted: Deleted = False
) -> ArtifactListResult:
    """List the shared notes, with the newest first."""
    return call.services.artifacts.list_all(call.request, "scratch", tags=tag, task=task, include_deleted=deleted)


@command("scratch search", scope="worker", reads=True)
async def search_notes(call: Call, query: Query) -> ArtifactListResult:
    """Find shared notes by their name, tags or text."""
    return await call.services.artifacts.search(call.request, "scratch", query)


@command("scratch delete", scope="worker", destroys=True)
async def delete_note(call: Call, id: Id) -> ArtifactResult:
    """Delete a shared note. A record of the deletion stays."""
    return await call.services.artifacts.delete(call.request, "scratch", id)
