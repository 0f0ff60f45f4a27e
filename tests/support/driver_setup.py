"""Runs a driver's setup in a made-up home, without a daemon or a harness."""

import importlib
import json
from pathlib import Path

from fleet.config.syntax import shipped
from fleet.drivers.project_folders import ProjectFolders
from fleet.drivers.worker_setup import WorkerSetup
from fleet.roles.model import Role


class Home:
    """A made-up home with the checkout `app`, the private workspace `clone` and the harness's own folder `own`."""

    def __init__(self, home, env=None):
        self.home = home
        self.env = env or {}
        for folder in ("app", "clone", "own", "login"):
            (home / folder).mkdir()

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def configure(self, harness, *, env=None, files=None, is_private=False, **fields):
        """Return the setup of a worker. `files` are relative to `own`, and `fields` replace the setup's inputs."""
        for name, content in (files or {}).items():
            self.write(f"own/{name}", content)
        definition = {"driver": harness} if harness in ("acp", "none") else shipped("harnesses", harness)
        workspace = self.home / ("clone" if is_private else "app")
        inputs = {
            "driver": definition["driver"],
            "command": self.home / "bin/harness",
            "model": None,
            "instructions": "",
            "role": Role(name="plain"),
            "is_for_a_person": False,
            "native_tools": [],
            "servers": {},
            "hook_runner": ["hook"],
            "workspace": workspace,
            "checkouts": ProjectFolders(workspace, self.home / "app"),
            "home": self.home,
            "source": self.home / "own",
            "caller_env": self.env if env is None else env,
            "profile": definition.get("profiles", {}).get(f"{harness}-acp", {}).get("options", {}),
            "files_folder": Path("/files"),
            "state_folder": Path("/state"),
            "make_login_folder": lambda _: self.home / "login",
        }
        setup = WorkerSetup(**inputs | fields)
        importlib.import_module(f"fleet.drivers.{setup.driver}.setup").configure_worker(setup)
        (self.home / "login").chmod(0o700)  # A driver may have made it read-only, and then it could not be deleted.
        return setup
