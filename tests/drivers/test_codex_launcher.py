"""A Codex worker starts the native program that npm's launcher would start, and otherwise the command as it is."""

import json
import os

import pytest

from fleet.drivers.codex.native_program import behind_launcher
from tests.support.user import HARNESS_BIN

PLATFORM = {"x86_64": "x64", "aarch64": "arm64"}[os.uname().machine]


def install(root, *, nested=False, **layout):
    """Make the files of an npm installation, and return its command and its native program."""
    package = root / "node_modules/@openai/codex"
    platform = (package / "node_modules/@openai" if nested else package.parent) / f"codex-linux-{PLATFORM}"
    vendor = platform / f"vendor/{os.uname().machine}-unknown-linux-musl"
    for program in (package / "bin/codex.js", vendor / "bin/codex"):
        program.parent.mkdir(parents=True)
        program.touch(0o755)
    (package / "package.json").write_text('{"version": "1.0"}')
    described = {"layoutVersion": 1, "version": "1.0", "entrypoint": "bin/codex", **layout}
    (vendor / "codex-package.json").write_text(json.dumps(described))
    (root / "codex").symlink_to(package / "bin/codex.js")
    return root / "codex", vendor / "bin/codex"


def test_the_installed_codex_has_a_layout_that_we_know():
    with behind_launcher(HARNESS_BIN / "codex").open("rb") as program:
        assert program.read(4) == b"\x7fELF"


@pytest.mark.parametrize("nested", [False, True])
def test_a_local_and_a_global_installation(tmp_path, nested):
    command, program = install(tmp_path, nested=nested)
    assert behind_launcher(command) == program
    assert behind_launcher(program) is None


@pytest.mark.parametrize(
    "layout", [{"layoutVersion": 2}, {"version": "0.9"}, {"entrypoint": "gone"}, {"entrypoint": 1}]
)
def test_anything_unexpected_is_left_to_the_launcher(tmp_path, layout):
    assert behind_launcher(install(tmp_path, **layout)[0]) is None
