"""Finished spider jobs as inputs. A job's position is the index of an item."""

import logging
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, Protocol, cast

from issuary._cloud.gaps import Gap, GapRule, errors_logged_by, gap_in
from issuary._cloud.items import stream_items
from issuary._cloud.job_tags import FLOW_TAG
from issuary._cloud.retries import retrying, status_of
from issuary._engine.blocks.block import Origin
from issuary._engine.files.reading import End, Event, Lines, Start
from issuary._engine.source import Dating, Listener, Waiting
from issuary._sources.own import RemovedByHook
from issuary._state.head import Receipt
from issuary._state.heartbeat import JobSelection
from issuary.errors import ConfigurationError

logger = logging.getLogger("issuary")

USUAL_TAG = "CONSUMED=True"

_TARGET_TYPES = ("spider", "canonical", "class")
_TYPICAL_ITEM_BYTES = 200
_JOBS_AHEAD = 3
_TAGGING_THREADS = 8
_UNKNOWN_VERSION = ""


def parse_target(target: str) -> str:
    if target.count(":") != 1 or target.partition(":")[0] not in _TARGET_TYPES:
        raise ArgumentTypeError(f"{target!r} is none of spider:NAME, canonical:NAME and class:NAME")
    return target


class Project(Protocol):
    """A Scrapy Cloud project, with its spiders and jobs. A script is one."""

    @property
    def project_id(self) -> int | None: ...

    @property
    def flow_id(self) -> str | None: ...

    @property
    def client(self) -> Any: ...

    @property
    def spider_loader(self) -> Any: ...

    def get_canonical_spidername(self, spidername: str) -> str: ...

    def get_own_jobkey_from_env(self) -> str | None: ...

    def get_jobs(self, **filters: Any) -> Iterator[Any]: ...

    def get_job_metadata(self, jobkey: str) -> Any: ...

    def get_metadata_key(self, metadata: Any, key: str) -> Any: ...

    def add_job_tags(self, jobkey: str, tags: list[str]) -> None: ...


class Consuming(NamedTuple):
    """Which jobs a script reads, and how."""

    target: str
    consumed_tag: str
    is_scoped_to_flow: bool
    sets_source: bool
    gap_rule: GapRule
    lists_by_itself: bool
    commits_after_each: Callable[[], bool]
    remove_inputs: Callable[[list[str]], None]
    flush_files: Callable[[], None]


class JobSource(RemovedByHook):
    """Reads the jobs that lack the consumed tag, and tags them."""

    has_versions = has_lines = True

    def __init__(self, project: Project, consuming: Consuming) -> None:
        super().__init__(consuming.remove_inputs)
        self.consuming, self.lists_inputs = consuming, not consuming.lists_by_itself
        self.jobs = JobSelection(consuming.target, consuming.consumed_tag)
        self.flow_tag = FLOW_TAG + project.flow_id if consuming.is_scoped_to_flow and project.flow_id else None
        self.project = project
        self._listed_counts: dict[str, int | None] = {}
        self._versions: dict[str, str] = {}
        """When each job was scheduled, which tells it from a job of the same key in a cloud that was reset."""
        self._sources: dict[str, str | None] = {}
        self.more_fields: list[str] = []
        """The fields of a job that a stage needs if its rounds are judged."""
        self.are_judged: Callable[[], bool] = lambda: False
        """Says whether the rounds are judged, so that each job's stats are needed."""
        self._rows: dict[str, Mapping[str, Any]] = {}
        self._rows_have_stats = False
        self._current: dict[str, object] = {}

    def stage_name(self, output: str) -> str:
        project, consuming = self.project, self.consuming
        if self.lists_inputs:
            self.spiders  # noqa: B018  A misspelt target must not leave a stage behind.
        flow = f".flow-{project.flow_id}" if self.flow_tag else ""
        # With a tag of its own, a stage reads the same jobs for itself.
        tag = "" if consuming.consumed_tag == USUAL_TAG else f".tag-{consuming.consumed_tag}"
        return f"{project.project_id}.{consuming.target.replace(':', '-')}{flow}{tag}"

    def outlasts_reading(self, bucket: str) -> bool:
        return True

    def start(self, run: Listener) -> None:
        """Forget a job that an earlier run read and left untagged, if its key now belongs to another job."""
        super().start(run)
        if self.consuming.is_scoped_to_flow and not self.flow_tag:
            logger.warning("scope_input_to_flow_id is set, but there is no flow id, so the jobs of all flows are read.")
        for key, receipt in list(self._inputs.receipts.items()):
            try:
                scheduled = self.project.get_metadata_key(self.project.get_job_metadata(key), "pending_time")
            except Exception as error:
                if status_of(error) != 404:
                    raise
                scheduled = None
            if receipt.version not in (_UNKNOWN_VERSION, str(scheduled)):
                logger.warning("Job %s is no longer the job that was read, so it is not tagged.", key)
                self.forget([key])

    @property
    def tag_filters(self) -> dict[str, Any]:
        """The keywords of `get_jobs` that select the unconsumed jobs which this stage reads."""
        return {"lacks_tag": [self.consuming.consumed_tag]} | ({"has_tag": [self.flow_tag]} if self.flow_tag else {})

    def listed(self) -> list[tuple[Any, str, str, Any]]:
        jobs, self._versions = [], {}
        filters: dict[str, Any] = {"state": ["finished"], **self.tag_filters}
        fields = ["spider_args", "tags", "items", "pending_time", "close_reason"]
        self._rows_have_stats = self.are_judged()
        if self._rows_have_stats:
            fields = list(dict.fromkeys([*fields, *self.more_fields, "scrapystats"]))
        for name, (canonical, spider_class) in self.spiders.items():
            for row in self.project.get_jobs(spider=name, meta=fields, **filters):
                self._versions[row["key"]] = str(row.get("pending_time", _UNKNOWN_VERSION))
                if not self.is_done(row["key"]):
                    row.setdefault("spider_args", {})
                    row.setdefault("tags", [])
                    jobs.append((row, name, canonical, spider_class))
        self._run.refusals.keep_only(self._versions.__contains__)
        jobs.sort(key=lambda job: (job[0].get("ts", 0), *map(int, job[0]["key"].split("/"))))
        self._listed_counts = {row["key"]: row.get("items") for row, *_ in jobs}
        self._rows = {row["key"]: dict(row) for row, *_ in jobs}
        self._sources = {row["key"]: canonical if self.consuming.sets_source else None for row, _, canonical, _ in jobs}
        waiting = [
            Waiting(row["key"], (row.get("items") or 0) * _TYPICAL_ITEM_BYTES, cast(int, row.get("ts", 0)) / 1000)
            for row, *_ in jobs
        ]
        self._run.expect(waiting, _JOBS_AHEAD)
        return jobs

    def is_done(self, name: str) -> bool:
        return super().is_done(name) or self._run.refusals.covers(name, self.receipt(name).version)

    def make_current(self, key: str, spider: str, arguments: dict[str, Any]) -> None:
        self._current = {"job": key, "spider": spider} | {f"args[{name}]": value for name, value in arguments.items()}

    def set_source(self, key: str, source: str | None) -> bool:
        """Set the job's source. Return whether it differs from the listing's, with which the job may be read ahead."""
        listed, self._sources[key] = self._sources.get(key), source
        return listed != source

    def origin(self, name: str) -> Origin:
        return Origin(name, self._sources.get(name))

    def job_and_gap(self, key: str) -> tuple[Mapping[str, Any], Gap | None]:
        """A job's fields, and the part of its site that it did not see. Its stats count only if rounds are judged."""
        project = self.project
        if self.are_judged() and not (self._rows_have_stats and key in self._rows):
            metadata = project.get_job_metadata(key)
            self._rows = self._rows if self.lists_inputs else {}
            self._rows[key] = {"key": key, **dict(retrying(metadata.list))}
        if not (job := self._rows.get(key)):
            return {}, None
        return job, gap_in(job, self.consuming.gap_rule, partial(errors_logged_by, project.client, key))

    def dating(self, name: str) -> Dating | None:
        """When the job finished."""
        job = self._rows.get(name, {})
        return Dating(time / 1000) if (time := job.get("finished_time") or job.get("ts")) else None

    def receipt(self, name: str) -> Receipt:
        return Receipt(self._versions.get(name, _UNKNOWN_VERSION))

    def read(self, name: str) -> Iterator[Event]:
        earlier = self._inputs.receipts.get(name)
        return self._read_from(name, earlier.lines if earlier and earlier.is_partial else 0)

    def check(self, name: str) -> Receipt:
        """Nothing needs checking: a finished job does not change, and its items are counted as they are read."""
        return Receipt(self.receipt(name).version, lines=sys.maxsize)

    def read_again(self, shown_as: str) -> Iterator[Iterator[Event]]:
        yield self._read_from(shown_as, 0)

    def _read_from(self, key: str, first: int) -> Iterator[Event]:
        receipt, items = self.receipt(key), stream_items(self.project.client, key, self._listed_counts.get(key), first)
        return chain([Start(first, first > 0, receipt.version)], map(Lines, items), [End(receipt)])

    def commits_after_each_input(self) -> bool:
        return self.consuming.commits_after_each()

    def name_values(self) -> dict[str, object]:
        return self._current

    def before_retrying(self, key: str) -> None:
        if self.commits_after_each_input() and key != self._current.get("job"):
            self.consuming.flush_files()
            get = partial(self.project.get_metadata_key, self.project.get_job_metadata(key))
            self.make_current(key, get("spider"), get("spider_args") or {})

    def tag(self, keys: list[str]) -> None:
        def tag_one(key: str) -> None:
            try:
                self.project.add_job_tags(key, [self.consuming.consumed_tag])
            except Exception as error:
                if status_of(error) != 404:
                    raise
                logger.warning("Job %s cannot be tagged, as it no longer exists.", key)

        with ThreadPoolExecutor(_TAGGING_THREADS, "issuary-tag") as pool:
            list(pool.map(tag_one, keys))
        self._run.stage.ledger.stats["inputs/tagged"] += len(keys)

    @cached_property
    def spiders(self) -> dict[str, tuple[str, Any]]:
        """The spiders that the target selects, each with its canonical name and class."""
        project, (kind, _, wanted) = self.project, self.consuming.target.partition(":")
        spiders, described = {}, []
        for name in sorted(project.spider_loader.list()):
            spider_class, canonical = project.spider_loader.load(name), project.get_canonical_spidername(name)
            names: dict[str, list[Any]] = {
                "spider": [name],
                "canonical": [canonical],
                "class": [c.__name__ for c in spider_class.__mro__],
            }
            described.append(f"{name} (canonical:{canonical}, class:{spider_class.__name__})")
            if wanted in names[kind]:
                spiders[name] = canonical, spider_class
        if not spiders:
            remedy = f"Its spiders are: {', '.join(described)}." if described else "Run it inside the Scrapy project."
            raise ConfigurationError(f"The target {self.consuming.target} matches no spider of this project. {remedy}")
        return spiders
