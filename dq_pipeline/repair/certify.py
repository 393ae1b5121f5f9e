"""Choosing a threshold by fixed-sequence testing, as in Learn then Test.

Thresholds are tested from strict to lenient, each at the full risk, until one fails. A wrong
certificate needs the first threshold that is truly too low to pass, which has at most that risk.

Every test is fixed before any label is given, and a draw without a label counts as wrong. So
what a part of the labels certifies, all of them would: looking early or skipping adds no risk.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from math import ceil, exp, lgamma, log, sqrt
from typing import NamedTuple

from dq_pipeline.repair.sampling import Rung

RISK = 0.05
DEFAULT_SIZE = 300
_MOST_GROWTH = 10


class Observation(NamedTuple):
    """A draw. Those of one `text` share a label; `right` is None until it is given."""

    text: Hashable
    score: float
    accepted: bool
    right: bool | None

    def clears(self, threshold: float | None) -> bool:
        return self.accepted and threshold is not None and self.score >= threshold


class Certificate(NamedTuple):
    """Without a threshold, `needed` more clean labels among the next `among` open items would
    give one. With neither, this audit never will."""

    threshold: float | None = None
    needed: int | None = None
    among: int | None = None


class _Test(NamedTuple):
    draws: Sequence[Observation]
    errors_allowed: int

    def wanting(self) -> list[Hashable] | None:
        """The texts to label, in order, before it passes; None if it no longer can."""
        spare = self.errors_allowed - sum(one.right is False for one in self.draws)
        if spare < 0:
            return None
        unlabelled: dict[Hashable, int] = {}
        for one in self.draws:
            if one.right is None:
                unlabelled[one.text] = unlabelled.get(one.text, 0) + 1
        while unlabelled and (last := unlabelled[next(reversed(unlabelled))]) <= spare:
            spare -= last
            unlabelled.popitem()
        return list(unlabelled)


@dataclass(frozen=True)
class Plan:
    target: float
    chosen_size: int | None = None
    """Choosing one gives up the early pass, and so tolerates more errors at the first test."""

    @property
    def clean_run(self) -> int:
        """The fewest labels that can certify the target: 59 for 95%."""
        return ceil(log(RISK) / log(self.target))

    @property
    def _first_draws(self) -> int:
        """What the first threshold should expect, to be all but sure of a clean run's worth."""
        return self.clean_run + ceil(4.4 * sqrt(self.clean_run))

    @property
    def least_size(self) -> int:
        return self.chosen_size or max(DEFAULT_SIZE, 3 * self._first_draws)

    def size(self, rungs: Sequence[Rung]) -> int:
        """More than the least only where the judge accepts too little to test."""
        if self.chosen_size or not rungs:
            return self.least_size
        enough = ceil(self._first_draws / rungs[-1].share)
        return min(max(self.least_size, enough), _MOST_GROWTH * self.least_size)

    def certify(self, rungs: Sequence[Rung], draws: Sequence[Observation]) -> Certificate:
        certified = None
        for at, threshold in enumerate(self._thresholds(rungs, len(draws))):
            tests = self._tests([one for one in draws if one.clears(threshold)], first=at == 0)
            ways = [texts for test in tests if (texts := test.wanting()) is not None]
            if [] in ways:
                certified = threshold
            elif at == 0 and ways:
                texts = min(ways, key=len)
                in_order = list(dict.fromkeys(one.text for one in draws if one.right is None))
                return Certificate(None, len(texts), in_order.index(texts[-1]) + 1)
            else:
                break
        return Certificate(certified)

    def _thresholds(self, rungs: Sequence[Rung], size: int) -> list[float]:
        if not rungs:
            return []
        widest = rungs[-1].share
        start = min(max(self._first_draws / size, widest / 3), widest)
        return [rung.threshold for rung in rungs if rung.share >= start]

    def _tests(self, draws: Sequence[Observation], *, first: bool) -> Iterator[_Test]:
        """Passing any one is enough, so they share the risk."""
        risk = RISK
        if first and not self.chosen_size and len(draws) >= self.clean_run:
            yield _Test(draws[: self.clean_run], 0)
            risk -= self.target**self.clean_run
        yield _Test(draws, errors_allowed(len(draws), self.target, risk))


@lru_cache(maxsize=4096)
def errors_allowed(draws: int, target: float, risk: float) -> int:
    """The most errors at which an exact binomial test passes; -1 if even none is too many."""
    chance = 0.0
    for errors in count():
        ways = lgamma(draws + 1) - lgamma(errors + 1) - lgamma(draws - errors + 1)
        chance += exp(ways + errors * log(1 - target) + (draws - errors) * log(target))
        if chance > risk:
            break
    return errors - 1
