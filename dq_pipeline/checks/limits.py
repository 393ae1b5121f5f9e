"""The limits that judge a check's number, and numbers for people to read."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    SerializeAsAny,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from dq_pipeline.config.settings import Day, OneOrMore, Settings, mistake, seconds_in

Number = float | Decimal
Format = Callable[[Number], str]

_SECONDS = {"year": 31_557_600, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_BYTES = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3}


def figure(value: Number) -> str:
    if float(value).is_integer() or abs(float(value)) >= 1e6:
        return f"{Decimal(value) if math.isfinite(value) else value:,.0f}"
    return f"{float(value):,.6g}"


def rounded(value: Number) -> float:
    """Round to the digits that `figure` shows, for a place that takes a number and not text."""
    return float(figure(value).replace(",", ""))


def percentage(share: Number) -> float:
    """Round to a tenth of a percent. Within one percent of none or all, keep two digits."""
    exact = 100 * float(share)
    gap = min(abs(exact), abs(100 - exact))
    return round(exact, 1 - math.floor(math.log10(gap)) if 0 < gap < 1 else 1)


def percent(share: Number) -> str:
    return f"{percentage(share):,.12f}".rstrip("0").rstrip(".") + "%"


def duration(seconds: Number) -> str:
    name = next((name for name, size in _SECONDS.items() if abs(float(seconds)) >= size), "second")
    count = round(float(seconds) / _SECONDS[name], 1)
    return f"{figure(count)} {name}{'' if count == 1 else 's'}"


def written_duration(seconds: Number) -> str:
    """Write a duration exactly, as a pipeline file would: `36h`."""
    name = next(
        (unit for unit in ("day", "hour", "minute") if not seconds % _SECONDS[unit]), "second"
    )
    return f"{figure(seconds / _SECONDS[name])}{name[0]}"


def utc_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def byte_size(size: Number) -> str:
    name = next((name for name, unit in _BYTES.items() if abs(float(size)) >= unit), None)
    return f"{figure(round(float(size) / _BYTES[name], 1))} {name}" if name else f"{size:.0f} bytes"


def _with_all_digits(given: Any, as_float: ValidatorFunctionWrapHandler) -> float | Decimal:
    """Read a limit as a float, or as a Decimal if a float would lose digits."""
    near: float = as_float(given)
    exact = Decimal(given) if isinstance(given, str | int) else Decimal(str(near))
    return near if exact == Decimal(str(near)) else exact


@dataclass(frozen=True)
class Allowance:
    """How many bad rows are tolerated: a count, or a percentage of the rows checked."""

    amount: float
    percent: bool = False

    def exceeded(self, count: float, failing_rows: int, rows: int) -> bool:
        if self.percent:
            # Rounded only so that binary fractions do not push 7 in 100 past 7%.
            return failing_rows * 100 > round(self.amount * rows, 7)
        return count > self.amount

    def __str__(self) -> str:
        return f"{figure(self.amount)}{'%' if self.percent else ''}"


def _allowance(given: Any) -> Allowance:
    if isinstance(given, Allowance):
        return given
    match = re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?) ?%", str(given))
    if not match or float(match[2] or 0) > 100:
        raise ValueError("expected a number of rows, such as 3, or a share, such as 5%")
    return Allowance(float(match[1] or match[2]), percent=not match[1])


Tolerance = Annotated[
    Allowance, PlainValidator(_allowance), WithJsonSchema({"type": ["integer", "string"]})
]


def _bound(given: Any) -> Any:
    share = re.fullmatch(r"(\d+(?:\.\d+)?) ?%", str(given))
    return float(share[1]) / 100 if share else seconds_in(str(given)) or given


Bound = Annotated[
    float,
    WrapValidator(_with_all_digits),
    PlainSerializer(lambda bound: bound),
    BeforeValidator(_bound),
    WithJsonSchema({"type": ["number", "string"]}),
]


class Bounds(Settings):
    model_config = {"allow_inf_nan": False}

    above: Bound | None = None
    """A value above this is past the limit."""
    below: Bound | None = None
    """A value below this is past the limit."""

    @model_validator(mode="after")
    def _some_value_passes(self) -> Self:
        if self.above is None and self.below is None:
            raise mistake("give `above`, `below` or both")
        if self.above is not None and self.below is not None and self.below > self.above:
            raise mistake("every value is either above or below these limits. Swap them.")
        return self

    def excess(self, value: float | Decimal) -> float:
        """How far outside the value is; 0 if it is inside. NaN is never inside."""
        if value != value:
            return float("inf")
        exact = Decimal(str(value))
        over = exact - Decimal(str(self.above)) if self.above is not None else 0
        under = Decimal(str(self.below)) - exact if self.below is not None else 0
        return float(max(over, under, 0))

    def __str__(self) -> str:
        return self.describe(figure)

    def describe(self, shown: Format) -> str:
        sides = {"above": self.above, "below": self.below}
        return " or ".join(f"{side} {shown(at)}" for side, at in sides.items() if at is not None)


class Anomaly(Settings):
    anomaly: Literal["low", "medium", "high"] = "medium"
    """The sensitivity. The band reaches 6 deviations at `low`, 4 at `medium` and 3 at `high`."""
    holidays: OneOrMore[Day] = []
    """Dates that are not judged, and are left out of the history."""

    @property
    def deviations(self) -> float:
        return {"low": 6.0, "medium": 4.0, "high": 3.0}[self.anomaly]


def _limit(given: Any) -> Bounds | Anomaly:
    if isinstance(given, Bounds | Anomaly):
        return given
    if given == "anomaly":
        return Anomaly()
    if not isinstance(given, dict):
        raise mistake("expected `{above: x, below: y}`, `anomaly` or `{anomaly: high}`")
    return (Anomaly if "anomaly" in given or "holidays" in given else Bounds).model_validate(given)


Limit = Annotated[
    SerializeAsAny[Bounds | Anomaly],
    PlainValidator(_limit, json_schema_input_type=Bounds | Anomaly | Literal["anomaly"]),
]
