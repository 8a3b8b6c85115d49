"""How many cores this process can use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Return the number of cores. In a container, that is no more than its CPU quota pays for."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([cores, *_cpu_quotas()])


def _cpu_quotas() -> Iterator[int]:
    """Yield the CPU quotas of our control group and of each above it, in version 2 and in version 1."""
    groups = ["/"]
    with suppress(OSError):
        groups += [line.split(":", 2)[2] for line in OWN_CGROUPS.read_text().splitlines()]
    for group in {folder for name in groups for folder in (PurePosixPath(name), *PurePosixPath(name).parents)}:
        way = str(group).lstrip("/")
        for files in ([f"{way}/cpu.max"], [f"cpu/{way}/cpu.cfs_quota_us", f"cpu/{way}/cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((CGROUPS / name.lstrip("/")).read_text() for name in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
