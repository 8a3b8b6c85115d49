"""A script's arguments as the one string `cmd_args`.

How Scrapy Cloud splits that is not documented. shub-workflow sends it words that are joined for Windows, and also
words that are quoted for a shell. So we send what both rules read alike, and the local cloud takes both.
"""

import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+")
_BACKSLASHES_OR_QUOTE = re.compile(r'(\\+)("|\Z)?|"')
_ESCAPED_OR_DOUBLE_QUOTED = re.compile(r'\\.|"(?:\\.|[^"\\])*"?', re.DOTALL)
_OPENING_SINGLE_QUOTE = re.compile(r"(^|[\s=])'")
_WINDOWS_PIECE = re.compile(r'\\+"?|"|[ \t]+|[^ \t"\\]+')


def join_command_line(words: Iterable[str]) -> str:
    """Join the words so that both `shlex.split` and the rules of Windows give them back."""
    return " ".join(
        word if _PLAIN_WORD.fullmatch(word) else f'"{_BACKSLASHES_OR_QUOTE.sub(_escape, word)}"' for word in words
    )


def _escape(match: re.Match[str]) -> str:
    backslashes = match[1] or ""
    quote = match[2] if backslashes else '"'
    if quote is not None:
        return 2 * backslashes + ('\\"' if quote else "")
    # Only before a quote do both rules read two backslashes as one, so a run of them is followed by an empty pair.
    return backslashes if len(backslashes) == 1 else 2 * backslashes + '""'


def split_command_line(line: str) -> list[str]:
    """Split as a shell does if single quotes enclose a word or a value, and otherwise by the rules of Windows."""
    if _OPENING_SINGLE_QUOTE.search(_ESCAPED_OR_DOUBLE_QUOTED.sub("_", line)):
        with suppress(ValueError):
            return shlex.split(line)
    words: list[str] = []
    in_word = quoted = False
    for piece in _WINDOWS_PIECE.finditer(line):
        text = piece[0]
        if text[0] in " \t" and not quoted:
            in_word = False
            continue
        if text.endswith('"'):
            pairs, is_escaped = divmod(len(text) - 1, 2)
            text = "\\" * pairs
            if is_escaped:
                text += '"'
            else:
                quoted = not quoted
        words.append((words.pop() if in_word else "") + text)
        in_word = True
    return words
