"""Finished spider jobs as inputs."""

import logging
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

from shub_workflow._cloud.items import stream_items
from shub_workflow._cloud.retries import status_of
from shub_workflow._engine.block import Origin
from shub_workflow._engine.file_reader import End, Event, Lines
from shub_workflow._engine.head import Receipt
from shub_workflow.errors import ConfigurationError
from shub_workflow.issuer._input_kind import InputKind
from shub_workflow.issuer._lines import LineInputs
from shub_workflow.issuer._overrides import overridden
from shub_workflow.script import JobKey, SpiderName
from shub_workflow.script._jobs import FLOW_TAG

if TYPE_CHECKING:
    from shub_workflow.issuer._driver import Driver
    from shub_workflow.issuer._jobs import IssuerScriptWithSCJobInput, JobArgs

logger = logging.getLogger("shub_workflow.issuer")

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


class JobInputs(InputKind):
    script: "IssuerScriptWithSCJobInput[Any]"
    lines: LineInputs
    has_jobs = has_versions = True

    def __init__(self, driver: "Driver") -> None:
        super().__init__(driver)
        self.retires_in_mid_cycle = not overridden(self.script, "get_new_inputs")
        self.lines = LineInputs(driver, self._read, self._origin, stamping=True)
        self._listed_counts: dict[str, int | None] = {}
        self._versions: dict[str, str] = {}
        """When each job was scheduled, which tells it from a job of the same key in a cloud that was reset."""
        self._sources: dict[str, str | None] = {}
        self._in_hand: dict[str, object] = {}

    def default_stage_name(self) -> str:
        script = self.script
        if not overridden(script, "get_new_inputs"):
            self._spiders  # noqa: B018  A misspelt target must not leave a stage behind.
        flow = f".flow-{script.flow_id}" if self._flow_tag else ""
        # With a tag of its own, a stage reads the same jobs for itself.
        tag = "" if script.CONSUMED_TAG == USUAL_TAG else f".tag-{script.CONSUMED_TAG}"
        return self.with_slot(f"{script.project_id}.{script.args.target.replace(':', '-')}{flow}{tag}")

    def what_it_reads(self) -> str:
        return f"jobs of {self.script.args.target} that lack {self.script.CONSUMED_TAG}"

    def start(self, restart: bool) -> None:
        """A job that an earlier run left untagged must still be the job that it read."""
        for key, receipt in list(self.driver.inputs.receipts.items()):
            try:
                scheduled = self.script.get_metadata_key(self.script.get_job_metadata(key), "pending_time")
            except Exception as error:
                if status_of(error) != 404:
                    raise
                scheduled = None
            if receipt.version not in (_UNKNOWN_VERSION, str(scheduled)):
                logger.warning("Job %s is no longer the job that was read, so it is not tagged.", key)
                self.forget([key])

    def listed(self) -> list["JobArgs"]:
        script, jobs, self._versions = self.script, [], {}
        for name, (canonical, spider_class) in self._spiders.items():
            filters: dict[str, Any] = {"has_tag": [self._flow_tag]} if self._flow_tag else {}
            meta = ["spider_args", "tags", "items", "pending_time"]
            for row in script.get_jobs(
                spider=name, state=["finished"], lacks_tag=[script.CONSUMED_TAG], meta=meta, **filters
            ):
                self._versions[row["key"]] = str(row.get("pending_time", _UNKNOWN_VERSION))
                if not self.is_settled(row["key"]):
                    row.setdefault("spider_args", {})
                    row.setdefault("tags", [])
                    jobs.append((row, name, canonical, spider_class))
        jobs.sort(key=lambda job: (job[0].get("ts", 0), *map(int, job[0]["key"].split("/"))))
        self.lines.expect([], 0, _JOBS_AHEAD)
        self._listed_counts = {row["key"]: row.get("items") for row, *_ in jobs}
        self._sources = {row["key"]: canonical if script.set_item_source else None for row, _, canonical, _ in jobs}
        items = sum(count or 0 for count in self._listed_counts.values())
        self.lines.expect(list(self._sources), items * _TYPICAL_ITEM_BYTES, _JOBS_AHEAD)
        self.driver.heartbeat.waiting = {row["key"]: cast(int, row.get("ts", 0)) / 1000 for row, *_ in jobs}
        return jobs

    def process(self, key: str, source: str | None, after_items: Callable[[], None]) -> bool:
        if self._sources.get(key) != source:
            self.lines.drop_read_ahead()
            self._sources[key] = source
        return self.lines.process(key, after_items)

    def tag(self, keys: list[str]) -> None:
        def tag_one(key: str) -> None:
            try:
                self.script.add_job_tags(key, [self.script.CONSUMED_TAG])
            except Exception as error:
                if status_of(error) != 404:
                    raise
                logger.warning("Job %s cannot be tagged, as it no longer exists.", key)

        with ThreadPoolExecutor(_TAGGING_THREADS, "issuary-tag") as pool:
            list(pool.map(tag_one, keys))
        self.driver.ledger.stats["inputs/tagged"] += len(keys)

    def commits_after_each_input(self) -> bool:
        pattern = self.driver.sealing.pattern
        return self.script.flush_on_each_input or bool(pattern and pattern.uses_job)

    def outlasts_reading(self, bucket: str) -> bool:
        return True

    def read_again(self, shown_as: str) -> Iterator[Event]:
        return self._read(shown_as)

    def name_values(self) -> dict[str, object]:
        return self._in_hand

    def take_in_hand(self, key: str, spider: str, arguments: dict[str, Any]) -> None:
        self._in_hand = {"job": key, "spider": spider} | {f"args[{name}]": value for name, value in arguments.items()}

    def before_retrying(self, key: str) -> None:
        if self.commits_after_each_input() and key != self._in_hand.get("job"):
            self.script.flush_files()
            get = partial(self.script.get_metadata_key, self.script.get_job_metadata(JobKey(key)))
            self.take_in_hand(key, get("spider"), get("spider_args") or {})

    def is_settled(self, name: str) -> bool:
        return super().is_settled(name) or self.driver.refusals.covers(name, self.receipt(name).version)

    def receipt(self, name: str) -> Receipt:
        return Receipt(self._versions.get(name, _UNKNOWN_VERSION))

    def stop_reading(self) -> None:
        self.lines.stop()

    @cached_property
    def _flow_tag(self) -> str | None:
        script = self.script
        if script.scope_input_to_flow_id and not script.flow_id:
            logger.warning("scope_input_to_flow_id is set, but there is no flow id, so the jobs of all flows are read.")
        return FLOW_TAG + script.flow_id if script.scope_input_to_flow_id and script.flow_id else None

    @cached_property
    def _spiders(self) -> dict[SpiderName, tuple[SpiderName, Any]]:
        """The spiders that the target selects, each with its canonical name and class."""
        script, (kind, _, wanted) = self.script, self.script.args.target.partition(":")
        spiders, described = {}, []
        for name in map(SpiderName, sorted(script.spider_loader.list())):
            spider_class, canonical = script.spider_loader.load(name), script.get_canonical_spidername(name)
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
            raise ConfigurationError(f"The target {script.args.target} matches no spider of this project. {remedy}")
        return spiders

    def _origin(self, key: str) -> Origin:
        return Origin(key, self._sources.get(key))

    def _read(self, key: str) -> Iterator[Event]:
        client, count = self.script.client, self._listed_counts.get(key)
        return chain(map(Lines, stream_items(client, key, count)), [End(self.receipt(key))])
