"""How the local cloud and the page are served: on loopback unless a host is given, and quietly."""

import socket
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from issuary.errors import ConfigurationError

LOOPBACK = "127.0.0.1"


def listen(port: int, host: str = LOOPBACK) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        option = "--port" if host == LOOPBACK else "--host or --port"
        raise ConfigurationError(
            f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another with {option}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def listen_again(port: int | None, port_file: Path, host: str = LOOPBACK) -> socket.socket:
    """Listen on `port`, by default on the one in the file, so that open tabs and `issuary env` outlive a restart."""
    if port is None:
        with suppress(OSError, ValueError, ConfigurationError):
            return listen(int(port_file.read_text()), host)
    return listen(port or 0, host)


def server_config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, log_level="warning", timeout_graceful_shutdown=2
    )
