"""What records hold: each field's types, how often it is filled, how many values it has, and some of them."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from issuary._formats.fields import decode_each_line
from issuary._formats.lines import as_lines
from issuary._formats.records import DECODE_ERRORS, Record, Verbatim, decode_record, encode_lines
from issuary._formats.spans import lines_in
from issuary._formats.unreadable import unreadable_in
from issuary.errors import RecordError

MOST_FIELDS = 500
EXAMPLES = 3

_DEEPEST_PATH = 4
_HASHES_KEPT = 1 << 15
_LONGEST_EXAMPLE = 200
_LOOKED_AT_FOR_EXAMPLES = 200
_FAULTS_KEPT = 5
_TYPE_NAMES = {
    str: "text",
    int: "int",
    float: "float",
    Verbatim: "float",
    bool: "bool",
    list: "list",
    dict: "object",
    type(None): "null",
}
_EMPTY = (b"null", b'""', b"[]", b"{}")
_NAME_OF_AN_ID = re.compile(
    r"(?i:(^|[\W_])(id|url|uri|link|href|sku|key|uuid|guid|asin|isbn|ean|gtin|upc))$|[a-z](Id|ID|Url)$"
)

_decoder = msgspec.json.Decoder(dict)


@dataclass
class FieldProfile:
    """One field, or one dotted path into objects."""

    types: Counter[str] = field(default_factory=Counter)
    filled: int = 0
    """How many values are neither null nor empty."""
    fit_for_id: int = 0
    """How many values are text or a whole number, alone or as a list of one."""
    examples: list[str] = field(default_factory=list)
    """A few values as JSON, perhaps cut short."""
    hashes: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    """The lowest hashes of the distinct values. They are a fair sample, so memory does not grow with the records."""
    counts: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """How often the value of each of those hashes came."""

    @property
    def is_exact(self) -> bool:
        return int(self.counts.sum()) == self.filled

    @property
    def distinct(self) -> int:
        if self.is_exact:
            return len(self.hashes)
        by_spread = (len(self.hashes) - 1) * 2**64 / int(self.hashes[-1])
        # The spread is up to 2% off, so it would show repeats in a field that has none.
        is_unique = self.counts.max() == 1 and by_spread > 0.97 * self.filled
        return self.filled if is_unique else min(round(by_spread), self.filled - int((self.counts - 1).sum()))

    def add(self, other: "FieldProfile") -> None:
        self.types += other.types
        self.filled += other.filled
        self.fit_for_id += other.fit_for_id
        self.examples = list(dict.fromkeys(self.examples + other.examples))[:EXAMPLES]
        wanted = other.hashes.searchsorted(self.hashes[-1], "right") if len(self.hashes) == _HASHES_KEPT else None
        hashes = np.concatenate((self.hashes, other.hashes[:wanted]))
        if len(hashes):
            order = hashes.argsort(kind="stable")
            hashes, counts = hashes[order], np.concatenate((self.counts, other.counts[:wanted]))[order]
            firsts = np.append(True, hashes[1:] != hashes[:-1]).nonzero()[0]
            self.hashes = hashes[firsts[:_HASHES_KEPT]]
            self.counts = np.add.reduceat(counts, firsts)[:_HASHES_KEPT].copy()


@dataclass
class Profile:
    """What `issuary inspect` has learnt of some records. The profiles of several blocks add up."""

    records: int = 0
    fields: dict[str, FieldProfile] = field(default_factory=dict)
    has_more_fields: bool = False
    unreadable: int = 0
    faults: list[str] = field(default_factory=list)
    """The places of the first unreadable records, each with its reason."""

    def add(self, other: "Profile") -> None:
        self.records += other.records
        self.unreadable += other.unreadable
        self.faults = (self.faults + other.faults)[:_FAULTS_KEPT]
        self.has_more_fields |= other.has_more_fields
        for name, theirs in other.fields.items():
            if name in self.fields or len(self.fields) < MOST_FIELDS:
                self.fields.setdefault(name, FieldProfile()).add(theirs)
            else:
                self.has_more_fields = True

    def possible_ids(self) -> list[str]:
        """The fields that nearly every record has, with many values. A crawl has repeats, so they need not be unique.

        Those that are named like an id come first, as a time or a description can have more values than the id.
        """
        usable = {name: one.distinct for name, one in self.fields.items() if one.fit_for_id >= 0.95 * self.records}
        varied = {
            name: count for name, count in usable.items() if count >= max(self.records / 20, min(2, self.records))
        }
        most = max(varied.values(), default=0)
        found = [name for name, count in varied.items() if 2 * count > most or _NAME_OF_AN_ID.search(name)]
        return sorted(found, key=lambda name: (not _NAME_OF_AN_ID.search(name), -varied[name]))


def profile_of(name: str, first_line: int, lines: bytes) -> Profile:
    """The profile of a block of tidy lines."""
    profile = Profile()
    records = _records_in(name, first_line, lines, profile)
    profile.records = len(records)
    _add_fields(profile, records, "", 1)
    return profile


def _records_in(name: str, first_line: int, lines: bytes, profile: Profile) -> list[Record]:
    with suppress(*DECODE_ERRORS):
        return decode_each_line(_decoder, lines_in(lines))
    records = []
    for number, line in enumerate(as_lines(lines), first_line):
        try:
            records.append(decode_record(line))
        except RecordError as error:
            if line.isspace():
                continue
            profile.unreadable += 1
            if len(profile.faults) < _FAULTS_KEPT:
                stand_in = unreadable_in(line)
                profile.faults.append(f"{name}, line {number}: {stand_in.reason if stand_in else error}")
    return records


def _add_fields(profile: Profile, objects: list[Record], prefix: str, depth: int) -> None:
    for key, values in _columns_of(objects).items():
        if len(profile.fields) >= MOST_FIELDS:
            profile.has_more_fields = True
            return
        own = _profile_of_values(values)
        if (earlier := profile.fields.setdefault(prefix + key, own)) is not own:
            earlier.add(own)  # A key may have a dot in it.
        if own.types["object"] and depth < _DEEPEST_PATH:
            _add_fields(profile, [value for value in values if type(value) is dict], f"{prefix}{key}.", depth + 1)


def _columns_of(objects: list[Record]) -> dict[str, list[Any]]:
    keys = list(objects[0]) if objects else []
    width = len(keys)
    # Mostly all have the same keys in the same order.
    if sum(map(len, objects)) == width * len(objects) and list(chain.from_iterable(objects)) == keys * len(objects):
        values = list(chain.from_iterable(map(dict.values, objects)))
        return {key: values[number::width] for number, key in enumerate(keys)}
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    for key, value in chain.from_iterable(map(dict.items, objects)):
        columns[key].append(value)
    return columns


def _profile_of_values(values: list[Any]) -> FieldProfile:
    kinds = set(map(type, values))
    types = Counter(
        {_TYPE_NAMES[kinds.pop()]: len(values)} if len(kinds) == 1 else map(_TYPE_NAMES.__getitem__, map(type, values))
    )
    texts = encode_lines(values).split(b"\n")[:-1]
    hashes, counts = np.unique(_hashes_of(texts), return_counts=True)
    is_filled = ~np.isin(hashes, _hashes_of(list(_EMPTY)))
    fit_for_id = types["int"]
    if types["text"]:
        fit_for_id += types["text"] - values.count("")
    if types["list"]:
        fit_for_id += sum(type(one[0]) in (str, int) for one in values if type(one) is list and len(one) == 1)
    shown = [text for text in dict.fromkeys(texts[:_LOOKED_AT_FOR_EXAMPLES]) if text not in _EMPTY]
    shown = shown or list(islice((text for text in texts if text not in _EMPTY), 1))
    examples = [shortened(text.decode(), _LONGEST_EXAMPLE) for text in shown[:EXAMPLES]]
    hashes, counts = hashes[is_filled], counts[is_filled]
    return FieldProfile(types, int(counts.sum()), fit_for_id, examples, hashes[:_HASHES_KEPT], counts[:_HASHES_KEPT])


def _hashes_of(texts: list[bytes]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(texts))


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
