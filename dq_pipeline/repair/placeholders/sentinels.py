"""Numbers that stand for no number: outside the range of the rest, or a spike within it."""

from bisect import bisect_left
from itertools import dropwhile, pairwise
from statistics import median

from dq_pipeline.repair.placeholders import patterns
from dq_pipeline.repair.placeholders.census import Census, Value
from dq_pipeline.repair.placeholders.finding import Suspicion

_NEIGHBOURS = 10
_SPIKE, _DETACHED = 5, 4


def written(number: float) -> str:
    return f"{number:.15g}"


def is_sentinel(number: float) -> bool:
    return patterns.fits(patterns.SENTINEL, written(number))


class Spread:
    """A column's numbers, without those at either end that look like sentinels."""

    def __init__(self, census: Census) -> None:
        inner = census.numbers if 2 * census.numeric.rows > census.with_digits.rows else []
        for _ in range(2):
            inner = list(dropwhile(lambda one: is_sentinel(one[0]), inner))[::-1]
        self._inner = inner
        self._rows = dict(census.numbers)

    def suspicion(self, value: Value) -> Suspicion | None:
        number, inner = value.number, self._inner
        if number is None or not inner:
            return None
        if not inner[0][0] <= number <= inner[-1][0]:
            return self._outside(number)
        if number in (inner[0][0], inner[-1][0]):
            return self._far_and_repeated(number)
        return self._spike(number) if is_sentinel(number) and abs(number) > 90 else None

    def density(self, number: float, values: int) -> float:
        """How likely a whole number is to be in the column by chance."""
        low, high = (self._inner[end][0] for end in (0, -1)) if self._inner else (0, -1)
        return values / (high - low + 1) if low <= number <= high else 0

    def _outside(self, number: float) -> Suspicion | None:
        low, high = self._inner[0][0], self._inner[-1][0]
        near = self._inner[:_NEIGHBOURS] if number < low else self._inner[::-1][:_NEIGHBOURS]
        gap, rows = abs(number - near[0][0]), self._rows[number]
        step = median(abs(a[0] - b[0]) for a, b in pairwise(near)) if near[1:] else 1
        usual = median(count for _, count in near[:3])
        detached, spike = gap >= _DETACHED * step, rows >= _SPIKE * max(usual, 1)
        stray = 20 * rows <= usual
        reason = f"It lies outside the other values, which run from {written(low)} to "
        reason += f"{written(high)}" + (
            ", and is far commoner than those nearest." if spike else "."
        )
        if number == 0:
            if 0 < low < high == 100:
                return None  # A percentage that reaches one of its bounds may reach the other.
            # Zero is often true, so it takes a clear gap, and many values to show one.
            finest = min((b[0] - a[0] for a, b in pairwise(self._inner)), default=gap)
            apart = detached or (spike and gap > step) or gap >= 100 * finest
            if len(near) == _NEIGHBOURS and apart:
                return Suspicion.of(reason, sure=detached and gap >= (high - low) / 5)
            return Suspicion.of(reason, sure=False) if stray and gap >= step else None
        if number < 0 <= low:
            sure = number <= -9 or (len(near) > 2 and (detached or spike or stray))
            return Suspicion.of(reason, sure=sure) if sure or len(near) > 2 else None
        if 0 < number < low or abs(number) < 10:
            far = number > high and number == 9 and high <= 6
            return Suspicion.of(reason, sure=False) if far and len(near) > 1 else None
        wide = gap >= (high - low) / 4
        if wide and (detached or gap >= high - low):
            plain = "9" in written(number) or abs(number) > 999
            plain = plain and (abs(number) > 99 or rows > 1 or stray or gap >= high - low)
            return Suspicion.of(reason, sure=plain and (len(near) > 2 or gap > abs(high)))
        if (spike and (detached or written(number)[-1] == "9")) or (
            abs(number) > 900 and gap > step
        ):
            return Suspicion.of(reason, sure=spike and (detached or wide))
        return None

    def _far_and_repeated(self, number: float) -> Suspicion | None:
        rest = [other for other, _ in self._inner if other != number]
        if len(rest) < 2 * _NEIGHBOURS or self._rows[number] < _SPIKE:
            return None
        low, high = rest[0], rest[-1]
        if max(low - number, number - high) < 2 * (high - low):
            return None
        reason = f"It repeats far from the other values, {written(low)} to {written(high)}."
        return Suspicion.of(reason, sure=False)

    def _spike(self, number: float) -> Suspicion | None:
        at = bisect_left(self._inner, (number, 0))
        around = self._inner[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS + 1]
        most = max(rows for other, rows in around if other != number)
        if len(around) <= _NEIGHBOURS or self._rows[number] < _SPIKE * most:
            return None
        reason = f"It looks like a sentinel, and no number near it is in more than {most:,} rows."
        return Suspicion.of(reason, sure=False)
