"""Makes the home's placeholder for a remote workspace: empty folders to plan launches in, and its settings."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from fleet.model.workspace import Workspace
from fleet.paths import FleetPaths, write_atomically
from fleet.workspaces.source import source_git


class FillInputs(BaseModel):
    """Holds the settings that a workspace is filled with. They are in a file, since a remote's URL may have a token."""

    remotes: dict[str, str]
    copy_patterns: list[str]


def make(paths: FleetPaths, workspace: Workspace, commit: str, inputs: FillInputs, env: Mapping[str, str]) -> None:
    """Pin the commit that a remote workspace will be filled from, and make its placeholder. This blocks."""
    checkout = workspace.checkout
    source = source_git(checkout, env)
    source.pin(checkout.id, commit)
    write_atomically(_inputs_file(paths, workspace.id), inputs.model_dump_json())
    subfolder = workspace.subfolder
    has_subfolder = subfolder != "." and source.maybe("cat-file", "-t", f"{commit}:{subfolder}") == "tree"
    Path(checkout.root, subfolder if has_subfolder else ".").mkdir(parents=True)


def read_inputs(paths: FleetPaths, workspace_id: str) -> FillInputs:
    """Return the settings that `make` has stored."""
    return FillInputs.model_validate_json(_inputs_file(paths, workspace_id).read_bytes())


def _inputs_file(paths: FleetPaths, workspace_id: str) -> Path:
    return paths.workspaces / workspace_id / "fill-inputs.json"
