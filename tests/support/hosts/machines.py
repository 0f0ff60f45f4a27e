"""A home and its hosts, with the accounts, SSH keys and harness settings that their user would have set up."""

import contextlib
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.hosts import init, network
from tests.support.hosts.machine import Machine
from tests.support.settings import KEY, harness_settings
from tests.support.steps import TINY_FILE, use_tiny
from tests.support.user import OUR_PROGRAM, TOOLS, User

HOST_HOME = Path("/home/fleet")
FIRST_MODEL_PORT = 18000
LINES_OF_EACH_LOG = 40
# Parts of the command lines of a machine's own manager, bus and sshd.
OWN_PROGRAMS = ("systemd --user", "dbus-daemon --session", "dbus-broker", "/usr/sbin/sshd -D")


class HomeUser(User):
    """The user at the home machine. Each command runs there in a process of its own, and `tiny` is the default."""

    def __init__(self, model, switch, private_folder):
        super().__init__(model)
        use_tiny(self)
        self.env["PATH"] += f":{TOOLS}/nomad/bin"
        self.machine = Machine(
            switch,
            model,
            name="home",
            number=network.HOME_NUMBER,
            private_folder=private_folder,
            folder=self.home,
            home=self.home,
            env=self.env,
            model_port=model.server_port,
        )
        self.program = [*self.machine.prefix(), OUR_PROGRAM]

    @property
    def paths(self):
        paths = super().paths
        # The test's own account has another home folder, so it would compute another name for the usual fleet.
        return paths._replace(name=self.machine.paths.name) if paths.state == self.machine.paths.state else paths

    def units(self):
        return self.machine.units(self.paths.worker_units)

    def daemon(self):
        return self.machine.main_process(f"{self.paths.name}.service")

    def leave(self):
        self.machine.kill()
        shutil.rmtree(self.home, ignore_errors=True)


class Machines:
    """A running home, to which `add_host` adds hosts. Use it in a `with` block, which ends every machine."""

    # Every instance that has not been closed, so that a failed test can show their logs.
    running = []

    def __init__(self, model):
        self.model = model
        self.hosts = []
        self._folder = Path(tempfile.mkdtemp(prefix="machines-", dir="/home"))
        self._switch = network.Switch()
        self.user = HomeUser(model, self._switch, self._folder / "home")
        self.home = self.user.machine
        self.user.write(".ssh/config", f"Host host*\n  User {init.USER}\n")
        self._public_key = make_key(self.user.home / ".ssh/id_ed25519")
        # A test may change the user's variables, which must not change those of a host that is added later.
        self._first_env = dict(self.user.env)
        self.home.boot()
        self.running.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __iter__(self):
        return iter([self.home, *self.hosts])

    def add_host(self, *, home=HOST_HOME):
        """Start the next host, whose user has this home folder under /home. agent-fleet is not installed on it."""
        number = len(self.hosts) + 1
        name, model_port = f"host{number}", FIRST_MODEL_PORT + number
        url, key = f"http://127.0.0.1:{model_port}", self.key_of(name)
        own_values = {self.model.url: url, KEY: key}
        env = {variable: own_values.get(value, value) for variable, value in self._first_env.items()}
        env |= {"HOME": str(home), "PATH": f"{home}/.local/bin:{env['PATH']}"}
        host = Machine(
            self._switch,
            self.model,
            name=name,
            number=number,
            private_folder=self._folder / name,
            folder=self._folder / name / "home",
            home=Path(home),
            env=env,
            model_port=model_port,
        )
        exports = [f"export {variable}={shlex.quote(value)}\n" for variable, value in env.items() if variable != "HOME"]
        host.write(".profile", "".join(exports))
        for file, settings in harness_settings(url).items():
            host.write(file, settings.replace(KEY, key) if isinstance(settings, str) else settings)
        host.write(TINY_FILE, (Path(__file__).parents[1] / "tiny.yaml").read_text())
        host.write(".ssh/authorized_keys", self._public_key)
        with (self.user.home / ".ssh/known_hosts").open("a") as known_hosts:
            known_hosts.write(f"{name},{host.address} {make_key(host.ssh_folder / 'host_key')}")
        self.hosts.append(host)
        host.boot()
        return host

    def fleet_processes(self):
        """Return the machine and the command line of every process that a fresh machine does not have."""
        lines = []
        for machine in self:
            for process in (*machine.processes(), *machine.session_processes()):
                with contextlib.suppress(psutil.Error):
                    line = " ".join(process.cmdline())
                    if line and not any(text in line for text in OWN_PROGRAMS):
                        lines.append(f"{machine.name}: {line}")
        return lines

    def named(self, name):
        """Return the machine with this name."""
        return next(machine for machine in self if machine.name == name)

    @staticmethod
    def key_of(name):
        """Return the dummy API key of the machine with this name. No machine's key is a part of another's."""
        return KEY if name == "home" else f"dummy-{name}-key-5e2a"

    def caller(self, request):
        """Return the machine from which the scripted model got a request. Each machine calls a port of its own."""
        port = int(request.headers["host"].rpartition(":")[2])
        return next(machine for machine in self if machine.model_port == port)

    def report(self):
        """Return the end of every log of every machine, to show after a failure."""
        parts = []
        for machine in self:
            for name, text in machine.logs().items():
                if text.strip():
                    parts += [f"==== {machine.name}: {name}", *text.splitlines()[-LINES_OF_EACH_LOG:]]
        return "\n".join(parts)

    def tracebacks(self):
        """Return the first Python traceback in each log of each machine."""
        return [
            f"{machine.name}: {name}:\n{text[text.index('Traceback') :][:3000]}"
            for machine in self
            for name, text in machine.logs().items()
            if "Traceback" in text
        ]

    def close(self):
        """Cut the power of every machine, and delete its files."""
        self.running.remove(self)
        self.user.leave()
        for host in self.hosts:
            host.kill()
        self._switch.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def make_key(path):
    """Make an SSH key without a passphrase, and return the line of its public key."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()
