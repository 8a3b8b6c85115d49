"""Google Cloud Storage, through Google's client."""

import base64
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import requests
from google.api_core.exceptions import GoogleAPICallError, RetryError, from_http_response
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage import Blob
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from urllib3.exceptions import HTTPError

from issuary._storage.bucket_client import (
    BATCH_ID,
    CONTENT_TYPE,
    PART_BYTES,
    WRITE_ID,
    BucketClient,
    Description,
    Download,
    ListingPage,
    Metadata,
    Patience,
    version_of,
)
from issuary._storage.bucket_errors import Failure, Trouble, breakdown, no_key, odd_reply, refusal
from issuary._storage.gcs_session import create_client
from issuary._storage.paths import key_of
from issuary._storage.store import Entry
from issuary.errors import MissingFileError, StorageError

_KEY_REMEDY = "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
_LISTED_FIELDS = "items(name,size,updated,generation,md5Hash),prefixes,nextPageToken"
_REASON = re.compile(r'"reason":\s*"(\w+)"')


class GCSClient(BucketClient):
    if_absent = "0"
    impossible_tag = "1"

    def __init__(self, bucket: str, patience: Patience) -> None:
        super().__init__(bucket, patience)
        self._timeout = patience.connect_secs, patience.silence_secs
        self._one_attempt: dict[str, Any] = {"timeout": self._timeout, "retry": None}
        try:
            client, self._session = create_client()
        except (GoogleAuthError, ValueError) as error:
            raise no_key(bucket, error.args[0], _KEY_REMEDY) from None
        try:
            self._gcs = client.bucket(self.name)
        except ValueError:
            raise StorageError(f"Cannot connect to {bucket}: GCS allows no such name. Check its spelling.") from None

    def _blob(self, path: str, metadata: Metadata | None = None) -> Blob:
        blob = self._gcs.blob(key_of(path))
        if metadata:
            blob.metadata = metadata
        return blob

    def list_page(
        self, folder: str, prefix: str, token: str | None, delimiter: str, most: int, retries: int | None
    ) -> ListingPage:
        def attempt() -> ListingPage:
            which = {"prefix": prefix, "delimiter": delimiter or None, "page_token": token, "page_size": most}
            listing = self._gcs.list_blobs(**which, fields=_LISTED_FIELDS, **self._one_attempt)
            page = next(listing.pages)
            return ListingPage([_entry(blob.name, blob) for blob in page], list(page.prefixes), listing.next_page_token)

        return self._retrying(f"Cannot list {folder}", attempt, retries)

    def _look_up(self, path: str) -> tuple[Blob, Description]:
        def attempt() -> tuple[Blob, Description]:
            blob = self._blob(path)
            blob.reload(**self._one_attempt)
            write_id = (blob.metadata or {}).get(WRITE_ID, "")
            return blob, Description(_entry(path, blob), _tag(blob), write_id)

        return self._retrying(f"Cannot read {path}", attempt)

    def describe(self, path: str) -> Description:
        return self._look_up(path)[1]

    def read(self, path: str, part: slice | None = None) -> tuple[bytes, str]:
        def attempt() -> tuple[bytes, str]:
            blob = self._blob(path)
            wanted = {"start": part.start, "end": part.stop - 1} if part else {}
            content = blob.download_as_bytes(**wanted, raw_download=True, checksum=None, **self._one_attempt)
            return content, _tag(blob)

        return self._retrying(f"Cannot read {path}", attempt)

    def download(self, path: str, start: int = 0) -> Download:
        # The object's link leads to one generation, which may be replaced before it is asked for.
        for _ in range(3):
            blob, description = self._look_up(path)
            with suppress(MissingFileError):
                reply = self._retrying(f"Cannot read {path}", partial(self._stream, blob.media_link, start))
                # For some content types GCS inflates an object whatever the request says.
                is_gzip = blob.content_encoding == "gzip"
                comes_as_gzip = reply.headers.get("Content-Encoding") == "gzip"
                is_partial = reply.status_code == 206
                is_inflated = is_gzip and not comes_as_gzip
                return Download(description, reply.raw, is_partial, is_gzip and comes_as_gzip, is_inflated)
        raise StorageError(f"Cannot read {path}: it keeps being replaced. Start again.")

    def _stream(self, link: str, start: int) -> Any:
        """Stream an object in one request.

        The client's own reader makes a request for each range, and GCS ignores ranges in what it inflates.
        """
        headers = {"Accept-Encoding": "gzip"} | ({"Range": f"bytes={start}-"} if start else {})
        reply = self._session.get(link, headers=headers, stream=True, timeout=self._timeout)
        if not reply.ok:
            raise from_http_response(reply)
        return reply

    def put(self, path: str, content: bytes, metadata: Metadata, if_tag: str | None = None) -> str:
        def attempt() -> str:
            blob = self._blob(path, metadata)
            generation = None if if_tag is None else int(if_tag)
            blob.upload_from_string(content, CONTENT_TYPE, if_generation_match=generation, **self._one_attempt)
            return _tag(blob)

        return self._retrying(f"Cannot write {path}", attempt)

    def part_sizes(self, expected_bytes: int) -> Iterator[int]:
        return itertools.repeat(PART_BYTES)

    def upload(self, path: str, parts: Iterator[bytes], metadata: Metadata) -> None:
        # Only the client can repeat a single part. Its limit is a time, in which one silence must fit.
        patience = self.patience
        pauses = DEFAULT_RETRY.with_delay(patience.first_pause_secs, patience.longest_pause_secs, multiplier=3)
        retry = pauses.with_timeout(2 * patience.silence_secs)

        def attempt() -> None:
            blob = self._blob(path, metadata)
            blob.chunk_size = PART_BYTES
            # Not `blob.open`: if that cannot cancel a failed upload, its finalizer publishes what has been sent.
            blob.upload_from_file(_PartsAsFile(parts), content_type=CONTENT_TYPE, timeout=self._timeout, retry=retry)

        try:
            self._retrying(f"Cannot write {path}", attempt, retries=0)
        except MissingFileError:
            raise StorageError(f"Cannot write {path}: its upload was aborted. Start again.") from None

    def copy(self, source: str, destination: str, overwrite: bool) -> None:
        def step(token: str | None) -> str | None:
            condition = {} if overwrite else {"if_generation_match": 0}
            progress = self._blob(destination).rewrite(self._blob(source), token, **condition, **self._one_attempt)
            return progress[0]  # type: ignore[no-any-return]

        token = None
        while token := self._retrying(f"Cannot copy {source} to {destination}", partial(step, token)):
            pass

    def delete(self, path: str) -> None:
        self._retrying(f"Cannot delete {path}", lambda: self._blob(path).delete(**self._one_attempt))

    def failure_of(self, what: str, error: Exception) -> Failure:
        if isinstance(error, RetryError):
            return self.failure_of(what, error.cause)
        if isinstance(error, DataCorruption):
            return Failure(Trouble.TRANSIENT, StorageError(f"{what}: it was damaged on its way. Start again."))
        if isinstance(error, (GoogleAPICallError, InvalidResponse)):
            return refusal(what, error.response.status_code, _code_of(error.response), self.bucket, _KEY_REMEDY)
        if isinstance(error, GoogleAuthError):
            trouble = Trouble.TRANSIENT if isinstance(error, TransportError) or error.retryable else Trouble.STALE_KEY
            return Failure(trouble, no_key(self.bucket, error.args[0], _KEY_REMEDY))
        if isinstance(error, (OSError, HTTPError)) and not isinstance(error, requests.JSONDecodeError):
            return breakdown(what, error)
        return odd_reply(what, error)


def _code_of(reply: requests.Response) -> str:
    """The error code of a reply. Only the text tells a missing bucket from a missing object."""
    if reply.status_code == 404 and "bucket does not exist" in reply.text:
        return "NoSuchBucket"
    return match[1] if (match := _REASON.search(reply.text)) else "error"


def _tag(blob: Blob) -> str:
    """The object's generation. This raises for a reply that is not from GCS, as that names none."""
    return str(int(blob.generation))


def _entry(path: str, blob: Blob) -> Entry:
    # An object that was put together from others has no MD5.
    content_tag = base64.b64decode(blob.md5_hash).hex() if blob.md5_hash else _tag(blob)
    batch_id = (blob.metadata or {}).get(BATCH_ID, "")
    return Entry(path, blob.size, blob.updated.timestamp(), version_of(blob.size, content_tag), batch_id)


class _PartsAsFile:
    """As much of a file as an upload needs. Each read gives one part."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._position = parts, 0

    def read(self, size: int) -> bytes:
        part = next(self._parts, b"")
        self._position += len(part)
        return part

    def tell(self) -> int:
        return self._position
