"""Follows a page of the manual as a reader would."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt
from support import ROOT

PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}

# The other targets run these very tests, or take many minutes, so make only works out what it would do.
PRELUDE = """
set -eo pipefail
make() { case $1 in demo | pipeline) command make "$@" ;; *) command make --dry-run "$@" ;; esac; }
"""


def blocks(text):
    """The language and the content of each block of code, however it is marked."""
    return [(token.info, token.content) for token in MarkdownIt().parse(text) if token.type in ("fence", "code_block")]


def spans(text, *kinds):
    return [span for token in MarkdownIt().parse(text) for span in token.children or () if span.type in kinds]


def follow(text):
    """Run every block, in the working directory, and return what they print.

    A block that starts with its file's name is saved, for a later command. A `text` block is what the block before it
    prints, where `...` stands for anything.
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    runners = {"sh": lambda code: ["bash", "-c", PRELUDE + code], "python": lambda code: [sys.executable, "-c", code]}
    printed, unused = [], []
    for language, code in blocks(text):
        if language == "text":
            assert doctest.OutputChecker().check_output(code, printed[-1], doctest.ELLIPSIS), printed[-1]
        elif named := re.match(r"# (\S+\.(py|toml))\n", code):
            Path(named[1]).write_text(code)
            unused.append(named[1])
        else:
            assert language in runners, f"nothing runs this block:\n{code}"
            printed.append(subprocess.check_output(runners[language](code), env=environment, text=True))
            unused = [name for name in unused if name not in code]
    assert not unused, f"no command uses {unused}"
    return "".join(printed)


def undocumented(names, texts):
    """Those that no piece of code in the texts has as a whole word."""
    code = " ".join(span.content for text in texts for span in spans(text, "code_inline"))
    return sorted(set(names) - set(re.findall(r"[\w-]+", code)))


def broken_links(name):
    def is_there(target):
        file, _, anchor = target.partition("#")
        path = (ROOT / name).parent / file if file else ROOT / name
        if not anchor or not path.exists():
            return path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    targets = [span.attrs.get("href") or span.attrs["src"] for span in spans(PAGES[name], "link_open", "image")]
    return [target for target in targets if "://" not in target and not is_there(target)]
