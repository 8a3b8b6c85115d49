import json
import subprocess
import sys

import pytest
from support import put, script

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
