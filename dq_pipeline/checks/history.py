"""`quality_results`: every evaluation of every check."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from dq_pipeline.checks.result import Result
from dq_pipeline.warehouse.sql import sql
from dq_pipeline.warehouse.store import Ledger, Store


class Evaluation(NamedTuple):
    evaluated_at: datetime
    run_id: str
    check_name: str
    stage: str
    group_value: str | None
    status: str
    value: float | None
    row_count: int | None
    failing_rows: int | None
    message: str
    build: str
    """The fingerprint of the check's settings and of the table that it saw."""


HISTORY = Ledger("quality_results", Evaluation)


def record(
    store: Store, results: Sequence[Result], builds: Mapping[str, str], at: datetime
) -> None:
    evaluations = [
        Evaluation(
            at,
            store.run_id,
            result.check,
            result.stage,
            result.group,
            result.finding.status,
            result.finding.value,
            result.finding.rows,
            result.finding.failing_rows,
            result.finding.message,
            builds[result.check],
        )
        for result in results
    ]
    store.append(HISTORY, evaluations)


def latest(store: Store) -> list[Evaluation]:
    """Each check's last evaluation, with all its groups."""
    newest = sql("evaluated_at = MAX(evaluated_at) OVER (PARTITION BY check_name)")
    found = store.read(HISTORY, store.query(HISTORY).qualify(newest))
    return sorted(found, key=lambda one: (one.check_name, one.group_value or ""))
