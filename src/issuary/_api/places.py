"""What a command is pointed at: a folder, or a pipeline file, which stands for the folders of all its stages."""

import os
from itertools import chain
from typing import TYPE_CHECKING

from issuary._formats.kinds import format_of
from issuary._state.states import State, read_state, states_named_by
from issuary._storage import Stores
from issuary._storage.paths import shown
from issuary.errors import ConfigurationError

if TYPE_CHECKING:
    from issuary._pipeline.plan import Instance


def is_pipeline_file(place: str) -> bool:
    return not os.path.isdir(place) and (place.endswith(".toml") or (os.path.isfile(place) and not format_of(place)))


def stages_at(store: Stores, place: str) -> dict[str, State]:
    """The stages that have run there, by name. Those of a pipeline have their names in it, and come in its order."""
    if not is_pipeline_file(place):
        return {state.name: state for state in states_named_by(store, place)}
    issuers = _issuers_of(store, place)
    states = store.each(lambda issuer: read_state(store, issuer.state), issuers)
    if stages := {issuer.name: state for issuer, state in zip(issuers, states, strict=True) if state}:
        return stages
    raise ConfigurationError(f"No stage of {place} has run yet. Start them with `issuary up`.")


def deliveries_at(store: Stores, place: str, with_copies: bool = True) -> list[str]:
    """The folder itself, or those output folders of a pipeline that none of its stages drains."""
    if not is_pipeline_file(place):
        return [place]
    issuers = _issuers_of(store, place)
    drained = {issuer.reads for issuer in issuers}
    kept = ([folder for folder in issuer.outputs if folder not in drained] for issuer in issuers)
    written = dict.fromkeys(folder for folders in kept for folder in (folders if with_copies else folders[:1]))
    if folders := [shown(folder) for folder in written if store.is_folder(folder)]:
        return folders
    raise ConfigurationError(f"{place} has delivered nothing yet. Start its stages with `issuary up`.")


def as_inputs(store: Stores, places: list[str]) -> list[str]:
    """Among inputs a file may have any name, so only one that ends in `.toml` stands for what it delivers."""
    paths = (deliveries_at(store, place, with_copies=False) if place.endswith(".toml") else [place] for place in places)
    return list(chain.from_iterable(paths))


def _issuers_of(store: Stores, path: str) -> list["Instance"]:
    from issuary._pipeline.status import pipeline_of

    issuers = [instance for instance in pipeline_of(store, [path]).instances if instance.kind != "script"]
    store.check_all({issuer.state for issuer in issuers})
    return issuers
