"""The interface of an issuer's `seen`."""

from typing import Any, Protocol


class DupesFilterProtocol(Protocol):
    """What an object needs in order to replace an issuer's `seen`."""

    def __contains__(self, element: Any, /) -> bool: ...

    def add(self, element: Any, /) -> Any:
        """Remember an id. Called after its record is committed, and again after some crashes."""

    def close(self) -> Any:
        """Called when the run ends."""
