"""Installing a copy of this checkout for a test's user."""

import shutil
import subprocess
import sys

import fleet
from tests.support.isolate import CHECKOUT
from tests.support.user import TOOLS


def uv(user, *arguments):
    command = [TOOLS / "venv/bin/uv", *arguments, "-q", "--offline", "--no-index", f"--find-links={TOOLS}/wheels"]
    subprocess.run(command, env=user.env, cwd=user.home, check=True)


def copy_of_source(user, name="source", version=None):
    copy = user.home / name
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if version:
        file = copy / "fleet/__init__.py"
        file.write_text(file.read_text().replace(fleet.__version__, version))
    return copy


def wheel(user, name="source", version=None):
    uv(user, "build", "--wheel", copy := copy_of_source(user, name, version), f"--python={sys.executable}")
    return next(copy.glob("dist/*.whl"))


def wheel_of_commit(user, commit):
    """Build a release from this repository's history. Its source stays in the folder above the wheel's."""
    (source := user.home / commit).mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x"], cwd=source, input=archive, check=True)
    uv(user, "build", "--wheel", source, f"--python={sys.executable}")
    return next(source.glob("dist/*.whl"))


def upgrade_in_place(user, requirement):
    """Replace the package in the environment that `install` made, as `pip install --upgrade` does."""
    uv(user, "pip", "install", "--reinstall-package=agent-fleet", f"--python={user.program[0].parents[1]}", requirement)


def package_folder(user):
    return next(user.program[0].parents[1].glob("lib/*/site-packages/fleet"))


def install(user, requirement):
    """Into a new environment in the old one's place, as `uv tool install --force` does."""
    venv = user.home / "installed/agent-fleet"
    shutil.rmtree(venv, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    uv(user, "pip", "install", f"--python={venv}", requirement)
    user.program = [venv / "bin/agent_fleet"]
    return venv
