"""The operating system's errors as ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from issuary.errors import IssuaryError, MissingFileError, StorageError


@contextmanager
def disk_errors(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except IssuaryError:
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
        raise kind(f"Cannot {action} {path}: {error.strerror or error}. Put that right and start again.") from error
