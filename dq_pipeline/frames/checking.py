"""Running a pipeline's checks on a frame, with the code that `dq run` and `dq check` use."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import pyarrow as pa

from dq_pipeline.cells.faults import FAULTS
from dq_pipeline.checks import built_in
from dq_pipeline.checks.base import Check
from dq_pipeline.checks.drift import Drift
from dq_pipeline.checks.evaluate import Scoped, errored, evaluate
from dq_pipeline.checks.freshness import Freshness
from dq_pipeline.checks.plan import rows_where
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.checks.unique import Unique
from dq_pipeline.checks.whole_table import SchemaChanges, TableSize
from dq_pipeline.clean.layout import ORIGIN, headers_of, under_published_names
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.names import find_name
from dq_pipeline.frames.libraries import frame_of
from dq_pipeline.frames.result import FrameResult
from dq_pipeline.frames.rules import Rules, read_rules
from dq_pipeline.frames.source import FrameSource
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.project.target import Target
from dq_pipeline.publish.proofs import RowBalance
from dq_pipeline.publish.split import Split
from dq_pipeline.run.builders import checker_of, cleaner_of, context_of_checks
from dq_pipeline.run.session import Session
from dq_pipeline.state.records import Stage
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.in_memory import InMemory
from dq_pipeline.warehouse.sql import Relation, cast, column, select, sql

_LOADING_CHECKS = (
    *(built_in.SourceReadable, built_in.FilesReadable, built_in.ColumnsPresent),
    *(built_in.DeliverySize, built_in.SnapshotCounts, built_in.UnparsedLine),
    *(built_in.NoPartition, RowBalance),
)
"""These checks are about loading and publishing, which do not happen to a frame."""
_PASSIVE_SETTINGS = {"type", "checks", "optional", "sensitive", "description"}
"""Column settings that change no cell."""
_NOT_APPLIED = {
    "partitions": "the frame is judged as a whole",
    "max_quarantined": "a frame is not published, so no gate applies this limit",
}


def check_frame(given: object, rules: Rules) -> FrameResult:
    frame, pipeline = frame_of(given), read_rules(rules)
    with InMemory() as warehouse:
        checking = _FrameChecking(pipeline, warehouse, frame.to_arrow())
        results = list(checking.results())
    return FrameResult(pipeline.name, results, frame, checking.positions)


@dataclass(frozen=True, kw_only=True)
class _FrameSession(Session):
    """A session whose source is a frame, in a project with no files."""

    rows: pa.Table

    @classmethod
    def of(cls, pipeline: Pipeline, warehouse: InMemory, rows: pa.Table) -> Self:
        store = Store(warehouse, "main", pipeline.name, "", column_names=pipeline.column_names)
        project = Project(Path(), "frame", Target.model_construct(), {})
        return cls(project, pipeline.model_copy(update={"partitions": None}), store, rows=rows)

    @property
    def is_run(self) -> bool:
        return False

    @cached_property
    def source(self) -> FrameSource:
        return FrameSource(self.store, self.rows)


class _FrameChecking:
    def __init__(self, pipeline: Pipeline, warehouse: InMemory, rows: pa.Table) -> None:
        self.positions: dict[str, pa.Array] = {}
        """For each row rule that ran, the positions of its failing rows."""
        self._pipeline, self._warehouse = pipeline, warehouse
        for name in pipeline.columns if not pipeline.publishes else ():
            if name in pipeline.may_be_missing and not self._has(name, rows.column_names):
                rows = rows.append_column(name, pa.nulls(rows.num_rows, pa.string()))
        self._runner = _FrameSession.of(pipeline, warehouse, rows)
        self._source = self._runner.source
        self._context = context_of_checks(self._runner).with_source(self._source, pipeline)

    def results(self) -> Iterator[Result]:
        pipeline, present = self._pipeline, self._source.names
        required = (name for name in pipeline.columns if name not in pipeline.may_be_missing)
        if lacking := [name for name in required if not self._has(name, present)]:
            said = (f"the frame has no column '{one}'. {nearest(one, present)}" for one in lacking)
            yield Result("error", " ".join(said), check="columns_present", stage="raw")
        for setting, why in _NOT_APPLIED.items():
            if getattr(pipeline, setting) is not None:
                yield Result("skipped", why, check=setting, stage="judged")
        for stage, listed in pipeline.checks_by_stage.items():
            checks = [one for one in listed if not isinstance(one, _LOADING_CHECKS)]
            reasons = {one.name: self._why_skipped(stage, one) for one in checks}
            results = self._evaluate(stage, [one for one in checks if not reasons[one.name]])
            for check in checks:
                if reason := reasons[check.name]:
                    yield check.result("skipped", reason)
                yield from (one for one in results if one.check == check.name)

    def _has(self, name: str, present: list[str]) -> bool:
        return bool(headers_of(name, self._pipeline.columns[name], present))

    def _why_skipped(self, stage: Stage, check: Check) -> str | None:
        pipeline = self._pipeline
        if stage in ("scan", "fills") or (stage == "judged" and pipeline.repaired_columns):
            return "it needs the models and the review of `dq run`"
        if tables := check.tables_read(pipeline.dialect):
            return f"it reads the table {tables[0]}, and a frame has no warehouse"
        if isinstance(check, TableSize) or (isinstance(check, Freshness) and not check.subject):
            return "it measures a stored table"
        if isinstance(check, SchemaChanges) or (isinstance(check, Drift) and not check.period):
            return "it compares with earlier runs"
        if stage == "judged" and not check.quarantines:
            for rule in self._pipeline.quarantine_rules:
                if rule.tables_read(pipeline.dialect):
                    return f"its rows depend on {rule.name}, which is skipped"
        return None

    def _evaluate(self, stage: Stage, checks: list[Check]) -> list[Result]:
        try:
            scopes = self._scopes(stage, checks) if checks else []
            scopes = [(one, self._over_keys(one, scope)) for one, scope in scopes]
        except DqError as error:
            return [errored(check, error, self._context) for check in checks]
        results = evaluate(scopes)
        for check, scope in scopes:
            findings = [one for one in results if one.check == check.name]
            if isinstance(check, RowRule) and findings[0].status != "error":
                fails = any(one.failing_rows for one in findings)
                none = pa.array([], pa.int64())
                self.positions[check.name] = self._failing(check, scope) if fails else none
        return results

    def _scopes(self, stage: Stage, checks: list[Check]) -> list[Scoped]:
        if stage == "raw":
            return checker_of(self._runner).scopes(stage, checks)
        return [(one, one.scope(self._context, self._seen_by(stage, one))) for one in checks]

    def _over_keys(self, check: Check, scope: Scope) -> Scope:
        """`unique` is faster on a copy of its keys, because DuckDB then knows their range."""
        if not isinstance(check, Unique) or check.where or check.by or scope.context.window:
            return scope
        rows = self._numbered(scope.relation)
        names = [find_name(one, rows.columns) for one in check.columns or [check.subject or ""]]
        if not all(names):
            return scope
        rows = rows.only([*filter(None, names), "_line"])
        copy = self._runner.store.table(f"dq_keys_{check.name}")
        self._warehouse.create_as(copy, rows.query())
        return replace(scope, relation=rows.over(copy))

    def _numbered(self, rows: Relation) -> Relation:
        """Add `_line`, which the `raw` stage hides from checks as it makes all rows distinct."""
        if "_line" in rows.columns:
            return rows
        return under_published_names(self._pipeline, self._source.numbered)

    def _seen_by(self, stage: Stage, check: Check) -> Relation:
        return self._published if stage == "judged" and not check.quarantines else self._clean

    @cached_property
    def _clean(self) -> Relation:
        if self._cleaning_changes_cells:
            return cleaner_of(self._runner).build().table(self._runner.store)
        rows = self._source.raw().rows.only([*self._source.names, *ORIGIN])
        outputs = rows.all_columns() | {FAULTS: cast("", "text")}
        return Relation(rows.label, select(outputs, rows.source), {**rows.columns, FAULTS: "text"})

    @property
    def _cleaning_changes_cells(self) -> bool:
        """If cleaning would change nothing, checks read the frame itself and not a copy."""
        pipeline, stored = self._pipeline, self._source.numbered.columns
        return bool(pipeline.corrections or pipeline.dedupe or pipeline.source.missing) or any(
            name not in stored
            or rules.type not in (None, stored[name])
            or rules.model_fields_set - _PASSIVE_SETTINGS
            for name, rules in pipeline.columns.items()
        )

    @cached_property
    def _published(self) -> Relation:
        raw = under_published_names(self._pipeline, self._source.raw().rows)
        rules = self._pipeline.quarantine_rules
        split = Split(self._clean, raw, rules, self._context, lambda rule: None)
        flagged = split.with_reasons(self._clean, split.violations())
        kept = select(self._clean.all_columns(), flagged.source).where(sql("_reasons = '[]'"))
        return self._clean.over(kept)

    def _failing(self, rule: RowRule, scope: Scope) -> pa.Array:
        scope = replace(scope, relation=self._numbered(scope.relation))
        rows = rows_where(scope.scanned, scope.within(rule.broken(scope)), ["_line"])
        positions = select({"position": sql("_line - 1")}, rows).order_by(column("position"))
        return self._warehouse.arrow(positions)["position"].combine_chunks()
