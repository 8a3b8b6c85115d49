"""An object in a bucket as an ordinary open file, by way of a local copy."""

import io
import os
import tempfile
from typing import IO, Any

from issuary._storage.store import Store
from issuary._storage.transfer import content_of
from issuary.errors import NameTakenError


class _LocalCopy(io.FileIO):
    """A temporary file with the object's content, which is stored again at its close if it was open for writing."""

    def __init__(self, store: Store, path: str, mode: str) -> None:
        self._store, self._path = store, path
        self._folder = tempfile.TemporaryDirectory(prefix="issuary-file-")
        copy = os.path.join(self._folder.name, "copy")
        if "x" in mode and store.stat(path):
            raise NameTakenError(f"{path} already exists.")
        if "r" in mode or ("a" in mode and store.stat(path)):
            with store.open(path) as stored, open(copy, "wb") as file:
                file.writelines(content_of(stored))
        super().__init__(copy, mode)

    def close(self) -> None:
        if not self.closed:
            with self._folder:
                is_written = self.writable()
                super().close()
                if is_written:
                    self._store.adopt(str(self.name), self._path)


def open_object(store: Store, path: str, mode: str = "r", buffering: int = -1, *text: Any, **named: Any) -> IO[Any]:
    """Open an object as a file. The other arguments are those of `open`."""
    raw = _LocalCopy(store, path, mode.replace("t", ""))
    buffered: Any
    if "+" in mode:
        buffered = io.BufferedRandom(raw)
    elif "r" in mode:
        buffered = io.BufferedReader(raw)
    else:
        buffered = io.BufferedWriter(raw)
    return buffered if "b" in mode else io.TextIOWrapper(buffered, *text, **named)
