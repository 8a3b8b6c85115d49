"""Alerts in Sentry, through Spidermon."""

import logging
from typing import Any

from issuary._alerts import Alert
from issuary._dashboard import job_link
from issuary.errors import MissingExtraError
from shub_workflow.utils.alert_sender import AlertSenderMixin

logger = logging.getLogger("shub_workflow.script")


class SentryMixin(AlertSenderMixin):
    """Makes `send_messages` send an event to Sentry, as the settings `SPIDERMON_SENTRY_*` say.

    List it before the script's class among the bases.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        try:
            from spidermon.contrib.actions.sentry import SendSentryMessage
        except ImportError as error:
            raise MissingExtraError("Sending to Sentry", "spidermon") from error
        super().__init__(*args, **kwargs)
        settings = self.project_settings
        self.sentry_handler: Any = SendSentryMessage(
            sentry_dsn=settings.get("SPIDERMON_SENTRY_DSN"),
            fake=settings.getbool("SPIDERMON_SENTRY_FAKE"),
            sentry_log_level=settings.get("SPIDERMON_SENTRY_LOG_LEVEL"),
            project_name=settings.get("SPIDERMON_SENTRY_PROJECT_NAME"),
            environment=settings.get("SPIDERMON_SENTRY_ENVIRONMENT_TYPE"),
        )
        self.register_sender_method(self.send_sentry_message)

    def send_sentry_message(self) -> None:
        """Send the queued messages as one event, if there are any. Raises unless Sentry accepts it."""
        from shub_workflow.contrib._sentry_transport import waiting_for_sentry

        if not self.messages:
            return
        handler = self.sentry_handler
        alert = Alert(f"{handler.project_name} | {handler.environment} | {self.args.subject}", self.messages)
        message = {"title": alert.subject, "failure_reasons": alert.body}
        if key := self.get_own_jobkey_from_env():
            message["job_link"] = job_link(key)
        if handler.fake:
            logger.info("Not sent to Sentry, since SPIDERMON_SENTRY_FAKE is set:\n%s\n%s", alert.subject, alert.body)
        else:
            with waiting_for_sentry():
                handler.send_message(message)
