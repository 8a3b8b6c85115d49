"""Types of arguments that several commands share."""

import argparse
from collections.abc import Callable

AddParser = Callable[..., argparse.ArgumentParser]

FOLDER_OF_STAGES = "an output folder, or a state folder"


def number_up_to(most: int, least: int = 1, remedy: str = "") -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}{remedy}")
        return int(text)

    return parse
