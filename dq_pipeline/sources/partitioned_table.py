"""A table or query with `partitions` that is published. A partition is copied when it changes."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from math import ceil

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.sources.base import (
    Bookmark,
    DeliveredSource,
    Raw,
    RawBuild,
    Totals,
    Wanted,
    is_row_of,
    without_load,
)
from dq_pipeline.sources.deliveries import LOADS, Deliveries, LoadEvent
from dq_pipeline.sources.origin import ROW_ID, with_row_ids
from dq_pipeline.sources.partitions import EARLIER, UNDATED, Calendar
from dq_pipeline.sources.tables import LiveSource, as_raw
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger
from dq_pipeline.state.records import Inputs
from dq_pipeline.warehouse.base import Patch
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    cast,
    column,
    concat,
    has_key_in,
    is_in,
    left_join,
    searched,
    select,
    sql,
    union_all,
)

COPIES = Ledger("dq_copies", LoadEvent, LOADS.user_text)
"""Has the columns of `loads`, with a partition's key in `file`."""
COPIED_ROWS = "dq_copied_rows"
_LOAD = "_dq_load"
_PARTITION = "_dq_partition"
_ADDED: Columns = {ROW_ID: "text", _LOAD: "text"}

_RUNS_TO_COMPARE_ALL = 30
_TYPES = "copied types"
_DROPPED = "copies dropped up to"


class PartitionedTable(DeliveredSource, LiveSource):
    """A copy stays until a later one has been published, so a held partition keeps its rows."""

    copy = COPIED_ROWS

    @cached_property
    def deliveries(self) -> Deliveries:
        return Deliveries.of(self.store, "replace", COPIES)

    def source_counts(self, partitions: Sequence[str]) -> dict[str, int]:
        return {key: event.row_count or 0 for key, event in self.deliveries.latest.items()}

    def edited_partitions(self, partitions: Collection[str]) -> set[str]:
        copied = {key: event.content_hash for key, event in self.deliveries.latest.items()}
        return {
            key
            for batch in self._calendar.batches(partitions)
            for key, (_, content) in self._contents(
                batch, self._live(batch).source, self._erased_rows(batch)
            ).items()
            if content != copied.get(key)
        }

    def load(self, wanted: Wanted) -> RawBuild:
        """Copy the wanted partitions. A second call in the same run does nothing."""
        store, last = self.store, RawBuild.last(self.store)
        if last and store.state.recall("copied by") == store.run_id:
            return last
        columns = self.origins[0].rows.columns
        is_altered = self._prepare_table(columns, wanted.published)
        partitions = {UNDATED, *wanted.partitions, *self._next_to_compare(wanted.partitions)}
        # A table that has been published is never published in part.
        renewed = not (last and last.inputs == self._inputs() and last.columns == columns)
        if wanted.full_refresh or (
            (renewed or is_altered) and (wanted.published or self.deliveries.events)
        ):
            partitions = set(self._calendar.places)
        elif not self.deliveries.events:
            partitions.add(EARLIER)
        store.cluster(COPIED_ROWS, [_LOAD])
        new_rows, known = 0, self._published_otherwise(wanted.published)
        for batch in self._calendar.batches(partitions):
            # Copy a partition's published rows first, so they stay if its full copy is held.
            if known and (first := [key for key in batch if key not in self.deliveries.latest]):
                self._copy(first, among=known)
            new_rows += self._copy(batch, again=is_altered)
        while new_rows and (left := self._left_by_rows(partitions, wanted.key)):
            partitions |= left
            new_rows += sum(map(self._copy, self._calendar.batches(left)))
        store.state.note("copied by", store.run_id)
        store.state.note(_TYPES, self._live_types)
        build = RawBuild(columns=columns, new_rows=new_rows)
        with Changeset(store, last) as changes:
            return changes.commit(build, self._inputs())

    def ensure_loaded(self) -> None:
        """The copies are read as they stand, like the rows of files."""
        if RawBuild.required(self.store).inputs != self._inputs():
            raise DqError(f"raw_{self.store.pipeline} is out of date. Materialize it first.")

    def raw(self, slices: Sequence[str] | None = None) -> Raw:
        columns = {**RawBuild.required(self.store).columns, ROW_ID: _ADDED[ROW_ID]}
        chosen = is_in(column(_LOAD), self.deliveries.current() if slices is None else slices)
        stored = self.store.relation(COPIED_ROWS, {**columns, **_ADDED}).where(chosen)
        return as_raw(
            Relation(self.origins[0].rows.label, stored.source, columns),
            column(_LOAD),
            self.engine_types,
        )

    @property
    def exact_types(self) -> Sequence[Sequence[str]]:
        return self.store.state.recall(_TYPES) or []

    def totals(self) -> Totals:
        deliveries = self.deliveries
        in_use = *deliveries.current(), *deliveries.held()
        erased = sum(deliveries.erased.get(load, 0) for load in in_use)
        return Totals(self._rows_in_use() + erased, erased=erased)

    def stored_rows(self) -> Relation | None:
        is_copied = RawBuild.last(self.store) and self.store.has(COPIED_ROWS)
        return self.any_rows() if is_copied else None

    def erase(self, rows: Mapping[str, Collection[str]]) -> None:
        self._erase_from(COPIED_ROWS, ROW_ID, _LOAD, rows)

    def to_check(self, slices: Sequence[str] | None = None) -> Relation:
        raw = self.raw(slices)
        return raw.rows.only(raw.names)

    def published(self, bookmark: Bookmark | None) -> set[str]:
        if (known := self._published_otherwise(bookmark)) is None:
            return super().published(bookmark)
        copied = select(
            {ROW_ID: without_load(column(ROW_ID)), _LOAD: column(_LOAD)},
            self.store.table(COPIED_ROWS),
        )
        loads = select({_LOAD: column(_LOAD)}, copied).distinct()
        with_new_rows = self.store.warehouse.rows(
            loads.where(has_key_in([ROW_ID], "t", known).not_())
        )
        return set(self.deliveries.load_events) - {load for (load,) in with_new_rows}

    def _published_otherwise(self, bookmark: Bookmark | None) -> Sql | None:
        """If the table was published from other copies, a query of its rows' content ids."""
        if bookmark is None or bookmark.edition == self.edition:
            return None
        store, was_let_in = self.store, is_row_of(bookmark.held).not_()
        tables = filter(store.has, (f"judged_{store.pipeline}", "quarantine", "duplicates"))
        known = [
            select({ROW_ID: without_load(column("_row"))}, store.table(name)).where(was_let_in)
            for name in tables
        ]
        return union_all(known) if known else None

    @property
    def _calendar(self) -> Calendar:
        assert self.calendar
        return self.calendar

    @property
    def _rule(self) -> str:
        """The fingerprint of what decides a row's partition."""
        settings = self._calendar.settings.model_dump(exclude={"lookback"})
        return fingerprint(
            self.settings.table, self.settings.query, settings, self._calendar.timezone
        )

    def _inputs(self) -> Inputs:
        return Inputs(settings={"the partitions": self._rule, "the copies": self.edition})

    def _prepare_table(self, columns: Columns, published: Bookmark | None) -> bool:
        """Keep the table of copies if it still fits the source and is whole, or else empty it.

        Returns whether the columns have changed since the last load. Equal rows then prove nothing,
        as a copy may have their cells rounded or under another name.
        """
        store, live = self.store, self.origins[0].rows
        found = store.columns(COPIED_ROWS) if store.has(COPIED_ROWS) else []
        stored = {copied.name: copied.type for copied in found}
        kinds = {name: stored.get(find_name(name, stored) or "") for name in columns}
        fits = all(kinds[name] in (None, kind) for name, kind in columns.items())
        is_ours = stored and store.state.recall("copied as") == self._rule
        if is_ours and fits and self._drop_unused(published):
            if is_altered := self.exact_types != self._live_types:
                self._retype(stored)
            return is_altered
        store.state.remember(**{"copied as": None})
        store.drop(COPIES.name)
        own = {name: cast(None, kind) for name, kind in _ADDED.items()}
        store.create_as(
            COPIED_ROWS, select(live.all_columns() | own, live.source).where(sql("FALSE"))
        )
        store.state.remember(**{"copied as": self._rule})
        vars(self).pop("deliveries", None)
        return False

    @property
    def _live_types(self) -> list[list[str]]:
        return [list(pair) for pair in self.origins[0].shape["columns"].items()]

    def _retype(self, stored: Columns) -> None:
        """Give the copies the source's present columns and types, and keep the columns it has lost.

        That is done by a query, since dq cannot name every type that a source may have. A new
        column that the pipeline lists as an old one's other name starts with the old one's cells.
        """
        store, live = self.store, self.origins[0].rows

        def listed_name(name: str) -> str:
            return store.column_names.get(name_key(name), name)

        gone = [name for name in stored if not find_name(name, live.columns)]
        renamed = {(listed_name(name), stored[name]): name for name in gone}
        cells = {name: column(name) for name in gone}
        for name, kind in live.columns.items():
            if old := find_name(name, stored) or renamed.get((listed_name(name), kind)):
                cells[name] = column(old)
        with Changeset(store) as changes:
            kept = changes.scratch("copies", select(cells, store.table(COPIED_ROWS)))
            types = select(live.all_columns("s") | {n: column(n, "t") for n in gone}, kept)
            left_join(types, live.source, "s", sql("TRUE"))
            store.drop(COPIED_ROWS)  # BigQuery does not replace a clustered table.
            store.create_as(COPIED_ROWS, types.where(sql("FALSE")))
            columns = {name: live.columns.get(name) or stored[name] for name in cells}
            store.patch(COPIED_ROWS, Patch(columns, select({n: column(n) for n in cells}, kept)))

    def _next_to_compare(self, partitions: Sequence[str]) -> list[str]:
        """A run of the latest partition also compares the next few old ones with their copies."""
        calendar, state = self._calendar, self.store.state
        copied = (key for key in self.deliveries.latest if key in calendar.places)
        older = calendar.in_order([key for key in copied if key not in (*partitions, UNDATED)])
        if not (older and any(map(calendar.is_open, partitions))):
            return []
        done = calendar.places.get(state.recall("compared up to"), calendar.places[older[-1]])
        turn = sorted(older, key=lambda key: calendar.places[key] <= done)
        share = turn[: ceil(len(older) / _RUNS_TO_COMPARE_ALL)]
        state.note("compared up to", share[-1])
        return share

    def _left_by_rows(self, taken: Collection[str], key: Sequence[str]) -> set[str]:
        """The other partitions that have lost rows, which may be the rows that were just copied."""
        dated, latest = self.dated, self.deliveries.latest
        others = {name: event for name, event in latest.items() if name not in taken}
        if not (dated and others):
            return set()
        copied = {name: event.row_count or 0 for name, event in others.items()}
        if self.store.warehouse.scans_are_billed:
            total = self.origins[0].statistics.rows
            if total is None or total >= sum(event.row_count or 0 for event in latest.values()):
                return set()
        elif has_key := self._has_a_new_key(key):
            counted = "SELECT $load, COUNT(*) FROM $copies AS t WHERE $has_key GROUP BY 1"
            copies = self.store.table(COPIED_ROWS)
            query = sql(counted, load=column(_LOAD), copies=copies, has_key=has_key)
            rows: dict[str | None, int] = dict(self.store.warehouse.rows(query))
            copied = {name: rows[e.load_id] for name, e in others.items() if e.load_id in rows}
            present = dated.counts(copied, has_key)
            return {name for name in copied if present.get(name, 0) < copied[name]}
        present = dated.counts(copied)
        return {name for name in copied if present.get(name, 0) < copied[name]}

    def _has_a_new_key(self, key: Sequence[str]) -> Sql | None:
        """SQL for whether a row has a key that this run has copied. None without such columns."""
        columns, listed = self.origins[0].rows.columns, self.store.column_names
        names = [name for name in columns if find_name(listed.get(name_key(name), name), key)]
        if not key or len(names) != len(key):
            return None
        loads = [event.load_id for event in self._loaded_in_this_run()]
        new = select({name: column(name) for name in names}, self.store.table(COPIED_ROWS))
        return has_key_in(names, "t", new.where(is_in(column(_LOAD), loads)))

    def _drop_unused(self, published: Bookmark | None) -> bool:
        """Delete the copies that nothing needs. Returns whether the others have all their rows."""
        store, now = self.store, self.deliveries
        is_ours = published and published.edition == self.edition
        position = published.position if published and is_ours else 0
        needed, load = self._needed_since(position), column(_LOAD)
        expected = sum(map(now.rows_in_raw, needed))
        outdated = self._needed_since(store.state.recall(_DROPPED) or 0) - needed
        # Naming the outdated copies spares a scan. Only a run that was cut off leaves others.
        for is_unused in (is_in(load, sorted(outdated)), is_in(load, sorted(needed)).not_()):
            if store.count(COPIED_ROWS) != expected:
                store.delete(COPIED_ROWS, is_unused)
        store.state.note(_DROPPED, position)
        return store.count(COPIED_ROWS) == expected

    def _needed_since(self, position: int) -> set[str]:
        now, then = self.deliveries, self.deliveries.at(position)
        return {*then.current(), *then.held(), *(set(now.load_events) - set(then.load_events))}

    def _erased_rows(self, partitions: Collection[str]) -> dict[str, int]:
        """By partition, how many of the source's rows have an erased key."""
        if not (self.erased_keys.filters and self.dated):
            return {}
        rows = self.dated.rows(partitions)
        rows = rows.where(self.erased_keys.condition(rows))
        labelled = select({"part": self.dated.partition(partitions)}, rows.source)
        counted = sql("SELECT part, COUNT(*) FROM $labelled AS e GROUP BY 1", labelled=labelled)
        return dict(self.store.warehouse.rows(counted))

    def _live(self, partitions: Collection[str]) -> Relation:
        """The source's rows in these partitions, each with its id and its partition's key."""
        assert self.dated
        rows = with_row_ids(self.erased_keys.without(self.dated.rows(partitions)))
        labelled = rows.all_columns() | {_PARTITION: self.dated.partition(partitions)}
        return Relation("", select(labelled, rows.source), {**rows.columns, _PARTITION: "text"})

    def _contents(
        self, partitions: Collection[str], live: Sql, erased: Mapping[str, int]
    ) -> dict[str, tuple[int, str]]:
        """By partition, the number of its rows and their fingerprint, with the `erased` ones."""
        totals = "SELECT $part, COUNT(*), dq_checksum($id) FROM $live AS t GROUP BY 1"
        query = sql(totals, part=column(_PARTITION), id=column(ROW_ID), live=live)
        contents = {k: (0, "") for k in partitions if k in self.deliveries.latest or k in erased}
        for key, rows, checksum in self.store.warehouse.rows(query):
            contents[key] = rows, fingerprint(rows, checksum)
        for key, left_out in erased.items():
            rows, content = contents[key]
            contents[key] = rows + left_out, fingerprint(content, left_out)
        return contents

    def _copy(
        self, partitions: Collection[str], among: Sql | None = None, *, again: bool = False
    ) -> int:
        """Copy the partitions that changed, or all `again`, and return the number of new rows.

        The source is read once, so the rows that are compared are the rows that are kept.
        """
        store, deliveries = self.store, self.deliveries
        live, erased = self._live(partitions), self._erased_rows(partitions)
        live = live.where(has_key_in([ROW_ID], "t", among)) if among else live
        with Changeset(store) as changes:
            read = changes.scratch("partitions", live.query())
            loads, position = dict[str, str](), len(deliveries.events)
            for key, (rows, content) in sorted(self._contents(partitions, read, erased).items()):
                if (latest := deliveries.latest.get(key)) and latest.content_hash == content:
                    if again:  # It stays the same delivery, so it keeps its verdicts.
                        loads[key] = latest.load_id or ""
                else:
                    # Ids grow with arrival, so an engine finds a copy's rows by their range.
                    loads[key] = f"{len(deliveries.events):06x}{fingerprint(key, content)}"[:16]
                    details = {"load_id": loads[key], "content_hash": content, "row_count": rows}
                    deliveries.record(store, key, "loaded", **details)
                    if left_out := erased.get(key):
                        deliveries.record(
                            store, key, "erased", load_id=loads[key], row_count=left_out
                        )
            if not loads:
                return 0
            changed = live.over(read).where(is_in(column(_PARTITION), loads))
            columns = {name: kind for name, kind in live.columns.items() if name != _PARTITION}
            copied = [
                load
                for load in deliveries.at(position).current()
                if self.partition_of(load) in loads
            ]
            known = select({ROW_ID: without_load(column(ROW_ID))}, store.table(COPIED_ROWS))
            known = known.where(is_in(column(_LOAD), copied))
            new = changed.where(has_key_in([ROW_ID], "t", known).not_())
            new_rows = store.warehouse.count(new.source)
            load = searched(column(_PARTITION), loads)
            outputs = {name: column(name) for name in columns} | {
                ROW_ID: concat([load, "-", column(ROW_ID)]),
                _LOAD: load,
            }
            added, stale = select(outputs, changed.source), None
            if len(loads) > 1 and store.warehouse.scans_are_cheap:
                added = added.order_by(column(_LOAD))
            if again:
                stale = changes.upload("stale", {_LOAD: "text"}, zip(loads.values()))
            store.patch(COPIED_ROWS, Patch({**columns, **_ADDED}, added, stale, [_LOAD]))
        deliveries.save(store)  # After the rows: the next run deletes those that it does not know.
        return new_rows
