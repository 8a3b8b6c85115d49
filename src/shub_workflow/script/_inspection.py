"""The seam through which a tool looks into a script, which builds and runs its own object."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class Inspector:
    """Is told of each step of a script's start. A tool's subclass may end the script there, by raising."""

    def before_construction(self, script: Any) -> None:
        """The script parses its command line next."""

    def after_construction(self, script: Any) -> None:
        """The script has parsed its command line."""

    def before_claim(self, driver: Any) -> None:
        """An issuer claims its stage next."""

    def replaces_cycle(self, driver: Any) -> bool:
        """Do something in place of an issuer's cycles, and say whether that was done."""
        return False

    def shows_preview(self, preview: Any) -> bool:
        """Take a batch of a dry run, and say whether it was taken. Otherwise it is printed."""
        return False


_NO_INSPECTOR = Inspector()
_current: ContextVar[Inspector] = ContextVar("inspector", default=_NO_INSPECTOR)


def inspector() -> Inspector:
    return _current.get()


@contextmanager
def inspecting(by: Inspector) -> Iterator[None]:
    token = _current.set(by)
    try:
        yield
    finally:
        _current.reset(token)
