"""The evidence beside a result: a few failing rows, and the SQL that finds them all."""

from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.evaluate import failing_rows
from dq_pipeline.checks.result import Examples, Result
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.checks.sensitive import masked
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.state.changeset import sql_for_people
from dq_pipeline.warehouse.sql import Sql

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
