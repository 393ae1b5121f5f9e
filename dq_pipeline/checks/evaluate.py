"""Running checks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sqlglot import exp

from dq_pipeline.checks.base import Check, RowRule
from dq_pipeline.checks.plan import aggregate, rows_where
from dq_pipeline.checks.result import Finding, Result
from dq_pipeline.checks.scope import Scope
from dq_pipeline.config.errors import DqError
from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline.warehouse.sql import Sql, all_of, column, concat, sql

MAX_GROUPS = 1_000
Planned = tuple[Check, Scope, dict[str, Sql]]


def evaluate(checks: Sequence[tuple[Check, Scope]]) -> list[Result]:
    """In the order given. A check that cannot run is an `error`, and the others go on."""
    results: list[Result] = []
    together: dict[tuple[int, tuple[str, ...]], list[Planned]] = defaultdict(list)
    for check, scope in checks:
        try:
            together[id(scope.relation), tuple(scope.by)].append(
                (check, scope, check.figures(scope))
            )
        except WarehouseUnavailable:
            raise
        except DqError as error:
            results.append(errored(check, error))
    for planned in together.values():
        results += _run(planned)
    order = {check.name: at for at, (check, _) in enumerate(checks)}
    return sorted(results, key=lambda result: (order[result.check], result.group or ""))


def errored(check: Check, error: Exception) -> Result:
    return Result(check.name, check.stage, None, Finding("error", str(error)))


def failing_rows(check: RowRule, scope: Scope, group: str | None = None) -> exp.Select:
    conditions = [scope.within(check.broken(scope))]
    if group is not None:
        conditions.append(sql("$label = $group", label=_label(scope), group=group))
    rows = rows_where(scope.relation, all_of(conditions))
    order = [name for name in ("_file", "_line", "_row") if name in scope.relation.columns]
    return rows.order_by(*(column(name) for name in order), copy=False) if order else rows


def _label(scope: Scope) -> Sql:
    parts = [sql("COALESCE($key, 'NULL')", key=key) for key in scope.groups]
    return concat([part for key in parts for part in (", ", key)][1:])


def _run(planned: Sequence[Planned]) -> list[Result]:
    try:
        return _concluded(planned)
    except WarehouseUnavailable:
        raise
    except DqError as error:
        if len(planned) == 1:
            return [errored(planned[0][0], error)]
        middle = len(planned) // 2
        return _run(planned[:middle]) + _run(planned[middle:])


def _concluded(planned: Sequence[Planned]) -> list[Result]:
    shared = planned[0][1]
    distinct = list(dict.fromkeys(one for _, _, figures in planned for one in figures.values()))
    position = {one: at for at, one in enumerate(distinct, start=bool(shared.by))}
    query = aggregate(shared.relation, [_label(shared)] if shared.by else [], distinct)
    warehouse = shared.context.store.warehouse
    rows = warehouse.rows(query.limit(MAX_GROUPS + 1) if shared.by else query) if distinct else [()]
    if len(rows) > MAX_GROUPS:
        raise DqError(f"`by: {', '.join(shared.by)}` makes more than {MAX_GROUPS:,} groups.")
    results: list[Result] = []
    for check, scope, figures in planned:
        places = {name: position[one] for name, one in figures.items()}
        results += _by_group(check, scope, places, rows)
    return results


def _by_group(
    check: Check, scope: Scope, places: dict[str, int], rows: Iterable[tuple[object, ...]]
) -> Iterator[Result]:
    found = False
    for row in rows:
        figures = {name: row[at] for name, at in places.items()}
        if not scope.by or figures["rows"]:
            found = True
            group = str(row[0]) if scope.by else None
            yield Result(check.name, check.stage, group, check.conclude(scope, figures))
    if not found:
        yield Result(check.name, check.stage, None, check.conclude(scope, dict.fromkeys(places)))
