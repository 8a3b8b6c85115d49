"""The verdict on a round. It follows from figures alone: those of the round, and those of the earlier ones.

Missing data delays removals, and garbled data delays everything.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from issuary._rounds.checks.usual import MOST_COMPARED, Usual, median, total_of, usual_of, usual_of_all
from issuary._state.figures import Figures, Shift
from issuary._state.rounds import RoundReport, Verdict

SMALL_SOURCE = 20
"""The fewest ids with which a source's volume says anything."""
FEWEST_IDS = 10
"""How many ids must be affected before a share of the ids means anything."""
LONGEST_WAIT = 3
NEVER = 10_000
"""The value of `gone_after` with which no id ever goes. It is more absences than are ever counted."""

_FEW = 0.02
_MOST_REJECTED = 0.1
_REJECTED, _CLASH = "rejected", "clash"


class Checks(NamedTuple):
    """The user's limits for the checks of a round. Shares are from 0 to 1."""

    least_volume: float = 0.5
    most_filling_drop: float = 0.3
    most_rejected: float | None = None
    least_records: int = 0
    gone_after: int | None = None
    """After how many absences an id goes. With None, that is learnt from how often missing ids come back."""
    has_next_crawl: bool = True
    """Whether another crawl will follow. Without one, nothing could confirm an unusual absence."""
    covers: Callable[[str], bool] = bool
    """Whether the checks of values cover a field. Earlier rounds may have had one that is now dropped or ignored."""


class Garble(NamedTuple):
    """A check of values that failed."""

    check: str
    """The kind of check and its field, by which a person's release of it is remembered."""
    field: str | None
    reason: str


@dataclass
class Judgement:
    """What is wrong with one source's round, and how long its missing ids are to wait."""

    losses: list[str] = field(default_factory=list)
    shortfalls: list[str] = field(default_factory=list)
    garbles: list[Garble] = field(default_factory=list)
    shrinkage: str = ""
    fresh_wait: int = 1
    """After how many absences in a row an id goes whose first absence is in this round."""
    least_wait: int = 1
    """After how many absences in a row any id goes."""

    @property
    def verdict(self) -> Verdict:
        if self.garbles:
            return "garbled"
        if self.losses or self.shortfalls:
            return "incomplete"
        return "shrunk" if self.shrinkage else "ok"

    @property
    def failures(self) -> list[str]:
        reasons = [*(garble.reason for garble in self.garbles), *self.losses, *self.shortfalls]
        return [self.shrinkage] if self.verdict == "shrunk" else reasons


def judge(
    crawl: Mapping[str, Figures], earlier: Mapping[str, Sequence[RoundReport]], checks: Checks
) -> dict[str, Judgement]:
    """Judge the rounds that end together. `earlier` has each source's reports, oldest first."""
    usual = {source: usual_of(earlier.get(source, ())) for source in crawl}
    judgements = {source: _judge_alone(figures, usual[source], checks) for source, figures in crawl.items()}

    small = [source for source in crawl if usual[source].ids < SMALL_SOURCE]
    calm = [source for source in crawl if usual[source].ids < SMALL_SOURCE or judgements[source].fresh_wait == 1]
    for group in [small] if len(calm) == len(small) else [small, calm]:
        # A source whose trouble is known is left out of the totals, or the others would be blamed for it.
        sources = [source for source in group if judgements[source].verdict in ("ok", "shrunk")]
        if len(sources) > 1:
            total = total_of([crawl[source] for source in sources])
            of_total = _judge_records(total, usual_of_all([usual[source] for source in sources]), checks)
            for source in sources:
                _share_out(of_total, len(sources), judgements[source], crawl[source], usual[source])
    return judgements


def are_few(lost: int, among: int, checks: Checks | None) -> bool:
    """Whether so many unidentified lines leave a crawl complete enough to count."""
    allowed = _FEW if checks is None or checks.most_rejected is None else checks.most_rejected
    return lost <= allowed * among


def _judge_alone(figures: Figures, usual: Usual, checks: Checks) -> Judgement:
    judgement = _judge_records(figures, usual, checks)
    judgement.losses = list(_losses(figures, usual, checks))
    if not figures.records and max(usual.ids, figures.expected) >= SMALL_SOURCE:
        judgement.shortfalls = ["it has no records"]
    elif figures.records < checks.least_records:
        judgement.shortfalls.append(f"it has {_counted(figures.records)}, and needs at least {checks.least_records:,}")

    is_unheard_of = not (figures.records or figures.empty_lists)
    if figures.small_losses or figures.unidentified or is_unheard_of:
        judgement.fresh_wait, judgement.least_wait = LONGEST_WAIT, max(judgement.least_wait, LONGEST_WAIT)
    elif figures.expected < SMALL_SOURCE and figures.absent >= max(5, figures.expected // 2 + 1):
        judgement.fresh_wait = max(judgement.fresh_wait, 2 if checks.has_next_crawl else 1)
    return judgement


def _judge_records(figures: Figures, usual: Usual, checks: Checks) -> Judgement:
    """Apply the rules that hold for a total of several sources as well as for one source."""
    judgement = Judgement(least_wait=checks.gone_after or _patience(figures, usual))
    judgement.garbles = [one for one in _garbles(figures, usual, checks) if one.check not in usual.excused_checks]
    volume = f"it has {_counted(figures.ids, 'id')}, where {usual.ids:,.0f} are usual"
    if usual.ids >= SMALL_SOURCE and figures.ids < checks.least_volume * usual.ids:
        judgement.shortfalls = [volume]
    if checks.gone_after != NEVER and _are_absences_unusual(figures, usual):
        judgement.fresh_wait = 2 if checks.has_next_crawl else 1
        if figures.ids < 0.8 * usual.ids:
            judgement.fresh_wait, judgement.shrinkage = LONGEST_WAIT, volume
    return judgement


def _share_out(of_total: Judgement, sources: int, judgement: Judgement, figures: Figures, usual: Usual) -> None:
    """Add to a source's judgement those findings in a total to which it has contributed."""

    def of_all(reason: str) -> str:
        return f"taking {sources:,} sources together, {reason}"

    def is_hit(garble: Garble) -> bool:
        if garble.field is None:
            return bool(figures.rejected)
        return garble.field in figures.shifts or figures.filled.get(garble.field, 0) < usual.filled.get(garble.field, 0)

    if figures.records and not judgement.garbles:
        judgement.garbles = [one._replace(reason=of_all(one.reason)) for one in of_total.garbles if is_hit(one)]
    if figures.ids < usual.ids or figures.absent:
        judgement.shortfalls = judgement.shortfalls or list(map(of_all, of_total.shortfalls))
    if figures.absent:
        judgement.fresh_wait = max(judgement.fresh_wait, of_total.fresh_wait)
        if of_total.shrinkage:
            judgement.shrinkage = judgement.shrinkage or of_all(of_total.shrinkage)
    if usual.ids < SMALL_SOURCE:
        judgement.least_wait = max(judgement.least_wait, of_total.least_wait)


# Signs of loss


def _losses(figures: Figures, usual: Usual, checks: Checks) -> Iterator[str]:
    yield from figures.losses
    if len(figures.blank_inputs) > usual.blank_inputs:
        yield from (f"{name} is empty" for name in figures.blank_inputs)
    if figures.records and usual.ids >= SMALL_SOURCE and figures.empty_lists > usual.empty_lists:
        yield f"{_counted(figures.empty_lists, 'input')} had no record"
    if not are_few(figures.unidentified, figures.lines, checks):
        yield unidentified_lines(figures.unidentified, figures.lines)


def unidentified_lines(count: int, lines: int) -> str:
    return f"{count:,} of {_counted(lines)} could not be read, or had no id"


# Absences


def _are_absences_unusual(figures: Figures, usual: Usual) -> bool:
    shares = [earlier.absent / earlier.expected for earlier in usual.recent if earlier.expected]
    most = max(2 * median(shares), 0.01) if len(shares) >= 2 else 0.2
    return figures.absent >= FEWEST_IDS and figures.absent > most * figures.expected


def _patience(figures: Figures, usual: Usual) -> int:
    """After how many absences in a row an id goes, given how often recent absences of each length ended in a return."""
    recent = [figures, *usual.recent[: MOST_COMPARED - 1]]
    for length in range(1, LONGEST_WAIT):
        away, back = sum(one.away[length - 1] for one in recent), sum(one.back[length - 1] for one in recent)
        if back < FEWEST_IDS or 10 * back <= away:
            return length
    return LONGEST_WAIT


# Checks of values


def _garbles(figures: Figures, usual: Usual, checks: Checks) -> Iterator[Garble]:
    total = figures.read + figures.rejected
    most_rejected = _MOST_REJECTED if checks.most_rejected is None else checks.most_rejected
    if total >= SMALL_SOURCE and figures.rejected > most_rejected * total:
        yield Garble(_REJECTED, None, f"{figures.rejected:,} of its {total:,} records were rejected")
    if figures.clashes:
        remedies = (
            "To track each source's records, run with --restart and --id source before your --id. "
            "To take the first record of an id, release this round, and add --keep first from now on"
        )
        yield Garble(_CLASH, None, f"another source has other values for {figures.clashes:,} of its ids. {remedies}")
    for name in filter(checks.covers, dict.fromkeys([*usual.filled, *figures.shifts]) if figures.records else ()):
        shift = figures.shifts.get(name, Shift())
        if reason := _why_emptied(name, shift, figures, usual.filled.get(name, 0), checks.most_filling_drop):
            yield Garble(f"empty {name}", name, reason)
        elif _is_half_of_known(shift.alike, figures):
            yield Garble(f"alike {name}", name, f"{name} became {shift.value} {_in_known(shift.alike, figures)}")
        elif _is_half_of_known(shift.scaled, figures):
            yield Garble(f"scaled {name}", name, f"{name} grew or shrank fivefold {_in_known(shift.scaled, figures)}")
        elif _is_half_of_known(shift.unnumbered, figures):
            yield Garble(
                f"unnumbered {name}", name, f"{name} is no number any more {_in_known(shift.unnumbered, figures)}"
            )


def _why_emptied(name: str, shift: Shift, figures: Figures, usual_share: float, most_drop: float) -> str | None:
    share = figures.filled.get(name, 0)
    drop = round(usual_share - share, 6)
    has_fallen = usual_share >= 0.9 and drop >= most_drop and round(drop * figures.records) >= FEWEST_IDS
    has_vanished = usual_share >= most_drop and share <= usual_share / 20 and figures.records >= SMALL_SOURCE
    if (has_fallen or has_vanished) and drop > 0:
        return f"{name} is filled in {share:.0%} of its records, where {usual_share:.0%} is usual"
    # Among many skipped records, a broken selector hardly moves the filling.
    share_as_read, is_telling = figures.filled_as_read.get(name, 0), figures.skipped and figures.read >= SMALL_SOURCE
    if is_telling and usual_share >= max(0.9, most_drop) and share_as_read <= usual_share / 20:
        return f"{name} is filled in {share_as_read:.0%} of its fetched records, where {usual_share:.0%} is usual"
    # The ids that had a value tell more surely than the filling does, so it takes fewer of them.
    if usual_share >= 0.9 and shift.lost >= max(FEWEST_IDS, round(most_drop * 2 / 3 * figures.known, 6)):
        return f"{name} lost its value {_in_known(shift.lost, figures)}"
    return None


def _is_half_of_known(count: int, figures: Figures) -> bool:
    return count >= FEWEST_IDS and 2 * count >= figures.known


def _in_known(count: int, figures: Figures) -> str:
    return f"in {min(1, count / figures.known):.0%} of its known ids"


def _counted(count: int, noun: str = "record") -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
