"""Sentry's client sends in the background, and drops what fails. An alert must arrive or raise."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import requests
from sentry_sdk import Client
from sentry_sdk.envelope import Envelope
from sentry_sdk.transport import Transport
from spidermon.contrib.actions import sentry as action

_TIMEOUT_SECS = 30
# The longest text in an event. By default, some releases of the client cut one at 1,024 characters.
_MOST_CHARACTERS = 100_000


class _WaitingTransport(Transport):
    """Posts each event at once, and raises unless Sentry accepts it."""

    def capture_envelope(self, envelope: Envelope) -> None:
        assert self.parsed_dsn, "Spidermon refuses to start without a DSN."
        auth = self.parsed_dsn.to_auth("issuary")
        headers = {"X-Sentry-Auth": auth.to_header(), "Content-Type": "application/x-sentry-envelope"}
        requests.post(
            auth.get_api_url(), envelope.serialize(), headers=headers, timeout=_TIMEOUT_SECS
        ).raise_for_status()


@contextmanager
def waiting_for_sentry() -> Iterator[None]:
    """Make Spidermon use `_WaitingTransport` within the block. It takes no options for the clients that it builds."""
    stock = action.Client
    # The default integrations would patch the whole process, and add its command line to events.
    action.Client = partial(
        Client, transport=_WaitingTransport, default_integrations=False, max_value_length=_MOST_CHARACTERS
    )
    try:
        yield
    finally:
        action.Client = stock
