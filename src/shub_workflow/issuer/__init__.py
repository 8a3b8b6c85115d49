"""Issuers: stages that read inputs, drop repeats, and write batch files, exactly once."""

from issuary._engine.blocks.ids import hash_mod
from issuary._state.rounds import RoundReport
from shub_workflow.issuer._base import IssuerScript
from shub_workflow.issuer._files import IssuerScriptWithFileSystemInput
from shub_workflow.issuer._jobs import IssuerScriptWithSCJobInput
from shub_workflow.issuer._types import (
    ITEMTYPE,
    PROCESS_INPUT_ARGS_TYPE,
    InputSource,
    IssuerItem,
    ItemId,
    Slot,
    Source,
)

__all__ = [
    "ITEMTYPE",
    "PROCESS_INPUT_ARGS_TYPE",
    "InputSource",
    "IssuerItem",
    "IssuerScript",
    "IssuerScriptWithFileSystemInput",
    "IssuerScriptWithSCJobInput",
    "ItemId",
    "RoundReport",
    "Slot",
    "Source",
    "hash_mod",
]
