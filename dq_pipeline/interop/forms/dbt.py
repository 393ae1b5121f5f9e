"""The checks as singular dbt tests, in the target's dialect."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sqlglot import exp

from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.clean.reader import is_listed
from dq_pipeline.config.names import slug
from dq_pipeline.config.yaml_text import present, yaml_text
from dq_pipeline.interop.cleaning import layout
from dq_pipeline.interop.dbt.manifest import (
    EXPORT_TAG,
    DbtProject,
    node_at,
    nodes_of,
    schema_in_dbt,
)
from dq_pipeline.interop.metrics import metrics
from dq_pipeline.interop.plan import ExportPlan, comment
from dq_pipeline.interop.writing import SqlWriter, Stamp, with_references
from dq_pipeline.warehouse.sql import Sql, column, select

_SEVERITIES = {"fail": "error", "warn": "warn"}


class _Test(NamedTuple):
    name: str
    status: str
    description: str
    failing: Sql


def export(plan: ExportPlan) -> dict[str, str]:
    name, write = plan.pipeline.name, SqlWriter(plan.project.target.warehouse.type)
    project = DbtProject.at(plan.out) if plan.out else None
    folders = project or DbtProject.model_validate({})
    references = _References(plan, write, project)
    stamp, files = Stamp("--", f"`dq export dbt {name}`"), {}
    for test in _tests(plan, write):
        file = f"{name}__{test.name}__{test.status}.sql"
        files[f"{folders.tests[0]}/{file}"] = stamp.on(
            file,
            f"{{{{ config(severity='{_SEVERITIES[test.status]}', tags=['{EXPORT_TAG}']) }}}}\n"
            + _jinja_escaped(comment("--", test.description))
            + with_references(write, test.failing, references.to, _jinja_escaped, pretty=True)
            + "\n",
        )
    if plan.pipeline.publishes:
        plan.leave_out("cleaning", "the tests read the clean table that dq builds")
    if plan.pipeline.schedule:
        plan.leave_out("schedule", "tests run when dbt does")
    if plan.out:
        earlier = set((plan.out / folders.tests[0]).glob(f"{name}__*.sql"))
        _find_outdated(plan, stamp, sorted(earlier - {plan.out / file for file in files}))
    sources = yaml_text(present(version=2, sources=list(references.sources.values())))
    return {f"{folders.models[0]}/dq_{name}.yml": plan.heading("#") + sources, **files}


def _tests(plan: ExportPlan, write: SqlWriter) -> Iterator[_Test]:
    clean = plan.table(plan.pipeline.name)
    for metric in metrics(plan, write, clean, assume_types=True):
        check = metric.check
        if not metric.limits:
            plan.leave_out(check.name, "a test needs a fixed limit")
        failing = metric.failing_rows if isinstance(check, RowRule) else metric.violations
        for status in metric.limits:
            yield _Test(check.name, status, check.describe(), failing(status))
    for at, field in enumerate(layout(plan)[1] if plan.placeholders else (), start=1):
        if field.placeholders:
            cell = column(field.name)
            listed = is_listed(cell, field.type, field.placeholders, field.rules)
            description = f"{field.name} holds no confirmed placeholder."
            rows = select({field.name: cell}, clean).where(listed)
            yield _Test(f"{at}_{slug(field.name)}_no_placeholders", "fail", description, rows)


class _References:
    """Gives each table its `ref()` or `source()`, so that dbt runs a test after its models."""

    def __init__(self, plan: ExportPlan, write: SqlWriter, project: DbtProject | None) -> None:
        self._plan, self._write = plan, write
        self._nodes = nodes_of(project) if project else []
        self.sources: dict[str, dict[str, Any]] = {}
        """The sources that the export has to declare, for checked tables that dbt does not know."""

    def to(self, table: exp.Table) -> str | None:
        plan, pipeline = self._plan, self._plan.pipeline
        if not table.db:  # A name that the query itself defines.
            return None
        if pipeline.publishes and table == plan.table(pipeline.name):
            return self._declared("clean", table)
        written, label = pipeline.source.table, f"{table.db}.{table.name}"
        source = plan.table(plan.named_table(written).label) if written else None
        is_source, schema = table == source, table.db
        if source and source.db == schema:
            schema = schema_in_dbt(self._nodes, source, pipeline.source.asset)
        is_built_by_dq = label.lower() in map(
            str.lower, plan.project.tables_seen_by(pipeline).values()
        )
        node = node_at(self._nodes, table, schema)
        if node and not is_built_by_dq:
            if node.schema_name is None:
                plan.note(f"{label} is taken for {node.call} by its name. `dbt parse` makes sure.")
            return f"{{{{ {node.call} }}}}"
        if not is_built_by_dq:
            plan.note(
                f"{label} must exist before dbt runs. If dbt builds it, run `dbt parse`, "
                "set `source.asset` to its key, and export with --out naming the dbt project."
            )
        return self._declared("source", table) if is_source else None

    def _declared(self, stage: str, table: exp.Table) -> str:
        name = self._plan.pipeline.name
        source, parts = f"dq_{name}_{stage}", (table.name, table.db, table.catalog)
        stored, schema, catalog = (
            _jinja_escaped(self._write.engine.stored_name(part)) for part in parts
        )
        self.sources[source] = present(
            name=source,
            database=catalog,
            schema=schema,
            quoting={"schema": True, "identifier": True},
            tables=[{"name": name, "identifier": stored}],
        )
        return f"{{{{ source('{source}', '{name}') }}}}"


def _find_outdated(plan: ExportPlan, stamp: Stamp, paths: list[Path]) -> None:
    name = plan.pipeline.name
    # Version 0.1 wrote no stamp, so its tests are known by their form.
    unstamped = re.compile(
        rf"\{{\{{ config\(severity='\w+'\) \}}\}}\n-- .*"
        rf"source\('dq_{name}_(source|clean)', '{name}'\)",
        re.DOTALL,
    )
    for path in paths:
        is_test_name = path.stem.endswith(("__warn", "__fail"))
        if stamp.is_intact(path) or (
            is_test_name and unstamped.match(path.read_text("utf-8", "replace"))
        ):
            plan.outdated.append(path)
        elif stamp.is_on(path):
            plan.note(f"Kept {path}, because it was edited. No check stands behind it.")


def _jinja_escaped(text: str) -> str:
    """Make Jinja print each opening brace. A `raw` block will not do: the text could end it."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)
