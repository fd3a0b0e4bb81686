"""Finds credentials by each provider's own library, which knows its profiles, roles and log-ins."""

import datetime
from collections.abc import Callable
from typing import Any

from raydali.sources.storage.clients.base import RefusedError

ANONYMOUS_ADVICE = "or for a public bucket set RAYDALI_ANONYMOUS=1."
# The libraries renew credentials themselves, and obstore asks again five minutes before the time it is told.
_ASK_AGAIN = datetime.timedelta(minutes=6)


def aws(url: str) -> Callable[[], Any]:
    import botocore.exceptions
    import botocore.session

    try:
        found = botocore.session.Session().get_credentials()
    except botocore.exceptions.BotoCoreError as error:
        raise RefusedError(f"Cannot read {url}: {error}. Check AWS_PROFILE and the credentials.") from None
    if found is None:
        raise RefusedError(
            f"Cannot read {url}: this node has no AWS credentials. Set AWS_ACCESS_KEY_ID and "
            f"AWS_SECRET_ACCESS_KEY or AWS_PROFILE, give the node a role, {ANONYMOUS_ADVICE}"
        )

    def current() -> dict[str, Any]:
        key, secret, token = found.get_frozen_credentials()[:3]
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": _soon()}

    return current


def google(url: str) -> Callable[[], Any]:
    import google.auth
    import google.auth.exceptions
    import google.auth.transport.requests

    try:
        found, _ = google.auth.default(["https://www.googleapis.com/auth/devstorage.read_write"])
    except google.auth.exceptions.DefaultCredentialsError:
        raise RefusedError(
            f"Cannot read {url}: this node has no usable Google credentials. Run `gcloud auth "
            f"application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, {ANONYMOUS_ADVICE}"
        ) from None

    def current() -> dict[str, Any]:
        if not found.valid:
            found.refresh(google.auth.transport.requests.Request())
        return {"token": found.token, "expires_at": _soon()}

    return current


def _soon() -> datetime.datetime:
    return datetime.datetime.now(datetime.timezone.utc) + _ASK_AGAIN
