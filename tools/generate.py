"""Writes every file that is generated from the code."""

import subprocess
import sys

from tests.support.isolate import CHECKOUT

if __name__ == "__main__":
    # The references are made from the manifest, so they need a process that starts after it is written.
    for module in ("tools.manifest", "tools.reference", "tools.library"):
        subprocess.run([sys.executable, "-m", module], cwd=CHECKOUT, check=True)
