"""Replaces the signature of a worker's request to Bedrock with one from the user's AWS login."""

# mypy: disable-error-code="import-untyped"

from __future__ import annotations

import hashlib
import re

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from fleet.gateway.fetched_logins import FetchedLogin, fetch_cloud_login
from fleet.gateway.interfaces import CredentialError, Headers, Signer
from fleet.wire import Json

# The route has fixed the host and the path, so the harness may be trusted to know the region.
_SCOPE = re.compile(r"Credential=\w+/\d{8}/([a-z0-9-]+)/(bedrock|bedrock-mantle)/aws4_request")
_OF_OLD_SIGNATURE = ("authorization", "date", "host", "x-amz-content-sha256", "x-amz-date", "x-amz-security-token")
_FIX = "log in, as with `aws sso login`, until `aws sts get-caller-identity` works"


def make_signer(options: Json) -> Signer:
    """Return a signer that finds the login with the variables in `options["env"]`, in the folder `options["cwd"]`."""
    return _AwsSigner(FetchedLogin(lambda: fetch_cloud_login(options, ["aws"], title="AWS", fix=_FIX)))


class _AwsSigner:
    """Implements `Signer`, which documents each method."""

    def __init__(self, login: FetchedLogin) -> None:
        self._login = login

    def sign(self, method: str, url: str, headers: Headers, body: bytes) -> Headers:
        scope = _SCOPE.search(dict(headers).get("authorization", ""))
        if scope is None:
            raise CredentialError("the worker's AWS key works only in a request that is signed for Bedrock")
        login = self._login.current()
        kept = {name: value for name, value in headers if name not in _OF_OLD_SIGNATURE}
        # The other headers stay unsigned, because another route or the user's proxy may still change them.
        signed = {name: kept[name] for name in kept if name == "content-type" or name.startswith("x-amz")}
        signed["x-amz-content-sha256"] = hashlib.sha256(body).hexdigest()
        request = AWSRequest(method, url, headers=signed, data=body)
        SigV4Auth(Credentials(login["id"], login["secret"], login["token"]), scope[2], scope[1]).add_auth(request)
        return list((kept | {name.lower(): value for name, value in request.headers.items()}).items())

    def renew(self, status: int) -> bool:
        return self._login.renew()
