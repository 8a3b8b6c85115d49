"""A server on loopback that stands in for a webhook, Slack, Sentry and SES, and keeps what it is sent."""

import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from issuary import _alerts


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiving)
        self.address = f"127.0.0.1:{self.server_port}"
        self.requests = []
        self.answer = lambda request: (200, "{}")
        """Gives the status and the body of the reply."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, path="hook"):
        """As Apprise names it."""
        return f"json://{self.address}/{path}"

    def posted(self, path="hook"):
        return [json.loads(request.body) for request in self.requests if request.path == f"/{path}"]

    def texts(self, path="hook"):
        return [post["message"] for post in self.posted(path)]


class _Receiving(BaseHTTPRequestHandler):
    def do_POST(self):
        request = Request(self.path, dict(self.headers), self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.server.requests.append(request)
        status, body = self.server.answer(request)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def receiver(monkeypatch):
    """No alert of a test can reach Slack itself, nor the URLs of whoever runs it."""
    from spidermon.contrib.actions import slack

    with Receiver() as server:
        monkeypatch.setattr(slack, "WebClient", partial(slack.WebClient, base_url=f"http://{server.address}/"))
        monkeypatch.delenv(_alerts.URLS_VARIABLE, raising=False)
        monkeypatch.setattr(_alerts, "PAUSES_SECS", (0, 0, 0))
        yield server
        server.shutdown()


def set_settings(monkeypatch, **settings):
    """As the dashboard gives them to a job."""
    monkeypatch.setenv("SHUB_SETTINGS", json.dumps({"project_settings": settings}))


def as_slack(receiver, monkeypatch, recipients="#crawls"):
    """Slack has the user `oncall`, and every channel but `#gone`."""

    def answer(request):
        if request.path == "/users.list":
            return 200, json.dumps({"ok": True, "members": [{"name": "oncall", "id": "U1"}]})
        is_there = json.loads(request.body)["channel"] != "#gone"
        return 200, json.dumps({"ok": True} if is_there else {"ok": False, "error": "channel_not_found"})

    receiver.answer = answer
    names = {"SENDER_TOKEN": "dummy-token", "SENDER_NAME": "shop", "RECIPIENTS": recipients}
    set_settings(monkeypatch, **{f"SPIDERMON_SLACK_{name}": value for name, value in names.items()})
