"""The checks as the spec of a Dataplex data quality scan."""

import re
from decimal import Decimal
from typing import Any

from sqlglot import exp

from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.yaml_text import yaml_text
from dq_pipeline.interop.metrics import Metric, metrics
from dq_pipeline.interop.plan import ExportPlan
from dq_pipeline.interop.writing import SqlWriter, with_references
from dq_pipeline.warehouse.sql import Sql, concat, sql

_write = SqlWriter("bigquery")
_DIMENSIONS = {
    "not_null": "COMPLETENESS",
    "not_blank": "COMPLETENESS",
    "unique": "UNIQUENESS",
    "freshness": "FRESHNESS",
    "row_count": "VOLUME",
    "references": "CONSISTENCY",
}


def export(plan: ExportPlan) -> dict[str, str]:
    pipeline = plan.pipeline
    clean = plan.table(f"{pipeline.name}_clean")
    scanned = clean if pipeline.publishes else plan.named_table(pipeline.source.table or "").source
    rules = []
    for metric in metrics(plan, _write, clean):
        with plan.or_leave_out(metric.check.name):
            if metric.scope.relation.source != scanned:
                raise DqError("a scan reads one table, and this check is of the source")
            if not metric.limits:
                raise DqError("a rule needs a fixed limit")
            rules += [_rule(metric, status) for status in metric.limits]
    if pipeline.publishes:
        plan.leave_out("cleaning", f"`dq export bigquery {pipeline.name}` writes it")
    if pipeline.schedule:
        plan.leave_out("schedule", "it belongs to the scan, not to its spec")
    heading = plan.heading(
        "#",
        f"For a scan of {_write(scanned)}.",
        "Dataplex has no warnings: a `warn` limit is a rule of the dimension WARNING.",
    )
    return {f"{pipeline.name}.yaml": heading + yaml_text({"rules": rules})}


def _rule(metric: Metric, status: str) -> dict[str, Any]:
    check = metric.check
    rule = {
        "name": _name(check.name, status),
        "description": check.describe()[:1024],
        "dimension": "WARNING" if status == "warn" else _DIMENSIONS.get(check.kind, "VALIDITY"),
    }
    if row_rule := _row_rule(metric, status):
        return rule | row_rule
    query, table = _spelt_out(metric.violations(status)), metric.scope.relation.source
    statement = with_references(_write, query, {table: "${data()}"}.get, _escaped)
    return rule | {"sqlAssertion": {"sqlStatement": statement}}


def _row_rule(metric: Metric, status: str) -> dict[str, Any] | None:
    """A rule with a threshold, if one fits: it is a share of all rows, and 0 is read as 1."""
    check, scope = metric.check, metric.scope
    if not isinstance(check, RowRule) or metric.value.find(exp.Window, exp.Query):
        return None
    allowed = Decimal(repr(metric.limits[status].above))
    if allowed and (metric.unit == "count" or scope.filter or scope.by or allowed == 100):
        return None
    passes: Sql = sql("NOT COALESCE($broken, FALSE)", broken=scope.within(check.broken(scope)))
    rule: dict[str, Any] = (
        {"column": _write.engine.stored_name(scope.column().name)} if check.subject else {}
    )
    return rule | {
        "threshold": float(1 - allowed / 100),
        "rowConditionExpectation": {"sqlExpression": _escaped(_write(_spelt_out(passes)))},
    }


def _spelt_out(tree: Sql) -> Sql:
    """Write `;` and `${` in strings with CHR, since Dataplex refuses one and expands the other."""
    for text in list(tree.find_all(exp.Literal)):
        parts = re.split(r"(;|\$(?=\{))", text.name)
        if len(parts) > 1:
            coded = [sql("CHR($n)", n=ord(p)) if at % 2 else p for at, p in enumerate(parts)]
            text.replace(exp.Paren(this=concat(coded)))
    return tree


def _escaped(text: str) -> str:
    """Escape the `;` and `${` that `_spelt_out` left, which are in quoted names."""
    return text.replace(";", r"\x3b").replace("${", r"\x24{")


def _name(check: str, status: str) -> str:
    name = check.replace("_", "-")
    if not re.fullmatch("[a-z].{0,57}", name):
        name = f"dq-{name[:45]}-{fingerprint(check)[:8]}"
    return f"{name}-{status}"
