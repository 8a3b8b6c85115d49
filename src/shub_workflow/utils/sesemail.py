"""Email through Amazon SES."""

import logging
import mimetypes
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from email import encoders, policy
from email.message import Message
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import formataddr, parseaddr
from functools import partial
from pathlib import Path
from typing import Any

from issuary._alerts import Alert, Destination, deliver
from issuary.errors import ConfigurationError
from shub_workflow.script import BaseScriptProtocol

logger = logging.getLogger("shub_workflow.script")

Paths = Iterable[str | os.PathLike[str]]


def _addresses(given: Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _attachment(path: Path, content_type: str) -> MIMEBase:
    """A MIME attachment with the file's bytes, unchanged."""
    kind, subtype = ("application/gzip" if path.suffix == ".gz" else content_type).split("/")
    part = MIMEBase(kind, subtype, policy=policy.SMTP)
    if kind == "text":
        part.set_param("charset", "utf-8")
    part.set_payload(path.read_bytes())
    encoders.encode_base64(part)
    part.add_header("Content-Disposition", "attachment", filename=path.name)
    return part


class SESHelper:
    """Builds messages, and sends them with one AWS key."""

    DEFAULT_SES_REGION = "us-east-1"
    DEFAULT_EMAIL_SUBJECT_PREFIX = "[Zyte]"
    DEFAULT_EMAIL_SUBJECT = "Notification from Zyte"
    DEFAULT_FROM_ADDR: str | None = None

    def __init__(self, aws_key: str, aws_secret: str, aws_region: str | None = None) -> None:
        if not (aws_key and aws_secret):
            raise AssertionError("SESHelper got an empty AWS key or secret. Give it both.")
        self.aws_key, self.aws_secret = aws_key, aws_secret
        self.aws_region = aws_region or self.DEFAULT_SES_REGION

    def build_email_message(
        self,
        body: str,
        image_attachments: Paths | None = None,
        text_attachments: Paths | None = None,
        other_attachments: Iterable[Message] | None = None,
        subject_prefix: str | None = None,
        subject: str | None = None,
    ) -> MIMEMultipart:
        """Build a plain-text email. Image and text attachments are local paths, and the others are MIME parts."""
        message = MIMEMultipart(policy=policy.SMTP)
        line = f"{subject_prefix or self.DEFAULT_EMAIL_SUBJECT_PREFIX} {subject or self.DEFAULT_EMAIL_SUBJECT}"
        message["Subject"] = " ".join(line.splitlines()).strip()
        message.attach(MIMEText(body))
        for path in map(Path, image_attachments or ()):
            message.attach(_attachment(path, mimetypes.guess_type(path)[0] or "application/octet-stream"))
        for path in map(Path, text_attachments or ()):
            message.attach(_attachment(path, "text/plain"))
        for part in other_attachments or ():
            message.attach(part)
        return message

    def send_ses_email(
        self,
        from_addr: str,
        to_addrs: Sequence[str],
        msg: Message,
        region: str | None = None,
        cc_addrs: Sequence[str] | None = None,
        bcc_addrs: Sequence[str] | None = None,
        reply_to: str | None = None,
    ) -> list[dict[str, Any]]:
        """Send the email to each recipient separately, and return SES's replies.

        If any of them failed, `AlertError` is raised after all were tried.
        """
        from botocore.session import Session

        to, cc, bcc = map(_addresses, (to_addrs, cc_addrs, bcc_addrs))
        for header, addresses in {"From": [from_addr], "To": to, "Cc": cc, "Reply-To": _addresses(reply_to)}.items():
            del msg[header]
            if addresses:
                msg[header] = ", ".join(addresses)
        request = {"Source": formataddr(parseaddr(from_addr)), "RawMessage": {"Data": msg.as_bytes()}}
        keys = {"aws_access_key_id": self.aws_key, "aws_secret_access_key": self.aws_secret}
        replies = []
        with closing(Session().create_client("ses", region or self.aws_region, **keys)) as client:

            def send(address: str, alert: Alert) -> None:
                replies.append(client.send_raw_email(Destinations=[address], **request))

            recipients = dict.fromkeys(parseaddr(address)[1] or address for address in (*to, *cc, *bcc))
            deliver(Alert(str(msg["Subject"]), ()), [Destination(each, partial(send, each)) for each in recipients])
        return replies


class SESMailSenderMixin(BaseScriptProtocol):
    """Lets a script send email, with the key in the settings `AWS_EMAIL_ACCESS_KEY` and `AWS_EMAIL_SECRET_KEY`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.notification_emails: list[str] = []
        self.cc_emails: list[str] = []
        self.bcc_emails: list[str] = []
        super().__init__(*args, **kwargs)
        key, secret, region = (
            self.project_settings.get(f"AWS_EMAIL_{name}") for name in ("ACCESS_KEY", "SECRET_KEY", "REGION")
        )
        self.seshelper = SESHelper(key, secret, region) if key and secret else None
        if self.seshelper is None:
            logger.warning("No email is sent, since AWS_EMAIL_ACCESS_KEY and AWS_EMAIL_SECRET_KEY are not both set.")

    def send_ses_email(
        self, body: str, subject: str, text_attachments: Paths | None = None, image_attachments: Paths | None = None
    ) -> None:
        """Send an email to `notification_emails`, `cc_emails` and `bcc_emails`.

        Nothing is sent if the AWS key is not set, or if `notification_emails` is empty.
        """
        if self.seshelper is None or not self.notification_emails:
            return
        sender = self.project_settings.get("AWS_EMAIL_FROM_ADDR") or self.seshelper.DEFAULT_FROM_ADDR
        if not sender:
            raise ConfigurationError(
                "The email has no sender. Set AWS_EMAIL_FROM_ADDR to an address that SES verified."
            )
        message = self.seshelper.build_email_message(body, image_attachments, text_attachments, subject=subject)
        self.seshelper.send_ses_email(
            sender, self.notification_emails, message, cc_addrs=self.cc_emails, bcc_addrs=self.bcc_emails
        )
