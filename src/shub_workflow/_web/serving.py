"""The page on a port of its own, beside a running pipeline."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette

from shub_workflow._local.listening import listen, server_config
from shub_workflow._web.app import Page


@contextmanager
def serving(page: Page, port: int) -> Iterator[int]:
    listener, server = listen(port), uvicorn.Server(server_config(Starlette(routes=page.routes())))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
