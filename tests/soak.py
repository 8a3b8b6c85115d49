"""The example's price monitor through 90 days: `make soak`.

Its stages run all the time under one `issuary up`, and their clock is moved on a day at a time. Each day's crawl is
given to the local cloud as finished jobs. Stages are killed in the first third of the days, and in the rest the same
processes go on, so that a leak has time to show.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil
from cloud_support import make_project, serving
from example_support import SOURCES, changes_between, products_in, shop_on, take_delivery
from support import ISSUARY, issuary, wait_for

from issuary._state.head import Head
from issuary._state.states import states_in
from issuary._storage import Stores

STAGE = """
import logging, os, time
from scripts.{module} import {name}
from issuary import _clock

class Soaked({name}):
    loop_mode = 0.1
    {more}

    def workflow_loop(self):
        _clock.offset = float(os.readlink("clock"))
        return super().workflow_loop()

logging.basicConfig(level=logging.INFO)
_clock.offset = float(os.readlink("clock"))
Soaked().run()
"""
# An issuer remembers the ids that it writes. One that never closes needs a window, or they pile up.
WINDOW = """LOAD_DELIVERED_IDS_DAYS = 7

    def __init__(self):
        super().__init__()
        self.load_last_outputs(())
"""
STAGES = {"consumer": 'args = ["class:ShopSpider"]', "tracker": "slots = 2", "delivery": ""}
FAULTS = {
    "a third of the products": lambda products: products[::3],
    "no prices": lambda products: [product | {"price": None} for product in products],
    "no items": lambda products: [],
}
ALLOWED_GROWTH = {
    "memory, MB": 1.05,
    "descriptors": 1.05,
    "threads": 1.05,
    "state, kB": 1.25,
    "state, files": 1.25,
    "cloud and journal, kB": 1.25,
    "log of a day, bytes": 1.25,
}


class Monitor:
    """The running pipeline, and what it has been given."""

    def __init__(self, cloud, up):
        self.cloud, self.up = cloud, up
        self.items = self.days = self.logged = 0

    def crawl(self, listings):
        """As under a manager, all jobs have begun before one ends."""
        jobs = {listing: self.cloud.job(listing, "running") for listing in listings}
        for listing, products in listings.items():
            self.cloud.finish(jobs[listing], [{"sku": "AD", "price": None}, *products])
            self.items += len(products)
        self.days += 1

    def kill_a_stage(self, rng):
        with suppress(psutil.Error, IndexError):
            rng.choice(psutil.Process(self.up.pid).children()).kill()
            return True
        return False

    def wait_until(self, condition):
        def holds():
            time.sleep(0.03)
            assert self.up.poll() is None, Path("up.log").read_text()[-3000:]
            return condition()

        wait_for(holds, condition.__name__)

    def trackers_have_read_all(self):
        (consumer,), trackers = heads("work/crawled") or [Head()], heads("work/changes")
        rounds = consumer.rounds
        is_marked = consumer.balance.read == self.items + 3 * self.days and not (rounds.is_open or rounds.unsent_mark)
        marks_read = [list(head.rounds.marks_read.values()) for head in trackers]
        return is_marked and marks_read == [[rounds.marks_made]] * 2

    def all_is_delivered(self):
        trackers = heads("work/changes")
        if any(head.rounds.open or head.rounds.waiting() or head.outbox for head in trackers):
            return False
        written, delivery = sum(head.balance.written for head in trackers), heads("delivery")
        is_passed_on = all(head.balance.queued == head.rounds.gathered for head in trackers)
        return is_passed_on and [(head.balance.written, bool(head.outbox)) for head in delivery] == [(written, False)]

    def figures(self):
        processes = [up := psutil.Process(self.up.pid), *up.children(), psutil.Process(self.cloud.process.pid)]
        state, before = sizes_in("work", "delivery.state"), self.logged
        self.logged = Path("up.log").stat().st_size
        return {
            "memory, MB": sum(process.memory_info().rss for process in processes) / 1e6,
            "descriptors": sum(process.num_fds() for process in processes),
            "threads": sum(process.num_threads() for process in processes),
            "state, kB": sum(state) / 1e3,
            "state, files": len(state),
            "cloud and journal, kB": sum(sizes_in(".issuary")) / 1e3,
            "log of a day, bytes": self.logged - before,
        }


def heads(output):
    return [state.head for state in states_in(Stores(), [os.path.abspath(f"{output}.state")])]


def sizes_in(*folders):
    return [entry.size for folder in folders for path, _, _ in os.walk(folder) for entry in files_in(path)]


def files_in(folder):
    return Stores().list_folder(folder).files


def set_clock(offset):
    """A link is replaced in one step, so no stage reads half of it."""
    os.symlink(str(offset), "clock.new")
    os.replace("clock.new", "clock")


@contextmanager
def running_monitor():
    make_project(".")
    for module in STAGES:
        more = WINDOW if module == "delivery" else ""
        Path(f"soaked_{module}.py").write_text(STAGE.format(module=module, name=module.title(), more=more))
    entries = [f'[[stage]]\nscript = "soaked_{module}.py"\n{more}\n' for module, more in STAGES.items()]
    Path("pipeline.toml").write_text("".join(entries))
    with (
        serving(Path.cwd()) as cloud,
        Path("up.log").open("w") as log,
        subprocess.Popen([ISSUARY, "up"], stdout=log, stderr=log) as up,
    ):
        cloud.project = cloud.client().get_project(1)
        try:
            yield Monitor(cloud, up)
        finally:
            up.terminate()


def play(days, products, seed=0):
    """In the working directory. Return what happened, and the figures of each day after the kills."""
    rng, tally, known, absences, figures = random.Random(seed), Counter(), {}, {}, []
    set_clock(0)
    with running_monitor() as monitor:
        for day in range(1, days + 1):
            # Each fault and each source has its turn. The last day is a good one.
            is_broken, is_under_fire = day % 4 == 2 and day < days, day <= max(2, days // 3)
            fault, broken = list(FAULTS)[day // 4 % 3], ("shop", "outlet")[day // 4 % 2] if is_broken else None
            set_clock(day * 86_400)
            listings = {listing: list(products_in(listing, products, day)) for listing in SOURCES}
            monitor.crawl(
                {name: FAULTS[fault](own) if SOURCES[name] == broken else own for name, own in listings.items()}
            )
            for condition in (monitor.trackers_have_read_all, monitor.all_is_delivered):
                if is_under_fire and day > 1:
                    time.sleep(rng.uniform(0, 0.2))
                    tally["kills"] += monitor.kill_a_stage(rng)
                monitor.wait_until(condition)

            shop = {key: price for key, price in shop_on(day, products).items() if key[0] != broken}
            shop |= {key: price for key, price in known.items() if key[0] == broken}
            delivered = take_delivery()
            # After a broken day, twice the usual ids are missing, and they may have to wait.
            waiting = set(changes_between(known, shop)) - set(delivered)
            absences = {change: absences.get(change, 0) + 1 for change in waiting if change[2] == "gone"}
            assert sorted([*delivered, *absences]) == changes_between(known, shop), f"day {day} differs from the model"
            assert max(absences.values(), default=0) < 3, f"day {day}: a removal is overdue"
            in_doubt = {report.source for head in heads("work/changes") for report in head.rounds.in_doubt()}
            assert in_doubt == ({broken} if broken else set()), f"day {day}: {in_doubt}"
            known = shop | {(source, sku): price for source, sku, _, price, _ in absences}
            tally.update(change for _, _, change, _, _ in delivered)
            tally[f"crawls with {fault}"] += is_broken
            if day % 3 == 0:
                issuary("prune", "--older-than", "0s").check_returncode()
            if not is_under_fire:
                figures.append(monitor.figures())
    return +tally, figures


def levels(figures):
    """Each figure's median in the second and in the last quarter of the days. The first is for warming up."""
    quarter = len(figures) // 4
    spans = figures[quarter : 2 * quarter], figures[-quarter:]
    return {name: [median(day[name] for day in span) for span in spans] for name in figures[0]}


def still_growing(figures):
    return [name for name, (early, late) in levels(figures).items() if late > early * ALLOWED_GROWTH[name]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--products", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    args, began = parser.parse_args(), time.monotonic()
    if args.days < 6:
        parser.error("--days must be at least 6, or there is nothing to compare.")
    os.environ.pop("ISSUARY_ALERT_URLS", None)  # Nobody is to hear of these broken crawls.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        tally, figures = play(args.days, args.products, args.seed)
    print(f"{args.days} days matched the model, in {time.monotonic() - began:.0f} s.")
    print(*(f"{count:>9,} {name}" for name, count in tally.items()), sep="\n")
    print(f"\n{'':24}{'earlier':>9}{'at last':>9}")
    print(*(f"{name:24}{early:9,.0f}{late:9,.0f}" for name, (early, late) in levels(figures).items()), sep="\n")
    if growing := still_growing(figures):
        raise SystemExit(f"These have not levelled off: {'; '.join(growing)}.")


if __name__ == "__main__":
    main()
