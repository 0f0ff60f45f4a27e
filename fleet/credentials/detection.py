"""Tells secrets from ordinary settings, in variables and in files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

MIN_SECRET_LENGTH = 8
# A value without a digit is more likely to be an ordinary word, so it must be longer to count.
_MIN_LENGTH_WITHOUT_DIGIT = 12
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|credential|auth(?!or_)|cookie|(_|\b)(pat|pass|access|refresh)\b", re.I
)
_ASSIGNMENT = re.compile(r"""([\w.-]+)["']?[ \t]*[:=][ \t]*["']?(?:Bearer |Basic )?([^\s"',{}\[\]]+)""")
_URL_LOGIN = re.compile(r"""(?<=://)([^\s/@"']+)@""")
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{12,}")
_IDENTIFIER = re.compile(r"[A-Z_]+|[a-z_-]+")
# A path, a URL, a variable or a command only says where a secret is.
_REFERENCE = re.compile(r"[~$!]|\w+://|/[\w.-]+/[\w./ -]*$")
# This matches a credential as npm, Yarn, Bun, pip, Cargo and netrc write it, unless its value only names a variable.
_CREDENTIAL = re.compile(
    r"""(?<![a-z])(_auth(token)?|_?password|(npmauth)?token|npmauthident|key)"""
    r"""["']?([ \t]*[:=]|[ \t])[ \t]*["']?(?!\$)[^\s"'=:]""",
    re.I,
)


def secrets_in_variables(env: Mapping[str, str], *, of_any_name: Iterable[str] = ()) -> set[str]:
    """Return the values of the variables whose names suggest a secret, and the passwords in any URLs.

    A variable in `of_any_name` also counts if its value looks random.
    """
    found = {value for name, value in env.items() if _SECRET_NAME.search(name)}
    found |= {env[name] for name in of_any_name if _LOOKS_RANDOM.fullmatch(env[name])}
    return set(filter(_is_worth_hiding, found)) | _passwords_in_urls("\n".join(env.values()))


def secrets_in_settings(text: str) -> set[str]:
    """Return the secrets in the text of a JSON, TOML or YAML file, or of a file of variables."""
    values = {value for name, value in _ASSIGNMENT.findall(text) if _SECRET_NAME.search(name)}
    found = {value for value in values if _is_worth_hiding(value) and not _IDENTIFIER.fullmatch(value)}
    return found | _passwords_in_urls(text)


def without_credentials(text: str) -> str:
    """Remove the credentials from a package manager's settings or a netrc, and leave the rest as it is."""
    # A login that names a variable holds no secret itself.
    without_logins = _URL_LOGIN.sub(lambda login: login[0] if "$" in login[0] else "", text)
    return "".join(line for line in without_logins.splitlines(keepends=True) if not _CREDENTIAL.search(line))


def _passwords_in_urls(text: str) -> set[str]:
    passwords = (login.rpartition(":")[2] for login in _URL_LOGIN.findall(text))
    return set(filter(_is_worth_hiding, passwords))


def _is_worth_hiding(value: str) -> bool:
    """Return whether to redact a value. Hiding a short word, such as the password `postgres`, would garble replies."""
    min_length = MIN_SECRET_LENGTH if re.search(r"\d", value) else _MIN_LENGTH_WITHOUT_DIGIT
    return len(value) >= min_length and not value.isdigit() and not _REFERENCE.match(value)
