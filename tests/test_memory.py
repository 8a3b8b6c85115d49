import json
import os
import subprocess
import sys
import weakref
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deflate import gzip_compress
from support import InWorkers, put, run, script, urls, written

STAGE = """
    import re, support

    issuer = support.run(getattr(support, sys.argv[1]), default_filesize=int(sys.argv[2]), output_format=sys.argv[3])
    with open("/proc/self/status") as status:
        print(issuer.processed_count, re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])
"""


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def records_and_kilobytes(front_end="Declared", batch_size="10000", output_format="jl.gz"):
    return map(int, subprocess.check_output([*script(STAGE), front_end, batch_size, output_format]).split())


@cache
def members_of_a_large_input():
    body = json.dumps("some words " * 900).encode()
    return [
        bytes(gzip_compress(b"".join(b'{"url": %d, "body": %b}\n' % (n, body) for n in range(start, start + 1000)), 1))
        for start in range(0, 60_000, 1000)
    ]


@on_linux
@pytest.mark.parametrize(("front_end", "most_kilobytes"), [("Declared", 300_000), ("Hooks", 450_000)])
@pytest.mark.parametrize("batch_size", ["1000000000", "50"])
def test_memory_does_not_follow_the_size_of_an_input_or_a_batch(front_end, most_kilobytes, batch_size):
    """One input of 600 MB goes into one batch, or into many.

    With hooks, buffers that grow leave holes in the heap, so the peak varies between 250 and 380 MB from run to run.
    """
    put("in/a.jl", members_of_a_large_input())
    records, kilobytes = records_and_kilobytes(front_end, batch_size)
    assert records == 60_000
    assert kilobytes < most_kilobytes


@on_linux
@pytest.mark.parametrize("as_categories", [False, True])
def test_nor_the_size_of_values_that_parquet_stores_once(as_categories):
    pages = pa.DictionaryArray.from_arrays([n % 2 for n in range(4000)], ["a" * 100_000, "b" * 100_000])
    os.mkdir("in")
    pq.write_table(
        pa.table({"url": [n % 9 for n in range(4000)], "page": pages}), "in/a.parquet", store_schema=as_categories
    )
    records, kilobytes = records_and_kilobytes()
    assert records == 4000
    assert kilobytes < 300_000


@on_linux
def test_nor_the_number_of_nested_keys_that_go_to_parquet():
    put("in/a.jl", [{"url": n, "stock": {f"s{n % 41}": {f"c{n % 31}": {f"z{n % 19}": 1}}}} for n in range(10_000)])
    records, kilobytes = records_and_kilobytes(output_format="parquet")
    assert records == 10_000
    assert kilobytes < 300_000


def test_what_a_hook_leaves_in_cycles_is_collected_in_a_worker_too():
    """A parsed page is few objects to Python's collector, but can hold megabytes."""
    alive = weakref.WeakSet()

    class Page:
        def __init__(self):
            self.root = self

    def adapt(self, item):
        alive.add(Page())
        return item | {"alive": len(alive)}

    put("in/a.jl", urls(*range(10_000)))
    run(InWorkers, adapt_input_item=adapt)
    assert max(written(field="alive")) < 2500
