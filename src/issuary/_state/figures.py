"""What is measured of a round: the signs that turn up while it is read, and the figures on which it is judged."""

from msgspec import Struct

MOST_LOSSES = 200


class Signs(Struct, omit_defaults=True, frozen=True):
    """What the inputs of a round tell about their crawl, apart from the records."""

    losses: dict[str, str] = {}
    """Why a part of the crawl is missing. The key is the name of the input that could be mended, or else the reason."""
    small_losses: list[str] = []
    """Why a few of the crawl's ids may be missing."""
    inputs: int = 0
    mended_inputs: int = 0
    """How many of the inputs the round before could not use."""
    blank_inputs: list[str] = []
    empty_lists: int = 0
    """How many inputs are well formed and have no record, such as `[]`."""
    tables: int = 0
    open_ended_tables: int = 0
    """How many tables have no line break after their last row."""
    lost_lines: int = 0
    """How many lines could not be read, or had no list to explode."""
    records_without_id: int = 0
    crawled_at: float = 0
    last_input: str = ""
    first_date: str = ""
    """The earliest date in the names of the inputs, as `YYYYMMDD`."""
    is_doubled: bool = False
    """Whether the round is known to hold more than one crawl of the same pages."""

    def __add__(self, later: "Signs") -> "Signs":
        return Signs(
            dict(list((self.losses | later.losses).items())[:MOST_LOSSES]) if later.losses else self.losses,
            _joined(self.small_losses, later.small_losses),
            self.inputs + later.inputs,
            self.mended_inputs + later.mended_inputs,
            _joined(self.blank_inputs, later.blank_inputs),
            self.empty_lists + later.empty_lists,
            self.tables + later.tables,
            self.open_ended_tables + later.open_ended_tables,
            self.lost_lines + later.lost_lines,
            self.records_without_id + later.records_without_id,
            max(self.crawled_at, later.crawled_at),
            later.last_input or self.last_input,
            min(filter(None, [self.first_date, later.first_date]), default=""),
            self.is_doubled or later.is_doubled,
        )


def _joined(earlier: list[str], later: list[str]) -> list[str]:
    return list(dict.fromkeys(earlier + later))[:MOST_LOSSES] if later else earlier


def loss(reason: str) -> Signs:
    """The sign of a loss that no mended input can make up for."""
    return Signs(losses={reason: reason})


class Shift(Struct, omit_defaults=True):
    """In how many known ids the value of one field moved in a way that a broken spider would move it."""

    lost: int = 0
    scaled: int = 0
    """The ids whose number grew or shrank fivefold."""
    unnumbered: int = 0
    """The ids whose number was replaced by a value that is no number."""
    alike: int = 0
    """The ids that went from various values to `value`."""
    value: str = ""


class Figures(Struct, omit_defaults=True):
    """All that the judge knows of one source's round."""

    records: int = 0
    ids: int = 0
    """How many distinct ids the records have."""
    skipped: int = 0
    """How many of the `records` were not read: the crawl met their known ids, and did not fetch them again."""
    rejected: int = 0
    filled: dict[str, float] = {}
    """For each field that is checked, the share of the records that have a value in it."""
    filled_as_read: dict[str, float] = {}
    """Where records were skipped, `filled` takes them to be as usual. This has the shares among the others."""
    losses: list[str] = []
    small_losses: list[str] = []
    blank_inputs: list[str] = []
    empty_lists: int = 0
    unidentified: int = 0
    lines: int = 0
    """Out of how many lines the `unidentified` ones came. Those could not be read, or had no id."""
    known: int = 0
    """How many of the ids have a known record."""
    shifts: dict[str, Shift] = {}
    clashes: int = 0
    """For how many ids another source has other values."""
    expected: int = 0
    """How many known ids had no absence before this round."""
    absent: int = 0
    """How many of the `expected` ids the round lacks."""
    away: tuple[int, int] = (0, 0)
    """How many ids had one absence before this round, and how many two. Those that have gone are among them."""
    back: tuple[int, int] = (0, 0)
    """How many of each group of `away` the round has."""

    @property
    def read(self) -> int:
        """How many of the `records` were not skipped."""
        return self.records - self.skipped
