"""Messages name the command's options. For the caller of a function, they should name its keywords."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from issuary._settings.functions import CHANGES, DEDUPE, READ
from issuary._stages.process import is_own_process
from issuary.errors import IssuaryError

_KEYWORDS = {
    option: keyword
    for function in (DEDUPE, CHANGES, READ)
    for keyword, (_, setting) in function.declared().items()
    for option in (setting.option.partition(" ")[0], setting.short_option)
} | {"--no-hold": "hold=False"}
_QUOTED_OR_OPTION = re.compile(
    r"""`[^`]*`|(?<!\w)'[^']*'|(?<![^\s(])(?P<option>--?[a-z][a-z-]*)(?![\w/]|\.\w)( \([a-z_]+\))?"""
)
"""An option may be followed by the name of an issuer's attribute. Commands and values are quoted, and stay."""


def with_keywords(message: str) -> str:
    """Replace each option in a message by its keyword."""

    def replacement(found: re.Match[str]) -> str:
        keyword = _KEYWORDS.get(found["option"])
        return f"`{keyword}`" if keyword else found[0]

    return _QUOTED_OR_OPTION.sub(replacement, message.replace("--replay --at now", '`replay=True, at="now"`'))


@contextmanager
def errors_with_keywords() -> Iterator[None]:
    """Reword the errors that pass, unless the caller is a command."""
    try:
        yield
    except IssuaryError as error:
        if not is_own_process() and len(error.args) == 1:
            error.args = (with_keywords(str(error)),)
        raise
