"""`source: {tables: …}`: each table that matches a pattern, monitored where it stands."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from sqlglot import exp

from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.sources.base import Raw, Source
from dq_pipeline.sources.table import TableSource
from dq_pipeline.sources.table_origin import TableOrigin
from dq_pipeline.state.store import tables_of_dq
from dq_pipeline.warehouse.base import schema_parts, table_parts
from dq_pipeline.warehouse.sql import Relation, identifier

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
