"""Running checks.

Snowflake and BigQuery bill by scan, so there a table's checks share one query for each grouping.
DuckDB is faster with a small query for each rule, because it can then skip most blocks. PostgreSQL
reads whole rows, so there only a rule that compares rows gets a query of its own.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

from sqlglot import exp

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.queries import aggregate, reads_own_row_only, rows_where
from dq_pipeline.checks.result import NOT_EVALUATED, Examples, Result
from dq_pipeline.checks.row_rule import Remark, RowRule
from dq_pipeline.checks.scope import Context, Scope
from dq_pipeline.checks.sensitive import masked, without_quoted_cells, without_sensitive
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.state.changeset import sql_for_people
from dq_pipeline.warehouse.base import Row, WarehouseUnavailable
from dq_pipeline.warehouse.sql import Sql, all_of, column, concat, sql

MAX_GROUPS = 1_000
_MOST_SEPARATE_QUERIES = 200
Scoped = tuple[Check, Scope]
Groups = dict[str | None, dict[str, Any]]
"""A check's figures by group. Without `by`, the only group is None."""
Measured = dict[str, Groups | DqError]
"""Each check's figures, or the error that stopped it, by check name."""


def evaluate(checks: Sequence[Scoped]) -> list[Result]:
    """Return results in the checks' order. A check that cannot run gives an `error` result."""
    measured = measure(checks)
    return [r for check, scope in checks for r in conclude(check, scope, measured[check.name])]


def measure(checks: Sequence[Scoped], *, few_rows: bool = False, slices: int = 1) -> Measured:
    """Run the queries for the checks' figures, sharing a query wherever that is cheaper."""
    measured: Measured = {}
    together: dict[tuple[int, tuple[str, ...]], list[Scoped]] = defaultdict(list)
    answered: dict[Sql, Row] = {}
    shared = few_rows or len(checks) > _MOST_SEPARATE_QUERIES
    for check, scope in checks:
        is_grouped = scope.slice_key or scope.by
        if not (shared or is_grouped or scope.context.store.warehouse.scans_are_billed):
            measured |= _isolating_errors(partial(_separately, answered), [(check, scope)])
        if check.name not in measured:
            together[id(scope.scanned), tuple(scope.by)].append((check, scope))
    for sharing in together.values():
        measured |= _isolating_errors(partial(_in_one_query, MAX_GROUPS * slices), sharing)
    return measured


def conclude(
    check: Check, scope: Scope, groups: Groups | DqError, first_failure: Remark | None = None
) -> list[Result]:
    """Return one result for each group. Pass `first_failure`, if known, to save its query."""
    try:
        if isinstance(groups, DqError):
            raise groups
        if not groups:
            groups = {None: dict.fromkeys(check.figures(scope))}
        results = []
        for name in sorted(groups, key=lambda name: name or ""):
            group = name if scope.by else scope.group
            result = check.conclude(replace(scope, group=group), groups[name])
            if isinstance(check, RowRule) and result.failing_rows:
                result = (first_failure or check.first_failure(scope)).added_to(result)
            result = without_sensitive(check, result, scope.context.sensitive)
            results.append(replace(result, check=check.name, stage=check.stage, group=group))
        return results
    except WarehouseUnavailable:
        raise
    except DqError as error:
        return [errored(check, error, scope.context)]


def errored(check: Check, error: Exception, context: Context) -> Result:
    message = without_quoted_cells(error) if context.sensitive else str(error)
    return replace(check.result("error", NOT_EVALUATED), detail=message)


def failing_rows(
    check: RowRule, scope: Scope, group: str | None, names: Iterable[str]
) -> exp.Select:
    conditions = [scope.within(check.broken(scope))]
    if group is not None and scope.by:
        conditions.append(is_in_group(scope, group))
    rows = rows_where(scope.scanned, all_of(conditions), names)
    order = [name for name in ("_file", "_line", "_row") if name in scope.relation.columns]
    return rows.order_by(*(column(name) for name in order), copy=False) if order else rows


def is_in_group(scope: Scope, group: str | None) -> Sql:
    if group is None or not scope.by:
        return sql("TRUE")
    return sql("$label = $group", label=_group_label(scope), group=group)


def _group_label(scope: Scope) -> Sql:
    parts = [sql("COALESCE($key, 'NULL')", key=key) for key in scope.groups]
    return concat([part for key in parts for part in (", ", key)][1:])


def _isolating_errors(
    run: Callable[[Sequence[Scoped]], Measured], checks: Sequence[Scoped]
) -> Measured:
    """Run the checks together. After an error, retry each half until its cause is alone."""
    try:
        return run(checks)
    except WarehouseUnavailable:
        raise
    except DqError as error:
        if len(checks) == 1:
            return {checks[0][0].name: error}
        middle = len(checks) // 2
        return _isolating_errors(run, checks[:middle]) | _isolating_errors(run, checks[middle:])


def _separately(answered: dict[Sql, Row], checks: Sequence[Scoped]) -> Measured:
    """Measure one check by its `separate_queries`. Return {} if it should share a query."""
    [(check, scope)] = checks
    is_cheap = scope.context.store.warehouse.scans_are_cheap
    if not is_cheap and all(map(reads_own_row_only, check.figures(scope).values())):
        return {}
    queries = check.separate_queries(scope)
    if queries is None:
        return {}

    def answer(query: Sql, figure: str) -> int:
        if query not in answered:
            [answered[query]] = scope.context.store.warehouse.rows(query)
        names = [output.alias_or_name for output in query.expressions]
        return int(answered[query][names.index(figure) if len(names) > 1 else 0] or 0)

    figures = {name: sum(answer(query, name) for query in parts) for name, parts in queries.items()}
    return {check.name: {None: figures}}


def _in_one_query(most_groups: int, checks: Sequence[Scoped]) -> Measured:
    shared = checks[0][1]
    grouped = bool(shared.by or shared.slice_key)
    wanted = [check.figures(scope) for check, scope in checks]
    distinct = list(dict.fromkeys(figure for figures in wanted for figure in figures.values()))
    position = {figure: at for at, figure in enumerate(distinct, start=1 if grouped else 0)}
    query = aggregate(shared.scanned, [_group_label(shared)] if grouped else [], distinct)
    warehouse = shared.context.store.warehouse
    rows = warehouse.rows(query.limit(most_groups + 1) if grouped else query) if distinct else [()]
    if len(rows) > most_groups:
        raise DqError(f"`by: {', '.join(shared.by)}` makes more than {MAX_GROUPS:,} groups.")
    return {
        check.name: _by_group(
            scope, {name: position[figure] for name, figure in figures.items()}, rows
        )
        for (check, scope), figures in zip(checks, wanted, strict=True)
    }


def _by_group(scope: Scope, places: Mapping[str, int], rows: Iterable[Row]) -> Groups:
    groups: Groups = {}
    for row in rows:
        figures = {name: row[at] for name, at in places.items()}
        if not (row and scope.groups):
            groups[None] = figures
        elif figures.get("rows", not scope.by):
            groups[row[0]] = figures
    return groups


def blocking_failures(results: Iterable[Result], checks: Iterable[Check]) -> dict[str, str]:
    """By name, the finding of each of these checks that blocks and has failed."""
    blocking = {check.name for check in checks if check.block}
    return {r.check: r.detail or r.summary for r in results if r.failed and r.check in blocking}


ROWS_SHOWN = 5
COLUMNS_SHOWN = 40
CELL_LENGTH = 200


def with_evidence(
    check: Check, scope: Scope, result: Result, known: Examples | None = None
) -> Result:
    """Add examples and a query to a warning or a failure."""
    if result.passed:
        return result
    result = with_examples(check, scope, result, known)
    with suppress(DqError):  # The verdict already says why its SQL cannot run.
        names = [name for name in scope.relation.columns if name != "_faults"]
        if isinstance(check, RowRule):
            query: Sql | None = failing_rows(check, scope, result.group, names)
        else:
            query = check.evidence(scope)
        return replace(result, query=sql_for_people(scope.context.store, query) if query else None)
    return result


def with_examples(
    check: Check, scope: Scope, result: Result, known: Examples | None = None
) -> Result:
    """Add a few failing rows to the result, if it is a row rule's warning or failure."""
    has_rows = result.status in ("warn", "fail") and result.failing_rows
    if not (isinstance(check, RowRule) and has_rows):
        return result
    if known and known.group == result.group:
        return replace(result, examples=_masked(known, scope))
    # The row's id is wide and tells a reader less than the file and line beside it.
    names = [name for name in scope.relation.columns if name not in ("_faults", "_row")]
    needed = {find_name(check.subject or "", names), "_file", "_line"}
    shown = sorted(names, key=lambda name: name not in needed)[:COLUMNS_SHOWN]
    names = [name for name in names if name in shown]
    with suppress(DqError):  # The verdict does not need examples.
        query = failing_rows(check, scope, result.group, names).limit(ROWS_SHOWN)
        rows = [list(map(shown_cell, row)) for row in scope.context.store.warehouse.rows(query)]
        return replace(result, examples=_masked(Examples(result.group, names, rows), scope))
    return result


def _masked(examples: Examples, scope: Scope) -> Examples:
    return examples._replace(rows=masked(examples.columns, examples.rows, scope.context.sensitive))


def shown_cell(value: Any, length: int = CELL_LENGTH) -> str | None:
    if value is None:
        return None
    text = str(value)
    if isinstance(value, Decimal):  # The warehouse pads it to its scale, as in 38.620000000.
        whole, _, fraction = f"{value:f}".partition(".")
        text = f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
    return text if len(text) <= length else f"{text[:length]}…"
