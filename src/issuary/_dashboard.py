"""Which cloud this process talks to, and where a person can look at its jobs."""

import os
from urllib.parse import urljoin, urlsplit


def is_local_cloud() -> bool:
    return urlsplit(os.environ.get("SHUB_STORAGE", "")).hostname == "127.0.0.1"


def job_link(key: str) -> str:
    """The job's address on the local cloud's page, or else on Scrapy Cloud's dashboard."""
    if is_local_cloud():
        return urljoin(os.environ["SHUB_STORAGE"], f"/#/job/{key}")
    return f"https://app.zyte.com/p/{key}"
