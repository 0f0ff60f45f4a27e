"""Recognises a secret in a text by its fingerprint, so that a shim can find a key that it has never been given.

A fingerprint has the secret's first three bytes, its length, a salt and a hash, separated by colons.
"""

from __future__ import annotations

import os
from _blake2 import blake2b  # `hashlib` would load OpenSSL into every shim.
from collections.abc import Iterable, Iterator

# This is enough to find the few places in a text that are worth hashing.
_PREFIX_BYTES = 3


def fingerprint_of(secret: str) -> str:
    """Return a fingerprint of a secret, with a new salt."""
    data, salt = _as_bytes(secret), os.urandom(16)
    return f"{data[:_PREFIX_BYTES].hex()}:{len(data)}:{salt.hex()}:{blake2b(data, salt=salt).hexdigest()}"


def find_secrets(content: str | bytes, fingerprints: Iterable[str]) -> Iterator[str]:
    """Yield each secret that has one of these fingerprints and occurs in the content."""
    data = _as_bytes(content) if isinstance(content, str) else content
    for fingerprint in fingerprints:
        prefix, length, salt, digest = fingerprint.split(":")
        start = -1
        while (start := data.find(bytes.fromhex(prefix), start + 1)) >= 0:
            candidate = data[start : start + int(length)]
            if blake2b(candidate, salt=bytes.fromhex(salt)).hexdigest() == digest:
                yield candidate.decode(errors="surrogatepass")
                break


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
