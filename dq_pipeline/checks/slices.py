"""Measuring many deliveries or partitions with one query, and keeping their verdicts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from typing import NamedTuple, cast

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.evaluate import Groups, Scoped, conclude, errored, measure
from dq_pipeline.checks.result import Result, Status
from dq_pipeline.checks.scope import Context, Scope, Slice
from dq_pipeline.config.errors import DqError
from dq_pipeline.sources.base import SlicedRows, SliceKeys
from dq_pipeline.state.ledger import Ledger, UserText, utc_now
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import WarehouseUnavailable

_MOST_AT_ONCE = 500


class SliceFigures:
    """Measures every check on every slice at once.

    Ask for `results` in the slices' order: a slice that is held leaves the history of the next.
    """

    def __init__(
        self, context: Context, checks: Sequence[tuple[Check, SlicedRows]], keys: Sequence[str]
    ) -> None:
        self._context = context.without_window()
        self._rows = {check.name: rows for check, rows in checks}
        self._relation = cache(lambda rows, keys: rows.of(keys))
        self._groups: dict[tuple[str, str], Groups | DqError] = defaultdict(dict)
        self._measured_in: dict[str, Scope] = {}
        # In a subquery, `this` has to be one slice's rows.
        one_by_one = [check for check, _ in checks if check.reads_this(context.dialect)]
        together = [check for check, _ in checks if not check.reads_this(context.dialect)]
        for batch, size in ((one_by_one, 1), (together, _MOST_AT_ONCE)):
            for at in range(0, len(keys) if batch else 0, size):
                self._measure(batch, tuple(keys[at : at + size]))

    def scope(self, check: Check, slice: Slice) -> Scope:
        return replace(self._scope(check, (slice.key,)), slice=slice)

    def results(self, check: Check, slice: Slice) -> list[Result]:
        groups = self._groups[check.name, slice.key]
        if isinstance(groups, DqError):
            return [errored(check, groups, self._context)]
        # A scope of one slice takes time to build, and most verdicts need only the figures.
        has_failures = any(figures.get("failing") for figures in groups.values())
        if has_failures or check.period or not any(groups.values()):
            return conclude(check, self.scope(check, slice), groups)
        return conclude(check, replace(self._measured_in[check.name], slice=slice), groups)

    def _scope(self, check: Check, keys: SliceKeys) -> Scope:
        return check.scope(self._context, self._relation(self._rows[check.name], keys))

    def _measure(self, checks: Sequence[Check], keys: SliceKeys) -> None:
        scoped: list[Scoped] = []
        for check in checks:
            try:
                key = self._rows[check.name].key(keys) if len(keys) > 1 else None
                self._measured_in[check.name] = self._scope(check, keys)
                scoped.append((check, replace(self._measured_in[check.name], slice_key=key)))
            except WarehouseUnavailable:
                raise
            except DqError as error:
                self._groups |= {(check.name, key): error for key in keys}
        for name, groups in measure(scoped, few_rows=True, slices=len(keys)).items():
            if isinstance(groups, DqError) or len(keys) == 1:
                self._groups |= {(name, key): groups for key in keys}
                continue
            for label, figures in groups.items():
                if label is not None:
                    slice_key, has_group, group = label.partition(", ")
                    slice_groups = self._groups[name, slice_key]
                    assert isinstance(slice_groups, dict)
                    slice_groups[group if has_group else None] = figures


class _Row(NamedTuple):
    pipeline: str
    check_name: str
    slice_key: str
    group_value: str | None
    basis: str
    status: str
    message: str
    value: float | None
    row_count: int | None
    failing_rows: int | None
    badness: float
    sketch: str | None
    run_id: str
    evaluated_at: datetime
    summary: str


SLICE_RESULTS = Ledger(
    "dq_slice_results",
    _Row,
    UserText(messages=["message", "summary", "sketch"], labels=["group_value"]),
)


class SliceVerdict(NamedTuple):
    """A check's last evaluation of a slice, with a result for each group."""

    basis: str
    """The fingerprint of the settings under which the check ran."""
    run_id: str
    results: list[Result]


class SliceVerdicts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._fresh: dict[tuple[str, str], SliceVerdict] = {}
        self._unsaved: list[_Row] = []

    def get(self, check: Check, key: str) -> SliceVerdict | None:
        if fresh := self._fresh.get((check.name, key)):
            return fresh
        rows = self._stored.get((check.name, key), [])
        results = [replace(_result(row), stage=check.stage) for row in rows]
        return SliceVerdict(rows[0].basis, rows[0].run_id, results) if rows else None

    def named(self, check: str, key: str) -> list[Result]:
        fresh = self._fresh.get((check, key))
        return fresh.results if fresh else list(map(_result, self._stored.get((check, key), [])))

    def results(self, checks: Iterable[Check], key: str) -> list[Result]:
        return [result for check in checks for result in self.named(check.name, key)]

    def add(self, key: str, basis: str, results: list[Result], *, lasts: bool) -> None:
        """Note one check's results. If they are to last and have changed, `save` stores them."""
        store, now, name = self._store, utc_now(), results[0].check
        self._fresh[name, key] = SliceVerdict(basis, store.run_id, results)
        if not lasts:
            return
        rows = [
            _Row(
                pipeline=store.pipeline,
                check_name=name,
                slice_key=key,
                group_value=result.group,
                basis=basis,
                status=result.status,
                message=result.message,
                value=result.value,
                row_count=result.rows,
                failing_rows=result.failing_rows,
                badness=float(result.badness),
                sketch=result.chart.get("sketch"),
                run_id=store.run_id,
                evaluated_at=now,
                summary=result.summary,
            )
            for result in results
        ]
        last = self._stored.get((name, key), [])
        if rows != [row._replace(run_id=store.run_id, evaluated_at=now) for row in last]:
            self._unsaved += rows
            self._stored[name, key] = rows

    def save(self) -> None:
        if self._unsaved:
            self._store.append(SLICE_RESULTS, self._unsaved)
        self._unsaved = []

    @cached_property
    def _stored(self) -> dict[tuple[str, str], list[_Row]]:
        latest: dict[tuple[str, str], list[_Row]] = {}
        rows = self._store.read(SLICE_RESULTS)
        for row in sorted(rows, key=lambda row: (row.evaluated_at, row.group_value or "")):
            same = latest.setdefault((row.check_name, row.slice_key), [])
            if same and same[0].evaluated_at < row.evaluated_at:
                same.clear()
            same.append(row)
        return latest


def _result(row: _Row) -> Result:
    is_whole = row.value is not None and float(row.value).is_integer()
    return Result(
        cast(Status, row.status),
        row.summary,
        int(row.value or 0) if is_whole else row.value,
        row.row_count,
        row.failing_rows,
        row.badness,
        detail="" if row.message == row.summary else row.message,
        chart={"sketch": row.sketch} if row.sketch else {},
        check=row.check_name,
        group=row.group_value,
    )
