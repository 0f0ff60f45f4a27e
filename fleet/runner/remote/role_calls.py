"""Takes a role's skills from the home, and says which of the home's files that a role names this host lacks."""

from __future__ import annotations

import json
import os
import shutil

from fleet.launch.role_setup import sent_skills_file
from fleet.paths import expand, user_home, write_atomically
from fleet.runner.remote.context import HostContext


class RoleCalls:
    """Answers the home's calls about the role of a worker that is about to run here."""

    def __init__(self, context: HostContext) -> None:
        self._context = context

    async def save_skills(self, spawn_id: str, files: dict[str, bytes]) -> None:
        """Keep the files of a role's skills for a spawn's next run. Each path begins with its skill's name."""
        texts = {name: content.decode(errors="surrogateescape") for name, content in files.items()}
        write_atomically(sent_skills_file(self._context.paths, spawn_id), json.dumps(texts), sync=False)

    async def has_programs(self, names: list[str]) -> list[bool]:
        """Return whether this host has each of these files. A name without a slash is looked for on its PATH."""
        env = self._context.environment()
        return [
            os.path.exists(expand([name], user_home(env))[0])
            if "/" in name
            else shutil.which(name, path=env.get("PATH")) is not None
            for name in names
        ]
