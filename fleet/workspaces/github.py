"""Opens pull requests through the user's own git and gh."""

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
_AUTO_MERGE = """mutation($id: ID!, $method: PullRequestMergeMethod!) {
  enablePullRequestAutoMerge(input: {pullRequestId: $id, mergeMethod: $method}) { clientMutationId }
}"""
_REPOSITORY_URL = re.compile(r"(?:\w+://)?(?:[^@/]+@)?([\w.-]+)(?::\d+/|[:/])([\w.-]+/[\w.-]+?)(?:\.git)?/?")


class GitHub:
    """Works on the hosted repository behind a project's remote. Each method blocks, and is safe to repeat."""

    def __init__(self, git: Git, settings: Integration) -> None:
        self._git = git
        self._remote = settings.remote
        url = git.maybe("config", f"remote.{self._remote}.url")
        if url is None:
            problem = f"cannot open a pull request: {git.folder} has no remote {self._remote}"
            raise FleetError(
                ErrorCode.NO_REMOTE, problem, "add it, or name another in the project's integration.remote"
            )
        parsed = _REPOSITORY_URL.fullmatch(settings.repository or url)
        if parsed is None:
            problem = f"cannot tell which hosted repository the remote {self._remote} is"
            raise FleetError(
                ErrorCode.NO_REMOTE, problem, "set the project's integration.repository to HOST/OWNER/NAME"
            )
        program = find_program("gh", git.env)
        if program is None:
            problem = "cannot open a pull request: there is no `gh` on your PATH"
            raise FleetError(ErrorCode.NO_REMOTE, problem, "install it")
        self._program = program
        self._host, self._name = parsed.groups()

    def tip_of(self, branch: str, workspace_id: str) -> str:
        """Fetch a branch of the remote, pin it for a workspace, and return its tip."""
        fetched = f"refs/agent-fleet/pins/{workspace_id}/target"
        quiet = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
        self._git("fetch", *quiet, "--", self._remote, f"+refs/heads/{branch}:{fetched}")
        return self._git("rev-parse", fetched)

    def push(self, commit: str, branch: str, tags: list[str], *, work: str) -> None:
        """Push a commit to a branch of the remote, with these tags.

        This replaces only what we pushed there before, or commits of that branch which the `work` has merged.
        """
        git = self._git
        ref = f"refs/heads/{branch}"
        last_pushed = f"refs/agent-fleet/pushed/{self._remote}/{branch}"
        remote_tip = git("ls-remote", "--", self._remote, ref).partition("\t")[0]
        pushed = git.commit_of(last_pushed)
        if remote_tip not in ("", commit, pushed) and not (pushed and git.contains(work, remote_tip)):
            message = f"cannot push {branch}: on {self._remote} it has commits that agent-fleet did not push"
            hint = "merge them with `agent_fleet sync ID`, or else delete or rename that branch, and land again"
            raise FleetError(ErrorCode.GIT, message, hint)
        flags = ("--quiet", "--no-follow-tags", f"--force-with-lease={ref}:{remote_tip}")
        git("push", *flags, "--", self._remote, f"{commit}:{ref}", *(f"refs/tags/{tag}" for tag in tags))
        git("update-ref", last_pushed, commit)

    def pull_request(self, branch: str, target: str, message: str, *, auto_merge: bool, strategy: str) -> Json:
        """Find or open the pull request from a branch to its target, and return it as a landing's result lists it."""
        pulls = f"repos/{self._name}/pulls"
        title, _, body = message.partition("\n")
        query = urlencode({"state": "open", "head": f"{self._name.partition('/')[0]}:{branch}", "base": target})
        new = {"title": title[:250], "body": body.strip()[:60_000], "head": branch, "base": target, "draft": False}
        pull = next(iter(self._api("GET", f"{pulls}?{query}")), None) or self._api("POST", pulls, new)
        if auto_merge and (pull.get("auto_merge") or {}).get("merge_method") != strategy:
            try:
                variables = {"id": pull["node_id"], "method": strategy.upper()}
                self._api("POST", "graphql", {"query": _AUTO_MERGE, "variables": variables})
            except FleetError as error:
                if "clean status" not in error.message:
                    hint = (
                        f"allow auto-merge and {strategy} merges in the repository's settings, or use --mode pr_review"
                    )
                    raise FleetError(error.code, f"{pull['html_url']} is open, but {error.message}", hint) from None
                # GitHub won't arm a merge that has nothing to wait for.
                exact = {"merge_method": strategy, "sha": pull["head"]["sha"]}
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
