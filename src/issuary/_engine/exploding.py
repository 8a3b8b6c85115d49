"""`--explode`: the items that a record holds in a list."""

import re
from typing import Any

from issuary._formats.fields import value_at
from issuary._formats.records import describe_type
from issuary.errors import ConfigurationError, RecordError

_POSITION = re.compile(r"""\.(\d+)(?=$|[.\[])(?![^`'"]*[`'"])""")
"""A position in a list, as other options spell it: `pages.0.items` is JMESPath's `pages[0].items`."""


class NoList(list[Any]):
    """The items of a record that has no list at all, such as an error page. An empty list would be well formed."""


def select_pieces(expression: str, record: Any) -> list[Any]:
    import jmespath

    from issuary._formats.keyed_records import EXPLODE_OPTIONS

    try:
        pieces = jmespath.compile(_POSITION.sub(r"[\1]", expression)).search(record, EXPLODE_OPTIONS)
    except jmespath.exceptions.ParseError as error:
        raise ConfigurationError(f"explode_input_items is no JMESPath expression. Correct it: {error}") from None
    if pieces is None and isinstance(record, dict) and isinstance(lists := value_at(record, expression), list):
        pieces = [piece for one in lists if isinstance(one, list) for piece in one]  # The path leads through a list.
    if pieces is not None and not isinstance(pieces, list):
        remedy = f". If its values are the records, give with_keys({expression})" if isinstance(pieces, dict) else ""
        raise RecordError(f"explode_input_items selects {describe_type(pieces)}, not a list{remedy}")
    return NoList() if pieces is None else pieces
