"""The delivery of an alert. Every alert goes through `deliver`, whoever raises it."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from issuary._dashboard import job_link
from issuary.errors import ConfigurationError, IssuaryError, MissingExtraError

logger = logging.getLogger("issuary")

URLS_VARIABLE = "ISSUARY_ALERT_URLS"
PAUSES_SECS = (0, 1, 4)
"""The pause before each attempt at a URL."""

_one_at_a_time = threading.Lock()


class Alert(NamedTuple):
    """What a person must be told."""

    subject: str
    messages: Sequence[str]
    job_key: str | None = None
    """The job that raises it, if it is one."""

    @property
    def body(self) -> str:
        return "\n".join([*map(str, self.messages), *([job_link(self.job_key)] if self.job_key else [])])


class Destination(NamedTuple):
    """A place that takes alerts."""

    name: str
    """What logs and errors call it. It holds no secret."""
    send: Callable[[Alert], object]
    """Raises unless the alert was accepted."""


class AlertError(IssuaryError):
    """An alert did not reach the destinations in `failed`. All the others have it."""

    def __init__(self, message: str, failed: Sequence[Destination] = ()) -> None:
        super().__init__(message)
        self.failed = failed


def deliver(alert: Alert, destinations: Iterable[Destination]) -> None:
    """Try every destination, and then raise `AlertError` if any failed.

    Nothing is stored. For delivery at least once, store the alert first, and forget it once this has returned.
    """
    failed = []
    for destination in destinations:
        try:
            destination.send(alert)
        except Exception as error:
            failed.append(destination)
            is_explained = isinstance(error, IssuaryError)
            logger.error("Cannot send to %s: %s", destination.name, error, exc_info=not is_explained)
    if failed:
        names = ", ".join(destination.name for destination in failed)
        raise AlertError(f"The alert {alert.subject!r} did not reach {names}. The log has the cause.", failed)


def url_destinations(urls: Iterable[str] = ()) -> list[Destination]:
    """One for each of these Apprise URLs and of those in the environment. It checks their form, and sends nothing."""
    given = [urls] if isinstance(urls, str) else urls
    if not (distinct := dict.fromkeys([*given, *os.environ.get(URLS_VARIABLE, "").split()])):
        return []
    try:
        from apprise import Apprise, OverflowMode
    except ImportError:
        raise MissingExtraError("Sending alerts to URLs", "apprise") from None
    services = []
    with _without_logs():
        for number, url in enumerate(distinct, 1):
            # One text may be several URLs, with commas between them.
            if not (found := Apprise()).add(url):
                raise ConfigurationError(
                    f"Alert URL {number} is not one that Apprise can use. It is not shown, as it may hold "
                    "a secret. `apprise --dry-run URL` says what is wrong with it."
                )
            for service in found:
                # By default Apprise sends a long text whole, and a service such as Discord refuses it.
                if "overflow=" not in url:
                    service.overflow_mode = OverflowMode.SPLIT
                services.append(service)
    return [
        Destination(f"alert URL {number} ({service.service_name})", partial(_notify, Apprise(service)))
        for number, service in enumerate(services, 1)
    ]


def _notify(services: Any, alert: Alert) -> None:
    for pause in PAUSES_SECS:
        time.sleep(pause)
        with _without_logs():
            # Marked as text, the body is escaped for a service that takes HTML.
            if services.notify(alert.body, alert.subject, notify_type="failure", body_format="text"):
                return
    raise AlertError("it refused the alert, or did not answer. `apprise -vv -b test URL` says why.")


@contextmanager
def _without_logs() -> Iterator[None]:
    """Apprise, and each library under it, may log the URL from any thread. So the whole process is silent."""
    with _one_at_a_time:
        before = logging.root.manager.disable
        logging.disable()
        try:
            yield
        finally:
            logging.disable(before)
