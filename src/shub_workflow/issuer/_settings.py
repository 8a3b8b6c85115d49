"""From a script's attributes to the engine's settings, with an error for each that cannot work."""

import csv
import os
from typing import TYPE_CHECKING, Any

from shub_workflow._engine.batch import Output
from shub_workflow._engine.block import Routing
from shub_workflow._engine.layout import Layout, folder_label, state_beside
from shub_workflow._engine.names import safe_part
from shub_workflow._engine.stage import StageSettings
from shub_workflow._engine.workers import usable_cores
from shub_workflow._formats.kinds import GZIPPED_LINES, Format, format_of
from shub_workflow._formats.options import ReadOptions
from shub_workflow._formats.shape import Shape
from shub_workflow._formats.writing import output_format_named
from shub_workflow._storage.paths import bucket_of, canonical
from shub_workflow.errors import ConfigurationError
from shub_workflow.issuer._overrides import overridden

if TYPE_CHECKING:
    from shub_workflow.issuer._base import IssuerScript
    from shub_workflow.issuer._driver import Driver

    AnyIssuer = IssuerScript[Any, Any]

MAX_SLOTS = 100_000
MAX_WORKERS = 256


def required_folder(script: "AnyIssuer", attribute: str) -> str:
    if not (folder := getattr(script, attribute, None)):
        option = "--" + attribute.replace("_", "-")
        raise ConfigurationError(f"{type(script).__name__} has no {attribute}. Set that attribute, or pass {option}.")
    path: str = os.fspath(folder)
    if os.path.isfile(path):
        raise ConfigurationError(f"The {attribute.replace('_', ' ')} {path} is a file. Name a folder.")
    return path


def history_days(script: "AnyIssuer") -> float | None:
    days = getattr(script, "LOAD_DELIVERED_IDS_DAYS", None)
    if days is not None and not (isinstance(days, int | float) and days >= 0):
        raise ConfigurationError(f"LOAD_DELIVERED_IDS_DAYS is {days!r}. Give a number of days.")
    return days


def layout_of(driver: "Driver") -> Layout:
    script, kind, store = driver.script, driver.input_kind, driver.store
    name, output, drained = kind.default_stage_name(), required_folder(script, "output_folder"), kind.drained_folder()
    root = script.state_folder and canonical(os.fspath(script.state_folder))
    if not root and drained and bucket_of(output) not in ("", bucket_of(drained)):
        root = state_beside(store, drained)  # The output's bucket may be a customer's.
    if root:
        # Stages with other outputs may share that folder.
        name += f".to-{folder_label(output, relative_to=root)}"
    root = root or state_beside(store, output)
    scratch_root = script.persist_items_queue_dir and os.fspath(script.persist_items_queue_dir)
    return Layout(store, os.path.join(root, safe_part(script.stage_name or name)), output, scratch_root)


def stage_settings(driver: "Driver") -> StageSettings:
    script = driver.script
    _check_count(script, "parallel_outputs", MAX_SLOTS)
    _check_count(script, "default_filesize")
    if script.parallel_workers is not None:
        _check_count(script, "parallel_workers", MAX_WORKERS)
    if script.max_batch_bytes is not None:
        _check_count(script, "max_batch_bytes")
    if not (
        script.max_batch_age_secs is None
        or (isinstance(script.max_batch_age_secs, int | float) and script.max_batch_age_secs >= 0)
    ):
        raise ConfigurationError(f"max_batch_age_secs is {script.max_batch_age_secs!r}. Give a number of seconds.")
    shape = Shape(field_names(script, "output_fields"), field_names(script, "drop_fields"))
    output = Output(output_formats_of(script), shape, script.write_manifest is True)
    read_options(script, None)
    layout = layout_of(driver)
    return StageSettings(
        layout,
        output=output,
        stamps=driver.input_kind.stamps,
        keeps_rejected_content=not may_be_a_customers(driver, layout),
        id_fields=None if overridden(script, "build_item_id") else script._id_fields.names,
        days=history_days(script),
        restart=bool(driver.options["restart"]),
        cores=min(usable_cores(), script.parallel_workers or MAX_WORKERS),
    )


def may_be_a_customers(driver: "Driver", layout: Layout) -> bool:
    """Whether the state lies in the output's bucket only because the input has no side to put it at."""
    bucket = bucket_of(layout.output)
    is_there = bool(bucket) and bucket_of(layout.folder) == bucket and not driver.script.state_folder
    return is_there and driver.input_kind.outlasts_reading(bucket)


def field_names(script: "AnyIssuer", attribute: str) -> tuple[str, ...]:
    value = getattr(script, attribute) or ()
    names = (value,) if isinstance(value, str) else tuple(value)
    if not all(isinstance(name, str) and name for name in names):
        raise ConfigurationError(f"{attribute} is {value!r}. Give a name, or a tuple of names.")
    return names


def output_formats_of(script: "AnyIssuer") -> tuple[Format, ...]:
    named = format_of(script.output_name or "") or GZIPPED_LINES
    return tuple(dict.fromkeys(map(output_format_named, field_names(script, "output_format") or [named.extension])))


def output_format_of(script: "AnyIssuer") -> Format:
    """That which names the batch."""
    return output_formats_of(script)[0]


def read_options(script: "AnyIssuer", scratch: str | None) -> ReadOptions:
    encoding, delimiter, row = (
        getattr(script, f"input_{name}", None) for name in ("encoding", "delimiter", "header_row")
    )
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise ConfigurationError(f"{encoding!r} is no encoding. Give one such as cp1252 or utf-16.") from None
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigurationError(f"The delimiter {delimiter!r} cannot be used. Give one character, or tab.")
    if row is not None:
        _check_count(script, "input_header_row", 1000)
    keys = () if overridden(script, "build_item_id") else tuple(script._id_fields.keys)
    has_quoting = getattr(script, "input_quoting", True)
    return ReadOptions(
        encoding, delimiter, row or 0, keys, csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE, scratch
    )


def routing_of(script: "AnyIssuer", shape: Shape) -> Routing:
    pinned = None if script.output_slot is None else str(script.output_slot)
    return Routing(script.parallel_outputs, pinned, script.separate_output_by_source, shape)


def _check_count(script: "AnyIssuer", attribute: str, most: float = float("inf")) -> None:
    value = getattr(script, attribute)
    if not (isinstance(value, int | float) and 1 <= value <= most):
        limit = "" if most == float("inf") else f", up to {most:,}"
        raise ConfigurationError(f"{attribute} is {value!r}. Give a whole number from 1{limit}.")
