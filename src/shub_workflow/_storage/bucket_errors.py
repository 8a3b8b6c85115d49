"""obstore's errors as ours. Its own text is never shown whole, since a refusal can quote the request's token."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from shub_workflow._storage.credentials import AWS_REMEDY, GOOGLE_REMEDY
from shub_workflow._storage.paths import bucket_of
from shub_workflow.errors import IssuaryError, MissingFileError, StorageError

_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_NETWORK_CAUSE = re.compile(r"Connection refused|Connection reset|timed out|dns error|certificate", re.IGNORECASE)


class ConditionFailedError(StorageError):
    """The object is not the version that the request asked for."""


@contextmanager
def bucket_errors(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except IssuaryError:
        raise
    except (BaseError, OSError, ValueError, NotImplementedError) as error:
        raise _translate(error, f"Cannot {action} {path}", bucket_of(path)) from None


def _translate(error: Exception, what: str, bucket: str) -> StorageError:
    text = str(error)
    status, code = (match[1] if (match := pattern.search(text)) else "" for pattern in (_STATUS, _CODE))
    answer = " ".join(filter(None, (status, code)))
    if code == "NoSuchBucket":
        return StorageError(f"{what}: the bucket {bucket} does not exist. Check its name, or create it.")
    if isinstance(error, FileNotFoundError):
        return MissingFileError(f"{what}: it is not there.")
    if isinstance(error, AlreadyExistsError | PreconditionError):
        return ConditionFailedError(f"{what}: it was changed by someone else meanwhile. Start again.")
    if status in ("401", "403") or code in ("ExpiredToken", "InvalidToken"):
        remedy = AWS_REMEDY if bucket.startswith("s3") else GOOGLE_REMEDY
        return StorageError(
            f"{what}: the key was refused ({answer}). {remedy}, for a key that may list, read, write and delete there."
        )
    if status == "501" or isinstance(error, NotImplementedError):
        return StorageError(f"{what}: the server lacks conditional writes ({answer}). Upgrade it, or use another.")
    if answer:
        cause = f"the server answered {answer}"
    elif network := _NETWORK_CAUSE.search(text):
        cause = f"the server cannot be reached ({network[0].lower()})"
    else:
        cause = text.partition("\n")[0][:300]
    return StorageError(f"{what}: {cause}. Put that right and start again.")
