"""How a bucket is reached, from where users keep their keys and endpoints."""

import os
import urllib.error
import urllib.request
from datetime import timedelta
from typing import Any

from shub_workflow._storage.access import Access
from shub_workflow.errors import StorageError

Settings = dict[str, Any]
"""Keyword arguments for one of obstore's stores."""

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
# botocore renews keys a quarter of an hour before they end, so obstore must ask again sooner than that.
_AWS_KEYS_KEPT = timedelta(minutes=10)

AWS_REMEDY = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
GOOGLE_REMEDY = "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"


def s3_settings(bucket: str, access: Access) -> Settings:
    environ = os.environ
    endpoint = environ.get("AWS_ENDPOINT_URL_S3") or environ.get("AWS_ENDPOINT_URL")
    region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")
    if access.aws_key and access.aws_secret:
        keys = {"access_key_id": access.aws_key, "secret_access_key": access.aws_secret, "token": None}
    else:
        keys = {name: environ.get(f"AWS_{name.upper()}") for name in ("access_key_id", "secret_access_key")}
        keys["token"] = environ.get("AWS_SESSION_TOKEN")

    provider: Any = lambda: {**keys, "expires_at": None}  # noqa: E731
    # boto3 knows every other source of keys, but takes a while to import.
    if not keys["access_key_id"] or not keys["secret_access_key"] or access.aws_role or "AWS_PROFILE" in environ:
        provider, profile = _through_boto(bucket, access)
        endpoint, region = endpoint or profile.get("endpoint_url"), region or profile.get("region")
    if not endpoint or not region:
        region = _region_of(bucket, endpoint or "https://s3.amazonaws.com") or region

    settings: Settings = {"credential_provider": provider, "region": region or "us-east-1"}
    settings |= {"copy_if_not_exists": "header: If-None-Match: *", "disable_bulk_delete": True}
    settings["client_options"] = {"default_headers": {"x-amz-acl": access.acl}} if access.acl else {}
    return settings | ({"endpoint": endpoint.rstrip("/")} if endpoint else {})


def _through_boto(bucket: str, access: Access) -> tuple[Any, dict[str, Any]]:
    import boto3
    import botocore.exceptions
    import botocore.session
    from botocore.credentials import AssumeRoleCredentialFetcher, DeferredRefreshableCredentials
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        core = botocore.session.Session()
        session = boto3.Session(access.aws_key, access.aws_secret, botocore_session=core)
        profile = dict(core.get_scoped_config())
        core.set_config_variable("region", session.region_name or "us-east-1")  # Assuming a role needs one.
        if session.get_credentials() is None:
            raise botocore.exceptions.NoCredentialsError
        provider = Boto3CredentialProvider(core, ttl=_AWS_KEYS_KEPT)
        if access.aws_role:
            role = {"RoleSessionName": "issuary"} | (
                {"ExternalId": access.aws_external_id} if access.aws_external_id else {}
            )
            fetcher = AssumeRoleCredentialFetcher(core.create_client, core.get_credentials(), access.aws_role, role)
            provider.credentials = DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")
        provider()
        return provider, profile
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
        raise StorageError(f"There is no usable key for s3://{bucket}: {error}. {AWS_REMEDY}.") from None


def _region_of(bucket: str, endpoint: str) -> str | None:
    """S3 tells anyone, even as it refuses. obstore follows no redirect to the right region."""
    try:
        with urllib.request.urlopen(urllib.request.Request(f"{endpoint}/{bucket}", method="HEAD"), timeout=10) as reply:
            headers = reply.headers
    except urllib.error.HTTPError as refusal:
        headers = refusal.headers
    except (OSError, ValueError):
        return None
    region: str | None = headers.get("x-amz-bucket-region")
    return region


def gcs_settings(bucket: str) -> Settings:
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
        return {
            "base_url": (emulator if "://" in emulator else f"http://{emulator}").rstrip("/"),
            "credential_provider": lambda: {"token": "none", "expires_at": None},
        }
    if any(name.startswith("GOOGLE_SERVICE_ACCOUNT") for name in os.environ):
        return {}  # obstore's own variables.

    import google.auth
    import google.auth.exceptions
    from obstore.auth.google import GoogleCredentialProvider

    try:
        provider = GoogleCredentialProvider(google.auth.default(scopes=[_GOOGLE_SCOPE])[0])
        provider()
    except google.auth.exceptions.GoogleAuthError as error:
        raise StorageError(f"There is no usable key for gs://{bucket}: {error.args[0]}. {GOOGLE_REMEDY}.") from None
    return {"credential_provider": provider}
