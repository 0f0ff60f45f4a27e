"""Starts `agent_fleet` inside a worker, by path and under `python -I -S`. Its first argument is the worker socket."""

import os
import sys

# As for the shim, nothing but our own package may be imported from the folder above it.
sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
import fleet  # noqa: F401

sys.path.pop()

from fleet.cli.main import main

main(worker_socket=sys.argv.pop(1))
