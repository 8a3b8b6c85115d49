"""The page on a port of its own, beside a running pipeline or the local cloud."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.applications import Starlette

from issuary._local.listening import LOOPBACK, listen_again, server_config
from issuary._web.app import Page


@contextmanager
def serving(page: Page, host: str | None, port: int | None, port_file: Path) -> Iterator[int]:
    listener = listen_again(port, port_file, host or LOOPBACK)
    port_file.write_text(str(listener.getsockname()[1]))
    server = uvicorn.Server(server_config(Starlette(routes=page.routes())))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
