"""`source: {files: …}`: deliveries, kept as text in the raw table."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import takewhile

from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.sources.base import (
    ORIGIN_COLUMNS,
    READ_AGAIN,
    Bookmark,
    DeliveredSource,
    Raw,
    RawBuild,
    RowPlaces,
    Totals,
    Wanted,
    load_of_row,
    raw_name,
)
from dq_pipeline.sources.deliveries import Deliveries
from dq_pipeline.sources.formats.reading import open_sheet
from dq_pipeline.sources.formats.sheet import STORED
from dq_pipeline.sources.listing import find_files, fingerprint_files
from dq_pipeline.sources.loader import OUTDATED_READINGS, load_files, unread_files
from dq_pipeline.sources.origin import Origin, Shape, Write, column_differences
from dq_pipeline.sources.partitions import EARLIER, UNDATED
from dq_pipeline.sources.raw_writer import raw_columns, stored_places
from dq_pipeline.sources.retention import accept_losses, accept_shrinkages, expire, recorded_name
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    cast,
    column,
    is_in,
    looked_up,
    select,
    sql,
)


class FileSource(DeliveredSource, Origin):
    @cached_property
    def deliveries(self) -> Deliveries:
        return Deliveries.of(self.store, self.settings.mode)

    @property
    def origins(self) -> Sequence[Origin]:
        return [self]

    def fingerprint(self) -> str:
        return fingerprint_files(self.settings)

    def load(self, wanted: Wanted) -> RawBuild:
        calendar, taken = self.calendar, {EARLIER, UNDATED, *wanted.partitions}

        def is_wanted(name: str) -> bool:
            return calendar is None or calendar.of_file(name) in taken

        dated_by = calendar.settings if calendar else None
        build = load_files(
            self.store, self.settings, self.deliveries, self.erased_keys, is_wanted, dated_by
        )
        if wanted.expire_before:
            built_at = wanted.cleaned_at, wanted.published.position if wanted.published else 0
            expire(self.store, self.deliveries, wanted.expire_before, built_at)
        build.save(self.store)
        return build

    def ensure_loaded(self) -> None:
        if self.deliveries.load_events and not self._is_as_recorded():
            raise DqError(
                f"{raw_name(self.store)} does not hold the rows that `loads` recorded. "
                "Materialize it first."
            )

    def partition_of(self, load: str) -> str:
        assert self.calendar
        key = self.calendar.of_file(self.deliveries.name_of(load))
        # An undated file that is not held predates `partitions`, or was released by name.
        return EARLIER if key == UNDATED and not self.deliveries.is_held(load) else key

    def partition_key(self, load: str) -> str | None:
        assert self.calendar
        name = self.deliveries.name_of(load)
        key = self.calendar.of_file(name)
        return self.calendar.settings.key_in(name) if key in (EARLIER, UNDATED) else key

    def has_a_date(self, load: str) -> bool:
        return (
            self.calendar is None or self.calendar.of_file(self.deliveries.name_of(load)) != UNDATED
        )

    def published(self, bookmark: Bookmark | None) -> set[str]:
        return {self.deliveries.reread.get(load, load) for load in super().published(bookmark)}

    def row_places(self, bookmark: Bookmark | None) -> RowPlaces:
        deliveries = self.deliveries
        before = set(deliveries.at(bookmark.position).current() if bookmark else ())
        readings = {load: deliveries.reread[load] for load in before & deliveries.reread.keys()}
        files = {
            load: "" if self.settings.mode == "snapshot" else self.file_of(load) or load
            for load in before ^ {*deliveries.current()}
        }
        return RowPlaces(_with_prefix(readings), _with_prefix(files), load_of_row())

    def fate_of(self, load: str) -> str:
        present = self.deliveries.reread.get(load, load)
        if present in self.deliveries.unloaded:
            return "unloaded"
        if present not in self.deliveries.current():
            return "superseded"
        return "source" if present == load else READ_AGAIN

    def file_of(self, load: str) -> str | None:
        deliveries = self.deliveries
        if (present := deliveries.reread.get(load, load)) not in deliveries.load_events:
            return None
        name = deliveries.name_of(present)
        for _ in deliveries.renamed:  # A name may have come back, so the renames can form a loop.
            name = name if name in deliveries.versions else deliveries.renamed.get(name, name)
        return name

    def delivery_named(self, name: str) -> str:
        deliveries = self.deliveries
        loads = deliveries.versions[recorded_name(name, list(deliveries.versions), self.settings)]
        return next((v for v in reversed(loads) if v not in deliveries.unloaded), loads[-1])

    def changed_partitions(self, counted: Mapping[str, int]) -> set[str]:
        assert self.calendar
        unread = unread_files(self.settings, self.deliveries, self.calendar.settings)
        return set(map(self.calendar.of_file, unread))

    def undated(self) -> list[str]:
        assert self.calendar
        deliveries, settings = self.deliveries, self.calendar.settings
        problems = []
        for load in (*deliveries.held(), *deliveries.current()):
            if not self.has_a_date(load) and load not in deliveries.released:
                name = deliveries.name_of(load)
                why = (
                    "is dated in the future"
                    if settings.time_in(name)
                    else f"does not fit {settings.file_name}"
                )
                problems.append(f"{name} {why}.")
        return problems

    def accept(self) -> Iterator[str]:
        yield from accept_losses(self.store, self.settings)
        yield from super().accept()
        yield from accept_shrinkages(self.store, self.deliveries)

    def raw(self, slices: Sequence[str] | None = None) -> Raw:
        deliveries, name = self.deliveries, raw_name(self.store)
        if not (deliveries.load_events and self.store.has(name)):
            raise DqError(f"{name} has not been loaded. Run `dq run {self.store.pipeline}`.")
        there = [load for load in deliveries.current() if not deliveries.is_gone(load)]
        names = deliveries.column_names(there or deliveries.load_events)
        stored_at = stored_places(self.store, names)
        every_row = self._as_text([*names, STORED] if stored_at else names)
        chosen = self._is_current() if slices is None else self._is_in(slices)

        def where(condition: str) -> Relation:
            assert isinstance(every_row.source, exp.Select)
            return every_row.over(every_row.source.where(sql(condition, chosen=chosen)))

        return Raw(
            names,
            rows=where("$chosen AND _unparsed IS NULL"),
            unparsed=where("$chosen AND _unparsed IS NOT NULL"),
            lines=where("$chosen"),
            stored_at=stored_at,
        )

    def own_columns(self) -> Columns:
        return dict.fromkeys(self.raw().names, "text")

    def preview(self, wanted: Sequence[str]) -> tuple[Columns, None]:
        """Files are opened only until all `wanted` are seen."""
        names = self.deliveries.column_names(self.deliveries.load_events)

        def lacks_a_column() -> bool:
            return not all(find_name(name, names) for name in wanted)

        for name, file in find_files(self.settings).items() if lacks_a_column() else ():
            # The loader says what is wrong with a file that cannot be read.
            with (
                suppress(DqError, OSError),
                file.fetched() as path,
                open_sheet(path, name, self.settings) as sheet,
            ):
                names += sheet.header
            if not lacks_a_column():
                break
        return dict.fromkeys(names, "text"), None

    def stored_table(self) -> Relation:
        return self.store.relation(raw_name(self.store), self._stored_columns)

    def stored_rows(self) -> Relation | None:
        if not self.store.has(raw_name(self.store)):
            return None
        return self._as_text(self.deliveries.column_names(self.deliveries.load_events))

    def erase(self, rows: Mapping[str, Collection[str]]) -> None:
        self._erase_from(raw_name(self.store), "_row", "_load", rows)

    def totals(self) -> Totals:
        deliveries = self.deliveries
        superseded = self.store.count(raw_name(self.store)) - self._rows_in_use()
        return Totals(deliveries.rows_loaded, superseded, deliveries.rows_deleted)

    def new_rows(self) -> int:
        return sum(event.row_count or 0 for event in self._loaded_in_this_run())

    def new_files(self) -> int:
        return len(self._loaded_in_this_run())

    @property
    def keeps_old_rows(self) -> bool:
        return not self.deliveries.lost

    @property
    def table(self) -> exp.Table:
        return self.store.table(raw_name(self.store))

    def changes_in(self, load: str) -> list[str]:
        """How a delivery's header differs from the last one that is not held or unloaded."""
        deliveries = self.deliveries
        before = takewhile(lambda other: other != load, deliveries.load_events)
        sound = [
            earlier
            for earlier in before
            if not (deliveries.is_held(earlier) or earlier in deliveries.unloaded)
            and earlier not in deliveries.reread
        ]
        return (
            list(column_differences(self._header(sound[-1]), self._header(load))) if sound else []
        )

    @property
    def shape(self) -> Shape:
        current = self.deliveries.current()
        return {"columns": self._header(current[-1]) if current else {}, "loads": current}

    def changes_since(self, baseline: Shape) -> list[str]:
        """Every file since the baseline counts, so a good file does not hide an odd one."""
        changes: dict[str, str] = {}
        accepted = {self.deliveries.reread.get(load, load) for load in baseline["loads"]}
        for load in self.deliveries.current():
            if load not in accepted:
                for change in column_differences(baseline["columns"], self._header(load)):
                    changes.setdefault(change, self.deliveries.load_events[load].file)
        return [f"{change} in {file}" for change, file in changes.items()]

    def last_write(self, now: datetime) -> Write:
        events = self.deliveries.events
        times = (event.loaded_at for event in events if event.status in ("loaded", "restored"))
        return Write(max(times, default=None), "since a file with new content was loaded")

    def _header(self, load: str) -> dict[str, str]:
        return dict.fromkeys(json.loads(self.deliveries.load_events[load].header or "[]"), "text")

    @property
    def _stored_columns(self) -> Columns:
        return {found.name: found.type for found in self.store.columns(raw_name(self.store))}

    def _as_text(self, names: Sequence[str]) -> Relation:
        """All of the raw table's rows, with these columns and the origin columns."""
        outputs = {n: self._cell(n) for n in names} | {n: column(n) for n in ORIGIN_COLUMNS}
        return Relation(raw_name(self.store), select(outputs, self.table), raw_columns(names))

    def _cell(self, name: str) -> Sql:
        stored = find_name(self.store.warehouse.stored_name(name), self._stored_columns)
        return column(stored) if stored else cast(None, "text")

    def _is_as_recorded(self) -> bool:
        return self.store.count(raw_name(self.store)) == self.deliveries.rows_kept

    def _is_current(self) -> Sql:
        """Lists the current loads or the others, whichever are fewer: there may be thousands."""
        current = self.deliveries.current()
        others = sorted({*self.deliveries.load_events, *self.deliveries.abandoned} - {*current})
        if len(others) < len(current) and self._is_as_recorded():
            return is_in(column("_load"), others).not_() if others else exp.true()
        return self._is_in(current)

    def _is_in(self, loads: Sequence[str]) -> Sql:
        """Whether a row is in these loads. A bound on the time lets engines skip blocks."""
        listed = is_in(column("_load"), loads)
        # The rows of an outdated reading may be older than its event.
        if not loads or {*loads} & {*(self.store.state.recall(OUTDATED_READINGS) or ())}:
            return listed
        earliest = min(self.deliveries.load_events[load].loaded_at for load in loads)
        return sql("$listed AND _loaded_at >= $earliest", listed=listed, earliest=earliest)


def _with_prefix(by_load: Mapping[str, str]) -> Sql:
    """A row's id, with these texts in place of their load ids."""
    if not by_load:
        return column("_row")
    prefix = looked_up(load_of_row(), dict(sorted(by_load.items())))
    return sql("COALESCE($prefix || SUBSTRING(_row, 17), _row)", prefix=prefix)
