"""Build a change in a private workspace, show each tool call, and merge the change if a check passes.

python build_and_land.py "add pagination to /users" "make test"
"""

import sys

from fleet import Fleet, FleetError
from fleet.library.events import Question, Text, ToolCall

task, check = sys.argv[1:]

with Fleet() as fleet, fleet.spawn(task, worktree=True) as worker:
    for event in worker.events():
        match event:
            case ToolCall():
                print(f"[{event.label}] {event.text}")
            case Text():
                print(event.text)
            case Question():
                worker.send(input(f"{event.text}\n> "))
    print(worker.diff(stat=True).diff)
    try:
        print(worker.land(mode="direct", check=check).landing.summary)
    except FleetError as error:
        sys.exit(f"{error.message}\n{error.hint}")
