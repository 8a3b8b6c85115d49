"""Where blocks are parsed and batches are written: in worker processes if there are any, and otherwise here."""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, TypeVar

from issuary._engine.blocks.allocator import release_free_memory
from issuary._engine.blocks.block import Block, InputPart, Rules, Summary, Text
from issuary._engine.blocks.chunks import SmallFile, read_small_files
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.blocks.starting import Forked, Spawned, WorkerProcess, can_spawn
from issuary._engine.blocks.worker import ParseBlock, Workspace
from issuary._engine.blocks.worker_handle import Worker
from issuary._futures import ahead
from issuary._limits import limits
from issuary._signals import stop_request

T = TypeVar("T")


class BlockRef(Protocol):
    """A handle on a block in this process or in a worker. The block is freed when its handle is."""

    def summary(self) -> Summary:
        """Wait until the block is parsed, and return what the owner needs to know of it."""

    def call(self, function: Callable[..., T], *args: Any) -> Future[T]:
        """Start `function(block, *args)` where the block is, on a thread or in its worker."""


class Pool:
    """The threads of a stage, and its worker processes once they are started."""

    def __init__(self, cores: int, may_fork: bool = True) -> None:
        """Unless the pool `may_fork`, its workers are fresh interpreters, which start slower and run no hooks."""
        self.cores = cores
        self._may_fork = may_fork
        self.threads = ThreadPoolExecutor(cores, "issuary-work")
        self._workers: list[Worker] = []
        self._block_numbers = itertools.count()
        self._buffer_is_free = threading.Condition()

    @property
    def processes(self) -> int:
        return len(self._workers)

    def is_worth_starting(self, backlog_bytes: float) -> bool:
        """Whether worker processes would save more time on that much stored input than it takes to start them."""
        if self._may_fork:
            return backlog_bytes >= limits.backlog_for_workers
        return backlog_bytes >= limits.backlog_for_spawned_workers and can_spawn()

    def start_processes(self, count: int, parser: ParseBlock, runs_hooks: bool) -> None:
        """Start that many workers, without waiting until they are ready. If one cannot be started, none is left."""
        with stop_request.shield():
            try:
                for _ in range(count):
                    self._workers.append(Worker(self._new_process(parser, runs_hooks)))
                for worker in self._workers:
                    worker.start_talking()
            except BaseException:
                self.stop_processes()
                raise

    def _new_process(self, parser: ParseBlock, runs_hooks: bool) -> WorkerProcess:
        if self._may_fork:
            return Forked(parser, runs_hooks, [worker.process.connection for worker in self._workers])
        assert not runs_hooks, "Only a fork has the script's hooks."
        return Spawned(parser)

    def stop_processes(self) -> None:
        """Kill the workers, whatever they are doing. Their blocks are lost, and later work is done in this process."""
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.stop()

    def release_free_memory(self) -> None:
        """Have this process and each worker give the memory that it no longer uses back to the system."""
        release_free_memory()
        for worker in self._workers:
            worker.tell(_release_free_memory)

    def close(self) -> None:
        self.stop_processes()
        self.threads.shutdown(cancel_futures=True)

    def run(self, function: Callable[..., T], *args: Any) -> Future[T]:
        """Start `function(*args)` in the least busy worker, or on a thread if there are no workers."""
        if workers := self._workers:
            return _least_busy(workers).submit(partial(_call, function, args))
        return self.threads.submit(function, *args)

    def local(self, make: Callable[[], Block]) -> BlockRef:
        """Return a handle on a block that is made in this process, when its summary is first asked for."""
        return _LocalBlock(make, self.threads)

    def parse_files(self, files: list[SmallFile], most_bytes: int, rules: Rules) -> BlockRef:
        """Have a worker read the files and parse them as one block."""
        worker, number = _least_busy(self._workers), next(self._block_numbers)
        return _RemoteBlock(
            worker, number, worker.submit(partial(_parse_files, number, files, most_bytes, rules), True)
        )

    def parse_lines(self, part: InputPart, data: memoryview, rules: Rules) -> BlockRef:
        """Have a worker parse the lines. This may wait for a free buffer, so call it on a thread that reads ahead."""
        workers, number = self._workers, next(self._block_numbers)
        if len(data) > len(workers[0].buffers[0]):
            worker = _least_busy(workers)
            return _RemoteBlock(
                worker, number, worker.submit(partial(_parse, number, [Text(part, bytes(data))], rules), True)
            )
        with self._buffer_is_free:
            worker = _least_busy(self._buffer_is_free.wait_for(lambda: [one for one in workers if one.free_buffers]))
            buffer = worker.free_buffers.pop()

        def free_buffer(_: object) -> None:
            with self._buffer_is_free:
                worker.free_buffers.append(buffer)
                self._buffer_is_free.notify_all()

        worker.buffers[buffer][: len(data)] = data
        parsed = worker.submit(partial(_parse_buffer, number, part, buffer, rules), True)
        parsed.add_done_callback(free_buffer)
        return _RemoteBlock(worker, number, parsed)

    def parse_made(self, make: Callable[[], Text], rules: Rules) -> BlockRef:
        """Have a worker, if there is one, call `make` and parse the lines that it returns. No hooks are run."""
        if not self._workers:
            return self.local(lambda: parse_declared([make()], rules))
        worker, number = _least_busy(self._workers), next(self._block_numbers)
        return _RemoteBlock(worker, number, worker.submit(partial(_parse_made, number, make, rules)))

    def ahead(self, started: Iterable[T]) -> Iterator[T]:
        """Yield the tasks in order, while enough of the later ones have been started to keep the workers busy."""
        return ahead(started, 2 * self.processes)

    def drop_parsing(self) -> None:
        """Cancel the parsing that the workers have been given and have not finished."""
        for worker in self._workers:
            worker.drop_parsing()


def on_a_thread(call: Callable[[], T], name: str) -> Future[T]:
    """Start the call on a thread of its own. The thread is a daemon, so it does not keep the process from exiting."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def result_unless_stopped(future: Future[T]) -> T:
    """Wait for a future's result. A request to stop ends the wait with `Stopped`, even inside a shield."""
    while True:
        try:
            return future.result(0.1)
        except TimeoutError:
            if future.done():
                return future.result()
            stop_request.check()


def _least_busy(workers: list[Worker]) -> Worker:
    return min(workers, key=lambda worker: worker.load)


class _LocalBlock:
    """A handle on a block in this process."""

    def __init__(self, make: Callable[[], Block], threads: ThreadPoolExecutor) -> None:
        self._block: Block | Callable[[], Block] = make
        self._threads = threads

    def summary(self) -> Summary:
        self._block = self._block if isinstance(self._block, Block) else self._block()
        return self._block.summary

    def call(self, function: Callable[..., T], *args: Any) -> Future[T]:
        return self._threads.submit(function, self._block, *args)


class _RemoteBlock:
    """A handle on a block in a worker."""

    def __init__(self, worker: Worker, number: int, parsed: Future[Summary]) -> None:
        self._worker, self._number, self._parsed = worker, number, parsed
        free = partial(worker.tell, partial(_free, number))
        weakref.finalize(self, parsed.add_done_callback, lambda _: free()).atexit = False

    def summary(self) -> Summary:
        return result_unless_stopped(self._parsed)

    def call(self, function: Callable[..., T], *args: Any) -> Future[T]:
        return self._worker.submit(partial(_call_with_block, self._number, function, args))


# The tasks, as a worker runs them.


def _parse(number: int, texts: list[Text], rules: Rules, workspace: Workspace) -> Summary:
    block = workspace.blocks[number] = workspace.parser(texts, rules)
    return block.summary


def _parse_files(number: int, files: list[SmallFile], most_bytes: int, rules: Rules, workspace: Workspace) -> Summary:
    return _parse(number, read_small_files(files, most_bytes), rules, workspace)


def _parse_buffer(number: int, part: InputPart, buffer: int, rules: Rules, workspace: Workspace) -> Summary:
    return _parse(number, [Text(part, bytes(workspace.buffers[buffer][: part.size]))], rules, workspace)


def _parse_made(number: int, make: Callable[[], Text], rules: Rules, workspace: Workspace) -> Summary:
    return _parse(number, [make()], rules, workspace._replace(parser=parse_declared))


def _call(function: Callable[..., T], args: tuple[Any, ...], workspace: Workspace) -> T:
    return function(*args)


def _call_with_block(number: int, function: Callable[..., T], args: tuple[Any, ...], workspace: Workspace) -> T:
    return function(workspace.blocks[number], *args)


def _release_free_memory(workspace: Workspace) -> None:
    release_free_memory()


def _free(number: int, workspace: Workspace) -> None:
    workspace.blocks.pop(number, None)
