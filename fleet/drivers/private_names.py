"""Recognises the files that hold secrets by their names."""

from __future__ import annotations

import re
from pathlib import Path

# In a harness's own folder, a file with such a name holds a login.
LOGIN_FILE = re.compile(r".*(auth|cred|token|secret|account).*\.json|\.env")
# A skill's or a plugin's folder may have its own keys in such a file. Others, such as `tokens.json`, are often data.
KEY_FILE = re.compile(
    r"\.env(\.(?!example|sample|template)\w+)?|\.netrc|credentials\.json|id_(dsa|ecdsa|ed25519|rsa)|token\.json"
)
_SECRET_FILE = re.compile(
    r"\.(dev\.vars|env|git-credentials|netrc|npmrc|pgpass|pnpmrc|pypirc|yarnrc).*"
    r"|.*\.(env|jks|key|keystore|p12|pem|pfx|tfstate|tfvars)"
    r"|credentials|id_(dsa|ecdsa|ed25519|rsa)"
    r"|\.?(auth|credentials|secrets?|service[_-]?account|tokens?)(\.\w+)?\.(ini|json|toml|txt|ya?ml)",
    re.IGNORECASE,
)


def looks_secret(path: Path) -> bool:
    """Return whether a file probably holds secrets. Git's config counts, since a remote's URL may have a token."""
    is_git_config = ".git" in path.parts and path.name.startswith("config") and path.suffix in ("", ".worktree")
    return is_git_config or bool(_SECRET_FILE.fullmatch(path.name))
