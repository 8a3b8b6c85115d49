"""A real local cloud, and a wrapper in front of it that injects faults."""

import http.client
import itertools
import json
import subprocess
import textwrap
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import requests
from scrapinghub import ScrapinghubClient
from support import ISSUARY, copy_tracked, issuary, wait_for

SPIDERS = """

class Plain(scrapy.Spider):
    name = "plain"

    async def start(self):
        yield {"value": getattr(self, "value", None), "colour": self.settings["COLOUR"]}
"""
WAIT = """
import os, sys, time

open(sys.argv[1] + ".started", "w").close()
while not os.path.exists(sys.argv[1]):
    time.sleep(0.01)
"""


def make_project(root):
    """The example project, with a spider that needs no site and a script that waits until a file exists."""
    copy_tracked("example", root)
    with Path(root, "shop/spiders.py").open("a") as file:
        file.write(SPIDERS)
    Path(root, "wait.py").write_text(WAIT)
    return Path(root).resolve()


class Cloud:
    _project_ids = itertools.count(100)

    def __init__(self, root, process):
        self.root, self.process = root, process
        self.variables = json.loads(issuary("env", "--json", cwd=root).stdout)
        self.url = self.variables["SHUB_STORAGE"]
        self.use_new_project()

    def client(self, key=None, **options):
        endpoints = {"dash_endpoint": self.url + "api/", "endpoint": self.url, "jobq_endpoint": self.url}
        return ScrapinghubClient(key or self.variables["SH_APIKEY"], **endpoints, max_retries=0, **options)

    def use_new_project(self):
        self.project_id = next(self._project_ids)
        self.project = self.client().get_project(self.project_id)

    def add_script(self, name, source):
        (self.root / name).write_text(textwrap.dedent(source))

    def job(self, spider="plain", state="finished", **options):
        """A job in the given state, with no process behind it."""
        return self.project.jobs.run(spider, meta={"state": state, **options.pop("meta", {})}, **options)

    def finished_job(self, items, spider="plain", close_reason="finished", **options):
        return self.finish(self.job(spider, "running", **options), items, close_reason)

    def finish(self, job, items, close_reason="finished"):
        status, _ = self.request("POST", f"/items/{job.key}", "".join(json.dumps(item) + "\n" for item in items))
        assert status == 200
        job.finish(close_reason=close_reason)
        return job

    def request(self, method, path, body=None):
        reply = requests.request(method, self.url + path[1:], data=body, auth=(self.variables["SH_APIKEY"], ""))
        return reply.status_code, reply.text


def outcome_of(job):
    wait_for(lambda: job.metadata.get("state") == "finished", f"the end of {job.key}")
    return job.metadata.get("close_reason")


def log_of(job):
    return "\n".join(entry["message"] for entry in job.logs.iter())


@contextmanager
def serving(root, *args):
    with subprocess.Popen([ISSUARY, "serve", *args], cwd=root, stdout=subprocess.PIPE) as process:
        try:
            assert b"http://127.0.0.1:" in process.stdout.readline()
            yield Cloud(root, process)
        finally:
            process.terminate()


class Wrapper(ThreadingHTTPServer):
    """Passes requests on. `faults` maps a part of a path to what happens to the next requests that have it.

    A fault is a status, a status with headers and perhaps a body, "lose" (done, but no reply), ("break", n) or
    ("end", n) for a body that breaks off, or seems to end, after n bytes, or None for no fault.
    """

    request_queue_size = 64

    def __init__(self, cloud):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.upstream = urlsplit(cloud.url).netloc
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.faults, self.requests, self.before_forwarding = {}, [], lambda path: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def count(self, part):
        return sum(part in path for path in self.requests)


class _Forwarding(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.path)
        fault = next((queue.pop(0) for part, queue in self.server.faults.items() if part in self.path and queue), None)
        kind, detail, *content = fault if isinstance(fault, tuple) else (fault, {})
        if isinstance(kind, int):
            return self._reply(kind, detail, *content or [b"injected"])
        self.server.before_forwarding(self.path)
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        reply = upstream.getresponse()
        content = reply.read()
        upstream.close()
        if kind == "break":
            return self._reply(200, {"Content-Length": len(content)}, content[:detail])
        if kind != "lose":
            return self._reply(reply.status, {}, content[:detail] if kind == "end" else content)
        return None

    do_POST = do_DELETE = do_GET

    def _reply(self, status, headers, content):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass
