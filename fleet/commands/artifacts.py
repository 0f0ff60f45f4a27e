"""file, link and scratch: three families over one table. The daemon opens no path: a caller sends and gets bytes."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.local.file_transfer import download, upload
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.wire import MAX_FILE_BYTES, Json

if TYPE_CHECKING:
    from fleet.model.team import Artifact

_MOST_BYTES = {"file": MAX_FILE_BYTES, "link": 8 * 2**10, "scratch": 256 * 2**10}
_REPOSITORY_BYTES, _REPOSITORY_COUNT, _NAME_CHARS, _MOST_TAGS, _LISTED = 2**29, 10_000, 200, 20, 200
_MOST_WORDS = 50
_WORDS = {"file": "a file", "link": "a URL", "scratch": "a note"}

Id = Annotated[str, Arg("Its id, or its name.")]
Text = Annotated[str | None, Arg("The content.", from_file=True)]
Name = Annotated[str | None, Arg("What to call it.")]
Tags = Annotated[list[str] | None, Arg("Labels.", "TAG")]
Encoded = Annotated[str | None, Arg("The content, encoded.", for_people=True)]
Path = Annotated[str | None, Arg("A file to read. In a worker, only from the shell.")]
Output = Annotated[str | None, Arg("Save it as this new file. In a worker, only from the shell.", "PATH")]


@command("file add", gives="artifact", scope="worker", around=upload)
async def add_file(
    call: Call, path: Path = None, *, name: Name = None, text: Text = None, base64: Encoded = None, tag: Tags = None
) -> Json:
    """Share a file, such as a log or a screenshot, with this repository's workers."""
    return _add(call, "file", name, _content(path, text, base64), tag)


@command("file update", gives="artifact", scope="worker", around=upload)
async def update_file(
    call: Call,
    id: Id,
    path: Path = None,
    *,
    name: Name = None,
    text: Text = None,
    base64: Encoded = None,
    tag: Tags = None,
) -> Json:
    """Replace the content, name or tags of a file."""
    return _store(call, _own(call, "file", id), name, _content(path, text, base64), tag)


def _define(kind: str) -> None:
    async def add(call: Call, text: Text = None, *, name: Name = None, tag: Tags = None) -> Json:
        first_line = next(iter((text or "").strip().splitlines()), "")[:80]
        return _add(call, kind, name or first_line, _content(None, text, None), tag)

    async def update(call: Call, id: Id, text: Text = None, *, name: Name = None, tag: Tags = None) -> Json:
        return _store(call, _own(call, kind, id), name, _content(None, text, None), tag)

    async def get(
        call: Call,
        id: Id,
        *,
        output: Output = None,
        offset: Annotated[int, Arg("Characters to skip.", "N")] = 0,
        encoded: Annotated[bool, Arg("Give it as base64.", for_people=True)] = False,
    ) -> Json:
        import base64

        _content(output, None, None)
        if offset < 0 or (offset and encoded):
            raise FleetError(
                ErrorCode.USAGE, f"cannot skip {offset} characters", "give --offset 0 or more, and no --output"
            )
        found = _find(call, kind, id)
        content = call.core.records.store.artifacts.content(found.id)
        if encoded:
            return {"artifact": _view(found), "base64": base64.b64encode(content).decode()}
        if (text := _as_text(content)) is None:
            raise FleetError(
                ErrorCode.USAGE, f"{found.name} is not text", "save it with --output PATH", artifact=_view(found)
            )
        return {"artifact": _view(found), "content": text[offset:]}

    async def list_all(
        call: Call, *, tag: Tags = None, deleted: Annotated[bool, Arg("Deleted ones too.")] = False
    ) -> Json:
        return _listed(call, [each for each in _of(call, kind, deleted=deleted) if set(tag or []) <= set(each.tags)])

    async def search(call: Call, query: Annotated[str, Arg("Words that must all be there.")]) -> Json:
        import asyncio

        words = set(query.casefold().split())
        if len(words) > _MOST_WORDS:
            raise FleetError(ErrorCode.TOO_LARGE, f"a search has at most {_MOST_WORDS} words", "keep the rarest ones")
        found = []
        for each in _of(call, kind):
            content = call.core.records.store.artifacts.content(each.id)
            if await asyncio.to_thread(_has_words, each, content, words):
                found.append(each)
        return _listed(call, found)

    async def delete(call: Call, id: Id) -> Json:
        from fleet.workers.deletion import reclaim_space

        store, found = call.core.records.store, _own(call, kind, id, deleted=True)
        with store.transaction():
            store.artifacts.set_content(found.id, b"")
            tombstone = store.artifacts.update(found.id, deleted_by=found.deleted_by or call.caller.name)
        await reclaim_space(call.core)
        return {"artifact": _view(tombstone)}

    what = _WORDS[kind]
    for name, function, summary, traits in (
        ("add", add, f"Share {what} with this repository's workers.", {}),
        ("update", update, f"Replace the content, name or tags of {what}.", {}),
        ("get", get, f"Read {what}.", {"gives": "artifact content base64 path", "around": download}),
        ("list", list_all, "List them, the newest first.", {"gives": "artifacts", "reads": True}),
        ("search", search, "Find them by name, tag or content.", {"gives": "artifacts", "reads": True}),
        ("delete", delete, f"Delete {what}. A tombstone stays.", {"destroys": True}),
    ):
        if kind != "file" or name not in ("add", "update"):
            function.__doc__ = summary
            command(f"{kind} {name}", **{"gives": "artifact", "scope": "worker", **traits})(function)  # type: ignore[arg-type]


for _kind in _MOST_BYTES:
    _define(_kind)


def _content(path: str | None, text: str | None, encoded: str | None) -> bytes | None:
    import base64

    if path:
        raise FleetError(
            ErrorCode.USAGE, "a worker's tool cannot reach a path", "run `agent_fleet file` in your shell, or use text"
        )
    if text is not None and encoded is not None:
        raise FleetError(ErrorCode.USAGE, "give a file or a text, not both", "leave one out")
    try:
        return (
            base64.b64decode(encoded, validate=True) if encoded is not None else None if text is None else text.encode()
        )
    except ValueError:
        raise FleetError(ErrorCode.USAGE, "the content is not base64", "name the file instead") from None


def _as_text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _has_words(artifact: Artifact, content: bytes, words: set[str]) -> bool:
    text = " ".join([artifact.name, *artifact.tags, _as_text(content) or ""]).casefold()
    return all(word in text for word in words)


def _without_secrets(call: Call, content: bytes) -> bytes:
    """Redact a worker's text. Refuse its binary file if that holds a secret, since a change would damage the file."""
    records, me = call.core.records, call.caller.worker
    if me is None:
        return content
    if (text := _as_text(content)) is not None:
        redacted = records.redactor.redact(me, text)
        if redacted != text:
            call.send_progress({"warning": "the content held one of your secrets, which was redacted"})
        return redacted.encode()
    if any(secret.encode(errors="replace") in content for secret in records.redactor.secrets_of(me)):
        raise FleetError(
            ErrorCode.FORBIDDEN, "the file holds one of your secrets, and is not text", "share a copy without it"
        )
    return content


def _add(call: Call, kind: str, name: str | None, content: bytes | None, tags: list[str] | None) -> Json:
    from fleet.model.team import Artifact

    if content is None or not name:
        raise FleetError(
            ErrorCode.USAGE, f"there is no {'name' if content else 'content'}", f"see `agent_fleet {kind} add --help`"
        )
    own = {"created_by": call.caller.name, "mailbox": call.caller.mailbox, "repository": call.repository}
    new = Artifact.model_validate({"id": call.id, "kind": kind, "name": "", "updated_at": 0, **own})
    return _store(call, call.core.records.store.artifacts.get(call.id) or new, name, content, tags)


def _store(call: Call, found: Artifact, name: str | None, content: bytes | None, tags: list[str] | None) -> Json:
    import hashlib
    import re

    records, kind = call.core.records, found.kind
    if len(name or "") > _NAME_CHARS or len(tags or []) > _MOST_TAGS or any(len(tag) > 50 for tag in tags or []):
        hint = f"a name has at most {_NAME_CHARS} characters, and there are at most {_MOST_TAGS} tags of 50"
        raise FleetError(ErrorCode.TOO_LARGE, "the name or the tags are too long", hint)
    changes: Json = {"name": name or found.name, "tags": tags or found.tags, "updated_at": time.time()}
    if content is not None:
        count, size = records.store.artifacts.totals(found.repository)
        if len(content) > _MOST_BYTES[kind]:
            raise FleetError(
                ErrorCode.TOO_LARGE, f"{_WORDS[kind]} has at most {_MOST_BYTES[kind]:,} bytes", "share a part of it"
            )
        if size - found.size + len(content) > _REPOSITORY_BYTES or count + (not found.name) > _REPOSITORY_COUNT:
            message = f"a repository shares at most {_REPOSITORY_COUNT:,} things, of {_REPOSITORY_BYTES:,} bytes in all"
            raise FleetError(ErrorCode.TOO_LARGE, message, "delete some")
        text = _as_text(content)
        if kind == "link" and not re.fullmatch(r"[A-Za-z][\w+.-]*://\S+", text or ""):
            raise FleetError(ErrorCode.USAGE, "that is not a URL", "write it whole, such as https://example.com/page")
        content = _without_secrets(call, content)
        changes |= {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    with records.store.transaction():
        if content is not None:
            records.store.artifacts.set_content(found.id, content)
        return {"artifact": _view(records.store.artifacts.save(found.model_copy(update=changes)))}


def _of(call: Call, kind: str, *, deleted: bool = False) -> list[Artifact]:
    rows = call.core.records.store.artifacts.of(call.repository, only_open=not deleted)
    return [each for each in rows[::-1] if each.kind == kind]


def _find(call: Call, kind: str, key: str, *, deleted: bool = False) -> Artifact:
    """A name that several have stands for the newest."""
    found = call.core.records.store.artifacts.get(key)
    if not found or (found.kind, found.repository) != (kind, call.repository):
        known = sorted(_of(call, kind, deleted=True), key=lambda each: not each.is_open)
        if (found := next((each for each in known if each.name == key), None)) is None:
            raise unknown(kind, key, {each.name for each in known if each.is_open}, f"see `agent_fleet {kind} list`")
    if found.deleted_by and not deleted:
        raise FleetError(
            ErrorCode.DELETED, f"{found.name} was deleted by {found.deleted_by}", "", artifact=_view(found)
        )
    return found


def _own(call: Call, kind: str, key: str, *, deleted: bool = False) -> Artifact:
    found = _find(call, kind, key, deleted=deleted)
    maker = call.core.records.store.worker_of_mailbox(found.mailbox)
    if call.caller.worker and found.mailbox != call.caller.mailbox and not (maker and call.manages(maker)):
        raise FleetError(ErrorCode.NOT_YOURS, f"{found.name} is {found.created_by}'s", "add one of your own")
    return found


def _listed(call: Call, found: list[Artifact]) -> Json:
    if len(found) > _LISTED:
        call.send_progress({"info": f"only the newest {_LISTED} of {len(found)} are shown"})
    return {"artifacts": list(map(_view, found[:_LISTED]))}


def _view(found: Artifact) -> Json:
    own = {"createdBy": found.created_by, "updatedAt": views.moment(found.updated_at), "deletedBy": found.deleted_by}
    return {**found.model_dump(include={"id", "kind", "name", "tags", "size", "sha256"}), **own}
