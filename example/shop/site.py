"""A small shop to crawl, served on loopback. Its listings overlap, and each has an advertisement."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE_SIZE = 20
ADVERTISEMENT = '<li data-sku="AD"><h2>Free delivery this week</h2></li>'


def listings(products):
    return {
        "catalogue": range(1, products * 5 // 6 + 1),
        "offers": range(products * 2 // 3 + 1, products + 1),
        "outlet": range(1, products + 1, 4),
    }


def render(products, listing, page):
    numbers = listings(products)[listing][page * PAGE_SIZE :]
    rows = [f'<li data-sku="P{n:03}"><h2>Product {n}</h2><b>{n * 7 % 90 + 9.5}</b></li>' for n in numbers[:PAGE_SIZE]]
    more = f'<a rel="next" href="/{listing}/{page + 1}">More</a>' if len(numbers) > PAGE_SIZE else ""
    return f"<html><body><ul>{ADVERTISEMENT}{''.join(rows)}</ul>{more}</body></html>"


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        if not (path := re.fullmatch(r"/(catalogue|offers|outlet)/(\d+)", self.path)):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(render(self.server.products, path[1], int(path[2])).encode())

    def log_message(self, *args):
        pass


@contextmanager
def serving(products=120):
    """Gives the site's address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.products = products
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
