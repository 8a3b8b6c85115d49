"""The lines of the page's plots. Steps start at fixed times of the clock, so a point does not change once drawn."""

import math
from collections import Counter, defaultdict, deque
from typing import Any

from issuary._pipeline.status import Status
from issuary._storage.paths import bucket_of

_FEWEST_STEPS, _MOST_STEPS = 8, 60
MOST_LINES = 6
_SHORT_STEP_SECS, _LONG_STEP_SECS = 5, 25
_LONGEST_GAP_SECS = 15
_BACKLOGS_KEPT = 600

Line = list[float | None]


class Backlogs:
    """How many inputs waited for each instance over time. The page counts them, as a busy or frozen stage cannot."""

    def __init__(self) -> None:
        self._points: dict[str, deque[tuple[float, int]]] = defaultdict(lambda: deque(maxlen=_BACKLOGS_KEPT))

    def note(self, now: float, statuses: list[Status]) -> None:
        for status in statuses:
            points = self._points[status.name]
            # For the time when nobody looked, there are only the heartbeats.
            last = points[-1][0] if points else 0
            if now - last > _LONGEST_GAP_SECS:
                points.extend((sample.at, sample.waiting) for sample in status.samples if last < sample.at < now)
            points.append((now, status.inputs_waiting))

    def of(self, name: str) -> deque[tuple[float, int]]:
        return self._points[name]


class _Steps:
    """The steps between two times, but no fewer or more than fit a plot."""

    def __init__(self, begin: float, end: float, seconds: int) -> None:
        self.seconds = seconds
        last = math.floor(end / seconds)
        self.count = min(_MOST_STEPS, max(_FEWEST_STEPS, last - math.floor(begin / seconds) + 1))
        self.start = (last + 1 - self.count) * seconds

    def number_of(self, at: float) -> int:
        return math.floor((at - self.start) / self.seconds)


def plots_of(now: float, groups: dict[str, list[Status]], backlogs: Backlogs) -> dict[str, Any] | None:
    """The plots, with a line for each group of instances. For a stopped pipeline they show its last minutes of work."""
    everyone = [status for own in groups.values() for status in own]
    latest = [status.samples[-1] for status in everyone if status.samples]
    if not latest and not any(status.inputs_waiting for status in everyone):
        return None
    is_live = any(status.state != "stopped" or status.inputs_waiting for status in everyone)
    is_slow = any(bucket_of(status.state_folder) for status in everyone)
    end = now if is_live else max(sample.at for sample in latest)
    begin = min((backlogs.of(status.name)[0][0] for status in everyone), default=end)
    steps = _Steps(begin, end, _LONG_STEP_SECS if is_slow else _SHORT_STEP_SECS)
    throughput = {name: _summed([_throughput(steps, status) for status in own]) for name, own in groups.items()}
    backlog = {name: _summed([_backlog(steps, backlogs, status) for status in own]) for name, own in groups.items()}
    return {
        "start": steps.start,
        "end": steps.start + steps.count * steps.seconds,
        "throughput": _highest(throughput),
        "backlog": _highest(backlog),
        "duplicates": _duplicate_rates(steps, groups),
    }


def _throughput(steps: _Steps, status: Status) -> Line:
    read, seconds = Counter[int](), defaultdict[int, float](float)
    for sample in status.samples:
        number = steps.number_of(sample.at)
        read[number] += sample.read
        seconds[number] += sample.seconds
    return [read[number] / max(1, seconds[number]) if number in read else None for number in range(steps.count)]


def _backlog(steps: _Steps, backlogs: Backlogs, status: Status) -> Line:
    last_in_step = {steps.number_of(at): waiting for at, waiting in backlogs.of(status.name)}
    return [last_in_step.get(number) for number in range(steps.count)]


def _summed(lines: list[Line]) -> Line:
    known = ([value for value in values if value is not None] for values in zip(*lines, strict=True))
    return [round(sum(values), 1) if values else None for values in known]


def _duplicate_rates(steps: _Steps, groups: dict[str, list[Status]]) -> dict[str, Any]:
    """A line for each source. A record passes several stages, so the line is that of the one with most repeats."""
    counts: dict[tuple[str, str], tuple[Counter[int], Counter[int]]] = defaultdict(lambda: (Counter(), Counter()))
    for status in (status for own in groups.values() for status in own):
        for sample in status.samples:
            if 0 <= (number := steps.number_of(sample.at)) < steps.count:
                for source, (records, repeats) in sample.by_source.items():
                    counts[source, status.stage][0][number] += records
                    counts[source, status.stage][1][number] += repeats
    lines, overall = dict[str, Line](), dict[str, float]()
    for (source, _), (read, repeated) in sorted(counts.items(), key=lambda item: item[1][1].total()):
        name = source or "no source"
        lines[name] = [round(repeated[n] / read[n], 3) if read[n] else None for n in range(steps.count)]
        overall[name] = repeated.total() / max(1, read.total())
    return _highest(lines, overall)


def _highest(lines: dict[str, Line], heights: dict[str, float] | None = None) -> dict[str, Any]:
    """The lines that matter most, in their own order, and how many others there are."""
    lines = {name: line for name, line in lines.items() if any(value is not None for value in line)}
    heights = heights or {name: sum(filter(None, line)) for name, line in lines.items()}
    chosen = set(sorted(lines, key=lambda name: -heights[name])[:MOST_LINES])
    drawn = [{"name": name, "values": line} for name, line in lines.items() if name in chosen]
    return {"lines": drawn, "others": len(lines) - len(drawn)}
