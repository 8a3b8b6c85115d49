"""A tool for the slots of a frontier. As a program: `python -m shub_workflow.utils.hcf`."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from issuary.errors import ConfigurationError, MissingExtraError
from shub_workflow.script import BaseScript
from shub_workflow.utils import get_kumo_loglevel
from shub_workflow.utils._frontier import Frontier

logger = logging.getLogger("shub_workflow.script")

_NO_BACKEND = "FrontierTool.{} is an object of hcf-backend, which is not installed. Add it to the project."


class FrontierTool(BaseScript):
    """List, count, print, fill, move or delete the slots of a frontier."""

    frontier_name: str | None = None
    """The default of `--frontier`."""
    add_seeds_flush_size = 1000
    move_read_size = 1000

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        add = self.argparser.add_argument
        add("slot", nargs="?", help="the slot; with no command, its first seeds are printed")
        add("--frontier", default=self.frontier_name, required=not self.frontier_name, help="the frontier's name")
        add("--list", action="store_true", help="print the frontier's slots")
        add("--count", action="store_true", help="print how many requests wait in the slot")
        add("--add-seed", "-a", action="append", default=[], metavar="SEED", help="queue a seed; may be repeated")
        add("--delete-batch", action="append", default=[], metavar="ID", help="delete a batch; may be repeated")
        add("--delete-slot", action="store_true", help="delete the slot's requests and fingerprints")
        add("--move", metavar="TARGET_SLOT", help="move the slot's requests to another slot")
        add("--max-seeds", type=int, default=100, help="how many seeds to print (default: 100)")

    def run(self) -> None:
        """Carry out the command that the options name. If they name several, the first in `--help` wins."""
        try:
            self._run_command()
        except ConfigurationError as error:
            self.argparser.error(str(error))

    def _run_command(self) -> None:
        args = self.args
        if args.list:
            for slot in self.list_slots():
                print(slot)
        elif not args.slot:
            raise ConfigurationError("Name a slot. --list prints them.")
        elif args.count:
            print(self.count_slot(args.slot))
        elif args.add_seed:
            logger.info("Sent %s seeds to %s.", self.add_seeds(args.slot, args.add_seed), args.slot)
        elif args.delete_batch:
            self.delete_batches(args.slot, args.delete_batch)
        elif args.delete_slot:
            self.delete_slot(args.slot)
        elif args.move is not None:
            logger.info("Moved %s requests to %s.", self.move_slot(args.slot, args.move), args.move)
        else:
            print(f"Dumping seeds on slot {args.slot!r}")
            for batch_id, seed, qdata in self.dump_slot(args.slot, args.max_seeds):
                print(batch_id, seed, *([qdata] if qdata else []))

    @cached_property
    def _frontier(self) -> Frontier:
        return Frontier(self.get_project(), self.args.frontier)

    def list_slots(self) -> list[str]:
        """The names of the frontier's slots."""
        return self._frontier.slots()

    def count_slot(self, slot: str) -> int:
        """How many requests wait in the slot."""
        return self._frontier.count(slot)

    def add_seeds(self, slot: str, seeds: Iterable[str], qdata: Mapping[str, Any] | None = None) -> int:
        """Queue each seed as a fingerprint, and return how many were sent. The slot drops those that it knows."""
        requests = ({"fp": seed, "qdata": qdata or {}} for seed in seeds)
        sent = 0
        while some := list(islice(requests, self.add_seeds_flush_size)):
            self._frontier.add(slot, some)
            sent += len(some)
        return sent

    def delete_batches(self, slot: str, batch_ids: Iterable[str]) -> None:
        """Take the batches off the queue. The slot still knows their fingerprints."""
        self._frontier.delete_batches(slot, list(batch_ids))

    def delete_slot(self, slot: str) -> None:
        """Delete the slot's queue and fingerprints."""
        self._frontier.delete_slot(slot)

    def move_slot(self, source_slot: str, target_slot: str) -> int:
        """Move every request, and return how many were read. A batch is deleted only once the target has it."""
        if source_slot == target_slot:
            raise ConfigurationError(f"The slot {source_slot} cannot be moved onto itself. Name another target.")
        read = 0
        while batches := self._frontier.read(source_slot, self.move_read_size):
            requests = [{"fp": fp, "qdata": qdata} for batch in batches for fp, qdata in batch["requests"]]
            self._frontier.add(target_slot, requests)
            self.delete_batches(source_slot, [batch["id"] for batch in batches])
            read += len(requests)
        return read

    def dump_slot(self, slot: str, max_seeds: int) -> Iterator[tuple[str, str, Any]]:
        """The batch id, the seed and the `qdata` of the slot's first requests, which stay queued."""
        batches = self._frontier.read(slot, max_seeds) if max_seeds > 0 else []
        yield from [(batch["id"], fp, qdata) for batch in batches for fp, qdata in batch["requests"]][:max_seeds]

    @cached_property
    def hcf_manager(self) -> Any:
        """hcf-backend's `HCFManager` of the frontier, for a subclass's own commands."""
        try:
            from hcf_backend.manager import HCFManager
        except ImportError as error:
            raise MissingExtraError(_NO_BACKEND.format("hcf_manager")) from error
        return HCFManager(self.args.frontier, project_id=self.project_id, auth=self._frontier.auth)

    @cached_property
    def hcfpal(self) -> Any:
        """hcf-backend's `HCFPal`, pointed at this script's cloud: on its own it names Scrapy Cloud's host."""
        try:
            from hcf_backend.utils.hcfpal import HCFPal
        except ImportError as error:
            raise MissingExtraError(_NO_BACKEND.format("hcfpal")) from error
        pal = HCFPal(self.project_id)
        pal.HCF_API_URLS = {
            name: self._frontier.project_url + url.partition("{pid}")[2] for name, url in pal.HCF_API_URLS.items()
        }
        return pal


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s", level=get_kumo_loglevel())
    FrontierTool().run()
