"""Gives a sandbox the certificate authorities that the user's git trusts.

The sandbox gets copies of the certificates, and not the user's files. Such a file may also hold a private key, may lie
in a folder that is always hidden, or may have been named by a worker.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from fleet.paths import read_small_file

# Every sandbox shows these folders, so certificates in them need no copy.
_SYSTEM_FOLDERS = (Path("/etc"), Path("/usr"), Path("/nix/store"))
_CERTIFICATE = re.compile(r"-----BEGIN ((?:TRUSTED |X509 )?CERTIFICATE)-----[\w\s+/=]+-----END \1-----")


class Certificates:
    """Makes the copies of trusted certificates that one sandbox needs."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._copies: dict[Path, str] = {}
        # The text of each copy, by its path in the worker's home.
        self.files: dict[str, str] = {}
        self.warnings: list[str] = []

    def path_in_sandbox(self, path: Path) -> str:
        """Return the path at which a worker finds the certificates of this file or folder."""
        target = Path(os.path.realpath(path))
        if target not in self._copies:
            self._copies[target] = str(target) if _is_in_every_sandbox(target) else self._copy(target)
        return self._copies[target]

    def _copy(self, path: Path) -> str:
        name = f".git-authorities/{len(self._copies)}"
        copies = {name: _certificates_in(path)}
        with contextlib.suppress(OSError):
            # OpenSSL finds a certificate in a folder by its file's name, so each name is kept.
            copies = {f"{name}/{file.name}": _certificates_in(file) for file in path.iterdir()}
        if not any(copies.values()):
            self.warnings.append(f"your git takes its certificate authorities from {path}, but none can be read there")
            return str(path)
        self.files |= {each: text for each, text in copies.items() if text}
        return str(self._home / name)


def holds_only_certificates(path: Path) -> bool:
    """Say whether a file is a bundle of certificates without a key, which a sandbox can show as it is."""
    text = read_small_file(path)
    return bool(_CERTIFICATE.search(text)) and "PRIVATE KEY" not in text


def _certificates_in(path: Path) -> str:
    return "".join(f"{found[0]}\n" for found in _CERTIFICATE.finditer(read_small_file(path)))


def _is_in_every_sandbox(path: Path) -> bool:
    try:
        targets = [path, *(Path(os.path.realpath(each)) for each in (path.iterdir() if path.is_dir() else ()))]
    except OSError:
        return False
    return all(any(map(target.is_relative_to, _SYSTEM_FOLDERS)) for target in targets)
