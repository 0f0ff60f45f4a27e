"""Pull requests, through the user's own git and gh. Each of these is safe to repeat."""

from __future__ import annotations

import json
import re
import subprocess
from typing import Any
from urllib.parse import urlencode

from fleet.config.keys import Integration
from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import find_program
from fleet.wire import Json
from fleet.workspaces.git import Git

_SECONDS = 120
_AUTO_MERGE = """mutation($id: ID!) {
  enablePullRequestAutoMerge(input: {pullRequestId: $id, mergeMethod: SQUASH}) { clientMutationId }
}"""


class GitHub:
    def __init__(self, git: Git, settings: Integration) -> None:
        self._git, self._remote = git, settings.remote
        if (url := git.maybe("config", f"remote.{self._remote}.url")) is None:
            hint = "add it, or name another in the project's integration.remote"
            raise FleetError(
                ErrorCode.NO_REMOTE, f"cannot open a pull request: {git.folder} has no remote {self._remote}", hint
            )
        named = re.fullmatch(
            r"(?:\w+://)?(?:[^@/]+@)?([\w.-]+)(?::\d+/|[:/])([\w.-]+/[\w.-]+?)(?:\.git)?/?", settings.repository or url
        )
        if named is None:
            hint = "set the project's integration.repository to HOST/OWNER/NAME"
            raise FleetError(
                ErrorCode.NO_REMOTE, f"cannot tell which hosted repository the remote {self._remote} is", hint
            )
        if (program := find_program("gh", git.env)) is None:
            raise FleetError(
                ErrorCode.NO_REMOTE, "cannot open a pull request: there is no `gh` on your PATH", "install it"
            )
        self._program, self._host, self._name = program, named[1], named[2]

    def tip_of(self, branch: str, workspace_id: str) -> str:
        fetched = f"refs/agent-fleet/pins/{workspace_id}/target"
        quiet = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
        self._git("fetch", *quiet, "--", self._remote, f"+refs/heads/{branch}:{fetched}")
        return self._git("rev-parse", fetched)

    def push(self, commit: str, branch: str, tags: list[str]) -> None:
        """It replaces only what we pushed there ourselves."""
        git, ref, noted = self._git, f"refs/heads/{branch}", f"refs/agent-fleet/pushed/{self._remote}/{branch}"
        there = git("ls-remote", "--", self._remote, ref).partition("\t")[0]
        if there not in ("", commit, git.commit_of(noted)):
            message = f"cannot push {branch}: on {self._remote} it has commits that we did not push"
            raise FleetError(ErrorCode.GIT, message, "delete or rename that branch, and land again")
        more = [f"refs/tags/{tag}" for tag in tags]
        git(
            "push",
            "--quiet",
            "--no-follow-tags",
            f"--force-with-lease={ref}:{there}",
            "--",
            self._remote,
            f"{commit}:{ref}",
            *more,
        )
        git("update-ref", noted, commit)

    def pull_request(self, branch: str, target: str, message: str, *, auto_merge: bool) -> Json:
        pulls, (title, _, body) = f"repos/{self._name}/pulls", message.partition("\n")
        query = urlencode({"state": "open", "head": f"{self._name.partition('/')[0]}:{branch}", "base": target})
        new = {"title": title[:250], "body": body.strip()[:60_000], "head": branch, "base": target, "draft": False}
        pull = next(iter(self._api("GET", f"{pulls}?{query}")), None) or self._api("POST", pulls, new)
        if auto_merge and not pull.get("auto_merge"):
            try:
                self._api("POST", "graphql", {"query": _AUTO_MERGE, "variables": {"id": pull["node_id"]}})
            except FleetError as error:
                if "clean status" not in error.message:
                    hint = "allow auto-merge in the repository's settings, or use pr_review"
                    raise FleetError(error.code, f"{pull['html_url']} is open, but {error.message}", hint) from None
                # GitHub won't arm a merge that has nothing to wait for.
                exact = {"merge_method": "squash", "sha": pull["head"]["sha"]}
                self._api("PUT", f"{pulls}/{pull['number']}/merge", exact)
        return {"number": pull["number"], "url": pull["html_url"], "autoMerge": auto_merge}

    def _api(self, method: str, path: str, body: Json | None = None) -> Any:
        command = [self._program, "api", f"--hostname={self._host}", f"--method={method}", path]
        env = {**self._git.env, "GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "CLICOLOR_FORCE": "0"}
        env.pop("GH_FORCE_TTY", None)
        try:
            done = subprocess.run(
                [*command, *(["--input=-"] if body else [])],
                input=json.dumps(body).encode(),
                env=env,
                cwd="/",
                capture_output=True,
                timeout=_SECONDS,
            )
            if done.returncode == 0:
                return json.loads(done.stdout)
            problem = done.stderr.decode(errors="replace").strip()
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            problem = str(error)
        raise FleetError(ErrorCode.HOSTING, f"gh failed: {problem}", f"see `gh auth status --hostname {self._host}`")
