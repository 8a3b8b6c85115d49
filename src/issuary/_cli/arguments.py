"""Types of arguments that several commands share."""

import argparse
from collections.abc import Callable, Container, Iterable

from issuary._settings import settings_of

AddParser = Callable[..., argparse.ArgumentParser]

PLACE_OF_STAGES = "an output folder, a state folder, or a pipeline file"


def number_up_to(most: int, least: int = 1, remedy: str = "") -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}{remedy}")
        return int(text)

    return parse


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a file of records, a folder, a quoted pattern, or - for a pipe"
    )
    parser.add_argument("-r", "--recursive", action="store_true", help="read subfolders too")


def add_record_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--limit", type=number_up_to(10**15), metavar="N", help="read only the first N records")


def add_settings(
    parser: argparse.ArgumentParser, groups: Iterable[type], required: Container[str] = (), without: Container[str] = ()
) -> list[str]:
    """Add the options of these groups of settings, and return the attributes that they set."""
    attributes = []
    for group in groups:
        section = parser.add_argument_group((group.__doc__ or "").lower())
        for attribute, setting in settings_of(group):
            if setting.option and attribute not in without:
                option, argument = setting.argument(setting.option)
                section.add_argument(option, dest=attribute, required=attribute in required, **argument)
                attributes.append(attribute)
    return attributes
