"""The pipeline as a contract of the Open Data Contract Standard, version 3."""

from copy import copy
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel
from sqlglot import exp

from dq_pipeline.checks.base import CHECKS, Check
from dq_pipeline.checks.key_rules import Unique
from dq_pipeline.checks.limits import Allowance, Bounds
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.table_measures import RowCount
from dq_pipeline.checks.value_rules import AcceptedValues, NotNull, Pattern
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.config.yaml_text import present, yaml_text
from dq_pipeline.interop.cleaning import clean_columns
from dq_pipeline.interop.metrics import Metric, metrics
from dq_pipeline.interop.odcs.contract import ENGINE, NULL_COUNTS
from dq_pipeline.interop.odcs.quality import PLACEHOLDER_IN_QUERY
from dq_pipeline.interop.plan import ExportPlan
from dq_pipeline.interop.writing import SqlWriter, reads_clock, with_references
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
    if PLACEHOLDER_IN_QUERY.search(
        write(query)
    ):  # Readers fill in `{object}` even inside a string.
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


_LOGICAL_TYPES = {
    "text": "string",
    "integer": "integer",
    "decimal": "number",
    "float": "number",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp",
}


def export(plan: ExportPlan) -> dict[str, str]:
    pipeline, name = plan.pipeline, plan.pipeline.name
    if pipeline.publishes:
        tables = {"clean": plan.table(name), "judged": plan.table(f"judged_{name}")}
        plan.leave_out("cleaning", "a contract describes the tables that dq builds")
    else:
        source = plan.named_table(pipeline.source.table or "").source
        assert isinstance(source, exp.Table)
        tables = {"raw": source}
    for setting in ("schedule", "partitions"):
        if getattr(pipeline, setting):
            plan.leave_out(setting, "a contract's rules judge the whole table, whenever they run")
    write = SqlWriter(plan.project.target.warehouse.type)
    objects = {stage: _object(plan, stage, table) for stage, table in tables.items()}
    as_sql = _metrics(plan, write)
    for stage, checks in pipeline.checks_by_stage.items():
        for check in checks:
            with plan.or_leave_out(check.name):
                if check.kind not in CHECKS.kinds or check.per == "delivery":
                    raise DqError("it needs what dq records of its own runs")
                if stage not in objects:
                    raise DqError("it checks the source, and the contract describes dq's tables")
                rules = rules_of(plan, write, check, [m for m in as_sql if m.check is check])
                _element_of(objects[stage], check).setdefault("quality", []).extend(rules)
                if check.block or check.quarantines:
                    option = "block" if check.block else "quarantine"
                    plan.leave_out(f"{check.name}.{option}", "the rule reports, and stops nothing")
    first = next(iter(tables.values()))
    contract = present(
        apiVersion="v3.1.0",
        kind="DataContract",
        id=f"{first.db}.{name}",
        name=name,
        version="1.0.0",
        status="active",
        description=present(purpose=pipeline.description),
        team=present(name=pipeline.owner),
        servers=[{"server": plan.project.target_name} | _server(plan, first)],
        schema=[present(**described) for described in objects.values()],
    )
    return {f"{name}.odcs.yaml": plan.heading("#") + yaml_text(contract)}


def _metrics(plan: ExportPlan, write: SqlWriter) -> list[Metric]:
    """A check that SQL cannot judge is not left out here: it becomes a custom rule."""
    trial = copy(plan)
    trial.left_out = []
    return list(metrics(trial, write, plan.table(plan.pipeline.name), assume_types=True))


def _object(plan: ExportPlan, stage: str, table: exp.Table) -> dict[str, Any]:
    pipeline, window = plan.pipeline, plan.pipeline.window
    columns = clean_columns(plan) if pipeline.publishes else plan.source_columns
    properties = []
    for name in dict.fromkeys(
        [*columns, *(find_name(column, columns) or column for column in pipeline.columns)]
    ):
        rules = pipeline.columns.get(find_name(name, pipeline.columns) or "")
        kind = None if name in columns.unknown else columns.get(name)
        described = present(
            name=name,
            logicalType=_LOGICAL_TYPES.get(kind or ""),
            description=rules and rules.description,
            classification="restricted" if rules and rules.sensitive else None,
        )
        properties += [] if name == "_faults" else [described]
    carried = present(
        timezone=None if pipeline.timezone == "UTC" else pipeline.timezone,
        window=window and {"time": window.time, "last": f"{window.last.total_seconds():.0f}s"},
    )
    return {
        "name": table.name if stage == "judged" else pipeline.name,
        "physicalName": table.name,
        "physicalType": "table",
        "description": pipeline.description,
        "properties": properties,
        "customProperties": [{"property": ENGINE, "value": carried}] if carried else [],
    }


def _element_of(table: dict[str, Any], check: Check) -> dict[str, Any]:
    properties: dict[str, dict[str, Any]] = {prop["name"]: prop for prop in table["properties"]}
    return properties[find_name(check.subject, properties) or ""] if check.subject else table


def _server(plan: ExportPlan, table: exp.Table) -> dict[str, Any]:
    settings = plan.project.target.warehouse
    given, place = dict(settings), settings.describe()
    if settings.type == "bigquery":
        where = {"project": table.catalog or given["project"], "dataset": table.db}
        return {"type": settings.type} | where
    if settings.type == "snowflake":
        where = {"account": given["account"], "database": table.catalog or given["database"]}
    elif settings.type == "postgres":
        url = urlsplit(f"//{place}")
        where = {
            "host": url.hostname or "localhost",
            "port": url.port or 5432,
            "database": url.path[1:],
        }
    else:
        where = {"database": place}
    return {"type": settings.type, **where, "schema": table.db}
