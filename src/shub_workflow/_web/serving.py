"""The page on a port of its own, beside a running pipeline."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette

from shub_workflow._web.app import Page
from shub_workflow.errors import ConfigurationError


@contextmanager
def serving(page: Page, port: int) -> Iterator[int]:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigurationError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from None
    app = Starlette(routes=page.routes())
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None, log_level="warning"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
