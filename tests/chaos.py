"""A chain of three stages in a bucket, under seeded faults. As a program, it makes the long run.

In half of the chains the first stage runs on two machines with the same paths, whose trees are renamed and copied.
In half of them the second stage also publishes copies: in its own bucket, or in another.
Some chains are instead one stage that tracks changes, over many days of a site.
The faults strike where the requests arrive, so the stages, their client and its retries are the real ones.
"""

import argparse
import gzip
import json
import logging
import os
import random
import resource
import shutil
import signal
import tempfile
import threading
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path

from bucket_server import BucketServer, error
from bucket_support import KEYS
from support import as_lines

from issuary._engine.output.publishing import recover
from issuary._limits import limits
from issuary._state.states import states_named_by
from issuary._storage import Stores, bucket
from issuary.errors import ConfigurationError, IssuaryError
from shub_workflow.issuer import IssuerScriptWithFileSystemInput

SMALL_LIMITS = [
    (bucket, "RETRIES", 1),
    (bucket, "FIRST_PAUSE", timedelta(milliseconds=1)),
    (limits, "recent_ids", 16),
    (limits, "commit_in_parts_after_secs", 30),
    (limits, "inline_merge_ids", 24),
    (limits, "block_bytes", 120),
    (limits, "whole_file_bytes", 100),
    (limits, "encoded_piece_bytes", 80),
]
FAULTS = (
    *("fails", "fails after", "times out", "killed", "killed after", "killed after a copy"),
    *("frozen", "full disk", "cleaner"),
)


class Stage(IssuerScriptWithFileSystemInput):
    id_field = "url"
    default_filesize = 3
    commit_interval_secs = 0
    parallel_workers = 1


class Splitter(Stage):
    """Passes every record on, so that a repeat or a loss shows."""

    dedupe = False
    parallel_outputs = 2


class Deduplicator(Stage):
    LOAD_DELIVERED_IDS_DAYS = 30

    def on_start(self):
        self.load_last_outputs([self.output_folder], prefix="none")
        super().on_start()


class Delivery(Stage):
    dedupe = False
    default_filesize = 4

    def adapt_input_item(self, item):
        self.committed_state["records"] = self.committed_state.get("records", 0) + 1
        return item


CHAIN = [(Splitter, "crawl", "split"), (Deduplicator, "split", "unique"), (Delivery, "unique", "final")]


class Tracker(Stage):
    track_changes = True
    ignore_fields = ("day",)
    gone_after = 1


class Run:
    """One start of a stage, and the fault that awaits its nth request."""

    def __init__(self, fault=None, nth=0, times=1):
        self.fault, self.nth, self.times = fault, nth, times
        self.requests = 0
        self.is_dead = self.has_struck = False
        self.has_paused, self.may_go_on = threading.Event(), threading.Event()


class Machines:
    """Two machines with a crawl each. The tree of the one that is running lies at the path that they share."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="issuary-machines-")).resolve()
        self.projects = ["app", "app"]
        self.running = 0
        for name in ("here", "away"):
            (self.root / name / "app" / "crawl").mkdir(parents=True)

    @property
    def project(self):
        return self.root / "here" / self.projects[self.running]

    def switch(self):
        for old, new in (("here", "between"), ("away", "here"), ("between", "away")):
            (self.root / old).rename(self.root / new)
        self.running = 1 - self.running

    def move_project(self, by_copying):
        old = self.project
        self.projects[self.running] += "x"
        if by_copying:
            shutil.copytree(old, self.project, copy_function=shutil.copy)
            shutil.rmtree(old)
        else:
            old.rename(self.project)


class World:
    chain = CHAIN

    def __init__(self, seed, server, tally):
        self.rng, self.server, self.tally = random.Random(seed), server, tally
        self.scheme = self.rng.choice(["s3", "gs"])
        self.objects = server.buckets["ours"] = {}
        self.disk = tempfile.mkdtemp(prefix="issuary-chaos-")
        self.runs, self.sleepers, self.late = {}, [], []
        self.crawled, self.bad_lines = [], 0
        self.commits_in_parts = self.rng.random() < 0.5
        self.machines = Machines() if self.rng.random() < 0.5 else None
        self.theirs = server.buckets["theirs"] = {}
        self.copy_bucket = (None, "theirs", None, "ours")[seed % 4]
        self.lock = threading.Lock()
        server.intercept = self.intercept

    def intercept(self, request):
        with self.lock:
            run = self.runs[request.client]
            run.requests += run.fault != "killed after a copy" or bool(request.copy_source)
            strikes = run.nth <= run.requests < run.nth + run.times and run.fault not in (None, "full disk")
            was_dead, run.has_struck = run.is_dead, run.has_struck or strikes
            run.is_dead = was_dead or (strikes and run.fault.startswith("killed"))
        if run.fault == "cleaner":
            if run.nth <= run.requests < run.nth + 8 * run.times:
                self.clean_staging()
        elif run.fault == "frozen" and run.has_struck:
            run.has_paused.set()
            run.may_go_on.wait()
        elif was_dead or (strikes and run.fault == "killed"):
            return error(400, "Killed")
        elif strikes:
            if "after" in run.fault:
                self.server.perform(request)
            elif run.fault == "times out":
                self.late.append(request)
                return None
            return error(400, "Killed") if run.is_dead else error(500, "InternalError")
        return self.server.perform(request)

    def start(self, position, run, **attributes):
        kind, reads, writes = self.chain[position]
        limits.commit_in_parts_after_secs = 0 if self.commits_in_parts else 30
        self.runs[name := str(len(self.runs))] = run
        os.environ["AWS_ENDPOINT_URL"] = os.environ["STORAGE_EMULATOR_HOST"] = f"{self.server.url}/as/{name}"
        attributes |= {
            "input_folder": f"{self.scheme}://ours/{reads}",
            "output_folder": f"{self.scheme}://ours/{writes}",
            "processed_folder": f"{self.scheme}://ours/processed" if position == 0 else None,
            "persist_items_queue_dir": self.disk,
        }
        if self.copy_bucket and position == 1:
            attributes["copy_to"] = f"{self.scheme}://{self.copy_bucket}/copy"
        if self.machines and position == 0:
            attributes |= {"input_folder": str(self.machines.project / "crawl"), "processed_folder": None}
        type(kind.__name__, (kind,), attributes)([]).run()

    def recover_lost_files(self):
        """As a person would, when told to."""
        self.runs[name := str(len(self.runs))] = Run()
        os.environ["AWS_ENDPOINT_URL"] = os.environ["STORAGE_EMULATOR_HOST"] = f"{self.server.url}/as/{name}"
        places = [f"{self.scheme}://ours/{writes}" for _, _, writes in self.chain]
        for place in [*places, *([str(self.machines.project / "crawl.state")] if self.machines else [])]:
            with suppress(ConfigurationError):
                for state in states_named_by(Stores(), place):
                    if state.head.has_lost_files():
                        assert recover(state.layout, have_arrived=False) == []
                        self.tally["commits undone after their files had vanished"] += 1

    # The steps

    def crawl(self):
        number = len(self.crawled)
        records = [
            {"url": str(self.rng.randrange(number + 8)), "n": number + n, "source": self.rng.choice("ab")}
            for n in range(self.rng.randint(1, 7))
        ]
        bad = [b"bad\n"] * (self.rng.random() < 0.2)
        self.crawled, self.bad_lines = self.crawled + records, self.bad_lines + len(bad)
        content = gzip.compress(as_lines(records + bad))
        if self.machines:
            (self.machines.project / "crawl" / f"{number:05}.jl.gz").write_bytes(content)
        else:
            self.server.put("ours", f"crawl/{number:05}.jl.gz", content)

    def switch_machine(self):
        if self.machines:
            self.machines.switch()
            self.tally["changes of machine"] += 1

    def move_project(self):
        if self.machines:
            self.machines.move_project(by_copying=self.rng.random() < 0.5)
            self.tally["trees renamed or copied"] += 1

    def clean_staging(self):
        """Not where publishing may have begun: what then arrived cannot be taken back, and comes again."""
        with self.server._lock:
            staged = {key: stored for key, stored in (self.objects | self.theirs).items() if "/staging/" in key}
            stage_of = {key: key.split("/")[0].replace("copy", "unique") for key in staged}
            begun = {stage_of[key] for key, stored in staged.items() if stored.content.startswith(b"Publishing")}
            for key in () if self.sleepers or self.late else staged:
                if stage_of[key] not in begun:
                    del (self.theirs if key in self.theirs else self.objects)[key]

    def run_stage(self):
        rng, fault = self.rng, self.rng.choice(FAULTS)
        position = rng.randrange(len(self.chain))
        if self.machines and position == 0 and fault == "frozen":
            fault = "killed"  # A local state has a lock.
        if fault == "cleaner":
            self.let_all_arrive()
        nth = rng.randint(1, 3) if fault == "killed after a copy" else rng.randint(1, rng.choice([20, 45, 90]))
        run = Run(fault, nth, rng.choice([1, 4]))
        attributes = {"max_inputs_per_loop": rng.choice([-1, -1, 2]), "separate_output_by_source": rng.random() < 0.8}

        def attempt():
            try:
                self.start(position, run, **attributes)
            except IssuaryError as crash:
                self.tally.update(["crashes", fault])
                if "issuary recover" in str(crash) and fault != "frozen":
                    self.recover_lost_files()
            except BaseException as unexpected:
                self.unexpected = unexpected
            finally:
                run.has_paused.set()

        if fault == "frozen":
            self.sleepers.append((run, thread := threading.Thread(target=attempt)))
            thread.start()
            run.has_paused.wait()
        else:
            with file_size_limit(rng.randrange(400)) if fault == "full disk" else nullcontext():
                attempt()
        if fault == "killed after a copy" and run.has_struck and position + 1 < len(self.chain):
            self.finish_stage(position + 1)
            self.tally["readers took a copy whose writer had crashed"] += 1

    def finish_stage(self, position):
        try:
            self.start(position, Run())
        except IssuaryError as crash:
            assert "issuary recover" in str(crash), crash
            self.recover_lost_files()
            self.start(position, Run())

    def wake_old_writer(self):
        if self.sleepers:
            run, thread = self.sleepers.pop(self.rng.randrange(len(self.sleepers)))
            run.may_go_on.set()
            thread.join()

    def deliver_late_request(self):
        if self.late:
            self.server.perform(self.late.pop(self.rng.randrange(len(self.late))))

    def let_all_arrive(self):
        while self.sleepers or self.late:
            self.wake_old_writer()
            self.deliver_late_request()

    def wipe_disk(self):
        shutil.rmtree(self.disk, ignore_errors=True)
        self.tally["wiped disks"] += 1

    # The checks

    def records_in(self, folder):
        """As a customer reads them: a file that comes again under its name replaces itself."""
        objects = self.objects | self.theirs
        contents = [stored.content for key, stored in objects.items() if key.startswith(f"{folder}/")]
        return [json.loads(line) for content in contents for line in gzip.decompress(content).splitlines()]

    def check_nothing_is_repeated(self):
        if unexpected := vars(self).get("unexpected"):
            raise unexpected
        for folder in ("final", "copy"):
            urls = Counter(record["url"] for record in self.records_in(folder))
            assert max(urls.values(), default=1) == 1, f"repeated in {folder}: {urls.most_common(3)}"

    def head(self, folder):
        (stored,) = [s for key, s in self.objects.items() if key.startswith(f"{folder}.state/") and "head" in key]
        return json.loads(stored.content)

    def finish_and_check(self):
        self.let_all_arrive()
        for position in (0, 0, 1, 2):
            self.finish_stage(position)
            self.switch_machine()
        self.check_nothing_is_repeated()
        final, total = self.records_in("final"), len(self.crawled)
        distinct = {record["url"] for record in self.crawled}
        assert {record["url"] for record in final} == distinct, "lost"
        if self.copy_bucket:
            assert {record["url"] for record in self.records_in("copy")} == distinct, "a copy is lost"
            assert [key for key in self.theirs if not key.startswith("copy/")] == []
            self.tally["chains with copies"] += 1
        assert all(record["url"] == self.crawled[record["n"]]["url"] for record in final)
        local = list(self.machines.root.rglob("*")) if self.machines else []
        firsts = [json.loads(path.read_bytes()) for path in local if path.name == "head.json"] or [self.head("split")]
        balances = [sum((Counter(head["balance"]) for head in firsts), Counter())]
        balances += [self.head(writes)["balance"] for _, _, writes in CHAIN[1:]]
        assert [(balance["read"], balance["written"]) for balance in balances] == [
            (total + self.bad_lines, total),
            (total, len(distinct)),
            (len(distinct), len(distinct)),
        ], "miscounted"
        assert self.head("final")["committed_state"].get("records", 0) == len(distinct)
        rejected = [stored.content for key, stored in self.objects.items() if "/rejected/" in key]
        rejected += [path.read_bytes() for path in local if path.parent.name == "rejected"]
        assert b"".join(rejected).count(b"\n") == self.bad_lines
        assert [path for path in local if path.parent.name == "crawl"] == []
        leftovers = ("crawl/", "split/", "unique/")
        assert [
            key for key in self.objects if key.startswith(leftovers) or "/staging/" in key or "/carry/" in key
        ] == []
        self.tally["records"] += total


class PriceWatch(World):
    """A day's crawl arrives whole, once the stage has finished the day before."""

    def __init__(self, seed, server, tally):
        super().__init__(seed, server, tally)
        if self.machines:
            shutil.rmtree(self.machines.root)
        self.machines, self.keep = None, self.rng.choice(["first", "last"])
        self.chain = [(type("Tracker", (Tracker,), {"keep": self.keep}), "prices", "changes")]
        self.known, self.expected, self.day = {}, Counter(), 0

    def crawl(self):
        self.let_all_arrive()
        self.finish_stage(0)
        rng, self.day = self.rng, self.day + 1
        # Four ids always come, or the removals of a site that lost most of its ids would wait.
        urls = [*range(4), *(rng.randrange(8) for _ in range(6))]
        records = [{"url": str(url), "price": rng.randrange(2), "day": self.day} for url in rng.sample(urls, 10)]
        for start in (0, 3, 7):
            content = gzip.compress(as_lines(records[start : start + 3 + (start == 3)]))
            self.server.put("ours", f"prices/{self.day:05}-{start}.jl.gz", content)
        today = {record["url"]: record for record in (records if self.keep == "last" else reversed(records))}
        for url in self.known.keys() - today.keys():
            self.expected["gone", url, self.known.pop(url)["day"]] += 1
        for url, record in today.items():
            if url not in self.known or self.known[url]["price"] != record["price"]:
                self.expected["changed" if url in self.known else "new", url, self.day] += 1
                self.known[url] = record

    def changes(self):
        return Counter((record["_change"], record["url"], record["day"]) for record in self.records_in("changes"))

    def check_nothing_is_repeated(self):
        super().check_nothing_is_repeated()
        assert not self.changes() - self.expected, "false or repeated"

    def finish_and_check(self):
        self.let_all_arrive()
        self.finish_stage(0)
        assert self.changes() == self.expected, "lost"
        assert self.head("changes")["rounds"].get("count", 0) == self.day, "miscounted"
        self.tally.update({"days of tracked changes": self.day, "records": 10 * self.day})


@contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def play(seed, server, tally, steps=60, kind=World):
    world = kind(seed, server, tally)
    weights = {
        world.crawl: 5,
        world.run_stage: 12,
        world.wake_old_writer: 1,
        world.deliver_late_request: 1,
        world.wipe_disk: 1,
        world.switch_machine: 3,
        world.move_project: 1,
        world.clean_staging: 2,
    }
    logging.disable()
    try:
        for _ in range(steps):
            world.rng.choices(list(weights), list(weights.values()))[0]()
            world.check_nothing_is_repeated()
        world.finish_and_check()
        tally["chains that commit within inputs"] += world.commits_in_parts
    except BaseException as failure:
        failure.add_note(f"seed {seed}")
        traceback.print_exc()
        raise
    finally:
        while world.sleepers:
            world.wake_old_writer()
        logging.disable(logging.NOTSET)
        shutil.rmtree(world.disk, ignore_errors=True)
        if world.machines:
            shutil.rmtree(world.machines.root)


def play_until(crashes, seeds):
    for number in (signal.SIGINT, signal.SIGTERM):  # Or a stage would take the signal as meant for itself.
        signal.signal(number, lambda *_: os._exit(1))
    os.environ.update(KEYS)
    os.environ.pop("AWS_ENDPOINT_URL_S3", None)
    os.environ.pop("AWS_PROFILE", None)
    for module, name, value in SMALL_LIMITS:
        setattr(module, name, value)
    tally = Counter()
    with BucketServer() as server:
        while tally["crashes"] < crashes:
            play(seeds[tally["chains"]], server, tally, kind=World if tally["chains"] % 4 else PriceWatch)
            tally["chains"] += 1
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=10_000)
    crashes, cores = parser.parse_args().crashes, os.cpu_count()
    with ProcessPoolExecutor(cores) as pool:
        shares = [pool.submit(play_until, crashes / cores, range(core, 2**62, cores)) for core in range(cores)]
        tally = sum((share.result() for share in as_completed(shares)), Counter())
    print("Nothing was lost or repeated.", *(f"{count:>9,} {what}" for what, count in tally.most_common()), sep="\n")


if __name__ == "__main__":
    main()
