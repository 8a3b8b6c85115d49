"""What the Scrapy add-on costs a crawl, and how long its delivery takes beside `issuary changes`.

Run alone as `python benchmark/addon.py SCRATCH_FOLDER [PAGES [ROUNDS]]`.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

PAGES, ROUNDS = 10_000, 3
ITEM_COUNTS = (1000, 1_000_000)
PER_LISTING = 50
BIN = Path(sys.executable).parent

SPIDER = """
import scrapy


class Shop(scrapy.Spider):
    name, start_urls = "shop", [URL + "/list/0"]

    def parse(self, response):
        for link in response.css("a.product"):
            yield response.follow(link, self.product, meta={"issuary_id": link.attrib["id"]})
        yield from response.follow_all(css="a.next")

    def product(self, response):
        fields = ("sku", "name", "price", "brand", "text")
        yield {"url": response.url} | {name: response.css(f"#{name}::text").get() for name in fields}
"""

# Scrapy would take minutes to yield a million items, so this fills a spool itself. It prints the seconds of the close.
DELIVERY = """
import sys, time
from types import SimpleNamespace

from issuary._cloud.page_counts import Logged
from issuary.scrapy._crawl import Crawl
from issuary.scrapy._evidence import Ending
from issuary.scrapy._options import options_of
from issuary.scrapy._owner import Owner
from issuary.scrapy._spool import ITEMS
from issuary.scrapy._stage import checked_plan

if __name__ == "__main__":
    options = options_of({"to": "by-addon", "id": "sku", "spool_folder": "spools"}, SimpleNamespace())
    crawl = Crawl(options, checked_plan(options), Owner("shop"), None)
    with open(sys.argv[1], "rb") as file:
        while block := file.read(1 << 20):
            crawl.writer.add(ITEMS, block)
    began = time.perf_counter()
    assert crawl.close(Ending("finished", {}, Logged())).outcome == "ok"
    print(time.perf_counter() - began)
"""


class Times(NamedTuple):
    seconds: float
    cpu_seconds: float


def product(number: int, day: int = 0) -> dict[str, str]:
    """One product in fifty has another price on each day."""
    price = 10 + number % 90 + (day if number % 50 == 0 else 0)
    text = f"Product {number} is made of the finest materials, and lasts for years. " * 3
    return {"sku": str(number), "name": f"Kettle {number}", "price": f"{price}.99", "brand": "Acme", "text": text}


@contextmanager
def shop(pages: int) -> Iterator[str]:
    """Serve listings, and product pages of 5 KB. Yields the address."""
    menu = "".join(f'<li><a href="/about/{number}">Department {number}</a></li>' for number in range(100))

    def body_of(path: str) -> str:
        kind, number = path.split("/")[1], int(path.split("/")[2])
        if kind == "product":
            return "".join(f'<p id="{name}">{value}</p>' for name, value in product(number).items())
        end = min(pages, number + PER_LISTING)
        links = "".join(f'<a class="product" id="{n}" href="/product/{n}">{n}</a>' for n in range(number, end))
        return links + (f'<a class="next" href="/list/{end}">Next</a>' if end < pages else "")

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", -1

        def do_GET(self) -> None:
            page = f"<html><body><ul>{menu}</ul>{body_of(self.path)}</body></html>".encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def timed(command: list, folder: Path) -> Times:
    began, before = time.perf_counter(), os.times()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return Times(time.perf_counter() - began, cpu_seconds)


def compare_crawls(folder: Path, pages: int, rounds: int) -> None:
    def with_addon(**keys: object) -> list[str]:
        setting = json.dumps({"to": "changes", "id": "sku"} | keys)
        return ["-s", 'ADDONS={"issuary.scrapy.Addon": 0}', "-s", f"ISSUARY={setting}"]

    ways = {
        "Scrapy alone, keeping nothing": [],
        "With a feed of JSON lines": ["-O", "feed.jl"],
        "With the add-on": with_addon(),
        "With `skip_known`, nothing known": with_addon(skip_known=7),
        "With `skip_known`, all known": with_addon(skip_known=7),
    }
    times: dict[str, list[Times]] = {name: [] for name in ways}
    with shop(pages) as url:
        (folder / "shop.py").write_text(f"URL = {url!r}\n{SPIDER}")
        for _ in range(rounds):
            for name, words in ways.items():
                for state in () if name.endswith("all known") else folder.glob("changes*"):
                    shutil.rmtree(state)
                times[name].append(timed([BIN / "scrapy", "runspider", "shop.py", "-L", "INFO", *words], folder))

    print(
        f"\n| A crawl of {pages:,} local pages | Seconds | Against Scrapy alone | CPU seconds | Against Scrapy alone |"
    )
    print("|---|--:|--:|--:|--:|")
    alone = next(iter(times.values()))
    for name, own in times.items():
        cells = []
        for mine, theirs in zip(zip(*own, strict=True), zip(*alone, strict=True), strict=True):
            ratio = statistics.median(one / other for one, other in zip(mine, theirs, strict=True))
            cells += [f"{statistics.median(mine):.2f}", f"{ratio - 1:+.1%}"]
        print(f"| {name} | {' | '.join(cells)} |")


def compare_deliveries(folder: Path, rounds: int) -> None:
    """Each day's crawl is delivered both ways. The first day only fills the states."""
    print("\n| Items, 2% changed | The add-on's close, seconds | `issuary changes`, seconds |\n|--:|--:|--:|")
    for count in ITEM_COUNTS:
        (work := folder / str(count)).mkdir()
        (work / "delivery.py").write_text(DELIVERY)
        by_addon, by_command = [], []
        for day in range(rounds + 1):
            with (work / "items.jl").open("w") as file:
                file.writelines(json.dumps(product(number, day)) + "\n" for number in range(count))
            os.sync()
            by_addon.append(float(subprocess.check_output([sys.executable, "delivery.py", "items.jl"], cwd=work)))
            by_command.append(
                timed([BIN / "issuary", "changes", "items.jl", "--to", "out", "--id", "sku"], work).seconds
            )
        print(f"| {count:,} | {statistics.median(by_addon[1:]):.2f} | {statistics.median(by_command[1:]):.2f} |")


def compare(scratch: Path, pages: int = PAGES, rounds: int = ROUNDS) -> None:
    shutil.rmtree(folder := scratch / "addon", ignore_errors=True)
    folder.mkdir(parents=True)
    compare_crawls(folder, pages, rounds)
    compare_deliveries(folder, rounds)
    shutil.rmtree(folder)


if __name__ == "__main__":
    compare(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
