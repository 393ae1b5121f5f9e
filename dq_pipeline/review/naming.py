"""Naming a few rows. A row's name depends on whether another row has its key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from dq_pipeline.checks.tallies import proved_unique
from dq_pipeline.clean.build import Cleaner
from dq_pipeline.config.names import find_name
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.sources.base import load_of_row
from dq_pipeline.warehouse.sql import Relation, Sql, any_of, column, has_key_in, select, sql


@dataclass(frozen=True)
class RowNamer:
    pipeline: Pipeline
    cleaner: Cleaner
    clean: Relation

    def given(self, rows: Sql, ids: Sql, loads: Sequence[str]) -> Relation:
        """The source's text of some clean rows, which lie in `loads` if any are listed."""
        if self.cleaner.naming_key and not self._have_own_keys(rows):
            return self.cleaner.given_rows(among=ids)  # It trims every key of the source.
        return self.cleaner.given_unshared(loads, ids)

    @cached_property
    def all_keys_differ(self) -> bool:
        """True only if a check has shown it."""
        checks = self.pipeline.checks_of_all_rows
        return bool(self._key) and proved_unique(self.cleaner.store, checks, self._key)

    @cached_property
    def _key(self) -> list[str]:
        """The key's clean columns, if equal texts in the source are sure to be equal there."""
        kinds = self.clean.columns
        key = [name for part in self.cleaner.naming_key if (name := find_name(part, kinds))]
        reads_alike = {kinds[name] for name in key} <= {"text", "integer"}
        return key if reads_alike and not self.cleaner.changes_keys else []

    def _have_own_keys(self, rows: Sql) -> bool:
        """True only if no other row of the clean table has the key of one of these."""
        store, clean, key = self.cleaner.store, self.clean, self._key
        if not key or self.all_keys_differ:
            return bool(key)
        own = select({name: column(name) for name in (*key, "_row")}, rows)
        is_empty = any_of(sql("$part IS NULL", part=column(name)) for name in key)
        alike = clean.only([*key, "_row"]).where(has_key_in(key, "t", own))
        doubts = sql(
            """SELECT (SELECT COUNT(*) FROM $own AS o WHERE $is_empty) + (SELECT COUNT(*) FROM (
              SELECT 1 AS one FROM $alike AS a GROUP BY $key HAVING COUNT(*) > 1) AS shared)""",
            own=own,
            is_empty=is_empty,
            alike=alike.source,
            key=list(map(column, key)),
        )
        return not store.warehouse.value(doubts)

    def loads_of(self, rows: Relation) -> list[str]:
        """None are listed for a source that has no deliveries."""
        listing = select({"load_id": load_of_row()}, rows.source).distinct()
        return self.current(load for (load,) in self.cleaner.store.warehouse.rows(listing))

    def current(self, loads: Iterable[str]) -> list[str]:
        return sorted({*loads} & {*self.cleaner.source.deliveries.current()})
