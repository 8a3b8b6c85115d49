"""One level of a bucket's keys, as files and folders."""

import logging
import os
from collections.abc import Iterator

from issuary._storage.bucket_client import BucketClient, ListingPage
from issuary._storage.paths import key_of
from issuary._storage.store import Entry, Listing

logger = logging.getLogger("issuary")

MOST_ODD_KEYS_NAMED = 1000
_ODD_NAMES = ("", ".", "..")
"""The names that no path can have between its slashes, so that no path leads to a key with one."""


def _pages(
    client: BucketClient, folder: str, prefix: str, delimiter: str = "", most: int = 1000, retries: int | None = None
) -> Iterator[ListingPage]:
    token = None
    while True:
        page = client.list_page(folder, prefix, token, delimiter, most, retries)
        yield page
        if not (token := page.next_token):
            return


def _start_of(folder: str) -> str:
    return f"{key}/" if (key := key_of(folder)) else ""


def has_keys(client: BucketClient, folder: str, retries: int | None = None) -> bool:
    pages = _pages(client, folder, _start_of(folder), most=1, retries=retries)
    return any(page.objects for page in pages)


class Lister:
    """Lists folders. It warns once of each key that it has to leave out, because no path can name it."""

    def __init__(self) -> None:
        self._named: set[str] = set()

    def list_folder(self, client: BucketClient, folder: str, prefix: str) -> Listing:
        start = _start_of(folder)
        pages = list(_pages(client, folder, start + prefix, delimiter="/"))
        subfolders = {key[len(start) : -1] for page in pages for key in page.prefixes}
        files = []
        for entry in (entry for page in pages for entry in page.objects):
            if (name := entry.path[len(start) :]) in _ODD_NAMES or name.endswith("/"):
                self._name(client.bucket, entry)
            elif entry.size or name not in subfolders:  # Some programs mark a folder with an empty object.
                files.append(entry._replace(path=os.path.join(folder, name)))
        for name in sorted(subfolders.intersection(_ODD_NAMES)):
            self._name_all(client, folder, f"{start}{name}/")
        return Listing(sorted(files), sorted(os.path.join(folder, name) for name in subfolders.difference(_ODD_NAMES)))

    def _name_all(self, client: BucketClient, folder: str, start: str) -> None:
        pages = _pages(client, folder, start)
        while len(self._named) <= MOST_ODD_KEYS_NAMED and (page := next(pages, None)):
            for entry in page.objects:
                self._name(client.bucket, entry)

    def _name(self, bucket: str, entry: Entry) -> None:
        is_folder_mark = entry.path.endswith("/") and not entry.size
        if is_folder_mark or entry.path in self._named or len(self._named) > MOST_ODD_KEYS_NAMED:
            return
        self._named.add(entry.path)
        if len(self._named) > MOST_ODD_KEYS_NAMED:
            logger.warning("More such keys in %s are left unread, and are not named.", bucket)
        else:
            logger.warning(
                "%r is left unread, as a part of its key is empty, . or .. Copy it to a key without that.",
                f"{bucket}/{entry.path}",
            )
