"""How the local cloud and the page are served: on loopback only, and quietly."""

import socket

import uvicorn
from starlette.types import ASGIApp

from shub_workflow.errors import ConfigurationError


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigurationError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, log_level="warning", timeout_graceful_shutdown=2
    )
