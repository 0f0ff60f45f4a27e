"""Defines the commands that set hosts up and remove them. They run in the caller's process, to use its SSH agent."""

from __future__ import annotations

from typing import Annotated

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.maintenance.hosts import adding, removing, upgrading
from fleet.maintenance.hosts.options import AddOptions
from fleet.results.hosts import HostAddResult, HostRemoveResult, HostUpgradeResult


@command("host add", where="here", served="people")
def add(
    client: Client,
    name: Annotated[str, Arg("The name by which `--host` will choose the machine.")],
    target: Annotated[str, Arg("What you give to `ssh` to reach it, such as `me@big.example.com`.", "SSH-TARGET")],
    *,
    label: Annotated[
        list[str] | None,
        Arg(
            "Give it a label that `--host-label` can ask for. These replace its earlier labels; `none` clears them.",
            "L",
        ),
    ] = None,
    memory: Annotated[
        str | None,
        Arg("Let its workers reserve this much memory, such as `48G` or `50%`. The default is `80%`.", "SIZE"),
    ] = None,
    node: Annotated[
        str | None, Arg("With a team's own Nomad cluster, name the machine's node if it is not found.", "NAME|ID")
    ] = None,
    quick: Annotated[bool, Arg("Only look for the harnesses. Do not start them, or ask for their logins.")] = False,
    execute: Annotated[bool, Arg("Make the changes. Without this flag, they are only shown.")] = False,
) -> HostAddResult:
    """Check another Linux machine, and set it up to run workers.

    The command connects with your own SSH config and keys, installs this very agent-fleet there without root, and
    starts Nomad as user units. It is safe to interrupt. Repeat it to change the labels or the memory, or after you have
    installed a harness or changed the login files there.
    """
    options = AddOptions.from_flags(name, target, labels=label, memory=memory, node=node, is_quick=quick)
    return adding.add(client, options, execute=execute)


@command("host upgrade", where="here", served="people")
def upgrade(
    client: Client,
    names: Annotated[list[str] | None, Arg("The hosts to upgrade. By default, all of them are.", "NAME")] = None,
) -> HostUpgradeResult:
    """Install the home's agent-fleet on the other hosts. Their workers carry on.

    Run this after each upgrade of the home, which refuses a host that has another build. The command also repairs a
    damaged installation.
    """
    return upgrading.upgrade(client, names)


@command("host remove", where="here", served="people", destroys=True)
def remove(
    client: Client,
    name: Annotated[str, Arg("The name of the host.")],
    *,
    force: Annotated[
        bool, Arg("Remove a host that is gone for good. Its workers are given up, with any work that only it has.")
    ] = False,
) -> HostRemoveResult:
    """Remove a host, and delete agent-fleet's units and files there.

    The command refuses while the host has workers or unlanded work. `host drain` moves those away.
    """
    return removing.remove(client, name, force=force)
