"""Runs a command on a test machine, as that machine's user.

python -IS enter.py CGROUP FOLDER COMMAND [ARG...]

CGROUP is the machine's cgroup folder, and FOLDER is the command's working folder on the machine. Unlike nsenter, this
program passes signals on to the command, so a test can interrupt or kill it as it would any child process.
"""

import ctypes
import os
import signal
import sys

# The user namespace comes first, because it grants the right to enter the others.
NAMESPACES = ("user", "pid", "net", "uts", "ipc", "cgroup", "mnt")
FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
PR_SET_PDEATHSIG, SI_USER = 1, 0
MACHINE_IS_OFF = 255

libc = ctypes.CDLL(None, use_errno=True)


def enter(cgroup):
    """Join the cgroup and the namespaces of the machine's first process."""
    with open(f"{cgroup}/init.scope/cgroup.procs") as file:
        init = file.readline().strip()
    handles = [os.open(f"/proc/{init}/ns/{kind}", os.O_RDONLY) for kind in NAMESPACES]
    with open(f"{cgroup}/session.scope/cgroup.procs", "w") as file:
        file.write("0")
    for handle in handles:
        if libc.setns(handle, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def become(command, folder):
    """Replace this process with the command, which is killed if its parent dies."""
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        os.chdir(folder)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]} in {folder}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


def wait_for(child):
    """Forward signals to the child until it ends, and return its exit code, which is negative after a signal."""
    while True:
        received = signal.sigwaitinfo({*FORWARDED, signal.SIGCHLD})
        if received.si_signo == signal.SIGCHLD:
            pid, status = os.waitpid(child, os.WNOHANG)
            if pid:
                return os.waitstatus_to_exitcode(status)
        elif received.si_code == SI_USER:  # A terminal sends its signals to the child too.
            os.kill(child, received.si_signo)


def main(cgroup, folder, *command):
    folder = os.path.abspath(folder)
    try:
        enter(cgroup)
    except OSError as error:
        print(f"cannot enter the test machine, which may be off: {error}", file=sys.stderr)
        return MACHINE_IS_OFF
    signal.pthread_sigmask(signal.SIG_BLOCK, {*FORWARDED, signal.SIGCHLD})
    child = os.fork()
    if child == 0:
        become(command, folder)
    code = wait_for(child)
    if code < 0:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.kill(os.getpid(), -code)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
