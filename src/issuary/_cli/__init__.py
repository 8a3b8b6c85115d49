"""The `issuary` command: parse, call, print."""

from shub_workflow import _installation  # noqa: F401
