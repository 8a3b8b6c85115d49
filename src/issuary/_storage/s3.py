"""Amazon S3 and the servers that imitate it, through botocore."""

import base64
import hashlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from botocore import exceptions
from urllib3.exceptions import HTTPError

from issuary._storage.access import Access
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
from issuary._storage.paths import key_of
from issuary._storage.s3_session import create_client
from issuary._storage.store import Entry
from issuary.errors import ConfigurationError, StorageError

T = TypeVar("T")
Reply = dict[str, Any]

EVEN_PARTS = 9000
"""How many of an upload's 10,000 possible parts have the same size. Some servers demand that of all parts."""
PARTS_PER_DOUBLING = 112
"""After the even parts, the size doubles each time this many have been sent, up to 4 GiB."""

_PARTS_AT_ONCE = 4
_KEY_REMEDY = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_NETWORK_ERRORS = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError


class S3Client(BucketClient):
    if_absent = "*"
    impossible_tag = f'"{32 * "0"}"'

    def __init__(self, bucket: str, access: Access, patience: Patience) -> None:
        super().__init__(bucket, patience)
        self._creation_headers = dict(access.creation_headers)
        try:
            self._s3 = create_client(access, patience)
        except ValueError as error:
            remedy = "Check AWS_ENDPOINT_URL, which must start with https:// or http://, and AWS_REGION."
            raise ConfigurationError(f"Cannot connect to {bucket}: {error}. {remedy}") from None
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise no_key(bucket, error, _KEY_REMEDY) from None

    def _call(
        self, what: str, operation: Callable[..., Reply], take: Callable[[Reply], T], retries: int | None = None
    ) -> T:
        """Send a request, and `take` what is needed from its reply, which fails for a page that is not from S3."""
        return self._retrying(what, lambda: take(operation(Bucket=self.name)), retries)

    def list_page(
        self, folder: str, prefix: str, token: str | None, delimiter: str, most: int, retries: int | None
    ) -> ListingPage:
        def page_of(reply: Reply) -> ListingPage:
            if reply["IsTruncated"] and "NextContinuationToken" not in reply:
                raise StorageError(f"Cannot list all of {folder}: the server lacks version 2 of listings. Upgrade it.")
            objects = [
                Entry(one["Key"], one["Size"], one["LastModified"].timestamp(), version_of(one["Size"], one["ETag"]))
                for one in reply.get("Contents", [])
            ]
            prefixes = [one["Prefix"] for one in reply.get("CommonPrefixes", [])]
            return ListingPage(objects, prefixes, reply.get("NextContinuationToken"))

        given = {name: value for name, value in (("Delimiter", delimiter), ("ContinuationToken", token)) if value}
        listing = partial(self._s3.list_objects_v2, Prefix=prefix, MaxKeys=most, **given)
        return self._call(f"Cannot list {folder}", listing, page_of, retries)

    def describe(self, path: str) -> Description:
        head = partial(self._s3.head_object, Key=key_of(path))
        return self._call(f"Cannot read {path}", head, partial(_description, path))

    def read(self, path: str, part: slice | None = None) -> tuple[bytes, str]:
        def content_and_tag(reply: Reply) -> tuple[bytes, str]:
            content = reply["Body"].read()
            if part and "ContentRange" not in reply:
                content = content[part]
            return content, reply["ETag"]

        wanted = {"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {}
        get = partial(self._s3.get_object, Key=key_of(path), **wanted)
        return self._call(f"Cannot read {path}", get, content_and_tag)

    def download(self, path: str, start: int = 0) -> Download:
        def download_of(reply: Reply) -> Download:
            return Download(_description(path, reply), reply["Body"], is_partial="ContentRange" in reply)

        wanted = {"Range": f"bytes={start}-"} if start else {}
        return self._call(f"Cannot read {path}", partial(self._s3.get_object, Key=key_of(path), **wanted), download_of)

    def put(self, path: str, content: bytes, metadata: Metadata, if_tag: str | None = None) -> str:
        put = partial(self._s3.put_object, **self._new_object(path, metadata, if_tag), **_checked_body(content))
        return self._call(f"Cannot write {path}", put, _tag)

    def _new_object(self, path: str, metadata: Metadata, if_tag: str | None = None) -> dict[str, Any]:
        headers = self._headers(if_tag)
        return {"Key": key_of(path), "Metadata": dict(metadata), "ContentType": CONTENT_TYPE, "Headers": headers}

    def _headers(self, if_tag: str | None) -> dict[str, str]:
        """The headers of a request that creates an object: a put, a copy, or the start of an upload in parts."""
        if if_tag is None:
            return self._creation_headers
        return self._creation_headers | {"If-None-Match" if if_tag == self.if_absent else "If-Match": if_tag}

    def part_sizes(self, expected_bytes: int) -> Iterator[int]:
        size = max(PART_BYTES, expected_bytes // EVEN_PARTS + 1)
        yield from itertools.repeat(size, EVEN_PARTS)
        for doublings in itertools.count(1):
            yield from itertools.repeat(size << doublings, PARTS_PER_DOUBLING)

    def upload(self, path: str, parts: Iterator[bytes], metadata: Metadata) -> None:
        what = f"Cannot write {path}"
        start = partial(self._s3.create_multipart_upload, **self._new_object(path, metadata))
        upload = {"Key": key_of(path), "UploadId": self._call(what, start, itemgetter("UploadId"))}

        def send(number: int, part: bytes) -> Reply:
            sending = partial(self._s3.upload_part, **upload, PartNumber=number, **_checked_body(part))
            return {"PartNumber": number, "ETag": self._call(what, sending, _tag)}

        try:
            listed = {"Parts": _send_several_at_once(send, parts)}
            self._call(what, partial(self._s3.complete_multipart_upload, **upload, MultipartUpload=listed), _tag)
        except BaseException:
            # Parts that are left behind are billed.
            with suppress(StorageError):
                self._call(what, partial(self._s3.abort_multipart_upload, **upload), dict, retries=0)
            raise

    def copy(self, source: str, destination: str, overwrite: bool) -> None:
        origin = {"Bucket": self.name, "Key": key_of(source)}
        headers = self._headers(None if overwrite else self.if_absent)
        copy = partial(self._s3.copy_object, Key=key_of(destination), CopySource=origin, Headers=headers)
        self._call(f"Cannot copy {source} to {destination}", copy, lambda reply: _tag(reply["CopyObjectResult"]))

    def delete(self, path: str) -> None:
        self._call(f"Cannot delete {path}", partial(self._s3.delete_object, Key=key_of(path)), dict)

    def failure_of(self, what: str, error: Exception) -> Failure:
        if isinstance(error, (*_NETWORK_ERRORS, OSError)):
            return breakdown(what, error)
        if isinstance(error, exceptions.ParamValidationError):
            return Failure(Trouble.PERMANENT, StorageError(f"{what}: S3 allows no such name. Check its spelling."))
        if isinstance(error, exceptions.ClientError) and not error.operation_name.startswith("AssumeRole"):
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = error.response.get("Error", {}).get("Code")
            # Where a reply has no body, botocore gives the status as its code.
            return refusal(what, status, "" if code in (None, str(status)) else code, self.bucket, _KEY_REMEDY)
        if isinstance(error, (exceptions.BotoCoreError, exceptions.ClientError)):
            return Failure(Trouble.TRANSIENT, no_key(self.bucket, error, _KEY_REMEDY))
        return odd_reply(what, error)


def _tag(reply: Reply) -> str:
    return str(reply["ETag"])


def _description(path: str, reply: Reply) -> Description:
    size, tag = reply["ContentLength"], reply["ETag"]
    metadata = {name.lower(): value for name, value in reply["Metadata"].items()}
    entry = Entry(path, size, reply["LastModified"].timestamp(), version_of(size, tag), metadata.get(BATCH_ID, ""))
    return Description(entry, tag, metadata.get(WRITE_ID, ""))


def _checked_body(content: bytes) -> dict[str, Any]:
    """The arguments for a body with its checksum, without which a bucket with Object Lock refuses it."""
    digest = hashlib.md5(content, usedforsecurity=False).digest()
    return {"Body": content, "ContentMD5": base64.b64encode(digest).decode()}


def _send_several_at_once(send: Callable[[int, bytes], Reply], parts: Iterator[bytes]) -> list[Reply]:
    """Send the parts on threads, and return the replies in order. Larger parts go fewer at a time, to spare memory."""
    sent: list[Reply] = []
    sending: deque[Future[Reply]] = deque()
    with ThreadPoolExecutor(_PARTS_AT_ONCE, "issuary-part") as pool:
        for number, part in enumerate(parts, 1):
            sending.append(pool.submit(send, number, part))
            while len(sending) * len(part) >= _PARTS_AT_ONCE * PART_BYTES:
                sent.append(sending.popleft().result())
        return sent + [future.result() for future in sending]
