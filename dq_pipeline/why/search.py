"""The segments that best explain a contrast: a beam search over up to three columns.

A segment's score is a log-likelihood ratio. Each condition costs the logarithm of the number of
conditions that were tried, so chance alone seldom pays for one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import log
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from dq_pipeline.config.libraries import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


Numbers: TypeAlias = "NDArray[np.float64]"
Mask: TypeAlias = "NDArray[np.bool_]"
Score = Callable[[Numbers, Numbers], Numbers]
"""From the sums of some segments' figures, one row each, and the sums over all rows."""

MOST_COLUMNS, _MOST_SEGMENTS, _BEAM = 3, 3, 4
_BY_CHANCE, _PRIOR_FAILURES = 0.02, 10
_GAIN, _INNOCENT = 1.5, 10.0
"""Real failures come in clumps. So another column must also raise the score by this factor, or
leave out only rows that score no more than chance would give."""


@dataclass(frozen=True)
class Dimension:
    """A column whose cells are coded as places in `levels`. The code -1 is in no segment."""

    name: str
    codes: NDArray[np.intp]
    levels: Sequence[Any]
    """Its values or, if it is ordered, the value at which each range starts."""
    is_ordered: bool = False

    @property
    def spans(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The first and last level of each condition."""
        if self.is_ordered:
            first, last = np.triu_indices(len(self.levels))
            return first, last
        return np.arange(len(self.levels)), np.arange(len(self.levels))


class Condition(NamedTuple):
    dimension: Dimension
    first: int
    last: int

    @property
    def holds(self) -> Mask:
        codes = self.dimension.codes
        return (codes >= self.first) & (codes <= self.last)


class Candidate(NamedTuple):
    score: float
    conditions: tuple[Condition, ...]

    @property
    def holds(self) -> Mask:
        return np.asarray(np.logical_and.reduce([c.holds for c in self.conditions]))


def best_segments(
    dimensions: Sequence[Dimension], figures: Numbers, score: Score
) -> Iterator[Candidate]:
    """Each next segment is the best one among the rows that the earlier ones leave."""
    left = np.ones(len(figures), bool)
    for _ in range(_MOST_SEGMENTS if dimensions else 0):
        if not (best := _best(dimensions, figures, np.flatnonzero(left), score)):
            return
        yield best
        left &= ~best.holds


def _best(
    dimensions: Sequence[Dimension], figures: Numbers, rows: NDArray[np.intp], score: Score
) -> Candidate | None:
    total = figures[rows].sum(axis=0)
    cost = log(sum(len(dimension.spans[0]) for dimension in dimensions) / _BY_CHANCE)
    best, beam = Candidate(0.0, ()), [Candidate(0.0, ())]
    for size in range(1, MOST_COLUMNS + 1):
        longer = []
        for parent in beam:
            own = rows[parent.holds[rows]] if parent.conditions else rows
            used, columns = {c.dimension.name for c in parent.conditions}, figures[own].T.copy()
            for dimension in (d for d in dimensions if d.name not in used):
                first, last = dimension.spans
                codes, count = dimension.codes[own] + 1, len(dimension.levels) + 1
                running = np.array([np.bincount(codes, c, count) for c in columns]).T.cumsum(axis=0)
                scores = score(running[last + 1] - running[first], total)
                at = int(scores.argmax())
                if scores[at] > parent.score:
                    condition = Condition(dimension, int(first[at]), int(last[at]))
                    longer.append(Candidate(float(scores[at]), (*parent.conditions, condition)))
        beam = sorted(longer, key=lambda candidate: -candidate.score)[:_BEAM]
        if not beam or beam[0].score <= best.score + cost * (size - len(best.conditions)):
            continue
        if best.conditions and beam[0].score <= best.score * _GAIN:
            narrower = beam[0].holds[rows]
            dropped = figures[rows[best.holds[rows] & ~narrower]].sum(axis=0, keepdims=True)
            if score(dropped, figures[rows[~narrower]].sum(axis=0))[0] > _INNOCENT:
                continue
        best = beam[0]
    return best if best.conditions else None


def _divergence(observed: Numbers, expected: Numbers) -> Numbers:
    return np.asarray(observed * np.log(np.maximum(observed, 1e-12) / np.maximum(expected, 1e-12)))


def of_failures(inside: Numbers, total: Numbers) -> Numbers:
    """The figures are the rows and the failing rows, now and then before.

    A cause both has many failures and has more of them than it had.
    """
    only_now = np.array([1, 1, 0, 0])
    as_it_stands = _g_test(inside * only_now, total * only_now)
    return (as_it_stands + _g_test(inside, total)) / 2 if total[2] else as_it_stands


def _g_test(inside: Numbers, total: Numbers) -> Numbers:
    """Of failing now against being inside, given how much more the segment failed before."""
    rows, failing, rows_before, failing_before = inside.T
    all_rows, all_failing, all_before, all_failing_before = total
    if not all_failing or all_failing == all_rows:
        return np.zeros(len(inside))
    # A segment's earlier rate is drawn towards the overall one by a few failures' worth of rows.
    usual = (all_failing_before + 1) / (all_before + 1)
    prior = _PRIOR_FAILURES / usual
    rate = (failing_before + prior * usual) / (rows_before + prior)
    other = (all_failing_before - failing_before + prior * usual) / (
        all_before - rows_before + prior
    )
    weight = rows * rate / np.maximum(rows * rate + (all_rows - rows) * other, 1e-12)
    expected = np.clip(weight * all_failing, all_failing - (all_rows - rows), rows)
    passing, expected_passing = rows - failing, rows - expected
    ratio = (
        _divergence(failing, expected)
        + _divergence(all_failing - failing, all_failing - expected)
        + _divergence(passing, expected_passing)
        + _divergence(all_rows - all_failing - passing, all_rows - all_failing - expected_passing)
    )
    is_worse = (failing > expected) & (failing * all_rows > rows * all_failing)
    return np.where(is_worse, ratio, 0.0)


def of_change(inside: Numbers, total: Numbers) -> Numbers:
    """The figures are each row's pull on the change, and its square. This is half of z squared."""
    pull, variance = inside.T
    return np.asarray(np.maximum(pull, 0) ** 2 / np.maximum(2 * variance, 1e-300))
