"""Ids with a point. A state of release 0.2 has the number 7.0 under the id `7.0`, where its id is now `7`.

A history holds only fingerprints, which cannot be converted. So an id of whole numbers is also looked for with points.
"""

import re
from collections.abc import Iterator
from itertools import islice, product, zip_longest

from issuary._engine.blocks.ids import Fingerprints, all_to_utf8, fingerprints

_WHOLE = r"-?[0-9]{1,16}"
_is_whole = re.compile(_WHOLE).fullmatch
_WHOLE_PART = re.compile(rf'"({_WHOLE})"')
_TWO_WHOLE_PARTS = re.compile(rf'"{_WHOLE}".*"{_WHOLE}"')
_POINTED = re.compile(rf'(?:^|(?<="))({_WHOLE})\.0(?="|$)')
_MOST_SPELLINGS = 15
"""So many spellings are all that an id with up to four numbers has."""


def with_points(item_id: str) -> list[str]:
    """Each other spelling of the id, with `.0` after some of its whole numbers."""
    if not item_id.startswith('["'):
        return [item_id + ".0"] if _is_whole(item_id) else []
    pieces = _WHOLE_PART.split(item_id)
    choices = [(f'"{piece}.0"', f'"{piece}"') if number % 2 else (piece,) for number, piece in enumerate(pieces)]
    return [text for text in map("".join, islice(product(*choices), _MOST_SPELLINGS)) if text != item_id]


def without_points(item_id: str) -> str:
    return _POINTED.sub(r"\1", item_id)


def pointed_numbers(item_id: str) -> Iterator[str]:
    return (match[0] for match in _POINTED.finditer(item_id))


def pointed_fingerprints(ids: list[str]) -> list[Fingerprints]:
    """Return the fingerprints of the ids' other spellings, as columns. A gap has the id itself, or no record's id."""
    return [fingerprints(all_to_utf8(column)) for column in _columns_with_points(ids)]


def _columns_with_points(ids: list[str]) -> list[list[str]]:
    """The usual kinds of ids are converted all at once, as this is done for every record."""
    if all(map(str.isdigit, ids)):
        return [[item_id + ".0" for item_id in ids]]
    lines = "\n" + "\n".join(ids)
    if not (any(map(str.isdigit, ids)) or "\n-" in lines or _WHOLE_PART.search(lines)):
        return []
    are_compound = lines.count("\n") == lines.count('\n["') == len(ids)
    if are_compound and not _TWO_WHOLE_PARTS.search(lines):
        pieces = _WHOLE_PART.split(lines)
        pieces[1::2] = [f'"{number}.0"' for number in pieces[1::2]]
        return ["".join(pieces).split("\n")[1:]]
    return list(map(list, zip_longest(*map(with_points, ids), fillvalue="")))
