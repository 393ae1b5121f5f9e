"""Between the judge and the table: draws a column's audit, and applies its certificate."""

from collections.abc import Container, Iterator, Sequence
from itertools import count
from math import ceil, sqrt

import numpy as np
from numpy.typing import NDArray

from dq_pipeline.audit.certificate import (
    AuditEvidence,
    Certificate,
    Numbers,
    Prospect,
    Sweep,
    audit_size,
    lower_bound,
    sweep_of_survey,
)
from dq_pipeline.audit.draws import (
    RUNNING,
    SURVEY,
    Audit,
    Draw,
    Labels,
    Outcome,
    Subject,
    audit_labels,
    band_of,
    ring_clocks,
    stored_audits,
)
from dq_pipeline.audit.population import Population, draw_survey
from dq_pipeline.audit.rounds import Forecast, Pool
from dq_pipeline.clean.decisions import current_decisions
from dq_pipeline.clean.settings import Fill
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.models.proposals import Proposal
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Sql

_KOLMOGOROV_SMIRNOV = 1.95
"""The test's critical value, which chance exceeds once in a thousand."""
_LEAST_SHIFT = 0.1


def running_draws(audit: Audit, later: Population, certified_bands: int) -> list[Draw]:
    """The running audit grows as the square root of the later texts that are published."""
    bands, cells = later.pool.by_text()
    published, drawn = int((bands < certified_bands).sum()), len(audit.of_round(RUNNING))
    due = ceil(sqrt(published + drawn)) - drawn
    if due <= 0:
        return []
    one_band, seed = np.zeros(published, np.int64), f"{audit.audit_id} later {drawn}"
    rang = ring_clocks(one_band, cells[:published], np.zeros(1), [np.inf], seed)[:due]
    texts = later.at([place for place, _ in rang])
    return [text.drawn(len(audit.draws) + at, RUNNING, 0.0) for at, text in enumerate(texts, 1)]


def drift_warnings(
    audit: Audit, audited: Pool, later: Pool, labels: Labels, goal: float
) -> list[str]:
    running = audit.of_round(RUNNING)
    bands = np.concatenate([later.by_text()[0], np.array(list(map(audit.band, running)), np.int64)])
    before, now = (
        np.bincount(of_texts, minlength=len(audit.rungs) + 1)
        for of_texts in (audited.by_text()[0], bands)
    )
    return [*_shifted_scores(before.cumsum(), now.cumsum()), *_errors(running, labels, goal)]


def _shifted_scores(before: NDArray[np.int64], now: NDArray[np.int64]) -> Iterator[str]:
    """Both arguments are cumulative counts of texts by band."""
    if not now[-1]:
        return
    audited, later = before / before[-1], now / now[-1]
    band = np.abs(audited - later).argmax()
    by_chance = _KOLMOGOROV_SMIRNOV * sqrt(1 / before[-1] + 1 / now[-1])
    if abs(audited[band] - later[band]) > max(by_chance, _LEAST_SHIFT):
        yield (
            f"the scores of {now[-1]:,} later texts do not resemble the audited ones: "
            f"{later[band]:.0%} reach a score that {audited[band]:.0%} did"
        )


def _errors(running: Sequence[Draw], labels: Labels, goal: float) -> Iterator[str]:
    given = [draw.is_right(labels) for draw in running]
    right, wrong = given.count(True), given.count(False)
    if 1 - lower_bound(wrong, right) < goal:
        yield f"{wrong:,} of {right + wrong:,} labelled later fills are wrong"


_USUAL_GOAL = 0.95


class Auditor:
    """Runs one column's audit during a fills build. `_goal` is its `min_precision`, or 0."""

    def __init__(self, store: Store, fill: Fill, models: str, blanks: int) -> None:
        self._store, self._fill, self._blanks = store, fill, blanks
        self._labels, self._goal = audit_labels(store), fill.min_precision or 0.0
        # Every goal up to 95% gets the same size, so labels from before it was set still count.
        self._size = audit_size(max(self._goal, _USUAL_GOAL), fill.audit_size)
        models = fingerprint(models, fill.audit_size, self._size)
        audit = stored_audits(store).get(models)
        if not audit or audit.needs_redrawing(self._labels, blanks):
            audit = Audit(models, blanks)
        self.audit = audit
        self._population = Population.frozen(store, audit) if audit.draws else None
        self._drift: list[str] = []
        self._bands, self._lower_bound = self._certified_bands()
        self.threshold = audit.rungs[self._bands - 1].threshold if self._bands else None

    def screened(self, proposal: Proposal) -> Proposal:
        """Mark an accepted proposal as uncertified if the certificate does not cover it."""
        if proposal.verdict != "accepted" or not self._goal:
            return proposal
        if self.threshold is not None and (proposal.judge_score or 0) >= self.threshold:
            return proposal
        return proposal._replace(verdict="uncertified")

    def draw(self, proposals: Sql, withheld: int) -> None:
        """Draw whatever is due: a new audit, the next round, or more of the running audit."""
        is_spent = withheld and not self._bands and not self._unlabelled().any()
        if is_new := not self.audit.draws or bool(is_spent):
            sized_for = None if self._fill.audit_size else max(self._goal, _USUAL_GOAL)
            fresh = Audit(self.audit.models, self._blanks)
            self.audit = draw_survey(self._store.warehouse, proposals, fresh, self._size, sized_for)
        self.audit = self.audit._replace(has_target=bool(self._goal))
        if not (self._goal and self.audit.rungs):
            return
        if is_new or not self._frozen.pool.texts.any():
            kept = (audit.audit_id for audit in stored_audits(self._store).values())
            Population.freeze(self._store, self.audit, proposals, kept)
            self._population = Population.frozen(self._store, self.audit)
        if is_new:
            self.audit = self.audit._replace(survey_bands=0)
        while withheld and self._needs_a_round() and (levels := self._next_levels()):
            self._draw_round(levels)
        if self._bands:
            self._watch_later_rows(proposals)

    def outcome(self, filled: int, withheld: int) -> Outcome:
        outcome = Outcome(self._blanks, filled, withheld, self._fill.min_precision, self.threshold)
        outcome = outcome._replace(lower_bound=self._lower_bound, drift=self._drift)
        if not (withheld and (certificate := self._certificate()).open_labels):
            return outcome
        needed, releases = certificate.prospect(self._bands) or self._estimate(certificate)
        ahead = sum(draw.subject not in self._labels for draw in self.audit.of_round(RUNNING))
        among = ahead + min(needed, certificate.open_labels)
        return outcome._replace(needed=needed, among=among, releases=releases)

    @property
    def _frozen(self) -> Population:
        assert self._population
        return self._population

    def _certified_bands(self) -> tuple[int, float | None]:
        """Return the number of certified bands, and the precision that is proved for them."""
        if not (self._goal and self.audit.rungs):
            return 0, None
        certificate, inherited = self._certificate(), self.audit.inherited
        bands = certificate.bands
        if (
            inherited
            and inherited.target >= self._goal
            and inherited.right <= self.audit.right_in_survey(self._labels)
            and (old_bands := band_of(self.audit.rungs, inherited.threshold) + 1) > bands
        ):
            return old_bands, inherited.target
        return bands, float(certificate.precisions[bands - 1]) if bands else None

    def _certificate(self) -> Certificate:
        return Certificate(self._sweeps(), self._unlabelled(), self._goal)

    def _sweeps(self) -> list[Sweep]:
        audit, labels = self.audit, self._labels
        survey = [(draw.subject, audit.label(draw, labels)) for draw in audit.of_round(SURVEY)]
        first = sweep_of_survey(
            survey, self._band_cells(), audit.judged_cells, self._goal, audit.survey_bands
        )
        rounds = (
            Sweep(levels, [audit.label(draw, labels) for draw in audit.of_round(number)])
            for number, levels in enumerate(audit.rounds, start=1)
        )
        return [first, *rounds]

    def _band_cells(self) -> Numbers:
        """The cells that each band had when the audit was drawn."""
        shares = [rung.share for rung in self.audit.rungs]
        return np.diff(np.round(np.multiply(shares, self.audit.judged_cells)), prepend=0)

    def _unlabelled(self) -> Numbers:
        """For each band, the audited cells that nobody has decided, in the audit or the queue."""
        audit = self.audit
        if not (self._goal and audit.rungs):
            return np.zeros(0)
        decided = {decision.subject for decision in current_decisions(self._store)}
        drawn = {draw.subject: draw for draw in audit.draws if draw.round_number != RUNNING}
        cells = np.append(self._band_cells(), 0)
        for subject in decided & drawn.keys():
            cells[audit.band(drawn[subject])] -= drawn[subject].row_count
        # An audit begun without a goal froze its texts later, so the pool may hold extra texts.
        if self._frozen.pool.texts.any():
            pool = self._pool_without(decided)
            cells = np.minimum(cells, np.bincount(pool.bands, pool.cells * pool.texts, len(cells)))
        return cells[:-1].clip(min=0).astype(float)

    def _pool_without(self, settled: Container[Subject]) -> Pool:
        places = [text.place for text in self._frozen.ever_decided if text.subject in settled]
        return self._frozen.pool.without(places, len(self.audit.rungs))

    def _needs_a_round(self) -> bool:
        certificate = self._certificate()
        return not certificate.open_labels and any(certificate.unlabelled[self._bands :])

    def _next_levels(self) -> list[float]:
        evidence = AuditEvidence.of_all(len(self.audit.rungs), self._sweeps())
        forecast = Forecast(evidence, self._pool_without(self._labels), self._goal)
        return forecast.next_round(self._bands, self._size)

    def _draw_round(self, levels: list[float]) -> None:
        audit, sweeps, number = self.audit, self._sweeps(), len(self.audit.rounds) + 1
        evidence = AuditEvidence.of_all(len(audit.rungs), sweeps)
        bands, cells = self._frozen.pool.by_text()
        exposures = np.append(evidence.exposures, 0)
        rang = ring_clocks(bands, cells, exposures, levels, f"{audit.audit_id} {number}")
        texts, numbers = self._frozen.at([place for place, _ in rang]), count(len(audit.draws) + 1)
        draws = [
            text.drawn(next(numbers), number, clock)
            for text, (_, clock) in zip(texts, rang, strict=True)
            if text.subject not in self._labels
        ]
        self.audit = audit._replace(
            draws=[*audit.draws, *draws],
            survey_bands=len(sweeps[0].levels),
            rounds=[*audit.rounds, levels],
        )

    def _estimate(self, certificate: Certificate) -> Prospect:
        """Forecast the labels needed when the open ones are too few, even if all are right."""
        then = certificate.after_clean(certificate.open_labels)
        evidence = AuditEvidence.of_all(len(then.unlabelled), then.sweeps)
        pool = self._pool_without(self._labels)
        if not pool.texts.any() or self._bands == len(then.unlabelled):
            return Prospect(certificate.open_labels, 0)
        more, cells = Forecast(evidence, pool, self._goal).fewest_labels(self._bands)
        return Prospect(certificate.open_labels + max(more, 1), cells)

    def _watch_later_rows(self, proposals: Sql) -> None:
        audit = self.audit
        later = self._frozen.later(audit, proposals)
        self._drift = drift_warnings(audit, self._frozen.pool, later.pool, self._labels, self._goal)
        draws = running_draws(audit, later, self._bands)
        self.audit = audit._replace(draws=[*audit.draws, *draws])
