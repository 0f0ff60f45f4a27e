"""Decides who has write access to a repository. Only their words reach a worker without a person's approval."""

from __future__ import annotations

import time
from urllib.parse import quote

from fleet.wire import Json
from fleet.workspaces.hosting import untrusted
from fleet.workspaces.hosting.api import Api, RefusedError
from fleet.workspaces.hosting.remotes import Repository

_REMEMBERED_SECONDS = 600


def author_of(written: Json) -> str:
    """Return the login of whoever wrote an issue, a comment or a review. GitHub calls a deleted account `ghost`."""
    return untrusted.one_line((written.get("user") or {}).get("login"), 100) or "ghost"


def is_by_bot(written: Json) -> bool:
    """Say whether an issue, a comment or a review was written by an app."""
    return bool((written.get("user") or {}).get("type") == "Bot")


class Writers:
    """Looks up people's permissions, and remembers each for a few minutes."""

    def __init__(self, api: Api, repository: Repository) -> None:
        self._api = api
        self._repository = repository
        self._known: dict[str, tuple[float, bool]] = {}
        # Whether GitHub has refused to show a permission, as it does to a login without write access.
        self.are_hidden = False

    def include_author_of(self, written: Json) -> bool:
        """Say whether an issue, a comment or a review is by a person who can push to the repository."""
        user = written.get("user")
        if not user or is_by_bot(written):  # A bot never counts, since it may repeat what anybody has told it.
            return False
        # The other associations prove nothing: a member or a collaborator may have only read access.
        if written.get("author_association") == "OWNER":
            return True
        login = user["login"]
        if login not in self._known or time.monotonic() - self._known[login][0] > _REMEMBERED_SECONDS:
            self._known[login] = (time.monotonic(), self._can_push(login))
        return self._known[login][1]

    def _can_push(self, login: str) -> bool:
        try:
            answer = self._api.get(f"{self._repository.path}/collaborators/{quote(login, safe='')}/permission")
        except RefusedError as error:
            if error.http_status not in (403, 404):
                raise
            self.are_hidden |= error.http_status == 403
            return False
        return answer["permission"] in ("admin", "write")  # The role `maintain` is reported as `write`.
