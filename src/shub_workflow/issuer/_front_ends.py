"""Which front end a script allows."""

from enum import Enum, auto
from typing import TYPE_CHECKING

from shub_workflow.issuer._overrides import RECORD_HOOKS, ROUTING_HOOKS, overridden

if TYPE_CHECKING:
    from shub_workflow.issuer._driver import Driver


class FrontEnd(Enum):
    DECLARED = auto()
    HOOKS = auto()
    HOOKS_IN_WORKERS = auto()


def front_end_of(driver: "Driver", replaces_source: bool = False) -> FrontEnd:
    script = driver.script
    if driver.seen.is_replaced or overridden(script, *ROUTING_HOOKS):
        return FrontEnd.HOOKS
    has_hooks = script.explode_input_items or overridden(script, *RECORD_HOOKS)
    # A source that replaces the record's own must be there before it can be part of the id.
    if not has_hooks and not (replaces_source and "source" in script._id_fields.keys):
        return FrontEnd.DECLARED
    return FrontEnd.HOOKS_IN_WORKERS if (script.parallel_workers or 1) > 1 else FrontEnd.HOOKS


def allows_bundles(driver: "Driver") -> bool:
    """Only where nothing is to happen between one input and the next, and a record may be read twice."""
    has_pauses = driver.script.max_inputs_per_loop > 0 or not driver.script.commit_interval_secs or driver.dry_run
    # An input that explodes into nothing is warned of by name.
    return not (has_pauses or driver.script.explode_input_items) and front_end_of(driver) is not FrontEnd.HOOKS
