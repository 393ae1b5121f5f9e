"""Deriving clean rows from raw ones: typing, corrections, and the repairs that need no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from dq_pipeline.cells.precedence import Cells
from dq_pipeline.clean.common import CommonSpellings
from dq_pipeline.clean.dedupe import Deduper
from dq_pipeline.clean.layout import Field
from dq_pipeline.clean.settings import Cleaning
from dq_pipeline.clean.spellings import Spellings, read_spellings
from dq_pipeline.clean.step import Batch, Step
from dq_pipeline.clean.steps import Vote
from dq_pipeline.clean.typed import Typing
from dq_pipeline.sources.base import Raw
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.base import WarehouseError, WarehouseUnavailable
from dq_pipeline.warehouse.sql import Relation, Sql, any_of, column, sql


class Derived(NamedTuple):
    cells: Cells
    """The rows, in a work table that still has their copies."""
    typing: Typing
    spellings: Spellings
    deduper: Deduper | None
    faults: str
    """All rows' distinct `_faults` before any repair, joined into one text."""
    has_corrections: bool

    @property
    def rows(self) -> Relation:
        return self.cells.rows

    def log(self) -> list[Sql]:
        return self.typing.changes(self.rows.source, self.faults) + self.cells.log()


@dataclass(frozen=True)
class Derivation:
    """Turns raw rows into clean ones, for a rebuild or a patch alike."""

    changes: Changeset
    settings: Cleaning
    fields: Sequence[Field]
    steps: Sequence[Step]
    corrected: Sequence[str]
    """The columns for which the corrections file has an entry."""
    traced: Sequence[str]
    spelled_before: Sequence[str]
    common: CommonSpellings

    @cached_property
    def vote(self) -> Vote | None:
        return next((step for step in self.steps if isinstance(step, Vote) and step.columns), None)

    def derive(self, raw: Raw, arrived: Raw) -> Derived:
        """`arrived` is the part of `raw` whose files have not been built before."""
        changes, corrected = self.changes, self.corrected
        earlier = () if raw is arrived else self.spelled_before
        spellings = read_spellings(changes, self.fields, raw, arrived, earlier)
        repaired = {name for step in self.steps for name in step.columns}
        timezone = self.settings.timezone
        typing = Typing(
            changes, raw, self.fields, spellings, timezone, self.traced, repaired, corrected
        )
        cells = self._applied(self.steps[: self._before_dedupe], typing.cells(), raw)
        cells = cells.stored(partial(self._store, "derived_rows" if cells.notes else self._name))
        kinds = sql(
            "SELECT DISTINCT $faults, $corrected AS corrected FROM $rows AS t",
            faults=column(typing.faults_column),
            corrected=any_of(
                sql("$source = 'correction'", source=column(f"{one}_source")) for one in corrected
            ),
            rows=cells.rows.source,
        )
        found = changes.store.warehouse.rows(kinds)
        deduper = None
        if self.settings.dedupe:
            data = [field.name for field in self.fields]
            rule, key = self.settings.dedupe, self.settings.key
            deduper = Deduper(changes, cells.rows, data, rule, key, raw.rows)
        faults = "".join(marks for marks, _ in found)
        has_corrections = any(is_corrected for _, is_corrected in found)
        return Derived(cells, typing, spellings, deduper, faults, has_corrections)

    def finish(self, derived: Derived) -> Derived:
        """Apply the later repairs. Call this after the copies are moved and the votes counted."""
        if not (later := self.steps[self._before_dedupe :]):
            return derived
        cells = self._applied(later, derived.cells, derived.typing.raw)
        store = partial(self._store, "repaired_rows")
        return derived._replace(cells=cells.stored_since(derived.cells, store))

    def write(self, derived: Derived, gone: Sql | None) -> None:
        rows = derived.rows
        if derived.cells.notes:
            self.changes.write(self._name, rows.columns, rows.query(), gone)
        else:  # The work table has no other columns, so it need not be copied.
            self.changes.put(self._name, rows.columns, gone)

    @property
    def _before_dedupe(self) -> int:
        """How many steps run before the copies are dropped, so that no copy has a vote."""
        return next(
            (at for at, step in enumerate(self.steps) if step is self.vote), len(self.steps)
        )

    def _applied(self, steps: Sequence[Step], cells: Cells, raw: Raw) -> Cells:
        for step in steps:
            cells = step.apply(cells, Batch(self.changes, raw, self.common))
        return cells

    def _store(self, name: str, rows: Sql) -> Sql:
        """Store rows. The pipeline file's SQL first runs here, so an error points to that SQL."""
        try:
            return self.changes.scratch(name, rows)
        except WarehouseError as error:
            expressions = [
                f"{'.'.join([name, *place])}: `{written}`"
                for name, rules in self.settings.columns.items()
                for place, written in rules.expressions.items()
            ]
            if isinstance(error, WarehouseUnavailable) or not expressions:
                raise
            raise WarehouseError(
                f"{error}\nA row may not suit one of these: {'; '.join(expressions)}. "
                "Give the column that it reads a `type`, or use TRY_CAST."
            ) from None

    @property
    def _name(self) -> str:
        return self.changes.store.pipeline
