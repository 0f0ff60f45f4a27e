"""Putting the command guards in place: first on the PATH and, where we can mount, over the programs themselves."""

from __future__ import annotations

import json
import os
import shlex
from typing import TYPE_CHECKING

from fleet.entry_points import Script, script_command
from fleet.shim import kernel

if TYPE_CHECKING:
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
    """Returns the programs that are guarded on the PATH alone."""
    home, guards = confinement["guardFolder"], confinement["guards"]
    os.makedirs(f"{home}/bin")
    with open(rules := f"{home}/rules.json", "w") as file:
        json.dump(guards, file)
    guard = shlex.join([*script_command(Script.GUARD), rules])
    paths = (f"{folder}/{name}" for folder in confinement["programFolders"] for name in guards["rules"])
    programs = [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]
    # A mount would keep the worker from reinstalling a program of its own.
    covered = [path for path in programs if can_mount and os.statvfs(os.path.dirname(path)).f_flag & os.ST_RDONLY]

    scripts = {}
    for number, program in enumerate(programs):
        folder, name = os.path.split(program)
        beside = _second_way_to(program, covered, f"{home}/{number}") if program in covered else folder
        quick = "|".join(f"'{words} '*" for words in guards["rules"][name].get("quick", ["--version"]))
        valued = "|".join(guards["rules"][name].get("valued", ["''"]))
        scripts[program] = f"{home}/{number}.sh"
        with open(scripts[program], "w", errors="surrogateescape", opener=lambda p, f: os.open(p, f, 0o700)) as file:
            file.write(_SCRIPT.format(name=name, beside=shlex.quote(beside), quick=quick, valued=valued, guard=guard))
        if not os.path.lexists(on_path := f"{home}/bin/{name}"):
            os.symlink(scripts[program], on_path)
    if can_mount:
        os.chmod(home, 0o111)  # Or a search through the worker's folders would go on into all of /usr.
        kernel.make_read_only(home)
    for program in covered:
        kernel.bind(scripts[program], program)
    return [] if can_mount else programs


def _second_way_to(program: str, covered: list[str], spare: str) -> str:
    """A folder in which the program can still be found under its own name, once it is covered."""
    os.mkdir(spare)
    target = os.path.realpath(program)
    if target != program and target not in covered:
        os.symlink(target, f"{spare}/{os.path.basename(program)}")
        return spare
    # With its whole prefix, since many a program finds its libraries from its own path.
    prefix = os.path.dirname(os.path.dirname(target))
    kernel.bind(prefix, spare)
    return os.path.join(spare, os.path.relpath(os.path.dirname(target), prefix))
