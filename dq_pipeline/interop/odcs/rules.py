"""A check as a contract's quality rules: a library metric, else SQL, else a rule for dq alone."""

from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from sqlglot import exp

from dq_pipeline.checks.accepted_values import AcceptedValues
from dq_pipeline.checks.base import Check
from dq_pipeline.checks.limits import Allowance, Bounds
from dq_pipeline.checks.presence import NotNull
from dq_pipeline.checks.row_count import RowCount
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.text_rules import Pattern
from dq_pipeline.checks.unique import Unique
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.yaml_text import present
from dq_pipeline.interop.dialects import SqlWriter, reads_clock
from dq_pipeline.interop.metrics import Metric
from dq_pipeline.interop.odcs.contract import ENGINE, NULL_COUNTS
from dq_pipeline.interop.odcs.quality import PLACEHOLDER
from dq_pipeline.interop.plan import ExportPlan
from dq_pipeline.interop.slots import with_references
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.sql import Sql

Rule = dict[str, Any]
_SEVERITIES = {"fail": "error", "warn": "warning"}


def rules_of(plan: ExportPlan, write: SqlWriter, check: Check, metrics: list[Metric]) -> list[Rule]:
    """One rule for each of the check's limits, all under the check's name."""
    by_status = {}
    if not (plan.pipeline.window or check.by or check.per or getattr(check, "learns", False)):
        by_status = _library(plan, check) or _sql(write, metrics)
    heading = present(name=check.name, description=check.description)
    if not by_status:
        return [
            heading
            | {"type": "custom", "engine": ENGINE, "implementation": _implementation(plan, check)}
        ]
    return [
        heading | rule | {"severity": _SEVERITIES[status]} for status, rule in by_status.items()
    ]


def _library(plan: ExportPlan, check: Check) -> dict[str, Rule]:
    if check.where:
        return {}
    if isinstance(check, RowCount):
        limits = {"fail": check.fail, "warn": check.warn}.items()
        return {
            s: {"metric": "rowCount"} | _operator(at) for s, at in limits if isinstance(at, Bounds)
        }
    if not isinstance(check, RowRule) or not (metric := _metric(plan, check)):
        return {}
    if not (check.allows_null or isinstance(check, NotNull)):
        metric["customProperties"] = [{"property": NULL_COUNTS, "value": True}]
    return {
        status: metric
        | _operator(Bounds(above=allowed.amount), is_count=True)
        | {"unit": "percent" if allowed.percent else "rows"}
        for status, allowed in check.tolerances.items()
    }


def _metric(plan: ExportPlan, check: RowRule) -> Rule | None:
    if isinstance(check, NotNull):
        return {"metric": "nullValues"}
    if isinstance(check, Unique):
        return present(metric="duplicateValues", arguments=present(properties=check.columns))
    if isinstance(check, Pattern):
        return {"metric": "invalidValues", "arguments": {"pattern": f"^({check.regex})$"}}
    if isinstance(check, AcceptedValues) and (values := _allowed_values(plan, check)):
        return {"metric": "invalidValues", "arguments": {"validValues": values}}
    return None


def _allowed_values(plan: ExportPlan, check: AcceptedValues) -> list[str] | None:
    """The allowed values, or None if they depend on another column or could not be read."""
    listed = None if check.values else plan.references.get(check.subject or "")
    return list(listed.values) if listed and not listed.within else check.values


def _sql(write: SqlWriter, metrics: list[Metric]) -> dict[str, Rule]:
    if len(metrics) != 1 or reads_clock(metrics[0].value):
        return {}
    [metric] = metrics
    query: Sql = metric.value if isinstance(metric.value, exp.Query) else metric.query()
    if PLACEHOLDER.search(write(query)):  # Readers fill in `{object}` even inside a string.
        return {}
    rule = {
        "type": "sql",
        "query": with_references(write, query, {metric.scope.relation.source: "{object}"}.get),
    }
    is_count = metric.unit != "value"
    return {status: rule | _operator(at, is_count) for status, at in metric.limits.items()}


def _operator(limit: Bounds, is_count: bool = False) -> Rule:
    low, high = limit.below, limit.above
    if low == high or (is_count and high == 0):
        return {"mustBe": high}
    if low is not None and high is not None:
        return {"mustBeBetween": [low, high]}
    return present(mustBeGreaterOrEqualTo=low, mustBeLessOrEqualTo=high)


def _implementation(plan: ExportPlan, check: Check) -> dict[str, Any]:
    """The check's options, with SQL for the target and with every table's schema."""
    given = check.model_fields_set - {
        "name",
        "description",
        "stage",
        "block",
        "quarantine",
        "whole_table",
    }
    options = {name: _written(value) for name, value in check if name in given}
    for name in options.keys() & {"where", "condition", "query"}:
        read = user_sql.query if name == "query" else user_sql.expression
        holder = exp.Paren(this=read(options[name], plan.pipeline.dialect))
        for found, written in user_sql.tables_in(holder):
            if written.lower() == "raw" and plan.pipeline.publishes:
                raise DqError("only dq knows which raw rows are current")
            if written.lower() not in ("this", "raw"):
                table = plan.named_table(written).source
                found.replace(exp.alias_(table, found.args.get("alias") or found.this, table=True))
        options[name] = holder.this.sql(plan.project.target.warehouse.type)
    if "table" in options:
        table = plan.named_table(options["table"]).source
        assert isinstance(table, exp.Table)
        options["table"] = ".".join(part.name for part in table.parts)
    if isinstance(check, AcceptedValues):
        options["values"] = _allowed_values(plan, check)
        if not options["values"]:
            raise DqError("its values are not a plain list")
    if isinstance(check, RowRule):
        options |= {status: _written(allowed) for status, allowed in check.tolerances.items()}
        options |= present(ignore_null=(check.allows_null and check.kind != "not_null") or None)
    return {"check": check.kind, **options}


def _written(value: Any) -> Any:
    if isinstance(value, Allowance):
        return (
            f"{Decimal(repr(value.amount)).normalize():f}%" if value.percent else int(value.amount)
        )
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value
