"""Google's client for GCS. google-auth finds the key, and turns it into tokens."""

import io
import json
import os
from typing import Any

import google.auth
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Client
from google.oauth2 import credentials, service_account
from requests.adapters import HTTPAdapter

from issuary._storage.bucket_client import CONNECTIONS_KEPT

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]

# For its traces, the client would ask about the bucket from a thread of its own, which may be busy during a fork.
os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")


class _SendingInPieces(HTTPAdapter):
    """Sends each body in pieces. A socket's timeout covers a whole send, and is meant to limit only silence."""

    def send(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(request.body, bytes):
            request.body = io.BytesIO(request.body)
        return super().send(request, *args, **kwargs)


def create_client() -> tuple[Client, AuthorizedSession]:
    """The client, and the session through which it sends."""
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
        key = credentials.Credentials("none")
        endpoint = emulator if "://" in emulator else f"http://{emulator}"
        options = {"api_endpoint": endpoint.rstrip("/")}
    else:
        key, options = _find_key(), {}
    session = AuthorizedSession(key, max_refresh_attempts=0 if emulator else 1)
    for scheme in ("https://", "http://"):
        session.mount(scheme, _SendingInPieces(pool_maxsize=CONNECTIONS_KEPT))
    return Client(project=None, credentials=key, _http=session, client_options=options), session


def _find_key() -> Any:
    if text := os.environ.get("GOOGLE_SERVICE_ACCOUNT_KEY"):
        return service_account.Credentials.from_service_account_info(json.loads(text), scopes=_SCOPES)
    return google.auth.default(scopes=_SCOPES)[0]
