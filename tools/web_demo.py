"""Leave a scripted fleet running, with its web interface, until Ctrl-C.

The fleet runs cut off from this machine's network. This process carries the browser's connections in to it, through a
Unix socket.
"""

import argparse
import asyncio
import contextlib
import functools
import os
import signal
import socket
import sys

from tests.support.isolate import CHECKOUT, MARKER
from tests.support.user import User
from tests.support.web import WebServer
from tools.web_scene import SceneModel, start_fleet


async def copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(2**16):
            writer.write(chunk)
            await writer.drain()


async def relay(connect, reader, writer):
    """Join an accepted connection to a new one that `connect` opens."""
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
        far_reader, far_writer = await connect()
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


def socket_path(port):
    return f".tools/demo-{port}.sock"  # It is relative, since the path of a Unix socket must be short.


async def outside(port):
    """Listen on this machine's loopback, and run the demo in its own namespaces. Return the demo's exit status."""
    listener = socket.create_server(("127.0.0.1", port))
    port = listener.getsockname()[1]
    await asyncio.start_server(
        functools.partial(relay, lambda: asyncio.open_unix_connection(socket_path(port))), sock=listener
    )
    command = ["-m", "tests.support.isolate", "python", "-m", "tools.web_demo", f"--port={port}"]
    demo = await asyncio.create_subprocess_exec(sys.executable, *command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The demo gets Ctrl-C too, and tidies up.
    return await demo.wait()


async def serve_inside(port):
    connect = functools.partial(asyncio.open_connection, "127.0.0.1", port)
    await asyncio.start_unix_server(functools.partial(relay, connect), socket_path(port))
    await asyncio.Future()


def inside(port):
    user = User(SceneModel())
    print("Starting six workers on real harnesses, with a scripted model. This takes about half a minute.", flush=True)
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        stack.callback(user.leave)
        start_fleet(user)
        server = WebServer(user, f"--port={port}", "--allow-grants")
        stack.callback(server.stop)
        stack.callback((CHECKOUT / socket_path(port)).unlink, missing_ok=True)
        print(
            f"\nOpen this link within 10 minutes, and press Ctrl-C here when you are done:\n{server.login_url}",
            flush=True,
        )
        asyncio.run(serve_inside(port))


def main():
    parser = argparse.ArgumentParser(prog="scripts/demo --web", description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    port = parser.parse_args().port
    os.chdir(CHECKOUT)
    sys.exit(inside(port) if os.environ.get(MARKER) else asyncio.run(outside(port)))


if __name__ == "__main__":
    main()
