"""Runs a program on a terminal of the sandbox's own, as `terminal.py SOCKET PROGRAM ARGUMENT...`.

The caller at the socket gets the other end of that terminal, and later the exit status. The caller's own terminal never
enters the sandbox.
"""

import contextlib
import os
import signal
import socket
import sys
import threading


def main(socket_path: str, *argv: str) -> None:
    """Run the program, and kill it if the caller goes away."""
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(socket_path)
        try:
            caller_end, program_end = os.openpty()
        except OSError as error:
            caller.sendall(f"this sandbox has no terminals ({error})".encode())
            return
        socket.send_fds(caller, [b"\0"], [caller_end])
        os.close(caller_end)
        caller.recv(1)  # The caller sends a byte once it has set the terminal's size.
        pid = os.fork()
        if pid == 0:
            os.login_tty(program_end)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            try:
                os.execvp(argv[0], argv)
            except OSError as error:
                print(f"cannot run {argv[0]}: {error.strerror}", flush=True)
                os._exit(127)
        os.close(program_end)

        def end_with_the_caller() -> None:
            with contextlib.suppress(OSError):
                caller.recv(1)
            threading.Event().wait(2)  # The terminal has hung up, which ends most programs.
            os.killpg(pid, signal.SIGKILL)

        threading.Thread(target=end_with_the_caller, daemon=True).start()
        _, wait_status = os.waitpid(pid, 0)
        status = os.waitstatus_to_exitcode(wait_status)
        with contextlib.suppress(OSError):
            caller.sendall(b"%d" % (status if status >= 0 else 128 - status))


if __name__ == "__main__":
    main(*sys.argv[1:])
