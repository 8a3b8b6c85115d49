"""Alerts, as servers on loopback receive them."""

import base64
import email
import email.policy
import json
import logging
import re
import subprocess
import sys
from email.mime.text import MIMEText
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from alert_support import as_slack, receiver, set_settings  # noqa: F401
from support import script

from issuary._alerts import Alert, deliver, url_destinations
from issuary.errors import ConfigurationError
from shub_workflow.contrib.sentry import SentryMixin
from shub_workflow.contrib.slack import SlackMixin
from shub_workflow.script import BaseScript
from shub_workflow.utils.alert_sender import AlertError, AlertSenderMixin
from shub_workflow.utils.sesemail import SESHelper, SESMailSenderMixin

# ruff: noqa: F811


class Plain(BaseScript):
    project_required = False

    def run(self):
        pass


def build(mixin, *argv, **attributes):
    return type("Alerting", (mixin, Plain), attributes)(list(argv))


def send(sender, *messages):
    for message in messages:
        sender.append_message(message)
    sender.send_messages()


def refuse():
    raise OSError("down")


@pytest.mark.parametrize(
    ("storage", "link"),
    [("http://127.0.0.1:9/", "http://127.0.0.1:9/#/job/1/2/3"), ("", "https://app.zyte.com/p/1/2/3")],
    ids=["local", "Scrapy Cloud"],
)
def test_an_alert_needs_no_script_and_links_to_the_cloud_of_its_job(receiver, monkeypatch, storage, link):
    monkeypatch.setenv("SHUB_STORAGE", storage)
    deliver(Alert("Shop", ["No prices.", "Größe?"], "1/2/3"), url_destinations([receiver.url()]))
    (post,) = receiver.posted()
    assert post["title"] == "Shop"
    assert post["message"] == f"No prices.\nGröße?\n{link}"


def test_the_error_has_the_destinations_that_are_still_owed_the_alert(receiver):
    receiver.answer = lambda request: (500 if request.path == "/down" else 200, "")
    down, up = url_destinations([receiver.url("down"), receiver.url("up")])
    with pytest.raises(AlertError, match=r"did not reach alert URL 1 \(JSON\)\.") as failure:
        deliver(Alert("Shop", ["No prices."]), [down, up])
    assert failure.value.failed == [down]
    assert receiver.texts("up") == ["No prices."]


def test_a_url_is_tried_again_after_a_passing_failure(receiver):
    statuses = [503, 200, 200]
    receiver.answer = lambda request: (statuses.pop(0), "")
    deliver(Alert("Shop", ["No prices."]), url_destinations([receiver.url()]))
    assert statuses == [200]


@pytest.mark.parametrize(("option", "posts", "lines_sent"), [("", 3, 500), ("?overflow=truncate", 1, 199)])
def test_a_long_alert_is_split_unless_its_url_says_otherwise(receiver, monkeypatch, option, posts, lines_sent):
    monkeypatch.setattr("apprise.plugins.discord.NotifyDiscord.notify_url", f"http://{receiver.address}")
    receiver.answer = lambda request: (400 if len(json.loads(request.body)["content"]) > 2000 else 200, "")
    lines = [f"Line {number:04}" for number in range(500)]
    deliver(Alert("Shop", lines), url_destinations([f"discord://{'1' * 18}/{'t' * 64}{option}"]))
    texts = [json.loads(request.body)["content"] for request in receiver.requests]
    assert len(texts) == posts
    assert re.findall(r"Line \d{4}", "".join(texts)) == lines[:lines_sent]


def test_urls_come_from_the_class_the_option_the_setting_and_the_environment(receiver, monkeypatch):
    set_settings(monkeypatch, ISSUARY_ALERT_URLS=f"{receiver.url('c')} {receiver.url('a')}")
    monkeypatch.setenv("ISSUARY_ALERT_URLS", f"{receiver.url('d')}\n{receiver.url('e')},{receiver.url('f')}")
    send(build(AlertSenderMixin, "--alert", receiver.url("b"), alert_urls=[receiver.url("a")]), "No prices.")
    assert [request.path for request in receiver.requests] == ["/a", "/b", "/c", "/d", "/e", "/f"]


def test_a_scripts_own_alert_option_is_left_to_it():
    class Own(AlertSenderMixin, Plain):
        def add_argparser_options(self):
            super().add_argparser_options()
            self.argparser.add_argument("--alert")

    assert Own(["--alert", "loudly"]).args.alert == "loudly"


@pytest.mark.parametrize(
    ("url", "status", "exit_status"),
    [
        ("json://user:s3cret@{}/s3cret?key=s3cret", 200, 0),
        ("json://user:s3cret@{}/s3cret?key=s3cret", 500, 1),
        ("json://user:s3cret@127.0.0.1:9/s3cret", 200, 1),
        ("json://user:s3cret@{}/s3cret?method=s3cret", 200, 1),
        ("s3cret://s3cret/s3cret", 200, 1),
    ],
    ids=["accepted", "refused", "no answer", "wrong option", "unknown service"],
)
def test_a_url_is_in_no_log_and_no_error(receiver, monkeypatch, url, status, exit_status):
    receiver.answer = lambda request: (status, request.path)
    monkeypatch.setenv("ISSUARY_ALERT_URLS", url.format(receiver.address))
    source = """
        import logging
        from issuary import _alerts

        logging.basicConfig(level=1)
        _alerts.PAUSES_SECS = [0]
        try:
            _alerts.deliver(_alerts.Alert("Shop", ["No prices."]), _alerts.url_destinations())
        finally:
            logging.debug("Logging goes on.")
    """
    done = subprocess.run(script(source), capture_output=True, text=True, timeout=60)
    assert done.returncode == exit_status
    assert "Logging goes on." in done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def test_a_wrong_url_is_refused_before_there_is_an_alert(receiver):
    with pytest.raises(ConfigurationError, match="Alert URL 2 is not"):
        build(AlertSenderMixin, "--alert", receiver.url(), "--alert", "nonsense")


def test_all_senders_are_tried_before_a_failure_is_raised(receiver, log):
    sender = build(AlertSenderMixin, "--alert", receiver.url())
    sender.register_sender_method(refuse)
    with pytest.raises(AlertError, match=r"sender 1 \(refuse\)"):
        send(sender, "No prices.")
    assert receiver.texts() == ["No prices."]
    assert "OSError: down" in log.text


def test_a_message_is_sent_once(receiver):
    sender = build(AlertSenderMixin, "--alert", receiver.url())
    for messages in (["one", "two"], [], ["three"]):
        send(sender, *messages)
    assert receiver.texts() == ["one\ntwo", "three"]


def test_after_a_failure_each_sender_gets_only_what_it_lacks():
    sender, steady, shaky, moods = build(AlertSenderMixin), [], [], [refuse, refuse, list]
    sender.register_sender_method(lambda: steady.append(sender.messages))
    sender.register_sender_method(lambda: (moods.pop(0)(), shaky.append(sender.messages)))
    for messages in (["one"], []):
        with pytest.raises(AlertError):
            send(sender, *messages)
    send(sender, "two")
    assert steady == [["one"], ["two"]]
    assert shaky == [["one", "two"]]
    assert sender.messages == []


def test_an_alert_with_nowhere_to_go_is_logged_and_kept(log):
    send(sender := build(AlertSenderMixin), "No prices.")
    assert "No prices." in log.text
    assert log.records[-1].levelno == logging.ERROR
    assert sender.messages == ["No prices."]


@pytest.mark.parametrize(
    ("mixin", "module", "extra"),
    [
        (AlertSenderMixin, "apprise", "apprise"),
        (SlackMixin, "spidermon.contrib.actions.slack", "spidermon"),
        (SentryMixin, "spidermon.contrib.actions.sentry", "spidermon"),
    ],
)
def test_a_missing_extra_gives_its_install_command(receiver, monkeypatch, mixin, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install '.\[{extra}\]'"):
        build(mixin, "--alert", receiver.url())


def test_slack_gets_one_text_for_each_recipient(receiver, monkeypatch):
    as_slack(receiver, monkeypatch, "#crawls, @OnCall")
    sender = build(SlackMixin, "--subject", "Daily")
    monkeypatch.setenv("SHUB_JOBKEY", "1/2/3")
    send(sender, "one", "two")
    posts = receiver.posted("chat.postMessage")
    assert [post["channel"] for post in posts] == ["#crawls", "U1"]
    assert {post["text"] for post in posts} == {"shop | Daily\none\ntwo\nhttp://127.0.0.1:9/#/job/1/2/3"}
    assert receiver.requests[-1].headers["Authorization"] == "Bearer dummy-token"


@pytest.mark.parametrize("unknown", ["#gone", "@nobody"])
def test_a_recipient_that_slack_lacks_is_a_failure_that_stops_no_other(receiver, monkeypatch, log, unknown):
    as_slack(receiver, monkeypatch, [unknown, "#crawls"])
    with pytest.raises(AlertError):
        send(build(SlackMixin), "No prices.")
    assert receiver.posted("chat.postMessage")[-1]["channel"] == "#crawls"
    assert f"Cannot send to {unknown}" in log.text


def test_slack_without_recipients_is_a_failure(receiver, monkeypatch, log):
    as_slack(receiver, monkeypatch, [])
    with pytest.raises(AlertError):
        send(build(SlackMixin), "No prices.")
    assert "Set SPIDERMON_SLACK_RECIPIENTS" in log.text


def as_sentry(receiver, monkeypatch, **more):
    names = {"DSN": f"http://dummy@{receiver.address}/7", "PROJECT_NAME": "shop", "ENVIRONMENT_TYPE": "live", **more}
    set_settings(monkeypatch, **{f"SPIDERMON_SENTRY_{name}": value for name, value in names.items()})


@pytest.mark.filterwarnings("ignore:sentry_sdk.configure_scope")
def test_sentry_gets_one_event_with_a_line_for_each_message(receiver, monkeypatch):
    as_sentry(receiver, monkeypatch, LOG_LEVEL="warning")
    sender = build(SentryMixin, default_subject="Daily")
    monkeypatch.setenv("SHUB_JOBKEY", "1/2/3")
    send(sender, "one", 2000 * "o")
    (request,) = receiver.requests
    event = json.loads(request.body.splitlines()[2])
    assert request.path == "/api/7/envelope/"
    assert "sentry_key=dummy" in request.headers["X-Sentry-Auth"]
    assert [line.strip() for line in event["message"].split("\n")] == ["shop | live | Daily", "one", 2000 * "o"]
    assert event["level"] == "warning"
    assert event["extra"]["job_link"] == "http://127.0.0.1:9/#/job/1/2/3"


@pytest.mark.filterwarnings("ignore:sentry_sdk.configure_scope")
@pytest.mark.parametrize("status", [403, 429, 500])
def test_an_event_that_sentry_refuses_is_a_failure(receiver, monkeypatch, status):
    as_sentry(receiver, monkeypatch)
    receiver.answer = lambda request: (status, "")
    with pytest.raises(AlertError, match="send_sentry_message"):
        send(build(SentryMixin), "No prices.")


each_service = pytest.mark.parametrize(("mixin", "pose"), [(SlackMixin, as_slack), (SentryMixin, as_sentry)])


@each_service
def test_nothing_is_sent_without_messages(receiver, monkeypatch, mixin, pose):
    pose(receiver, monkeypatch)
    send(build(mixin))
    assert receiver.requests == []


@each_service
def test_a_fake_sender_logs_instead(receiver, monkeypatch, log, mixin, pose):
    pose(receiver, monkeypatch)
    settings = Plain([]).project_settings.copy_to_dict()
    ours = {name: value for name, value in settings.items() if name.startswith("SPIDERMON_")}
    set_settings(monkeypatch, **ours, SPIDERMON_SLACK_FAKE="True", SPIDERMON_SENTRY_FAKE="True")
    send(build(mixin), "No prices.")
    assert receiver.requests == []
    assert log.messages[-1].endswith("No Subject\nNo prices.")


@pytest.fixture
def ses(receiver, monkeypatch):
    """It takes mail for anyone but `gone@`. Calling it gives the form of each request."""

    def answer(request):
        if dict(parse_qsl(request.body.decode()))["Destinations.member.1"].startswith("gone@"):
            return 400, "<ErrorResponse><Error><Code>MessageRejected</Code></Error></ErrorResponse>"
        result = "<SendRawEmailResult><MessageId>m</MessageId></SendRawEmailResult>"
        return 200, f"<SendRawEmailResponse>{result}</SendRawEmailResponse>"

    receiver.answer = answer
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{receiver.address}")
    return lambda: [dict(parse_qsl(request.body.decode())) for request in receiver.requests]


def mail_of(form):
    return email.message_from_bytes(base64.b64decode(form["RawMessage.Data"]), policy=email.policy.default)


def mail(helper, to=("to@example.com",), message=None, **options):
    return helper.send_ses_email("from@example.com", to, message or helper.build_email_message("Done."), **options)


def test_each_recipient_gets_the_mail_once_and_blind_copies_stay_hidden(ses):
    more = {"cc_addrs": ["cc@example.com", "to@example.com"], "bcc_addrs": ["bcc@example.com"]}
    replies = mail(SESHelper("key", "secret"), ["Qualität <to@example.com>"], reply_to="re@example.com", **more)
    assert [reply["MessageId"] for reply in replies] == 3 * ["m"]
    assert [form["Destinations.member.1"] for form in ses()] == [f"{name}@example.com" for name in ("to", "cc", "bcc")]
    assert {name: str(value) for name, value in mail_of(ses()[0]).items() if "@" in value} == {
        "From": "from@example.com",
        "To": "Qualität <to@example.com>",
        "Cc": "cc@example.com, to@example.com",
        "Reply-To": "re@example.com",
    }


def test_a_message_can_be_sent_again_to_others(ses):
    message = (helper := SESHelper("key", "secret")).build_email_message("Done.")
    mail(helper, message=message, cc_addrs=["cc@example.com"])
    mail(helper, "other@example.com", message)
    assert mail_of(ses()[-1]).get_all("To") == ["other@example.com"]
    assert "Cc" not in mail_of(ses()[-1])


def test_attachments_arrive_byte_for_byte(ses):
    files = {"plot.png": b"\x89PNG\n", 'größe "1".csv': b"gr\xf6\xdfe\r\n", "items.jl.gz": b"\x1f\x8b"}
    for name, content in files.items():
        Path(name).write_bytes(content)
    image, *texts = (Path(name).resolve() for name in files)
    helper = SESHelper("key", "secret")
    mail(helper, message=helper.build_email_message("Größe", [image], texts, [MIMEText("<p>", "html")]))
    body, *attached, other = mail_of(ses()[0]).iter_parts()
    assert body.get_content() == "Größe"
    assert {part.get_filename(): part.get_payload(decode=True) for part in attached} == files
    assert [part.get_content_type() for part in attached] == ["image/png", "text/plain", "application/gzip"]
    assert other.get_content_type() == "text/html"


def test_a_subject_stays_one_header(ses):
    helper = SESHelper("key", "secret")
    mail(helper, message=helper.build_email_message("Done.", subject="Größe\r\nBcc: x", subject_prefix="[Shop]"))
    assert mail_of(ses()[0])["Subject"] == "[Shop] Größe Bcc: x"


@pytest.mark.parametrize(
    ("of_helper", "of_call", "region"),
    [(None, None, "us-east-1"), ("eu-west-1", None, "eu-west-1"), ("eu-west-1", "eu-north-1", "eu-north-1")],
)
def test_mail_goes_with_the_given_key_to_the_given_region(ses, receiver, of_helper, of_call, region):
    mail(SESHelper("given-key", "secret", of_helper), region=of_call)
    key, _, signed_for, *_ = receiver.requests[0].headers["Authorization"].partition("Credential=")[2].split("/")
    assert key == "given-key"
    assert signed_for == region


def test_a_refused_recipient_is_a_failure_that_stops_no_other(ses):
    with pytest.raises(AlertError, match=r"did not reach gone@example.com\. "):
        mail(SESHelper("key", "secret"), ["gone@example.com", "to@example.com"])
    assert ses()[-1]["Destinations.member.1"] == "to@example.com"


def test_an_empty_key_is_refused():
    with pytest.raises(AssertionError, match="empty AWS key"):
        SESHelper("", "secret")


def mail_from_a_script(monkeypatch, **settings):
    set_settings(monkeypatch, **{f"AWS_EMAIL_{name}": value for name, value in settings.items()})
    sender = build(SESMailSenderMixin)
    sender.notification_emails.append("to@example.com")
    sender.send_ses_email("Done.", "Daily")


def test_a_script_mails_from_the_address_in_its_settings(ses, receiver, monkeypatch):
    mail_from_a_script(monkeypatch, ACCESS_KEY="k", SECRET_KEY="s", FROM_ADDR="shop@example.com", REGION="eu-west-1")
    assert ses()[0]["Source"] == "shop@example.com"
    assert mail_of(ses()[0])["Subject"] == "[Zyte] Daily"
    assert "/eu-west-1/ses/" in receiver.requests[0].headers["Authorization"]


def test_a_script_mails_from_no_address_that_it_was_not_given(ses, monkeypatch):
    with pytest.raises(ConfigurationError, match="Set AWS_EMAIL_FROM_ADDR"):
        mail_from_a_script(monkeypatch, ACCESS_KEY="k", SECRET_KEY="s")


def test_a_script_without_the_key_warns_and_mails_nothing(ses, monkeypatch, log):
    mail_from_a_script(monkeypatch, FROM_ADDR="shop@example.com")
    assert ses() == []
    assert "No email is sent" in log.text
