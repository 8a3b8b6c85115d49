"""Tells a plain script from a stage without running it, since nothing would stop it before its work."""

import re
import sys
from collections import deque
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

_OUR_CLASSES = re.compile(
    r"shub_workflow(\.utils)?(\.|\s+import\b.*)(script|issuer|base|crawl|graph|monitor|watchdog|clone_job)\b"
)
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., ]+))", re.MULTILINE)


def is_plain(script: Path, root: Path) -> bool:
    """Whether neither the script, nor any package that its imports lead to, mentions the modules of our classes."""
    waiting = deque([script])
    known = {*sys.stdlib_module_names, "__main__", "issuary", "shub_workflow"}
    while waiting:
        source = waiting.popleft().read_text("utf-8", errors="replace")
        if _OUR_CLASSES.search(source):
            return False
        for name in set(re.findall(r"(?<![\w.])\w+", " ".join(map("".join, _IMPORT.findall(source))))) - known:
            known.add(name)
            waiting += _sources_of(name, [str(script.parent), str(root)])
    return True


def _sources_of(package: str, own_folders: list[str]) -> list[Path]:
    if not (spec := PathFinder.find_spec(package, own_folders) or find_spec(package)):
        return []
    inside = [path for folder in spec.submodule_search_locations or () for path in Path(folder).rglob("*.py")]
    return [path for path in inside or [Path(spec.origin or "")] if path.suffix == ".py" and path.is_file()]
