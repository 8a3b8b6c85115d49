"""Issuary: issuers and scripts for everything that follows a crawl."""

from shub_workflow import _installation  # noqa: F401
