"""The clean step as a view and a task, and the checks as data metric functions."""

from dataclasses import replace
from decimal import Decimal

from sqlglot import exp

from dq_pipeline.checks.key_rules import Unique
from dq_pipeline.checks.limits import Bounds
from dq_pipeline.checks.value_rules import NotNull
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.interop import writing as schedule
from dq_pipeline.interop.cleaning import clean_query
from dq_pipeline.interop.metrics import Metric, metrics, number
from dq_pipeline.interop.plan import ExportPlan, comment
from dq_pipeline.interop.writing import (
    SqlWriter,
    bucket_urls,
    landing_table,
    reads_clock,
    unaliased,
)
from dq_pipeline.project.schedule import ON_CHANGE
from dq_pipeline.warehouse.sql import Columns, Sql, identifier, literal, sql

# A data metric function may not call CURRENT_TIMESTAMP.
_NOW = "CAST(CONVERT_TIMEZONE('UTC', SNOWFLAKE.CORE.DATA_METRIC_SCHEDULED_TIME()) AS TIMESTAMPNTZ)"
_write = SqlWriter("snowflake", dq_now=_NOW)
_TYPES = {
    "text": "VARCHAR",
    "integer": "NUMBER",
    "decimal": "NUMBER(38, 9)",
    "float": "FLOAT",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP_NTZ",
}
_WHOLE = ("row_count", "distinct_count", "min_length", "max_length", "freshness")
_MILLION = 1_000_000


def export(plan: ExportPlan) -> dict[str, str]:
    name = plan.pipeline.name
    clean = plan.table(f"{name}_clean")
    statements = [f"CREATE SCHEMA IF NOT EXISTS {_write(identifier(plan.schema))}"]
    if plan.pipeline.publishes:
        statements += _cleaning(plan, clean)
    scheduled: set[str] = set()
    taken: set[tuple[str, str]] = set()
    for metric in metrics(plan, _write, clean):
        with plan.or_leave_out(metric.check.name):
            added = _with_system_function(metric, taken) or _with_custom_function(plan, metric)
            if (table := _write(metric.scope.relation.source)) not in scheduled:
                scheduled.add(table)
                statements.append(f"ALTER TABLE {table} SET DATA_METRIC_SCHEDULE = {_when(plan)}")
            statements += added
    heading = plan.heading(
        "--",
        "Run it once: adding a function to a table twice is an error.",
        "The role needs EXECUTE DATA METRIC FUNCTION and EXECUTE MANAGED TASK on the account,",
        "the database role SNOWFLAKE.DATA_METRIC_USER, and to own the checked table.",
    )
    return {f"{name}.sql": heading + "".join(f"\n{statement};\n" for statement in statements)}


def _cron(plan: ExportPlan) -> str:
    return _write(literal(f"USING CRON {schedule.one_cron(plan)} {plan.pipeline.timezone}"))


def _when(plan: ExportPlan) -> str:
    on_change = schedule.entries(plan) == [ON_CHANGE]
    return "'TRIGGER_ON_CHANGES'" if on_change else _cron(plan)


def _cleaning(plan: ExportPlan, clean: exp.Table) -> list[str]:
    rows = clean_query(plan, landing_table(plan) if bucket_urls(plan) else None)
    view, task = (_write(plan.table(f"{plan.pipeline.name}_{end}")) for end in ("view", "task"))
    table = _write(clean)
    return [
        f"CREATE OR REPLACE VIEW {view} COPY GRANTS AS\n{_write(rows.source, pretty=True)}",
        f"CREATE TABLE IF NOT EXISTS {table} AS SELECT * FROM {view}",
        # Replacing the table would discard its functions and grants.
        f"CREATE OR REPLACE TASK {task}\n  SCHEDULE = {_cron(plan)}\n"
        f"AS INSERT OVERWRITE INTO {table} SELECT * FROM {view}",
        f"ALTER TASK {task} RESUME",
    ]


def _with_system_function(metric: Metric, taken: set[tuple[str, str]]) -> list[str]:
    """Statements that use a system function, if one means the same and is unused on the column."""
    check, scope = metric.check, metric.scope
    # FILTER and WITHIN GROUP cannot be combined.
    if scope.filter and (scope.by or reads_clock(scope.filter) or scope.filter.find(exp.Query)):
        return []
    if check.kind == "row_count":
        function = "ROW_COUNT ON ()"
    elif metric.unit != "count" or not check.subject:
        return []
    elif isinstance(check, NotNull) and scope.relation.columns.get(scope.column().name) not in (
        "boolean",
        "other",
    ):
        function = f"NULL_COUNT ON ({_write(scope.column())})"
    elif (
        isinstance(check, Unique) and not check.allows_null and scope.type() in ("text", "integer")
    ):
        function = f"DUPLICATE_COUNT ON ({_write(scope.column())})"
    else:
        return []
    if (scope.relation.label, function) in taken:
        return []
    taken.add((scope.relation.label, function))
    clauses = [f"FILTER ({_write(scope.filter)})"] if scope.filter else []
    return [_association(metric, f"SNOWFLAKE.CORE.{function}", *clauses, *_groups(metric))]


def _groups(metric: Metric) -> list[str]:
    if not all(find_name(name, metric.scope.relation.columns) for name in metric.scope.by):
        raise DqError("WITHIN GROUP takes columns, and its `by` is an expression")
    names = ", ".join(_write(metric.scope.column(name)) for name in metric.scope.by)
    return [f"WITHIN GROUP ({names})"] if names else []


def _with_custom_function(plan: ExportPlan, metric: Metric) -> list[str]:
    name = f"{plan.pipeline.name}_{metric.check.name}"
    if metric.scope.by and metric.value.find(exp.Window, exp.Query, exp.Distinct):
        # WITHIN GROUP is for plain bodies, so this function does its own grouping.
        statements = []
        for status in metric.limits:
            groups = sql("SELECT COUNT(*) FROM $past AS p", past=metric.violations(status))
            none_allowed = replace(
                metric, limits={status: Bounds.model_construct(above=0.0, below=None)}
            )
            statements += _function(plan, f"{name}_{status}_groups", none_allowed, groups, [])
        if not statements:
            raise DqError("it has no limit, and WITHIN GROUP cannot record it")
        return statements
    body = metric.query(grouped=False)
    value = body.expressions[0].this
    # A function returns NUMBER, which has no fraction.
    if metric.unit == "count" or metric.check.kind in _WHOLE:
        whole = sql("CEIL($value)", value=value) if metric.check.kind == "freshness" else value
    else:
        name += "_percent_millionths" if metric.unit == "percent" else "_millionths"
        whole = sql("ROUND($value * $million)", value=value, million=_MILLION)
        metric = replace(metric, limits={s: _scaled(at) for s, at in metric.limits.items()})
    body.set("expressions", [exp.Cast(this=whole, to=exp.DataType.build("DECIMAL(38, 0)"))])
    return _function(plan, name, metric, body, _groups(metric))


def _scaled(limit: Bounds) -> Bounds:
    above, below = (
        None if at is None else float(Decimal(str(at)) * _MILLION)
        for at in (limit.above, limit.below)
    )
    return Bounds.model_construct(above=above, below=below)


def _function(
    plan: ExportPlan, name: str, metric: Metric, body: Sql, clauses: list[str]
) -> list[str]:
    checked = metric.scope.relation
    columns = {name: checked.columns[name] for name in metric.columns}
    if not columns:
        raise DqError("none of its table's columns is known")
    if isinstance(metric.value, exp.Query):
        # A query of the user's may name any column, or `*`.
        columns = {n: checked.columns[n] for n in checked.columns if checked.columns[n] != "other"}
    signature, arguments = [_parameter("ARG_T", columns)], [_names(columns)]
    stored = [found for found in body.find_all(exp.Table) if found.db]
    others = {unaliased(found) for found in stored} - {checked.source}
    if len(others) > 1:
        raise DqError("a data metric function can read only one other table")
    for other in others:
        read = {found.name.lower() for found in body.find_all(exp.Column)}
        known = _columns_of(plan, metric, other)
        theirs = {name: known[name] for name in known if name.lower() in read}
        theirs = theirs or dict(list(known.items())[:1])
        if not theirs:
            raise DqError(f"the columns of {other.name} are not known")
        signature.append(_parameter("ARG_U", theirs))
        arguments.append(f"TABLE({_write(other)}({_names(theirs)}))")
    for found in stored:
        argument = identifier("ARG_T" if unaliased(found) == checked.source else "ARG_U")
        found.replace(exp.Table(this=argument, alias=found.args.get("alias")))
    text = _write(body, pretty=True)
    quoted = _write(literal(text)) if "$$" in text else f"$$\n{text}\n$$"
    function = _write(plan.table(name))
    return [
        f"{comment('--', metric.check.describe())}CREATE OR REPLACE DATA METRIC FUNCTION "
        f"{function}({', '.join(signature)})\nRETURNS NUMBER AS {quoted}",
        _association(metric, f"{function} ON ({', '.join(arguments)})", *clauses),
    ]


def _columns_of(plan: ExportPlan, metric: Metric, table: exp.Table) -> Columns:
    for written in metric.check.tables_read(plan.pipeline.dialect):
        if (named := plan.named_table(written)).source == table:
            return named.columns
    return plan.named_table(".".join(part.name for part in table.parts)).columns


def _names(columns: Columns) -> str:
    return ", ".join(_write(identifier(name)) for name in columns)


def _parameter(name: str, columns: Columns) -> str:
    if odd := [column for column, kind in columns.items() if kind not in _TYPES]:
        raise DqError(f"'{odd[0]}' has a type that dq cannot declare")
    listed = (f"{_write(identifier(column))} {_TYPES[kind]}" for column, kind in columns.items())
    return f"{name} TABLE({', '.join(listed)})"


def _association(metric: Metric, function: str, *clauses: str) -> str:
    expectations = []
    for status, limit in metric.limits.items():
        sides = {"<=": limit.above, ">=": limit.below}
        met = " AND ".join(
            f"VALUE {side} {number(at):f}" for side, at in sides.items() if at is not None
        )
        expectations.append(f"{_write(identifier(f'{metric.check.name}_{status}'))} ({met})")
    lines = [
        f"ALTER TABLE {_write(metric.scope.relation.source)}",
        f"ADD DATA METRIC FUNCTION {function}",
        *clauses,
        *([f"EXPECTATION {', '.join(expectations)}"] if expectations else []),
    ]
    return "\n  ".join(lines)
