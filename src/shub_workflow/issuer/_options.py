"""The options that every issuer takes. Each is left out if the script has its own argument of that name."""

from typing import Any

from issuary._settings import settings_of
from issuary._settings.run_options import ISSUER_OPTIONS, ROUND_OPTIONS, RUN_OPTIONS
from issuary.errors import ConfigurationError
from shub_workflow.issuer._script import Script


class StageOptions:
    """Adds the options to a script's parser, and gives their values."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._attributes: dict[str, str | None] = {}
        """The options that we added, each with the script's attribute that it overrides, if any."""

    def add_all(self) -> None:
        for attribute, setting in dict(settings_of(type(self._script))).items():
            if setting.issuer_option:
                self.add(*setting.argument(setting.issuer_option), attribute)
        for option, argument in (RUN_OPTIONS | ROUND_OPTIONS | ISSUER_OPTIONS).items():
            self.add(option, argument)

    def add(self, option: str, argument: dict[str, Any], attribute: str | None = None) -> None:
        if self._script.argparser.add_unless_taken(option, **argument):
            self._attributes[option.lstrip("-").replace("-", "_")] = attribute

    def __getitem__(self, name: str) -> Any:
        """The option's value. None if the script has its own argument of that name."""
        return getattr(self._script.args, name) if name in self._attributes else None

    def apply(self) -> None:
        script = self._script
        if self["until_idle"] or self["end_mark"]:
            script.args.loop_mode = script.args.loop_mode or 1
        for name, attribute in self._attributes.items():
            if attribute and self[name] is not None:
                try:
                    setattr(script, attribute, self[name])
                except AttributeError:
                    raise ConfigurationError(
                        f"{type(script).__name__} computes {attribute} itself, so no option can set it. Leave it out."
                    ) from None
