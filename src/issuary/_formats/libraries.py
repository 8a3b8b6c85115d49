"""Recognising the values of libraries that the caller may have imported, and that we must not."""

import sys


def is_instance(value: object, module: str, class_name: str) -> bool:
    """Whether a value is of a library's class. The library is not imported for that."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))
