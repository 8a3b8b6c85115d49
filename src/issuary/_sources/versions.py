"""The present version of each input file. A bucket is asked ahead, since each answer takes a while."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from issuary._storage import Entry, Stores
from issuary._storage.paths import bucket_of

_AHEAD = 16


class Versions:
    """Tells the present version of each file, and is fast when they are asked for in the order of `expect`."""

    def __init__(self, store: Stores) -> None:
        self._store = store
        self._pool = ThreadPoolExecutor(_AHEAD, "issuary-look")
        self._expected: deque[str] = deque()
        self._asked: dict[str, Future[Entry | None]] = {}

    def expect(self, paths: list[str]) -> None:
        self._expected, self._asked = deque(filter(bucket_of, paths)), {}

    def at(self, path: str) -> Entry | None:
        while self._expected and len(self._asked) < _AHEAD:
            upcoming = self._expected.popleft()
            self._asked[upcoming] = self._pool.submit(self._store.stat, upcoming)
        return self._asked.pop(path).result() if path in self._asked else self._store.stat(path)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
