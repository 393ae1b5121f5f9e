"""The clean stage's build record, and its journal of the rows that each patch changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from dq_pipeline.state.records import Build
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Columns, Relation, Sql, column, select, sql

JOURNAL = "dq_journal"
"""Clean rows that a patch took out (sign -1) or put in (sign 1)."""
JOURNAL_COLUMNS: Columns = {"_dq_build": "integer", "_dq_sign": "integer"}


class CleanBuild(Build):
    stage = "clean"
    user_text = ["correction_problems", "doubtful_rules", "placeholders", "common_spellings"]

    columns: Columns
    fields: list[str] = []
    """The columns that hold the rows' own cells."""
    inherited: list[str] = []
    """Those of them that are another pipeline's row ids and provenance."""
    traced: list[str] = []
    """Columns that have a `_source` column."""
    labels: dict[str, str] = {}
    """By the `name_key` of each name that a column has had, its `Field.label`."""
    spelled: list[str] = []
    """Columns that have rows in `dq_spellings`."""
    placeholders: Mapping[str, Sequence[str]] = {}
    """The confirmed placeholders, by the `name_key` of their column."""
    common_spellings: Mapping[str, Sequence[str]] = {}
    correction_problems: list[tuple[str, str]] = []
    """Each problem's `file:line`, and its message."""
    unplaced_mends: int = 0
    """How many mends do not apply, because several rows now have their key."""
    doubtful_rules: list[str] = []
    """A sentence for each `repair` rule that may be no dependency."""
    position: int = 0
    """The source's position at this build."""
    journal_since: int = 0
    """The journal has every change after this version."""
    last_removal: int = 0
    """The version of the last patch that took a row out, if only to put it in again."""

    def table(self, store: Store) -> Relation:
        return store.relation(store.pipeline, self.columns)

    def journal(self, store: Store, version: int) -> "Journal | None":
        """What changed after a version of this lineage; None if the journal has moved on."""
        return Journal(store, self, version) if version >= self.journal_since else None


def row_list(rows: Sql) -> exp.Select:
    return select({"_row": column("_row")}, rows)


def clean_table(store: Store) -> Relation:
    return CleanBuild.required(store).table(store)


@dataclass(frozen=True)
class Journal:
    """The rows that patches changed after the version `since`."""

    store: Store
    build: CleanBuild
    since: int

    @property
    def is_empty(self) -> bool:
        return self.since >= self.build.version

    @property
    def has_removals(self) -> bool:
        return self.since < self.build.last_removal

    def entries(self) -> Relation:
        columns = {**self.build.columns, **JOURNAL_COLUMNS}
        later = sql("_dq_build > $since", since=self.since)
        return Relation(self.store.pipeline, self.store.table(JOURNAL), columns).where(later)

    def added(self) -> Relation:
        """The rows put in. A count over the table grows by these, less the `removed` ones."""
        return self._where(self.entries().source, sql("_dq_sign = 1"))

    def removed(self) -> Relation:
        return self._where(self.entries().source, sql("_dq_sign = -1"))

    def current(self) -> Relation:
        """The changed rows that the table has now."""
        if not self.has_removals:
            return self.added()
        last = "ROW_NUMBER() OVER (PARTITION BY _row ORDER BY _dq_build DESC, _dq_sign DESC) = 1"
        return self._where(self.entries().query().qualify(sql(last)), sql("_dq_sign = 1"))

    def _where(self, entries: Sql, condition: Sql) -> Relation:
        return self.build.table(self.store).over(entries).where(condition)
