"""Accepts the shims that hand over their listeners, and serves each shim's run until that shim hangs up."""

from __future__ import annotations

import contextlib
import functools
import hmac
import json
import re
import socket
import threading
import time

from fleet.gateway import connection, files
from fleet.gateway.metering import open_meter
from fleet.gateway.run import Run
from fleet.gateway.strangers import Strangers, cgroup_of_peer
from fleet.gateway_types import GatewayRun
from fleet.paths import FleetPaths
from fleet.proxy.accepting import log_failure
from fleet.proxy.shim_link import ShimLink
from fleet.wire import encode

_IDLE_SECONDS = 60
_CHECK_SECONDS = 10
_TICKET_SECONDS = 5
_STOP_SECONDS = 5
_RETRY_SECONDS = 0.1


class Gateway:
    """Serves the runs of one fleet, each in a thread of its own."""

    def __init__(self, paths: FleetPaths) -> None:
        self._paths = paths
        # Every sandbox can connect to the gateway's socket. Grouped by cgroup, a worker can crowd out only itself.
        self._strangers = Strangers()
        self._changed = threading.Condition()
        self._shims: set[socket.socket] = set()
        self._last_used = time.monotonic()

    def serve(self, listener: socket.socket) -> None:
        """Accept shims until none has been connected for a minute. systemd starts a new gateway for the next one."""
        listener.settimeout(_CHECK_SECONDS)
        while self._shims or time.monotonic() - self._last_used < _IDLE_SECONDS:
            try:
                shim, _ = listener.accept()
            except OSError:  # The wait is over, or the process is out of descriptors for now.
                time.sleep(_RETRY_SECONDS)
                continue
            with self._changed:
                self._shims.add(shim)
            threading.Thread(target=self._serve_shim, args=[shim], daemon=True).start()

    def stop(self) -> None:
        """End all connections, and wait a moment for the calls in flight to be recorded."""
        with self._changed:
            for shim in self._shims:
                with contextlib.suppress(OSError):
                    shim.shutdown(socket.SHUT_RDWR)
            self._changed.wait_for(lambda: not self._shims, _STOP_SECONDS)

    def _serve_shim(self, shim: socket.socket) -> None:
        try:
            if settings := self._identify(shim):
                self._serve_run(shim, settings)
        except Exception as error:
            log_failure(error)
            time.sleep(1)  # The shim connects again as soon as we hang up.
        finally:
            with self._changed:
                self._last_used = time.monotonic()
                self._shims.remove(shim)
                self._changed.notify_all()
            shim.close()

    def _identify(self, shim: socket.socket) -> GatewayRun | None:
        """Return the settings of the run whose ticket a shim shows, or None if it shows no valid ticket."""
        group = cgroup_of_peer(shim)
        stranger = self._strangers.add(shim.fileno(), group)
        try:
            shim.settimeout(_TICKET_SECONDS)
            greeting = json.loads(shim.recv(512))
            shim.settimeout(None)
            run_id, ticket = greeting["runId"], greeting["ticket"]
            settings = files.read_run(self._paths, run_id) if re.fullmatch(r"[0-9a-f]{1,64}", run_id) else None
            if settings and hmac.compare_digest(ticket, settings["ticket"]):
                return settings
            shim.send(encode({"unknown": True}))
            # Closing with the shim's listeners unread would reset the connection before the shim has read our answer.
            shim.settimeout(_TICKET_SECONDS)
            for _ in range(100):
                if not shim.recv(512):
                    break
        except (OSError, ValueError, KeyError, TypeError):
            pass
        finally:
            self._strangers.remove(stranger, group)
        return None

    def _serve_run(self, shim: socket.socket, settings: GatewayRun) -> None:
        paths, run_id = self._paths, settings["runId"]
        link = ShimLink(shim, str(files.policy_file(paths, run_id)), str(files.state_file(paths, run_id)))
        with contextlib.closing(open_meter(settings, paths)) as meter:
            run = Run(settings, paths, host_filter=link.host_filter, meter=meter)
            link.run(functools.partial(connection.serve, run))
