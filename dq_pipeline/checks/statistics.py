"""Measures of a column, or of a prediction against what turned out. They leave out NULL and NaN."""

from dataclasses import replace
from decimal import Decimal
from typing import ClassVar, Self

from pydantic import Field

from dq_pipeline.checks.limits import Number, figure, percent
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.scope import Scope
from dq_pipeline.checks.series import Series
from dq_pipeline.config.names import name_key
from dq_pipeline.config.settings import Text
from dq_pipeline.warehouse.sql import NUMBERS, Sql, cast, sql
from dq_pipeline.warehouse.text_sql import matches, trimmed
from dq_pipeline.warehouse.value_sql import as_decimal


class _OfNumbers(Measure):
    aggregate: ClassVar[str]

    def measure(self, scope: Scope) -> Sql:
        return sql(self.aggregate, x=scope.checked(scope.sample()))

    def figures(self, scope: Scope) -> dict[str, Sql]:
        if name_key(self.subject or "") not in scope.context.sensitive:
            return super().figures(scope)
        return super().figures(scope) | {
            "values": sql("COUNT($x)", x=scope.checked(scope.sample()))
        }


class _Exact(_OfNumbers):
    def figures(self, scope: Scope) -> dict[str, Sql]:
        """Aggregate text as floats and as decimals. The decimals win if every number fits one."""
        if scope.type() != "text":
            return super().figures(scope)
        text = trimmed(scope.column())
        fits = matches(text, "[-+]?[0-9]{1,22}([.][0-9]{1,9})?")
        number = scope.checked(sql("CASE WHEN $fits THEN $n END", fits=fits, n=as_decimal(text, 9)))
        exact = sql(
            "CASE WHEN COUNT($exact) = COUNT($rough) THEN $figure END",
            exact=number,
            rough=scope.checked(scope.number()),
            figure=sql(self.aggregate, x=number),
        )
        return super().figures(scope) | {"exact": exact}


class Min(_Exact, name="min"):
    """The smallest number."""

    aggregate = "MIN($x)"
    gives_a_cell = True


class Max(_Exact, name="max"):
    """The largest number."""

    aggregate = "MAX($x)"
    gives_a_cell = True


class Sum(_Exact, name="sum"):
    """The sum of the numbers."""

    aggregate = "SUM($x)"
    grows_with_rows = True

    def measure(self, scope: Scope) -> Sql:
        # BigQuery's sum of integers would overflow sooner than the others'.
        addend = cast(scope.column(), "decimal") if scope.type() == "integer" else scope.sample()
        return sql(self.aggregate, x=scope.checked(addend))


class Avg(_OfNumbers, name="avg"):
    """The mean of the numbers."""

    aggregate = "AVG(CAST($x AS DOUBLE))"  # Snowflake would round an exact type to six places.

    def series(self, scope: Scope, value: float, rows: int | None) -> Series | None:
        series = super().series(scope, value, rows)
        return series and replace(series, may_be_whole=False)


class Stddev(Measure, name="stddev"):
    """The sample standard deviation of the finite numbers."""

    def measure(self, scope: Scope) -> Sql:
        return sql("STDDEV($x)", x=scope.checked(scope.finite()))


class Median(Measure, name="median"):
    """The median of the finite numbers."""

    approx: bool = False
    """Use the engine's sketch, which is cheaper and differs between engines."""

    gives_a_cell = True

    @property
    def fraction(self) -> Decimal:
        return Decimal("0.5")

    def measure(self, scope: Scope) -> Sql:
        function = "dq_approx_quantile($x, $q)" if self.approx else "dq_quantile($x, $q)"
        quantile = sql(function, x=scope.checked(scope.finite()), q=self.fraction)
        if self.approx or not scope.context.store.warehouse.quantiles_need_a_window:
            return quantile
        return sql("MAX($windowed)", windowed=scope.checked(scope.over(quantile)))


class Quantile(Median, name="quantile"):
    """A quantile of the finite numbers, interpolated between neighbours."""

    q: Decimal = Field(ge=0, le=1, decimal_places=9)
    """From 0 to 1, such as 0.95."""

    @property
    def fraction(self) -> Decimal:
        return self.q


class DistinctCount(Measure, name="distinct_count"):
    """The number of different values, NULL aside."""

    approx: bool = False
    """Use the engine's sketch, which is cheaper and differs between engines."""

    grows_with_rows = True

    def measure(self, scope: Scope) -> Sql:
        count = "APPROX_COUNT_DISTINCT($x)" if self.approx else "COUNT(DISTINCT $x)"
        return sql(count, x=scope.checked(scope.key()))


class _OfLengths(Measure):
    aggregate: ClassVar[str]

    def measure(self, scope: Scope) -> Sql:
        return sql(self.aggregate, text=scope.checked(scope.text()))

    def shown(self, value: Number) -> str:
        return f"{figure(value)} {'character' if value == 1 else 'characters'}"


class MinLength(_OfLengths, name="min_length"):
    """The fewest characters in a value."""

    aggregate = "MIN(LENGTH($text))"


class AvgLength(_OfLengths, name="avg_length"):
    """The mean number of characters in a value."""

    aggregate = "AVG(CAST(LENGTH($text) AS DOUBLE))"


class MaxLength(_OfLengths, name="max_length"):
    """The most characters in a value."""

    aggregate = "MAX(LENGTH($text))"


class _OfPrediction(Measure):
    actual: Text
    """The column with the true values."""
    prediction: Text | None = None
    """On the table: the column with the predictions."""

    applies_to = "both"

    def attach(self, column: str | None, optional: bool = False) -> Self:
        if bool(column) == bool(self.prediction):
            raise ValueError(f"`{self.kind}` takes `prediction` on the table, and none on a column")
        return super().attach(column, optional)

    def _predicted_and_actual(self, scope: Scope) -> tuple[Scope, Scope]:
        predicted = replace(scope, subject=self.prediction or self.subject)
        return predicted, replace(scope, subject=self.actual)

    def _numbers(self, scope: Scope) -> dict[str, Sql]:
        """Return SQL for the error, and for the true value on the rows that have an error."""
        predicted, actual = (side.finite() for side in self._predicted_and_actual(scope))
        error = scope.checked(sql("$p - $a", p=predicted, a=actual))
        return {
            "error": error,
            "actual": sql("CASE WHEN $e IS NOT NULL THEN $a END", e=error, a=actual),
        }


class Accuracy(_OfPrediction, name="accuracy"):
    """The share of predictions that equal the true value, from 0 to 1. Limits may be `90%`."""

    def shown(self, value: Number) -> str:
        return percent(value)

    def measure(self, scope: Scope) -> Sql:
        sides = self._predicted_and_actual(scope)
        # A column that was left as text holds 1.0 for the other's 1.
        has_numbers = any(side.type() in NUMBERS for side in sides)
        predicted, actual = (side.sample() if has_numbers else side.text() for side in sides)
        known = [sql("$x IS NOT NULL AND NOT $nan", x=s.column(), nan=s.is_nan()) for s in sides]
        right = sql(
            "CASE WHEN $both AND $known THEN CASE WHEN $p = $a THEN 1 ELSE 0 END END",
            both=known[0],
            known=known[1],
            p=predicted,
            a=actual,
        )
        return sql("AVG(CAST($right AS DOUBLE))", right=scope.checked(right))


class Mape(_OfPrediction, name="mape"):
    """The mean absolute error as a share of the true value: 0.05 is `5%`. Zeros are left out."""

    def shown(self, value: Number) -> str:
        return percent(value)

    def measure(self, scope: Scope) -> Sql:
        return sql("AVG(ABS($error / NULLIF($actual, 0)))", **self._numbers(scope))


class RSquared(_OfPrediction, name="r_squared"):
    """The share of the true values' variance that the predictions explain. At best it is 1."""

    def measure(self, scope: Scope) -> Sql:
        return sql("1 - AVG($error * $error) / NULLIF(VAR_POP($actual), 0)", **self._numbers(scope))
