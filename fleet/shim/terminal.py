"""Runs a program on a terminal of the sandbox's own: `terminal.py SOCKET PROGRAM ARGUMENT...`.

The caller at the socket gets that terminal's other end, and then the exit status. Its own never enters the sandbox.
"""

import contextlib
import os
import signal
import socket
import sys
import threading


def main(path: str, *argv: str) -> None:
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(path)
        try:
            theirs, ours = os.openpty()
        except OSError as error:
            return caller.sendall(f"this sandbox has no terminals ({error})".encode())
        socket.send_fds(caller, [b"\0"], [theirs])
        os.close(theirs)
        caller.recv(1)  # It has set the size.
        if (pid := os.fork()) == 0:
            os.login_tty(ours)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            try:
                os.execvp(argv[0], argv)
            except OSError as error:
                print(f"cannot run {argv[0]}: {error.strerror}", flush=True)
                os._exit(127)
        os.close(ours)

        def end_with_the_caller() -> None:
            with contextlib.suppress(OSError):
                caller.recv(1)
            threading.Event().wait(2)  # The terminal has hung up, which ends most programs.
            os.killpg(pid, signal.SIGKILL)

        threading.Thread(target=end_with_the_caller, daemon=True).start()
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with contextlib.suppress(OSError):
            caller.sendall(b"%d" % (status if status >= 0 else 128 - status))
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
