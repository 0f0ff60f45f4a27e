"""The shim's own part of the sandbox, and then the proof of all of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleet.shim import kernel, landlock
from fleet.shim.install_guards import place_guards
from fleet.shim.proof import Prover

if TYPE_CHECKING:
    from fleet.wire_types import Finding, Plan


def confine(plan: Plan) -> tuple[list[Finding], list[str]]:
    """Returns what holds, and any warnings."""
    prover, warnings = Prover(), []
    if confinement := plan["confinement"]:
        paths = confinement["landlockPaths"]
        can_mount = False
        try:
            if not paths:
                kernel.gain_the_right_to_mount()
                kernel.make_private_terminals()
                can_mount = True
        except OSError as error:
            warnings.append(f"commands that need a terminal will fail in this sandbox: {error}")
        prover.unguarded = place_guards(confinement, can_mount=can_mount)
        prover.landlock_abi = landlock.abi(confinement["landlockAbi"])
        prover.landlock_paths = [*paths[0], *paths[1]] if paths else []
        landlock.restrict(prover.landlock_abi, paths)
    return prover.findings(plan["proofs"]), warnings
