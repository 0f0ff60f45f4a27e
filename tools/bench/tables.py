"""Formats the benchmark's tables as Markdown, and puts them into the manual."""

import re
from typing import NamedTuple

from tests.support.isolate import CHECKOUT

PAGE = CHECKOUT / "docs/performance.md"


class Table(NamedTuple):
    """Holds one table. A cell that is True or False says whether its row's target holds, and None is empty."""

    # The manual marks the table's place with this name.
    name: str
    columns: list
    rows: list

    def missed(self):
        """Return the rows whose target does not hold."""
        return [row for row in self.rows if row[-1] is False]

    def markdown(self):
        """Return the table with the comment that marks it."""
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        assert all(len(line) == len(self.columns) for line in lines), self
        return "\n".join([_marker(self.name), "", *(f"| {' | '.join(map(_text, line))} |" for line in lines)]) + "\n"


def comparison(name, beside, rows):
    """Return a table of rows that have no harness and no peer, whose empty cells for those are left out."""
    kept = [(measure, bare, own, target, holds) for measure, _, bare, own, _, target, holds in rows]
    return Table(name, ["Measure", beside, "agent-fleet", "Target", "Holds"], kept)


def with_table(page, table):
    """Return a page's text with this table in place of the table that has its name."""
    pattern = re.escape(_marker(table.name)) + r"\n(?:\n(?:\|.*\n)+)?"
    text, count = re.subn(pattern, lambda _: table.markdown(), page)
    assert count == 1, f"the page must have the line {_marker(table.name)} once"
    return text


def _marker(name):
    return f"<!-- bench: {name} -->"


def _text(cell):
    if cell is None or isinstance(cell, bool):
        return {True: "yes", False: "**no**", None: ""}[cell]
    return str(cell)
