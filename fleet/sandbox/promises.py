"""States each promise of a sandbox as a proof for the shim to carry out. It does no I/O."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fleet.mountinfo import Location
from fleet.sandbox.plan import BUS_PROMISE, CREDENTIALS_PROMISE, SCRATCH, STATE_PROMISE, TERMINALS, Surroundings
from fleet.wire_types import Proof

_ONLY_WORKSPACE = "nothing outside the workspace is writable"


def with_namespaces(
    host: Surroundings, cleaned: dict[Path, list[int]], network: str, namespace: list[int]
) -> list[Proof]:
    """Return the proofs for a full sandbox.

    `cleaned` has the device and inode of each of the project's credential files, and `namespace` has those of the
    host's network namespace.
    """

    def hidden(promise: str, paths: Iterable[Path]) -> Proof:
        known = {path: identities[path] for path in paths if path in identities}
        return {**_proof(promise, "hidden", known), "identities": list(known.values())}

    def by_any_mount(proof: Proof, locations: list[Location], shown_sources: Iterable[Path]) -> Proof:
        return {
            **proof,
            "locations": list(map(list, locations)),
            "shownSources": list(map(str, shown_sources)),
            "shownFolders": list(map(str, visible)),
        }

    def kept_secret(promise: str) -> Proof:
        paths = [path for path in secret if secret[path] == promise]
        shown_inside = [path for path in visible if any(map(path.is_relative_to, paths))]
        locations = host.secret_locations.get(promise, [])
        return by_any_mount(hidden(promise, paths), locations, shown_inside)

    identities = {**host.identities, **cleaned}
    secret = {**host.secret, **dict.fromkeys(cleaned, CREDENTIALS_PROMISE)}
    visible = host.visible
    private = hidden("the home and temp folders are private", [*host.hidden, *SCRATCH])
    proofs = [
        _proof(_ONLY_WORKSPACE, "writes_only", [*host.writable, *SCRATCH]),
        *_workspace(host),
        by_any_mount(private, host.hidden_locations, visible),
        hidden("the user's terminals are hidden", [TERMINALS]),
        *map(kept_secret, _secrets(host)),
        *_beyond_files([namespace]),
    ]
    if network != "open":
        promise = "the network reaches only the model" + (" and the listed hosts" if network == "allowlist" else "")
        proofs.append({**_proof(promise, "own_network", []), "identities": [namespace]})
    return proofs


def only_planned(host: Surroundings, planned: list[Path], pinned: dict[Path, list[int]]) -> Proof:
    """Return the proof that the sandbox shows only the planned paths.

    systemd follows links, and another worker could swap a folder for a link just as the unit starts.
    """
    covers = [str(path) for path in (*host.hidden, *SCRATCH)]
    unpinned = [path for path in planned if path not in pinned]
    proof = _proof("it is shown only what was planned", "only_planned", [*pinned, *unpinned])
    return {**proof, "identities": list(pinned.values()), "covers": covers}


def socket_is_open(path: Path) -> Proof:
    """Return the proof that reports a granted socket. It is optional, because the socket's server may be down."""
    promise = f"the socket {path} is open to it, and no other promise covers what its server does"
    return _proof(promise, "reachable", [path], required=False)


def with_landlock(host: Surroundings, cleaned: Iterable[Path]) -> list[Proof]:
    """Return the proofs for a sandbox of Landlock alone, of which only those about the workspace are required.

    Landlock only allows, so it cannot protect what lies in an allowed folder. Nor does it see socket files.
    """
    # A rule holds for an inode under each of its names, so a second mount of the workspace is rightly writable.
    first_names = {Path(location.path) for location in host.hidden_locations}
    outside = [*(path for path in host.hidden if path in first_names), *SCRATCH[:2], *host.workspace.parents]
    outside = [path for path in outside if not any(map(path.is_relative_to, host.writable))]
    credentials = [path for path in host.secret if host.secret[path] == CREDENTIALS_PROMISE]
    state = [path for path in host.secret if path not in (*credentials, host.runtime)]
    proofs = [
        _proof(_ONLY_WORKSPACE, "read_only", filter(host.identities.get, outside)),
        *_workspace(host),
        _proof("the home and temp folders are private", "unlistable", host.hidden),
        _proof(CREDENTIALS_PROMISE, "unreadable", [*credentials, *cleaned]),
        _proof(STATE_PROMISE, "unreadable", state),
        _proof(BUS_PROMISE, "unreachable", [host.runtime / "bus", host.runtime / "systemd/private"]),
        *_beyond_files([]),
    ]
    for proof in proofs[1:]:
        proof["required"] = proof["promise"].startswith("the workspace")
    return proofs


def _workspace(host: Surroundings) -> list[Proof]:
    """Return the proofs about the workspace, its git metadata and the fleet's own files."""
    whole = not any(path.name == "config" for path in host.git)
    return [
        _proof("the workspace is writable", "writable", [host.workspace, *host.own])
        if host.workspace_writable
        else _proof("the workspace is read-only", "read_only", [host.workspace]),
        _proof("git metadata is read-only" if whole else "git's config and hooks are read-only", "read_only", host.git),
        {
            **_proof("the fleet's own files are read-only", "read_only", [*host.protected, *host.runtime_dir]),
            # An upgrade may remove the package for a moment, just as the unit starts.
            "mayBeMissing": True,
        },
    ]


def _secrets(host: Surroundings) -> list[str]:
    """Return the promise for each group of secret paths."""
    return list(dict.fromkeys([CREDENTIALS_PROMISE, *host.secret.values()]))


def _beyond_files(networks: list[list[int]]) -> list[Proof]:
    """Return the optional proofs about signals, other processes, abstract sockets and command guards."""
    return [
        _proof("it cannot signal processes outside its unit", "no_signals", [], required=False),
        _proof("it cannot read their memory or environment", "no_inspection", [], required=False),
        {
            **_proof("abstract sockets are out of reach", "no_abstract_sockets", [], required=False),
            "identities": networks,
        },
        _proof("commands are guarded, by their full paths too", "guarded", [], required=False),
    ]


def _proof(promise: str, test: str, paths: Iterable[Path], *, required: bool = True) -> Proof:
    return {"promise": promise, "test": test, "paths": list(map(str, paths)), "required": required}
