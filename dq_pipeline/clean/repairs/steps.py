"""The repairs that need no model, in order. Each proposes changes, and `Cells` applies them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from dq_pipeline.clean.arrival import Arrival
from dq_pipeline.clean.cells import CellChange, Cells, is_unreadable
from dq_pipeline.clean.decisions import IN_FORCE, Decided, Decision, decided_cells, rows_with_text
from dq_pipeline.clean.layout import Field
from dq_pipeline.clean.open_cells import LOOKUP, RepairTarget, Targets, is_among
from dq_pipeline.clean.record import row_list
from dq_pipeline.clean.repairs.compute import BY_RULES, Expression, Formulas, readers_last
from dq_pipeline.clean.repairs.lookup import LookupTable
from dq_pipeline.clean.repairs.standardize import Matching, rows_respelt
from dq_pipeline.clean.repairs.verdicts import Verdicts
from dq_pipeline.clean.repairs.votes import Rule, VoteCount
from dq_pipeline.clean.settings import Cleaning, Lookup
from dq_pipeline.clean.step import Batch, Overlay, Step
from dq_pipeline.models.base import Kind
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.base import Patch
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    all_of,
    column,
    has_key_in,
    select,
    sql,
)

_BALLOTS = "dq_ballots"
"""For each kept row, the cells that `repair` reads, as they were before any `repair` rule ran."""


@dataclass(frozen=True)
class StepInputs:
    """What the steps are made from."""

    settings: Cleaning
    fields: Sequence[Field]
    targets: Targets
    decided: Decided
    lookups: Sequence[LookupTable]
    arrival: Arrival

    def expression(self, name: str, written: str) -> Expression:
        return Formulas(self.settings, self.arrival).expression(name, written)

    def lookup(self, name: str, settings: Lookup) -> LookupTable:
        return next(t for t in self.lookups if (t.column, t.settings) == (name, settings))

    def fill_lookup(self, name: str) -> LookupTable | None:
        fill = self.settings.columns[name].fill
        return self.lookup(name, fill.lookup) if fill and fill.lookup else None

    def open(self, kind: Kind) -> list[RepairTarget]:
        return [target for target in self.targets.of_models if target.kind == kind]


def repair_steps(given: StepInputs) -> list[Step]:
    """They follow the corrections and the mends. `dedupe` comes before `Vote`, or else last."""
    return [
        step(given) for step in (Compute, Standardize, Vote, Copy, FillByRule, Decide, Recompute)
    ]


@dataclass
class Compute(Step):
    given: StepInputs

    @property
    def columns(self) -> list[str]:
        return [name for name, rules in self.given.settings.columns.items() if rules.compute]

    def apply(self, cells: Cells, batch: Batch) -> Cells:
        """Expressions read the cells as loaded. New columns have no cells, so they go first."""
        given, warehouse = self.given, batch.changes.store.warehouse
        columns = given.settings.columns.items()
        waiting = {n: given.expression(n, rules.compute) for n, rules in columns if rules.compute}
        loaded = {field.name for field in given.fields if field.headers}
        for name in readers_last({n: e.reads for n, e in waiting.items() if n not in loaded}):
            cells = cells.apply("compute", [waiting.pop(name).computed(warehouse, cells.rows)])
        return cells.apply("compute", [e.computed(warehouse, cells.rows) for e in waiting.values()])


@dataclass
class Standardize(Step):
    given: StepInputs

    @property
    def columns(self) -> list[str]:
        return [target.name for target in self.given.open("spelling")]

    def apply(self, cells: Cells, batch: Batch) -> Cells:
        matching = Matching(batch.changes, self.given.decided, batch.common)
        return cells.apply("standardize", matching.standardized(cells.rows))


@dataclass
class Vote(Step):
    """`repair`: the one step that reads other rows, so the votes are counted before it applies."""

    given: StepInputs
    _counts: list[VoteCount] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return [target.name for target in self._targets]

    @property
    def warnings(self) -> list[str]:
        """A sentence for each rule that may be no dependency."""
        return [warning for votes in self._counts if (warning := votes.warning())]

    def count_votes(
        self, changes: Changeset, kept: Relation, gone: Sql | None, *, rebuild: bool
    ) -> None:
        """Find the wrong cells among `kept` and, unless in a rebuild, the built rows not `gone`."""
        rules = list(self._rules(changes, kept))
        read = [
            name for rule in rules for name in (*rule.keys, rule.column, f"{rule.column}_source")
        ]
        ballots = kept.only(["_row", *read])
        if limited := [rule for rule in rules if rule.where]:
            dialect = self.given.settings.dialect
            among = {r.flag: is_among(r.where or "", dialect, kept) for r in limited}
            query = select(ballots.all_columns() | among, kept.source)
            ballots = Relation("", query, {**ballots.columns, **dict.fromkeys(among, "boolean")})
        if rebuild:
            changes.replace(_BALLOTS, ballots.query())
        else:  # Both are copied, as more rows may yet be derived.
            added = ballots.over(changes.scratch("new_ballots", ballots.query())).query()
            removed = gone and changes.scratch("old_ballots", row_list(gone))
            changes.patch(_BALLOTS, Patch(ballots.columns, added, removed))
        ballots = ballots.over(changes.after(_BALLOTS))
        verdicts = Verdicts(changes, self._targets)
        voters = verdicts.as_decided(ballots, rules, self.given.decided)
        self._counts = [VoteCount(changes, rule, ballots, voters[rule.column]) for rule in rules]
        verdicts.reach(ballots, self._counts, self.given.decided)

    def overturned(self, changes: Changeset, kept: Relation) -> Sql | None:
        """A query of the other built rows whose verdict the count changed, if there are any."""
        others = row_list(Verdicts(changes, self._targets).rows_changed()).where(
            has_key_in(["_row"], "t", kept.source).not_()
        )
        still_there = others.where(has_key_in(["_row"], "t", changes.after(_BALLOTS)))
        listed = changes.scratch("overturned", still_there)
        return row_list(listed) if changes.store.warehouse.count(listed) else None

    def apply(self, cells: Cells, batch: Batch) -> Cells:
        proposals = Verdicts(batch.changes, self._targets).proposals() if self._targets else ()
        return cells.apply("repair", map(self._unless_computed_from, proposals))

    def disputes(self, changes: Changeset, clean: Relation) -> Iterable[Sql]:
        return Verdicts(changes, self._targets).disputes(clean) if self._targets else ()

    @property
    def _targets(self) -> list[RepairTarget]:
        return [target for target in self.given.targets.of_rules if target.rules.repair]

    def _rules(self, changes: Changeset, rows: Relation) -> Iterator[Rule]:
        numbers = count()
        for at, target in enumerate(self._targets):
            allowed = None
            if values := target.reference.values:
                texts = changes.upload(f"allowed_{at}", {"value": "text"}, zip(values))
                kind = rows.columns[target.name]
                allowed = select({"value": target.typed(column("value"), kind)}, texts)
            for setting in target.rules.repair:
                lookup = self.given.lookup(target.name, setting.lookup) if setting.lookup else None
                keys = list(map(rows.name_of, setting.keys))
                yield Rule(
                    next(numbers), target.name, keys, setting.apply, lookup, allowed, setting.where
                )

    def _unless_computed_from(self, change: CellChange) -> CellChange:
        """Skip unreadable cells that `compute` read as NULL, so their rows stay quarantined."""
        columns, dialect = self.given.settings.columns.values(), self.given.settings.dialect
        if not any(rules.computes_from(change.column, dialect) for rules in columns):
            return change
        return replace(change, when=all_of([change.when, is_unreadable(change.column, "t").not_()]))


@dataclass
class Copy(Step):
    given: StepInputs

    @property
    def columns(self) -> list[str]:
        return [target.name for target in self.given.open("blank") if target.copied_from]

    def apply(self, cells: Cells, batch: Batch) -> Cells:
        matching = Matching(batch.changes, self.given.decided, batch.common)
        return cells.apply("fill", matching.copied(cells.rows))


@dataclass
class FillByRule(Step):
    """`fill.sql` and `fill.lookup`. It also keeps the copies of the lookups that `Vote` reads."""

    given: StepInputs

    @property
    def columns(self) -> list[str]:
        return [target.name for target in (*self.given.open("blank"), *self.given.targets.of_rules)]

    def apply(self, cells: Cells, batch: Batch) -> Cells:
        """Each column is filled after the columns that it reads."""
        given, changes, dialect = self.given, batch.changes, self.given.settings.dialect
        filled = {target.name: target for target in given.open("blank")}
        reads = {n: [read for _, read in filled[n].rules.names_read(dialect)] for n in filled}
        for name in readers_last(reads):
            if written := filled[name].rules.expressions.get(("fill", "sql")):
                change = given.expression(name, written).filled(changes.store.warehouse, cells.rows)
                cells = _filled(cells, filled[name], change)
            if lookup := given.fill_lookup(name):
                text = lookup.input_text(cells.rows, "t")
                if join := given.decided.join(changes, name, LOOKUP, text, "d"):
                    cells = cells.apply("fill", [decided_cells(filled[name], cells.rows, join)])
                cells = _filled(cells, filled[name], lookup.filled(changes, cells.rows))
        return cells

    def data(self) -> dict[str, str]:
        return {lookup.name: lookup.version for lookup in self.given.lookups}

    def store(
        self, changes: Changeset, changed: Collection[str], built: Relation | None
    ) -> list[Sql]:
        queries = []
        for lookup in {t.name: t for t in self.given.lookups if t.name in changed}.values():
            lookup.copy(changes, self.given.fields)
            if built and lookup == self.given.fill_lookup(lookup.column):
                queries.append(lookup.rows_changed(changes, _not_from_source(built, lookup.column)))
        return queries

    def disputes(self, changes: Changeset, clean: Relation) -> Iterator[Sql]:
        for target in self.given.targets.of_rules:
            if lookup := self.given.fill_lookup(target.name):
                yield lookup.disputes(changes, clean, target)


@dataclass
class Decide(Overlay):
    """Reviewers' answers for blanks. It also keeps the decisions that the earlier steps read."""

    given: StepInputs

    label = "the decisions"
    table = IN_FORCE.name

    @property
    def columns(self) -> list[str]:
        return [target.name for target in self.given.open("blank")]

    def contents(self) -> tuple[Columns, Sequence[Decision]] | None:
        is_asked = any(self.given.targets)
        return (IN_FORCE.columns, self.given.decided.in_force) if is_asked else None

    def apply(self, cells: Cells, batch: Batch) -> Cells:
        return cells.apply("decision", self.given.decided.on_blanks(batch.changes, cells.rows))

    def rows_with(self, entries: list[Any], changes: Changeset, built: Relation) -> Iterator[Sql]:
        """The rows of a decision on a `repair` are found when the votes are counted."""
        decisions = list(map(Decision._make, entries))
        yield from rows_respelt(changes, self.given.targets.of_models, decisions, built)
        for at, target in enumerate(self.given.open("blank")):
            inputs = {"blank": target.input_text(built)}
            if lookup := self.given.fill_lookup(target.name):
                inputs[LOOKUP] = lookup.input_text(built)
            for kind, text in inputs.items():
                if texts := {d.input_text for d in decisions if d.is_about(target.name, kind)}:
                    rows = _not_from_source(built, target.name)
                    yield rows_with_text(changes, f"decided_{kind}_{at}", rows, text, texts)


@dataclass
class Recompute(Step):
    """`compute` again, in the rows in which a later step changed what it reads."""

    given: StepInputs

    @property
    def columns(self) -> list[str]:
        return []

    def apply(self, cells: Cells, batch: Batch) -> Cells:
        formulas = Formulas(self.given.settings, self.given.arrival)
        columns = self.given.settings.columns.items()
        new = {field.name for field in self.given.fields if not field.headers}
        changed = [n for n, own in columns if own.has_open_cells or (own.compute and n not in new)]
        return formulas.again(batch.changes.store.warehouse, cells, changed, BY_RULES)


def _filled(cells: Cells, target: RepairTarget, change: CellChange) -> Cells:
    return cells.apply("fill", [replace(change, when=target.where_filled(change.when, cells.rows))])


def _not_from_source(built: Relation, name: str) -> Relation:
    return built.where(sql("$source IS DISTINCT FROM 'source'", source=column(f"{name}_source")))
