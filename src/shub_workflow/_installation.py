"""Issuary takes the place of shub-workflow, and importing this makes it say so where that shows.

Installing or uninstalling shub-workflow replaces or deletes the top `__init__.py`. So the packages that only Issuary
has import this too.
"""

import os
import sys

_NOT_HERE = {
    "deliver": "shub-workflow deprecates it. Use IssuerScriptWithSCJobInput, as Issuary's docs/moving.md shows.",
    "utils.scanjobs": "To search jobs' stats and logs, subclass shub_workflow.utils.monitor.BaseMonitor. "
    "For its plots, run scanjobs in an environment of its own, with shub-workflow.",
}
"""The modules of shub-workflow that are not built, each with the way forward."""


class _Explainer:
    """An import hook that explains the modules of `_NOT_HERE`. It comes last, so it sees only failed imports."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("shub_workflow.") and (advice := _NOT_HERE.get(name.removeprefix("shub_workflow."))):
            # `from package import module` would replace the text of a ModuleNotFoundError that has this name.
            raise ModuleNotFoundError(f"There is no {name}: this is Issuary, which does not have it. {advice}")


def _has(name: str) -> bool:
    return os.path.isfile(os.path.join(os.path.dirname(__file__), name))


if _has("script.py"):
    raise ImportError(
        "Issuary and shub-workflow are both installed here, and have overwritten each other's files. "
        "Run `pip uninstall issuary shub-workflow`, and then install one of them. "
        "If another package requires shub-workflow, install Issuary's stand-in for it: see docs/installing.md."
    )
if not _has("__init__.py"):
    raise ImportError(
        "Some of Issuary's files are gone, as happens when shub-workflow is uninstalled from beside it. "
        "Run `pip uninstall issuary`, and then install it again."
    )
sys.meta_path.append(_Explainer)
