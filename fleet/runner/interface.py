"""Defines `Runner`, through which the daemon does all that reads or changes the host that a worker runs on."""

from __future__ import annotations

import socket
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from fleet.entry_points import Script
from fleet.launch.resolve import LaunchPlan
from fleet.launch.widening import Widening, WideningPlan
from fleet.metering.allowances import Allowances
from fleet.metering.calls import ModelUse
from fleet.metering.ledger import Excerpt
from fleet.metering.prices import Rates
from fleet.model.unit import Unit
from fleet.model.worker import Billing, SandboxDenial, Subscription, Worker
from fleet.reconcile.actions import LoginState
from fleet.routing.options import SpawnOptions
from fleet.sandbox.failed_paths import Attempt
from fleet.settings.load import Settings
from fleet.wire import Json
from fleet.wire_types import Finding, Plan

SandboxKind = Literal["namespaces", "landlock", "none"]
FolderKind = Literal["run", "conversation", "cache"]


class RunSpec(NamedTuple):
    """Holds everything that is needed to start one run of a worker."""

    # The systemd properties of the worker's unit, and of the fleet's slice.
    properties: dict[str, Any]
    slice_properties: dict[str, Any]
    # Whether the shim hands listeners to the gateway, as it does for a closed network or a hidden credential.
    uses_gateway: bool
    sandbox: SandboxKind
    # The shim is sent this when it first connects.
    plan: Plan
    subscription: Subscription | None
    other_billing: Billing
    warnings: list[str]
    # The secrets that the daemon must redact from what the run reports, with those that only the gateway holds.
    secrets: Collection[str] = ()
    # Whether the gateway meters each provider. The key "" stands for the provider in use.
    served_providers: Mapping[str, bool] = {}


class FleetUnits(NamedTuple):
    """Holds the units of a fleet that are running or have failed, by their names."""

    workers: dict[str, Unit]
    # Only a run that release 0.1.0 started has a proxy of its own.
    proxies: dict[str, Unit]
    keepers: dict[str, Unit]


class Process(NamedTuple):
    """Describes one process of a worker."""

    pid: int
    parent: int
    # This is the program's name alone, because a command line may hold a secret.
    name: str
    rss_bytes: int
    depth: int = 0


class Runner(Protocol):
    """Reads and changes one host for the workers on it. It has no access to the records.

    `local/` implements this for the home, and `remote/` for another host, where any call can raise HOST_UNREACHABLE.
    A path in a result is a path on that host. Other tasks may run during any awaited call, so read a record again
    before changing it.
    """

    # Units.

    async def watch_units(self, on_change: Callable[[], None]) -> None:
        """Call `on_change` from now on whenever the result of `units` may have changed."""

    async def units(self) -> FleetUnits:
        """Return the units of the fleet's workers, of their proxies, and of the user's login keepers."""

    async def stop_unit(self, unit: str) -> None:
        """Ask systemd to stop a unit, without waiting for it to end."""

    async def forget_failure(self, unit: str) -> None:
        """Let systemd drop a unit that has failed."""

    # Starting a run.

    async def has_namespaces(self, run_id: str) -> bool:
        """Return whether systemd can build a sandbox with user namespaces, by starting a unit that needs one."""

    async def namespace_fix(self) -> str:
        """Return the advice for a host on which systemd could not build a sandbox."""

    async def prepare_run(self, worker: Worker, *, has_namespaces: bool, may_wait: bool) -> RunSpec:
        """Make a run's folders, and work out its unit and its shim's plan.

        This raises `Postponed` while there are no settings to rely on. With `may_wait`, it does so for any error
        that mending a settings file would put right.
        """

    async def note_handshake(self, worker: Worker) -> None:
        """Note that a run has started, so that its caller has been shown the warnings that are given only once."""

    async def start_run(self, unit: str, spec: RunSpec) -> None:
        """Ask systemd to start a prepared run. Asking again for a unit that exists does nothing."""

    # A run's network.

    async def proxy_is_current(self, worker: Worker) -> bool:
        """Return whether a run's proxy has applied the latest version of its policy."""

    async def published_ports(self, worker: Worker) -> dict[int, int]:
        """Return each port that a run's proxy has published, with the host's port that leads to it."""

    # Processes.

    async def listening_ports(self, worker: Worker) -> dict[int, str]:
        """Return each port that a worker's commands serve on its loopback, with the address that reaches it there."""

    async def is_populated(self, cgroup: str) -> bool:
        """Return whether a cgroup, or one below it, holds a process."""

    async def artifact_sizes(self, worker: Worker) -> dict[str, int]:
        """Return the size of each regular file in a worker's artifact folder, by its relative path."""

    async def read_artifact(self, worker: Worker, name: str) -> bytes:
        """Return the content of a regular file in a worker's artifact folder. No link is followed."""

    async def process_tree(self, cgroup: str) -> list[Process]:
        """Return the processes in a cgroup, each followed by its descendants."""

    async def memory_use(self, cgroup_by_name: Mapping[str, str]) -> dict[str, int]:
        """Return the resident bytes in each cgroup, under the key that it was given with."""

    async def leftover_processes(self, worker: Worker) -> list[str]:
        """Return the names of the processes that a worker's tool calls have left running."""

    # Folders.

    async def has_runtime_dir(self, run_id: str) -> bool:
        """Return whether a run's folder under $XDG_RUNTIME_DIR is still there."""

    async def shim_log(self, run_id: str) -> str:
        """Return the last lines that a run's shim and proxy have logged."""

    async def trim_shim_logs(self) -> None:
        """Cut the log of each run's shim, and the gateway's log, back to their limits."""

    async def delete_run(self, run_id: str) -> None:
        """Delete all the folders of a run that has no processes left."""

    async def prune_cache(self, worker: Worker) -> None:
        """Begin to delete the cache in an ended worker's own home folder. This returns without waiting."""

    async def delete_runs_except(self, run_ids: Collection[str]) -> None:
        """Delete the secrets and files of every run but these."""

    # The staged copy of our code.

    async def script_command(self, script: Script) -> list[str]:
        """Return the command that runs one of our scripts inside a sandbox."""

    async def hook_command(self, run_id: str) -> list[str]:
        """Return the command that runs a role's hooks inside a run's sandbox. The phase is to be added to it."""

    # Subscription logins.

    async def login_state(self, worker: Worker) -> LoginState | None:
        """Return the state of the subscription login that a worker uses, or None if it uses none."""

    async def install_token(self, worker: Worker) -> None:
        """Give a worker the current access token of its login."""

    async def renew_login(self, worker: Worker, rejected: str | None) -> None:
        """Start the keeper of a worker's login. `rejected` is the fingerprint of a token that was turned down."""

    # Sandbox reports.

    async def sandbox_report(self, permission_profile: str) -> Json:
        """Return what a permission profile's sandbox was last proved to hold."""

    async def save_sandbox_report(self, worker: Worker, findings: list[Finding]) -> None:
        """Keep what a run's shim has proved as the report of its permission profile."""

    async def explain_paths(self, worker: Worker, attempts: list[Attempt]) -> list[SandboxDenial]:
        """Return the paths that a worker's latest sandbox kept from these commands, and that a flag can grant."""


class HomeRunner(Runner, Protocol):
    """Adds the methods that the daemon calls only on its own machine. Other hosts have separate calls for these."""

    # Units.

    async def busy_units(self, pattern: str) -> list[str]:
        """Return the matching units that are running, or whose cgroups still hold processes."""

    async def main_pid(self, unit: str) -> int:
        """Return the PID of a unit's main process, or 0 if it has none."""

    # Starting a run.

    async def plan_launch(
        self,
        options: SpawnOptions,
        *,
        worker_id: str | None,
        earlier: Worker | None,
        fresh: bool,
        caller_cwd: str | None,
        env: Mapping[str, str],
        leaves_workspace: bool,
    ) -> LaunchPlan:
        """Plan a launch from the host's settings, programs and folders. `launch/resolve.py` explains the arguments."""

    async def find_program(self, worker: Worker) -> str | None:
        """Return where the program of a worker's harness is now, or None if it is no longer installed."""

    async def add_to_path(self, worker: Worker, program: str) -> None:
        """Put the folder of a harness that has moved on the PATH of the worker's later runs."""

    async def repair_worker_socket(self) -> bool:
        """Make the shims' socket again if it has been deleted, and return whether it was. That restarts the daemon."""

    async def remove_old_gateways(self) -> None:
        """Stop and remove each gateway of an earlier build that no run uses any more."""

    # Widening a live worker.

    async def plan_widening(self, worker: Worker, asked: Widening, env: Mapping[str, str]) -> WideningPlan:
        """Check a grant against the host, and return the worker's widened launch. This changes nothing."""

    async def widen_proxy(self, worker: Worker, settings: Settings) -> list[tuple[str, int]] | None:
        """Add a worker's hosts and ports to its proxy's policy, and return the destinations that its shim forwards.

        The proxy reads the policy when the shim tells it to. The result is None for a proxy that cannot do that.
        """

    # Folders.

    async def old_folders(self, kind: FolderKind, seconds: float) -> list[Path]:
        """Return the folders of one kind that have not changed for this long, whether or not they are in use.

        The folder of a run or a conversation is named by its id, and a conversation's is inside its worker's.
        """

    async def delete_run_folder(self, folder: Path) -> None:
        """Delete one of the folders of runs that `old_folders` returns."""

    async def conversations_of(self, worker_id: str) -> list[str]:
        """Return the ids of a worker's conversations that have a folder."""

    async def copy_sessions(self, original: Worker, worker_id: str, conversation: str, folders: list[str]) -> bool:
        """Copy folders of a harness's state to a new worker's conversation, and return whether there was a session."""

    async def copy_attachments(self, original: Worker, worker_id: str, conversation: str) -> list[str]:
        """Copy the files attached to a worker's messages to a new worker's conversation, and return their new paths."""

    def quarantine(self, path: Path) -> None:
        """Take a folder out of use at once, by moving it aside for `empty_quarantine` to delete.

        This does not await, so that nothing can begin to use the folder between the caller's check and the move.
        """

    async def empty_quarantine(self) -> None:
        """Delete all that has been moved aside."""

    async def link_terminal_socket(self, run_id: str, socket: str, request_id: str) -> str | None:
        """Show a caller's socket in a run's sandbox, and return its path there. Return None if the socket is gone."""

    def connect_to_terminal_socket(self, name: str) -> socket.socket | None:
        """Return a connection to a caller's socket, for a terminal on another host. Return None if it is gone."""

    async def unlink_terminal_socket(self, run_id: str, request_id: str) -> None:
        """Remove the link that `link_terminal_socket` made, if there is one."""

    # The staged copy of our code.

    async def delete_old_code(self) -> None:
        """Delete the copies of our code that earlier builds staged. No worker may be awake."""

    # Subscription logins.

    async def note_keepers(self, running: Collection[str]) -> None:
        """Take note of the keeper units that are running now, for `login_state` to report."""

    # Usage and prices.

    async def read_ledger(self, positions: Mapping[str, int]) -> list[Excerpt]:
        """Return the next records of each file of the gateway's ledger, after the given position in that file."""

    async def delete_ledger_files(self, files: Collection[str]) -> None:
        """Delete finished files of the ledger, whose records have all been stored."""

    async def publish_allowances(self, allowances: Allowances) -> None:
        """Give the gateway the budgets that it checks each call against."""

    async def listed_rates(self, use: ModelUse) -> Rates | None:
        """Return the rates that the catalogue of prices lists for a call, or None if it lists none."""

    # Timers.

    async def set_cleanup_timer(self, minutes: float | None) -> None:
        """Have the cleanup run at this interval, or with None, remove its timer."""

    async def set_schedule_timers(self, calendars: Mapping[str, str]) -> None:
        """Give each of these schedules a timer with its calendar expression, and remove those of all others."""

    async def next_time(self, calendar: str) -> str:
        """Return when a calendar expression is next due, in systemd's words. Refuse one that systemd cannot read."""

    def ends_at_logout(self) -> bool:
        """Return whether the user's workers would be stopped when their last session ends."""
