"""Job input from the local cloud, beside file input and, if it is given, the incumbent."""

import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import measure
import reference
import requests
from contenders import HERE, ISSUARY
from scrapinghub import ScrapinghubClient

SMALL_JOBS = 2500


@contextmanager
def local_cloud(project: Path):
    """Serve a copy of the example project, and point this process and its children at it."""
    shutil.rmtree(project, ignore_errors=True)
    shutil.copytree(HERE.parent / "example", project, ignore=shutil.ignore_patterns(".issuary", "work", "delivery"))
    with subprocess.Popen([ISSUARY, "serve"], cwd=project, stdout=subprocess.PIPE) as server, patch.dict(os.environ):
        try:
            server.stdout.readline()
            os.environ.update(json.loads(subprocess.check_output([ISSUARY, "env", "--json"], cwd=project)))
            os.environ.update(PYTHONPATH=str(project), SCRAPY_SETTINGS_MODULE="shop.settings")
            yield
        finally:
            server.terminate()
    shutil.rmtree(project)


def add_finished_jobs(spider: str, contents) -> None:
    jobs = ScrapinghubClient(use_msgpack=False).get_project(os.environ["PROJECT_ID"]).jobs
    for lines in contents:
        job = jobs.run(spider, meta={"state": "finished"})
        url = f"{os.environ['SHUB_STORAGE']}items/{job.key}"
        requests.post(url, lines, auth=(os.environ["SH_APIKEY"], "")).raise_for_status()


def compare(work: Path, corpus: Path, facts: dict, file_stage: list, rounds: int, incumbent: str | None) -> None:
    def timed(command: list, records: int) -> float:
        folder = measure.fresh_folder(work, corpus)
        seconds = measure.seconds(command, folder)
        if reference.line_count(folder / "out") != records:
            raise SystemExit(f"{command} wrote the wrong number of records in {folder}")
        return seconds

    def row(what: str, seconds: list[float], remark: str = "") -> None:
        print(f"| {what} | {statistics.median(seconds):.2f} | {remark} |", flush=True)

    print("\n| Work | Seconds | Compared |\n|---|--:|---|")
    job_stage = [HERE / "job_stage.py", "spider:catalogue"]
    with local_cloud(work / "project"):
        add_finished_jobs("catalogue", (gzip.decompress(path.read_bytes()) for path in sorted(corpus.iterdir())))
        pairs = [[timed(c, facts["unique"]) for c in (file_stage, [sys.executable, *job_stage])] for _ in range(rounds)]
        files, jobs = zip(*pairs, strict=True)
        row(f"{facts['records']:,} products from files, `id_field`", files)
        row("The same from jobs, `id_field`", jobs, f"{measure.ratio(files, jobs):.0%} of the speed from files")
        if incumbent:
            theirs = [timed([incumbent, *job_stage], facts["unique"])]
            row("The same from jobs, shub-workflow", theirs, f"Issuary is {measure.ratio(theirs, jobs):.0f}x as fast")

        add_finished_jobs("offers", (json.dumps({"url": str(number)}) for number in range(SMALL_JOBS)))
        seconds = timed([sys.executable, HERE / "job_stage.py", "spider:offers"], SMALL_JOBS)
        sent = (work / "run" / "requests.log").read_text().count(" HTTP/1.1")
        row(f"{SMALL_JOBS:,} jobs of one item", [seconds], f"{sent / SMALL_JOBS:.2f} requests a job")
