"""The band in which a series' next value is expected."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import combinations, pairwise
from math import sqrt
from statistics import fmean, median
from typing import Literal, NamedTuple

Shape = Literal["level", "trend", "step"]
_SEASONS: tuple[Callable[[datetime], Hashable], ...] = (
    lambda at: None,
    lambda at: at.weekday(),
    lambda at: at.hour,
    lambda at: (at.weekday() > 4, at.hour),
    lambda at: (at.weekday(), at.hour),
)
# A method with more to learn must earn its place with errors that are this much smaller.
# `step` copies an incident and then flags the recovery, so it is only for series that wander.
_HANDICAPS: dict[Shape, float] = {"level": 1.0, "trend": 1.1, "step": 2.0}
_SEASON_HANDICAP = 1.1
_PEERS, _SEASONAL_PEERS = 14, 8


@dataclass(frozen=True)
class Method:
    shape: Shape
    peers: list[list[int]]
    """For each point, the indexes of the latest earlier points with its weekday or hour."""
    seasonal: bool

    def forecast(self, values: Sequence[float], at: int) -> float:
        peers = self.peers[at] or list(range(max(at - _PEERS, 0), at))
        if self.shape == "step":
            steps = [values[peer] - values[peer - 1] for peer in peers if peer]
            return values[at - 1] + median(steps or [0])
        slope = 0.0
        if self.shape == "trend" and len(peers) > 1:
            slope = median((values[b] - values[a]) / (b - a) for a, b in combinations(peers, 2))
        return median(values[peer] + slope * (at - peer) for peer in peers)


def best_method(times: Sequence[datetime], values: Sequence[float], trial: range) -> Method:
    """Pick the method that forecasts the `trial` points best. `times` may outrun `values`."""

    def loss(method: Method) -> float:
        # Square roots keep a few large errors from deciding the method.
        error = fmean(sqrt(abs(values[at] - method.forecast(values, at))) for at in trial) ** 2
        return error * _HANDICAPS[method.shape] * (_SEASON_HANDICAP if method.seasonal else 1)

    return min(_methods(times), key=loss)


def _methods(times: Sequence[datetime]) -> Iterator[Method]:
    tried: list[list[list[int]]] = []
    for season in _SEASONS:
        places = [season(time) for time in times]
        seasonal = len(set(places)) > 1
        earlier: dict[Hashable, list[int]] = defaultdict(list)
        peers = []
        for at, place in enumerate(places):
            peers.append(earlier[place][-(_SEASONAL_PEERS if seasonal else _PEERS) :])
            earlier[place].append(at)
        if peers not in tried:
            tried.append(peers)
            yield from (Method(shape, peers, seasonal) for shape in _HANDICAPS)


SHORTEST_HISTORY = 7
LONGEST_HISTORY = 1_000
_INCIDENT = 4.0
"""An earlier point that is off by more deviations than this is kept out of the baseline."""
_WEEK = timedelta(weeks=1)


class Point(NamedTuple):
    at: datetime
    """On the pipeline's clock."""
    value: float


class Expectation(NamedTuple):
    centre: float
    deviation: float
    lowest: float = float("-inf")
    """Below this a value is unusual, however wide the band."""

    def band(self, deviations: float) -> tuple[float, float]:
        reach = deviations * self.deviation
        return max(self.centre - reach, self.lowest), self.centre + reach


def expectations(
    history: Sequence[Point], at: datetime, counts: bool, whole: bool = True
) -> list[Expectation | None]:
    """Return what was expected of each point, and then of `at`. The first two are None."""
    times = [*(point.at for point in history), at]
    baseline = _Baseline(times, [point.value for point in history], counts, whole)
    expected = baseline.replay()
    last = expected[-1]
    # Until a weekly rhythm can be learnt, what happened a week ago is not a surprise.
    if last and at - times[0] < 3 * _WEEK:
        for point in history:
            if abs(at - _WEEK - point.at) < baseline.gap / 2:
                needed = abs(point.value - last.centre) / 2
                lowest = min(last.lowest, point.value)
                expected[-1] = Expectation(last.centre, max(last.deviation, needed), lowest)
    return expected


class _Baseline:
    """Learns what is normal for a series by forecasting each of its points in turn."""

    def __init__(
        self, times: list[datetime], values: list[float], counts: bool, whole: bool
    ) -> None:
        self.values, self.counts = values, counts
        self.gap = timedelta(seconds=median((b - a).total_seconds() for a, b in pairwise(times)))
        hourly = timedelta(minutes=30) <= self.gap < timedelta(hours=12)
        self.recent = range(max(len(values) - (336 if hourly else 56), 2), len(values))
        self.method: Method = best_method(times, values, self.recent)
        self.steps = self.method.shape == "step"
        self.lasting = 3 if self.steps else timedelta(days=3) // self.gap + 1 if hourly else 7
        self.whole = whole and all(float(value).is_integer() for value in values)
        self.positive = min(values) >= 0
        self.typical = fmean(sorted(abs(values[at]) for at in self.recent)[:-1])
        self.normal = list(values)
        """The values, with each incident replaced by what was expected."""

    def replay(self) -> list[Expectation | None]:
        first = {at: self.method.forecast(self.values, at) for at in self.recent}
        spread = self._spread(first)
        centres: dict[int, float] = {}
        waits: dict[int, int] = {}
        streak: list[int] = []
        for at in range(2, len(self.values) + 1):
            centres[at], waits[at] = self.method.forecast(self.normal, at), len(streak)
            if at == len(self.values):
                break
            expected, value = self._expect(at, centres[at], spread, len(streak)), self.values[at]
            low, high = expected.band(_INCIDENT)
            if len(self.method.peers[at]) >= 3 and not low <= value <= high:
                self.normal[at] = centres[at]
                same_side = streak and (self.values[streak[-1]] > centres[streak[-1]]) == (
                    value > high
                )
                streak = [*streak, at] if same_side or self.steps else [at]
                if self._accept_as_normal(streak, centres):
                    streak = []
            elif value or abs(centres[at]) > 0.5:  # A quiet weekend does not end a shift.
                streak = []
        spread = self._spread({at: centres[at] for at in self.recent})
        return [None, None, *(self._expect(at, centres[at], spread, waits[at]) for at in centres)]

    def _accept_as_normal(self, streak: list[int], centres: dict[int, float]) -> bool:
        """Learn a lasting new level, or a weekday's or hour's new habit. True for a new level."""
        values, normal = self.values, self.normal
        habit = [*self.method.peers[streak[-1]][-2:], streak[-1]]
        if self.method.seasonal and all(normal[at] != values[at] for at in habit):
            for at in self.method.peers[streak[-1]]:
                normal[at] = (
                    normal[at] if self.steps else median(values[number] for number in habit)
                )
            normal[streak[-1]] = values[streak[-1]]
        outage = self.counts and not any(values[at] for at in streak)
        if len(streak) < self.lasting * (3 if outage else 1):
            return False
        if not self.steps:
            scales = self.positive and all(centres[at] > 0 for at in streak)
            ratio = median(values[at] / centres[at] for at in streak) if scales else 1
            shift = 0 if scales else median(values[at] - centres[at] for at in streak)
            normal[: streak[0]] = [value * ratio + shift for value in normal[: streak[0]]]
        normal[streak[0] : streak[-1] + 1] = values[streak[0] : streak[-1] + 1]
        return True

    def _error_scale(self, centre: float) -> float:
        """Return the factor by which errors grow at this level: busy periods vary more."""
        if self.steps or not (self.positive and self.typical):
            return 1.0
        return float(max(centre / self.typical, 0.01) ** 0.75)

    def _spread(self, centres: dict[int, float]) -> float | None:
        """The deviation of forecast errors, incidents aside. None if the series stands still."""
        # An unchanged value says nothing about the size of a change.
        values = self.values
        moved = [
            at for at in centres if values[at] != values[at - 1] and (values[at] or centres[at])
        ]
        with_peers = [at for at in moved if self.method.peers[at]]
        errors = sorted(
            abs(values[at] - centres[at]) / self._error_scale(centres[at])
            for at in (with_peers if len(with_peers) >= 5 else moved)
        )
        if len(errors) < 5:
            return None
        rough = errors[len(errors) * 2 // 3]  # About one deviation, for normal errors.
        usual = [error for error in errors if error <= _INCIDENT * rough]
        return sqrt(fmean(error * error for error in usual)) * (1 + 4 / len(usual))

    def _expect(self, at: int, centre: float, spread: float | None, wait: int) -> Expectation:
        centre = max(centre, 0) if self.counts else centre
        if spread is None:
            deviation = 0.02 * abs(centre)
        elif self.steps:
            deviation = max(spread, 0.02 * abs(centre - self.normal[at - 1])) * sqrt(1 + wait)
        else:
            deviation = max(spread * self._error_scale(centre), 0.001 * abs(centre))
        if not self.counts:
            return Expectation(centre, max(deviation, 0.5 * self.whole, 1e-9 * abs(centre)))
        # Small counts vary by chance, however steady they have looked.
        chance = min(sqrt(centre + 0.25) + 0.4, 3.0)  # The addition allows for their long tail.
        never_empty = min((self.normal[peer] for peer in self.method.peers[at]), default=0) >= 5
        return Expectation(centre, max(deviation, chance), 1.0 if never_empty else 0.0)
