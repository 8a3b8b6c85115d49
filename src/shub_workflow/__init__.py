"""The classes of shub-workflow, built on Issuary."""

from shub_workflow import _installation  # noqa: F401
