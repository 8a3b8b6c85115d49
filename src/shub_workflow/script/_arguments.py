import abc
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from shub_workflow.script._inspection import inspector
from shub_workflow.script._parser import ArgumentParser
from shub_workflow.script._protocols import ArgumentParserScriptProtocol
from shub_workflow.script._types import CommandLineProgram


class ArgumentParserScript(ArgumentParserScriptProtocol):
    """A script that only parses a command line into `self.args`. Pass `argv` in place of `sys.argv[1:]`."""

    PROGRAMS: dict[str, CommandLineProgram] = {}
    """Stored command lines, by the alias that `-g` takes."""

    argparser: ArgumentParser
    _given_argv: Sequence[str] | None = None

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._given_argv = argv
        inspector().before_construction(self)
        self.args = self.parse_args()
        inspector().after_construction(self)

    @property
    def description(self) -> str:
        """What `--help` says that the script does."""
        return type(self).__doc__ or ""

    def add_argparser_options(self) -> None:
        """Add your arguments to `self.argparser`, after calling the base method. Called once, by the constructor."""
        self.argparser.add_argument("--program", "-g", metavar="ALIAS", help="run a stored command line")
        self.argparser.add_argument(
            "--program-variables", "-v", metavar="NAME:VALUE,...", help="fill in the stored command line's variables"
        )

    def parse_args(self) -> Namespace:
        """Build the parser and parse the command line. Called once, by the constructor."""
        self.argparser = ArgumentParser(description=self.description)
        self.add_argparser_options()
        self._add_yielding_options()
        self.argparser.set_programs(self.PROGRAMS)
        return self.argparser.parse_with_programs(sys.argv[1:] if self._given_argv is None else self._given_argv)

    def _add_yielding_options(self) -> None:
        """Add those of our options that are left out if the script has an argument of the same name."""

    @abc.abstractmethod
    def run(self) -> Any:
        """Do the script's work."""
