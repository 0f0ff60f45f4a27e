"""Have a read-only worker review the last commit, and exit with status 1 if it finds a fault."""

import sys

from pydantic import BaseModel

from fleet import Fleet


class Fault(BaseModel):
    file: str
    problem: str


class Review(BaseModel):
    faults: list[Fault]


with Fleet() as fleet:
    result = fleet.run("Review the last commit.", permission_profile="review-readonly", output_schema=Review)

for fault in result.output.faults:
    print(f"{fault.file}: {fault.problem}")
sys.exit(bool(result.output.faults))
