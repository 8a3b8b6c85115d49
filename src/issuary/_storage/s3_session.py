"""botocore's client for S3. botocore finds the keys, the endpoint, the region, the proxy and the certificates."""

import logging
import os
from typing import Any

from botocore.config import Config
from botocore.credentials import AssumeRoleCredentialFetcher, CredentialResolver, DeferredRefreshableCredentials
from botocore.exceptions import NoCredentialsError
from botocore.loaders import create_loader
from botocore.session import Session

from issuary._storage.access import Access
from issuary._storage.bucket_client import CONNECTIONS_KEPT, Patience

# botocore's debug messages quote each request and reply, with tokens and a role's keys.
logging.getLogger("botocore").setLevel(logging.WARNING)

# A loader keeps the descriptions of the services, which take 16 MB and most of the time that a new client needs.
_LOADER = create_loader()


def create_client(access: Access, patience: Patience) -> Any:
    """A client whose calls also take `Headers`, for what botocore 1.35 has no parameters for, such as `If-Match`."""
    session = _new_session(access)
    if access.aws_key and access.aws_secret:
        session.set_credentials(access.aws_key, access.aws_secret, access.aws_token)
    if session.get_credentials() is None:
        raise NoCredentialsError
    if access.aws_role:
        provider = _Role(session, access)
        session = _new_session(access)
        session.register_component("credential_provider", CredentialResolver([provider]))
    session.get_credentials().get_frozen_credentials()  # A role that cannot be assumed fails now.
    config = Config(
        connect_timeout=patience.connect_secs,
        read_timeout=patience.silence_secs,
        retries={"mode": "standard", "total_max_attempts": 1},
        max_pool_connections=CONNECTIONS_KEPT,
    )
    client = session.create_client("s3", config=config)
    client.meta.events.register("provide-client-params.s3", _take_headers)
    client.meta.events.register("before-call.s3", _add_headers)
    return client


def _new_session(access: Access) -> Session:
    session = Session()
    session.register_component("data_loader", _LOADER)
    region = access.aws_region or os.environ.get("AWS_REGION") or session.get_config_variable("region")
    # If this is not the bucket's region, S3 says so, and the client follows.
    session.set_config_variable("region", region or "us-east-1")
    # Many servers that imitate S3 refuse the checksums that botocore has sent since 1.36. We send Content-MD5.
    session.set_config_variable("request_checksum_calculation", "when_required")
    session.set_config_variable("response_checksum_validation", "when_required")
    return session


class _Role:
    """A provider of a role's keys, which it gets and renews with the keys of another session."""

    METHOD = "assume-role"

    def __init__(self, source: Session, access: Access) -> None:
        options = {"RoleSessionName": "issuary"}
        if access.aws_external_id:
            options["ExternalId"] = access.aws_external_id
        keys = source.get_credentials()
        self._fetcher = AssumeRoleCredentialFetcher(source.create_client, keys, access.aws_role, options)

    def load(self) -> Any:
        return DeferredRefreshableCredentials(self._fetcher.fetch_credentials, self.METHOD)


def _take_headers(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    context["issuary_headers"] = params.pop("Headers", {})


def _add_headers(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    params["headers"].update(context["issuary_headers"])
