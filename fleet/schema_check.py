"""Validates a value against a JSON Schema, as `python -m fleet.schema_check`.

It reads an object with `schema`, and with a `value` to validate or `references` to look up, on standard input. It
prints a list of problems as JSON. It is a process of its own so that the daemon can end it: a schema's pattern can take
for ever on the wrong text.
"""

import itertools
import json
import sys
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_MOST_PROBLEMS, _PROBLEM_CHARS = 10, 300


def problems_of(given: dict[str, Any]) -> list[str]:
    """Return what is wrong with the value or, if there is no value, with the schema."""
    schema = given["schema"]
    kind = validators.validator_for(schema, default=Draft202012Validator)
    try:
        kind.check_schema(schema)
        resolver = Registry().resolver_with_root(Resource.from_contents(schema, default_specification=DRAFT202012))
        for reference in given.get("references", []):
            resolver.lookup(reference)
        # With a registry of its own, the validator never fetches a `$ref` from the network or from a file.
        errors = kind(schema, registry=Registry()).iter_errors(given["value"]) if "value" in given else []
        return [
            f"{each.json_path}: {each.message}"[:_PROBLEM_CHARS] for each in itertools.islice(errors, _MOST_PROBLEMS)
        ]
    except SchemaError as error:
        return [f"{error.json_path}: {error.message}"[:_PROBLEM_CHARS]]


if __name__ == "__main__":
    try:
        json.dump(problems_of(json.load(sys.stdin)), sys.stdout)
    except Unresolvable as error:
        sys.exit(f"the schema has no part {error.ref}")
