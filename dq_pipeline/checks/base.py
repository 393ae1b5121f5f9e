"""What every check has, and how one is read from a pipeline file."""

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

from dq_pipeline.checks.queries import aggregate
from dq_pipeline.checks.result import Result, Status, TableStage
from dq_pipeline.checks.scope import Context, Scope
from dq_pipeline.config.errors import nearest
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import slug
from dq_pipeline.config.settings import Catalog, OneOrMore, Pluggable, Text, mistake
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.sql import Relation, Sql

Figures = Mapping[str, Any]
Period = Literal["hour", "day", "week"]
Unit = Literal["table", "partition", "delivery"]


def _valid_expression(text: str, info: ValidationInfo) -> str:
    user_sql.expression(text, (info.context or {}).get("dialect", "duckdb"))
    return text


SqlExpression = Annotated[str, AfterValidator(_valid_expression)]


class Check(Pluggable):
    """The base of all checks. A subclass asks for SQL `figures`, and `conclude` judges them.

    Most checks extend `RowRule`, which counts bad rows, or `Measure`, which compares a number with
    limits. `class Even(RowRule, name="even")` lets pipeline files list the check as `even`.
    """

    name: str = ""
    """The check's name in Dagster and in results, which no other check of the pipeline may have.
    Default: `<column>_<check>`, plus `_raw` or `_judged`."""
    description: str | None = None
    """Shown in Dagster and in the report."""
    where: SqlExpression | None = None
    """An SQL condition. Only the rows that meet it are checked."""
    by: OneOrMore[Text] = []
    """Check each group of these columns or SQL expressions. More than 1,000 groups are an `error`.
    Dagster shows the worst group."""
    stage: TableStage = "clean"
    """The table to check: as loaded, cleaned, or about to be published."""
    per: Literal["delivery"] | Period | None = None
    """`delivery` checks each file by itself when it arrives, at stage `raw` or `clean`, before
    `dedupe` and with no `window`. It does not suit `table_size` or the table's `freshness`. A
    period is for checks with `time`."""
    whole_table: bool | None = None
    """With `partitions`: check the table instead of each partition, or the reverse. Default: true
    for `unique`, `freshness` and checks by period."""
    block: bool = False
    """A failure stops the later stages. A delivery or a partition that fails is held instead."""
    notify: bool = True
    """False sends no alert for this check. A run that the check blocks still alerts."""

    kind: ClassVar[str] = "built-in"
    applies_to: ClassVar[Literal["column", "table", "both"]] = "column"
    uses_window: ClassVar[bool] = True
    spans_table: ClassVar[bool] = True
    """With `partitions`, the default of `whole_table`."""
    gives_a_cell: ClassVar[bool] = False
    """Whether the check's value is a cell's value, as a maximum is."""

    _subject: str | None = PrivateAttr(None)
    _optional: bool = PrivateAttr(False)
    _listed_as: str | None = PrivateAttr(None)

    def __init_subclass__(cls, *, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name:
            cls.kind = name
            CHECKS.declare(name, cls)

    @property
    def subject(self) -> str | None:
        """The column that the check is listed under; None for a check of the table."""
        return self._subject

    @property
    def quarantines(self) -> bool:
        """Whether the rows that fail the check are quarantined."""
        return False

    @property
    def period(self) -> Period | None:
        return None if self.per == "delivery" else self.per

    def unit(self, *, partitioned: bool) -> Unit:
        """Return what gets one verdict: the table, each partition or each delivery."""
        if self.per == "delivery":
            return "delivery"
        spans = (self.spans_table or self.per) if self.whole_table is None else self.whole_table
        return "partition" if partitioned and not spans else "table"

    @model_validator(mode="after")
    def _per_fits_other_options(self) -> Self:
        takes_time = "time" in type(self).model_fields
        if self.period and not takes_time:
            raise mistake(f"`{self.kind}` takes only `per: delivery`", "per")
        if takes_time and (self.period is None) != (dict(self)["time"] is None):
            raise mistake(
                "a period in `per` and `time` go together", "per" if self.period else "time"
            )
        if self.per == "delivery" and self.stage == "judged":
            raise mistake("a delivery is judged on arrival, at stage `raw` or `clean`", "stage")
        if self.per == "delivery" and self.whole_table is not None:
            raise mistake("`per: delivery` judges neither partitions nor the table", "whole_table")
        return self

    @property
    def label(self) -> str:
        """The word that lists the check in a pipeline file: its kind, or a name from dq.yaml."""
        return self._listed_as or self.kind

    def listed_as(self, name: str) -> Self:
        self._listed_as = name
        return self

    def tables_read(self, dialect: str) -> list[str]:
        """Return the tables that must be built before the check runs, as the file names them."""
        return user_sql.table_names(user_sql.expression(self.where, dialect)) if self.where else []

    def reads_this(self, dialect: str) -> bool:
        """Whether a subquery in the check's SQL reads `this`, the checked rows."""
        written = (text for name, text in self if name in ("where", "condition") and text)
        trees = (user_sql.expression(text, dialect) for text in written)
        return any(name.lower() == "this" for tree in trees for _, name in user_sql.tables_in(tree))

    def attach(self, column: str | None, optional: bool = False) -> Self:
        """Put the check on a column or the table, and name it. Raises ValueError if misplaced."""
        if self.applies_to == ("table" if column else "column"):
            place = "the table's `checks`" if column else "a column's `checks`"
            raise ValueError(f"`{self.kind}` belongs in {place}")
        self._subject, self._optional = column, optional
        parts = [column and slug(column), self.label, None if self.stage == "clean" else self.stage]
        self.name = slug(self.name) or slug("_".join(filter(None, parts)))
        return self

    def describe(self) -> str:
        summary = (type(self).__doc__ or "").split("\n")[0]
        return self.description or (f"{self.subject}: {summary}" if self.subject else summary)

    def result(self, status: Status, summary: str) -> Result:
        """A result that the check gets without being evaluated."""
        return Result(status, summary, check=self.name, stage=self.stage)

    def signature(self) -> str:
        """A fingerprint that changes whenever the same rows could get another verdict."""
        settings = self.model_dump(exclude={"description", "notify"}, warnings=False)
        version = filter(None, [self.plugin_version])
        # Stored verdicts hang on the class's name, so a built-in class is never renamed.
        return fingerprint(type(self).__name__, self._subject, self._optional, settings, *version)

    def scope(self, context: Context, relation: Relation) -> Scope:
        return Scope(
            context, relation, self.subject, self.where, self.by, self.uses_window, self.name
        )

    def figures(self, scope: Scope) -> dict[str, Sql]:
        """Aggregates over the table, which are computed together with those of other checks."""
        return {}

    def evidence(self, scope: Scope) -> Sql | None:
        """Return a query that shows a reader how the check came to its number."""
        figures = list(self.figures(scope).values())
        return aggregate(scope.scanned, scope.groups, figures) if figures else None

    def separate_queries(self, scope: Scope) -> dict[str, list[Sql]] | None:
        """Each figure as a sum of small queries, for an engine on which that is faster.

        A query gives one row: one number, or a column named after each figure that it serves.
        """
        return None

    def figures_around(
        self, scope: Scope, added: Relation | None, removed: Relation | None
    ) -> tuple[dict[str, int], dict[str, int]] | None:
        """For a check that compares rows: its counts among the rows that a change bears on, after
        the change and before it. None if it has to count the whole table again.
        """
        return None

    @abstractmethod
    def conclude(self, scope: Scope, figures: Figures) -> Result: ...


CHECKS: Catalog[Check] = Catalog("check", "dq_pipeline.checks")


def _read_check(given: Any, info: ValidationInfo) -> Check:
    if isinstance(given, str):
        given = {given: None}
    if not isinstance(given, dict) or len(given) != 1:
        raise mistake("expected a check's name, or `name: {options}` with the options indented")
    [(kind, options)] = given.items()
    options = {} if options is None else options
    named = (info.context or {}).get("named_checks", {})
    catalog = CHECKS.of_project(info)
    if kind not in named and kind not in catalog.kinds:
        raise mistake(f"unknown check '{kind}'. {nearest(kind, [*named, *catalog.kinds])}")
    if kind in named and isinstance(options, dict):
        options = named[kind] | options
    reader = _entry_validator(kind_of_named(named[kind]) if kind in named else catalog.kinds[kind])
    check = reader.validate_python({kind: options}, context=info.context)[kind]
    return catalog.with_version(kind, check).listed_as(kind)


def kind_of_named(options: Mapping[str, Any]) -> type[Check]:
    """Return the class of a check that dq.yaml defines with these options."""
    return CHECKS.kinds["holds" if "condition" in options else "sql"]


@cache
def _entry_validator(kind: type[Check]) -> TypeAdapter[dict[str, Check]]:
    """Validating the whole entry keeps the check's name in the path of an error."""
    return TypeAdapter(dict[str, kind])  # type: ignore[valid-type]


AnyCheck = Annotated[SerializeAsAny[Check], PlainValidator(_read_check)]
