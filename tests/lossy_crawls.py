"""Real crawls that lose pages in every way, in one process. It prints the stats and the logged errors of each."""

import base64
import json
import logging
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import scrapy
from scrapy.crawler import CrawlerRunner
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import DropItem
from scrapy.utils.reactor import install_reactor
from twisted.internet import defer, task

REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"


class Site(BaseHTTPRequestHandler):
    """The path `/503-200` has the status 503 at first, and 200 from then on. A POST is a request to Zyte API."""

    def answer_to(self, path):
        answers = self.server.robots if path == "/robots.txt" else path[1:].partition("?")[0]
        self.server.visits[path] += 1
        return answers.split("-")[: self.server.visits[path]][-1]

    def do_GET(self):
        match self.answer_to(self.path):
            case "silence":
                pass
            case "gzip":
                self.reply(200, b"This is no gzip.", {"Content-Encoding": "gzip"})
            case "302":
                self.reply(302, b"", {"Location": "/200?moved"})
            case status:
                self.reply(int(status), b"User-agent: *\nDisallow: /200?private\n")

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = int(self.answer_to("/" + asked["url"].rpartition("/")[2]))
        reply = {"status": status, "type": "/download/error", "title": "Failed"}
        if status == 200:
            reply = {"url": asked["url"], "statusCode": 200, "session": asked.get("session")}
            reply["httpResponseBody"] = base64.b64encode(b"text").decode()
        self.reply(status, json.dumps(reply).encode(), {"Content-Type": "application/json"})

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Spider(scrapy.Spider):
    """What follows `?` in a page's address says what the spider does with it."""

    name = "pages"
    allowed_domains = ["127.0.0.1"]

    async def start(self):
        for request in self.start_requests():
            yield request

    def start_requests(self):
        for page in self.pages:
            if page == "raise":
                raise ValueError
            yield scrapy.Request(f"{self.site}/{page}", errback=self.note if "errback" in page else None)

    def note(self, failure):
        self.logger.error("Error downloading %s", failure.request)

    def parse(self, response):
        match action := response.url.partition("?")[2]:
            case "raise":
                raise ValueError
            case "complain":
                self.logger.error("Error processing %s", response)
            case "captcha":
                yield get_retry_request(response.request, spider=self, reason="captcha")
            case "offsite":
                yield scrapy.Request(response.url.replace("127.0.0.1", "localhost"))
            case "files":
                yield {"file_urls": [f"{self.site}/{file}" for file in ("200?file", "403?file", "silence?file")]}
            case _:
                yield {"action": action}


class Pipeline:
    def process_item(self, item, spider=None):
        if item.get("action") == "choke":
            raise ValueError
        if item.get("action") == "drop":
            raise DropItem("Unwanted")
        return item


class Proxies:
    """Asks again after a 407, and leaves no stat. It also fails as a browser does, with an error of its own."""

    def process_request(self, request, spider=None):
        if request.url.endswith("browser"):
            raise RuntimeError("Page.goto: Timeout 30000ms exceeded")

    def process_response(self, request, response, spider=None):
        return request.replace(dont_filter=True) if response.status == 407 else response


def crawls(site):
    """For each crawl its pages, the answers for robots.txt, and its settings."""
    zyte = {"ADDONS": {"scrapy_zyte_api.Addon": 500}, "ZYTE_API_URL": f"{site}/", "ZYTE_API_KEY": "dummy"}
    sessions = {
        "ZYTE_API_SESSION_ENABLED": True,
        "ZYTE_API_SESSION_POOL_SIZE": 1,
        "ZYTE_API_SESSION_PARAMS": {"url": f"{site}/520-200?session", "httpResponseBody": True},
        "ZYTE_API_SESSION_QUEUE_WAIT_TIME": 0.02,
        "ZYTE_API_SESSION_QUEUE_MAX_ATTEMPTS": 3000,
    }
    files = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}
    return {
        "healthy": ("200 200 302 404 410 200?private 200?offsite 200?drop", "200", {}),
        "retried": ("503-200 429-503-200 silence-200 407-200", "403", {}),
        "robots refused": ("200", "503", {}),
        "robots silent": ("200", "silence", {}),
        "404 retried": ("200 404", None, {"RETRY_HTTP_CODES": [404]}),
        "files": ("200?files", "200", files),
        "complaint": ("200?complain", None, {}),
        "each way": ("200 200?raise 403 404 503 silence", "503", {}),
        "errbacks": ("200 403?errback 404?errback 503?errback silence?errback", "silence", {}),
        "no retries": ("200 503 silence", None, {"RETRY_ENABLED": False}),
        "no retry left": ("200 503 silence", None, {"RETRY_TIMES": 0}),
        "browser": ("200 200?browser 200?errback-browser", None, {}),
        "broken gzip": ("200 gzip", None, {}),
        "captcha": ("200 200?captcha", "503", {}),
        "pipeline": ("200 200?choke 200?complain", None, {}),
        "start": ("200 raise", None, {}),
        "one of 50": (" ".join(["403", *(f"200?{n}" for n in range(49))]), "200", {}),
        "one of 49": (" ".join(["403", *(f"200?{n}" for n in range(48))]), "200", {}),
        "zyte": ("200 422 451?errback", None, zyte),
        "zyte sessions": ("200 520-200", None, zyte | sessions),
        "zyte sessions given up": ("200 520", None, zyte | sessions),
    }


class Errors(logging.Handler):
    """Keeps the errors as Scrapy Cloud's entry point words them."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.setFormatter(logging.Formatter("[%(name)s] %(message)s"))
        self.messages = []

    def emit(self, record):
        self.messages.append(self.format(record))


@defer.inlineCallbacks
def crawl_all(reactor, server):
    site, results = f"http://127.0.0.1:{server.server_port}", {}
    logging.root.addHandler(errors := Errors())
    for name, (pages, server.robots, settings) in crawls(site).items():
        server.visits, errors.messages = Counter(), []
        usual = {
            "TWISTED_REACTOR": REACTOR,
            "TELNETCONSOLE_ENABLED": False,
            "REMOTE_CONTROL_ENABLED": False,
            "ROBOTSTXT_OBEY": server.robots is not None,
            "ITEM_PIPELINES": {Pipeline: 1},
            "DOWNLOADER_MIDDLEWARES": {Proxies: 610},
        }
        runner = CrawlerRunner(usual | settings)
        crawler = runner.create_crawler(Spider)
        yield runner.crawl(crawler, site=site, pages=pages.split())
        results[name] = {"stats": crawler.stats.get_stats(), "errors": errors.messages}
    print(json.dumps(results, default=str))


class Server(ThreadingHTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    install_reactor(REACTOR)
    with Server(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        task.react(crawl_all, [server])
