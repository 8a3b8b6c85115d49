"""Types of arguments that several commands share."""

import argparse
from collections.abc import Callable, Container
from typing import Any

from issuary._settings.functions import Keywords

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


def add_keywords(parser: argparse.ArgumentParser, keywords: Keywords, also_required: Container[str] = ()) -> None:
    """Add an option for each keyword of a function."""
    for group in keywords.groups:
        section = parser.add_argument_group((group.__doc__ or "").lower())
        for _, setting in keywords.of_group(group):
            option, argument = setting.argument(setting.option)
            is_required = setting.keyword in keywords.required or setting.keyword in also_required
            argument |= {"const": True} if setting.turns_off else {}
            section.add_argument(*filter(None, [setting.short_option, option]), required=is_required, **argument)
    parser.set_defaults(keywords=keywords)


def given_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options that were given, as the keywords of the command's function."""
    values = {keyword: getattr(args, keyword) for keyword in args.keywords.declared()}
    return {
        name: value for name, value in values.items() if value is not None and (value is not False or name == "hold")
    }
