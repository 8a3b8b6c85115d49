"""A chain of three stages in a bucket, under seeded faults. As a program, it makes the long run.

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
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from bucket_server import BucketServer, error
from bucket_support import KEYS
from support import as_lines

from shub_workflow._engine import id_index, id_tiers, queues
from shub_workflow._storage import bucket
from shub_workflow.errors import IssuaryError
from shub_workflow.issuer import IssuerScriptWithFileSystemInput

SMALL_LIMITS = [
    (bucket, "RETRIES", 1),
    (bucket, "FIRST_PAUSE", timedelta(milliseconds=1)),
    (id_index, "TABLE_CAPACITY", 16),
    (id_tiers, "MOST_IDS_MERGED_AT_ONCE", 24),
    (queues, "MEMBER_BYTES", 200),
]
FAULTS = ("fails", "fails after", "times out", "killed", "killed after", "killed after a copy", "frozen", "full disk")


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


class Run:
    """One start of a stage, and the fault that awaits its nth request."""

    def __init__(self, fault=None, nth=0, times=1):
        self.fault, self.nth, self.times = fault, nth, times
        self.requests = 0
        self.is_dead = self.has_struck = False
        self.has_paused, self.may_go_on = threading.Event(), threading.Event()


class World:
    def __init__(self, seed, server, tally):
        self.rng, self.server, self.tally = random.Random(seed), server, tally
        self.scheme = self.rng.choice(["s3", "gs"])
        self.objects = server.buckets["ours"] = {}
        self.disk = tempfile.mkdtemp(prefix="issuary-chaos-")
        self.runs, self.sleepers, self.late = {}, [], []
        self.crawled, self.bad_lines, self.delivered = [], 0, {}
        self.lock = threading.Lock()
        server.intercept = self.intercept

    def intercept(self, request):
        with self.lock:
            run = self.runs[request.client]
            run.requests += run.fault != "killed after a copy" or bool(request.copy_source)
            strikes = run.nth <= run.requests < run.nth + run.times and run.fault not in (None, "full disk")
            was_dead, run.has_struck = run.is_dead, run.has_struck or strikes
            run.is_dead = was_dead or (strikes and run.fault.startswith("killed"))
        if run.fault == "frozen" and run.has_struck:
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
        kind, reads, writes = CHAIN[position]
        self.runs[name := str(len(self.runs))] = run
        os.environ["AWS_ENDPOINT_URL"] = os.environ["STORAGE_EMULATOR_HOST"] = f"{self.server.url}/as/{name}"
        attributes |= {
            "input_folder": f"{self.scheme}://ours/{reads}",
            "output_folder": f"{self.scheme}://ours/{writes}",
            "processed_folder": f"{self.scheme}://ours/processed" if position == 0 else None,
            "persist_items_queue_dir": self.disk,
        }
        type(kind.__name__, (kind,), attributes)([]).run()

    # The steps

    def crawl(self):
        number = len(self.crawled)
        records = [
            {"url": str(self.rng.randrange(number + 8)), "n": number + n, "source": self.rng.choice("ab")}
            for n in range(self.rng.randint(1, 7))
        ]
        bad = [b"bad\n"] * (self.rng.random() < 0.2)
        self.crawled, self.bad_lines = self.crawled + records, self.bad_lines + len(bad)
        self.server.put("ours", f"crawl/{number:05}.jl.gz", gzip.compress(as_lines(records + bad)))

    def run_stage(self):
        rng, fault = self.rng, self.rng.choice(FAULTS)
        position = rng.randrange(3)
        nth = rng.randint(1, 3) if fault == "killed after a copy" else rng.randint(1, rng.choice([20, 45, 90]))
        run = Run(fault, nth, rng.choice([1, 4]))
        attributes = {"max_inputs_per_loop": rng.choice([-1, -1, 2]), "separate_output_by_source": rng.random() < 0.8}

        def attempt():
            try:
                self.start(position, run, **attributes)
            except IssuaryError:
                self.tally.update(["crashes", fault])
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
        if fault == "killed after a copy" and run.has_struck and position < 2:
            self.start(position + 1, Run())
            self.tally["readers took a copy whose writer had crashed"] += 1

    def wake_old_writer(self):
        if self.sleepers:
            run, thread = self.sleepers.pop(self.rng.randrange(len(self.sleepers)))
            run.may_go_on.set()
            thread.join()

    def deliver_late_request(self):
        if self.late:
            self.server.perform(self.late.pop(self.rng.randrange(len(self.late))))

    def wipe_disk(self):
        shutil.rmtree(self.disk, ignore_errors=True)
        self.tally["wiped disks"] += 1

    # The checks

    def records_in(self, folder):
        """As a customer reads them: a file that comes again under its name replaces itself."""
        contents = [stored.content for key, stored in list(self.objects.items()) if key.startswith(f"{folder}/")]
        return [json.loads(line) for content in contents for line in gzip.decompress(content).splitlines()]

    def check_nothing_is_repeated(self):
        if unexpected := vars(self).get("unexpected"):
            raise unexpected
        urls = Counter(record["url"] for record in self.records_in("final"))
        assert max(urls.values(), default=1) == 1, f"repeated: {urls.most_common(3)}"

    def head(self, folder):
        (stored,) = [s for key, s in self.objects.items() if key.startswith(f"{folder}.state/") and "head" in key]
        return json.loads(stored.content)

    def finish_and_check(self):
        while self.sleepers or self.late:
            self.wake_old_writer()
            self.deliver_late_request()
        for position in range(3):
            self.start(position, Run())
        self.check_nothing_is_repeated()
        final, total = self.records_in("final"), len(self.crawled)
        distinct = {record["url"] for record in self.crawled}
        assert {record["url"] for record in final} == distinct, "lost"
        assert all(record["url"] == self.crawled[record["n"]]["url"] for record in final)
        balances = [self.head(writes)["balance"] for _, _, writes in CHAIN]
        assert [(balance["read"], balance["written"]) for balance in balances] == [
            (total + self.bad_lines, total),
            (total, len(distinct)),
            (len(distinct), len(distinct)),
        ], "miscounted"
        assert self.head("final")["committed_state"].get("records", 0) == len(distinct)
        assert sum(s.content.count(b"\n") for key, s in self.objects.items() if "/rejected/" in key) == self.bad_lines
        leftovers = ("crawl/", "split/", "unique/")
        assert [
            key for key in self.objects if key.startswith(leftovers) or "/staging/" in key or "/carry/" in key
        ] == []
        self.tally["records"] += total


@contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def play(seed, server, tally, steps=60):
    world = World(seed, server, tally)
    weights = {
        world.crawl: 5,
        world.run_stage: 12,
        world.wake_old_writer: 1,
        world.deliver_late_request: 1,
        world.wipe_disk: 1,
    }
    logging.disable()
    try:
        for _ in range(steps):
            world.rng.choices(list(weights), list(weights.values()))[0]()
            world.check_nothing_is_repeated()
        world.finish_and_check()
    except BaseException as failure:
        failure.add_note(f"seed {seed}")
        traceback.print_exc()
        raise
    finally:
        while world.sleepers:
            world.wake_old_writer()
        logging.disable(logging.NOTSET)
        shutil.rmtree(world.disk, ignore_errors=True)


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
            play(seeds[tally["chains"]], server, tally)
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
