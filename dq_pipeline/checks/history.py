"""`quality_results`: every evaluation of every check."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from dq_pipeline.checks.result import Result
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, is_in, select, sql


class Evaluation(NamedTuple):
    """One result of a check, for one partition and group. It is kept for `keep_history`."""

    evaluated_at: datetime
    """When the check ran."""
    run_id: str
    """The Dagster run."""
    check_name: str
    """The check's name."""
    stage: str
    """`raw`, `clean` or `judged`."""
    group_value: str | None
    """The group, for a check with `by`."""
    status: str
    """`pass`, `warn`, `fail`, `error`, `skipped` or `measured`."""
    value: float | None
    """A measure's number, or a row rule's count."""
    row_count: int | None
    """The number of rows checked."""
    failing_rows: int | None
    """The number of rows that break a row rule."""
    message: str
    """The finding, in words."""
    build: str
    """The fingerprint of the check's settings and of the table that it saw."""
    partition: str | None
    """The partition's key."""
    pipeline: str
    """The pipeline, since monitors can share this table."""
    delivery: str | None = None
    """The file, for a check with `per: delivery`."""


HISTORY = Ledger(
    "quality_results", Evaluation, UserText(messages=["message"], labels=["group_value"])
)
_SENSITIVE = "sensitive since"
_LOOK_BACK = timedelta(days=400)
_MOST_READ = 200_000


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
            result.status,
            result.value,
            result.rows,
            result.failing_rows,
            result.message,
            builds[result.check],
            result.partition,
            store.pipeline,
            result.delivery,
        )
        for result in results
    ]
    store.append(HISTORY, evaluations)


def note_sensitive(store: Store, names: Collection[str], now: datetime) -> None:
    if not (names and hidden_since(store, names)):
        store.state.note(_SENSITIVE, [sorted(names), now.isoformat()] if names else None)
    elif (noted := store.state.recall(_SENSITIVE))[0] != sorted(names):
        store.state.note(_SENSITIVE, [sorted(names), noted[1]])


def hidden_since(store: Store, names: Collection[str]) -> datetime | None:
    """From when evaluations have kept the cells of all these columns out of their messages."""
    hidden, since = store.state.recall(_SENSITIVE) or ((), None)
    return datetime.fromisoformat(since) if since and set(names) <= set(hidden) else None


def prune(store: Store, now: datetime, keep: timedelta) -> None:
    """Delete old evaluations, at most once a day, since a cloud warehouse bills the scan."""
    today = [f"{now:%F}", keep.total_seconds()]
    store.ensure(HISTORY)
    if store.state.recall("pruned") != today:
        is_old = "evaluated_at < $oldest AND pipeline = $name"
        store.delete(HISTORY.name, sql(is_old, oldest=now - keep, name=store.pipeline))
        store.state.remember(pruned=today)
        store.state.forget_superseded()


def latest(store: Store) -> list[Evaluation]:
    """Return each check's last evaluation, and each partition's last if it warned or failed."""
    newest = sql(
        """evaluated_at = MAX(evaluated_at) OVER (PARTITION BY check_name)
        OR $partition IS NOT NULL AND status IN ('warn', 'fail', 'error')
          AND evaluated_at = MAX(evaluated_at) OVER (PARTITION BY check_name, $partition)""",
        partition=column("partition"),
    )
    rows = store.read(HISTORY, store.query(HISTORY).qualify(newest))
    return sorted(rows, key=lambda r: (r.check_name, r.partition or "", r.group_value or ""))


def failures(store: Store, checks: Collection[str]) -> list[Evaluation]:
    """Return this run's failures and errors of the named checks."""
    failed = sql(
        "run_id = $run AND status IN ('fail', 'error') AND $named",
        run=store.run_id,
        named=is_in(column("check_name"), sorted(checks)),
    )
    return store.read(HISTORY, store.query(HISTORY).where(failed)) if checks else []


class PastValue(NamedTuple):
    evaluated_at: datetime
    check_name: str
    group_value: str | None
    value: float
    row_count: int | None


def past_values(store: Store, checks: Collection[str], before: datetime) -> list[PastValue]:
    """Return each group's last 200 values, and one an hour before those, oldest first."""
    if not store.has(HISTORY.name):
        return []
    chosen = sql(
        "$named AND $value IS NOT NULL AND evaluated_at < $before AND evaluated_at >= $since",
        named=is_in(column("check_name"), sorted(checks)),
        value=column("value"),
        before=before,
        since=before - _LOOK_BACK,
    )
    thinned = sql(
        "ROW_NUMBER() OVER (PARTITION BY check_name, group_value ORDER BY evaluated_at DESC) <= 200"
        " OR ROW_NUMBER() OVER (PARTITION BY check_name, group_value,"
        " DATE_TRUNC('HOUR', evaluated_at) ORDER BY evaluated_at) = 1"
    )
    query = select({name: column(name) for name in PastValue._fields}, store.query(HISTORY))
    query = query.where(chosen).qualify(thinned).order_by(column("evaluated_at").desc())
    return [PastValue(*row) for row in reversed(store.warehouse.rows(query.limit(_MOST_READ)))]
