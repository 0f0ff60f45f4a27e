"""Removes the credentials from a toolchain's file of settings."""

from __future__ import annotations

import re
from pathlib import Path

from fleet.credentials import java_settings
from fleet.credentials.detection import secrets_in_settings, without_credentials
from fleet.paths import read_small_file
from fleet.sandbox import script_secrets

# A string may span several lines of the file.
_TOML_LINE = re.compile(r"(?:\"\"\".*?\"\"\"|'''.*?'''|[^\n])*\n?", re.S)


def cleaned(file: Path) -> str | None:
    """Return the text of a file without its credentials, or None if it has none."""
    text = read_small_file(file).removeprefix("\ufeff")
    without = _cleaned_xml(text) if file.suffix == ".xml" else _cleaned_lines(text, file.suffix)
    return None if without == text else without


def _cleaned_xml(text: str) -> str:
    try:
        return java_settings.maven_settings(text) if java_settings.has_login(text) else text
    except ValueError:
        return ""


def _cleaned_lines(text: str, suffix: str) -> str:
    if suffix != ".toml":
        return without_credentials(text)
    # A tool's name may sound like a secret's, as in `aws-iam-authenticator = "0.6.14-rc1"`.
    secrets = [value for value in secrets_in_settings(text) if not re.match(r"v?\d+\.\d+", value)]
    return "".join(
        line
        for line in _TOML_LINE.findall(text)
        if not any(secret in line for secret in secrets) and not script_secrets.in_code(line)
    )
