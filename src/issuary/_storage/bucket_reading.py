"""An object's content as a stream."""

from typing import Any

from issuary._storage.bucket_client import Body, BucketClient, RequestBackoff
from issuary._storage.bucket_errors import ConditionFailedError, PastTheEndError
from issuary._storage.store import CHUNK_BYTES, OpenFile
from issuary.errors import MissingFileError, StorageError


class ObjectReader(OpenFile):
    """Streams an object's stored bytes. If the connection breaks, as an idle one does, it resumes where it was."""

    _body: Body | None = None

    def __init__(self, client: BucketClient, path: str) -> None:
        download = client.download(path)
        self._client, self._body = client, download.body
        self.entry, self._tag = download.description.entry, download.description.tag
        self.is_gzip_encoded, self._is_inflated = download.is_gzip_encoded, download.is_inflated
        self._received = 0
        self._intact = True

    def is_intact(self) -> bool:
        return self._intact

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next_chunk(CHUNK_BYTES), b""))

    def readinto(self, buffer: Any) -> int:
        chunk = self._next_chunk(min(len(buffer), CHUNK_BYTES)) if len(buffer) else b""
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _hang_up(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None

    def _next_chunk(self, most_bytes: int) -> bytes:
        backoff = RequestBackoff(self._client.patience)
        while True:
            body = self._body if self._body is not None else self._resume()
            try:
                chunk = body.read(most_bytes)
                self._received += len(chunk)
                if not chunk and not self._is_inflated and self._received < self.entry.size:
                    raise ConnectionError
                return chunk
            except Exception as error:
                failure = self._client.failure_of(f"Cannot read {self.entry.path}", error)
            if self._received == self.entry.size and not self._is_inflated:
                return b""
            self._hang_up()
            if self._is_inflated:
                raise failure.error
            backoff.wait_after(failure)

    def _resume(self) -> Body:
        what = f"Cannot read {self.entry.path}"
        try:
            download = self._client.download(self.entry.path, self._received)
        except (MissingFileError, PastTheEndError):
            self._intact = False
            raise
        if download.description.tag != self._tag:
            download.body.close()
            self._intact = False
            raise ConditionFailedError(f"{what}: it was changed by someone else meanwhile. Start again.")
        if self._received and not download.is_partial:
            download.body.close()
            raise StorageError(f"{what}: the server cut it short. Start again.")
        self._body = download.body
        return self._body
