"""Which spider, with which arguments, a state belongs to.

Any other crawl has other records. In this state, it would deliver those that it lacks as gone.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from issuary._state.head import read_if_there
from issuary._state.layout import Layout
from issuary._storage.paths import shown
from issuary.errors import ConfigurationError, StateError

_FILE = "spider.json"


class Owner(msgspec.Struct, frozen=True):
    """A spider and its arguments."""

    spider: str
    arguments: dict[str, str] = {}
    """A hash of each argument's value, which may be a secret."""

    def differing_arguments(self, other: "Owner", ignored: Collection[str]) -> list[str]:
        names = (self.arguments.keys() | other.arguments.keys()) - set(ignored)
        return sorted(name for name in names if self.arguments.get(name) != other.arguments.get(name))


def owner_of(spider: str, arguments: Mapping[str, Any]) -> Owner:
    """Arguments that start with `_`, such as Scrapyd's `_job`, are left out."""
    return Owner(spider, {name: _hash_of(value) for name, value in arguments.items() if not name.startswith("_")})


def check_owner(layout: Layout, owner: Owner, ignored: Collection[str]) -> None:
    """Raise if the state belongs to another crawl."""
    if not (earlier := _stored_owner(layout)):
        return
    path, output = shown(layout.path(_FILE)), shown(layout.output)
    if earlier.spider != owner.spider:
        raise ConfigurationError(
            f"{output} has the records of the spider {earlier.spider}, and {owner.spider} would mix its own with "
            f"them. Put %(name)s in 'to'. If the spider was only renamed, delete {path}."
        )
    if differing := owner.differing_arguments(earlier, ignored):
        raise ConfigurationError(
            f"{output} has the records of a crawl with another {' and '.join(differing)}, and those that this crawl "
            f"lacks would be delivered as gone. Put %({differing[0]})s in 'to', or list the argument in 'ignore_args' "
            f"if it has no bearing on what is crawled. To change it for good, delete {path}."
        )


def store_owner(layout: Layout, owner: Owner) -> None:
    """Note whose the state is. The stage must be claimed."""
    if read_if_there(layout.store, layout.path(_FILE)) != (content := msgspec.json.encode(owner)):
        layout.store.write(layout.path(_FILE), [content])


def _stored_owner(layout: Layout) -> Owner | None:
    content = read_if_there(layout.store, path := layout.path(_FILE))
    try:
        return None if content is None else msgspec.json.decode(content, type=Owner)
    except msgspec.DecodeError:
        raise StateError(f"{path} is damaged. Delete it, and the next crawl writes it again.") from None


def _hash_of(value: Any) -> str:
    """`-a pages=7` and `pages=7` are alike. An object that JSON lacks counts as its text, if it has one of its own."""
    text = str(value) if isinstance(value, str | int | float) else json.dumps(value, default=_shown, skipkeys=True)
    return xxh3_64_hexdigest(text.encode(errors="surrogatepass"))


def _shown(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return type(value).__name__ if " at 0x" in str(value) else str(value)
