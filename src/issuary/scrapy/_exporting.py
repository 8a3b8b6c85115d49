"""An item as a line of JSON, with the fields and the serializers that a feed would use.

Scrapy's own exporter would not do. It writes a set in an order that differs from run to run, and a time in a form that
differs between its releases. Either would be delivered as a change.
"""

import reprlib
from collections.abc import Mapping
from typing import Any

from itemadapter import ItemAdapter
from scrapy.settings import BaseSettings

from issuary._formats.items import ItemEncoder
from issuary._formats.unreadable import Unreadable, unreadable_in

_PLAIN = {str, int, float, bool, type(None)}


class Exporter:
    """Makes the lines of one crawl."""

    def __init__(self, settings: BaseSettings) -> None:
        fields = settings.getdictorlist("FEED_EXPORT_FIELDS")
        self.titles: dict[str, str] = dict(fields) if isinstance(fields, Mapping) else {name: name for name in fields}
        """The fields to export, each with its name in the record. If there are none, all are exported."""
        self._encoder = ItemEncoder()

    def line_of(self, item: Any) -> bytes:
        """The item's line. If it has no JSON form, this is a stand-in that is rejected when it is read."""
        try:
            line = self._encoder.line(_record_of(item, self.titles))
        except Exception as error:
            reason = f"cannot be exported: {type(error).__name__}: {error}"
        else:
            if not (unreadable := unreadable_in(line)):
                return line
            reason = unreadable.reason
        return Unreadable(reason, self._text_of(item)).as_line()

    def _text_of(self, item: Any) -> str:
        """Show an item as JSON that breaks off. Its id can be found in that, and no retry can take it for a record."""
        if not ItemAdapter.is_item(item):
            return reprlib.repr(item)
        fields = []
        for name in ItemAdapter(item):
            try:
                line = self._encoder.line(_record_of(item, {name: self.titles.get(name, name)}))
            except Exception:
                continue
            if not unreadable_in(line):
                fields.append(line.decode(errors="replace").strip()[1:-1])
        return "{" + ",".join([*fields, "..."])


def _record_of(item: Any, titles: Mapping[str, str]) -> dict[str, Any]:
    if type(item) is dict and not titles:
        return {name: _serialized(value) for name, value in item.items()}
    adapter, record = ItemAdapter(item), {}
    for name in titles or adapter:
        if name in adapter:
            serializer = adapter.get_field_meta(name).get("serializer", _serialized)
            record[titles.get(name, name)] = serializer(adapter[name])
    return record


def _serialized(value: Any) -> Any:
    """Apply the serializers of any items inside a value."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, list | tuple):
        return list(map(_serialized, value))
    return _record_of(value, {}) if ItemAdapter.is_item(value) else value
