"""The narrowest type that holds each of a batch's columns exactly."""

from collections.abc import Sequence
from functools import reduce
from itertools import chain, filterfalse
from typing import Annotated, Any

import msgspec

from shub_workflow._formats.tables import Decode, check_width, fitting_rows, pieces, records_of, row_decoder, row_type

Kind = Any
"""None while only nulls were seen, a name, a list of its elements' kind, or a dict of its fields' kinds."""

_DEEPEST_NESTING = 8
_MOST_KEYS_IN_A_STRUCT = 100
_MOST_LEAVES_IN_A_COLUMN = 200
_EXACT_IN_A_FLOAT = 2**53
_CELLS_PER_CHECK = 1 << 18
_SAMPLED_ROWS = 64

_SMALL: Any = Annotated[int, msgspec.Meta(ge=-_EXACT_IN_A_FLOAT, le=_EXACT_IN_A_FLOAT)]
_PYTHON_TYPES: dict[str | None, Any] = {
    None: None,
    "text": str | None,
    "bool": bool | None,
    "small": _SMALL | None,
    "large": Annotated[int, msgspec.Meta(ge=1 - 2**63, le=2**63 - 1)] | None,
    "float": _SMALL | float | None,
    "json": msgspec.Raw,
}


class Survey:
    """Most records fit the kinds so far, which msgspec tells fast. Only those near one that does not are examined."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.kinds: dict[str, Kind] = dict.fromkeys(columns)
        self._decode = _decoder(self.kinds)

    @property
    def width(self) -> int:
        return _leaves(self.kinds)

    def add(self, block: bytes) -> None:
        for piece in pieces(block, _CELLS_PER_CHECK // (len(self.kinds) + 1)):
            if not self._fits(piece):
                for sample in filterfalse(self._fits, pieces(piece, _SAMPLED_ROWS)):
                    if (wider := _widened(self.kinds, sample)) != self.kinds:
                        self.kinds, self._decode = wider, _decoder(wider)

    def _fits(self, block: bytes) -> bool:
        return fitting_rows(self._decode, block) is not None


def _widened(kinds: dict[str, Kind], block: bytes) -> dict[str, Kind]:
    records = records_of(block)
    names = dict.fromkeys(chain.from_iterable(records))
    check_width(kinds | names)
    joined = {name: _join(kinds.get(name), _kind_of([r.get(name) for r in records], 0)) for name in names}
    return kinds | {
        name: kind if _leaves(kind) <= _MOST_LEAVES_IN_A_COLUMN else "json" for name, kind in joined.items()
    }


def _leaves(kind: Kind) -> int:
    """Each takes a cell in every row."""
    inner = kind.values() if isinstance(kind, dict) else kind if isinstance(kind, list) else ()
    return max(1, sum(map(_leaves, inner)))


def _decoder(kinds: dict[str, Kind]) -> Decode | None:
    try:
        return row_decoder(row_type({name: _python_type(kind) for name, kind in kinds.items()}))
    except ValueError:
        return None


def _python_type(kind: Kind) -> Any:
    if isinstance(kind, list):
        return list[_python_type(kind[0])] | None  # type: ignore[misc]
    if isinstance(kind, dict):
        return row_type({key: _python_type(inner) for key, inner in kind.items()}) | None
    return _PYTHON_TYPES[kind]


def _kind_of(values: list[Any], depth: int) -> Kind:
    types = set(map(type, values))
    if type(None) in types:
        values = [value for value in values if value is not None]
        types.remove(type(None))
    if len(types) != 1:
        parts = (_kind_of([value for value in values if type(value) is one], depth) for one in types)
        return reduce(_join, parts, None)
    (only,) = types
    if only is str:
        return "text" if _is_unicode(values) else "json"
    if only is int:
        extreme = max(max(values), -min(values))
        return "small" if extreme <= _EXACT_IN_A_FLOAT else "large" if extreme < 2**63 else "json"
    if only is list and depth < _DEEPEST_NESTING:
        return [_kind_of(list(chain.from_iterable(values)), depth + 1)]
    if only is dict and depth < _DEEPEST_NESTING:
        keys = list(dict.fromkeys(chain.from_iterable(values)))
        if len(keys) <= _MOST_KEYS_IN_A_STRUCT and _is_unicode(keys):
            return {key: _kind_of([value.get(key) for value in values], depth + 1) for key in keys}
    return "bool" if only is bool else "float" if issubclass(only, float) else "json"


def _is_unicode(texts: list[str]) -> bool:
    try:
        [text.encode() for text in texts if not text.isascii()]
    except UnicodeEncodeError:
        return False
    return True


def _join(one: Kind, other: Kind) -> Kind:
    if one is None or other is None or one == other:
        return other if one is None else one
    if isinstance(one, list) and isinstance(other, list):
        return [_join(one[0], other[0])]
    if isinstance(one, dict) and isinstance(other, dict) and len(one | other) <= _MOST_KEYS_IN_A_STRUCT:
        return {key: _join(one.get(key), other.get(key)) for key in one | other}
    if "small" in (one, other) and (wider := other if one == "small" else one) in ("large", "float"):
        return wider
    return "json"
