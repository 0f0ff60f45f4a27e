"""Puts an access token from the user's Google login into a worker's request to Vertex."""

from __future__ import annotations

from fleet.gateway.fetched_logins import FetchedLogin, fetch_cloud_login
from fleet.gateway.interfaces import Headers, Signer
from fleet.wire import Json

_FIX = "run `gcloud auth application-default login`, or correct the file that GOOGLE_APPLICATION_CREDENTIALS names"


def make_signer(options: Json) -> Signer:
    """Return a signer for the login in `options["file"]`, whose SDK runs with `options["env"]` in `options["cwd"]`."""
    arguments = ["google", options["file"]]
    return _GoogleSigner(FetchedLogin(lambda: fetch_cloud_login(options, arguments, title="Google", fix=_FIX)))


class _GoogleSigner:
    """Implements `Signer`, which documents each method."""

    def __init__(self, login: FetchedLogin) -> None:
        self._login = login

    def sign(self, method: str, url: str, headers: Headers, body: bytes) -> Headers:
        login = self._login.current()
        # The second header says which project pays, so the worker must not choose it.
        added = {"authorization": f"Bearer {login['token']}", "x-goog-user-project": login["quotaProject"]}
        return [*(each for each in headers if each[0] not in added), *(each for each in added.items() if each[1])]

    def renew(self, status: int) -> bool:
        # Google answers 403 to a valid token that lacks a permission.
        return status == 401 and self._login.renew()
