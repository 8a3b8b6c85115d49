"""The settings of rounds, in the form in which their policies take them."""

from typing import Any, NamedTuple

from issuary._formats.flattening import parents_of
from issuary._formats.shape import Shape
from issuary._rounds.checks.judge import Checks
from issuary._state.rounds import Verdict


class Tolerance(NamedTuple):
    """A move of a number that is smaller than this is no change."""

    path: str
    amount: str
    is_percent: bool


class Comparison(NamedTuple):
    """Which fields count as a change."""

    compared: tuple[str, ...] = ()
    """The only fields that count. If there are none, all do."""
    ignored: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    """More fields that do not count, and that seldom differ."""
    tolerances: tuple[Tolerance, ...] = ()
    loose: tuple[str, ...] = ()
    """The fields in which case, spacing and the order of a list make no difference."""

    def is_checked(self, path: str) -> bool:
        """Whether the checks of values cover this path, which has no positions in lists."""
        steps = {*parents_of(path), path}
        ignored = {".".join(step for step in name.split(".") if not step.isdecimal()) for name in self.ignored}
        return not (steps & ignored) and bool(steps.intersection(self.compared) or steps.isdisjoint(self.unseen))


class Gathering(NamedTuple):
    """How records wait on disk until their round ends, to be compared, chosen among or held."""

    shape: Shape
    """What is kept of them meanwhile: the output's fields, and those that are needed to get them there."""
    keep: str | None
    """`first`, `last` or `max`. With None, changes are tracked, and the order of an id's records causes none."""
    rank_field: str | None
    comparison: Comparison | None
    """How records are compared. It is None unless changes are tracked."""


class RoundConfig(NamedTuple):
    """When rounds end, and what happens then."""

    shape: Shape
    """The shape of the records that are written."""
    ends: str = "crawl"
    """`crawl`, for wherever one is seen to end, or else the value of `round_ends`."""
    checks: Checks | None = None
    held_verdicts: tuple[Verdict, ...] = ()
    gathering: Gathering | None = None
    settings: dict[str, Any] | None = None
    """The settings with which `issuary release` can write for the stage. None if that takes its script."""
    alert_urls: tuple[str, ...] = ()
    writes_snapshots: bool = False
    has_stock_names: bool = True
    """Whether batches have our own names, from which a later stage can tell their slots."""
    accepts: bool = False
    """Whether a person has said beforehand that the rounds which end are right."""
    is_partial: bool = False
    """Whether more of the crawl is to come in a later run."""
    crawled_at: float | None = None
    """The time of the crawl, if a person has given it."""
    followed_states: tuple[str, ...] = ()
    """The state folders of the stages that write the input, if a person has named them."""
    is_stand_in: bool = False
    """Whether the run only acts for a stage that is not running, and so ends no round."""

    @property
    def tracks_changes(self) -> bool:
        return bool(self.gathering and self.gathering.comparison)

    def is_checked(self, path: str) -> bool:
        """Whether the checks of values cover this path: it is delivered or compared, and not ignored."""
        if not self.gathering:
            return bool(self.shape.places_of(path))
        comparison = self.gathering.comparison
        return bool(self.gathering.shape.places_of(path)) and (not comparison or comparison.is_checked(path))
