"""Writes and commits the files of a sample project."""

import json

SETTINGS = ".agent-fleet/config.yaml"


def add_files(user, files):
    """Commit these files to the user's repository. A value that is not text is written as JSON."""
    for name, text in files.items():
        user.write(f"project/{name}", text)
    user.git("add", ".")
    user.git("commit", "-qm", "Add files")


def settings(user, **keys):
    """Write the project's own settings file, without committing it, and return its path."""
    return user.write(f"project/{SETTINGS}", json.dumps(keys))
