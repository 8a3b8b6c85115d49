"""`--keep-max`: a field's values as bytes that sort as the values do.

Times outrank numbers, and those outrank other text. Anything else, and a missing value, ranks lowest.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from issuary._engine.blocks.ids import to_utf8

Ranks = NDArray[np.bytes_]

_NOTHING, _TEXT, _NUMBER, _TIME = range(4)
_RANKED_TEXT_BYTES = 100
_is_number = re.compile(r"[-+]?(\d{1,300}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII).fullmatch
_RANK = np.dtype([("kind", "u1"), ("value", ">u8"), ("rest", ">u8")])
_EXACT_AS_FLOAT = 1 << 53


def ranks_of(values: list[Any]) -> Ranks:
    kinds = set(map(type, values))
    if all(issubclass(kind, float) or kind is int for kind in kinds):
        with suppress(OverflowError):
            if (abs(numbers := np.array(values, float)) < _EXACT_AS_FLOAT).all():
                return _packed(_NUMBER, numbers, np.zeros(len(numbers)))
    if not kinds <= {str}:
        return _ranks_of_any(values)
    distinct = {text: position for position, text in enumerate(dict.fromkeys(values))}
    return _ranks_of_any(list(distinct))[list(map(distinct.__getitem__, values))]


def _ranks_of_any(values: list[Any]) -> Ranks:
    values = [value[0] if type(value) is list and len(value) == 1 else value for value in values]
    kinds, numbers, rests = np.array(list(map(_as_number, values)), float).reshape(-1, 3).T
    ranks = _packed(kinds, numbers, rests)
    if len(texts := (kinds == _TEXT).nonzero()[0]):
        of_texts = np.array([bytes([_TEXT]) + to_utf8(values[n])[:_RANKED_TEXT_BYTES] for n in texts.tolist()])
        ranks = ranks.astype(np.promote_types(ranks.dtype, of_texts.dtype))
        ranks[texts] = of_texts
    return ranks


def _as_number(value: Any) -> tuple[int, float, float]:
    """The kind, the nearest float, and what that leaves over."""
    if isinstance(value, str):
        if not _is_number(value := value.strip()):
            try:
                time = datetime.fromisoformat(value)
            except ValueError:
                return _TEXT if value else _NOTHING, 0, 0
            return _TIME, (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp(), 0
        value = Decimal(value)
    if not isinstance(value, int | float | Decimal) or math.isnan(nearest := float(Decimal(value))):
        return _NOTHING, 0, 0
    is_large = _EXACT_AS_FLOAT <= abs(nearest) < math.inf
    return _NUMBER, nearest, float(Decimal(value) - Decimal(nearest)) if is_large else 0


def _packed(kinds: Any, numbers: NDArray[np.float64], rests: NDArray[np.float64]) -> Ranks:
    ranks = np.empty(len(numbers), _RANK)
    ranks["kind"], ranks["value"], ranks["rest"] = kinds, _sortable(numbers), _sortable(rests)
    return ranks.view(f"S{_RANK.itemsize}")


def _sortable(numbers: NDArray[np.float64]) -> NDArray[np.uint64]:
    bits = (numbers + 0.0).view(np.int64)  # Adding makes -0 into 0.
    return np.where(bits < 0, ~bits, bits | np.int64(-1 << 63)).view(np.uint64)
