"""Statuses in Prometheus's text format."""

from collections.abc import Iterator

from issuary._pipeline.status import Status

_MOST_REASONS = 10
_FIELDS = {
    **{
        name: (f"records_{name}_total", "counter", f"Records {name}, as of the last commit")
        for name in ("read", "created", "written", "filtered", "rejected")
    },
    "duplicates": ("records_duplicate_total", "counter", "Repeats dropped, as of the last commit"),
    "queued": ("records_queued", "gauge", "Records in batches that are not yet full"),
    "records_per_second": ("records_per_second", "gauge", "Records read a second, lately"),
    "inputs_waiting": ("inputs_waiting", "gauge", "Inputs not yet read"),
    "oldest_waiting_secs": ("oldest_waiting_seconds", "gauge", "Age of the oldest input not yet read"),
    "inputs_unusable": ("inputs_unusable", "gauge", "Inputs that were refused, or that no instance reads"),
    "ids_remembered": ("ids_remembered", "gauge", "Ids in the stored history"),
    "last_commit_secs_ago": ("last_commit_age_seconds", "gauge", "Time since the last commit"),
}


def _labels(status: Status, **more: str) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    labels = {"stage": status.stage, "slot": status.slot or "", **more}
    return ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items())


def metric_lines(statuses: list[Status]) -> Iterator[str]:
    def family(name: str, kind: str, purpose: str, values: list[float | None]) -> Iterator[str]:
        yield f"# HELP issuary_{name} {purpose}.\n# TYPE issuary_{name} {kind}\n"
        for status, value in zip(statuses, values, strict=True):
            if value is not None:
                yield f"issuary_{name}{{{_labels(status)}}} {value}\n"

    yield from family(
        "running", "gauge", "1 while it runs and is not stuck", [int(s.state == "running") for s in statuses]
    )
    yield from family("healthy", "gauge", "0 if it has a problem", [int(not s.problem) for s in statuses])
    purpose = "Rounds that are held, failed their checks or withhold removals"
    yield from family("rounds_in_doubt", "gauge", purpose, [len(status.rounds_in_doubt) for status in statuses])
    for field, about in _FIELDS.items():
        yield from family(*about, [getattr(status, field) for status in statuses])
    yield "# HELP issuary_unusable_input 1 for each of the first unusable inputs.\n"
    yield "# TYPE issuary_unusable_input gauge\n"
    for status in statuses:
        for unusable in status.unusable_inputs[:_MOST_REASONS]:
            yield f"issuary_unusable_input{{{_labels(status, input=unusable.input, reason=unusable.reason)}}} 1\n"
