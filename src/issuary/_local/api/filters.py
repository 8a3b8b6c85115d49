"""The `filter` parameter: a JSON list of a field, an operator, and values of which one must match."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException

from issuary._local.api.replies import Fields, parse_json

Condition = Callable[[dict[str, Any]], bool]

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "contains": operator.contains,
    "haselement": operator.contains,
}


def conditions_in(query: Fields) -> list[Condition]:
    return [_condition(parse_json(text, "filter")) for text in query.getlist("filter")]


def _condition(given: Any) -> Condition:
    match given:
        case [str(field), "exists", _]:
            return lambda record: field in record
        case [str(field), "!=", list(values)]:
            return lambda record: field in record and record[field] not in values
        case [str(field), "hasnotelement", list(values)]:
            has_element = _condition([field, "haselement", values])
            return lambda record: not has_element(record)
        case [str(field), str(comparison), list(values)] if comparison in _COMPARISONS:

            def holds(record: dict[str, Any]) -> bool:
                with suppress(KeyError, TypeError):
                    return any(_COMPARISONS[comparison](record[field], value) for value in values)
                return False

            return holds
    raise HTTPException(
        501, f"The local cloud has only the filters exists, !=, {', '.join(_COMPARISONS)} and hasnotelement."
    )
