"""One test machine, as a test controls it from outside."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from fleet.paths import FleetPaths, tail
from fleet.systemd import cgroups
from tests.support.hosts import init, network
from tests.support.isolate import CHECKOUT

STATE, CONFIG = ".local/state/agent-fleet", ".config/agent-fleet"


class Machine:
    """The home or a host. `home` is its user's home folder as the machine sees it, and `folder` as the test does."""

    def __init__(self, switch, model, *, name, number, private_folder, folder, home, env, model_port):
        self.name, self.address = name, network.address_of(number)
        self.folder, self.home = folder, home
        # The variables of the user's login shell.
        self.env = env
        self.model_port = model_port
        self.ssh_folder = private_folder / "ssh"
        self.ssh_folder.mkdir(parents=True)
        self._log = private_folder / "log"
        self._switch, self._model = switch, model
        self._link = network.Link(switch, number)
        self._id = os.urandom(16).hex()
        self._cgroup = cgroups.folder(cgroups.of_process("self")) / f"{name}-{self._id[:8]}"
        self._process = self._control = self._model_listener = None

    def __repr__(self):
        return self.name

    @property
    def is_on(self):
        return self._process is not None

    @property
    def paths(self):
        """Return the names of the machine's usual fleet, with its folders as the test sees them."""
        return FleetPaths("agent-fleet", self.folder / STATE, self.folder / CONFIG)

    def boot(self):
        """Start the machine with the home folder that it had, and wait until its manager and its sshd are ready."""
        assert not self.is_on, f"{self.name} is already on"
        settings = init.Settings(
            name=self.name,
            cgroup_name=self._cgroup.name,
            folder=str(self.folder),
            home=str(self.home),
            ssh_folder=str(self.ssh_folder),
            hosts_file=network.hosts_file(),
            machine_id=self._id,
            model_port=self.model_port,
        )
        # With -m, Python would first import this whole package, which takes longer than the rest of the start.
        command = [*self._switch.prefix(), sys.executable, "-P", init.__file__, json.dumps(settings)]
        self._control, theirs = socket.socketpair()
        with theirs, self._log.open("a") as log:
            streams = {"stdin": theirs, "stdout": log, "stderr": log}
            self._process = subprocess.Popen(
                command, env={"PYTHONPATH": str(CHECKOUT)}, start_new_session=True, **streams
            )
        _, listeners, _, _ = socket.recv_fds(self._control, 16, 1)
        assert listeners, f"{self.name} did not start:\n{tail(self._log)}"
        os.set_inheritable(listeners[0], False)
        self._model_listener = socket.socket(fileno=listeners[0])
        threading.Thread(target=self._serve_model, args=[self._model_listener], daemon=True).start()
        self._link.plug_in(self._init_pid())
        self._control.send(b"connected")
        assert self._control.recv(16) == b"ready", f"{self.name} did not start:\n{tail(self._log)}"

    def kill(self):
        """Cut the power. Every process ends at once, no peer is told, and only the home folder is kept."""
        if not self.is_on:
            return
        self._link.unplug()
        with contextlib.suppress(OSError, IndexError):  # The machine may have failed to start.
            os.kill(self._init_pid(), signal.SIGKILL)
        self._control.close()
        self._process.wait()
        if self._model_listener:
            self._model_listener.shutdown(socket.SHUT_RDWR)
        self._process = self._control = self._model_listener = None
        with self._log.open("a") as log:
            log.write("-- The power was cut. --\n")

    def cut(self):
        """Drop all of the machine's packets in silence. It can still reach the scripted model."""
        self._link.set_cut(True)

    def heal(self):
        """Pass the machine's packets again after `cut`."""
        self._link.set_cut(False)

    def delay(self, milliseconds):
        """Add this much to each round trip over the machine's link. Zero removes the delay."""
        self._link.set_delay(milliseconds)

    def prefix(self, cwd="."):
        """Return the words that run a command on the machine, by default at the path of the caller's own folder."""
        return [sys.executable, "-IS", str(Path(__file__).with_name("enter.py")), str(self._cgroup), str(cwd)]

    def start(self, *command, cwd=None, env=None, **options):
        """Start a command as the machine's user, with the variables of a login session and those in `env`."""
        session = {"USER": init.USER, "LOGNAME": init.USER, "XDG_RUNTIME_DIR": str(init.RUNTIME)}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = [*self.prefix(self.home / (cwd or "")), *map(str, command)]
        return subprocess.Popen(words, env={**session, **self.env, **(env or {})}, **{**streams, **options})

    def run(self, *command, stdin="", check=True, timeout=150, **options):
        """Run a command as `start` does, and return its status and text. Fail if it fails, unless `check` is off."""
        with self.start(*command, stdin=subprocess.PIPE, text=True, **options) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            finally:
                process.kill()
        assert not (check and process.returncode), f"{command} on {self.name}: {process.returncode}\n{stdout}{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def systemctl(self, *arguments):
        """Run `systemctl --user` on the machine, and return its output."""
        return self.run("systemctl", "--user", *arguments).stdout

    def units(self, pattern="agent-fleet*-worker-*"):
        """Return the names of the loaded units that match a pattern, which by default matches those of workers."""
        listing = self.systemctl("list-units", "--all", "--plain", "--no-legend", pattern)
        return [line.split()[0] for line in listing.splitlines()]

    def path(self, name):
        """Return where the test finds a file of the machine. A relative name starts at the user's home folder."""
        path = self.home / name
        if path.is_relative_to(self.home):
            return self.folder / path.relative_to(self.home)
        return Path(f"/proc/{self._init_pid()}/root{path}")

    def read(self, name):
        """Return the text of a file on the machine."""
        return self.path(name).read_text()

    def write(self, name, text, *, executable=False):
        """Write text, or any other value as JSON, to a file on the machine. Return the file's path on the machine."""
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        if executable:
            path.chmod(0o755)
        return self.home / name

    def processes(self, unit="*", *, containing=""):
        """Return the processes of the user's units that match a pattern, if their command lines contain a text."""
        found = []
        for folder, _, _ in os.walk(self._cgroup / init.MANAGER_CGROUP):
            if any(Path(part).match(unit) for part in Path(folder).relative_to(self._cgroup).parts[3:]):
                found += self._processes_in(Path(folder), containing)
        return found

    def running_units(self, pattern):
        """Return the units that match a pattern and have a process. This reads cgroups, and starts no command."""
        folders = (Path(folder) for folder, _, _ in os.walk(self._cgroup / init.MANAGER_CGROUP))
        return [folder.name for folder in folders if folder.match(pattern) and cgroups.folder_is_populated(folder)]

    def cpu_seconds(self, unit):
        """Return the CPU time that a running unit has used, with that of its processes that have ended."""
        [folder] = (self._cgroup / init.MANAGER_CGROUP).rglob(unit)
        counters = dict(line.split() for line in (folder / "cpu.stat").read_text().splitlines())
        return int(counters["usage_usec"]) / 10**6

    def session_processes(self, *, containing=""):
        """Return the processes outside the user's manager: sshd, its sessions, and the commands of `start`."""
        folders = (self._cgroup / "system.slice/ssh.service", self._cgroup / "session.scope")
        return [process for folder in folders for process in self._processes_in(folder, containing)]

    def main_process(self, unit):
        """Return the main process of a unit. Its PID is the one that the test sees, so the test can signal it."""
        inner_pid = self.systemctl("show", "--value", "--property=MainPID", unit).strip()
        for process in self.processes(unit):
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                if status.partition("NSpid:")[2].split()[1] == inner_pid:
                    return process
        raise AssertionError(f"{unit} is not running on {self.name}")

    def logs(self):
        """Return the text of each log by its name: the output of systemd, sshd and units, and agent-fleet's logs."""
        files = {"systemd, sshd and units": self._log}
        for depth in range(4):
            for path in sorted(self.paths.state.glob("*/" * depth + "*.log")):
                files[f"~/{path.relative_to(self.folder)}"] = path
        texts = {}
        for name, path in files.items():
            with contextlib.suppress(OSError):  # A run's log is deleted when the run ends.
                texts[name] = path.read_text(errors="replace")
        return texts

    def _init_pid(self):
        return int((self._cgroup / "init.scope/cgroup.procs").read_text().split()[0])

    def _processes_in(self, cgroup, containing):
        found = []
        with contextlib.suppress(OSError):  # The unit may have ended.
            for pid in (cgroup / "cgroup.procs").read_text().split():
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(int(pid))
                    if containing in " ".join(process.cmdline()):
                        found.append(process)
        return found

    def _serve_model(self, listener):
        """Hand each connection from the machine's loopback to the scripted model, until the power is cut."""
        with listener, contextlib.suppress(OSError):
            while True:
                self._model.process_request(*listener.accept())
