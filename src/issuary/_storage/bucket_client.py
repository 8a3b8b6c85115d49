"""What a store needs from a vendor's client, and the one rule by which failed requests are tried again."""

import abc
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol, TypeVar

from issuary._storage.bucket_errors import Failure, Trouble
from issuary._storage.store import Entry
from issuary.errors import IssuaryError, StorageError

T = TypeVar("T")

Metadata = Mapping[str, str]

BATCH_ID = "issuary-batch"
"""The name in an object's metadata of its `Entry.batch_id`."""
WRITE_ID = "issuary-write"
"""The name in an object's metadata of a random value, by which a write whose reply was lost knows its object."""

CONTENT_TYPE = "application/octet-stream"
PART_BYTES = 8 << 20
CONNECTIONS_KEPT = 48

_CONNECT_SECS = 30
_MOST_RETRIES = {Trouble.PERMANENT: 0, Trouble.SILENCE: 3, Trouble.STALE_KEY: 4}
# GCS takes one write a second to an object, and answers 429 to more.
_TOO_FAST_PAUSE_SECS = 1


class Patience(NamedTuple):
    """How often a request is retried, and how long to wait for it."""

    retries: int
    first_pause_secs: float
    silence_secs: float

    @property
    def longest_pause_secs(self) -> float:
        return 50 * self.first_pause_secs

    @property
    def connect_secs(self) -> float:
        """The limit on connecting, which is also that on sending each piece of a body."""
        return min(_CONNECT_SECS, self.silence_secs)


class RequestBackoff:
    """The pauses between the attempts at one request."""

    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._failures: Counter[Trouble] = Counter()

    def wait_after(self, failure: Failure) -> None:
        """Sleep before the next attempt, or raise the failure's error if there have been enough attempts."""
        patience, trouble = self._patience, failure.trouble
        earlier = self._failures.total()
        if earlier >= patience.retries or self._failures[trouble] >= _MOST_RETRIES.get(trouble, patience.retries):
            raise failure.error
        self._failures[trouble] += 1
        pause = min(patience.first_pause_secs * 3**earlier, patience.longest_pause_secs) * random.uniform(0.5, 1)
        if trouble is Trouble.TOO_FAST:
            pause += _TOO_FAST_PAUSE_SECS
        time.sleep(pause)


class Description(NamedTuple):
    """One version of an object."""

    entry: Entry
    tag: str
    """The name of this version in a condition: its ETag on S3, and its generation on GCS."""
    write_id: str


class ListingPage(NamedTuple):
    """One reply to a listing. Each entry's path is a key."""

    objects: list[Entry]
    prefixes: list[str]
    next_token: str | None


class Body(Protocol):
    def read(self, most_bytes: int, /) -> bytes: ...

    def close(self) -> None: ...


class Download(NamedTuple):
    """An object whose bytes are on their way."""

    description: Description
    body: Body
    is_partial: bool
    """Whether the server has honoured a request to start in the middle."""
    is_gzip_encoded: bool = False
    is_inflated: bool = False
    """Whether the server inflates the stored bytes, so that their number is unknown."""


class BucketClient(abc.ABC):
    """The objects of one bucket. Threads may share a client, but processes may not.

    Every method raises only `StorageError`. A change may take effect more than once, and even if its method raises.
    """

    if_absent: str
    """The tag with which a write demands that there is no object."""
    impossible_tag: str
    """A tag that no object has."""

    def __init__(self, bucket: str, patience: Patience) -> None:
        self.bucket, self.patience = bucket, patience
        self.name = bucket.partition("://")[2]
        self._key_has_worked = False

    @abc.abstractmethod
    def list_page(
        self, folder: str, prefix: str, token: str | None, delimiter: str, most: int, retries: int | None
    ) -> ListingPage:
        """Up to `most` of the keys that start with `prefix`. `folder` is what an error names."""

    @abc.abstractmethod
    def describe(self, path: str) -> Description:
        """The object's present version."""

    @abc.abstractmethod
    def read(self, path: str, part: slice | None = None) -> tuple[bytes, str]:
        """The object's bytes, and the tag of the version that they are from."""

    @abc.abstractmethod
    def download(self, path: str, start: int = 0) -> Download:
        """Begin to read the object's present version. The caller closes the body."""

    @abc.abstractmethod
    def put(self, path: str, content: bytes, metadata: Metadata, if_tag: str | None = None) -> str:
        """Write an object in one request, and return its new tag."""

    @abc.abstractmethod
    def part_sizes(self, expected_bytes: int) -> Iterator[int]:
        """The sizes of the parts that `upload` needs, without end. The last part may be shorter."""

    @abc.abstractmethod
    def upload(self, path: str, parts: Iterator[bytes], metadata: Metadata) -> None:
        """Write an object in parts. It appears only when all of them have arrived."""

    @abc.abstractmethod
    def copy(self, source: str, destination: str, overwrite: bool) -> None:
        """Have the server copy an object, with its metadata."""

    @abc.abstractmethod
    def delete(self, path: str) -> None:
        """Delete an object. If it is missing, this may raise `MissingFileError`."""

    @abc.abstractmethod
    def failure_of(self, what: str, error: Exception) -> Failure:
        """Classify an error of the vendor's library. `what` begins the message, as in "Cannot read PATH"."""

    def _retrying(self, what: str, attempt: Callable[[], T], retries: int | None = None) -> T:
        """Call `attempt` until it works. The vendors' own retries are off, as each follows other rules."""
        backoff = RequestBackoff(self.patience if retries is None else self.patience._replace(retries=retries))
        while True:
            try:
                result = attempt()
            except IssuaryError:
                raise
            except UnicodeEncodeError:
                raise StorageError(f"{what}: a name in a bucket must be UTF-8. Rename it.") from None
            except Exception as error:
                failure = self.failure_of(what, error)
            else:
                self._key_has_worked = True
                return result
            # Raised only here, so that no traceback shows the library's error, which can quote a token.
            if failure.trouble is Trouble.STALE_KEY and not self._key_has_worked:
                raise failure.error
            backoff.wait_after(failure)


def version_of(size: int, e_tag: str) -> str:
    return "{}-{}".format(size, e_tag.removeprefix("W/").strip('"'))
