"""Starts the snapshot program. It is run by path, under `python -I -S`, with a JSON request as its argument.

It writes a report on a workspace, unless a second argument selects another job: `replace`, `uncommitted` or
`copy-objects`.
"""

import json
import os
import sys

# The folder above the package may be the worker's own workspace, so nothing else may be imported from it.
sys.path.append(os.path.normpath(os.path.join(os.path.abspath(__file__), "../../../..")))
import fleet  # noqa: F401

sys.path.pop()

request, folder = json.loads(sys.argv[1]), os.environ["AGENT_FLEET_ARTIFACTS"]
if sys.argv[2:] == ["replace"]:
    from fleet.shim.snapshot.replace import ReplaceRequest, replace_work

    replace_work(ReplaceRequest(**request), folder)
elif sys.argv[2:] == ["uncommitted"]:
    from fleet.shim.snapshot.uncommitted import write_diff

    write_diff(request, folder)
elif sys.argv[2:] == ["copy-objects"]:
    from fleet.shim.snapshot.borrowed import copy_unpinned_objects

    copy_unpinned_objects(request["bases"])
else:
    from fleet.shim.snapshot.report import SnapshotRequest, write_report

    write_report(SnapshotRequest(**request), folder)
