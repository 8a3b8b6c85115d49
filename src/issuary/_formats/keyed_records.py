"""Records that are the values of an object, as in `{"A": {...}, "B": {...}}`. JMESPath itself drops their keys."""

from typing import Any

import jmespath
from jmespath.functions import Functions, signature

from issuary._formats.records import Record, describe_type
from issuary._formats.wrappers import KEY_FIELD
from issuary.errors import RecordError


class _Functions(Functions):
    """JMESPath's functions, and `with_keys`."""

    @signature({"types": []})
    def _func_with_keys(self, values: Any) -> list[Record] | None:
        if values is None:
            return None
        if values == []:  # PHP writes an empty object so.
            return []
        if not isinstance(values, dict):
            raise RecordError(f"with_keys needs an object, and got {describe_type(values)}")
        return [_record_of(key, value) for key, value in values.items()]


def _record_of(key: str, value: Any) -> Record:
    fields = value if isinstance(value, dict) else {"value": value}
    if fields.get(KEY_FIELD, key) != key:
        raise RecordError(f"with_keys would overwrite a field {KEY_FIELD}. Select the values with * instead")
    return {KEY_FIELD: key} | fields


EXPLODE_OPTIONS = jmespath.Options(custom_functions=_Functions())
