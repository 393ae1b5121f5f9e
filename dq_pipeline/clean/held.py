"""The rows of held deliveries. They are cleaned apart, on their way to `quarantine`."""

import json

from dq_pipeline.clean.build import Cleaner
from dq_pipeline.clean.record import CleanBuild
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.sources.base import load_of_row
from dq_pipeline.sources.partitions import NO_PARTITION
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.records import Build, Inputs, decide
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Columns, Relation, cast, column, looked_up, select, union_all

HELD = "dq_held"
_ADDED: Columns = {"_reasons": "text", "_unparsed": "text"}


class HeldBuild(Build):
    stage = "held"

    columns: Columns = {}
    """The clean table's columns."""
    loads: dict[str, str] = {}
    """By load id, a fingerprint of what its rows were made from."""
    files: list[str] = []
    """The held files or partitions that have rows."""
    by_checks: int = 0
    """How many rows are held by a check, rather than for lack of a partition."""

    def rows(self, store: Store) -> Relation:
        return store.relation(HELD, {**self.columns, **_ADDED})


def held_rows_are_current(cleaner: Cleaner) -> bool:
    last = HeldBuild.last(cleaner.store)
    if not cleaner.source.deliveries.held():
        return last is None
    return last is not None and last.is_current(cleaner.store, _inputs(cleaner))


def build_held_rows(cleaner: Cleaner) -> None:
    store, source, held = cleaner.store, cleaner.source, cleaner.source.deliveries.held()
    last, deliveries = HeldBuild.last(store), source.deliveries
    if not held:
        if last:
            store.drop(HELD)
            HeldBuild.forget(store)
            store.state.remember()
        return
    inputs = _inputs(cleaner)
    if decide(store, last, inputs).action == "skip":
        return
    with Changeset(store, last) as changes:
        rows = cleaner.clean_in_work_table(changes, list(held), votes=False)
        unparsed = source.raw(list(held)).unparsed
        names = {load: json.dumps(list(reasons)) for load, reasons in held.items()}
        added = {"_reasons": looked_up(load_of_row(), names), "_unparsed": cast(None, "text")}
        parts = [select(rows.all_columns() | added, rows.source)]
        if unparsed:
            lines = {name: cast(None, kind) for name, kind in rows.columns.items()} | added
            lines |= {name: column(name) for name in ("_row", "_file", "_line", "_unparsed")}
            parts.append(select(lines, unparsed.source))
        changes.replace(HELD, union_all(parts))
        by_checks = (load for load, reasons in held.items() if NO_PARTITION not in reasons)
        build = HeldBuild(
            columns=rows.columns,
            loads={load: fingerprint(names[load], inputs.settings) for load in held},
            files=[deliveries.name_of(load) for load in held if deliveries.rows_in_raw(load)],
            by_checks=sum(map(deliveries.rows_in_raw, by_checks)),
        )
        changes.commit(build, inputs)


def _inputs(cleaner: Cleaner) -> Inputs:
    lineage = CleanBuild.required(cleaner.store).lineage
    return Inputs(
        settings={"the clean table": lineage, "the cleaning": fingerprint(cleaner.rules)},
        data={
            load: fingerprint(list(reasons))
            for load, reasons in cleaner.source.deliveries.held().items()
        },
    )
