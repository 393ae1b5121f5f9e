"""What a step of cleaning is. `repairs/steps.py` has the list."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from dq_pipeline.clean.cells import Cells
from dq_pipeline.clean.common import CommonSpellings
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.sources.base import Raw
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.base import Row
from dq_pipeline.warehouse.sql import Columns, Relation, Sql


class Batch(NamedTuple):
    """What a step may need besides the cells that it changes."""

    changes: Changeset
    raw: Raw
    """The source's rows that the cells came from."""
    common: CommonSpellings


class Step(ABC):
    """One way of changing cells. A step that reads only its own row needs two members."""

    @property
    @abstractmethod
    def columns(self) -> Sequence[str]:
        """The columns that it may change. Each gets a `_source` column."""

    @abstractmethod
    def apply(self, cells: Cells, batch: Batch) -> Cells:
        """Propose `CellChange`s to `cells.apply`, which labels and logs those that it allows."""

    def data(self) -> dict[str, str]:
        """By name, a fingerprint of each thing that it reads besides the rows and the settings."""
        return {}

    def store(
        self, changes: Changeset, changed: Collection[str], built: Relation | None
    ) -> list[Sql]:
        """Store the `data` that has `changed`. Returns queries of the `built` rows it alters."""
        return []

    def disputes(self, changes: Changeset, clean: Relation) -> Iterable[Sql]:
        """Queries of the cells that it leaves to a person."""
        return ()


class Overlay(Step):
    """Values that people gave for cells. They are kept in a table, and joined to rows by a key."""

    label: ClassVar[str]
    table: ClassVar[str]

    @abstractmethod
    def contents(self) -> tuple[Columns, Sequence[Any]] | None:
        """The table's columns and entries. None if the pipeline needs no such table."""

    @abstractmethod
    def rows_with(self, entries: list[Any], changes: Changeset, built: Relation) -> Iterable[Sql]:
        """Queries of the `_row` of the rows that these entries are about."""

    def comparable(self, entry: Row) -> Row:
        """What must differ between two entries for a row to come out otherwise."""
        return entry

    def data(self) -> dict[str, str]:
        return {self.label: fingerprint(self.contents())}

    def store(
        self, changes: Changeset, changed: Collection[str], built: Relation | None
    ) -> list[Sql]:
        if self.label not in changed or not (contents := self.contents()):
            return []
        (columns, entries), store, queries = contents, changes.store, []
        if built:
            stored = store.warehouse.rows(store.relation(self.table, columns).query())
            before, now = ({*map(self.comparable, side)} for side in (stored, entries))
            queries = [*self.rows_with(list(before ^ now), changes, built)] if before != now else []
        changes.replace_rows(self.table, columns, entries)
        return queries
