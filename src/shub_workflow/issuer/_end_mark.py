"""`--end-mark`: how a running stage learns that those who feed it have closed, so that it can close too."""

import time

from issuary._storage import Stores
from issuary._storage.paths import bucket_of

_LOCAL_POLL_SECS, _BUCKET_POLL_SECS = 0.1, 2


class EndMark:
    """A file that appears once the stage's input is complete. Without a path, there is nothing to wait for."""

    def __init__(self, store: Stores, path: str | None) -> None:
        self._store, self._path = store, path or ""
        self.is_expected = bool(path)
        self.is_awaited = self.is_expected
        """Whether it was absent at the last look, so that more input may follow what was listed since."""

    def look(self) -> None:
        self.is_awaited = self.is_awaited and not self._store.stat(self._path)

    def sleep(self, seconds: float) -> bool:
        """Say whether the mark appeared, which ends the sleep."""
        if not self.is_awaited:
            time.sleep(seconds)
            return False
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _BUCKET_POLL_SECS if bucket_of(self._path) else _LOCAL_POLL_SECS))
            if self._store.stat(self._path):
                return True
        return False
