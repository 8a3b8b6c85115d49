"""The options that every issuer takes. Each is left out if the script has its own argument of that name."""

from typing import Any

from issuary._settings import settings_of
from issuary._settings.run_options import IssuerOptions, RoundOptions, RunOptions
from issuary._stages.settings import Options
from issuary.errors import ConfigurationError
from shub_workflow.issuer._script import Script

_RUN_SETTINGS = {name: one for group in (RunOptions, RoundOptions, IssuerOptions) for name, one in settings_of(group)}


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
        for setting in _RUN_SETTINGS.values():
            self.add(*setting.argument(setting.option))

    def add(self, option: str, argument: dict[str, Any], attribute: str | None = None) -> None:
        if self._script.argparser.add_unless_taken(option, **argument):
            self._attributes[option.lstrip("-").replace("-", "_")] = attribute

    def __getitem__(self, name: str) -> Any:
        """The option's value. None if the script has its own argument of that name."""
        return getattr(self._script.args, name) if name in self._attributes else None

    def of_run(self) -> Options:
        return Options(**{name: value for name in _RUN_SETTINGS if (value := self[name]) is not None})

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
