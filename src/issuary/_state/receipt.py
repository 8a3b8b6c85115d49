"""How far an input was read."""

from msgspec import Struct


class Receipt(Struct):
    """Which version of an input was read, and enough to tell whether a later one merely continues it."""

    version: str
    size: int = 0
    digest: str = ""
    plain_bytes: int = 0
    lines: int = 0
    batch_id: str = ""
    whole_lines: int = 0
    """The input's number of lines, if only the first `lines` were read. The rest was checked for damage."""

    @property
    def is_partial(self) -> bool:
        return self.whole_lines > 0
