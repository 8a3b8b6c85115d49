"""What the head has of rounds, and of the known records."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from issuary._state.figures import Figures, Signs
from issuary._state.receipt import Receipt

Verdict = Literal["ok", "shrunk", "incomplete", "garbled"]


class FileRef(Struct):
    """A stored file that never changes."""

    name: str
    digest: str


class Changes(Struct):
    """What a round did to the known records of its source."""

    new: int = 0
    changed: int = 0
    unchanged: int = 0
    gone: int = 0
    withheld: int = 0
    """Known ids that the round lacks, and that have not gone yet."""
    changed_fields: dict[str, int] = {}
    """In how many records each field changed."""
    sole_fields: dict[str, int] = {}
    """In how many records each field, or nested field, was the only one that changed."""
    disagreeing: int = 0
    """Ids that came more than once, with different values."""
    disagreeing_id: str = ""
    """One of the disagreeing ids, as an example."""

    def copy(self) -> "Changes":
        return msgspec.structs.replace(
            self, changed_fields=dict(self.changed_fields), sole_fields=dict(self.sole_fields)
        )


class Evidence(Struct, omit_defaults=True):
    """What a stage keeps of a round for its own use, and shows to nobody."""

    figures: Figures
    crawled_at: float = 0
    inputs: int = 0
    last_input: str = ""
    first_date: str = ""
    has_line_breaks: bool | None = None
    """Whether each of the round's tables ended in a line break. None if it had no table."""
    is_doubled: bool = False
    is_dated_like_last: bool = False
    """Whether the round has the same crawl time and last input as its source's round before."""
    marks: dict[str, int] = {}
    """The marks that ended the round, by the state of the stage that made each. All slots have the same."""
    fresh_wait: int = 1
    """After how many absences an id goes whose first absence is in this round."""
    least_wait: int = 1
    """After how many absences any id goes in this round."""
    failed_checks: list[str] = []
    excused_checks: list[str] = []
    """The checks of values that a person had overruled for this source before."""


class RoundReport(Struct, kw_only=True):
    """One crawl of one source."""

    round: int
    """The round's number, which counts up within a stage. Sources whose rounds end together share it."""
    source: str
    ended_at: str
    """When the round ended, in UTC, as ISO 8601."""
    verdict: Verdict = "ok"
    records: int
    """How many records got an id and were not rejected, repeats and skipped known records included."""
    rejected: int
    filled: dict[str, float]
    """For each field, the share of the records that have a value in it. In a large round, from a sample."""
    incomplete: list[str] = []
    """The signs that a part of the crawl is missing."""
    failures: list[str] = []
    """The reasons for a verdict other than `ok`, if the stage checks its rounds."""
    changes: Changes | None = None
    outcome: Literal["published", "waiting", "held", "released", "discarded", "superseded"] = "published"
    is_accepted: bool = False
    """Whether a person has said that the round is right, so that later ones are compared with it."""
    evidence: Evidence | msgspec.UnsetType = msgspec.UNSET

    @property
    def passed(self) -> bool:
        """Whether no check failed."""
        return not self.failures

    @property
    def needs_a_person(self) -> bool:
        """Whether the round failed its checks, and nobody has decided on it."""
        return bool(self.failures) and not self.is_accepted and self.outcome in ("published", "held")

    @property
    def is_delivered(self) -> bool:
        """Whether the round's records were published or released."""
        return self.outcome in ("published", "released")


def evidence_of(report: RoundReport) -> Evidence:
    assert isinstance(report.evidence, Evidence)
    return report.evidence


def for_others(report: RoundReport) -> RoundReport:
    """The report as a hook, a manifest or a command shows it."""
    return msgspec.structs.replace(report, evidence=msgspec.UNSET)


class Tally(Struct, omit_defaults=True):
    """What the open round of one source has brought so far."""

    day: int
    first_parcel: int
    """The number of the first parcel that can hold the round's gathered records."""
    gathered: int = 0
    records: int = 0
    skipped: int = 0
    """How many of the `records` are known ids that are present without having been read."""
    rejected: int = 0
    sampled: float = 0
    """How many records the sample stands for."""
    filled: dict[str, float] = {}
    id_sample: dict[int, int] = {}
    """An `IdSample`, where rounds are checked and changes are not tracked."""
    signs: Signs = Signs()
    unidentified: tuple[int, int] = (0, 0)
    """How many lines that may be this source's were unreadable or had no id, and out of how many lines."""
    completes_last: bool = False
    """Whether the round has only what its source's last round lacked, so that the two are judged together."""
    is_announced: bool = False
    """Whether a job or a mark named this source. Otherwise only its records do."""
    marks: dict[str, int] = {}
    changes: Changes = msgspec.field(default_factory=Changes)

    @property
    def is_empty(self) -> bool:
        return not (self.records or self.rejected)

    def copy(self) -> "Tally":
        return msgspec.structs.replace(self, filled=dict(self.filled), changes=self.changes.copy())


class HeldRound(Struct):
    """A round that has ended, with its gathered records. It waits for a person, or for the other slots."""

    report: RoundReport
    first_parcel: int
    end_parcel: int
    gathered: int

    @property
    def parcels(self) -> range:
        return range(self.first_parcel, self.end_parcel)


class Lack(Struct):
    """An input that a round could not use, or only in part."""

    round: int
    reason: str
    is_mended: bool = False
    """Whether the open round has read it."""


class ReadJob(Struct, omit_defaults=True):
    """A job whose items are in an open round."""

    key: str
    spider: str
    source: str | None
    """The source of the job's spider. None if the records keep their own."""
    scheduled_at: float
    finished_at: float
    has_gap: bool = False
    tags: list[str] = []
    """The job's tags that tell which manager scheduled it."""


class CrawlFile(Struct, omit_defaults=True):
    """A file that is a part of a command's crawl."""

    modified: float
    version: str = ""
    """The file's version. Empty if it was still being written."""
    start: Receipt | None = None
    """If earlier crawls lie before this one in the file, where they end."""


class SourceEnd(Struct, omit_defaults=True):
    """What a mark says of one source's crawl."""

    losses: list[str] = []
    small_losses: list[str] = []
    records: int = 0
    is_doubled: bool = False
    completes_last: bool = False


class CrawlMark(Struct, omit_defaults=True):
    """The end of a crawl, as a stage tells it to the stages that read its batches."""

    number: int
    at: float
    sources: dict[str, SourceEnd]
    """The end of each source's crawl. Empty if the batches have only retried records, and so are no crawl."""
    is_last: bool = False
    """Whether no crawl of any source goes on."""
    written: dict[str, int] = {}
    """How many records each slot got since the mark before."""
    files: list[tuple[str, int]] = []
    """The name and size of each batch that came since the mark before, and was not yet read."""


class Rounds(Struct, omit_defaults=True):
    """A stage's rounds. Only `open` and its tallies are changed in place."""

    count: int = 0
    open: dict[str, Tally] = {}
    """The tally of each source's open round."""
    signs: Signs = Signs()
    """The signs that came since a round last ended. They bear on all open rounds."""
    unplaced_rejects: int = 0
    """How many records of the open rounds were rejected before their source was known."""
    read_before: int = 0
    """How many records the stage had read when a round last ended."""
    is_partial: bool = False
    """Whether the open rounds were left open with `--partial`."""
    lacked: dict[str, Lack] = {}
    """The inputs that a round could not use, by name."""
    due: list[str | None] = []
    """The sources whose rounds are to end before the next input. None stands for all."""
    jobs: dict[str, ReadJob] = {}
    """The jobs in the open rounds, by a hash of the spider and its arguments."""
    usual_jobs: dict[str, int] = {}
    """How many jobs each spider had in its source's last crawl."""
    files: dict[str, CrawlFile] = {}
    """The files of a command's open round."""
    last_files: dict[str, CrawlFile] = {}
    """The files of the round before."""
    input_slots: int | None = None
    """Over how many slots the ids were spread when the known records were learnt."""
    parcels: dict[int, FileRef] = {}
    next_parcel: int = 0
    held: list[HeldRound] = []
    reports: FileRef | None = None
    troubled: list[RoundReport] = []
    """The latest report of each source, where it needs a person and is not held."""
    pending_reports: list[RoundReport] = msgspec.field(default_factory=list, name="untold")
    """The reports that the script's hook has yet to get."""
    unalerted: list[RoundReport] = []
    unlisted: list[RoundReport] = []
    """The reports that are in no manifest yet."""
    settings: dict[str, Any] | None = None
    """The settings with which a command can write for the stage. None if only its own script can."""
    never_end: bool = False
    """Whether the stage loops, and nothing but the marks of earlier stages could end its rounds."""
    passes_changes: bool = False
    """Whether the stage has had the changes of an earlier one, which come a whole round at a time."""
    marks: FileRef | None = None
    marks_made: int = 0
    unsent_mark: CrawlMark | None = None
    """A mark that waits for its batches to be published, and then joins `marks`."""
    written: dict[str, int] = {}
    """How many records each slot got since the last mark."""
    marks_read: dict[str, int] = {}
    """The number of the last mark that was read of each earlier stage, by the name of its state."""
    read_by_marks: int = 0
    """How many of the records that the stage has read are accounted for by `marks_read`."""

    def objects(self) -> set[str]:
        return {ref.name for ref in (*self.parcels.values(), self.reports, self.marks) if ref}

    @property
    def gathered(self) -> int:
        return sum(tally.gathered for tally in self.open.values()) + sum(held.gathered for held in self.held)

    @property
    def is_open(self) -> bool:
        """Whether anything has come since a round last ended."""
        return bool(self.open or self.jobs or self.due or self.signs != Signs())

    def waiting(self) -> list[HeldRound]:
        """The rounds that cannot be judged before the other slots have ended theirs."""
        return [held for held in self.held if held.report.outcome == "waiting"]

    def in_doubt(self) -> list[RoundReport]:
        return [held.report for held in self.held if held.report.outcome == "held"] + self.troubled


class PackRef(Struct):
    """A stored file of known records."""

    file: FileRef
    lines: int
    live_lines: int
    plain_bytes: int


class KnownRef(Struct, omit_defaults=True):
    """The files that hold the known records."""

    runs: list[FileRef] = []
    packs: dict[int, PackRef] = {}
    marks: FileRef | None = None
    sources: list[str] = []
    chosen: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    """The fields that the stage delivers, as its last run chose and dropped them. A record may have others too."""

    @property
    def count(self) -> int:
        return sum(pack.live_lines for pack in self.packs.values())

    def objects(self) -> set[str]:
        return {ref.name for ref in (*self.runs, *(pack.file for pack in self.packs.values()), self.marks) if ref}
