"""Says where `scripts/install-tools --full` puts the real toolchains, which toolchains.txt pins."""

import sys
from pathlib import Path

from tests.support.user import HARNESS_BIN, TOOLS

FOLDERS = {
    "actionlint": TOOLS / "actionlint/bin",
    "bun": TOOLS / "bun/bin",
    "cargo": TOOLS / "rust/bin",
    "go": TOOLS / "go/bin",
    "gradle": TOOLS / "java/bin",
    "java": TOOLS / "java/bin",
    "mise": TOOLS / "mise/bin",
    "mvn": TOOLS / "java/bin",
    "pnpm": HARNESS_BIN,
    "poetry": TOOLS / "poetry/bin",
    "pre-commit": TOOLS / "pre-commit/bin",
    "uv": Path(sys.executable).parent,
    "yarn": TOOLS / "yarn/node_modules/.bin",
}
# Yarn 2 and later is another program of the same name.
YARN_BERRY = TOOLS / "yarn-berry/node_modules/.bin/yarn"
JAVA_HOME = TOOLS / "java/lib/jvm"
# Debian's Java libraries, with Maven's plugins for compiling. Serve this folder to get a Maven mirror.
MAVEN_REPOSITORY = Path("/usr/share/maven-repo")


def program(name):
    """Return the path of a toolchain's program, and fail if it is not installed."""
    path = FOLDERS[name] / name
    assert path.exists(), f"{path} is missing: run scripts/install-tools --full"
    return path


def put_on_path(user, *names):
    """Add the folders of these programs to the front of a user's PATH."""
    user.env["PATH"] = ":".join([*(str(program(name).parent) for name in names), user.env["PATH"]])
