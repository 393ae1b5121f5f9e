"""Finding the columns that hold another table's keys."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from dq_pipeline.checks.result import Result
from dq_pipeline.config.names import slug
from dq_pipeline.tools.survey.draft import Draft, DraftColumn, YamlEntry
from dq_pipeline.tools.survey.keys import is_named_as_id
from dq_pipeline.tools.survey.trial import with_tolerance
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import column, in_query, select, sql

MOST_ORPHANS = 0.05
_TELLING_TEXTS = 10
"""This many distinct texts do not match another column by chance, as small numbers can."""


def add_references(warehouse: Warehouse, drafts: Sequence[Draft]) -> None:
    """Add `references` checks, but never a cycle: the parent has to be built first."""
    parents: dict[str, set[str]] = {draft.name: set() for draft in drafts}
    pairs = [(a, one, b, key) for a in drafts for b in drafts for one, key in _pairs(a, b)]
    # A column that is named after its parent is tried first.
    for child, one, parent, key in sorted(pairs, key=lambda p: not _named_for(p[1], p[2])):
        if any(entry.key == "references" for entry in one.checks):
            continue
        with suppress(CycleError):
            more = {child.name: {*parents[child.name], parent.name}}
            TopologicalSorter(parents | more).prepare()
            entry = YamlEntry("references", {"table": parent.table, "column": key.name})
            found = _orphans(warehouse, child, one, parent, key)
            if allowed := with_tolerance(entry, found, MOST_ORPHANS):
                one.checks.append(allowed)
                parents |= more


def _pairs(child: Draft, parent: Draft) -> Iterator[tuple[DraftColumn, DraftColumn]]:
    if child is parent or len(parent.key) != 1:
        return
    [key] = parent.key
    for one in child.columns:
        kind, distinct = child.rows.columns.get(one.name), one.profile.distinct
        if kind != key.profile.type or not 0 < distinct <= 2 * key.profile.distinct:
            continue
        is_namesake = slug(one.name) == slug(key.name) and slug(key.name) not in ("id", "key", "no")
        if (
            is_namesake
            or _named_for(one, parent)
            or (kind == "text" and distinct >= _TELLING_TEXTS)
        ):
            yield one, key


def _named_for(one: DraftColumn, parent: Draft) -> bool:
    """Whether the column is named after the table, as `customer_id` after `shop_customers`."""
    words = slug(one.name).split("_")
    stem = words[-2] if words[1:] and is_named_as_id(one.name) else words[-1].removesuffix("id")
    return len(stem) > 2 and any(word.startswith(stem[:-1]) for word in parent.name.split("_"))


def _orphans(
    warehouse: Warehouse, child: Draft, one: DraftColumn, parent: Draft, key: DraftColumn
) -> Result:
    own, keys = column(one.name), select({"key": column(key.name)}, parent.rows.source)
    counts = {
        "all_rows": sql("COUNT(*)"),
        "orphans": sql(
            "COUNT_IF($own IS NOT NULL AND NOT $found)", own=own, found=in_query(own, keys)
        ),
    }
    [(rows, orphans)] = warehouse.rows(select(counts, child.rows.source))
    is_mostly_lost = (orphans or 0) > MOST_ORPHANS * one.profile.present
    return Result("error" if is_mostly_lost else "pass", rows=rows, failing_rows=int(orphans or 0))
