"""Finds the repositories on GitHub behind a project's remotes, and fetches from and pushes to them."""

from __future__ import annotations

import functools
import re

from fleet.config.keys import Integration
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json
from fleet.workspaces.git import Git
from fleet.workspaces.hosting import remotes
from fleet.workspaces.hosting.api import Api, UnavailableError
from fleet.workspaces.hosting.remotes import Repository

# These are what git, curl and ssh say when the network or the host is down.
_OUTAGE = re.compile(
    r"Could not resolve host|Failed to connect|Connection (timed out|refused|reset)|Network is unreachable"
    r"|returned error: (429|5\d\d)|early EOF",
    re.IGNORECASE,
)


class GitHub:
    """Works on a project's hosted repositories with the user's own git and gh. It blocks, and is safe to repeat.

    Branches are pushed to `head`, and pull requests and issues are in `base`. The two differ only for a fork.
    """

    def __init__(self, git: Git, settings: Integration) -> None:
        self._git = git
        self._settings = settings
        self._remote = settings.remote
        self._urls = {
            key.removeprefix("remote.").removesuffix(".url"): url
            for key, url in git.settings(r"^remote\..+\.url$").items()
        }
        self._check_has_remote(self._remote, "remote")
        # A remote may fetch from the original repository, and push to a fork.
        self._push_url = git.maybe("config", f"remote.{self._remote}.pushurl")
        named = remotes.parse(settings.repository) if settings.repository else None
        self._own = named if settings.repository else remotes.of_url(git, self._urls[self._remote])
        if self._own is None:
            problem = f"cannot tell which hosted repository the remote {self._remote} is"
            hint = "set the project's integration.repository to HOST/OWNER/NAME"
            raise FleetError(ErrorCode.NO_REMOTE, problem, hint)
        self.head = (self._push_url and not named and remotes.of_url(git, self._push_url)) or self._own
        self.api = Api(self._own.host, git.env)

    @property
    def base(self) -> Repository:
        """Return the repository that gets the pull requests, and has the issues."""
        return self._upstream[1]

    @functools.cached_property
    def base_facts(self) -> Json:
        """Return what GitHub says about `base`, such as its present name, its default branch and its merge methods."""
        return dict(self.api.get(self.base.path))

    def fork_warnings(self) -> list[str]:
        """Return a warning if pull requests stay inside a fork only because no remote names its parent."""
        parent = self.base_facts.get("parent")
        if not parent or self.head != self.base or self._settings.upstream or self._default_of_gh():
            return []
        return [
            f"{self.base.name} is a fork, and the pull request stays in it. To send pull requests to its parent: "
            f"git remote add upstream https://{self.base.host}/{parent['full_name']}.git. To end this warning, set "
            f"the project's `integration.upstream` to {self._remote}"
        ]

    def tip_of(self, branch: str, workspace_id: str) -> str:
        """Fetch a branch, pin it for a workspace, and return its tip.

        A branch that a landing has pushed is fetched from `head`, and any other from `base`.
        """
        is_ours = self.last_pushed(branch) is not None
        source = (self._push_url or self._remote) if is_ours else self._upstream[0]
        fetched = f"refs/agent-fleet/pins/{workspace_id}/{'remote-head' if is_ours else 'target'}"
        quiet = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
        self._over_network("fetch", *quiet, "--", source, f"+refs/heads/{branch}:{fetched}")
        return self._git("rev-parse", fetched)

    def last_pushed(self, branch: str) -> str | None:
        """Return the commit that a landing last pushed to a branch, if one has."""
        return self._git.commit_of(self._pushed_ref(branch))

    def pushed_tip(self, branch: str) -> str:
        """Return the commit that a branch of `head` is at now, or "" if there is no such branch."""
        listed = self._over_network("ls-remote", "--", self._push_url or self._remote, f"refs/heads/{branch}")
        return listed.partition("\t")[0]

    def push(self, commit: str, branch: str, tags: list[str], *, replacing: str) -> None:
        """Push a commit and these tags, provided that the branch is still at `replacing`, or missing if that is ""."""
        ref = f"refs/heads/{branch}"
        flags = ("--quiet", "--no-follow-tags", f"--force-with-lease={ref}:{replacing}")
        self._over_network("push", *flags, "--", self._remote, f"{commit}:{ref}", *(f"refs/tags/{tag}" for tag in tags))
        self.note_pushed(commit, branch)

    def note_pushed(self, commit: str, branch: str) -> None:
        """Record that a landing's commit has reached a branch."""
        self._git("update-ref", self._pushed_ref(branch), commit)

    def pull_requests_from(self, branch: str, target: str) -> list[Json]:
        """Return the open and closed pull requests from a branch of `head` to a target, the newest first."""
        head = f"{self._present_head_name.partition('/')[0]}:{branch}"
        return self.api.get_all(f"{self.base.path}/pulls", state="all", head=head, base=target)

    def pull_request(self, branch: str, target: str, *, title: str, body: str, draft: bool) -> Json:
        """Open a pull request from a branch of `head`, and return it."""
        new: Json = {"title": title, "body": body, "head": branch, "base": target, "draft": draft}
        if self.head != self.base:
            owner = self._present_head_name.partition("/")[0]
            new["head"] = f"{owner}:{branch}"
            if owner.casefold() == self.base.owner.casefold():
                new["head_repo"] = self._present_head_name
        # The present name is used, since gh would follow the redirect of a renamed repository with a GET.
        return dict(self.api.send("POST", f"{self.path_for_changes}/pulls", new))

    @property
    def path_for_changes(self) -> str:
        """Return the API path of `base` under its present name. An old name only redirects, which suits reads alone."""
        return f"repos/{self.base_facts['full_name']}"

    @functools.cached_property
    def _present_head_name(self) -> str:
        return str((self.base_facts if self.head == self.base else self.api.get(self.head.path))["full_name"])

    @functools.cached_property
    def _upstream(self) -> tuple[str, Repository]:
        """Return the remote that the target is fetched from, and its repository."""
        assert self._own
        chosen = self._settings.upstream
        if chosen and chosen != self._remote:
            self._check_has_remote(chosen, "upstream")
            if found := remotes.of_url(self._git, self._urls[chosen]):
                return chosen, found
            problem = f"cannot tell which hosted repository the remote {chosen} is"
            raise FleetError(ErrorCode.NO_REMOTE, problem, "give it a URL that ends in HOST/OWNER/NAME")
        default = self._default_of_gh()
        if chosen or len(self._urls) == 1 or default == self._remote:
            return self._remote, self._own
        # Only a fork's pull requests can go elsewhere, and only to a repository that it was forked from.
        facts = self.api.get(self._own.path)
        origins = [facts[key]["full_name"] for key in ("parent", "source") if facts.get(key)]
        for remote in sorted(self._urls, key=lambda name: (name != default, name != "upstream")) if origins else []:
            found = remotes.of_url(self._git, self._urls[remote])
            if found and found.host == self._own.host and any(map(found.has_name, origins)):
                return remote, found
        return self._remote, self._own

    def _over_network(self, *words: str) -> str:
        """Run a git command that reaches the remote, and tell an outage from a failure that would happen again."""
        try:
            return self._git(*words)
        except FleetError as error:
            if _OUTAGE.search(error.message):
                raise UnavailableError(error.message, "check your network, and try again", ErrorCode.GIT) from None
            raise

    def _default_of_gh(self) -> str | None:
        """Return the remote that the user has chosen with `gh repo set-default`."""
        chosen = self._git.settings(r"^remote\..+\.gh-resolved$")
        return next((name for name in self._urls if chosen.get(f"remote.{name}.gh-resolved") == "base"), None)

    def _check_has_remote(self, remote: str, key: str) -> None:
        if remote not in self._urls:
            problem = f"cannot find the repository on GitHub: {self._git.folder} has no remote {remote}"
            raise FleetError(
                ErrorCode.NO_REMOTE, problem, f"add it, or name another in the project's integration.{key}"
            )

    def _pushed_ref(self, branch: str) -> str:
        return f"refs/agent-fleet/pushed/{self._remote}/{branch}"
