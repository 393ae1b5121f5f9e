"""What an audit's labels prove about the cells that nobody has labelled.

A band is a range of judge scores; band 0 has the highest.

Each text gets an exponential waiting time, its clock, with its number of cells as the rate. The
audit labels each text whose clock is below its band's exposure. If the wrong cells have a total
exposure of A, about A errors should have been found.

Counted against A, the errors found are a Poisson process, whichever exposures the earlier labels
led the audit to choose. The chance that it ever falls behind `most_exposure` is at most RISK.
That one event bounds A, and so the wrong cells above every threshold, after any number of labels.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import ceil, log, sqrt
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
RISK = 0.05

FIRST_SHARE = 0.4
"""The first round tests this share of the accepted cells, from the highest scores down."""
_EARLY_SHARES = (0.1, 0.04, 0.04, 0.06, 0.12, 0.24, 0.28)
"""The share of RISK that is spent on each count of errors.

Most goes to the counts that a few hundred labels can pass with. The rest is spread over all
higher counts, so that no number of errors ends an audit.
"""
_MOST_AHEAD = 500


class Label(NamedTuple):
    """A text that rang at the exposure `clock`. `right` is None until it is labelled."""

    band: int
    clock: float
    cells: int
    right: bool | None


class Sweep(NamedTuple):
    """Runs the clocks of one band after another, from the highest scores down, up to `levels`."""

    levels: Sequence[float]
    labels: Sequence[Label]


class AuditEvidence:
    """Adds up the labels of some sweeps. Each array has an entry for each band."""

    def __init__(self, bands: int, sweeps: Iterable[Sweep] = ()) -> None:
        """Only the labels before the first missing label count."""
        self.exposures, self.labels, self.errors = np.zeros((3, bands))
        self.known_exposure = 0.0
        """The total exposure of the cells that were found to be wrong."""
        self._found = np.zeros(bands)
        self._most_wrong = np.full(bands, np.inf)
        waiting: list[Sweep] = []
        for sweep in sweeps:
            waiting.append(sweep)
            if not sweep.labels:  # Drawing a sweep must not change the evidence; labelling does.
                continue
            if sweep.labels[0].right is None or not all(map(self.take, waiting)):
                break
            waiting.clear()

    @classmethod
    def of_all(cls, bands: int, sweeps: Iterable[Sweep]) -> Self:
        """Unlike the constructor, this also counts final sweeps that drew no text."""
        evidence = cls(bands)
        for sweep in sweeps:
            if not evidence.take(sweep):
                break
        return evidence

    def take(self, sweep: Sweep) -> bool:
        """Add a sweep, up to its first missing label. Return whether no label was missing."""
        for band, clock, cells, right in sweep.labels:
            if not right:
                self._run_clocks([*sweep.levels[:band], clock])
                if right is None:
                    return False
                self.errors[band] += 1
                self._found[band] += cells
                self.known_exposure += cells * clock
            self.labels[band] += 1
        self._run_clocks(sweep.levels)
        return True

    @property
    def most_wrong(self) -> Numbers:
        """A bound on the wrong cells, down to each band, that the audit has not found."""
        hidden: Numbers = self._most_wrong - self._found.cumsum()
        return hidden.clip(min=0)

    def _run_clocks(self, levels: Sequence[float]) -> None:
        reached = self.exposures[: len(levels)]
        np.maximum(reached, levels, out=reached)
        spare = max(most_exposure(int(self.errors.sum())) - self.known_exposure, 1e-9)
        with np.errstate(divide="ignore"):  # At worst, the wrong cells are the least exposed.
            hidden = np.floor(spare / np.minimum.accumulate(self.exposures))
        self._most_wrong = np.minimum(self._most_wrong, hidden + self._found.cumsum())


def most_exposure(errors: int) -> float:
    """The most exposure that wrong cells can plausibly have, given so few errors found."""
    return _boundary(1 << max(errors, 63).bit_length())[errors]


@cache
def _boundary(length: int) -> list[float]:
    """At each count of errors, the chance of first falling behind is that count's share of RISK."""
    from scipy.stats import poisson

    ahead = np.arange(_MOST_AHEAD)
    chances, exposures = (ahead == 0).astype(float), [0.0]
    for errors in range(length):
        step = max(log(chances[0] / (RISK * _share_of_risk(errors))), 1e-9)
        exposures.append(exposures[-1] + step)
        after = np.convolve(chances, poisson.pmf(ahead, step))
        chances = np.append(after[1:_MOST_AHEAD], after[_MOST_AHEAD:].sum())
    return exposures[1:]


def _share_of_risk(errors: int) -> float:
    if errors < len(_EARLY_SHARES):
        return _EARLY_SHARES[errors]
    return (1 - sum(_EARLY_SHARES)) * len(_EARLY_SHARES) / (errors * (errors + 1))


DEFAULT_SIZE = 300


def fewest_labels(goal: float) -> int:
    """No test can certify the goal with fewer labels than this: 59 for 95%."""
    return ceil(log(RISK) / log(goal))


def ample_labels(goal: float) -> int:
    """The labels that an audit plans for: `fewest_labels`, plus a margin."""
    return fewest_labels(goal) + ceil(4.4 * sqrt(fewest_labels(goal)))


def audit_size(goal: float, chosen: int | None) -> int:
    return chosen or max(DEFAULT_SIZE, 3 * ample_labels(goal))


def lower_bound(right: int, wrong: int) -> float:
    """Clopper and Pearson's exact bound, one-sided."""
    from scipy.special import betaincinv

    return float(betaincinv(right, wrong + 1, RISK)) if right else 0.0


class Prospect(NamedTuple):
    """If `labels` more labels are all right, `cells` more cells are certified."""

    labels: int
    cells: int


@dataclass(frozen=True)
class Certificate:
    """What the sweeps prove about the precision `goal`.

    `unlabelled` counts, for each band, the audited cells that no person has decided.
    """

    sweeps: Sequence[Sweep]
    unlabelled: Numbers
    goal: float

    @cached_property
    def evidence(self) -> AuditEvidence:
        return AuditEvidence(len(self.unlabelled), self.sweeps)

    @cached_property
    def precisions(self) -> Numbers:
        """For each band, a lower bound on the precision of that band and those above it."""
        evidence, left = self.evidence, self.unlabelled.cumsum()
        labels, errors = evidence.labels.cumsum(), evidence.errors.cumsum()
        hidden = np.minimum(evidence.most_wrong, left)
        # Later rows get the threshold too, so the errors that people have corrected still count.
        with_labelled = (hidden + errors) / np.maximum(left + labels, 1)
        bounds: Numbers = 1 - np.maximum(hidden / np.maximum(left, 1), with_labelled)
        for band in np.flatnonzero(left == 0):
            bounds[band] = lower_bound(labels[band] - errors[band], errors[band])
        return bounds

    @property
    def bands(self) -> int:
        """The number of certified bands, counted from the highest scores."""
        passing = np.flatnonzero(self.precisions >= self.goal - 1e-12)
        return int(passing[-1]) + 1 if len(passing) else 0

    @property
    def open_labels(self) -> int:
        return sum(label.right is None for sweep in self.sweeps for label in sweep.labels)

    def prospect(self, certified: int) -> Prospect | None:
        """The fewest open labels that would certify more than the `certified` bands."""
        counts = range(1, self.open_labels + 1)
        at = bisect_left(counts, True, key=lambda count: self.after_clean(count).bands > certified)
        if at == len(counts):
            return None
        then = self.after_clean(counts[at])
        return Prospect(counts[at], int(then.unlabelled[certified : then.bands].sum()))

    def after_clean(self, labels: int) -> "Certificate":
        """The certificate as it would be if the next `labels` open labels were all right."""
        unlabelled, sweeps = self.unlabelled.copy(), []
        for sweep in self.sweeps:
            given = []
            for label in sweep.labels:
                if label.right is None and labels > 0:
                    labels -= 1
                    unlabelled[label.band] -= label.cells
                    label = label._replace(right=True)
                given.append(label)
            sweeps.append(Sweep(sweep.levels, given))
        return Certificate(sweeps, np.maximum(unlabelled, 0), self.goal)


def sweep_of_survey(
    draws: Sequence[tuple[Hashable, Label]],
    cells: Numbers,
    judged_cells: int,
    goal: float,
    bands: int | None,
) -> Sweep:
    """Read the survey's draws, each paired with its text, as a sweep of the first `bands` bands.

    If `bands` is None, the sweep goes on to the next band as long as the last one is certified.
    """
    levels, labels, cells_left = list[float](), dict[Hashable, Label](), float(judged_cells)
    least_cells = max(FIRST_SHARE * cells.sum(), 1.5 * ample_labels(goal) * cells_left / len(draws))
    unlabelled = cells.copy()
    for band in range(len(cells) if bands is None else bands):
        clock = 0.0
        # Given the draws of the bands above, the other draws are still uniform.
        for text, label in draws:
            if is_new := label.band == band and text not in labels:
                labels[text] = label._replace(clock=clock)
                unlabelled[band] -= label.cells
            if label.band >= band and not (is_new and label.right is False):
                clock += 1 / cells_left
        levels.append(clock)
        cells_left -= cells[band]
        if bands is None and judged_cells - cells_left >= least_cells:
            sweep = Sweep(levels, list(labels.values()))
            if Certificate([sweep], unlabelled, goal).bands <= band:
                break
    return Sweep(levels, list(labels.values()))
