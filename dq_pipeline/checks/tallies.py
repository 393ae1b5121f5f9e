"""Counts that a check keeps between runs, so that it reads only the rows that came and went."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic import BaseModel, ValidationError
from sqlglot import exp

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.evaluate import (
    MAX_GROUPS,
    Groups,
    Measured,
    Scoped,
    conclude,
    measure,
    with_evidence,
)
from dq_pipeline.checks.key_rules import Unique
from dq_pipeline.checks.queries import reads_own_row_only, reads_own_table_only
from dq_pipeline.checks.result import Examples, Result, worst_first
from dq_pipeline.checks.row_rule import Remark, RowRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.record import CleanBuild
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name
from dq_pipeline.state.records import Stage, code_version
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline.warehouse.sql import Relation


class Delta(NamedTuple):
    """The rows that a table has gained and lost. A side with no rows is None."""

    added: Relation | None = None
    removed: Relation | None = None


Deltas = Callable[[Check], Delta]


class Tally(BaseModel):
    """One check's stored counts by group, with its last examples."""

    key: str
    """The fingerprint of the SQL that counted."""
    groups: list[tuple[str | None, dict[str, int]]]
    first_failure: Remark | None = None
    examples: Examples | None = None


class Tallies(BaseModel):
    """The tallies of one stage's checks, for its table as it was at `position` of `lineage`."""

    code: str
    lineage: str
    position: int
    checks: dict[str, Tally] = {}

    @classmethod
    def last(cls, store: Store, stage: Stage, lineage: str) -> "Tallies | None":
        try:
            stored = cls.model_validate(store.state.recall(f"tallies {stage}"))
        except ValidationError:
            return None
        return stored if (stored.code, stored.lineage) == (code_version(), lineage) else None


class Counted(NamedTuple):
    results: list[Result]
    tallies: dict[str, Tally]

    def note(self, store: Store, stage: Stage, lineage: str, position: int) -> None:
        kept = Tallies(code=code_version(), lineage=lineage, position=position, checks=self.tallies)
        store.state.note(f"tallies {stage}", kept.model_dump(mode="json"))


def tally_checks(
    checks: Sequence[Scoped], last: Tallies | None = None, deltas: Deltas | None = None
) -> Counted:
    """Like `evaluate`, but add evidence, and update the `last` tallies by `deltas` if possible."""
    keys = {check.name: _tally_key(check, scope) for check, scope in checks}
    usable = {
        name: tally
        for name, tally in (last.checks if last and deltas else {}).items()
        if tally.key == keys.get(name)
    }
    tallied = [(check, scope) for check, scope in checks if check.name in usable]
    adjusted = _adjusted(tallied, usable, deltas)
    measured = measure([(check, scope) for check, scope in checks if check.name not in adjusted])
    counted = Counted([], {})
    for check, scope in checks:
        kept = adjusted.get(check.name)
        groups = dict(kept.groups) if kept else measured[check.name]
        results, tally = _concluded(check, scope, groups, kept or Tally(key="", groups=[]))
        counted.results.extend(results)
        if (key := keys[check.name]) and not isinstance(groups, DqError):
            figures = [
                (name, {n: int(v or 0) for n, v in counts.items()})
                for name, counts in groups.items()
            ]
            counted.tallies[check.name] = tally.model_copy(update={"key": key, "groups": figures})
    return counted


def proved_unique(store: Store, checks: Sequence[Check], key: Sequence[str]) -> bool:
    """Whether one of these checks has found that no two rows of the clean table share the key."""
    built = CleanBuild.last(store)
    tallies = built and Tallies.last(store, "clean", built.lineage)
    if not (built and tallies) or tallies.position != built.version:
        return False
    return any(
        isinstance(check, Unique)
        and not (check.where or check.by or check.allows_null)
        and all(find_name(name, key) for name in check.columns or [check.subject or ""])
        and (tally := tallies.checks.get(check.name))
        and not any(figures["failing"] for _, figures in tally.groups)
        for check in checks
    )


def _tally_key(check: Check, scope: Scope) -> str | None:
    """Return None unless the check only counts, and its counts depend on the table alone."""
    try:
        figures = check.figures(scope)
        trees = [*figures.values(), *scope.groups]
    except WarehouseUnavailable:
        raise
    except DqError:
        return None
    if not figures or not all(map(_is_a_count, figures.values())):
        return None
    if _trusts_published_rows(check):
        return fingerprint(check.signature(), list(scope.relation.columns))
    if not all(map(reads_own_table_only, trees)):
        return None
    return fingerprint(check.signature(), list(scope.relation.columns), [t.sql() for t in trees])


def _is_a_count(figure: exp.Expr) -> bool:
    return isinstance(figure, exp.CountIf | exp.Count) and not isinstance(figure.this, exp.Distinct)


def _trusts_published_rows(check: Check) -> bool:
    return isinstance(check, RowRule) and check.published_rows_pass


def _adjusted(
    checks: Sequence[Scoped], tallies: Mapping[str, Tally], deltas: Deltas | None
) -> dict[str, Tally]:
    """Update the tallies that the changed rows alone can update, and leave out the others."""
    adjusted: dict[str, Tally] = {}
    sides: tuple[list[Scoped], list[Scoped]] = [], []
    around: tuple[Measured, Measured] = {}, {}
    for check, scope in checks:
        delta = deltas(check) if deltas else Delta()
        row_by_row = any(delta) and (
            _trusts_published_rows(check)
            or all(map(reads_own_row_only, check.figures(scope).values()))
        )
        if row_by_row or not any(delta):
            adjusted[check.name] = tallies[check.name]
        elif counts := _figures_around(check, scope, delta):
            adjusted[check.name] = tallies[check.name]
            for measured, figures in zip(around, counts, strict=True):
                measured[check.name] = {None: figures}
        for side, rows in zip(sides, delta, strict=True):
            if rows and row_by_row:
                side.append((check, replace(scope, relation=rows)))
    added, removed = (
        measure(side, few_rows=True) | more for side, more in zip(sides, around, strict=True)
    )
    for check, _ in checks:
        if check.name in added or check.name in removed:
            tally = _with_delta(check, adjusted.pop(check.name), added, removed)
            adjusted |= {check.name: tally} if tally else {}
    return adjusted


def _figures_around(
    check: Check, scope: Scope, delta: Delta
) -> tuple[dict[str, int], dict[str, int]] | None:
    try:
        return check.figures_around(scope, *delta)
    except WarehouseUnavailable:
        raise
    except DqError:  # Counting the whole table reports it.
        return None


def _with_delta(check: Check, tally: Tally, added: Measured, removed: Measured) -> Tally | None:
    groups: Groups = {name: dict(figures) for name, figures in tally.groups}
    lost_failing_rows = False
    for sign, side in ((1, added.get(check.name, {})), (-1, removed.get(check.name, {}))):
        if isinstance(side, DqError):
            return None
        for name, figures in side.items():
            total = groups.setdefault(name, dict.fromkeys(figures, 0))
            if sign < 0 and _trusts_published_rows(check):
                figures = figures | {"failing": 0}
            lost_failing_rows |= sign < 0 and bool(figures.get("failing"))
            for figure, number in figures.items():
                total[figure] += sign * int(number or 0)
    left = [(name, counts) for name, counts in groups.items() if name is None or counts["rows"]]
    if len(left) > MAX_GROUPS:
        return None
    return (
        Tally(key=tally.key, groups=left)
        if lost_failing_rows
        else tally.model_copy(update={"groups": left})
    )


def _concluded(
    check: Check, scope: Scope, groups: Groups | DqError, kept: Tally
) -> tuple[list[Result], Tally]:
    """Conclude the check, reusing the kept examples unless one may have left the table."""
    failing = not isinstance(groups, DqError) and any(
        counts.get("failing") for counts in groups.values()
    )
    if not (isinstance(check, RowRule) and failing):
        first, kept = None, Tally(key="", groups=[])
    else:
        first = kept.first_failure or check.first_failure(scope)
    results = conclude(check, scope, groups, first)
    worst = results.index(worst_first(results)[0])
    results[worst] = with_evidence(check, scope, results[worst], kept.examples)
    return results, kept.model_copy(
        update={"first_failure": first, "examples": results[worst].examples}
    )
