"""Rules about where a number or time lies."""

from abc import abstractmethod
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from dq_pipeline.checks.row_rule import UNREADABLE, ValueRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.config.settings import Text, mistake
from dq_pipeline.warehouse.sql import Sql, any_of, literal, sql
from dq_pipeline.warehouse.text_sql import trimmed
from dq_pipeline.warehouse.value_sql import MOST_DIGITS, as_decimal, exact_literal

NumberOrTime = Decimal | datetime


def _limit(written: str) -> NumberOrTime:
    try:
        number = Decimal(written)
        if number.is_finite() and abs(number.adjusted()) < 300:
            return number
    except InvalidOperation:
        pass
    try:
        return datetime.fromisoformat(written)
    except ValueError:
        raise mistake(f"'{written}' is neither a number nor an ISO date or time") from None


def _in_utc(limit: NumberOrTime, zone: str) -> NumberOrTime | float:
    if isinstance(limit, Decimal):
        # A longer decimal does not fit the decimal columns that it may be compared with.
        return limit if len(format(limit, "f")) < 30 else float(limit)
    zoned = limit if limit.tzinfo else limit.replace(tzinfo=ZoneInfo(zone))
    return zoned.astimezone(UTC).replace(tzinfo=None)


class _Bounded(ValueRule):
    """A rule about numbers or times. Text that cannot be read as one fails too."""

    @abstractmethod
    def sides(self, scope: Scope) -> list[Sql]:
        """The ways in which a readable value can be out of bounds. No two overlap."""

    def value(self, scope: Scope) -> Sql:
        return scope.number()

    def ways_to_break(self, scope: Scope) -> list[Sql]:
        ways = self.sides(scope)
        if scope.type() == "text":
            ways.append(sql("$read IS NULL", read=self.value(scope)))
        return ways

    def other_failures(self, scope: Scope) -> dict[str, Sql]:
        others = super().other_failures(scope)
        if scope.type() == "text":
            unreadable = "NOT $null AND $read IS NULL"
            others[UNREADABLE] = sql(unreadable, null=self.is_null(scope), read=self.value(scope))
        return others

    def breaks(self, scope: Scope) -> Sql:
        return any_of(self.ways_to_break(scope))

    def outside(self, scope: Scope, low: object, high: object) -> list[Sql]:
        value = self.value(scope)
        sides = [] if low is None else [sql("$value < $low", value=value, low=low)]
        if high is not None:
            # Engines disagree on whether NaN is above everything, so each has its own SQL for this.
            above = (
                "dq_above_or_nan($value, $high)" if scope.type() == "float" else "$value > $high"
            )
            sides.append(sql(above, value=value, high=high))
        elif scope.holds_nan:
            sides.append(scope.is_nan())
        return sides


class Range(_Bounded, name="range"):
    """The number, date or time is within limits, which are inclusive. NaN never is."""

    min: Text | None = None
    """The lowest value that passes."""
    max: Text | None = None
    """The highest value that passes."""

    counted = "values out of range"

    @model_validator(mode="after")
    def _some_value_passes(self) -> Self:
        given = [_limit(written) for written in (self.min, self.max) if written is not None]
        if not given:
            raise mistake("give `min`, `max` or both")
        if len({type(limit) for limit in given}) > 1:
            raise mistake("give two numbers or two times")
        low, high = _in_utc(given[0], "UTC"), _in_utc(given[-1], "UTC")
        if low > high:  # type: ignore[operator]
            raise mistake("`min` is above `max`")
        return self

    @property
    def is_of_times(self) -> bool:
        return isinstance(_limit(self.min or self.max or "0"), datetime)

    def value(self, scope: Scope) -> Sql:
        return scope.time() if self.is_of_times else scope.number()

    def sides(self, scope: Scope) -> list[Sql]:
        limits = [None if written is None else _limit(written) for written in (self.min, self.max)]
        if scope.type() == "text" and not self.is_of_times:
            sides = zip("<>", limits, strict=True)
            return [_text_beyond(scope, side, at) for side, at in sides if isinstance(at, Decimal)]
        return self.outside(scope, *(at if at is None else _operand(scope, at) for at in limits))


def _operand(scope: Scope, limit: NumberOrTime) -> object:
    usual = _in_utc(limit, scope.context.timezone)
    if isinstance(limit, datetime) or (isinstance(usual, float) and scope.type() != "integer"):
        return usual
    return exact_literal(limit) or usual


def _text_beyond(scope: Scope, side: str, limit: Decimal) -> Sql:
    """Compare text with the limit as floats, and as decimals where the floats are equal."""
    roughly = sql(f"$value {side} $limit", value=scope.number(), limit=float(limit))
    scale = MOST_DIGITS - 2 - max(limit.adjusted(), 0)
    if scale < max(0, -int(limit.as_tuple().exponent)):
        return roughly
    return sql(
        f"CASE WHEN $value = $near THEN COALESCE($text {side} $limit, FALSE) ELSE $roughly END",
        value=scope.number(),
        near=float(limit),
        text=as_decimal(trimmed(scope.column()), scale),
        limit=as_decimal(literal(format(limit, "f")), scale),
        roughly=roughly,
    )


class NonNegative(_Bounded, name="non_negative"):
    """The number is zero or more."""

    counted = "negative values"

    def sides(self, scope: Scope) -> list[Sql]:
        return self.outside(scope, 0, None)


class NonZero(_Bounded, name="non_zero"):
    """The number is not zero."""

    counted = "zeros"

    def sides(self, scope: Scope) -> list[Sql]:
        return [sql("$value = 0", value=scope.number())]


class NotFuture(_Bounded, name="not_future"):
    """The date or time is not after the time of the evaluation."""

    counted = "times in the future"

    def value(self, scope: Scope) -> Sql:
        return scope.time()

    def sides(self, scope: Scope) -> list[Sql]:
        return [sql("$time > $now", time=scope.time(), now=scope.context.now)]


class NoOutliers(_Bounded, name="no_outliers"):
    """The number is not far from the others."""

    method: Literal["iqr", "zscore"] = "iqr"
    """`factor` interquartile ranges beyond the quartiles, or deviations from the mean."""
    factor: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Default 1.5 for `iqr`, and 3 for `zscore`."""

    counted = "outliers"

    @property
    def reach(self) -> float:
        return self.factor or {"iqr": 1.5, "zscore": 3.0}[self.method]

    def sides(self, scope: Scope) -> list[Sql]:
        sample = scope.finite()
        if self.method == "iqr":
            low, high = (scope.quantile_of_group(sample, Decimal(q) / 4) for q in (1, 3))
            spread = sql("$high - $low", low=low, high=high)
        else:
            low = high = scope.over(sql("AVG($sample)", sample=sample))
            spread = scope.over(sql("STDDEV($sample)", sample=sample))
        reach = sql("$factor * $spread", factor=self.reach, spread=spread)
        fences = (
            sql("$low - $reach", low=low, reach=reach),
            sql("$high + $reach", high=high, reach=reach),
        )
        return self.outside(scope, *fences)
