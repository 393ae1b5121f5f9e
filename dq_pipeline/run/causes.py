"""Choosing what a finding is compared with, and adding its likeliest cause to it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from math import inf
from typing import NamedTuple

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.drift import Drift
from dq_pipeline.checks.evaluate import is_in_group
from dq_pipeline.checks.result import MOSTLY, PARTLY, Result, worst_first
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.checks.sensitive import reads_any
from dq_pipeline.checks.series import edges
from dq_pipeline.checks.table_measures import RowCount
from dq_pipeline.checks.value_rules import AcceptedValues
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.run.checking import Checker
from dq_pipeline.sources.base import is_row_of
from dq_pipeline.state.records import Stage
from dq_pipeline.warehouse.sql import Sql, all_of, sql
from dq_pipeline.why.contrast import Contrast, Side, can_explain
from dq_pipeline.why.segments import Segment
from dq_pipeline.why.values import moved_values, unlisted_values

_BASELINE, _EXPLAINED_PER_CHECK, _EXPLAINED, _FEWEST_ROWS = 7, 3, 20, 10
_STEADY = 0.1
"""A cause is looked for again once a finding's figure has moved by more than this share."""
_GROWTH = 2
"""Of the figure, before all rows are read again. So each row is read about twice, in all."""


class Explanation(NamedTuple):
    segments: list[Segment]
    file: str | None = None
    """The latest delivery, if it is set against the earlier ones in a check of the whole table."""


class _Cause(NamedTuple):
    """What a run says of a finding, and remembers for as long as the finding stays the same."""

    basis: str
    figure: float
    values: str = ""
    columns: Sequence[str] = ()
    where: str = ""
    finding: str = ""
    file: str | None = None
    kept_at: float | None = None
    """The latest figure, if the cause was found at another."""
    explains: float = 0

    def added_to(self, result: Result) -> Result:
        summary, detail = result.summary, result.detail or result.summary
        said = [self.values] if self.values else []
        if self.columns:
            summary = f"{summary.removesuffix('.')}. Concentrated by {' and '.join(self.columns)}"
            place = f" in {self.file}" if self.file else ""
            opening = MOSTLY if self.explains > 0.5 else PARTLY
            said.append(f"{opening} {self.where}{place}{self.finding and ': '}{self.finding}")
        if not said:
            return result
        detail = ". ".join([detail.removesuffix("."), *said])
        return replace(result, summary=summary, detail=detail, cause=self.where)


@dataclass(frozen=True)
class Explainer:
    checker: Checker
    stage: Stage
    at_gate: Mapping[str, Scope] = field(default_factory=dict)
    """By check, its scope on a table that is about to be published."""

    def explain(self, check: Check, result: Result, *, reads_all: bool = True) -> Explanation:
        for contrast, file in self._contrasts(check, result):
            if not (reads_all or contrast.before):
                break
            if segments := contrast.segments():
                return Explanation(segments, file)
        return Explanation([])

    def with_causes(self, checks: Sequence[Check], results: Sequence[Result]) -> list[Result]:
        """Only each check's latest and worst findings get one."""
        state, entry = self.checker.context.store.state, f"tallies of causes {self.stage}"
        known = {name: _Cause(*cause) for name, cause in (state.recall(entry) or {}).items()}
        by_name, explained = {check.name: check for check in checks}, dict[int, Result]()
        found = {k: v for k, v in known.items() if k.partition(" ")[0] not in by_name}
        for check, result in islice(_in_need(by_name, results), _EXPLAINED):
            key = f"{check.name} {fingerprint(result.partition, result.group)}"
            with suppress(DqError):  # A verdict stands without its cause.
                found[key] = cause = self._cause(check, result, known.get(key))
                explained[id(result)] = cause.added_to(result)
        if found != known:
            state.note(entry, found or None)
        return [explained.get(id(result), result) for result in results]

    def _cause(self, check: Check, result: Result, known: _Cause | None) -> _Cause:
        sensitive = self.checker.context.sensitive
        figure = float(result.failing_rows or result.value or 0)
        basis = fingerprint(check.signature(), sorted(sensitive))
        known = known if known and known.basis == basis and isinstance(check, RowRule) else None
        if known and (known.kept_at or known.figure) == figure:
            return known
        cause, is_shown = _Cause(basis, figure), not reads_any(check, sensitive)
        if isinstance(check, Drift):
            return cause._replace(values=moved_values(result.chart.get("shares", {})))
        moved = figure / known.figure if known and known.figure else inf
        is_whole = self.checker.pipeline.unit_of(check) == "table"
        reads_all = not (is_whole and 1 <= moved < _GROWTH)
        if isinstance(check, AcceptedValues) and is_shown:
            earlier = known.values if known and not reads_all else None
            cause = cause._replace(values=self._unlisted(check, result, earlier))
        kept = known and known._replace(values=cause.values, finding="", kept_at=figure)
        if kept and abs(moved - 1) <= _STEADY:
            return kept
        if not (is_shown or isinstance(check, RowRule)) or (result.rows or 0) < _FEWEST_ROWS:
            return cause
        reads_all = reads_all or bool(known and known.file)
        segments, file = self.explain(check, result, reads_all=reads_all)
        if not segments:
            return kept if kept and not reads_all else cause
        first = segments[0]
        return cause._replace(
            columns=list(first.conditions),
            where=first.where,
            finding=first.finding,
            file=file,
            explains=first.explains,
        )

    def _unlisted(self, check: AcceptedValues, result: Result, earlier: str | None) -> str:
        """The commonest unlisted values. Given `earlier` ones, the latest delivery's will do."""
        *_, (whole, _) = contrasts = list(self._contrasts(check, result))
        latest, file = contrasts[0]
        if file and earlier is not None:
            return unlisted_values(check, *latest.now, file) or earlier
        return unlisted_values(check, *whole.now)

    def _contrasts(self, check: Check, result: Result) -> Iterator[tuple[Contrast, str | None]]:
        """In the order in which they are tried."""
        checker, unit = self.checker, self.checker.pipeline.unit_of(check)
        if unit != "table":
            yield self._of_slice(check, result), None
            return
        part = result.group if checker.pipeline.source.tables else None
        scope = self.at_gate.get(check.name) or checker.scope(self.stage, check, part)

        def side(*conditions: Sql) -> Side:
            return Side(scope, all_of([*conditions, is_in_group(scope, result.group)]))

        if isinstance(check, RowCount) and check.period:
            times = edges(check.period, scope.context.now, scope.context.timezone)
            within, time = "$t >= $start AND $t < $end", scope.time(check.time)
            now = sql(within, t=time, start=times[-2], end=times[-1])
            before = sql(within, t=time, start=times[-2 - _BASELINE], end=times[-2])
            yield Contrast(check, side(now), side(before), _BASELINE), None
            return
        deliveries = checker.source.deliveries
        loads = deliveries.current()[-_BASELINE - 1 :] if checker.pipeline.source.files else []
        if loads[1:] and "_row" in scope.relation.columns:
            now, before = is_row_of(loads[-1:]), is_row_of(loads[:-1])
            latest = Contrast(check, side(now), side(before), len(loads) - 1, result.failing_rows)
            yield latest, deliveries.name_of(loads[-1])
        yield Contrast(check, side()), None

    def _of_slice(self, check: Check, result: Result) -> Contrast:
        checker, group = self.checker, result.group
        slices = checker.slices[checker.pipeline.unit_of(check)]
        slicing, key = slices.slicing, result.partition or ""
        if result.delivery:
            key = checker.source.delivery_named(result.delivery)
            group = (group or "").removeprefix(f"{result.delivery}, ")
        published = None
        if self.stage == "judged":
            scope = self.at_gate.get(check.name) or checker.scopes("judged", [check])[0][1]
            published = {check.name: scope.relation}
        in_use, is_monitor = slicing.in_use(), not checker.pipeline.publishes
        earlier = (other for other in slicing.history(key)[0] if is_monitor or other in in_use)
        baseline = list(islice(earlier, _BASELINE))

        def side(keys: list[str]) -> Side:
            scope = slices.scope(check, keys, published)
            return Side(scope, is_in_group(replace(scope, slice_key=None), group))

        return Contrast(check, side([key]), side(baseline) if baseline else None, len(baseline))


def _in_need(
    checks: Mapping[str, Check], results: Sequence[Result]
) -> Iterator[tuple[Check, Result]]:
    unpassed = [result for result in reversed(results) if result.status in ("warn", "fail")]
    latest_first = sorted(worst_first(unpassed), key=lambda r: r.partition or "", reverse=True)
    for name, check in checks.items():
        if can_explain(check) or isinstance(check, Drift):
            own = (result for result in latest_first if result.check == name)
            yield from ((check, result) for result in islice(own, _EXPLAINED_PER_CHECK))
