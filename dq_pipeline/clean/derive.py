"""Which rows a build derives, and taking them from raw text through the steps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from dq_pipeline.clean import numbers, times
from dq_pipeline.clean.cells import Cells
from dq_pipeline.clean.common import CommonSpellings
from dq_pipeline.clean.dedupe import DUPLICATES, Deduper
from dq_pipeline.clean.layout import Field
from dq_pipeline.clean.record import row_list
from dq_pipeline.clean.repairs.steps import Vote
from dq_pipeline.clean.settings import Cleaning
from dq_pipeline.clean.spellings import Evidence, Spellings, read_spellings
from dq_pipeline.clean.step import Batch, Step
from dq_pipeline.clean.typed import Typing
from dq_pipeline.config.names import name_key
from dq_pipeline.sources.base import Arrivals, Raw, Source
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.base import WarehouseError, WarehouseUnavailable
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    any_of,
    column,
    has_key_in,
    is_in,
    sql,
    union_all,
)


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
    evidence: Evidence
    slice_order: Sql | None
    """For `dedupe` by arrival: what orders rows before their arrival does."""

    @cached_property
    def vote(self) -> Vote | None:
        return next((step for step in self.steps if isinstance(step, Vote) and step.columns), None)

    def derive(self, raw: Raw, arrived: Raw) -> Derived:
        """`arrived` is the part of `raw` whose files have not been built before."""
        changes, corrected = self.changes, self.corrected
        earlier = () if raw is arrived else self.spelled_before
        spellings = read_spellings(changes, self.fields, raw, arrived, earlier, self.evidence)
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
                sql("$source = 'correction'", source=column(f"{name}_source")) for name in corrected
            ),
            rows=cells.rows.source,
        )
        found = changes.store.warehouse.rows(kinds)
        deduper = None
        if self.settings.dedupe:
            data = [field.name for field in self.fields]
            key = {name: name in self.settings.optional_key_parts for name in self.settings.key}
            rule = self.settings.dedupe
            deduper = Deduper(changes, cells.rows, data, rule, key, raw.rows, self.slice_order)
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


Placeholders = Mapping[str, Sequence[str]]


class Touched:
    def __init__(
        self,
        changes: Changeset,
        source: Source,
        arrivals: Arrivals,
        clean: Relation,
        dedupes: bool,
    ) -> None:
        self._changes, self._source, self._arrivals = changes, source, arrivals
        self._queries: list[Sql] = []
        self.arrived = source.raw(arrivals.added)
        self.gone: Sql | None = None
        """A query of the `_row` of built rows to take out, if any. `raw` sets it."""
        self.built = clean.only(name for name in clean.columns if name != "_faults")
        """The rows as they stand, including those in `duplicates`."""
        if dedupes:
            copies = self.built.over(changes.store.table(DUPLICATES))
            self.built = self.built.over(union_all([self.built.query(), copies.query()]))

    def add(self, queries: Iterable[Sql]) -> None:
        """Add queries that give the `_row` of rows to derive again."""
        self._queries += queries

    def add_peers(self, deduper: Deduper) -> bool:
        """Add the built rows that share a dedupe key with a touched row. True if there are any."""
        peers = self._changes.scratch(f"peers_{len(self._queries)}", deduper.peers(self.gone))
        if found := bool(self._changes.store.warehouse.count(peers)):
            self.add([row_list(peers)])
        return found

    def raw(self) -> Raw:
        """The rows to derive."""
        changes, removed = self._changes, self._arrivals.removed
        queries = list(self._queries)
        if removed:
            queries.append(row_list(self._source.raw(removed).rows.source))
        if queries:
            self.gone = changes.scratch("gone", row_list(union_all(queries)).distinct())
        if not self._queries:
            return self.arrived
        assert self.gone is not None
        whole = self._source.raw()
        again = whole.rows.where(changes.store.warehouse.is_listed(self.gone))
        parts = [again.source]
        if added := self._arrivals.added:
            earlier = again.where(is_in(column("_load"), added).not_())
            parts = [earlier.source, self.arrived.rows.query()]
        return Raw(whole.names, whole.rows.over(changes.scratch("raw_rows", union_all(parts))))

    def with_others(self, derived: Relation) -> Sql:
        """All rows as they will be after the patch, including copies."""
        others = self.built
        if self.gone is not None:
            others = others.where(has_key_in(["_row"], "t", self.gone).not_())
        return union_all([others.query(), self.built.over(derived.source).query()])


def emptied_rows(raw: Raw, fields: Sequence[Field], before: Placeholders) -> list[Sql]:
    """A query of the rows that hold a newly confirmed placeholder, if there is one."""
    conditions = [
        field.is_one_of(field.original(raw), new)
        for field in fields
        if (new := _newly_confirmed(field, before))
    ]
    return [row_list(raw.rows.source).where(any_of(conditions))] if conditions else []


def why_placeholders_rebuild(
    before: Placeholders, now: Placeholders, fields: Sequence[Field]
) -> str | None:
    if any(text not in now.get(name, ()) for name, texts in before.items() for text in texts):
        return "a placeholder is no longer confirmed"
    for field in fields:
        for text in _newly_confirmed(field, before) if field.type != "text" else ():
            says = numbers.decimal_mark, numbers.is_ambiguous, numbers.currency, times.day_order
            if any(say(text) for say in says):
                return f"a placeholder in {field.name} had a say in how its file was read"
    return None


def _newly_confirmed(field: Field, before: Placeholders) -> list[str]:
    return [text for text in field.placeholders if text not in before.get(name_key(field.name), ())]
