"""Writes `_api/keywords.py` from the declarations in `_settings/`. Run it after changing an option."""

import subprocess
import sys
from pathlib import Path
from textwrap import fill
from typing import get_args

from issuary._api.signatures import help_of
from issuary._settings.functions import CHANGES, DEDUPE, READ, SNAPSHOT

PATH = Path(__file__).resolve().parent.parent / "src" / "issuary" / "_api" / "keywords.py"
OPENING = '''"""The keywords of the functions, for type checkers and editors.

`tests/keyword_types.py` writes this file from the declarations in `_settings/`. Change those, and run it.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any, Protocol, Required, TypedDict


class ArrowStream(Protocol):
    """A DataFrame of pandas or Polars, a relation of DuckDB, or a table of pyarrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Inputs = str | PathLike[str] | Iterable[Any] | ArrowStream
'''


def type_of(groups, attribute, setting):
    annotation = next(group.__annotations__[attribute] for group in groups if attribute in group.__annotations__)
    declared = get_args(annotation)[0]
    text = setting.kind.keyword_type or (declared.__name__ if type(declared) is type else str(declared))
    for module in ("collections.abc.", "typing.", "os."):
        text = text.replace(module, "")
    return text.removesuffix(" | None")


def fields_of(keywords):
    for keyword, (attribute, setting) in keywords.declared().items():
        kind = type_of(keywords.groups, attribute, setting)
        annotation = f"Required[{kind}]" if keyword in keywords.required else f"{kind} | None"
        yield f"    {keyword}: {annotation}\n" + fill(
            f'"""{help_of(setting)}"""', 120, initial_indent="    ", subsequent_indent="    "
        )


def text():
    """The fields that several functions have stand once, in the classes that they share."""
    fields = {one.function: list(fields_of(one)) for one in (DEDUPE, CHANGES, READ, SNAPSHOT)}
    classes = [
        ("_OutputKeywords", "TypedDict", "that every function has", ("dedupe", "changes", "read", "snapshot")),
        ("SnapshotKeywords", "_OutputKeywords", "of `snapshot`", ("snapshot",)),
        ("_InputKeywords", "_OutputKeywords", "of the functions that read inputs", ("dedupe", "changes", "read")),
        ("ReadKeywords", "_InputKeywords", "of `read`", ("read",)),
        ("_IdKeywords", "_InputKeywords", "of the functions that tell records apart", ("dedupe", "changes")),
        ("DedupeKeywords", "_IdKeywords", "of `dedupe`", ("dedupe",)),
        ("ChangesKeywords", "_IdKeywords", "of `changes`", ("changes",)),
    ]
    inherited, parts = {"TypedDict": []}, [OPENING]
    for name, base, whose, functions in classes:
        inherited[name] = [field for field in fields[functions[0]] if all(field in fields[one] for one in functions)]
        own = [field for field in inherited[name] if field not in inherited[base]]
        parts.append("\n".join([f"class {name}({base}, total=False):", f'    """The keywords {whose}."""\n', *own]))
    ruff = [sys.executable, "-m", "ruff", "format", "--stdin-filename", PATH]
    return subprocess.run(ruff, input="\n\n".join(parts), capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    PATH.write_text(text())
