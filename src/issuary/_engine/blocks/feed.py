"""Reading ahead: the blocks of the next inputs are with the workers before their turn comes.

A worker reads small local files by itself, several as one block. Anything else is read here as a stream, on a thread.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, Protocol

from issuary._engine.blocks.block import InputPart, Origin, Rules, Text
from issuary._engine.blocks.chunks import SmallFile, TooLargeError, read_small_files
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.blocks.pool import BlockRef, Pool, result_unless_stopped
from issuary._engine.blocks.read_ahead import ReadAhead
from issuary._engine.config import FrontEnd
from issuary._engine.files.reading import End, Event, Lines, Start
from issuary._limits import limits

_MOST_FILES_IN_A_BLOCK = 256
_FIRST_STEP_BYTES = 4 << 10


class Readable(Protocol):
    """What a feed needs of a source."""

    def origin(self, name: str) -> Origin: ...

    def read(self, name: str) -> Iterator[Event]:
        """Read an input from where an earlier run left off."""

    def small_file(self, name: str) -> SmallFile | None: ...


class Parsed(NamedTuple):
    """One part of a block."""

    block: BlockRef
    number: int
    rules: Rules


Arrival = Start | Parsed | Text | End
"""A `Text` is for hooks that run in this process."""


class Pace:
    """How many bytes make a step's work for hooks, which may take a microsecond or a second for each record."""

    def __init__(self) -> None:
        self.step_bytes = _FIRST_STEP_BYTES

    def note(self, size: int, seconds: float) -> None:
        wanted = size * limits.hook_step_secs / max(seconds, 1e-6)
        self.step_bytes = int(min(wanted, 16 * max(size, self.step_bytes), 2 * limits.whole_file_bytes))

    def steps(self, data: bytes) -> Iterator[bytes]:
        """Cut the data into steps of whole lines."""
        start = 0
        while start < len(data):
            end = data.find(b"\n", start + min(self.step_bytes, limits.block_bytes)) + 1 or len(data)
            yield data[start:end]
            start = end


class _BegunInputs(NamedTuple):
    """Inputs whose reading has begun: one as a stream, or small files together."""

    names: deque[str]
    stream: ReadAhead[Arrival] | None = None
    files: Callable[[], list[Parsed] | list[Text]] = list


class Feed:
    """Gives the inputs in any order, and is fast when that is the order of `expect`."""

    def __init__(self, source: Readable, pool: Pool, front_end: FrontEnd, rules: Callable[[], Rules]) -> None:
        self.pace = Pace()
        self._source = source
        self._pool = pool
        self._front_end = front_end
        self._rules = rules
        self._streams_ahead = 1
        self._expected: dict[str, None] = {}
        self._order: deque[str] = deque()
        self._readings: deque[_BegunInputs] = deque()
        self._of_first: deque[Parsed | Text] = deque()
        """What is left of the first reading, if that is of small files and has been fetched."""

    def expect(self, names: list[str], streams_ahead: int) -> None:
        self.reset()
        self._expected, self._order, self._streams_ahead = dict.fromkeys(names), deque(names), streams_ahead

    def reset(self) -> list[str]:
        """Drop all that was read ahead. Return the inputs that are still expected."""
        names = [name for reading in self._readings for name in reading.names]
        self._order.extendleft(reversed(names))
        while self._readings:
            self._drop_first()
        self._pool.drop_parsing()
        return list(self._order)

    def arrivals(self, name: str) -> Iterator[Arrival]:
        """A consumer that stops before the `End` or an error of the input must call `reset`."""
        self._skip_to(name)
        self._read_ahead()
        reading = self._readings[0]
        self._expected.pop(reading.names.popleft(), None)
        if reading.stream:
            self._readings.popleft()
            yield from reading.stream
            return
        if not self._of_first:
            self._of_first.extend(reading.files())
        arrival = self._of_first.popleft()
        if not reading.names:
            self._drop_first()
        part = part_of(arrival)
        if isinstance(part.error, TooLargeError):
            yield from self._stream(name)
        elif part.error:
            raise part.error
        else:
            assert part.start
            assert part.end
            yield from (part.start, arrival, part.end)

    def _skip_to(self, name: str) -> None:
        if name not in self._expected:
            self.reset()
            self._order.appendleft(name)
            return
        while self._readings and name not in self._readings[0].names:
            for skipped in self._readings[0].names:
                del self._expected[skipped]
            self._drop_first()
        names = self._readings[0].names if self._readings else self._order
        while names[0] != name:
            del self._expected[names.popleft()]
            if self._readings:
                self._of_first = self._of_first or deque(self._readings[0].files())
                self._of_first.popleft()

    def _drop_first(self) -> None:
        if stream := self._readings.popleft().stream:
            stream.cancel()
        self._of_first = deque()

    def _read_ahead(self) -> None:
        most_blocks = 2 * max(1, self._pool.processes) + 1
        while self._order:
            streams = sum(reading.stream is not None for reading in self._readings)
            if streams >= self._streams_ahead or len(self._readings) - streams >= most_blocks:
                break
            if files := self._next_small_files():
                self._readings.append(_BegunInputs(deque(file.path for file in files), files=self._start(files)))
            else:
                name = self._order.popleft()
                self._readings.append(_BegunInputs(deque([name]), self._stream(name)))

    def _next_small_files(self) -> list[SmallFile]:
        files: list[SmallFile] = []
        room = min(self._most_bytes, 3 * limits.block_bytes // 4)
        while self._order and len(files) < _MOST_FILES_IN_A_BLOCK and (file := self._source.small_file(self._order[0])):
            size = file.likely_bytes
            if size > (room if files else min(self._most_bytes, limits.whole_file_bytes)):
                break
            room -= size
            files.append(file)
            self._order.popleft()
        return files

    @property
    def _most_bytes(self) -> int:
        return self.pace.step_bytes if self._front_end is FrontEnd.HOOKS_IN_WORKERS else 2 * limits.whole_file_bytes

    def _start(self, files: list[SmallFile]) -> Callable[[], list[Parsed] | list[Text]]:
        most_bytes, rules = 2 * self._most_bytes, self._rules()
        if self._pool.processes and not self._front_end.runs_hooks_here:
            block = self._pool.parse_files(files, most_bytes, rules)
            return lambda: [Parsed(block, number, rules) for number in range(len(files))]
        texts: Future[list[Text]] = self._pool.threads.submit(read_small_files, files, most_bytes)
        if self._front_end.runs_hooks_here:
            return partial(result_unless_stopped, texts)
        block = self._pool.local(lambda: parse_declared(result_unless_stopped(texts), rules))
        return lambda: [Parsed(block, number, rules) for number in range(len(files))]

    def _stream(self, name: str) -> ReadAhead[Arrival]:
        return ReadAhead(
            self._arrivals_of(self._source.read(name), self._source.origin(name)), self._pool.processes + 2
        )

    def _arrivals_of(self, events: Iterator[Event], origin: Origin) -> Iterator[Arrival]:
        for event in events:
            if not isinstance(event, Lines):
                yield event
            elif self._front_end is FrontEnd.HOOKS_IN_WORKERS and len(event.data) > self.pace.step_bytes:
                for number, step in enumerate(self.pace.steps(bytes(event.data))):
                    yield self.arrival_of(Lines(memoryview(step), 0 if number else event.stored_bytes), origin)
            else:
                yield self.arrival_of(event, origin)

    def arrival_of(self, lines: Lines, origin: Origin) -> Parsed | Text:
        part, rules = InputPart(origin, len(lines.data), lines.stored_bytes), self._rules()
        if self._front_end.runs_hooks_here:
            return Text(part, bytes(lines.data))
        if self._pool.processes:
            return Parsed(self._pool.parse_lines(part, lines.data, rules), 0, rules)
        return Parsed(self._pool.local(partial(parse_declared, [Text(part, bytes(lines.data))], rules)), 0, rules)


def part_of(arrival: Parsed | Text) -> InputPart:
    return arrival.part if isinstance(arrival, Text) else arrival.block.summary().parts[arrival.number]
