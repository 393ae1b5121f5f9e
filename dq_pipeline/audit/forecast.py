"""Which threshold to test next. A poor forecast wastes labels, but cannot make a proof wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from dq_pipeline.audit.certificate import CENSUS, AuditEvidence, Numbers
from dq_pipeline.config.libraries import np, scipy

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LEVELS = 1000
_FEWEST_LABELS = 0.075
"""With a smaller share of the audit's size left, that size counts as spent."""
# The chance of passing that each move needs. Errors count for good, so the audit is slow to
# lower its threshold, and gains little by raising it again.
_TO_WIDEN, _TO_STAY, _TO_START_OVER = 0.85, 0.02, 0.3


class Pool(NamedTuple):
    """The texts that may be drawn. Entry i is `texts[i]` texts of one band, each of `cells[i]`."""

    bands: NDArray[np.int64]
    cells: Numbers
    texts: NDArray[np.int64]

    def by_text(self) -> tuple[NDArray[np.int64], Numbers]:
        return self.bands.repeat(self.texts), self.cells.repeat(self.texts)


class Forecast:
    """Predicts sweeps. Entry [level, band] of a table is for a sweep at that level to that band."""

    def __init__(self, evidence: AuditEvidence, pool: Pool, goal: float) -> None:
        self._evidence, self._goal = evidence, goal
        in_band = np.eye(len(evidence.exposures))[pool.bands]
        self._cells = (pool.cells * pool.texts) @ in_band
        self._levels = np.geomspace(1 / self._cells.sum(), CENSUS, _LEVELS)
        added = np.maximum(self._levels[:, None] - evidence.exposures[pool.bands], 0)
        rang = -np.expm1(-added * pool.cells) * pool.texts
        self._drawn = rang @ in_band
        self._labels = self._drawn.cumsum(axis=1)
        self._left = (self._cells - (rang * pool.cells) @ in_band).cumsum(axis=1)
        level = np.maximum(self._levels[:, None], np.minimum.accumulate(evidence.exposures))
        self._refuted = (self._left * (1 - goal) + 0.5) * level + evidence.known_exposure
        """The least exposure that the wrong cells have if the goal is missed."""

    def last_band(self, certified: int, size: int) -> int | None:
        """The lowest band that `size` labels in all may certify; None if more labels gain little.

        If those labels are spent, or can certify no threshold, it plans for twice as many.
        """
        given = self._evidence.labels.sum()
        while size - given < size * _FEWEST_LABELS:
            size *= 2
        band = self._band_to_test(certified, size - given, given)
        return self._widening(certified) if band is None else band

    def _band_to_test(self, first_band: int, budget: float, given: float) -> int | None:
        reached = int((self._evidence.exposures > 0).sum()) - 1
        while True:
            levels = self._levels_within(budget)
            chances = self._chances(levels)
            left = self._left[levels, np.arange(len(levels))]
            chances[:first_band] = 0
            chances[left < budget / 2] = 0  # Labelling nearly every cell releases nothing.
            if chances[reached:].max() >= _TO_WIDEN:
                return int(np.flatnonzero(chances >= _TO_WIDEN)[-1])
            if not first_band and chances[reached] >= _TO_STAY:
                return reached
            if chances.max() >= (_TO_WIDEN if first_band else _TO_START_OVER):
                return int((chances * left).argmax())
            if budget > self._labels.max():
                return None if first_band else reached
            budget = 2 * budget + given

    def _widening(self, first_band: int) -> int | None:
        """The last band of a round that spares the certified bands, which an error might void."""
        exposures = self._evidence.exposures
        level = max(int((self._levels <= exposures[:first_band].min()).sum()) - 1, 0)
        chances = self._chances(np.full(len(exposures), level))
        likely = np.flatnonzero((chances >= _TO_START_OVER) & (self._labels[level] >= 1))
        return int(likely[-1]) if len(likely) and likely[-1] >= first_band else None

    def _levels_within(self, labels: float) -> NDArray[np.int64]:
        return np.asarray((self._labels <= labels).sum(axis=0) - 1).clip(min=0)

    def _chances(self, levels: NDArray[np.int64]) -> Numbers:
        """The chance of passing at each band, if the sweep runs at that band's level."""
        bands, found = np.arange(len(levels)), int(self._evidence.errors.sum())
        rates, belief = self._error_rates()
        expected = np.tril(self._drawn[levels]) @ rates.T
        more = np.arange(int(self._labels[levels, bands].max() * (1 - self._goal)) + 1)
        bounds = np.array([self._evidence.most_exposure(found + int(errors)) for errors in more])
        credit = np.minimum(self._levels[levels] / 2, 1)[:, None] * more
        allowed = (bounds < self._refuted[levels, bands][:, None] + credit).sum(axis=1) - 1
        seen = self._evidence.labels.cumsum() + self._labels[levels, bands]
        allowed = np.minimum(allowed, np.floor(seen * (1 - self._goal)) - found)
        return np.where(
            allowed < 0, 0, scipy.special.pdtr(np.maximum(allowed, 0)[:, None], expected) @ belief
        )

    def _error_rates(self) -> tuple[Numbers, Numbers]:
        """Curves of the error rate by band, and how far the labels so far bear each one out."""
        evidence = self._evidence
        sizes = self._cells + evidence.labels + 1e-6
        depths = scipy.special.ndtri((sizes.cumsum() - sizes / 2) / sizes.sum())
        shift, slope = (g.reshape(-1, 1) for g in np.mgrid[-6:6:49j, 0:2.5:6j])
        odds = (1 - self._goal) / self._goal * np.exp(shift + slope * depths)
        fit = np.log(odds) @ evidence.errors - np.log1p(odds) @ evidence.labels
        fit -= shift.ravel() ** 2 / 8
        return odds / (1 + odds), scipy.special.softmax(fit)
