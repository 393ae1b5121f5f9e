"""Erasing found rows from everything that dq wrote, at a person's command or when they return."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from dq_pipeline.clean.build import Cleaner
from dq_pipeline.clean.dedupe import DUPLICATES
from dq_pipeline.clean.held import HELD
from dq_pipeline.clean.settings import ColumnRules
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name
from dq_pipeline.erase.databases import erase_from_review, vacuum
from dq_pipeline.erase.redaction import Redaction
from dq_pipeline.erase.rows import (
    FoundRows,
    derived_tables,
    find_rows,
    ids_in,
    out_of_reach,
    rows_with,
    sources_with_rows,
)
from dq_pipeline.erase.tables import Tables
from dq_pipeline.erase.traces import Traces
from dq_pipeline.fill.training import outdate_erased_samples
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.review.service import open_reviews
from dq_pipeline.review.store import file_of
from dq_pipeline.sources.base import Source
from dq_pipeline.sources.erased_keys import Key
from dq_pipeline.sources.formats.sheet import RESERVED, STORED
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline.warehouse.draft import Draft, sweep_drafts
from dq_pipeline.warehouse.sql import Relation, all_of, cast, column, is_in, select

Elsewhere = Callable[[Redaction], list[str]]
"""Erases texts from the orchestrator's storage, and returns the places that it cannot reach."""
_NUMBER = re.compile(r"-?\d+\.\d+")
_SOUGHT = "erased keys sought as"


@dataclass
class Erasure:
    """What `dq erase` has done, or would do."""

    found: FoundRows
    not_reached: list[str]
    texts: Collection[str] = ()
    retrained: list[str] = field(default_factory=list)
    """The columns whose models had learnt from the rows."""


def find_all_rows(pipeline: Pipeline, cleaner: Cleaner, key: Key) -> FoundRows:
    """`find_rows`, with the superseded rows cleaned in a work table if their key is computed."""
    source = cleaner.source
    if not (_computed_entry(pipeline) and pipeline.source.files):
        return find_rows(source, pipeline.key, key, ())
    loads = sorted(source.deliveries.load_events.keys() - set(source.deliveries.current()))
    if not loads:
        return find_rows(source, pipeline.key, key, ())
    with Changeset(cleaner.store) as changes:
        try:
            rows = cleaner.lenient().clean_in_work_table(changes, loads, votes=False)
        except WarehouseUnavailable:
            raise
        except DqError:  # An old file that the formula cannot read must not stop the erasure.
            return find_rows(source, pipeline.key, key)
        return find_rows(source, pipeline.key, key, [_keyed_by_formula(pipeline, rows)])


def erase_rows(
    project: Project,
    pipeline: Pipeline,
    cleaner: Cleaner,
    key_columns: Sequence[str],
    found: FoundRows,
    elsewhere: Elsewhere,
) -> Erasure:
    """The rows go last, as they alone tell which texts are theirs."""
    store, source = cleaner.store, cleaner.source
    erasure = Erasure(found, list(out_of_reach(project, pipeline, store, found)))
    with Changeset(store) as changes:
        source.erased_keys.remember(key_columns, found.keys)
        if found.given and (entry := _computed_entry(pipeline)):
            known = store.state.recall(entry) or ()
            store.state.remember(**{entry: sorted({*known, *found.given})})
        _keep_conventions(source, found)
        traces = Traces(cleaner, changes, found)
        erasure.texts, tables = traces.redaction.texts, Tables(store, traces)
        if traces.lacks_old_rows:
            erasure.not_reached.append(
                "decisions and messages about rows that had already left dq's tables"
            )
        erasure.not_reached += elsewhere(traces.redaction)
        if not isinstance(store.warehouse, Draft):
            _erase_beside_warehouse(project, pipeline, traces)
        sharing = (p for p in project.pipelines.values() if project.schema_of(p) == store.schema)
        left = [
            name for p in sharing for name in sweep_drafts(store.warehouse, project.lock_name(p))
        ]
        erasure.not_reached += [f"the schema {name}, which a killed plan left" for name in left]
        tables.erase_texts()
        erasure.retrained = outdate_erased_samples(store)
        tables.erase_rows()
    return erasure


def erase_returned(
    project: Project, pipeline: Pipeline, cleaner: Cleaner, elsewhere: Elsewhere
) -> int:
    """Erase the rows whose key the loader could not know when they came, and return their number.

    It is known once the key's columns have other names or types, or once `compute` has run.
    """
    store, source, erased = cleaner.store, cleaner.source, 0
    filters = source.erased_keys.filters
    for names, keys in filters.items() if filters and source.stored_rows() is not None else ():
        listed = (find_name(key.headers[0], pipeline.columns) for key in keys.columns)
        reading = ColumnRules.model_fields.keys() - {"optional"}
        version = fingerprint(
            [n and pipeline.columns[n].model_dump(include=reading) for n in listed]
        )
        ids = with_computed_keys(pipeline, source) if json.loads(names) == pipeline.key else set()
        if not ids and store.state.recall(f"{_SOUGHT} {names}") == version:
            continue
        if (found := rows_with(source, keys, set(), ids)).ids:
            erase_rows(project, pipeline, cleaner, json.loads(names), found, elsewhere)
            erased += len(found.ids)
        store.state.remember(**{f"{_SOUGHT} {names}": version})
    return erased


def with_computed_keys(pipeline: Pipeline, source: Source) -> set[str]:
    """The ids of the clean and held rows to which `compute` has given an erased key."""
    store, entry = source.store, _computed_entry(pipeline)
    if not (entry and (digests := store.state.recall(entry))):
        return set()
    keys, ids = replace(source.erased_keys.filter_for(pipeline.key), digests=digests), set()
    for table in derived_tables(store):
        if table.label in (store.pipeline, HELD, DUPLICATES):
            ids |= ids_in(store, _keyed_by_formula(pipeline, table), keys)
    return ids


def _keyed_by_formula(pipeline: Pipeline, rows: Relation) -> Relation:
    """The rows whose key no vote, lookup or person has changed."""
    labels = filter(None, (find_name(f"{name}_source", rows.columns) for name in pipeline.key))
    return rows.where(all_of(is_in(column(label), ["source", "computed"]) for label in labels))


def _computed_entry(pipeline: Pipeline) -> str | None:
    """Another formula has another entry, so a mistake in one cannot erase other people."""
    names = filter(None, (find_name(name, pipeline.columns) for name in pipeline.key))
    formulas = [pipeline.columns[name].compute for name in names]
    return f"erased keys of {fingerprint(pipeline.key, formulas)}" if any(formulas) else None


def _keep_conventions(source: Source, found: FoundRows) -> None:
    """Store what the rows' cells prove about the other rows' decimal marks and day orders."""
    for each in sources_with_rows(source):
        if each.stored_rows() is None:
            continue
        rows = each.any_rows()
        names = [n for n, kind in rows.columns.items() if kind == "text" and n not in RESERVED]
        marks = column(STORED) if STORED in rows.columns else cast(None, "text")
        outputs = {"_load": column("_load"), STORED: marks} | {n: column(n) for n in names}
        theirs = select(outputs, rows.source).where(is_in(column("_row"), sorted(found.ids)))
        for load, is_typed, *cells in each.store.warehouse.rows(theirs):
            # A number that its file had typed has a point whatever the file's own mark is.
            texts = ([] if is_typed and _NUMBER.fullmatch(cell or "") else [cell] for cell in cells)
            shown = zip(names, texts, strict=True)
            source.erased_keys.keep_conventions_of("" if each.dated else load, shown)


def _erase_beside_warehouse(project: Project, pipeline: Pipeline, traces: Traces) -> None:
    """Erases from the review store, TruLens and the cache of `dq scan`."""
    redaction, file = traces.redaction, file_of(project)
    extracted = traces.extracted_values()

    def erase_reviews(*, in_file: bool) -> None:
        with open_reviews(project, write=True, in_file=in_file) as reviews:
            erase_from_review(reviews.store, pipeline.name, redaction, traces.found.ids, extracted)

    if file.exists():  # It stays when the store moves to a server.
        erase_reviews(in_file=True)
    if project.target.review.url:
        erase_reviews(in_file=False)
    files = [file] if file.exists() else []
    if trulens := project.target.trulens:
        files += trulens.erase(pipeline.name, redaction.is_theirs, redaction.of)
    for path in files:
        vacuum(path)
    (project.state_folder / "scan.duckdb").unlink(missing_ok=True)
