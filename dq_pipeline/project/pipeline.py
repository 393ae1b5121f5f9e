"""A pipeline file: its settings, the checks that they bring, and whether they fit together."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from dq_pipeline.audit.certificate import fewest_labels
from dq_pipeline.checks import built_in
from dq_pipeline.checks.base import AnyCheck, Check, Unit
from dq_pipeline.checks.built_in import DependenciesHold
from dq_pipeline.checks.drift import Drift
from dq_pipeline.checks.limits import Allowance, Tolerance
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Window
from dq_pipeline.checks.sensitive import mentions, reads_any
from dq_pipeline.checks.value_rules import AcceptedValues
from dq_pipeline.clean.cells import type_check_name
from dq_pipeline.clean.layout import UPSTREAM
from dq_pipeline.clean.settings import Cleaning, RepairRules, ValueList
from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.config.settings import Duration, OneOrMore, mistake
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.fill.grade import PrecisionCertified
from dq_pipeline.fill.stage import ModelsAnswer
from dq_pipeline.placeholders.stage import NoNewPlaceholders
from dq_pipeline.project.schedule import Trigger
from dq_pipeline.publish.proofs import NoUnjudgedValues, PublishedRowsKept, RowBalance
from dq_pipeline.publish.upstream import UPSTREAM_HEALTHY, Upstream, UpstreamHealthy
from dq_pipeline.publish.views import View
from dq_pipeline.sources.partitions import NO_PARTITION, Partitions
from dq_pipeline.state.records import Stage


def with_derived(
    columns: Mapping[str, RepairRules], marked: Mapping[str, bool | None], dialect: str
) -> list[str]:
    """Lists the columns marked `sensitive`, and the unmarked ones that are made from them."""
    found = [name for name in marked if marked[name]]
    unmarked = [name for name in columns if marked[name] is None] if found else []
    while derived := [
        name
        for name in unmarked
        if name not in found
        and any(find_name(n, found) for n in _made_from(columns[name], dialect))
    ]:
        found += derived
    return found


def _made_from(rules: RepairRules, dialect: str) -> Iterator[str]:
    yield from (name for place, name in rules.names_read(dialect) if place in rules.expressions)
    if fill := rules.fill:
        yield from filter(None, [fill.copied_from])
        yield from fill.sources if fill.extract else ()


def seen_in_repair(name: str, rules: RepairRules, dialect: str) -> list[str]:
    """The columns that a reviewer has to see to settle a cell of this one."""
    within = rules.values.within if isinstance(rules.values, ValueList) else ()
    return [name, *within, *(name_read for _, name_read in rules.names_read(dialect))]


def seen_by_models(name: str, rules: RepairRules) -> list[str]:
    """The columns whose cells a model is shown when it repairs this one."""
    fill = rules.fill
    read = (fill.sources or [*filter(None, [fill.copied_from])]) if fill else []
    return [name, *read] if read or rules.standardize else []


def built_in_checks(pipeline: "Pipeline") -> Iterator[tuple[Stage, Check]]:
    """Yield each check with the stage that runs it."""
    columns = pipeline.columns.values()
    yield from (("raw", check) for check in _source_checks(pipeline))
    if upstream := list(pipeline.upstream):
        yield "raw", UpstreamHealthy(name=UPSTREAM_HEALTHY, stage="raw", upstream=upstream)
    for name, rules in pipeline.columns.items():
        if rules.type not in (None, "text"):
            type_check = built_in.TypeHolds(name=type_check_name(name), quarantine=True)
            yield "clean", type_check.attach(name)
    if pipeline.corrections:
        yield "clean", built_in.CorrectionsApply(name="corrections_apply")
    if pipeline.scan:
        yield "scan", NoNewPlaceholders(name="no_new_placeholders", stage="raw")
    if any(rule.by for rules in columns for rule in rules.repair):
        yield "clean", DependenciesHold(name="dependencies_hold")
    if any(rules.fill or rules.standardize for rules in columns):
        yield "fills", ModelsAnswer(name="models_answer", stage="judged")
        yield "judged", NoUnjudgedValues(name="no_unjudged_values", stage="judged", block=True)
    if any(rules.fill and rules.fill.min_precision for rules in columns):
        yield "fills", PrecisionCertified(name="precision_certified", stage="judged")
    if pipeline.publishes:
        yield "judged", RowBalance(name="row_balance", stage="judged", block=True)
        yield "judged", PublishedRowsKept(name="published_rows_kept", stage="judged", block=True)


def _source_checks(pipeline: "Pipeline") -> Iterator[Check]:
    source = pipeline.source
    if pipeline.partitions:
        yield built_in.NoPartition(name=NO_PARTITION, stage="raw")
    if not source.files:
        yield built_in.SourceReadable(name="source_readable", stage="raw", block=not source.tables)
        return
    yield built_in.FilesReadable(name="files_readable", stage="raw")
    if pipeline.columns:
        headers = {name: [name, *rules.also_named] for name, rules in pipeline.columns.items()}
        optional = pipeline.may_be_missing
        yield built_in.ColumnsPresent(
            name="columns_present",
            stage="raw",
            mode=source.mode,
            required={name: headers[name] for name in headers if name not in optional},
            optional={name: headers[name] for name in headers if name in optional},
        )
    if source.mode != "append":
        yield built_in.DeliverySize(name="delivery_size", stage="raw", block=True, mode=source.mode)
    if source.mode == "snapshot":
        yield built_in.SnapshotCounts(name="snapshot_counts", stage="raw")
    yield built_in.UnparsedLine(name=built_in.UNPARSED_LINE, stage="raw", warn=Allowance(0))


def attach_and_validate(pipeline: "Pipeline") -> None:
    """Attach each check to its column or the table, and raise the first mistake found."""
    _refuse_conflicting_columns(pipeline)
    _refuse_misplaced_partitions(pipeline)
    if pipeline.keep_superseded is not None and not pipeline.source.files:
        raise mistake("only the rows of files are kept once superseded", "keep_superseded")
    _attach_checks(pipeline)
    for problem, place in sensitive_leaks(pipeline):
        raise mistake(problem, *place)


def _refuse_conflicting_columns(pipeline: "Pipeline") -> None:
    claimed: dict[str, str] = {}
    for name, rules in pipeline.columns.items():
        for header in (name, *rules.also_named):
            if claimed.setdefault(name_key(header), name) != name:
                problem = f"'{header}' already means column '{claimed[name_key(header)]}'"
                raise mistake(problem, "columns", name)
        if rules.fill and name_key(name) in map(name_key, rules.fill.columns_read):
            raise mistake("a column cannot be filled from itself", "columns", name, "fill")
        if any(find_name(name, rule.keys) for rule in rules.repair):
            raise mistake("a column cannot be repaired by itself", "columns", name, "repair")
        within = rules.values.within if isinstance(rules.values, ValueList) else {}
        if rules.has_open_cells and (
            group := find_name(next(iter(within), ""), pipeline.open_columns)
        ):
            problem = f"'{group}' narrows this column, so their repairs could contradict each other"
            raise mistake(f"{problem}. Repair only one of them.", "columns", name)


def sensitive_leaks(pipeline: "Pipeline") -> Iterator[tuple[str, Sequence[str | int]]]:
    """Yield each setting that would show sensitive cells: how, and its place in the file."""
    sensitive = pipeline.sensitive_names
    for place, check in pipeline.written_checks() if sensitive else ():
        if mentions(check.by, sensitive):
            yield "`by` would name its groups after sensitive cells", place
        learns = isinstance(check, Measure) and check.learns
        if learns and check.gives_a_cell and reads_any(check, sensitive):
            yield "`anomaly` would keep a history of sensitive cells", place
    for name in pipeline.unreviewable:
        if (fill := pipeline.columns[name].fill) and fill.min_precision:
            problem = "its audit would show sensitive cells to reviewers"
            yield problem, ("columns", name, "fill", "min_precision")


def _refuse_misplaced_partitions(pipeline: "Pipeline") -> None:
    source, partitions = pipeline.source, pipeline.partitions
    if partitions and source.tables:
        raise mistake("`partitions` needs one `table`", "partitions")
    if partitions and bool(source.files) != bool(partitions.file_name):
        raise mistake("files give their date by `file_name`, and a table by `time`", "partitions")
    if partitions and source.mode == "snapshot":
        raise mistake("a snapshot replaces the whole table, so it has no partitions", "partitions")


def _attach_checks(pipeline: "Pipeline") -> None:
    typed: dict[str, str] = {}
    for name in (n for n, rules in pipeline.columns.items() if rules.type not in (None, "text")):
        if (other := typed.setdefault(type_check_name(name), name)) != name:
            raise mistake(
                f"its type check would have the same name as that of '{other}'. "
                f'List it under another name with `also_named: ["{name}"]`.',
                "columns",
                name,
            )
    names = {UPSTREAM_HEALTHY, *(check.name for _, check in built_in_checks(pipeline))}
    for place, check in pipeline.written_checks():
        subject = str(place[1]) if place[0] == "columns" else None
        rules = pipeline.columns[subject] if subject else None
        try:
            check.attach(subject, bool(rules and rules.optional))
        except ValueError as problem:
            raise mistake(str(problem), *place) from None
        if isinstance(check, AcceptedValues) and not (check.values or (rules and rules.values)):
            raise mistake("give `values`, here or on the column", *place)
        if isinstance(check, AcceptedValues) and rules and rules.standardize:
            check.prefer_final_values()
        if pipeline.source.tables and check.by:
            raise mistake("with `tables` each table is a group, so there is no `by`", *place)
        if check.per == "delivery" and not pipeline.source.files:
            raise mistake("only files are deliveries. For a table, use `partitions`.", *place)
        if check.whole_table is False and not pipeline.partitions:
            raise mistake("`whole_table: false` needs `partitions`", *place)
        if isinstance(check, Drift) and not check.per and pipeline.unit_of(check) == "table":
            ways = "`per: delivery`, a period with `time`, or `partitions`"
            raise mistake(f"say what to compare: {ways}", *place)
        if check.name in names:
            raise mistake(f"two checks are called '{check.name}'. Give one a `name`.", *place)
        names.add(check.name)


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
    sensitive: bool | None = None
    """Keep its cells out of Dagster, alerts, reports, review cards and hosted models.
    Default: only if they are copied, computed or extracted from such a column, or read from one
    in another pipeline's table or view."""
    checks: OneOrMore[AnyCheck] = []
    """The checks of this column."""

    @model_validator(mode="after")
    def _audit_can_certify(self) -> Self:
        if (fill := self.fill) and fill.min_precision and fill.audit_size:
            least = fewest_labels(fill.min_precision)
            if fill.audit_size < least:
                problem = f"this `min_precision` needs at least {least:,} draws"
                raise mistake(problem, "fill", "audit_size")
        return self


class Pipeline(Cleaning):
    name: Identifier
    """Letters, digits and underscores. It names the pipeline's tables, assets and job."""
    description: str | None = None
    """Shown in Dagster and in the report."""
    owner: str | None = None
    """An e-mail address or a team, shown in Dagster, alerts and `dq status`."""
    schema_name: Identifier | None = Field(default=None, alias="schema")
    """Its warehouse schema and Dagster key prefix. If the target sets a schema too, the two are
    joined as `<target's>_<pipeline's>`. Only pipelines that monitor can share one."""
    schedule: OneOrMore[Trigger] = []
    """`on_change`, a cron expression in the pipeline's `timezone`, or a list of them. Cron entries
    that share a minute start one run. A source of files runs on change unless it has only cron
    entries."""
    partitions: Partitions | None = None
    """Build and check the table by hour, day, week or month."""
    window: Window | None = None
    """Check recent rows only."""
    keep_history: Duration = Field(default=timedelta(days=400), ge=timedelta(days=1))
    """How long `quality_results` keeps a result, and `.dq/` a Dagster run that no open problem
    links to; at least `1d`. Your own `DAGSTER_HOME` is left alone. `anomaly` learns only from what
    is kept."""
    keep_superseded: Duration | None = None
    """How long the raw rows of a superseded delivery are kept, after which they count as `erased`.
    The version that `dq unload` would restore is spared. A deleted version that counts again is
    read again from its file; if that is gone, `dq unload` and its `--undo` are refused. A change of
    `mode` brings none back. Default: for ever."""
    scan: bool = False
    """Look for placeholders, and empty the cells of those that a person confirms. A source table
    then gets a clean table, which is a copy."""
    max_quarantined: Tolerance | None = None
    """Publishing is refused if more rows would be quarantined: `50` or `5%`. Held rows do not
    count. Default 20%, once the table has more than 100 rows."""
    columns: dict[str, Annotated[Column, BeforeValidator(lambda given: given or {})]] = {}
    """Settings by column; a column that is not listed passes through. A name matches the source's
    header regardless of case, edge spaces, and spaces in place of underscores. The published table
    uses the spelling given here."""
    checks: OneOrMore[AnyCheck] = []
    """The checks of the table."""
    views: dict[Identifier, View] = {}
    """Queries over the published table, by name. Each becomes a warehouse view and an asset, and
    may read the views listed before it. A view is replaced only when its query or the columns that
    it reads change, and dropped when it leaves the file."""

    _file: YamlFile = PrivateAttr()
    _upstream: Sequence[Upstream] = PrivateAttr(())
    _inherited: frozenset[str] = PrivateAttr(frozenset())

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
        pipeline._file = file
        return pipeline

    @property
    def path(self) -> Path:
        return self._file.path

    @property
    def file(self) -> YamlFile:
        return self._file

    @property
    def upstream(self) -> Sequence[Upstream]:
        """The project's other pipelines whose tables this one reads."""
        return self._upstream

    def set_upstream(self, upstream: Sequence[Upstream]) -> None:
        self._upstream = upstream
        vars(self).pop("checks_by_stage", None)

    def inherit_sensitive(self, names: Iterable[str]) -> None:
        """These columns come from sensitive ones of another pipeline."""
        self._inherited |= set(map(name_key, names))
        for cached in ("sensitive", "sensitive_names"):
            vars(self).pop(cached, None)

    @property
    def open_columns(self) -> list[str]:
        return [name for name, rules in self.columns.items() if rules.has_open_cells]

    @cached_property
    def sensitive(self) -> list[str]:
        marked = {name: rules.sensitive for name, rules in self.columns.items()}
        for key in sorted(self._inherited):
            if marked.get(name := self.column_names.get(key, key)) is None:
                marked[name] = True
        return with_derived(self.columns, marked, self.dialect)

    @cached_property
    def sensitive_names(self) -> frozenset[str]:
        """The `name_key` of every column, in any of the tables, that may hold a sensitive cell."""
        names = []
        for name in self.sensitive:
            headers = (name, *(self.columns[name].also_named if name in self.columns else ()))
            names += [*headers, f"{name}_typed", f"{UPSTREAM}{name}_typed"]
            # A header that a file repeats gets a number.
            repeats = (f"{header}_{copy}" for header in headers for copy in range(2, 21))
            names += [repeat for repeat in repeats if not self._is_declared_harmless(repeat)]
        return frozenset(map(name_key, [*names, "_unparsed"] if names else ()))

    def _is_declared_harmless(self, name: str) -> bool:
        rules = self.columns.get(find_name(name, self.columns) or "")
        return bool(rules and "sensitive" in rules.model_fields_set and not rules.sensitive)

    @property
    def has_sensitive_key(self) -> bool:
        return self.is_any_sensitive(self.key)

    @property
    def unreviewable(self) -> list[str]:
        """The columns whose open cells nobody could settle without seeing a sensitive one."""
        columns = self.columns.items() if self.sensitive else ()
        return [
            n
            for n, rules in columns
            if self.is_any_sensitive(seen_in_repair(n, rules, self.dialect))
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
            self.open_columns or self.scan or any(check.quarantines for check in self.all_checks)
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
                rules.changes_values or rules.has_open_cells or rules.compute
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

    def check_named(self, name: str) -> tuple[Stage, Check]:
        by_stage = self.checks_by_stage.items()
        known = {check.name: (stage, check) for stage, checks in by_stage for check in checks}
        if name not in known:
            raise ConfigError(f"{self.name} has no check '{name}'. {nearest(name, known)}")
        return known[name]

    def unit_of(self, check: Check) -> Unit:
        return check.unit(partitioned=self.partitions is not None)

    @property
    def checks_of_all_rows(self) -> list[Check]:
        """The clean table's checks that neither a slice nor a `window` narrows."""
        return [] if self.window else self.checks_of("table", "clean")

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
        return {
            name_key(header): name
            for name, rules in columns
            for header in (name, *rules.also_named)
        }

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
