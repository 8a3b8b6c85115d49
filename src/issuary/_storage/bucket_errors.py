"""How a request to a bucket can fail: whether a retry can help, and what the user is told if it does not.

A reply's text is never shown, since a refusal can quote the request's token.
"""

import enum
import errno
import ssl
from typing import NamedTuple

from issuary.errors import MissingFileError, StorageError

_HTTP_LIBRARIES = ("botocore", "google", "requests", "urllib3")
_TRANSIENT_CODES = {"ConditionalRequestConflict", "IncompleteBody", "OperationAborted", "RequestTimeout", "conflict"}
_STALE_KEY_CODES = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}


class ConditionFailedError(StorageError):
    """The object is not the version that the request asked for."""


class PastTheEndError(StorageError):
    """The part that was asked for begins after the object's last byte."""


class UploadGoneError(StorageError):
    """An upload in parts is over: it was aborted, or completed by a request whose reply was lost."""


class Trouble(enum.Enum):
    """The kinds of failure, by what trying again can do for them."""

    PERMANENT = enum.auto()
    TRANSIENT = enum.auto()
    TOO_FAST = enum.auto()
    SILENCE = enum.auto()
    STALE_KEY = enum.auto()


class Failure(NamedTuple):
    """One attempt that failed, and the error to raise if it was the last."""

    trouble: Trouble
    error: StorageError


def refusal(what: str, status: int, code: str, bucket: str, key_remedy: str) -> Failure:
    """Classify an error reply. `what` begins the message, as in "Cannot read PATH".

    The status can be 200, as S3 reports some errors in the body of a reply that it has already begun.
    """
    answer = f"{status} {code}".strip()
    trouble = Trouble.PERMANENT
    error = StorageError(f"{what}: the server answered {answer}. Put that right and start again.")
    if code == "NoSuchBucket":
        error = StorageError(f"{what}: the bucket {bucket} does not exist. Check its name, or create it.")
    elif code == "NoSuchUpload":
        error = UploadGoneError(f"{what}: its upload was aborted. Start again.")
    elif status == 404:
        error = MissingFileError(f"{what}: it is not there.")
    elif status == 412:
        error = ConditionFailedError(f"{what}: it was changed by someone else meanwhile. Start again.")
    elif status == 416:
        error = PastTheEndError(f"{what}: it is shorter than it was. Start again.")
    elif code == "InvalidObjectState":
        error = StorageError(f"{what}: it is archived. Restore it.")
        error.__cause__ = PermissionError(errno.EACCES, "it is archived")
    elif status == 301 or code == "AuthorizationHeaderMalformed":
        error = StorageError(f"{what}: the bucket is in another region ({answer}). Set AWS_REGION to that one.")
    elif status in (401, 403) or code in _STALE_KEY_CODES:
        remedy = f"{key_remedy}, for a key that may list, read, write and delete there."
        error = StorageError(f"{what}: the key was refused ({answer}). {remedy}")
        trouble = Trouble.STALE_KEY if status == 401 or code in _STALE_KEY_CODES else Trouble.PERMANENT
    elif status == 400 and not code:
        trouble = Trouble.STALE_KEY  # A reply to HEAD has no body in which to say ExpiredToken.
    elif status == 501:
        error = StorageError(f"{what}: the server lacks conditional writes ({answer}). Upgrade it, or use another.")
    elif status == 429:
        trouble = Trouble.TOO_FAST
    elif status in (200, 408) or status >= 500 or code in _TRANSIENT_CODES:
        trouble = Trouble.TRANSIENT
    return Failure(trouble, error)


def breakdown(what: str, error: BaseException) -> Failure:
    """Classify a request that got no complete reply, by the error that the libraries have wrapped."""
    while (cause := error.__cause__ or error.__context__) and type(error).__module__.startswith(_HTTP_LIBRARIES):
        error = cause
    trouble = Trouble.TRANSIENT
    reason = (getattr(error, "strerror", None) or "the connection broke").lower()
    remedy = "Put that right and start again."
    if isinstance(error, TimeoutError):
        trouble, reason = Trouble.SILENCE, "timed out"
    elif isinstance(error, ssl.SSLCertVerificationError):
        trouble, reason = Trouble.PERMANENT, f"its certificate is refused: {error.verify_message}"
        remedy = "If its authority is a private one, name that in REQUESTS_CA_BUNDLE."
    elif isinstance(error, FileNotFoundError):
        trouble, reason = Trouble.PERMANENT, "the file of certificates is missing"
        remedy = "Check AWS_CA_BUNDLE, REQUESTS_CA_BUNDLE and the profile's ca_bundle."
    return Failure(trouble, StorageError(f"{what}: the server cannot be reached ({reason}). {remedy}"))


def odd_reply(what: str, error: Exception) -> Failure:
    """Classify a reply that could not be parsed. A proxy's page must not pass for a success, or for no results."""
    message = f"{what}: the reply is not that of a bucket ({type(error).__name__}). Check the endpoint and any proxy."
    return Failure(Trouble.PERMANENT, StorageError(message))


def no_key(bucket: str, cause: object, remedy: str) -> StorageError:
    return StorageError(f"There is no usable key for {bucket}: {str(cause).rstrip('.')}. {remedy}.")
