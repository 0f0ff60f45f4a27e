"""Installs the command guards at the front of the PATH and, if mounts are possible, over the programs themselves."""

from __future__ import annotations

import json
import os
import shlex
from typing import TYPE_CHECKING

from fleet.entry_points import Script, script_command
from fleet.shim import kernel

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Confinement

_SCRIPT = """#!/bin/sh
# Another program may be a link to this one, as git-upload-pack is.
[ "${{0##*/}}" = {name} ] || [ ! -x {beside}/"${{0##*/}}" ] || exec {beside}/"${{0##*/}}" "$@"
# Without starting Python: a harness may run git a dozen times for each turn.
is_quick() {{
  while [ $# -gt 2 ]; do case $1 in {valued}) shift 2 ;; --no-*) shift ;; *) break ;; esac; done
  case " $*" in *" --output"*) return 1 ;; esac
  case "$* " in {quick}) ;; *) return 1 ;; esac
}}
is_quick "$@" || {guard} {name} "$@" || exit
exec {beside}/{name} "$@"
"""


def place_guards(confinement: Confinement, *, can_mount: bool) -> list[str]:
    """Write a guard script for each guarded program, and return the programs that are guarded on the PATH alone."""
    guard_folder = confinement["guardFolder"]
    guards = confinement["guards"]
    os.makedirs(f"{guard_folder}/bin")
    rules_file = f"{guard_folder}/rules.json"
    with open(rules_file, "w") as file:
        file.write(json.dumps(guards))  # `json.dump` would encode in Python, and take ten times as long.
    guard = shlex.join([*script_command(Script.GUARD), rules_file])
    paths = (f"{folder}/{name}" for folder in confinement["programFolders"] for name in guards["rules"])
    programs = [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]
    # A mount would keep the worker from reinstalling a program of its own.
    covered = [path for path in programs if can_mount and os.statvfs(os.path.dirname(path)).f_flag & os.ST_RDONLY]

    scripts = {}
    for number, program in enumerate(programs):
        folder, name = os.path.split(program)
        beside = _keep_reachable(program, covered, f"{guard_folder}/{number}") if program in covered else folder
        rules = guards["rules"][name]
        text = _SCRIPT.format(
            name=name,
            beside=shlex.quote(beside),
            quick="|".join(f"'{words} '*" for words in rules.get("quick", ["--version"])),
            valued="|".join(rules.get("valued", ["''"])),
            guard=guard,
        )
        scripts[program] = f"{guard_folder}/{number}.sh"
        with open(scripts[program], "w", errors="surrogateescape", opener=_open_executable) as file:
            file.write(text)
        on_path = f"{guard_folder}/bin/{name}"
        if not os.path.lexists(on_path):
            os.symlink(scripts[program], on_path)
    if can_mount:
        os.chmod(guard_folder, 0o111)  # Otherwise a search of the worker's folders would enter all of /usr.
        kernel.make_read_only(guard_folder)
    for program in covered:
        kernel.bind(scripts[program], program)
    return [] if can_mount else programs


def _open_executable(path: str, flags: int) -> int:
    return os.open(path, flags, 0o700)


def _keep_reachable(program: str, covered: list[str], spare_folder: str) -> str:
    """Return a folder in which the real program can still be found under its own name once its guard covers it."""
    os.mkdir(spare_folder)
    target = os.path.realpath(program)
    if target != program and target not in covered:
        os.symlink(target, f"{spare_folder}/{os.path.basename(program)}")
        return spare_folder
    # The whole prefix is mounted, since many programs find their libraries from their own path.
    prefix = os.path.dirname(os.path.dirname(target))
    kernel.bind(prefix, spare_folder)
    return os.path.join(spare_folder, os.path.relpath(os.path.dirname(target), prefix))
