"""Completes the sandbox from inside, and then tests all of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleet.shim import kernel, landlock
from fleet.shim.install_guards import place_guards
from fleet.shim.proof import Prover

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Finding, Plan


def confine(plan: Plan) -> tuple[list[Finding], list[str]]:
    """Add the terminals, guards and Landlock rules. Return a finding for each proof, and any warnings."""
    prover = Prover(plan)
    warnings = []
    if confinement := plan["confinement"]:
        # The plan has Landlock paths only where the host has no namespaces, and so nothing can be mounted.
        paths = confinement["landlockPaths"]
        can_mount = False
        try:
            if not paths:
                kernel.enter_mount_namespace()
                kernel.make_private_terminals()
                can_mount = True
        except OSError as error:
            warnings.append(f"commands that need a terminal will fail in this sandbox: {error}")
        prover.unguarded = place_guards(confinement, can_mount=can_mount)
        prover.landlock_abi = landlock.abi_version(confinement["landlockAbi"])
        prover.landlock_paths = [*paths[0], *paths[1]] if paths else []
        landlock.restrict(prover.landlock_abi, paths)
    findings = prover.findings(plan["proofs"])
    for proof, finding in zip(plan["proofs"], findings, strict=True):
        if proof["test"] == "no_keys" and finding["status"] == "broken":
            warnings.append(f"the worker can read a credential that the gateway was to hide: {finding['detail']}")
    return findings, warnings
