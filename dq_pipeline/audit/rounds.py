"""Drawing an audit's rounds: all the labels that it asks for, and a reserve in case of errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from dq_pipeline.audit.certificate import (
    FIRST_SHARE,
    AuditEvidence,
    Certificate,
    Label,
    Numbers,
    Round,
    Sample,
    most_exposure,
)
from dq_pipeline.audit.forecast import Forecast, Pool
from dq_pipeline.config.libraries import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

USUAL_GOAL, SITTING = 0.95, 120
"""Up to that goal, so many labels with no error always end an audit."""
_TEXTS_PER_LABEL = 4
"""With fewer texts than this for each label, an error makes the audit chase a shrinking rest."""
_RESERVE, _MOST_DRAWS = 3, 20_000
_LEVEL = 1.1
"""Bands whose exposures differ by less than this factor are drawn from together."""


class Texts(NamedTuple):
    """The texts that no sample has drawn."""

    places: NDArray[np.int64]
    bands: NDArray[np.int64]
    cells: Numbers

    @classmethod
    def of(cls, pool: Pool, drawn: Sequence[int], bands: int) -> Texts:
        """Those from the band `bands` on were rejected by the judge."""
        own_bands, cells = pool.by_text()
        texts = cls(np.arange(len(cells)), own_bands, cells)
        return texts.where((own_bands < bands) & ~np.isin(texts.places, drawn))

    def where(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> Texts:
        return Texts(self.places[chosen], self.bands[chosen], self.cells[chosen])

    def shuffled(self, seed: str) -> Texts:
        """In an order in which each next text has a chance in proportion to its cells."""
        random = np.random.default_rng(Random(seed).getrandbits(128))
        return self.where((random.exponential(size=len(self.cells)) / self.cells).argsort())

    @property
    def pool(self) -> Pool:
        kinds, texts = np.unique([self.bands, self.cells], axis=1, return_counts=True)
        return Pool(kinds[0].astype(np.int64), kinds[1], texts)


class Drawn(NamedTuple):
    certificate: Certificate
    """With the new rounds at its end."""
    places: list[int]
    """Those of the new rounds' texts, in order."""


def without_reserve(certificate: Certificate) -> Certificate:
    """Drop the open draws of rounds that have passed, or that errors may have made a poor choice.

    Someone may have stopped because the next item looked hard, so that one stays.
    """
    samples, bands = certificate.samples, certificate.bands
    given = [label.right for sample in samples for label in sample.labels]
    if None not in given or not isinstance(last := samples[-1], Round):
        return certificate
    kept = given.index(None)
    if bands <= last.last:
        if False not in given or set(given[kept:]) != {None}:
            return certificate
        kept += 1
    shorter = list[Sample]()
    for sample in samples:
        if isinstance(sample, Round) and len(sample.labels) > kept:
            sample = sample._replace(labels=sample.labels[: max(kept, 0)], is_census=False)
        if kept > 0 or not isinstance(sample, Round):
            shorter.append(sample)
        kept -= len(sample.labels)
    return replace(certificate, samples=shorter)


def draw_rounds(
    certificate: Certificate, certified: int, texts: Texts, size: int, seed: str, *, all_bands: bool
) -> Drawn:
    """Draw what is needed to certify more than the `certified` bands, if that is worth trying.

    With `all_bands`, the first round tests every accepted cell.
    """
    drawn, is_first = Drawn(certificate, []), not any(s.labels for s in certificate.samples)
    if is_first:
        last = _first_band(certificate, texts, all_bands)
    elif certificate.open_labels > 1 and isinstance(under_way := certificate.samples[-1], Round):
        last = under_way.last
    elif not len(texts.cells):
        return drawn
    else:
        forecast = Forecast(_after_all(certificate), texts.pool, certificate.goal)
        if (chosen := forecast.last_band(certified, size)) is None:
            return drawn
        last = chosen
    while len(texts.cells) and drawn.certificate.open_labels < _MOST_DRAWS:
        labels, cells, _ = drawn.certificate.countdown(certified)
        wanted = _RESERVE * (labels if cells else max(labels, SITTING))
        if not (texts.bands <= last).any():
            if cells or certified:
                break
            last = len(certificate.unlabelled) - 1  # These bands are too few to prove anything.
        if (more := wanted - drawn.certificate.open_labels) <= 0:
            break
        drawn = _one_round(drawn, texts, last, min(more, _MOST_DRAWS), seed)
        texts = texts.where(~np.isin(texts.places, drawn.places))
    if is_first:
        floor = _floor(drawn.certificate, len(drawn.places) + int((texts.bands <= last).sum()))
        return drawn._replace(certificate=replace(drawn.certificate, floor=floor))
    return drawn


def _after_all(certificate: Certificate) -> AuditEvidence:
    *_, (evidence, _) = certificate.if_right()
    return evidence


def _first_band(certificate: Certificate, texts: Texts, all_bands: bool) -> int:
    bands, usual = len(certificate.unlabelled), most_exposure(0) / (1 - certificate.goal)
    cells = np.bincount(texts.bands, texts.cells, bands).cumsum()
    too_few = np.bincount(texts.bands, minlength=bands).cumsum() < 2 * usual
    too_few |= cells < FIRST_SHARE * cells[-1]
    return bands - 1 if all_bands else min(int(too_few.sum()), bands - 1)


def _one_round(drawn: Drawn, texts: Texts, last: int, most: int, seed: str) -> Drawn:
    """The least exposed bands are drawn from until they have caught up with those above them."""
    certificate = drawn.certificate
    exposures = _after_all(certificate).exposures[: last + 1]
    first = int(np.flatnonzero(exposures <= exposures.min() * _LEVEL)[0])
    chosen = texts.where((texts.bands >= first) & (texts.bands <= last))
    chosen = chosen.shuffled(f"{seed} {len(certificate.samples)}")
    steps = 1 / chosen.cells[::-1].cumsum()[::-1]
    if first:
        most = min(most, int((steps.cumsum() < exposures[first - 1] - exposures.min()).sum()) + 1)
    entries = zip(chosen.bands[:most].tolist(), steps.tolist(), chosen.cells.tolist(), strict=False)
    labels = [Label(band, step, int(cells), None) for band, step, cells in entries]
    new = Round(first, last, len(labels) == len(steps), labels)
    return Drawn(
        replace(certificate, samples=[*certificate.samples, new]),
        [*drawn.places, *chosen.places[:most].tolist()],
    )


def _floor(certificate: Certificate, texts: int) -> float:
    """Where texts are few, one test with nearly all of the risk beats a test after each label.

    It comes after one sitting or, for a higher goal, half of the texts.
    """
    labels, cells, _ = certificate.countdown(0)
    is_usual = certificate.goal <= USUAL_GOAL
    if cells and (labels <= SITTING or (not is_usual and labels * _TEXTS_PER_LABEL <= texts)):
        return 0.0
    planned, best = min(SITTING, texts // 2) if is_usual else -(-texts // 2), 0.0
    least = most_exposure(0, floor=1e-9)
    for given, (evidence, left) in enumerate(certificate.if_right()):
        if not (tested := left[evidence.exposures > 0].sum()):
            continue
        # The least exposure that the wrong cells have if the goal is missed.
        missed = int(tested * (1 - certificate.goal) + 1e-9) + 1
        best = max(best, missed * evidence.exposures[evidence.exposures > 0].min())
        if given >= planned and best > least:
            return float(best - 1e-6)
    return 0.0
