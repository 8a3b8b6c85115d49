"""Where a JSON record was cut short by a kill, and a later run began to append its own.

An object that is nested in the cut record must never pass for a record, so each rule here needs a sign that no nested
object shows. What no rule finds stays part of the cut record, and is rejected and kept with it.
"""

import json
import re
from contextlib import suppress

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"(\s*+:)?|[\[\]{}]', re.DOTALL)
_OBJECT = re.compile(r'\{\s*+"[^\s",:\]}][^"\n]*+"\s*+:')
_INDENTED_KEY = re.compile(r'\{[ \t\r]*\n([ \t]*)"')
_BLANKS = " \t\r\n"
_LOOKED_BACK = 200

_value_at = json.JSONDecoder(parse_int=str).raw_decode


def indentation(text: str, start: int) -> int | None:
    """The indent of the first key of the object at `start`, or None if that tells nothing about nesting."""
    if key := _INDENTED_KEY.match(text, start):
        return len(key[1]) or None
    _, newline, lead = text[max(0, start - _LOOKED_BACK) : start].rpartition("\n")
    return len(lead) if newline and not lead.strip(_BLANKS) else None


def find_cut(text: str, stop: int, usual_indentation: int | None, seems_whole: bool) -> int:
    """The offset at which a later run or record breaks into the record that the text starts with, or else 0.

    The text has one character for each byte. A record that `seems_whole` has matching brackets but a misplaced quote,
    and may just hold JSON that was never escaped. A run must then start with the same key as it does.
    """
    usual_indentation = indentation(text, 0) or usual_indentation
    brackets: list[str] = []
    keys: set[str] = set()
    depth_of_record = 1
    for token in _TOKEN.finditer(text, 0, stop):
        start, kind = token.start(), token[0][0]
        if kind == '"':
            # The quote that seems to close a cut string opens the first key of the next record.
            start = _last_before(text, text.rindex('"', start, token.end()))
        if start and (candidate := _OBJECT.match(text, start)):
            bracket = _last_before(text, start)
            opens_run = text[bracket] == "["
            is_misplaced = opens_run and (kind == '"' or _is_misplaced(text, bracket, brackets))
            if is_misplaced and (not seems_whole or text.startswith(candidate[0])):
                return bracket
            found = indentation(text, start)
            if usual_indentation is None and found == 0 and text.startswith(candidate[0]):
                return bracket if opens_run else start
            if usual_indentation is None:
                # A nested object would have to repeat all the keys so far, down to that under which it stands.
                own_keys = _keys_at(text, start) if opens_run else set()
                if own_keys and keys <= own_keys:
                    return bracket
                if opens_run and text.startswith(candidate[0]) and not own_keys:
                    depth_of_record = len(brackets) + 1  # It may be the first record of a run, and cut short too.
            elif found is not None and found <= usual_indentation:
                return bracket if opens_run else start
        if kind in "[{":
            brackets.append(kind)
        elif kind in "]}":
            del brackets[-1:]
        elif token[1] and len(brackets) == depth_of_record:
            with suppress(ValueError):
                keys.add(_value_at(text, token.start())[0])
    return 0


def _last_before(text: str, position: int) -> int:
    """The position of the last character before this one that is not blank."""
    start = max(0, position - _LOOKED_BACK)
    return max(0, start + len(text[start:position].rstrip(_BLANKS)) - 1)


def _is_misplaced(text: str, bracket: int, brackets: list[str]) -> bool:
    """Whether no value can stand where this list does. It is the last of the open brackets."""
    return text[_last_before(text, bracket)] not in ("[," if brackets[-2:-1] == ["["] else ":")


def _keys_at(text: str, start: int) -> set[str]:
    """The keys of the object at `start`, or none if the object is not whole."""
    with suppress(ValueError, RecursionError):
        return set(_value_at(text, start)[0])
    return set()
