"""Defines the results of the commands that share files, links and notes."""

from __future__ import annotations

from fleet.results.base import Result


class ArtifactView(Result):
    """Shows a shared file, link or note, without its content."""

    id: str
    kind: str
    name: str
    tags: list[str]
    task: str | None
    size: int
    sha256: str
    created_by: str
    updated_at: str
    deleted_by: str | None


class ArtifactResult(Result):
    """Shows an artifact after it was added, changed or deleted."""

    artifact: ArtifactView


class ArtifactContentResult(ArtifactResult):
    """Holds an artifact's content as text or as base64, or else the path at which the caller's process saved it."""

    content: str | None = None
    base64: str | None = None
    path: str | None = None


class ArtifactListResult(Result):
    """Lists artifacts, newest first."""

    artifacts: list[ArtifactView]
