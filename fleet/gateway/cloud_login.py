"""Prints the user's AWS or Google login as JSON. The cloud signers run this file as a program.

Each cloud's SDK reads the user's variables and may run the user's commands, so it gets a process of its own. A failure
is printed as `problem`, which a worker reads. That text therefore never quotes the SDK's own message.
"""

# mypy: disable-error-code="import-untyped"

from __future__ import annotations

import datetime
import json
import os
import subprocess
import sys
import time
import warnings
from typing import Any

# A login that states no expiry is looked up again after this long, in case the user has logged in as someone else.
_USUAL_SECONDS = 900


def aws_login() -> dict[str, Any]:
    """Return the keys that the user's export command prints, or else those that AWS's own SDK finds."""
    if command := os.environ.get("AWS_FLEET_EXPORT_COMMAND"):
        printed = json.loads(subprocess.check_output(["/bin/sh", "-c", command]))
        keys = printed.get("Credentials", printed)
        expiry = datetime.datetime.fromisoformat(keys["Expiration"]).timestamp() if keys.get("Expiration") else None
        login = {"id": keys["AccessKeyId"], "secret": keys["SecretAccessKey"], "token": keys.get("SessionToken")}
        return {**login, "expiresAt": expiry}

    import botocore.exceptions
    import botocore.session

    credentials = botocore.session.Session().get_credentials()
    if credentials is None:
        raise botocore.exceptions.NoCredentialsError
    frozen = credentials.get_frozen_credentials()
    # botocore renews a login that has less than ten minutes left, and tells no more about its expiry than this.
    refresh_needed = getattr(credentials, "refresh_needed", None)
    is_ending = refresh_needed and refresh_needed(_USUAL_SECONDS)
    expiry = time.time() + _USUAL_SECONDS // 3 if is_ending else None
    return {"id": frozen.access_key, "secret": frozen.secret_key, "token": frozen.token, "expiresAt": expiry}


def google_login(file: str) -> dict[str, Any]:
    """Return an access token for the login in a file. Without the file, use the machine's own service account."""
    import google.auth
    from google.auth.transport.requests import Request

    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    load: Any = google.auth.load_credentials_from_dict
    if os.path.exists(file):
        with open(file, encoding="utf-8-sig") as opened:
            credentials, _ = load(json.load(opened), scopes=scopes)
    else:
        credentials, _ = google.auth.default(scopes=scopes)
    credentials.refresh(Request())
    expiry = credentials.expiry.replace(tzinfo=datetime.UTC).timestamp() if credentials.expiry else None
    quota_project = os.environ.get("GOOGLE_CLOUD_QUOTA_PROJECT") or credentials.quota_project_id
    return {"token": credentials.token, "quotaProject": quota_project, "expiresAt": expiry}


def _main(cloud: str, *arguments: str) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    if bundle := os.environ.get("SSL_CERT_FILE"):  # Both SDKs ignore that variable.
        os.environ.setdefault("REQUESTS_CA_BUNDLE", bundle)
    try:
        login = aws_login() if cloud == "aws" else google_login(*arguments)
    except Exception as error:
        return {"problem": type(error).__name__}
    return {**login, "expiresAt": login["expiresAt"] or time.time() + _USUAL_SECONDS}


if __name__ == "__main__":
    print(json.dumps(_main(*sys.argv[1:])))
