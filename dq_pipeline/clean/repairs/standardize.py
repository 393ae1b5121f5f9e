"""`standardize` and `copy`: texts that are matched with a column's `values`, without a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dq_pipeline.clean.cells import CellChange, Join, may_change
from dq_pipeline.clean.common import CommonSpellings
from dq_pipeline.clean.decisions import Decided, Decision, rows_with_text
from dq_pipeline.clean.open_cells import RepairTarget
from dq_pipeline.clean.repairs.distance import Speller
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import fold
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger
from dq_pipeline.warehouse.sql import Relation, Sql, all_of, column, select, sql
from dq_pipeline.warehouse.value_sql import as_written


class Resolution(NamedTuple):
    """What became of one distinct text. `source` is NULL while it stays open.

    An empty `value` empties the cell.
    """

    column_name: str
    kind: str
    input_text: str
    within_value: str
    value: str | None = None
    source: str | None = None
    reason: str | None = None


_RESOLUTIONS = Ledger("resolutions", Resolution)


@dataclass(frozen=True)
class Matching:
    """Proposes the cell changes of `standardize` and of `fill.copy`."""

    changes: Changeset
    decided: Decided
    common: CommonSpellings

    def standardized(self, rows: Relation) -> Iterator[CellChange]:
        targets = [target for target in self.decided.filled if target.kind == "spelling"]
        for target, join in zip(targets, self._joins("standardized", targets, rows), strict=True):
            assert join
            resolution = {name: column(name, join.alias) for name in Resolution._fields}
            yield CellChange(
                target.name,
                when=sql("$source IS NOT NULL", **resolution),
                after=sql(
                    "NULLIF(COALESCE($value, $own), '')", own=column(target.name, "t"), **resolution
                ),
                source=resolution["source"],
                evidence=resolution["reason"],
                joins=[join],
                provenance={"typed": (resolution["input_text"], "text")},
            )

    def copied(self, rows: Relation) -> Iterator[CellChange]:
        targets = [target for target in self.decided.filled if target.copied_from]
        for target, join in zip(targets, self._joins("copies", targets, rows), strict=True):
            kind = rows.columns[target.name]
            value = target.typed(column("value", join.alias), kind) if join else _copy(target, rows)
            when, evidence = sql("$value IS NOT NULL", value=value), f"from {target.copied_from}"
            when = target.where_filled(when, rows)
            yield CellChange(target.name, when, value, "copy", evidence, [join] if join else [])

    def _joins(
        self, table: str, targets: Sequence[RepairTarget], rows: Relation
    ) -> Iterator[Join | None]:
        """Yield a join to each target's resolutions, or None for a target without `values`."""
        listed = [target for target in targets if target.reference.values]
        resolutions = (
            resolution for target in listed for resolution in self._resolutions(target, rows)
        )
        stored = self.changes.upload(table, _RESOLUTIONS.columns, resolutions) if listed else None
        for at, target in enumerate(targets):
            if stored is not None and target.reference.values:
                same = target.matches(rows, "t", f"r{at}", _text(target, rows, "t"))
                yield Join(stored, f"r{at}", all_of([_is_candidate(target, rows, "t"), same]))
            else:
                yield None

    def _resolutions(self, target: RepairTarget, rows: Relation) -> Iterator[Resolution]:
        reference = target.reference
        speller = Speller(reference, self.common.get(target.name, ()))
        decisions = sorted(d for d in self.decided.in_force if d.is_about(target.name, "spelling"))
        exactly = {(decision.input_text, decision.within_value): decision for decision in decisions}
        alike = {
            (fold(decision.input_text), fold(decision.within_value)): decision
            for decision in decisions
        }

        def resolved(text: str, group: str) -> Resolution:
            unresolved = Resolution(target.name, target.kind, text, group)
            if (listed := reference.match(text, group)) in reference.allowed(group):
                return unresolved._replace(value=listed, source="matched")
            if decision := exactly.get((text, group)) or alike.get((fold(text), fold(group))):
                empties = decision.action == "empty" and target.kind == "spelling"
                value = "" if empties else decision.value
                return unresolved._replace(value=value, source="review", reason=decision.story)
            if target.rules.standardize and (match := speller.resolve(text, group)):
                reason = f"spelling distance {match.edits}" if match.edits else "same name"
                return unresolved._replace(value=match.value, source="matched", reason=reason)
            return unresolved

        keys = {"input_text": _text(target, rows), "within_value": target.within_value(rows)}
        distinct = select(keys, rows.source).where(_is_candidate(target, rows)).distinct()
        for batch in self.changes.store.warehouse.batches(distinct):
            for text, group in batch:
                if text and (target.kind == "blank" or text not in reference.allowed(group)):
                    yield resolved(text, group)


def rows_respelt(
    changes: Changeset,
    targets: Sequence[RepairTarget],
    decisions: Sequence[Decision],
    built: Relation,
) -> Iterator[Sql]:
    """Select the rows that spelling decisions affect, ignoring case, accents and spacing."""
    for at, target in enumerate(targets):
        decided = {fold(d.input_text) for d in decisions if d.is_about(target.name, "spelling")}
        if decided and (target.copied_from or target.kind == "spelling"):
            copied = target.copied_from
            text = built.text(copied) if copied else target.input_text(built)
            batches = changes.store.warehouse.batches(select({"t": text}, built.source).distinct())
            alike = {
                spelling
                for batch in batches
                for (spelling,) in batch
                if spelling and fold(spelling) in decided
            }
            yield rows_with_text(changes, f"respelt_{at}", built, text, alike)


def _text(target: RepairTarget, rows: Relation, of: str | None = None) -> Sql:
    return rows.text(target.copied_from or target.name, of)


def _is_candidate(target: RepairTarget, rows: Relation, of: str | None = None) -> Sql:
    return (
        target.is_open(rows, of)
        if target.kind == "blank"
        else may_change("standardize", target.name, of)
    )


def _copy(target: RepairTarget, rows: Relation) -> Sql:
    other, kind = rows.name_of(target.copied_from or ""), rows.columns[target.name]
    if kind == "text" and target.repaired.get(other):
        # A spelling that is still open in the other column would look settled in this one.
        return sql(
            "CASE WHEN $typed IS NULL OR $typed <> $text THEN $text END",
            typed=column(f"{other}_typed", "t"),
            text=rows.text(other, "t"),
        )
    if kind == "text":
        return rows.text(other, "t")
    if rows.columns[other] != kind:
        raise DqError(f"To copy '{other}' into '{target.name}', give both `type: {kind}`.")
    if kind == "decimal":  # A number with more places than this column has is not copied.
        copy = target.typed(rows.text(other, "t"), kind)
        return sql("CASE WHEN $copy = $other THEN $copy END", copy=copy, other=column(other, "t"))
    return as_written(column(other, "t"), kind)
