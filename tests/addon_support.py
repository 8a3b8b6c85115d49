"""A shop on loopback, a Scrapy project that crawls it, and a quick way to start `scrapy` processes.

Run as a program, this imports Scrapy once and forks a process for each command. That saves a second for each crawl.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

ASYNCIO = "TWISTED_REACTOR=twisted.internet.asyncioreactor.AsyncioSelectorReactor"
PLAIN_REACTOR = "TWISTED_REACTOR=twisted.internet.selectreactor.SelectReactor"

SETTINGS = """
import os

from issuary import _clock

_clock.offset = 86_400 * int(os.environ["DAY"])
if "KILL_AFTER_COMMIT" in os.environ:
    from issuary.scrapy import _delivery

    _delivery.remember = lambda *args: os.kill(os.getpid(), 9)

ADDONS = {"issuary.scrapy.Addon": 0}
ISSUARY = {"to": "changes/%(name)s/", "id": "sku"}

SPIDER_MODULES = ["spiders"]
ITEM_PIPELINES = {"spiders.Pipeline": 1}
EXTENSIONS = {"spiders.KeepStats": 1}
TELNETCONSOLE_ENABLED = False
RETRY_TIMES = 1
LOG_LEVEL = "INFO"
"""

SPIDERS = '''
import datetime
import json
import os
from pathlib import Path

import scrapy
from scrapy.exceptions import DropItem

SITE = os.environ["SITE"]


class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        for request in self.start_requests():
            yield request

    def start_requests(self):
        yield scrapy.Request(f"{SITE}/list", dont_filter=True)
        if "BAD_START" in os.environ:
            raise ValueError("no more start requests")

    def parse(self, response):
        """
        @url data:,{}
        @returns requests 0 0
        """
        for page, named in json.loads(response.text).items():
            # A callback that has no name cannot be stored in a JOBDIR.
            callback = (lambda response: self.product(response)) if "LAMBDAS" in os.environ else self.product
            yield scrapy.Request(f"{SITE}/{page}", callback, errback=self.failed, meta={"issuary_id": named})

    def product(self, response):
        record = response.json()
        yield from record.pop("variants", [])
        for page, named in record.pop("links", []):
            yield response.follow(f"/{page}", self.product, meta={"issuary_id": named})
        yield record | ({"odd": object()} if record.get("trouble") == "odd" else {})

    def failed(self, failure):
        self.crawler.stats.inc_value("errbacks")


class Direct(Shop):
    """Its start requests are for the products."""

    name = "direct"

    def start_requests(self):
        for sku in range(3):
            yield scrapy.Request(f"{SITE}/{sku}", self.product, meta={"issuary_id": sku})


class Mapped(scrapy.spiders.SitemapSpider):
    name = "mapped"
    sitemap_urls = [f"{SITE}/first.xml", f"{SITE}/second.xml"]

    def parse(self, response):
        yield response.json()


class Review(scrapy.Item):
    sku = scrapy.Field()
    stars = scrapy.Field()


class Reviewed(Shop):
    name = "reviewed"

    def product(self, response):
        yield Review(sku=response.json()["sku"], stars=5)
        yield response.json()


class Product(scrapy.Item):
    sku = scrapy.Field()
    price = scrapy.Field(serializer="{:.2f} EUR".format)
    tags = scrapy.Field()
    seen = scrapy.Field()
    secret = scrapy.Field()


class Typed(Shop):
    name = "typed"
    custom_settings = {
        "ISSUARY": {"to": "out", "id": "sku", "job": "dedupe"},
        "FEED_EXPORT_FIELDS": {"sku": "sku", "price": "cost", "tags": "tags", "seen": "seen"},
    }

    def parse(self, response):
        for sku in (1, 1):
            yield Product(sku=sku, price=3, tags=set("fedcba"), seen=datetime.datetime(2026, 1, 2, 3), secret="x")


class Pipeline:
    def __init__(self):
        assert "BAD_PIPELINE" not in os.environ

    def process_item(self, item, spider=None):
        if item.get("trouble") == "drop":
            raise DropItem("unwanted")
        if item.get("trouble") == "raise":
            raise ValueError("the database is down")
        return item


class KeepStats:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.stats = crawler.stats
        crawler.signals.connect(self.keep, scrapy.signals.engine_stopped)
        return self

    def keep(self):
        Path("stats.json").write_text(json.dumps(self.stats.get_stats(), default=str))
'''


class Shop(ThreadingHTTPServer):
    """Serves a list of its products, and a page for each. A test changes its attributes."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.products = {}
        self.unlisted = {}
        self.named = {}
        """What the list calls a product, if not by its number."""
        self.answers = {}
        """For some pages, a list of the statuses to give before the page itself."""
        self.texts = {}
        """The pages that are not JSON."""
        self.before = {}
        """For some pages, a function to call once, before the answer."""
        self.asked = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stock(self, skus, /, **fields):
        self.products |= {sku: {"sku": sku, "price": 10 + sku, **fields} for sku in skus}

    def handle_error(self, request, client_address):
        """A crawl that is killed leaves its connections."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        shop, name = self.server, self.path[1:].partition("?")[0]
        page = int(name) if name.isdecimal() else name
        shop.asked.append(page)
        shop.before.pop(page, lambda: None)()
        status = shop.answers[page].pop(0) if shop.answers.get(page) else 200
        listing = {sku: shop.named.get(sku, sku) for sku in shop.products}
        body = json.dumps(listing if page == "list" else (shop.products | shop.unlisted).get(page)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", f"/{page}?moved")
        self.end_headers()
        self.wfile.write(shop.texts[page].encode() if page in shop.texts else body)

    def log_message(self, *args):
        pass


class Crawled(NamedTuple):
    status: int
    log: str
    stats: dict
    fetched: list
    """The numbers of the products whose pages were asked for."""

    def counts(self, *names):
        return tuple(self.stats.get(f"issuary/{name}", 0) for name in names)


class Project:
    """A Scrapy project in the working directory."""

    def __init__(self, shop, starter):
        self.shop, self._starter, self.pid = shop, starter, None
        self.day = 0
        """How many days ahead the add-on's clock is."""
        Path("scrapy.cfg").write_text("[settings]\ndefault = settings\n")
        Path("settings.py").write_text(SETTINGS)
        Path("spiders.py").write_text(SPIDERS)

    def crawl(self, *args, spider="shop", settings=(), env=None, **keys):
        """Crawl. Any `keys` are added to the two that the project's setting has."""
        if keys:
            settings = [*settings, "ISSUARY=" + json.dumps({"to": "changes/%(name)s/", "id": "sku"} | keys)]
        return self.scrapy("crawl", spider, *args, *(word for one in settings for word in ("-s", one)), env=env)

    def scrapy(self, *args, env=None):
        Path("stats.json").write_text("{}")
        self.shop.asked.clear()
        environment = os.environ | {"SITE": self.shop.url, "DAY": str(self.day)} | (env or {})
        print(json.dumps([os.getcwd(), environment, args]), file=self._starter.stdin, flush=True)
        self.pid = int(self._starter.stdout.readline())
        status = int(self._starter.stdout.readline())
        log, stats = Path("scrapy.log").read_text(), json.loads(Path("stats.json").read_text())
        print(log)
        return Crawled(status, log, stats, sorted({page for page in self.shop.asked if isinstance(page, int)}))

    def signal_at(self, page, number):
        """Have the next crawl that asks for this page get a signal."""
        self.shop.before[page] = lambda: os.kill(self.pid, number)


def start_starter():
    return subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _serve_commands():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # A process with threads must not fork.
    import gc
    from importlib import import_module

    from scrapy.cmdline import execute
    from scrapy.settings import default_settings

    import issuary.scrapy._extension  # noqa: F401

    # Not the extensions, of which one installs a reactor in old releases.
    for group in ("DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES"):
        for path in getattr(default_settings, f"{group}_BASE"):
            with suppress(ImportError):
                import_module(path.rpartition(".")[0])
    gc.freeze()
    for line in sys.stdin:
        if not (pid := os.fork()):
            folder, environment, args = json.loads(line)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            log = os.open("scrapy.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            for descriptor, replacement in enumerate([os.open(os.devnull, os.O_RDONLY), log, log]):
                os.dup2(replacement, descriptor)
            signal.alarm(100)  # It only keeps a broken test from hanging.
            execute(["scrapy", *args])
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve_commands()
