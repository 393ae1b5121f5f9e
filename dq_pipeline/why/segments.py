"""A segment of a table, with its figures, in words and as JSON."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from dq_pipeline.checks.evaluate import shown_cell
from dq_pipeline.checks.limits import figure, percent

_SHOWN = 60


class Range(NamedTuple):
    """Both ends belong to it."""

    first: Any
    last: Any


class Figures(NamedTuple):
    rows: int
    total: float
    """Its failing rows, or the sum that a measure takes."""


class Segment(NamedTuple):
    conditions: Mapping[str, Any]
    now: Figures
    before: Figures | None
    explains: float
    """Its share of the failures, or of the change."""
    change: tuple[str, float, float] | None = None
    """For a measure: its name, and the segment's value now and usually."""

    @property
    def where(self) -> str:
        return " and ".join(f"{name} {_in_words(cell)}" for name, cell in self.conditions.items())

    @property
    def finding(self) -> str:
        share = percent(round(self.explains, 2))
        if self.change:
            name, now, usual = self.change
            return f"{name} is {figure(now)} (before: {figure(usual)}); {share} of the change"
        before = self.before
        earlier = f" (before: {before.total:,.0f} of {before.rows:,})" if before else ""
        failing = f"{self.now.total:,.0f} of {self.now.rows:,} rows fail"
        return f"{failing}{earlier}; {share} of the failures"

    def as_json(self) -> dict[str, Any]:
        def failing(figures: Figures | None) -> int | None:
            return int(figures.total) if figures and not self.change else None

        return {
            "segment": {name: _plain(cell) for name, cell in self.conditions.items()},
            "rows": self.now.rows,
            "failing_rows": failing(self.now),
            "rows_before": self.before.rows if self.before else None,
            "failing_rows_before": failing(self.before),
            "explains": round(self.explains, 4),
        }


def _in_words(cell: Any) -> str:
    if isinstance(cell, Range):
        first, last = (shown_cell(end) for end in cell)
        return f"= {first}" if first == last else f"from {first} to {last}"
    return "is NULL" if cell is None else f"= {shown_cell(cell, _SHOWN) or repr('')}"


def _plain(cell: Any) -> Any:
    if isinstance(cell, Range):
        return {"from": _plain(cell.first), "to": _plain(cell.last)}
    if isinstance(cell, Decimal):
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    return cell.isoformat() if isinstance(cell, date) else cell
