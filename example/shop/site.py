"""A small shop to crawl, served on loopback. Its catalogue and its offers overlap."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LISTINGS = {"catalogue": range(1, 101), "offers": range(81, 121)}
PAGE_SIZE = 20


def render(listing, page):
    numbers = LISTINGS[listing][page * PAGE_SIZE :]
    rows = [f'<li data-sku="P{n:03}"><h2>Product {n}</h2><b>{n * 7 % 90 + 9.5}</b></li>' for n in numbers[:PAGE_SIZE]]
    more = f'<a rel="next" href="/{listing}/{page + 1}">More</a>' if len(numbers) > PAGE_SIZE else ""
    return f"<html><body><ul>{''.join(rows)}</ul>{more}</body></html>"


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        if not (path := re.fullmatch(r"/(catalogue|offers)/(\d+)", self.path)):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(render(path[1], int(path[2])).encode())

    def log_message(self, *args):
        pass


@contextmanager
def serving():
    """Gives the site's address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
