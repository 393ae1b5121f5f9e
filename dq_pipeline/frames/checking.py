"""Running a pipeline's checks on a frame, with the code that `dq run` and `dq check` use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from dq_pipeline.checks import built_in
from dq_pipeline.checks.base import Check
from dq_pipeline.checks.drift import Drift
from dq_pipeline.checks.evaluate import Scoped, conclude, errored, evaluate
from dq_pipeline.checks.freshness import Freshness
from dq_pipeline.checks.key_rules import Unique
from dq_pipeline.checks.queries import rows_where
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.checks.table_measures import SchemaChanges, TableSize
from dq_pipeline.clean.cells import FAULTS
from dq_pipeline.clean.layout import ORIGIN, headers_of, under_published_names
from dq_pipeline.clean.settings import PASSIVE_SETTINGS
from dq_pipeline.config.errors import ConfigError, DqError, nearest
from dq_pipeline.config.names import find_name
from dq_pipeline.config.yaml_file import SettingsDict, YamlFile
from dq_pipeline.frames.in_place import InPlace
from dq_pipeline.frames.result import Frame, FrameResult, frame_of
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.plugins import Plugins, load_plugins
from dq_pipeline.project.project import PROJECT_FILE, Project, ProjectFile, read_project_file
from dq_pipeline.project.target import Target
from dq_pipeline.publish.proofs import PublishedRowsKept, RowBalance
from dq_pipeline.publish.split import Split
from dq_pipeline.run.builders import checker_of, cleaner_of, context_of_checks
from dq_pipeline.run.session import Session
from dq_pipeline.sources.base import ORIGIN_COLUMNS, Raw
from dq_pipeline.sources.formats.sheet import STORED
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.sources.tables import TableSource
from dq_pipeline.state.records import Stage
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.duckdb import InMemory
from dq_pipeline.warehouse.sql import Relation, cast, column, select, sql
from dq_pipeline.why.contrast import Contrast, Side, refuse_unexplainable

Rules = Mapping[str, Any] | str | PathLike[str]


def read_rules(rules: Rules) -> Pipeline:
    file: YamlFile
    named_checks: dict[str, Any]
    if isinstance(rules, Mapping):
        file, named_checks, plugins = SettingsDict("rules", rules), {}, load_plugins()
    elif isinstance(rules, str | PathLike):
        file = YamlFile(Path(rules).expanduser().resolve())
        named_checks, plugins = _project_extras(file.path)
    else:
        kind = type(rules).__name__
        raise ConfigError(f"Expected the rules as a dict or a file's path, not a {kind}.")
    file.data["name"] = file.data.get("name") or "frame"
    file.data["source"] = _stand_in_for(file.data.get("source"))
    pipeline = Pipeline.read(file, named_checks, catalogs=plugins.catalogs)
    if not (pipeline.columns or pipeline.checks):
        raise file.error("there is nothing to check. Give `columns` or `checks`.")
    for name, listed in pipeline.columns.items():
        reads = [("values", listed.values), ("fill", listed.fill and listed.fill.lookup)]
        reads += [("repair", rule.lookup) for rule in listed.repair]
        for key, origin in reads:
            if getattr(origin, "table", None):
                problem = "a frame has no warehouse to read a `table` from. Use `file`."
                raise file.error(problem, "columns", name, key)
    return pipeline


def _stand_in_for(source: Any) -> dict[str, Any]:
    """A source of the same kind, so the same settings are valid, with no path or credential."""
    given = source if isinstance(source, dict) else {}
    return {"files" if given.get("files") else "table": "frame", "missing": given.get("missing")}


def _project_extras(path: Path) -> tuple[dict[str, Any], Plugins]:
    """A project's pipeline file keeps that project's named checks and plug-ins."""
    folder = next((parent for parent in path.parents if (parent / PROJECT_FILE).is_file()), None)
    if folder:
        file = YamlFile(folder / PROJECT_FILE)
        places = file.parse(ProjectFile, file.data).pipelines
        if any(path.is_relative_to((folder / place).resolve()) for place in places):
            settings, plugins = read_project_file(file)
            return settings.checks, plugins
    return {}, load_plugins()


_TABLE, _LABEL = "dq_frame", "the frame"


class FrameSource(TableSource):
    """A row's `_line` is its position, from 1, and is its id too."""

    def __init__(self, store: Store, rows: pa.Table) -> None:
        super().__init__(store, SourceSettings(table=_TABLE))
        assert isinstance(store.warehouse, InMemory)
        lines = pa.array(np.arange(1, rows.num_rows + 1, dtype=np.int64))
        store.warehouse.view_of(store.table(_TABLE), rows.append_column("_line", lines))
        stored = store.warehouse.relation(store.table(_TABLE))
        self.names: list[str] = [name for name in rows.column_names if name != STORED]
        self.numbered = replace(stored, label=_LABEL)

    @property
    def engine_types(self) -> Mapping[str, str]:
        return self.numbered.engine_types

    def ensure_loaded(self) -> None:
        """The constructor has already loaded the frame."""

    def to_check(self, slices: Sequence[str] | None = None) -> Relation:
        return self.numbered.only(self.names)

    def raw(self, slices: Sequence[str] | None = None) -> Raw:
        origin = {
            "_row": cast(column("_line"), "text"),
            "_file": cast("frame", "text"),
            "_load": cast("", "text"),
            "_loaded_at": cast(None, "timestamp"),
        }
        rows = select(self.numbered.all_columns() | origin, self.numbered.source)
        types = {**self.numbered.columns, **{name: ORIGIN_COLUMNS[name] for name in origin}}
        places = {name: at for at, name in enumerate(self.names, start=1)}
        relation = Relation(_LABEL, rows, types, self.engine_types)
        return Raw(self.names, relation, stored_at=places if STORED in types else None)


_LOADING_CHECKS = (
    *(built_in.SourceReadable, built_in.FilesReadable, built_in.ColumnsPresent),
    *(built_in.DeliverySize, built_in.SnapshotCounts, built_in.UnparsedLine),
    *(built_in.NoPartition, RowBalance, PublishedRowsKept),
)
"""These checks are about loading and publishing, which do not happen to a frame."""
_NOT_APPLIED = {
    "partitions": "the frame is judged as a whole",
    "max_quarantined": "a frame is not published, so no gate applies this limit",
}


def check_frame(given: object, rules: Rules) -> FrameResult:
    frame, pipeline = frame_of(given), read_rules(rules)
    with InMemory() as warehouse:
        checking = _FrameChecking(pipeline, warehouse, frame.to_arrow())
        results = list(checking.results())
    why = partial(_why, pipeline, frame)
    return FrameResult(pipeline.name, results, frame, checking.positions, why)


def _why(pipeline: Pipeline, frame: Frame, name: str, before: object) -> list[dict[str, Any]]:
    stage, check = pipeline.check_named(name)
    refuse_unexplainable(check, pipeline.sensitive_names)
    with InMemory() as warehouse:
        frames = {"main": frame, **({} if before is None else {"earlier": frame_of(before)})}
        sides = [
            _FrameChecking(pipeline, warehouse, own.to_arrow(), schema).side(stage, check)
            for schema, own in frames.items()
        ]
        contrast = Contrast(check, sides[0], next(iter(sides[1:]), None))
        return [segment.as_json() for segment in contrast.segments()]


@dataclass(frozen=True, kw_only=True)
class _FrameSession(Session):
    """A session whose source is a frame, in a project with no files."""

    rows: pa.Table

    @classmethod
    def of(cls, pipeline: Pipeline, warehouse: InMemory, rows: pa.Table, schema: str) -> Self:
        store = Store(warehouse, schema, pipeline.name, "", column_names=pipeline.column_names)
        project = Project(Path(), "frame", Target.model_construct(), {})
        return cls(project, pipeline.model_copy(update={"partitions": None}), store, rows=rows)

    @property
    def is_run(self) -> bool:
        return False

    @cached_property
    def source(self) -> FrameSource:
        return FrameSource(self.store, self.rows)


class _FrameChecking:
    def __init__(
        self, pipeline: Pipeline, warehouse: InMemory, rows: pa.Table, schema: str = "main"
    ) -> None:
        if schema != "main":
            warehouse.create_schema(schema)
        self.positions: dict[str, pa.Array] = {}
        """For each row rule that ran, the positions of its failing rows."""
        self._pipeline, self._warehouse = pipeline, warehouse
        for name in pipeline.columns if not pipeline.publishes else ():
            if name in pipeline.may_be_missing and not self._has(name, rows.column_names):
                rows = rows.append_column(name, pa.nulls(rows.num_rows, pa.string()))
        self._runner = _FrameSession.of(pipeline, warehouse, rows, schema)
        self._source = self._runner.source
        renamed = [name for name, rules in pipeline.columns.items() if rules.also_named]
        as_given = [name for name in self._source.names if not find_name(name, renamed)]
        self._in_place = InPlace(warehouse, rows.select(as_given), self._source.numbered)
        self._context = context_of_checks(self._runner).with_source(self._source, pipeline)

    def results(self) -> Iterator[Result]:
        pipeline, present = self._pipeline, self._source.names
        required = (name for name in pipeline.columns if name not in pipeline.may_be_missing)
        if lacking := [name for name in required if not self._has(name, present)]:
            said = (
                f"the frame has no column '{name}'. {nearest(name, present)}" for name in lacking
            )
            yield Result("error", " ".join(said), check="columns_present", stage="raw")
        for setting, why in _NOT_APPLIED.items():
            if getattr(pipeline, setting) is not None:
                yield Result("skipped", why, check=setting, stage="judged")
        for stage, listed in pipeline.checks_by_stage.items():
            checks = [check for check in listed if not isinstance(check, _LOADING_CHECKS)]
            reasons = {check.name: self._why_skipped(stage, check) for check in checks}
            results = self._evaluate(stage, [check for check in checks if not reasons[check.name]])
            for check in checks:
                if reason := reasons[check.name]:
                    yield check.result("skipped", reason)
                yield from (result for result in results if result.check == check.name)

    def side(self, stage: Stage, check: Check) -> Side:
        if reason := self._why_skipped(stage, check):
            raise ConfigError(f"{check.name} gave no verdict: {reason}")
        return Side(self._scopes(stage, [check])[0][1])

    def _has(self, name: str, present: list[str]) -> bool:
        return bool(headers_of(name, self._pipeline.columns[name], present))

    def _why_skipped(self, stage: Stage, check: Check) -> str | None:
        pipeline = self._pipeline
        if stage in ("scan", "fills") or (stage == "judged" and pipeline.open_columns):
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
            results = [
                result for scoped in scopes for result in self._found_in_place(stage, *scoped)
            ]
            done = {result.check for result in results}
            scopes = [(c, self._over_keys(c, scope)) for c, scope in scopes if c.name not in done]
        except DqError as error:
            return [errored(check, error, self._context) for check in checks]
        results += evaluate(scopes)
        for check, scope in scopes:
            findings = [result for result in results if result.check == check.name]
            if isinstance(check, RowRule) and findings[0].status != "error":
                fails = any(result.failing_rows for result in findings)
                none = pa.array([], pa.int64())
                self.positions[check.name] = self._failing(check, scope) if fails else none
        return results

    def _found_in_place(self, stage: Stage, check: Check, scope: Scope) -> list[Result]:
        if stage != "raw" and (self._cleaning_changes_cells or scope.relation is not self._clean):
            return []
        if not (isinstance(check, RowRule) and (found := self._in_place.failures(check, scope))):
            return []
        results = conclude(check, scope, {None: found.figures})
        if results[0].status != "error":
            self.positions[check.name] = found.positions
        return results

    def _scopes(self, stage: Stage, checks: list[Check]) -> list[Scoped]:
        if stage == "raw":
            return checker_of(self._runner).scopes(stage, checks)
        return [
            (check, check.scope(self._context, self._seen_by(stage, check))) for check in checks
        ]

    def _over_keys(self, check: Check, scope: Scope) -> Scope:
        """`unique` is faster on a copy of its keys, because DuckDB then knows their range."""
        if not isinstance(check, Unique) or check.where or check.by or scope.context.window:
            return scope
        rows = self._numbered(scope.relation)
        names = [find_name(name, rows.columns) for name in check.columns or [check.subject or ""]]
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

    @cached_property
    def _cleaning_changes_cells(self) -> bool:
        """If cleaning would change nothing, checks read the frame itself and not a copy."""
        pipeline, stored = self._pipeline, self._source.numbered.columns
        return bool(pipeline.corrections or pipeline.dedupe or pipeline.source.missing) or any(
            name not in stored
            or rules.type not in (None, stored[name])
            or rules.model_fields_set - PASSIVE_SETTINGS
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
