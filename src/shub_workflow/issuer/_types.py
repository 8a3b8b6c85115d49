from typing import Any, NewType, NotRequired, TypedDict, TypeVar

ItemId = NewType("ItemId", str)
Source = NewType("Source", str)
InputSource = NewType("InputSource", str)
Slot = NewType("Slot", str)


class IssuerItem(TypedDict):
    """The fields that an issuer knows. Subclass it to add yours."""

    id: ItemId
    source: Source
    input_source: InputSource
    search_keywords: NotRequired[set[str]]


ITEMTYPE = TypeVar("ITEMTYPE", bound=IssuerItem)
PROCESS_INPUT_ARGS_TYPE = TypeVar("PROCESS_INPUT_ARGS_TYPE", bound=tuple[Any, ...])
