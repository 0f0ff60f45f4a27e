"""Marks for the cases of a parametrized test."""

import pytest


def only_in_full(*cases):
    """Return these cases, marked to run only under --full. A tuple holds the values of several parameters."""
    return [pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.full) for case in cases]
