import json
import subprocess
import sys
import weakref

import pytest
from support import InWorkers, put, run, script, urls, written

from shub_workflow._formats.compression import compress

STAGE = """
    import re, support

    issuer = support.run(getattr(support, sys.argv[1]), default_filesize=int(sys.argv[2]))
    with open("/proc/self/status") as status:
        print(issuer.processed_count, re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("front_end", ["Declared", "Hooks"])
@pytest.mark.parametrize("batch_size", ["1000000000", "50"])
def test_memory_does_not_follow_the_size_of_an_input_or_a_batch(front_end, batch_size):
    """One input of 600 MB goes into one batch, or into many."""
    body = json.dumps("some words " * 900).encode()
    members = [
        bytes(compress(b"".join(b'{"url": %d, "body": %b}\n' % (n, body) for n in range(start, start + 1000))))
        for start in range(0, 60_000, 1000)
    ]
    put("in/a.jl", members)
    records, kilobytes = map(int, subprocess.check_output([*script(STAGE), front_end, batch_size]).split())
    assert records == 60_000
    assert kilobytes < 250_000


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
