"""Stands in for `typing` in the modules that every command line imports, because `typing` is slow to import.

A type checker sees the real names. A module that uses these stand-ins needs `from __future__ import annotations`.
"""

from __future__ import annotations

import collections

__all__ = ["TYPE_CHECKING", "Any", "NamedTuple", "NoReturn"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NamedTuple, NoReturn
else:
    Any = NoReturn = object

    class _NamedTupleType(type):
        """Turns a class statement into a named tuple, with the statement's fields, defaults and methods."""

        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = list(body["__annotations__"])
            defaults = [body[field] for field in fields if field in body]
            made = collections.namedtuple(name, fields, defaults=defaults, module=body["__module__"])
            for key, value in body.items():
                if key not in fields:
                    setattr(made, key, value)
            return made

    class NamedTuple(metaclass=_NamedTupleType):
        """Serves as the base of a named tuple that is written as a class."""
