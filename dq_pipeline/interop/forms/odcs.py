"""The pipeline as a contract of the Open Data Contract Standard, version 3.1."""

from copy import copy
from typing import Any
from urllib.parse import urlsplit

from sqlglot import exp

from dq_pipeline.checks.base import CHECKS, Check
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.config.yaml_text import present, yaml_text
from dq_pipeline.interop.cleaning import clean_columns
from dq_pipeline.interop.dialects import SqlWriter
from dq_pipeline.interop.metrics import Metric, metrics
from dq_pipeline.interop.odcs.contract import ENGINE
from dq_pipeline.interop.odcs.rules import rules_of
from dq_pipeline.interop.plan import ExportPlan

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
        schema=[present(**one) for one in objects.values()],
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
        [*columns, *(find_name(one, columns) or one for one in pipeline.columns)]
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
    properties: dict[str, dict[str, Any]] = {one["name"]: one for one in table["properties"]}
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
