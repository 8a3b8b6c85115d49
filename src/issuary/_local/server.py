"""The server's life: from taking the project's lock to the end of its last job."""

import asyncio
import fcntl
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import uvicorn
from starlette.routing import Route
from starlette.types import ASGIApp

from issuary._cloud.local_home import LocalHome
from issuary._local.api.app import build_app
from issuary._local.db import Database
from issuary._local.keys import CloudKeys
from issuary._local.listening import listen_again, server_config
from issuary._local.runner.job_queue import Runner
from issuary._local.runner.project import ScrapyProject
from issuary._local.sharing import lock_file, try_lock, users_file
from issuary.errors import CloudError


class _Server(uvicorn.Server):
    """Uvicorn's server, without its handling of signals."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Do nothing: `_run` handles the signals, as jobs that are closing still need the server."""
        yield


def serve(
    home: LocalHome,
    port: int | None,
    max_jobs: int,
    on_demand: bool,
    on_ready: Callable[[int], None],
    page: Callable[[CloudKeys], list[Route]],
) -> None:
    """Serve until a signal. A cloud that is `on_demand` also ends once it has no job and no command uses it."""
    home.create()
    with ExitStack() as held:
        if not try_lock(held.enter_context(lock_file(home))):
            raise CloudError(f"A local cloud already serves {home.project_root}. Use it: see `issuary env`.")
        database = held.enter_context(closing(Database(home.database)))
        database.let_readers_in()
        keys = CloudKeys(home.key_file)
        listener = held.enter_context(listen_again(port, home.port_file))
        port = int(listener.getsockname()[1])
        runner = Runner(ScrapyProject(home.project_root), database, keys, port, max_jobs)
        users = held.enter_context(users_file(home))
        port_file = held.enter_context(home.port_file.open("w"))

        def announce() -> None:
            print(port, file=port_file, flush=True)
            fcntl.flock(port_file, fcntl.LOCK_EX)
            on_ready(port)

        asyncio.run(
            _run(
                runner,
                build_app(runner, page(keys)),
                listener,
                announce,
                lambda: on_demand and runner.is_idle() and try_lock(users),
            )
        )


async def _run(
    runner: Runner, app: ASGIApp, listener: socket.socket, announce: Callable[[], None], is_over: Callable[[], bool]
) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    server = _Server(server_config(app))
    serving = asyncio.create_task(server.serve([listener]))
    runner.start()
    announce()
    while not (stopping.is_set() or serving.done() or is_over()):
        await asyncio.sleep(0.05)
    await runner.close()
    server.should_exit = True
    await serving
