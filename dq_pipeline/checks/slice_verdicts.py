"""What checks have found in deliveries and partitions: verdicts to reuse, and their history."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, cast

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.result import Result, Status
from dq_pipeline.state.ledger import Ledger, UserText, utc_now
from dq_pipeline.state.store import Store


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
