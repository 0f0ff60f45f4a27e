"""Telling a credential from a setting."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

SHORTEST = 8
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|credential|auth(?!or_)|cookie|(_|\b)(pat|pass|access|refresh)\b", re.I
)
_ASSIGNMENT = re.compile(r"""([\w.-]+)["']?[ \t]*[:=][ \t]*["']?(?:Bearer |Basic )?([^\s"',{}\[\]]+)""")
_URL_LOGIN = re.compile(r"""(?<=://)([^\s/@"']+)@""")
# As npm, Yarn, Bun, pip, Cargo and netrc write one. A value that only names a variable is none.
_CREDENTIAL = re.compile(
    r"""(?<![a-z])(_auth(token)?|_?password|(npmauth)?token|npmauthident|key)"""
    r"""["']?([ \t]*[:=]|[ \t])[ \t]*["']?(?!\$)[^\s"'=:]""",
    re.I,
)


def in_variables(env: Mapping[str, str], *, of_any_name: Iterable[str] = ()) -> set[str]:
    found = {value for name, value in env.items() if _SECRET_NAME.search(name)}
    found |= {env[name] for name in of_any_name if re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{12,}", env[name])}
    return _worth_hiding(found) | _in_urls("\n".join(env.values()))


def in_settings(text: str) -> set[str]:
    """In JSON, TOML, YAML or a file of variables."""
    found = {value for name, value in _ASSIGNMENT.findall(text) if _SECRET_NAME.search(name)}
    return _worth_hiding(value for value in found if not re.fullmatch(r"[A-Z_]+|[a-z_-]+", value)) | _in_urls(text)


def without_credentials(text: str) -> str:
    """A package manager's settings, or a netrc, with the rest of it as it was."""
    lines = _URL_LOGIN.sub(lambda login: login[0] if "$" in login[0] else "", text).splitlines(keepends=True)
    return "".join(line for line in lines if not _CREDENTIAL.search(line))


def _in_urls(text: str) -> set[str]:
    return _worth_hiding(login.rpartition(":")[2] for login in _URL_LOGIN.findall(text))


def _worth_hiding(values: Iterable[str]) -> set[str]:
    """Hiding a short word, such as the password `postgres`, would garble every reply that uses it."""
    return {
        value
        for value in values
        if len(value) >= (SHORTEST if re.search(r"\d", value) else 12)
        and not value.isdigit()
        and not re.match(r"[~$!]|\w+://|/[\w.-]+/[\w./ -]*$", value)
    }
