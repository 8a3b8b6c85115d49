"""Issuary takes the place of shub-workflow, and says so where that shows."""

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


def check() -> None:
    if os.path.isfile(os.path.join(os.path.dirname(__file__), "script.py")):
        raise ImportError(
            "Issuary and shub-workflow are both installed here, and have overwritten each other's files. "
            "Run `pip uninstall issuary shub-workflow`, and then install one of them."
        )
    if _Explainer not in sys.meta_path:
        sys.meta_path.append(_Explainer)
