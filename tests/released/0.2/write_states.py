"""Wrote the folders beside it. It runs only in a checkout of release 0.2, in an empty working directory."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

from cloud_support import make_project, serving
from support import Declared, issuary, killed_after, put, run


def products(numbers, **fields):
    return [{"url": str(number), "price": 10 + number, **fields} for number in numbers]


def changes(name, records, *options):
    issuary("changes", put(f"crawl/{name}.jl", records), "--to", "out", "--id", "url", *options)


def withheld():
    changes("1", products(range(100)), "--manifest")
    changes("2", products(range(70)), "--manifest")


def missed_once():
    changes("1", products(range(30)), "--gone-after", "2")
    changes("2", products(range(29)), "--gone-after", "2")


def held():
    changes("1", products(range(30)), "--hold")
    changes("2", products(range(29), price=None), "--hold")


def open_round():
    changes("1", products(range(30)), "--keep", "last")
    changes("2", products(range(10), price=1), "--keep", "last", "--partial")


def empty_crawl():
    changes("1", products(range(30)))
    changes("2", [])


def overwritten():
    for price in (1, 2):
        put("crawl/a.jl", products(range(10), price=price))
        put("crawl/b.jl", products(range(10, 15)))
        issuary("changes", "crawl", "--to", "out", "--id", "url", check=True)


def fractional_ids():
    crawl = put("crawl/1.jl", [{"url": 7.0, "price": 1}, {"url": 8, "price": 1}, {"url": "9.0", "price": 1}])
    issuary("changes", crawl, "--to", "out", "--id", "url", check=True)
    issuary("dedupe", crawl, "--to", "unique", "--id", "url", check=True)


def copies():
    put("in/1.jl", products(range(5)))
    settings = {"track_changes": True, "copy_to": ("acme", "globex"), "write_manifest": True, "snapshot_folder": "now"}
    run(Declared, **settings)
    put("in/2.jl", products(range(1, 6)))
    killed_after("committed", Declared, **settings)


def slots():
    """Tuesday's batches wait for the second instance of the tracker."""
    for day, slots in (products(range(40)), "01"), (products(range(1, 41)), "0"):
        put("crawl/a.jl", day)
        run(Declared, input_folder="crawl", output_folder="in", dedupe=False, parallel_outputs=2)
        for slot in slots:
            run(Declared, "--input-slot", slot, track_changes=True)


def redo():
    crawl = put("crawl/1.jl", products(range(3)))
    issuary("dedupe", crawl, "--to", "out", "--id", "url", "--manifest", "--copy-to", "copy", check=True)
    issuary("redo", "out", "--round", "1", "--yes", check=True)


def cloud():
    with serving(make_project("project")) as cloud:
        project = cloud.client().get_project(1)
        cloud.project = project
        cloud.finished_job(products(range(2)), "catalogue", add_tag=["weekly"], job_args={"site": "shop"})
        slot = project.frontiers.get("shop").get("pages0")
        slot.q.add([{"fp": "read"}])
        slot.flush()
        slot.q.delete([batch["id"] for batch in slot.q.iter()])
        slot.q.add([{"fp": "later", "p": 5}, {"fp": "crème", "qdata": {"depth": 2}}])
        project.frontiers.close()
        project.collections.get_store("prices").set([{"_key": "a", "price": 1.5}, {"_key": "é", "tags": ["x"]}])
    with contextlib.closing(sqlite3.connect("project/.issuary/cloud.sqlite")) as database:
        database.execute("VACUUM INTO '../cloud.sqlite'")
    shutil.rmtree("project")


WRITERS = withheld, missed_once, held, open_round, empty_crawl, overwritten, fractional_ids, copies, slots, redo, cloud
for write in WRITERS:
    os.mkdir(write.__name__)
    with contextlib.chdir(write.__name__):
        write()
Path("cloud").rmdir()
