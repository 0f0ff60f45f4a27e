"""Decides which notes of a role's memory a worker may be given. Every path from a note to a worker goes through here.

A note can tell its reader what to do. So a worker's note reaches only workers that have no more rights than its author
had, until a person approves it.
"""

from __future__ import annotations

from fleet.launch.system_prompt import notes_prompt
from fleet.model.enumerations import NETWORKS
from fleet.model.launch import Launch
from fleet.model.memory import Note, Rights
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE, PermissionProfile
from fleet.settings.load import Settings
from fleet.store.database import Store
from fleet.wire import SCOPES

# A new worker's system prompt has at most this many notes, with this many characters in all.
SHOWN_NOTES = 20
SHOWN_CHARS = 4000
_SHOWN_NOTE_CHARS = 600


def repository_of_notes(launch: Launch) -> str:
    """Return the repository whose notes a worker shares, or "" if its role has one memory for all repositories."""
    return launch.repository if launch.role_policy.memory == "project" else ""


def rights_of(launch: Launch, settings: Settings) -> Rights:
    """Return a worker's rights, including those that it can use only by spawning another worker."""
    if not launch.hardened:
        return Rights(is_sandboxed=False)
    profile = settings.permission(launch.delegates or launch.permission_profile)
    granted = {f"network {mode}" for mode in NETWORKS[: NETWORKS.index(launch.network) + 1]}
    granted |= {f"scope {scope}" for scope in SCOPES[: SCOPES.index(launch.scope) + 1]}
    if launch.writes or launch.delegates:
        granted.add("write")
    if profile.git == "full":
        granted.add("git")
    tools = launch.choices.tools if launch.choices else None
    granted.add(f"tools {tools}" if tools else "all tools")
    for kind, values in _reachable(launch, profile).items():
        granted |= {f"{kind} {value}" for value in values}
    return Rights(is_sandboxed=True, granted=sorted(granted), hidden=sorted(profile.inaccessible_paths))


def rights_as_author(launch: Launch, settings: Settings) -> Rights:
    """Return the rights that decide whom a worker's notes reach.

    A host can write in the name of its workers. A remote worker's notes therefore never reach a worker without a
    sandbox, or one with a path, a socket or an MCP server, because those may be other things on another machine.
    """
    if launch.placement is None:
        return rights_of(launch, settings)
    profile = launch.permission_profile if launch.hardened else DEFAULT_PERMISSION_PROFILE
    grants = launch.grants.model_copy(update={"read": [], "write": [], "sockets": [], "mcp": []})
    changes = {"hardened": True, "permission_profile": profile, "grants": grants}
    return rights_of(launch.model_copy(update=changes), settings)


def _reachable(launch: Launch, profile: PermissionProfile) -> dict[str, list[str]]:
    """Return the paths, hosts, variables, sockets and MCP servers that a profile and its grants give a worker."""
    grants = launch.grants
    writable = [*grants.write, *profile.writable_paths]
    hosts = [*grants.hosts, *profile.allow_hosts, *(["registries"] if profile.allow_registries else [])]
    # A path in the worker's own home is no secret.
    set_by_profile = [name for name, value in profile.environment.items() if not value.startswith("~/")]
    return {
        "read": [*grants.read, *profile.readable_paths, *writable],
        "write": writable,
        "host": hosts if launch.network == "allowlist" else [],
        "variable": [*grants.variables, *profile.pass_env, *profile.path_env, *set_by_profile],
        "socket": grants.sockets,
        "mcp": grants.mcp,
    }


def notes_for(store: Store, launch: Launch, rights: Rights) -> list[Note]:
    """Return the notes that a worker may be given, newest first. Of several with one key, only the newest counts."""
    newest_by_key: dict[str, Note] = {}
    for note in store.notes.of_role(launch.role or "", repository_of_notes(launch)):
        if note.may_reach(rights):
            newest_by_key.setdefault(note.key, note)
    return list(newest_by_key.values())


def for_prompt(store: Store, launch: Launch, settings: Settings) -> str:
    """Return the part of a role's memory that a new worker's system prompt shows, or "" if there is nothing to show."""
    if not launch.role_policy.memory or launch.is_utility:
        return ""
    notes = notes_for(store, launch, rights_of(launch, settings))
    # Nobody knows who wrote a note of release 0.1.0, so such a note is only recalled until it has been approved.
    candidates = sorted((note for note in notes if note.author), key=lambda note: not note.is_approved)
    lines: dict[int, str] = {}
    for note in candidates[:SHOWN_NOTES]:
        text = " ".join(note.content.split())
        line = f"- {text[:_SHOWN_NOTE_CHARS]} [cut]" if len(text) > _SHOWN_NOTE_CHARS else f"- {text}"
        if sum(map(len, lines.values())) + len(line) > SHOWN_CHARS:
            break
        lines[note.number] = line
    shown = candidates[: len(lines)]
    return notes_prompt(
        approved=[lines[note.number] for note in shown if note.is_approved],
        unapproved=[lines[note.number] for note in shown if not note.is_approved],
        more=len(notes) - len(shown) if launch.has_tools and shown else 0,
    )
