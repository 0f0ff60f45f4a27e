"""The benchmark's tables replace their own places in the manual, and nothing else."""

import pytest

from tools.bench.tables import Table, with_table


def test_a_table_fills_its_place_and_then_replaces_itself():
    page = "Before.\n\n<!-- bench: one -->\n\nBetween.\n\n| Another | table |\n"
    first = with_table(page, Table("one", ["Name", "Holds"], [["a", True], ["b", None]]))
    missed = Table("one", ["Name", "Holds"], [[r"c\1", False]])
    expected = page.replace("-->\n", "-->\n\n| Name | Holds |\n| --- | --- |\n| c\\1 | **no** |\n")
    assert "| a | yes |\n| b |  |\n\nBetween." in first
    assert with_table(first, missed) == expected and missed.missed() == missed.rows
    with pytest.raises(AssertionError, match="bench: other"):
        with_table(page, missed._replace(name="other"))
