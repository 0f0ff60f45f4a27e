"""Recognizes keys and passwords that are written in a script or a file of settings. It does no I/O."""

from __future__ import annotations

import functools
import re

# Each pattern starts with a literal, since the PATH may have thousands of scripts and such a search is quick.
_KNOWN_KEYS = [
    re.compile(pattern)
    for pattern in (
        r"PRIVATE KEY( BLOCK)?-----\s+[\w+/:-]{9}|AGE-SECRET-KEY-1\w{20}",
        r"gh[pousr]_\w{20}|github_pat_\w{20}|glpat-[\w-]{20}",
        r"sk[-_](ant|proj|live)[-_][\w-]{16}",
        r"xox[abps]-\d[\w-]{10}",
        r"AKIA[A-Z\d]{16}",
        r"Bearer [\w.-]{8,}(?![\w ])|Bearer [\w.-]{0,64}\d[\w.-]{7}|Basic [\w+/]{16,}=",
        r"://[^\s/$:{]*:[^\s/$%{<]+@",
        r"hooks\.slack\.com/services/\w+/\w+/\w+",
    )
]
_PASSWORD_ARGUMENTS = [
    re.compile(rf"""{start}["']?[^\s"'$`<{{%/~-]""")
    for start in (r"sshpass +-p *", r"mysql\w* .{0,200}(?<= )-p", r"curl .{0,200}(?<= )(-u|--user) *[\"']?[\w.@-]+:")
]
_SECRET_NAME = re.compile(r"key|token|secret|passw|passphrase|credential|(?<![a-z])(pat|pass|pwd?|auth)(?![a-z])")
# These names hold no secret. They say where a secret is or how it is used, or use "key" in another sense.
_ABOUT_A_SECRET = re.compile(
    r".*(file(name)?|path|dir|folder|url|uri|name|[_.-]id|cmd|command|helper|type|env|var|len(gth)?|size|count|sock"
    r"|header|prompt|method|mode|backend|store|server|keys|keyring|keyboard|keymap|keywords?|tokens|tokenizer)"
    r"|(old)?pwd|(sort|cache|primary|public|pub|hot)[_.-]?key"
)
_PASSWORD_NAME = re.compile(r"passw|passphrase|secret|(?<![a-z])(pass|pwd?)(?![a-z])")
_VALUE = r"""(?:"([^"\n]{0,512})"|'([^'\n]{0,512})'|([^\s"';}]{0,512}))"""
# The value is matched by a lookahead, since it may contain another assignment, as `"${TOKEN:-value}"` does.
_ASSIGNED = re.compile(rf"""(?:=|:[-=]?)[ \t]*(?:\{{ *value *= *)?(?={_VALUE})""")
_NAME_BEFORE = re.compile(r"""([\w.-]+)["']?\]?[ \t]*$""")
_LONGEST_NAME = 64
_NOT_A_SECRET = re.compile(
    r"|true|false|yes|no|on|off|none|null|nil|auto|latest|lts|system|\d{1,3}|v?\d+\.\d+.*|[=:?+{\[(<%].*|\\.*"
    r"|(~|\.\.?|/[\w.-]+)/.*|\w+://.*|[\w.-]+\.(json|txt|pem|key|gpg|asc|ya?ml|toml|env)",
    re.I,
)
_RANDOM_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z\d]{16})[\w-]{24,}")
_CHECKSUM_NAME = re.compile(r"sha|md5|sum|hash|digest|commit|rev")
_ONLY_ASSIGNMENT = re.compile(r"(?:export |readonly |declare -x )?\s*\w+=" + _VALUE + r"\s*;?\s*(?:#.*)?")
_CACHED_SCRIPTS = 256


def has_known_key(text: str) -> bool:
    """Return whether a text has a credential in an unmistakable format, such as a private key or a URL with a login."""
    return any(pattern.search(text) for pattern in _KNOWN_KEYS)


@functools.lru_cache(maxsize=_CACHED_SCRIPTS)
def in_settings(text: str) -> bool:
    """Return whether a shell script or a settings file seems to hold a secret. Unquoted values count too."""
    return _holds_secret(text, needs_quotes=False) or any(pattern.search(text) for pattern in _PASSWORD_ARGUMENTS)


def in_code(text: str) -> bool:
    """Return whether source code, other than a shell script, seems to hold a secret. Only quoted values count."""
    return _holds_secret(text, needs_quotes=True)


def only_sets_values(text: str) -> bool:
    """Return whether a shell script only sets variables, and at least one of the values could be a secret."""
    lines = [line.strip() for line in text.removeprefix("\ufeff").splitlines()]
    matches = [_ONLY_ASSIGNMENT.fullmatch(line) for line in lines if line and not line.startswith(("#", "set "))]
    return all(matches) and any(_is_literal(match) for match in matches if match)


def _holds_secret(text: str, *, needs_quotes: bool) -> bool:
    for match in _ASSIGNED.finditer(text):
        if (needs_quotes and match[3] is not None) or not _is_literal(match):
            continue
        name = _NAME_BEFORE.search(text, max(0, match.start() - _LONGEST_NAME), match.start())
        if name and _is_secret(name[1].lower(), match):
            return True
    return has_known_key(text)


def _is_literal(match: re.Match[str]) -> bool:
    """Return whether an assignment's value is literal text, and is not a boolean, a version or a path."""
    expanded = match[1] or match[3] or ""
    return not re.search(r"\$[\w{(@*]|`", expanded) and not _NOT_A_SECRET.fullmatch(expanded or match[2] or "")


def _is_secret(name: str, assignment: re.Match[str]) -> bool:
    value = assignment[1] or assignment[2] or assignment[3]
    if _RANDOM_WORD.fullmatch(value) and not _CHECKSUM_NAME.search(name):
        return True
    if not _SECRET_NAME.search(name) or _ABOUT_A_SECRET.fullmatch(name):
        return False
    # After a colon there may be prose, as in the prompt "Password: enter it now", and a prompt's closing quote.
    if assignment[0].startswith(":"):
        end = assignment.end() + len(value) + (0 if assignment[3] else len('""'))
        is_last = assignment.string[end : end + 1] in ("", "\n", "\r", ",", "}")
        if value != value.strip() or not (is_last or (assignment[3] and re.search(r"\d", value))):
            return False
    # A person may choose any password, but a key is issued and is never short.
    return bool(_PASSWORD_NAME.search(name)) or (len(value) >= 8 and " " not in value)
