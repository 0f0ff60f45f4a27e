import importlib.util
import os
import subprocess
import sys

import pytest

from fleet.entry_points import Script, UnitModule, script_command
from tests.support.isolate import CHECKOUT


@pytest.mark.parametrize("script", Script)
def test_each_script_exists(script):
    assert os.path.isfile(script_command(script)[-1])


@pytest.mark.parametrize("module", UnitModule)
def test_each_module_that_a_unit_runs_exists(module):
    found = importlib.util.find_spec(module)
    assert found
    if found.submodule_search_locations:
        assert importlib.util.find_spec(f"{module}.__main__")


def test_a_script_s_command_outlives_the_link_that_python_was_started_through(tmp_path):
    link = tmp_path / "python"
    link.symlink_to(os.path.realpath(sys.executable))
    program = (
        "import os, sys; from fleet.entry_points import Script, script_command; os.unlink(sys.executable); "
        "print(script_command(Script.SNAPSHOT)[0])"
    )
    printed = subprocess.check_output([link, "-c", program], cwd=CHECKOUT, text=True)
    assert printed.strip() == os.path.realpath(sys.executable)
