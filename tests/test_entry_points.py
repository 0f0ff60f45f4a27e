import importlib.util
import os

import pytest

from fleet.entry_points import Script, UnitModule, script_command


@pytest.mark.parametrize("script", Script)
def test_each_script_exists(script):
    assert os.path.isfile(script_command(script)[-1])


@pytest.mark.parametrize("module", UnitModule)
def test_each_module_that_a_unit_runs_exists(module):
    found = importlib.util.find_spec(module)
    assert found
    if found.submodule_search_locations:
        assert importlib.util.find_spec(f"{module}.__main__")
