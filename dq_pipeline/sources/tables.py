"""Someone else's table or query, read as a whole; or each table that matches a pattern."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from sqlglot import exp

from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name
from dq_pipeline.sources.base import (
    ORIGIN_COLUMNS,
    Loads,
    Raw,
    RawBuild,
    Rows,
    SlicedRows,
    Source,
    Totals,
    Wanted,
    delete_rows,
)
from dq_pipeline.sources.formats.sheet import distinct_names
from dq_pipeline.sources.origin import (
    ROW_ID,
    DatedRows,
    TableOrigin,
    content_totals,
    joint_version,
    origin_of,
    with_row_ids,
)
from dq_pipeline.sources.partitions import EARLIER
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.records import Inputs, decide
from dq_pipeline.state.store import tables_of_dq
from dq_pipeline.warehouse.base import schema_parts, table_parts
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    cast,
    column,
    has_key_in,
    identifier,
    select,
)

SNAPSHOT = "dq_snapshot"
_CONTENT = "the source table"


@dataclass
class LiveSource(Source):
    """A source that is someone else's table or query."""

    origin: TableOrigin | None = None
    """Default: the one that the settings name."""

    @cached_property
    def origins(self) -> Sequence[TableOrigin]:
        return [self.origin or origin_of(self.store, self.settings, self.recent)]

    @property
    def engine_types(self) -> Mapping[str, str]:
        return self.origins[0].rows.engine_types

    def fingerprint(self) -> str:
        return joint_version(self.store, self.origins)

    @cached_property
    def dated(self) -> DatedRows | None:
        return DatedRows(self.origins[0], self.calendar) if self.calendar else None

    def preview(self, wanted: Sequence[str]) -> tuple[Columns, Sql | None]:
        return self.origins[0].rows.columns, self.origins[0].rows.source


@dataclass
class TableSource(LiveSource):
    copy = SNAPSHOT

    copies: bool = False
    """Whether to read a copy. A run that publishes does, so it publishes the rows it checked."""

    def partition_rows(self, rows: Rows, loads: Loads) -> SlicedRows:
        """A monitor reads its partitions where they stand."""
        assert self.dated
        return SlicedRows(self.dated.rows, self.dated.partition)

    def has_earlier_rows(self, loads: Loads) -> bool:
        return bool(self.source_counts([EARLIER]))

    def load(self, wanted: Wanted) -> RawBuild:
        """Copy the table if it has changed. A second call in the same run does nothing."""
        store, last = self.store, RawBuild.last(self.store)
        if last and last.finished and store.state.recall("copied by") == store.run_id:
            return last
        whole, erased = self.origins[0].rows, 0
        live = self.erased_keys.without(whole)
        if self.erased_keys.filters:
            erased = store.warehouse.count(whole.where(self.erased_keys.condition(whole)).source)
        plan = (
            decide(store, last, self._inputs(live, erased), full_refresh=wanted.full_refresh)
            if last
            else None
        )
        if last and plan and plan.action == "skip":
            store.state.remember(**{"copied by": store.run_id})
            return last
        with Changeset(store, last, plan) as changes:
            numbered = with_row_ids(live)
            copy = changes.replace(SNAPSHOT, numbered.source)
            new = numbered.over(copy).query()
            if store.has(SNAPSHOT):
                new = new.where(has_key_in([ROW_ID], "t", store.table(SNAPSHOT)).not_())
            build = RawBuild(
                columns=live.columns, new_rows=store.warehouse.count(new), erased=erased
            )
            inputs = self._inputs(live.over(copy), erased)
            store.state.note("copied by", store.run_id)
            return changes.commit(build, inputs)

    def ensure_loaded(self) -> None:
        self.load(Wanted())

    def raw(self, slices: Sequence[str] | None = None) -> Raw:
        table = self._copy() or with_row_ids(self.erased_keys.without(self.origins[0].rows))
        raw = as_raw(table, cast("", "text"), self.engine_types)
        return raw if slices is None else Raw(raw.names, raw.rows.where(exp.false()))

    def to_check(self, slices: Sequence[str] | None = None) -> Relation:
        if copy := self._copy():
            data = copy.only(name for name in copy.columns if name != ROW_ID)
            return data.over(data.query())
        return self.erased_keys.without(self.origins[0].rows)

    @property
    def version(self) -> str:
        last = RawBuild.last(self.store)
        return last.inputs.settings.get(_CONTENT, "") if last else ""

    @property
    def edition(self) -> str:
        return self.version

    def totals(self) -> Totals:
        last = RawBuild.required(self.store)
        return Totals(last.outputs[SNAPSHOT].rows + last.erased, erased=last.erased)

    def stored_rows(self) -> Relation | None:
        copy = self._snapshot() if self.store.has(SNAPSHOT) else None
        return as_raw(copy, cast("", "text")).rows if copy else None

    def erase(self, rows: Mapping[str, Collection[str]]) -> None:
        delete_rows(self.store, SNAPSHOT, ROW_ID, rows.get("", ()))
        self.store.state.remember(**{"copied by": None})  # A run that erases must count again.

    def _copy(self) -> Relation | None:
        return self._snapshot() if self.copies else None

    def _snapshot(self) -> Relation | None:
        last = RawBuild.last(self.store)
        if not (last and SNAPSHOT in last.outputs):
            return None
        columns = {**last.columns, ROW_ID: ORIGIN_COLUMNS["_row"]}
        return Relation(self.origins[0].rows.label, self.store.table(SNAPSHOT), columns)

    def _inputs(self, rows: Relation, erased: int) -> Inputs:
        content = fingerprint(
            self.origins[0].rows.label, rows.columns, content_totals(self.store, rows), erased
        )
        return Inputs(settings={_CONTENT: content})


def as_raw(table: Relation, load: Sql, engine_types: Mapping[str, str] | None = None) -> Raw:
    """`table` has the source's columns and `ROW_ID`."""
    own = [name for name in table.columns if name != ROW_ID]
    names = dict(zip(distinct_names(own), own, strict=True))
    origin = {
        "_row": column(ROW_ID),
        "_file": cast(table.label, "text"),
        "_line": cast(None, "integer"),
        "_load": load,
    }
    outputs = {name: column(stored) for name, stored in names.items()} | origin
    types = {name: table.columns[stored] for name, stored in names.items()}
    types |= {name: ORIGIN_COLUMNS[name] for name in origin}
    return Raw(
        list(names), Relation(table.label, select(outputs, table.source), types, engine_types or {})
    )


MAX_TABLES = 1_000


class TableSet(TableSource):
    @cached_property
    def by_name(self) -> dict[str, TableOrigin]:
        """The matching tables that the warehouse has now."""
        warehouse = self.store.warehouse
        schema, catalog = schema_parts(self.pattern, self.store.schema)
        present = warehouse.tables(schema, catalog)
        own = tables_of_dq(warehouse, schema, catalog, present)
        names = [name for name in present if name.lower() not in own and self._covers(name)]
        if len(names) > MAX_TABLES:
            raise DqError(f"{self.pattern} matches more than {MAX_TABLES:,} tables. Narrow it.")
        place = exp.Table(db=schema, catalog=catalog)
        tables = {name: place.copy() for name in names}
        for name, table in tables.items():
            table.set("this", identifier(name, exact=True))
        return {name: TableOrigin(self.store, tables[name], recent=self.recent) for name in names}

    @cached_property
    def origins(self) -> Sequence[TableOrigin]:
        return list(self.by_name.values())

    @property
    def pattern(self) -> str:
        assert self.settings.tables
        return self.settings.tables

    @property
    def dropped(self) -> list[str]:
        known = self.store.state.recall(self._key) or []
        return [name for name in known if self._covers(name) and not find_name(name, self.by_name)]

    @cached_property
    def tables(self) -> Mapping[str | None, Source]:
        origins = self.by_name.items()
        return {
            name: TableSource(self.store, self.settings, origin=origin) for name, origin in origins
        }

    def dropped_tables(self) -> list[str]:
        self.store.state.note(self._key, sorted([*self.by_name, *self.dropped]))
        return self.dropped

    def raw(self, slices: Sequence[str] | None = None) -> Raw:
        raise ConfigError(f"{self.store.pipeline} covers many tables. Name one of them.")

    def to_check(self, slices: Sequence[str] | None = None) -> Relation:
        return self.raw(slices).rows

    def accept(self) -> Iterator[str]:
        if dropped := self.dropped:
            self.store.state.note(self._key, sorted(self.by_name))
            yield from (f"dropped table '{name}'" for name in dropped)
        yield from super().accept()

    def _covers(self, name: str) -> bool:
        def matches(written: str) -> bool:
            return fnmatchcase(name.lower(), table_parts(written)[-1].lower())

        return matches(self.pattern) and not any(map(matches, self.settings.exclude))

    @property
    def _key(self) -> str:
        return f"tables in {'.'.join(table_parts(self.pattern)[:-1]).lower()}"
