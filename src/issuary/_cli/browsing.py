"""From the options of a command that only looks at records, to what reads them."""

import argparse

from issuary._api.places import as_inputs
from issuary._cli.arguments import given_keywords
from issuary._sources.browsing import Browser
from issuary._sources.given_files import Given
from issuary._stages.file_config import read_options
from issuary._stages.settings import Settings
from issuary._storage import Stores


def settings_in(args: argparse.Namespace) -> Settings:
    return Settings(**args.keywords.attributes_for(given_keywords(args)))


def browser_for(args: argparse.Namespace, scratch: str | None = None) -> Browser:
    store, options = Stores(), read_options(settings_in(args), None)._replace(scratch=scratch)
    return Browser(store, Given(as_inputs(store, args.inputs), args.recursive), options, args.limit)
