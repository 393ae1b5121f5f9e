"""A pipeline file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from dq_pipeline.checks.base import AnyCheck, Check, Unit
from dq_pipeline.checks.limits import Tolerance
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Window
from dq_pipeline.clean.settings import Cleaning, RepairRules
from dq_pipeline.config.names import name_key
from dq_pipeline.config.settings import Duration, OneOrMore, mistake
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.project.built_in_checks import built_in_checks
from dq_pipeline.project.consistency import attach_and_validate
from dq_pipeline.project.schedule import Trigger
from dq_pipeline.project.sensitive import seen_in_repair, with_derived
from dq_pipeline.publish.views import View
from dq_pipeline.sources.partitions import Partitions
from dq_pipeline.state.records import Stage

IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")
OWN_TABLES = (
    *("quality_results", "ai_fills", "quarantine", "changes", "duplicates", "loads"),
    *("review_queue", "decisions", "placeholders"),
)
_CHECKS_OF_TABLES = [
    {"row_count": {"warn": "anomaly"}},
    {"freshness": {"warn": "anomaly"}},
    "schema_changes",
]


def is_reserved(name: str) -> bool:
    return name.lower() in OWN_TABLES or name.lower().startswith("dq_")


def _identifier(name: str) -> str:
    if not IDENTIFIER.fullmatch(name):
        raise ValueError("use up to 100 letters, digits and underscores, starting with a letter")
    return name


Identifier = Annotated[str, AfterValidator(_identifier)]


class Column(RepairRules):
    optional: bool = False
    """NULL passes this column's row rules, and the source may lack the column."""
    sensitive: bool | None = None
    """Keep its cells out of Dagster, alerts, reports, review cards and hosted models.
    Default: only if they are copied, computed or extracted from such a column."""
    checks: OneOrMore[AnyCheck] = []


class Pipeline(Cleaning):
    name: Identifier
    description: str | None = None
    owner: str | None = None
    schema_name: Identifier | None = Field(default=None, alias="schema")
    """Its warehouse schema and Dagster key prefix. Only pipelines that monitor can share one."""
    schedule: OneOrMore[Trigger] = []
    """`on_change`, a cron expression, or a list of them."""
    partitions: Partitions | None = None
    """Build and check the table by hour, day, week or month."""
    window: Window | None = None
    """Check recent rows only."""
    keep_history: Duration = Field(default=timedelta(days=400), ge=timedelta(days=1))
    """How long the results of checks are kept. Default 400d."""
    keep_superseded: Duration | None = None
    """How long the raw rows of superseded deliveries are kept. Default: for ever."""
    scan: bool = False
    """Look for placeholders, and empty the cells of those that a person confirms."""
    max_quarantined: Tolerance | None = None
    """Default 20%, once the table has more than 100 rows."""
    columns: dict[str, Annotated[Column, BeforeValidator(lambda given: given or {})]] = {}
    checks: OneOrMore[AnyCheck] = []
    views: dict[Identifier, View] = {}
    """Named queries over the published table."""

    _path: Path = PrivateAttr()

    @classmethod
    def read(
        cls, file: YamlFile, named_checks: Mapping[str, Any] | None = None, **context: Any
    ) -> "Pipeline":
        given: dict[str, Any] = dict(file.data)
        if "source" in given:
            given["source"] = file.with_environment(given["source"], "source")
        for key in given.keys() & {"columns", "checks"}:
            given[key] = _with_table_names(file, given[key], key)
        if isinstance(given.get("source"), dict) and given["source"].get("tables"):
            given["checks"] = given.get("checks") or _CHECKS_OF_TABLES
        dialect = given.get("dialect")
        known = dialect if dialect in ("snowflake", "bigquery", "postgres") else "duckdb"
        pipeline = file.parse(cls, given, dialect=known, named_checks=named_checks or {}, **context)
        pipeline._path = file.path
        return pipeline

    @property
    def path(self) -> Path:
        return self._path

    @property
    def repaired_columns(self) -> list[str]:
        return [name for name, rules in self.columns.items() if rules.is_repaired]

    @cached_property
    def sensitive(self) -> list[str]:
        marked = {name: rules.sensitive for name, rules in self.columns.items()}
        return with_derived(self.columns, marked, self.dialect)

    @cached_property
    def sensitive_names(self) -> frozenset[str]:
        """The `name_key` of every column, in any of the tables, that may hold a sensitive cell."""
        names = []
        for name in self.sensitive:
            names += [name, f"{name}_typed", *self.columns[name].also_named]
        return frozenset(map(name_key, [*names, "_unparsed"] if names else ()))

    @property
    def has_sensitive_key(self) -> bool:
        return self.is_any_sensitive(self.key)

    @property
    def unreviewable(self) -> list[str]:
        """The columns whose open cells nobody could settle without seeing a sensitive one."""
        columns = self.columns.items() if self.sensitive else ()
        return [
            n for n, one in columns if self.is_any_sensitive(seen_in_repair(n, one, self.dialect))
        ]

    def is_any_sensitive(self, names: Iterable[str]) -> bool:
        return not self.sensitive_names.isdisjoint(map(name_key, names))

    @property
    def may_be_missing(self) -> set[str]:
        """The columns that the source need not have."""
        return {
            name
            for name, rules in self.columns.items()
            if rules.optional or (rules.compute and not rules.computes_from(name, self.dialect))
        }

    @property
    def asks_people(self) -> bool:
        return bool(
            self.repaired_columns or self.scan or any(one.quarantines for one in self.all_checks)
        )

    @property
    def publishes(self) -> bool:
        """False for a table that is only monitored where it stands."""
        return bool(
            self.source.files
            or self.source.missing
            or self.corrections
            or self.dedupe
            or self.views
            or self.scan
            or any(
                rules.changes_values or rules.is_repaired or rules.compute
                for rules in self.columns.values()
            )
            or any(check.quarantines for _, check in self.written_checks())
        )

    @cached_property
    def checks_by_stage(self) -> dict[Stage, list[Check]]:
        """Built-in checks first, then those in the file."""
        stages: dict[Stage, list[Check]] = {stage: [] for stage in get_args(Stage)}
        for stage, check in built_in_checks(self):
            stages[stage].append(check)
        for _, check in self.written_checks():
            stages[check.stage if self.publishes else "raw"].append(check)
        return stages

    def unit_of(self, check: Check) -> Unit:
        return check.unit(partitioned=self.partitions is not None)

    def checks_of(self, unit: Unit, *stages: Stage) -> list[Check]:
        """Return the checks that judge this unit, at the given stages or else at all stages."""
        chosen = (self.checks_by_stage[stage] for stage in stages or self.checks_by_stage)
        return [check for checks in chosen for check in checks if self.unit_of(check) == unit]

    @property
    def all_checks(self) -> list[Check]:
        return [check for checks in self.checks_by_stage.values() for check in checks]

    @property
    def quarantine_rules(self) -> list[RowRule]:
        return [
            check for check in self.all_checks if isinstance(check, RowRule) and check.quarantines
        ]

    @property
    def column_names(self) -> dict[str, str]:
        """Maps the `name_key` of each name that a column has had to its current name."""
        columns = self.columns.items()
        return {name_key(one): name for name, rules in columns for one in (name, *rules.also_named)}

    def written_checks(self) -> Iterator[tuple[tuple[str | int, ...], Check]]:
        """Yield each check that the file lists, with its place in the file."""
        for name, rules in self.columns.items():
            for at, check in enumerate(rules.checks):
                yield ("columns", name, "checks", at), check
        for at, check in enumerate(self.checks):
            yield ("checks", at), check

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if is_reserved(self.name):
            raise mistake("dq uses this name for a table of its own. Choose another.", "name")
        if self.corrections and not self.key:
            raise mistake("corrections need the pipeline's `key` to find their rows", "corrections")
        if self.source.tables and self.publishes:
            problem = "`tables` only monitors. To clean, fill or quarantine, name one `table`."
            raise mistake(problem, "source", "tables")
        taken = {f"{prefix}{self.name}".lower() for prefix in ("", "raw_", "judged_")}
        for name in self.views:
            if is_reserved(name) or name.lower() in taken:
                raise mistake("a table or another view has this name", "views", name)
            taken.add(name.lower())
        attach_and_validate(self)
        return self


def _with_table_names(file: YamlFile, given: Any, *place: str | int) -> Any:
    """Replace `${VAR}` in the `table` of each `references`, `values` and `lookup`."""
    if isinstance(given, dict):
        return {key: _with_table_names(file, item, *place, key) for key, item in given.items()}
    if isinstance(given, list):
        return [_with_table_names(file, item, *place, at) for at, item in enumerate(given)]
    is_table = place[-2:] in [(setting, "table") for setting in ("references", "values", "lookup")]
    return file.with_environment(given, *place) if is_table else given
