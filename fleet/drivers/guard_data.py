"""Decides which of the files and variables that a guard, such as a hook or plugin, names are safe to give a worker."""

from __future__ import annotations

import re
from pathlib import Path

from fleet.drivers.private_names import LOGIN_FILE, looks_secret
from fleet.sandbox import script_secrets

_RULES_NAME = re.compile(r"allow|block|danger|den[yi]|forbid|guard|pattern|polic|protected.(path|file)|rule", re.I)
_SETTINGS_SUFFIXES = ("", ".cfg", ".conf", ".ini", ".json", ".jsonc", ".list", ".toml", ".txt", ".yaml", ".yml")
_LOG_NAME = re.compile(r"\.(db|jsonl|log|ndjson|sqlite3?)$|(^|/)logs?/", re.I)
# Harnesses keep conversations, and copies of what was said in them, in folders with these names.
_TRANSCRIPTS = re.compile(
    r"\..*/(\w*sessions?|backups|chats|debug|memor\w+|[\w-]*snapshots?|paste-cache|plans|projects|storage|tmp|todos)/"
)
_PRIVATE_WORD = re.compile(
    r"(?<![a-z])(api.?keys?|credentials?|passw(or)?ds?|secrets?|tokens?|webhooks?)(?![a-z])", re.I
)
_SECRET_VARIABLE = re.compile(
    r"key|token|secret|passw|credential|auth(?!or_)|cookie|webhook|(_|\b)(dsn|pat|pass)\b", re.I
)
_RANDOM_WORD = re.compile(r"(?<![\w-])(?=[\w-]*\d[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]*[A-Za-z\d]{16}")
# This matches text that only describes a secret, such as a pattern for keys or the path of a key file.
_DESCRIPTION = re.compile(r"""(?im)\w*(file|name|path|pattern|regex)s?["']? *[:=] *\S+|\S*(\[\w-\w|\\[sSwd]|\.\*)\S*""")


def looks_like_rules(path: Path) -> bool:
    """Return whether a file's name suggests that it holds a guard's rules, as opposed to what the guard protects."""
    return bool(_RULES_NAME.search(path.name)) and path.suffix in _SETTINGS_SUFFIXES


def looks_like_log(path: Path) -> bool:
    """Return whether a path's name suggests a log or a database."""
    return bool(_LOG_NAME.search("/".join(path.parts[-2:])))


def has_private_name(path: Path, home: Path) -> bool:
    """Return whether a file's name or place suggests a credential, a login or a transcript."""
    in_home = str(path.relative_to(home)) if path.is_relative_to(home) else str(path)
    suggests_secret = LOGIN_FILE.fullmatch(path.name) or _PRIVATE_WORD.search(path.name)
    is_secret = looks_secret(path) or (suggests_secret and not looks_like_rules(path))
    return bool(is_secret or looks_like_log(path) or "history" in path.name or _TRANSCRIPTS.match(in_home))


def holds_secret(text: str, *, is_code: bool = False) -> bool:
    """Return whether a text seems to contain a key or a password. Outside code, any long random word counts."""
    # Patterns take quadratic time on long words, and the start of a word is enough.
    with_breaks = re.sub(r"(\S{200})", r"\1 ", text)
    with_short_words = re.sub(r"(\w{48})\w+", r"\1", with_breaks)
    plain = _DESCRIPTION.sub("", with_short_words)
    if is_code and re.search(r"(?m)^(import|from|const) ", text):  # Its strings have quotes, unlike a shell's.
        return script_secrets.in_code(plain)
    return script_secrets.in_settings(plain) or (not is_code and bool(_RANDOM_WORD.search(plain)))


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether a variable's name or value suggests a secret. A switch such as `BLOCK_SECRETS=1` does not."""
    if value.lower() in ("", "0", "1", "false", "true", "no", "yes", "off", "on"):
        return False
    has_secret_url = re.search(r"://[^/]*(@|/.)", value)
    return bool(_SECRET_VARIABLE.search(name) or has_secret_url or holds_secret(value[:2000]) or len(value) > 2000)
