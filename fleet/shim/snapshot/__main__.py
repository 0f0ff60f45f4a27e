"""Starts the snapshot program. It is run by path, under `python -I -S`, with a JSON request as its argument."""

import json
import os
import sys

# The folder above the package may be the worker's own workspace, so nothing else may be imported from it.
sys.path.append(os.path.normpath(os.path.join(os.path.abspath(__file__), "../../../..")))
import fleet  # noqa: F401

sys.path.pop()

from fleet.shim.snapshot.report import SnapshotRequest, write_report

write_report(SnapshotRequest(**json.loads(sys.argv[1])), os.environ["AGENT_FLEET_ARTIFACTS"])
