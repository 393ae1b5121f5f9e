"""What every check has, and the two families: row rules and measures."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    PlainValidator,
    PrivateAttr,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from dq_pipeline.checks.limits import Allowance, Anomaly, Limit, Tolerance, figure
from dq_pipeline.checks.plan import aggregate, count_by_value, count_where, worth_counting_by_value
from dq_pipeline.checks.result import Finding, Stage, Status
from dq_pipeline.checks.scope import Context, Scope
from dq_pipeline.checks.series import Series, recorded_runs
from dq_pipeline.config.errors import nearest
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import slug
from dq_pipeline.config.settings import Catalog, OneOrMore, Settings, Text, mistake
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.sql import Relation, Sql, sql

Figures = Mapping[str, Any]


def _valid_expression(text: str, info: ValidationInfo) -> str:
    user_sql.expression(text, (info.context or {}).get("dialect", "duckdb"))
    return text


SqlExpression = Annotated[str, AfterValidator(_valid_expression)]


class Check(Settings):
    name: str = ""
    """Default `<column>_<check>`, plus `_raw` or `_judged`."""
    description: str | None = None
    where: SqlExpression | None = None
    """Check only these rows."""
    by: OneOrMore[Text] = []
    """Check each group of these columns."""
    stage: Stage = "clean"
    """The table to check: as loaded, cleaned, or about to be published."""
    block: bool = False
    """A fail stops what follows."""
    notify: bool = True
    """False sends no alert."""

    kind: ClassVar[str] = "standing"
    applies_to: ClassVar[Literal["column", "table", "both"]] = "column"
    uses_window: ClassVar[bool] = True

    _subject: str | None = PrivateAttr(None)
    _optional: bool = PrivateAttr(False)
    _listed_as: str | None = PrivateAttr(None)

    def __init_subclass__(cls, *, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name:
            cls.kind = name
            CHECKS.add(name, cls)

    @property
    def subject(self) -> str | None:
        """The column that it is listed under."""
        return self._subject

    @property
    def holds_back(self) -> bool:
        return False

    @property
    def other_tables(self) -> list[str]:
        """Tables that must be built before it runs."""
        return []

    def attach(self, column: str | None, optional: bool = False) -> Self:
        """Place it on a column or the table. A ValueError says why it cannot stand there."""
        if self.applies_to == ("table" if column else "column"):
            place = "the table's `checks`" if column else "a column's `checks`"
            raise ValueError(f"`{self.kind}` belongs in {place}")
        self._subject, self._optional = column, optional
        default = [
            column,
            self._listed_as or self.kind,
            None if self.stage == "clean" else self.stage,
        ]
        self.name = slug(self.name) or slug("_".join(part for part in default if part))
        return self

    def describe(self) -> str:
        summary = (type(self).__doc__ or "").split("\n")[0]
        return self.description or (f"{self.subject}: {summary}" if self.subject else summary)

    def signature(self) -> str:
        """Changes whenever the check could give another verdict on the same rows."""
        settings = self.model_dump(exclude={"description", "notify"}, warnings=False)
        return fingerprint(type(self).__name__, self._subject, self._optional, settings)

    def scope(self, context: Context, relation: Relation) -> Scope:
        return Scope(
            context, relation, self.subject, self.where, self.by, self.uses_window, self.name
        )

    def figures(self, scope: Scope) -> dict[str, Sql]:
        """Aggregates over the table, which are computed together with those of other checks."""
        return {}

    def evidence(self, scope: Scope) -> Sql | None:
        """The query that shows how it came to its number."""
        figures = list(self.figures(scope).values())
        return aggregate(scope.relation, scope.groups, figures) if figures else None

    def separate_queries(self, scope: Scope) -> dict[str, list[Sql]] | None:
        """Each figure as a sum of small queries, for an engine on which that is faster.

        A query gives one row: one number, or a column named after each figure that it serves.
        """
        return None

    @abstractmethod
    def conclude(self, scope: Scope, figures: Figures) -> Finding: ...


CHECKS: Catalog[Check] = Catalog("check", "dq_pipeline.checks")


def _read_check(given: Any, info: ValidationInfo) -> Check:
    if isinstance(given, str):
        given = {given: None}
    if not isinstance(given, dict) or len(given) != 1:
        raise mistake("expected a check's name, or `name: {options}` with the options indented")
    [(kind, options)] = given.items()
    options = {} if options is None else options
    named = (info.context or {}).get("named_checks", {})
    if kind not in named and kind not in CHECKS.kinds:
        raise mistake(f"unknown check '{kind}'. {nearest(kind, [*named, *CHECKS.kinds])}")
    if kind in named and isinstance(options, dict):
        options = named[kind] | options
    reader = _under_its_name(CHECKS.kinds["sql" if kind in named else kind])
    check = reader.validate_python({kind: options}, context=info.context)[kind]
    check._listed_as = kind
    return check


@cache
def _under_its_name(kind: type[Check]) -> TypeAdapter[dict[str, Check]]:
    """Validating the whole entry keeps the check's name in the path of an error."""
    return TypeAdapter(dict[str, kind])  # type: ignore[valid-type]


AnyCheck = Annotated[SerializeAsAny[Check], PlainValidator(_read_check)]


class RowRule(Check):
    warn: Tolerance | None = None
    """Bad rows tolerated without a warning: `3` or `5%`. Alone, it never fails."""
    fail: Tolerance | None = None
    """Bad rows tolerated without failing. Default 0."""
    quarantine: bool = False
    """Hold back the rows that break it."""
    ignore_null: bool = False
    """NULL passes."""

    counted: ClassVar[str] = "bad rows"

    @property
    def holds_back(self) -> bool:
        return self.quarantine

    @property
    def looks_beyond_table(self) -> bool:
        """Whether its verdict on a row can depend on the clock or on another table."""
        return bool(
            re.search(r"(?i)select|current_|now|today", self.model_dump_json(warnings=False))
        )

    @property
    def allows_null(self) -> bool:
        return self.ignore_null or self._optional

    @property
    def tolerances(self) -> dict[Status, Allowance]:
        given: dict[Status, Allowance | None] = {"fail": self.fail, "warn": self.warn}
        if self.warn is None and (self.quarantine or self.fail is None):
            given["warn" if self.quarantine else "fail"] = Allowance(0)
        return {status: allowed for status, allowed in given.items() if allowed is not None}

    @model_validator(mode="after")
    def _can_block(self) -> Self:
        if self.block and "fail" not in self.tolerances:
            raise mistake("this check only warns, so it would never block. Set `fail`.", "block")
        return self

    @abstractmethod
    def breaks(self, scope: Scope) -> Sql:
        """True for a row whose value is there, and bad."""

    def is_null(self, scope: Scope) -> Sql:
        return sql("$value IS NULL", value=scope.column())

    def broken(self, scope: Scope) -> Sql:
        """True for each failing row, filters aside. Counts, rows and reasons derive from this."""
        template = "NOT $null AND $breaks" if self.allows_null else "$null OR $breaks"
        return sql(template, null=self.is_null(scope), breaks=self.breaks(scope))

    def ways_to_break(self, scope: Scope) -> list[Sql]:
        """`breaks`, as conditions of which no two are true together."""
        return [self.breaks(scope)]

    def figures(self, scope: Scope) -> dict[str, Sql]:
        return {"rows": scope.count(), "failing": scope.count(self.broken(scope))}

    def separate_queries(self, scope: Scope) -> dict[str, list[Sql]] | None:
        rows = {"rows": [count_where(scope.relation, scope.filter)]}
        if self.subject and scope.type() == "text":
            name, broken = scope.relation.name_of(self.subject), scope.within(self.broken(scope))
            if worth_counting_by_value(scope.context.store.warehouse, scope.relation, name, broken):
                return rows | {"failing": [count_by_value(scope.relation, name, broken)]}
        # A lone comparison lets the engine skip blocks by their minimum and maximum.
        if type(self).broken is RowRule.broken:
            null = self.is_null(scope)
            ways = [sql("NOT $null AND $way", null=null, way=w) for w in self.ways_to_break(scope)]
            ways += [] if self.allows_null else [null]
        else:
            ways = [self.broken(scope)]
        return rows | {"failing": [count_where(scope.relation, scope.within(w)) for w in ways]}

    def conclude(self, scope: Scope, figures: Figures) -> Finding:
        rows, failing = int(figures["rows"] or 0), int(figures["failing"] or 0)
        count = int(figures.get("count", failing) or 0)
        if not rows:
            return Finding("skipped", "no rows to check", None, 0, 0)
        message = f"{self.counted}: {count:,}"
        message += "" if count == failing else f", in {failing:,}"
        message += f" of {rows:,} rows ({figure(round(100 * failing / rows, 4))}%)"
        for status, allowed in self.tolerances.items():
            if allowed.exceeded(count, failing, rows):
                message += f"; tolerated: {allowed}"
                return Finding(status, message, count, rows, failing, failing / rows)
        return Finding("pass", message, count, rows, failing, failing / rows)


class Measure(Check):
    warn: Limit | None = None
    """`{above: x, below: y}`, `anomaly`, or `{anomaly: low}`, `medium` or `high`."""
    fail: Limit | None = None
    """As `warn`."""

    judges_no_rows: ClassVar[bool] = False
    is_count: ClassVar[bool] = False
    is_age: ClassVar[bool] = False

    @property
    def learns(self) -> bool:
        """Whether a limit comes from history."""
        return isinstance(self.warn, Anomaly) or isinstance(self.fail, Anomaly)

    def scope(self, context: Context, relation: Relation) -> Scope:
        if self.learns:
            recorded_runs(context).wanted.add(self.name)
        return super().scope(context, relation)

    @model_validator(mode="after")
    def _can_block(self) -> Self:
        if self.block and self.fail is None:
            raise mistake("without `fail` this check would never block", "block")
        return self

    @abstractmethod
    def measure(self, scope: Scope) -> Sql:
        """An aggregate over `scope.checked(…)`."""

    def figures(self, scope: Scope) -> dict[str, Sql]:
        return {"rows": scope.count(), "value": self.measure(scope)}

    def conclude(self, scope: Scope, figures: Figures) -> Finding:
        rows = int(figures["rows"] or 0)
        if not rows and not self.judges_no_rows:
            return Finding("skipped", "no rows to check", rows=0)
        if figures["value"] is None:
            return Finding("skipped", "no values to measure", rows=rows)
        return self.judged(scope, float(figures["value"]), rows)

    def judged(self, scope: Scope, value: float, rows: int | None) -> Finding:
        series = None
        if self.learns:
            runs = recorded_runs(scope.context)
            series = runs.series(scope, value, rows, counts=self.is_count, age=self.is_age)
        message = f"{self._listed_as or self.kind} is {figure(value)}"
        return self.against_limits(message, value, rows, series)

    def against_limits(
        self, message: str, value: float, rows: int | None, series: Series | None
    ) -> Finding:
        shown = int(value) if value.is_integer() else value
        status: Status = "pass" if self.warn or self.fail else "measured"
        note, details = "", {}
        limits: dict[Status, Limit | None] = {"fail": self.fail, "warn": self.warn}
        for broken, limit in limits.items():
            if isinstance(limit, Anomaly):
                assert series is not None
                excess, note = series.judge(limit)
                details = {"series": series, "anomaly": limit}
                status = "skipped" if series.is_short else status
            elif limit and (excess := limit.excess(value)):
                note = f"; limit: {limit}"
            if limit and excess:
                if series and not details:
                    details = {"series": series, "anomaly": self.warn}
                return Finding(broken, message + note, shown, rows, badness=excess, details=details)
        return Finding(status, message + note, shown, rows, details=details)
