"""Ids that are spelt in several ways: URLs, and text."""

import re
import unicodedata
from fnmatch import translate
from functools import lru_cache
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

TRACKING_PARAMETERS = (
    *("utm_*", "gclid", "gclsrc", "gbraid", "wbraid", "dclid", "gad_source", "gad_campaignid", "srsltid", "_ga", "_gl"),
    *("fbclid", "igshid", "msclkid", "twclid", "ttclid", "li_fat_id", "yclid", "mc_cid", "mc_eid", "mkt_tok"),
    *("_hsenc", "_hsmi", "pk_campaign", "pk_kwd", "mtm_*"),
)

_PLAIN = r"[A-Za-z0-9_~\-/.,;:@!$&()*+=]"
# What the URL standard would leave as it is: a lower-case name with no port, and no escape or dot segment.
_BASE = rf"https?://(?:[a-z0-9]+[.-])*[a-z]+(?:\.[a-z]+)?(?=/)(?![^?\n]*/\.){_PLAIN}*+"
_is_canonical = re.compile(_BASE).fullmatch
# A fragment such as `/product/1`, `!product-1` or `product/1` names a page of an application, not a place in a page.
_ROUTE = r"!|[^/=?]*+/"
_is_route = re.compile(_ROUTE).match
_split_plain = re.compile(rf"({_BASE})(?:\?({_PLAIN}*+))?(?:#(?!{_ROUTE}).*)?").fullmatch
_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")
_UNRESERVED = re.compile(r"[A-Za-z0-9_.~-]")


class Cleaning(NamedTuple):
    """How the parts of an id are made alike."""

    kind: str
    """`url` or `text`."""
    more_parameters: tuple[str, ...] = ()

    def of_many(self, texts: list[str]) -> list[str]:
        if self.kind == "text":
            return list(map(_text_hash, texts))
        urls = _canonical_urls(self.more_parameters)
        return [text if _is_canonical(text) else urls.of(text) for text in texts]

    def of(self, text: str) -> str:
        return self.of_many([text])[0]


def as_stored(cleaning: Cleaning | None) -> list[str]:
    return [cleaning.kind, *cleaning.more_parameters] if cleaning else []


def from_stored(stored: list[str]) -> Cleaning | None:
    return Cleaning(stored[0], tuple(stored[1:])) if stored else None


def _text_hash(text: str) -> str:
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", text).casefold())
    return xxh3_128_hexdigest(" ".join(folded.split()).encode(errors="surrogatepass"))


class _CanonicalUrls:
    """Text that is no http or https URL stays as it is."""

    def __init__(self, more_parameters: tuple[str, ...]) -> None:
        from ada_url import normalize_url

        self._normalized = normalize_url
        is_tracking = re.compile("|".join(map(translate, TRACKING_PARAMETERS + more_parameters)), re.IGNORECASE).match
        self._is_kept = lru_cache(4096)(lambda name: not is_tracking(name))

    def of(self, text: str) -> str:
        if match := _split_plain(text):
            return self._with_query(*match.groups(""))
        try:
            url = self._normalized(text) if text.lstrip()[:6].lower() in ("http:/", "https:") else ""
        except ValueError:
            url = ""
        if not url:
            return text
        address, _, fragment = url.partition("#")
        address, route = self._cleaned(address), self._cleaned(fragment) if _is_route(fragment) else ""
        return f"{address}#{route}" if route.strip("!/") else address

    def _cleaned(self, address: str) -> str:
        base, _, query = _ESCAPE.sub(_one_spelling, address).partition("?")
        return self._with_query(base, query.replace("%20", "+"))

    def _with_query(self, base: str, query: str) -> str:
        pairs = []
        for pair in filter(None, query.split("&")):
            if self._is_kept(pair.partition("=")[0]):
                pairs.append(pair)
            elif ";" in pair:  # Some sites separate parameters so, and the others must outlast a tracking one.
                others = [other for other in pair.split(";") if "=" in other and self._is_kept(other.partition("=")[0])]
                pairs += [";".join(others)] if others else []
        return f"{base}?{'&'.join(sorted(pairs))}" if pairs else base


_canonical_urls = lru_cache(4)(_CanonicalUrls)


def _one_spelling(escape: re.Match[str]) -> str:
    """An escaped delimiter, such as %2F, is not the delimiter."""
    character = chr(int(escape[0][1:], 16))
    return character if _UNRESERVED.match(character) else escape[0].upper()
