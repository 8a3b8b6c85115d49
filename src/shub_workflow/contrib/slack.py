"""Alerts in Slack, through Spidermon."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from issuary._alerts import Alert, Destination, deliver
from issuary.errors import ConfigurationError, MissingExtraError
from shub_workflow.utils import resolve_shub_jobkey
from shub_workflow.utils.alert_sender import AlertSenderMixin

if TYPE_CHECKING:
    from scrapy.settings import Settings

logger = logging.getLogger("shub_workflow.script")


class SlackSender:
    """Posts to the channels and users of the settings `SPIDERMON_SLACK_*`."""

    def __init__(self, project_settings: "Settings") -> None:
        try:
            from spidermon.contrib.actions.slack import SlackMessageManager
        except ImportError as error:
            raise MissingExtraError("Sending to Slack", "spidermon") from error
        self.recipients: list[str] = [name.strip() for name in project_settings.getlist("SPIDERMON_SLACK_RECIPIENTS")]
        self.slack_handler: Any = SlackMessageManager(
            sender_token=project_settings.get("SPIDERMON_SLACK_SENDER_TOKEN"),
            sender_name=project_settings.get("SPIDERMON_SLACK_SENDER_NAME"),
            fake=project_settings.getbool("SPIDERMON_SLACK_FAKE"),
        )

    def send_slack_messages(self, messages: Sequence[str], subject: str, attachments: str | None = None) -> None:
        """Post the messages as one text. Raises `AlertError` after trying all recipients, if any failed."""
        if not messages:
            return
        alert = Alert(f"{self.slack_handler.sender_name} | {subject}", messages, resolve_shub_jobkey())
        if self.slack_handler.fake:
            logger.info("Not sent to Slack, since SPIDERMON_SLACK_FAKE is set:\n%s\n%s", alert.subject, alert.body)
        elif self.recipients:
            deliver(alert, [Destination(name, partial(self._post, name, attachments)) for name in self.recipients])
        else:
            raise ConfigurationError("The message has no recipient in Slack. Set SPIDERMON_SLACK_RECIPIENTS.")

    def _post(self, recipient: str, attachments: str | None, alert: Alert) -> None:
        # Spidermon drops a message to a user whom it cannot find. It has the names in lower case.
        if recipient.startswith("@"):
            recipient = recipient.lower()
            if recipient[1:] not in self.slack_handler.users:
                raise ConfigurationError("Slack has no such user. Correct SPIDERMON_SLACK_RECIPIENTS.")
        self.slack_handler.send_message(recipient, f"{alert.subject}\n{alert.body}", attachments=attachments)


class SlackMixin(AlertSenderMixin):
    """Makes `send_messages` post to Slack. List it before the script's class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.sender = SlackSender(self.project_settings)
        self.register_sender_method(self.send_slack_queued_messages)

    def send_slack_queued_messages(self) -> None:
        """Post the queued messages, if there are any."""
        self.sender.send_slack_messages(self.messages, self.args.subject)
