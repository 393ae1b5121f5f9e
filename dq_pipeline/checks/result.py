"""What a check found."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, NamedTuple

TableStage = Literal["raw", "clean", "judged"]
"""The stages whose table a pipeline file can put a check on."""
Status = Literal["pass", "warn", "fail", "error", "skipped", "measured"]
_WORST_FIRST = ("error", "fail", "warn", "pass", "measured", "skipped")
NEEDS_ATTENTION = ("error", "fail", "warn", "skipped", "pass", "measured")
"""The order in which people are shown statuses."""
NOT_EVALUATED = "could not be evaluated; the run has the error"
MOSTLY, PARTLY = "Mostly where", "Partly where"
"""Either opens a finding's cause, which may quote any column."""


class Examples(NamedTuple):
    """A few failing rows of one group, as text."""

    group: str | None
    columns: list[str]
    rows: list[list[str | None]]


class Rank(NamedTuple):
    """Sorts the worst result first."""

    status: int
    mildness: float
    group: str


@dataclass(frozen=True)
class Result:
    """A check's verdict on one group of rows. The check gives the fields up to `chart`."""

    status: Status
    summary: str = ""
    """The finding in words that quote no cell, so it is safe to send."""
    value: float | None = None
    rows: int | None = None
    failing_rows: int | None = None
    badness: float = 0.0
    """Among results of the same status, a higher number is worse."""
    _: KW_ONLY
    detail: str = ""
    """The finding with the cells that it is about. Empty if the summary says all."""
    places: Sequence[str] = ()
    """The `file:line` of each cell that the detail quotes."""
    chart: dict[str, Any] = field(default_factory=dict)
    check: str = ""
    stage: TableStage = "clean"
    group: str | None = None
    """As people see it: a `by` group, a table, or a delivery followed by its `by` group."""
    delivery: str | None = None
    partition: str | None = None
    examples: Examples | None = None
    query: str | None = None
    """SQL that gives the failing rows, or shows how the check came to its number."""
    value_count: int | None = None
    """How many cells a sum or a mean of a sensitive column has."""
    cause: str = ""
    """The segment in which the failures are concentrated. It quotes cells."""
    columns: Sequence[str] = ()
    """The columns that are missing, and so explain the findings on them."""

    @property
    def message(self) -> str:
        """The finding, for those who may see cells."""
        finding = self.detail or self.summary
        return f"{self.delivery}: {finding}" if self.delivery else finding

    @property
    def description(self) -> str:
        """The finding, after its partition, delivery and group."""
        places = [self.partition, self.delivery if self.group is None else self.group]
        return ": ".join(filter(None, [*places, self.detail or self.summary]))

    @property
    def label(self) -> str:
        parts = [part for part in (self.partition, self.group) if part is not None]
        return f"{self.check} [{', '.join(parts)}]" if parts else self.check

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "error")

    @property
    def passed(self) -> bool:
        """Whether it neither fails nor warns."""
        return not self.failed and self.status != "warn"

    @property
    def rank(self) -> Rank:
        return Rank(_WORST_FIRST.index(self.status), -self.badness, self.group or "")

    def followed_by(self, words: str) -> "Result":
        return replace(
            self, summary=self.summary + words, detail=self.detail and self.detail + words
        )

    def as_json(self) -> dict[str, Any]:
        finite = self.value is not None and abs(self.value) < float("inf")
        return {
            "check": self.check,
            "stage": self.stage,
            "group": self.group,
            "status": self.status,
            "value": self.value if finite else None,
            "rows": self.rows,
            "failing_rows": self.failing_rows,
            "partition": self.partition,
            "message": self.message,
        }


def worst_first(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: result.rank)


def worst_of_each(results: Iterable[Result]) -> dict[str, Result]:
    """Return the result of each check's worst group, by check name."""
    return {result.check: result for result in reversed(worst_first(results))}
