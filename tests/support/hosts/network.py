"""The private network of the test machines: one switch, and a link from the switch to each machine."""

import shutil
import subprocess
import sys
from pathlib import Path

IP = shutil.which("ip", path="/usr/sbin:/usr/bin:/sbin:/bin") or "ip"
HOME_NUMBER = 254


def address_of(number):
    """Return the IP address of the machine with this number."""
    return f"10.77.0.{number}"


def hosts_file():
    """Return the text of /etc/hosts, which names the home and every possible host."""
    hosts = "".join(f"{address_of(number)} host{number}\n" for number in range(1, HOME_NUMBER))
    return f"127.0.0.1 localhost\n{address_of(HOME_NUMBER)} home\n{hosts}"


class Switch:
    """A bridge in a network namespace of its own. Its user namespace is the parent of each machine's."""

    def __init__(self):
        command = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", "echo ready; exec cat"]
        self._holder = start_helper(command)
        self.ip("link add switch up type bridge")

    def prefix(self, network_of=None):
        """Return the words that run a command as root of the switch, in its network or in that of another process."""
        network = f"/proc/{network_of or self._holder.pid}/ns/net"
        return ["nsenter", f"--target={self._holder.pid}", "--user", "--preserve-credentials", f"--net={network}"]

    def ip(self, *commands, network_of=None):
        """Run these commands of the `ip` program."""
        command = [*self.prefix(network_of), IP, "-batch", "-"]
        done = subprocess.run(command, input="\n".join(commands), capture_output=True, text=True)
        assert done.returncode == 0, f"{commands}: {done.stderr}"

    def close(self):
        self._holder.communicate()


class Link:
    """The link between one machine and the switch. It stays cut or delayed across a restart of the machine."""

    def __init__(self, switch, number):
        self._switch, self._number = switch, number
        self._device = f"link{number}"
        self._relay = None
        self._is_plugged_in = False
        self.is_cut = False
        self.milliseconds = 0

    def plug_in(self, init_pid):
        """Give a machine that is starting its network device and its address."""
        # A fixed hardware address keeps the other machines' ARP caches right after a restart.
        peer = f"peer name eth0 address 02:00:00:00:00:{self._number:02x} netns {init_pid}"
        self._switch.ip(f"link add {self._device} up type veth {peer}")
        address = f"address add {address_of(self._number)}/24 dev eth0"
        self._switch.ip("link set lo up", address, "link set eth0 up", network_of=init_pid)
        self._is_plugged_in = True
        self.set_delay(self.milliseconds)

    def unplug(self):
        """Remove the link, so that the machine's kernel cannot tell anyone that its connections have closed."""
        if self._is_plugged_in:
            self._is_plugged_in = False
            self._stop_relay()
            self._switch.ip(f"link delete {self._device}")

    def set_cut(self, is_cut):
        """Drop every frame in silence, or pass frames again. The machine's own device stays up."""
        self.is_cut = is_cut
        if self._is_plugged_in:
            port = f"port{self._number}" if self._relay else self._device
            self._switch.ip(f"link set {port} {'nomaster' if is_cut else 'master switch'}")

    def set_delay(self, milliseconds):
        """Add this much to each round trip, by putting a relay between the link and the switch."""
        self.milliseconds = milliseconds
        if not self._is_plugged_in:
            return
        self._stop_relay()
        if milliseconds:
            relay, port = f"relay{self._number}", f"port{self._number}"
            pair = f"link add {relay} up type veth peer name {port}"
            self._switch.ip(pair, f"link set {port} up", f"link set {self._device} nomaster")
            program = [sys.executable, "-IS", str(Path(__file__).with_name("delay.py"))]
            self._relay = start_helper(
                [*self._switch.prefix(), *program, self._device, relay, str(milliseconds / 2000)]
            )
        self.set_cut(self.is_cut)

    def _stop_relay(self):
        if self._relay:
            self._relay.communicate()
            self._relay = None
            self._switch.ip(f"link delete relay{self._number}")


def start_helper(command):
    """Start a program that prints a line when it is ready and ends with its input, and wait for that line."""
    helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    assert helper.stdout.readline(), f"{command} did not start"
    return helper
