"""Finding the rows that have a key, and the places that an erasure cannot reach."""

import json
import mmap
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from dq_pipeline.clean.dedupe import DUPLICATES
from dq_pipeline.clean.held import HELD
from dq_pipeline.clean.record import JOURNAL
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.config.names import find_name
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.publish.record import QUARANTINE, published_name
from dq_pipeline.sources.base import ORIGIN_COLUMNS, Source, raw_name
from dq_pipeline.sources.erased_keys import Key, KeyFilter
from dq_pipeline.sources.files import FileSource
from dq_pipeline.sources.partitioned_table import COPIED_ROWS
from dq_pipeline.sources.tables import SNAPSHOT
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Relation, cast, column, is_in, select

_ORIGIN = ("_row", "_load", "_file", "_line", "_unparsed")


class StoredRow(NamedTuple):
    """Where a row came from, and the key that it arrived with."""

    row_id: str
    load: str
    file: str
    line: int | None
    key: Key


@dataclass(frozen=True)
class FoundRows:
    """The rows that an erasure removes."""

    keys: KeyFilter
    """Knows every spelling of the key."""
    spellings: set[Key]
    stored: list[StoredRow]
    """The rows in raw, or in the copy of a source table."""
    derived: set[str]
    """The ids of the rows in the later tables, which may have been built from an older copy."""
    may_return: list[StoredRow]
    """A repair gave these the key. The key that they arrived with is also another row's."""
    repaired_to: set[Key]
    """Other keys that a repair gave to the rows. They may be someone else's, and are not erased."""
    given: Collection[str] = ()
    """The digests of the key that was asked for, as the clean table has it."""
    covers_superseded: bool = False
    """Whether superseded rows were sought by their computed key too."""

    @property
    def ids(self) -> set[str]:
        return {row.row_id for row in self.stored} | self.derived


def key_to_erase(pipeline: Pipeline, given: Sequence[str]) -> Key:
    """Refuses a pipeline in which nothing can be erased, and values that are no key."""
    if not pipeline.publishes:
        raise ConfigError(
            f"{pipeline.name} only monitors its table, so dq has no copy of its rows. "
            "Delete them at the source."
        )
    if not pipeline.key:
        raise ConfigError(f"{pipeline.path} has no `key`, by which to find the rows.")
    key = tuple(part.strip() for part in given)
    if len(key) != len(pipeline.key) or not any(key):
        raise ConfigError(f"Give one value for each of: {', '.join(pipeline.key)}.")
    if any(re.search("[\ud800-\udfff]", part) for part in key):
        raise ConfigError("The key is not valid UTF-8. Check the encoding of your terminal.")
    return key


def find_rows(
    source: Source,
    key_columns: Sequence[str],
    key: Key,
    superseded: Sequence[Relation] | None = None,
) -> FoundRows:
    """Finds the rows that arrived with the key, and those to which a repair gave it.

    `superseded` has the rows that no longer count, cleaned. It is None if that was not done.
    """
    keys = source.erased_keys.filter_for(key_columns)
    spellings = keys.spellings([key])[key]
    # Earlier erasures also know keys as they arrived, which a repair may have given to others.
    given = replace(keys, digests=()).with_keys(spellings)
    tables = [*derived_tables(source.store), *(superseded or ())]
    ids = {row_id for table in tables for row_id in ids_in(source.store, table, given)}
    found = rows_with(source, keys.with_keys(spellings), spellings, ids)
    return replace(found, given=given.digests, covers_superseded=superseded is not None)


def rows_with(source: Source, keys: KeyFilter, spellings: set[Key], ids: set[str]) -> FoundRows:
    """The rows that arrived with one of the keys, and those with these ids."""
    store, stored, repaired = source.store, [], []
    for row, has_key in _all_stored_rows(source, keys):
        if has_key:
            stored.append(row)
        elif row.row_id in ids:
            repaired.append(row)
    # The key that a repaired row arrived with is the person's too, unless another row has it.
    arrived_as = {row.key for row in repaired if any(row.key)}
    if arrived_as:
        alike = [row for row, _ in _all_stored_rows(source, keys) if row.key in arrived_as]
        others = _current_keys(store, keys, {row.row_id for row in alike} - ids)
        arrived_as -= {row.key for row in alike if row.row_id in others}
        stored += [row for row in alike if row.key in arrived_as]
    may_return = [row for row in repaired if row.key not in arrived_as]
    spellings |= {row.key for row in stored if any(row.key)}
    changed = _current_keys(store, keys, {row.row_id for row in stored} - ids)
    return FoundRows(
        keys=keys.with_keys(spellings),
        spellings=spellings,
        stored=stored + may_return,
        derived=ids,
        may_return=may_return,
        repaired_to={key for key in changed.values() if any(key)} - spellings,
    )


def derived_tables(store: Store) -> list[Relation]:
    """The tables after raw that hold whole rows, with the columns that they have now."""
    names = store.pipeline, published_name(store), QUARANTINE, DUPLICATES, HELD, JOURNAL
    return [
        store.relation(name, {stored.name: stored.type for stored in store.columns(name)})
        for name in names
        if store.owns(name)
    ]


def ids_in(store: Store, table: Relation, keys: KeyFilter) -> set[str]:
    has_key = is_in(keys.digest_of_row(table), sorted(keys.digests))
    query = select({"_row": column("_row")}, table.source).where(has_key)
    return {row_id for (row_id,) in store.warehouse.rows(query)}


def _current_keys(store: Store, keys: KeyFilter, ids: set[str]) -> dict[str, Key]:
    """By row id, the key after all repairs. Superseded rows are left out."""
    found = {}
    for table in derived_tables(store) if ids else ():
        if table.label != JOURNAL:
            parts = {f"key_{at}": part for at, part in enumerate(keys.key_of_row(table))}
            query = select({"_row": column("_row"), **parts}, table.source)
            for row_id, *key in store.warehouse.rows(
                query.where(is_in(column("_row"), sorted(ids)))
            ):
                found[row_id] = tuple(key)
    return found


def sources_with_rows(source: Source) -> list[Source]:
    """The source, and then the files that the pipeline read before it read a table."""
    store = source.store
    if source.settings.files or not store.owns(raw_name(store)):
        return [source]
    return [source, FileSource(store, source.settings, key_column=source.key_column)]


def former_copies(source: Source) -> list[str]:
    """The copies of a table that the pipeline no longer reads in that way. Nothing needs them."""
    return [
        name for name in (SNAPSHOT, COPIED_ROWS) if name != source.copy and source.store.owns(name)
    ]


def _all_stored_rows(source: Source, keys: KeyFilter) -> Iterator[tuple[StoredRow, bool]]:
    return chain.from_iterable(_stored_rows(each, keys) for each in sources_with_rows(source))


def _stored_rows(source: Source, keys: KeyFilter) -> Iterator[tuple[StoredRow, bool]]:
    """Yields every row with whether it has the key, as only Python can read all spellings."""
    if (rows := source.stored_rows()) is None:
        return
    header = [name for name in rows.columns if name not in ORIGIN_COLUMNS]
    read = [
        name
        for key_column in keys.columns
        for h in key_column.headers
        if (name := find_name(h, header))
    ]
    outputs = {n: column(n) if n in rows.columns else cast(None, "text") for n in _ORIGIN}
    outputs |= {f"key_{at}": rows.text(name) for at, name in enumerate(read)}
    events = source.deliveries.load_events
    headers = {load: json.loads(event.header or "[]") for load, event in events.items()}
    for batch in source.store.warehouse.batches(select(outputs, rows.source)):
        by_load = defaultdict(list)
        for row in batch:
            by_load[row[_ORIGIN.index("_load")]].append(row)
        # Each delivery is read by itself, since its own values show how it writes dates.
        for own in by_load.values():
            key_columns = list(zip(*own, strict=True))[len(_ORIGIN) :]
            row_keys = keys.keys_of(read, key_columns.__getitem__, len(own))
            found = keys.found_among(set(row_keys))
            for (row_id, load, file, line, unparsed, *_), key in zip(own, row_keys, strict=True):
                if unparsed:
                    has_key = keys.is_in_line(headers.get(load, header), unparsed)
                else:
                    has_key = key in found
                yield StoredRow(row_id, load, file, line, key), has_key


_SHORTEST_TEXT, _MOST_TEXTS, _MOST_FILES = 8, 50, 20


def out_of_reach(
    project: Project, pipeline: Pipeline, store: Store, found: FoundRows
) -> Iterator[str]:
    """Yields each place where the person may still be, in words for the command to print."""
    if not pipeline.source.files:
        yield f"the source, {pipeline.source.table or 'a query'}, which dq only reads"
    elif files := sorted({row.file for row in found.stored}):
        more = f" and {len(files) - _MOST_FILES:,} more" if files[_MOST_FILES:] else ""
        yield f"the source files {', '.join(files[:_MOST_FILES])}{more}"
    for row in found.may_return:
        yield (
            f"a redelivery of {row.file}, line {row.line}: a repair gave that row this key, so it "
            "cannot be known again"
        )
    for key in sorted(found.repaired_to):
        yield (
            f"other rows with the key {', '.join(key)}, which a repair gave to one of these. "
            "Erase that key too if it is the same person's"
        )
    if not found.covers_superseded and any(
        rules.compute and find_name(name, pipeline.key) for name, rules in pipeline.columns.items()
    ):
        yield (
            "superseded rows in a spelling that only `compute` turns into this key. "
            "--yes erases those too, unless the formula fails on them"
        )
    if pipeline.corrections:
        yield f"{pipeline.corrections.file}, if it has the key"
    lookups = {lookup.origin for rules in pipeline.columns.values() for lookup in rules.lookups}
    yield from (
        f"the lookup {origin}, which the next run copies again" for origin in sorted(lookups)
    )
    for name, edges in project.lineage.edges.items():
        if any(edge.table.pipeline is pipeline for edge in edges):
            yield f"the pipeline {name}, which reads this one's tables. Erase there too"
    if others := [name for name in project.target_names if name != project.target_name]:
        yield f"other targets, which need `--target`: {', '.join(others)}"
    if pipeline.open_columns or pipeline.scan:
        models = *project.target.filler, *project.target.judge
        yield from (f"what was sent to {model.label}" for model in models if model.is_hosted)
    if any(
        destination.row_data and destination.covers(pipeline.name)
        for destination in project.target.alerts
    ):
        yield "alerts that were sent with `row_data`"
    if project.target.review.url:
        yield "the review store's dead rows, log and backups in PostgreSQL"
    yield from filter(None, [store.warehouse.keeps_deleted_rows])
    yield "backups, reports, exports and review sheets"


def files_that_quote(folder: Path, texts: Collection[str], but: Path | None) -> Iterator[Path]:
    """Searches the files' bytes for the longer texts. Short ones would be found by chance."""
    telling = (
        text for text in texts if len(text) >= _SHORTEST_TEXT and any(map(str.isalpha, text))
    )
    longest = sorted(telling, key=len)[-_MOST_TEXTS:]
    needles = {form.encode() for text in longest for form in (text, json.dumps(text)[1:-1])}
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and path != but):
        # An empty file cannot be mapped, and Dagster's temporary files come and go.
        with (
            suppress(ValueError, FileNotFoundError),
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if any(content.find(needle, 0) >= 0 for needle in needles):
                yield path
