"""Starts the shim. It is run by its path, under `python -I -S`, with the worker socket as its argument."""

import os
import sys

# The folder above the package may be the worker's own workspace, so nothing else may be imported from it.
sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
import fleet  # noqa: F401

sys.path.pop()

from fleet.shim.shim import Shim

Shim(sys.argv[1]).run()
