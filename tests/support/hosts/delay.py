"""Copies Ethernet frames between two network devices, and holds each frame back for a time.

python -IS delay.py DEVICE DEVICE SECONDS

This does the work of netem, which some kernels lack. It prints a line when it is ready, and ends with its input.
"""

import collections
import contextlib
import select
import socket
import sys
import time

SOL_PACKET, PACKET_VNET_HDR, ETH_P_ALL = 263, 15, 3
LARGEST_FRAME = 2**17


def open_device(name):
    """Return a socket that receives every frame of a device."""
    device = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    # A virtual device leaves checksums and segmentation undone, and this header passes that work on with the frame.
    device.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    device.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
    device.bind((name, ETH_P_ALL))
    return device


def main(first_name, second_name, seconds):
    first, second = open_device(first_name), open_device(second_name)
    other_end = {first: second, second: first}
    held = collections.deque()
    print("ready", flush=True)
    while True:
        timeout = max(0, held[0][0] - time.monotonic()) if held else None
        readable, _, _ = select.select([first, second, sys.stdin], [], [], timeout)
        if sys.stdin in readable:
            return
        with contextlib.suppress(OSError):  # A real link drops frames too.
            for device in readable:
                held.append((time.monotonic() + float(seconds), other_end[device], device.recv(LARGEST_FRAME)))
            while held and held[0][0] <= time.monotonic():
                _, device, frame = held.popleft()
                device.send(frame)


if __name__ == "__main__":
    main(*sys.argv[1:])
