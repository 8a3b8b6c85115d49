"""Issuary takes the place of shub-workflow, and importing this makes it say so where that shows.

Installing or uninstalling shub-workflow replaces or deletes the top `__init__.py`. So the packages that only Issuary
has import this too.
"""

import os
import sys

_NOT_HERE = {
    *("base", "contrib", "crawl", "deliver", "graph"),
    *(
        f"utils.{name}"
        for name in ("alert_sender", "clone_job", "gcstorage", "hcf", "monitor", "scanjobs", "sesemail", "watchdog")
    ),
}


class _Explainer:
    """It is asked last, so only about modules that were not found."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("shub_workflow.") and name.removeprefix("shub_workflow.") in _NOT_HERE:
            raise ModuleNotFoundError(
                f"There is no {name}: this is Issuary, which has only shub-workflow's scripts and issuers. "
                "Run this program in an environment of its own, with shub-workflow.",
                name=name,
            )


def _has(name: str) -> bool:
    return os.path.isfile(os.path.join(os.path.dirname(__file__), name))


if _has("script.py"):
    raise ImportError(
        "Issuary and shub-workflow are both installed here, and have overwritten each other's files. "
        "Run `pip uninstall issuary shub-workflow`, and then install one of them."
    )
if not _has("__init__.py"):
    raise ImportError(
        "Some of Issuary's files are gone, as happens when shub-workflow is uninstalled from beside it. "
        "Run `pip uninstall issuary`, and then install it again."
    )
sys.meta_path.append(_Explainer)
