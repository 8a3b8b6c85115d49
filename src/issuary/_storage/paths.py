"""A path is local, or names an object as `s3://bucket/key` or `gs://bucket/key`."""

import os
import re

from issuary.errors import ConfigurationError

STATE_SUFFIX = ".state"
"""The suffix of a folder that holds the state of stages. Listings for users leave such folders out."""

_BUCKET = re.compile(r"(s3|gs)://[\w.-]+(?=/|$)", re.ASCII)
# One slash is what `pathlib` leaves of two.
_LOOKS_REMOTE = re.compile(r"[A-Za-z][\w+]*://|(s3|gs):/")


def bucket_of(path: str) -> str:
    """The path's bucket, such as `s3://name`. Empty for a local path."""
    if ":" not in path:
        return ""
    if match := _BUCKET.match(path):
        return match[0]
    if _LOOKS_REMOTE.match(path):
        raise ConfigurationError(f"{path} is in no known store. Give a local path, s3://BUCKET/... or gs://BUCKET/...")
    return ""


def key_of(path: str) -> str:
    """The part of a path after its bucket, without empty parts or dots."""
    return os.path.normpath("/." + path.removeprefix(bucket_of(path))).lstrip("/")


def tidy(path: str) -> str:
    return f"{bucket}/{key_of(path)}".rstrip("/") if (bucket := bucket_of(path)) else os.path.normpath(path)


def canonical(path: str) -> str:
    """The path in a form that is the same for all its spellings."""
    return tidy(path) if bucket_of(path) else os.path.realpath(path)


def is_root(path: str) -> bool:
    """Whether the path is a whole bucket or a mount point, so that nothing can lie beside it."""
    return not key_of(path) if bucket_of(path) else os.path.ismount(path)


def relative(path: str, folder: str) -> str:
    """The path relative to the folder. A path in another store is returned as it is."""
    return os.path.relpath(path, folder) if bucket_of(path) == bucket_of(folder) else path


def follow(folder: str, path: str) -> str:
    """Resolve a path that is relative to the folder. This is the reverse of `relative`."""
    return tidy(path if bucket_of(path) else os.path.join(folder, path))


def shown(path: str) -> str:
    return path if bucket_of(path) else os.path.relpath(path)
