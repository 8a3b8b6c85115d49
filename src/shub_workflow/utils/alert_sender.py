"""A script's queue of messages, and the senders that take them to people."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from issuary._alerts import URLS_VARIABLE, Alert, AlertError, Destination, deliver, url_destinations
from shub_workflow.script import BaseScript

__all__ = ["AlertError", "AlertSenderMixin"]

logger = logging.getLogger("shub_workflow.script")


class AlertSenderMixin(BaseScript):
    """A script that gathers messages, and sends them as one alert when `send_messages` is called."""

    default_subject = "No Subject"
    alert_urls: Sequence[str] = ()
    """Apprise URLs, besides those of `--alert` and of the setting or variable `ISSUARY_ALERT_URLS`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.messages: list[str] = []
        self.registered_senders: list[Callable[[], object]] = []
        self._sent_counts: Counter[str] = Counter()
        """For each destination, how many of the queued messages it has already been sent."""
        super().__init__(*args, **kwargs)
        self._url_destinations()  # A wrong URL must show now, and not on the day of the first alert.

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        self.argparser.add_argument("--subject", default=self.default_subject, help="the subject of the alert")

    def _add_yielding_options(self) -> None:
        super()._add_yielding_options()
        self.argparser.add_unless_taken(
            "--alert", dest="_alert_urls", action="append", metavar="URL", help="an Apprise URL; may be repeated"
        )

    def append_message(self, message: str) -> None:
        """Queue a message for the next `send_messages`."""
        self.messages.append(message)

    def register_sender_method(self, sender: Callable[[], object]) -> None:
        """Have each `send_messages` call `sender()`, which must send `self.messages`, and raise if that fails."""
        self.registered_senders.append(sender)

    def send_messages(self) -> None:
        """Send the queued messages through every sender and URL, and then raise `AlertError` if any failed.

        The queue is emptied only when all have succeeded. If you call this again after a failure, each destination gets
        only the messages that it lacks.
        """
        destinations = [
            Destination(f"sender {number} ({getattr(sender, '__name__', 'unnamed')})", partial(self._call, sender))
            for number, sender in enumerate(self.registered_senders, 1)
        ]
        if self.messages:
            logger.warning("Alert: %s\n%s", self.args.subject, Alert("", self.messages).body)
            destinations += self._url_destinations()
            if not destinations:
                logger.error("Nobody is told of this alert. Set %s, or register a sender.", URLS_VARIABLE)
                return
        alert = Alert(self.args.subject, self.messages, self.get_own_jobkey_from_env())
        deliver(alert, [Destination(each.name, partial(self._send_what_is_new, each)) for each in destinations])
        self.messages = []
        self._sent_counts.clear()

    def _send_what_is_new(self, destination: Destination, alert: Alert) -> None:
        if not (sent := self._sent_counts[destination.name]):
            destination.send(alert)
        elif rest := alert.messages[sent:]:
            destination.send(alert._replace(messages=rest))
        self._sent_counts[destination.name] = len(alert.messages)

    def _call(self, sender: Callable[[], object], alert: Alert) -> None:
        queued, self.messages = self.messages, list(alert.messages)
        try:
            sender()
        finally:
            self.messages = queued

    def _url_destinations(self) -> list[Destination]:
        setting = self.project_settings.get(URLS_VARIABLE) or ()
        groups = self.alert_urls, getattr(self.args, "_alert_urls", None) or (), setting
        return url_destinations(url for urls in groups for url in (urls.split() if isinstance(urls, str) else urls))
