"""Reading the rows of some deliveries or partitions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from dq_pipeline.warehouse.sql import Relation, Sql, any_of, is_in, looked_up, sql

Rows = Callable[[Sequence[str]], Relation]
"""Gives the rows of the deliveries with these load ids."""
Loads = Mapping[str, Sequence[str]]
"""The load ids of each slice, by the slice's key."""
SliceKeys = tuple[str, ...]
_MOST_PREFIXES = 32


@dataclass(frozen=True)
class SlicedRows:
    """How to read the rows of several slices, given the slices' keys."""

    of: Callable[[SliceKeys], Relation]
    """Gives the rows of the slices."""
    key: Callable[[SliceKeys], Sql]
    """Gives the SQL for the key of the slice that a row is in."""


def load_of_row() -> Sql:
    """SQL for a row's load id. In every table, a row's id starts with that id."""
    return sql("SUBSTRING(_row, 1, 16)")


def is_row_of(loads: Collection[str]) -> Sql:
    if len(loads) > _MOST_PREFIXES:
        return is_in(load_of_row(), sorted(loads))
    # An engine can skip blocks by a prefix.
    return any_of(sql("_row LIKE $start", start=f"{load}-%") for load in sorted(loads))


def partition_of_row(loads: Mapping[str, Sequence[str]]) -> Sql:
    """SQL for a row's partition key. `loads` lists the load ids of each partition."""
    return looked_up(load_of_row(), {load: key for key, ids in loads.items() for load in ids})


def among(rows: Relation) -> Rows:
    return lambda loads: rows.where(is_row_of(loads))
