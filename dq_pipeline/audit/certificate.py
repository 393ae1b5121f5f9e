"""What an audit's labels prove about the cells that nobody has labelled.

A band is a range of judge scores; band 0 has the highest.

A draw at random among N cells exposes each of them by 1/N. If the wrong cells have a total
exposure of A, about A errors should have been found.

Counted against A, errors come no slower than a Poisson process, whichever bands the earlier labels
led the audit to choose. The chance that it ever falls behind `most_exposure` is at most RISK.
That one event bounds A, and so the wrong cells above every threshold, after any number of labels.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, exp, log, sqrt
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from dq_pipeline.config.libraries import np, scipy

if TYPE_CHECKING:
    from numpy.typing import NDArray


Numbers: TypeAlias = "NDArray[np.float64]"
RISK = 0.05

FIRST_SHARE = 0.4
"""The first round tests this share of the accepted cells, from the highest scores down."""
_EARLY_SHARES = (0.1, 0.04, 0.04, 0.06, 0.12, 0.24, 0.28)
"""The share of RISK that is spent on each count of errors.

Most goes to the counts that a few hundred labels can pass with. The rest is spread over all
higher counts, so that no number of errors ends an audit.
"""
_AT_THE_FLOOR = 0.9
_MOST_AHEAD = 500
CENSUS = 30.0
"""An exposure at which every text has been drawn."""


class Label(NamedTuple):
    """A drawn text. `right` is None until it is labelled."""

    band: int
    clock: float
    """In a `Sweep`, the exposure at which it rang. In a `Round`, the exposure that it adds."""
    cells: int
    right: bool | None


class Sweep(NamedTuple):
    """Runs the clocks of one band after another, from the highest scores down, up to `levels`."""

    levels: Sequence[float]
    labels: Sequence[Label]


class Round(NamedTuple):
    """Draws from the bands `first` to `last`, each text with a chance in proportion to its cells.

    A right label exposes each of their cells by one over the number of cells still undrawn.
    """

    first: int
    last: int
    is_census: bool
    """Whether it draws the last text of these bands."""
    labels: Sequence[Label] = ()


Sample = Sweep | Round


class AuditEvidence:
    """Adds up labels. Each array has an entry for each band."""

    def __init__(self, bands: int, floor: float = 0.0) -> None:
        self.exposures, self.labels, self.errors = np.zeros((3, bands))
        self.floor = floor
        self.known_exposure = 0.0
        """The total exposure of the cells that were found to be wrong."""
        self._found = np.zeros(bands)
        self._most_wrong = np.full(bands, np.inf)

    def follow(self, samples: Iterable[Sample]) -> Iterator[Label]:
        """Add the labels in order. It pauses at each missing label, and then takes it for right."""
        empty: list[Sweep] = []
        for sample in samples:
            if isinstance(sample, Sweep) and not sample.labels:
                empty.append(sample)
                continue
            for at, label in enumerate(sample.labels):
                # Drawing a sample must not change the evidence; labelling does.
                if label.right is None and not at:
                    yield label
                while empty:
                    self._reach(empty.pop().levels)
                if isinstance(sample, Sweep):
                    self._reach([*sample.levels[: label.band], label.clock])
                if label.right is None and at:
                    yield label
                self._count(label)
                if isinstance(sample, Round) and label.right is not False:
                    self._expose(sample, label.clock)
            if isinstance(sample, Sweep):
                self._reach(sample.levels)
            elif sample.is_census:
                self._expose(sample, CENSUS)

    def most_exposure(self, errors: int) -> float:
        return most_exposure(errors, self.floor)

    @property
    def most_wrong(self) -> Numbers:
        """A bound on the wrong cells, down to each band, that the audit has not found."""
        hidden: Numbers = self._most_wrong - self._found.cumsum()
        return hidden.clip(min=0)

    def precisions(self, unlabelled: Numbers) -> Numbers:
        """For each band, a lower bound on the precision of that band and those above it."""
        left, labels, errors = unlabelled.cumsum(), self.labels.cumsum(), self.errors.cumsum()
        hidden = np.minimum(self.most_wrong, left)
        # Later rows get the threshold too, so the errors that people have corrected still count.
        with_labelled = (hidden + errors) / np.maximum(left + labels, 1)
        bounds: Numbers = 1 - np.maximum(hidden / np.maximum(left, 1), with_labelled)
        for band in np.flatnonzero(left == 0):
            bounds[band] = lower_bound(labels[band] - errors[band], errors[band])
        return bounds

    def _count(self, label: Label) -> None:
        self.labels[label.band] += 1
        if label.right is False:
            self.errors[label.band] += 1
            self._found[label.band] += label.cells
            self.known_exposure += label.cells * self.exposures[label.band]

    def _expose(self, drawn: Round, more: float) -> None:
        self.exposures[drawn.first : drawn.last + 1] += more
        self._reach([])

    def _reach(self, levels: Sequence[float]) -> None:
        reached = self.exposures[: len(levels)]
        np.maximum(reached, levels, out=reached)
        spare = max(self.most_exposure(int(self.errors.sum())) - self.known_exposure, 1e-9)
        with np.errstate(divide="ignore"):  # At worst, the wrong cells are the least exposed.
            hidden = np.floor(spare / np.minimum.accumulate(self.exposures))
        self._most_wrong = np.minimum(self._most_wrong, hidden + self._found.cumsum())


def most_exposure(errors: int, floor: float = 0.0) -> float:
    """The most exposure that wrong cells can plausibly have, given so few errors found.

    With a `floor`, nothing is proved before that exposure, and nearly all of RISK is spent there.
    """
    return _boundary(1 << max(errors, 63).bit_length(), floor)[errors]


@lru_cache(maxsize=64)
def _boundary(length: int, floor: float) -> list[float]:
    """At each count of errors, the chance of first falling behind is that count's share of RISK."""
    ahead = np.arange(_MOST_AHEAD)
    log_factorials = np.log(np.maximum(ahead, 1)).cumsum()
    chances, exposures, spent = (ahead == 0).astype(float), [0.0], 0.0
    for errors in range(length):
        risk = RISK * _share_of_risk(errors)
        if floor:
            risk = max(RISK * _AT_THE_FLOOR - spent, 0) + risk * (1 - _AT_THE_FLOOR)
        step = max(log(chances[0] / risk), floor - exposures[-1], 1e-9)
        spent += chances[0] * exp(-step)
        exposures.append(exposures[-1] + step)
        after = np.convolve(chances, np.exp(ahead * log(step) - step - log_factorials))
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
    return float(scipy.special.betaincinv(right, wrong + 1, RISK)) if right else 0.0


class Countdown(NamedTuple):
    """If the next `labels` labels are all right, `cells` more cells are certified."""

    labels: int
    cells: int
    """0 if the audit cannot end before its open labels do."""
    held_back: int = 0
    """Labels that do not count yet, because an item before them was skipped."""


@dataclass(frozen=True)
class Certificate:
    """What the samples prove about the precision `goal`.

    `unlabelled` counts, for each band, the audited cells that no person has decided.
    """

    samples: Sequence[Sample]
    unlabelled: Numbers
    goal: float
    floor: float = 0.0

    @cached_property
    def evidence(self) -> AuditEvidence:
        """Only the labels before the first missing label count."""
        evidence = AuditEvidence(len(self.unlabelled), self.floor)
        next(evidence.follow(self.samples), None)
        return evidence

    @cached_property
    def precisions(self) -> Numbers:
        return self.evidence.precisions(self.unlabelled)

    @property
    def bands(self) -> int:
        """The number of certified bands, counted from the highest scores."""
        return self._passing(self.precisions)

    @property
    def open_labels(self) -> int:
        return sum(label.right is None for label in self._labels)

    def countdown(self, certified: int) -> Countdown:
        """The fewest open labels that would certify more than the `certified` bands."""
        held_back = len(self._labels) - self.open_labels - int(self.evidence.labels.sum())
        for labels, (evidence, left) in enumerate(self.if_right()):
            bands = self._passing(evidence.precisions(left))
            if cells := int(left[certified:bands].sum()):
                return Countdown(labels, cells, held_back)
        return Countdown(self.open_labels, 0, held_back)

    def if_right(self) -> Iterator[tuple[AuditEvidence, Numbers]]:
        """The evidence and the unlabelled cells as they are, and after each open label."""
        evidence, left = AuditEvidence(len(self.unlabelled), self.floor), self.unlabelled.copy()
        for label in evidence.follow(self.samples):
            yield evidence, left
            left[label.band] = max(left[label.band] - label.cells, 0)
        yield evidence, left

    def with_labels(self, rights: Iterable[bool | None]) -> Certificate:
        """The certificate once the open labels, in order, have these answers."""
        answers, left, samples = iter(rights), self.unlabelled.copy(), list[Sample]()
        for sample in self.samples:
            labels = list(sample.labels)
            for at, label in enumerate(labels):
                if label.right is None and (right := next(answers, None)) is not None:
                    labels[at] = label._replace(right=right)
                    left[label.band] -= label.cells
            samples.append(sample._replace(labels=labels))
        return Certificate(samples, left.clip(min=0), self.goal, self.floor)

    def as_json(self) -> list[Any]:
        return [self.samples, self.unlabelled.tolist(), self.goal, self.floor]

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> Certificate:
        samples, unlabelled, goal, floor = stored
        restored: list[Sample] = [
            (Round if about[1:] else Sweep)._make([*about, list(map(Label._make, labels))])
            for *about, labels in samples
        ]
        return cls(restored, np.array(unlabelled), goal, floor)

    @property
    def _labels(self) -> list[Label]:
        return [label for sample in self.samples for label in sample.labels]

    def _passing(self, precisions: Numbers) -> int:
        passing = np.flatnonzero(precisions >= self.goal - 1e-12)
        return int(passing[-1]) + 1 if len(passing) else 0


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
