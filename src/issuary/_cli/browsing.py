"""From the options of a command that only looks at records, to what reads them."""

import argparse
from typing import Any

from issuary._cli.places import as_inputs
from issuary._cli.writing import given_attributes
from issuary._sources.browsing import Browser
from issuary._sources.given_files import Given
from issuary._storage import Stores
from shub_workflow.issuer._file_config import read_options


def settings_in(args: argparse.Namespace) -> Any:
    """An object that has the given options as the attributes that a script would have."""
    return argparse.Namespace(**given_attributes(args))


def browser_for(args: argparse.Namespace, scratch: str | None = None) -> Browser:
    store, options = Stores(), read_options(settings_in(args), None)._replace(scratch=scratch)
    return Browser(store, Given(as_inputs(store, args.inputs), args.recursive), options, args.limit)
