"""The options that every issuer takes. Each gives way to a script's own argument of the same name."""

from argparse import ArgumentTypeError
from typing import TYPE_CHECKING, Any

from shub_workflow.errors import ConfigurationError

if TYPE_CHECKING:
    from shub_workflow.issuer._settings import AnyIssuer


class StageOptions:
    def __init__(self, script: "AnyIssuer") -> None:
        self._script = script
        self._attributes: dict[str, str | None] = {}
        """Those that are ours, each with the attribute that it replaces."""

    def add_common(self) -> None:
        self.add("--input-slot", "input_slot", metavar="SLOT", help="read only this slot's inputs")
        self.add("--output-folder", "output_folder", metavar="FOLDER", help="where the batch files go")
        self.add("--restart", action="store_true", help="finish what is committed, then forget the remembered ids")
        self.add("--until-idle", action="store_true", help="repeat the cycle until one finds no input, then close")
        self.add("--retry-rejects", action="store_true", help="first feed the rejected records through again")
        purpose = "print what all, or the first N, records would become, and change nothing"
        self.add("--dry-run", nargs="?", type=_record_count, const=True, metavar="N", help=purpose)

    def add_for_files(self) -> None:
        self.add("--input-folder", "input_folder", metavar="FOLDER", help="the folder to drain")
        self.add("--encoding", "input_encoding", metavar="NAME", help="of the input files (default: UTF-8)")
        self.add("--delimiter", "input_delimiter", metavar="CHARACTER", help="between the cells of CSV")
        self.add("--header-row", "input_header_row", type=int, metavar="N", help="which row names the columns")
        self.add("--no-quoting", "input_quoting", action="store_const", const=False, help="quotes in tables are text")
        self.add(
            "--replay", action="store_true", help="read a batch in a bucket even if it was read in the last 7 days"
        )

    def add(self, option: str, attribute: str | None = None, **kwargs: Any) -> None:
        if self._script.argparser.add_unless_taken(option, **kwargs):
            self._attributes[option.lstrip("-").replace("-", "_")] = attribute

    def __getitem__(self, name: str) -> Any:
        """None unless the option is ours."""
        return getattr(self._script.args, name) if name in self._attributes else None

    def apply(self) -> None:
        script = self._script
        if self["until_idle"]:
            script.args.loop_mode = script.args.loop_mode or 1
        for name, attribute in self._attributes.items():
            if attribute and self[name] is not None:
                try:
                    setattr(script, attribute, self[name])
                except AttributeError:
                    raise ConfigurationError(
                        f"{type(script).__name__} computes {attribute} itself, so no option can set it. Leave it out."
                    ) from None


def _record_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is no number of records. Give one, or put this option last")
    return int(text)
