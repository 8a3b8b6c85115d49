"""The ways in which a crawl gets to a tracker: as files or jobs, directly or through slots, by hand or looping."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue

from crawl_support import command, take_changes
from support import Declared, Killed, as_lines, variant

from issuary import _clock
from issuary.errors import NoUsableInputError
from shub_workflow.issuer import IssuerScriptWithSCJobInput

DAY_SECS = 86_400


# Where crawls are put


class Files:
    """One for each source. `layout` says whether each crawl has new names, overwrites the last or appends to it."""

    base, arguments = Declared, ()

    def __init__(self, layout):
        self._layout, self._crawls = layout, 0
        Path("in").mkdir()

    def put(self, parts):
        self._write(parts, self._next_prefix(), _clock.now())

    def begin_late(self, parts):
        prefix, then = self._next_prefix(), _clock.now()
        return lambda: self._layout == "new names" and self._write(parts, prefix, then)

    def _next_prefix(self):
        self._crawls += 1
        return f"{self._crawls:03}-" if self._layout == "new names" else ""

    def _write(self, parts, prefix, then):
        for part in parts:
            lost = {None: [], "died": [b'{"source": "'], "lost a page": [b"oops\n"], "lost pages": [b"oops\n"] * 9}
            with (path := Path(f"in/{prefix}{part.source}.jl")).open(
                "ab" if self._layout == "appended" else "wb"
            ) as file:
                file.write(as_lines(part.records + lost[part.sign]))
            os.utime(path, (then, then))


class Jobs:
    """One for each source."""

    base, arguments = IssuerScriptWithSCJobInput, ("class:ShopSpider",)

    def __init__(self, cloud, rng):
        self._cloud, self._rng = cloud, rng

    def put(self, parts):
        for part in parts:
            self._finished_job(part)

    def begin_late(self, parts):
        """The cloud runs no two jobs of a kind at once, so these are hidden by their tag for a while."""
        jobs = [self._finished_job(part, add_tag=["CONSUMED=True"]) for part in parts]
        return lambda: [job.update_tags(remove=["CONSUMED=True"]) for job in jobs]

    def _finished_job(self, part, **options):
        outcome = self._rng.choice(["failed", "banned", "cancelled"]) if part.sign == "died" else "finished"
        meta = {"scrapystats": self._stats(part)}
        return self._cloud.finished_job(part.records, part.source, outcome, meta=meta, **options)

    def _stats(self, part):
        lost = {"lost a page": 1, "lost pages": 9}.get(part.sign, 0)
        return {
            "downloader/request_count": 100,
            "downloader/response_count": 100,
            "downloader/response_status_count/200": 100 - lost,
            "downloader/response_status_count/403": lost,
            "response_received_count": 100,
        }


# How stages are run. Each function gives one that makes the stage work, and says whether it needs a person.


def by_command():
    return lambda: command("changes", "in", "--to", "out", "--id", "sku")[0] != 0


def by_hand(kind, arguments, rng):
    """Now and then it is killed, and started again."""

    def start(steps_left):
        issuer, reached = kind(list(arguments)), []

        def kill(step):
            reached.append(step)
            if len(reached) == steps_left:
                issuer._loop_has_started = False
                raise Killed

        issuer._stage_driver.on_step = kill
        issuer.run()
        return issuer._ended_with_faults()

    def work():
        with suppress(Killed, NoUsableInputError):
            if rng.random() < 0.2:
                start(rng.randint(1, 15))
        with suppress(NoUsableInputError):
            return start(None)
        return True

    return work


def looping(kind, arguments, stack):
    """It runs in a thread, and does one cycle whenever it is asked to."""
    asked, done = SimpleQueue(), SimpleQueue()

    class Stepped(kind):
        loop_mode = 0.001
        has_cycled = False

        def workflow_loop(self):
            if self.has_cycled:
                done.put(None)
            self.has_cycled = True
            return asked.get() and super().workflow_loop()

    issuer = Stepped(list(arguments))
    running = stack.enter_context(ThreadPoolExecutor(1)).submit(issuer.run)
    running.add_done_callback(done.put)
    stack.callback(asked.put, False)

    def work():
        asked.put(True)
        if done.get():
            raise AssertionError(f"the stage has ended with {running.result()}")
        return False

    return work


class Way(ExitStack):
    """The stages between the crawls and the customer."""

    take_changes = staticmethod(take_changes)

    def __init__(self, inputs, has_slots, manner, rng):
        super().__init__()
        self.put, self.begin_late, self._rng = inputs.put, inputs.begin_late, rng
        self._is_looping, self._has_files = manner == "looping", isinstance(inputs, Files)
        # Only the clock tells a looping stage where a crawl of plain files ends.
        first = {"id_field": "sku"} | ({"round_ends": "day"} if self._is_looping and self._has_files else {})
        tracking = {"id_field": "sku", "output_folder": "out", "track_changes": True}
        stages = [(variant(inputs.base, **first | tracking), inputs.arguments)]
        if has_slots:
            splitting = first | {
                "output_folder": "split",
                "parallel_outputs": 2,
                "dedupe": False,
                "default_filesize": 50,
            }
            tracker = variant(Declared, input_folder="split", **tracking)
            stages = [(variant(inputs.base, **splitting), inputs.arguments)]
            stages += [(tracker, ("--input-slot", slot)) for slot in "01"]
        if manner == "command":
            self._stages = [by_command()]
        else:
            self._stages = [looping(*one, self) if self._is_looping else by_hand(*one, rng) for one in stages]
        for work in self._stages if has_slots else ():
            work()  # The trackers ask for marks.

    def next_day(self):
        if self._has_files:
            _clock.offset += DAY_SECS - (_clock.now() - 3600) % DAY_SECS

    def pass_hours(self, hours):
        if self._has_files:
            _clock.offset += hours * 3600

    def track(self):
        """Return whether a person is needed."""
        first, *trackers = self._stages
        if not self._is_looping:
            return any([work() for work in (first, *self._rng.sample(trackers, len(trackers)))][-1:])
        for is_next_day in (False, True) if self._has_files else (False,):
            if is_next_day:
                self.next_day()
            for work in [*self._rng.choices(self._stages, k=3), first, first, *trackers, *trackers]:
                work()
        return command("report", "out")[0] != 0
