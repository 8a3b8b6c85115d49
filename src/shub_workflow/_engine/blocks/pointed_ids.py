"""Ids with a point. A state of release 0.2 has the number 7.0 under the id `7.0`, where its id is now `7`.

A history holds only fingerprints, which cannot be converted. So an id of whole numbers is also looked for with points.
"""

import re
from collections.abc import Iterator
from itertools import islice, product, zip_longest

from shub_workflow._engine.blocks.ids import Fingerprints, all_to_utf8, fingerprints

_WHOLE = r"-?[0-9]{1,16}"
_is_whole = re.compile(_WHOLE).fullmatch
_WHOLE_PART = re.compile(rf'"({_WHOLE})"')
_POINTED = re.compile(rf'(?:^|(?<="))({_WHOLE})\.0(?="|$)')
_MOST_SPELLINGS = 15
"""That is all, for an id with up to four numbers."""


def with_points(item_id: str) -> list[str]:
    """Each other spelling of the id, with `.0` after some of its whole numbers."""
    if not item_id.startswith('["'):
        return [item_id + ".0"] if _is_whole(item_id) else []
    pieces = _WHOLE_PART.split(item_id)
    if len(pieces) == 3:
        return [f'{pieces[0]}"{pieces[1]}.0"{pieces[2]}']
    choices = [(f'"{piece}.0"', f'"{piece}"') if number % 2 else (piece,) for number, piece in enumerate(pieces)]
    return [text for text in map("".join, islice(product(*choices), _MOST_SPELLINGS)) if text != item_id]


def without_points(item_id: str) -> str:
    return _POINTED.sub(r"\1", item_id)


def pointed_numbers(item_id: str) -> Iterator[str]:
    return (match[0] for match in _POINTED.finditer(item_id))


def pointed_fingerprints(ids: list[str]) -> list[Fingerprints]:
    """Those of `with_points`, as columns with a row for each id. The id of no record fills the gaps."""
    joined = "\n".join(ids)
    if joined.isascii() and all(map(str.isdigit, ids)):
        return [fingerprints((joined.replace("\n", ".0\n") + ".0").encode().split())] if ids else []
    if not (any(map(str.isdigit, ids)) or joined.startswith("-") or "\n-" in joined or _WHOLE_PART.search(joined)):
        return []
    return [fingerprints(all_to_utf8(list(column))) for column in zip_longest(*map(with_points, ids), fillvalue="")]
