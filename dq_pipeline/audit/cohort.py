"""One cohort's audit: what its labels prove, and the draws that it needs next."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

from dq_pipeline.audit.certificate import (
    Certificate,
    Countdown,
    Numbers,
    Round,
    Sample,
    Sweep,
    sweep_of_survey,
)
from dq_pipeline.audit.draws import RUNNING, SURVEY, Audit, Draw, Labels, band_of
from dq_pipeline.audit.population import Population
from dq_pipeline.audit.resemblance import refutation
from dq_pipeline.audit.rounds import Texts, draw_rounds, without_reserve
from dq_pipeline.clean.decisions import current_decisions
from dq_pipeline.config.libraries import np
from dq_pipeline.state.store import Store


@dataclass(frozen=True)
class Cohort:
    store: Store
    audit: Audit
    labels: Labels
    goal: float

    @cached_property
    def population(self) -> Population:
        return Population.frozen(self.store, self.audit)

    @cached_property
    def certificate(self) -> Certificate:
        return Certificate(self._samples(), self._unlabelled(), self.goal, self.audit.floor)

    @cached_property
    def bands(self) -> int:
        """How many bands are certified."""
        if not (self.audit.rungs and self.audit.is_begun(self.labels)):
            return 0
        return max(self.certificate.bands, self._inherited_bands)

    @property
    def threshold(self) -> float | None:
        return self.audit.rungs[self.bands - 1].threshold if self.bands else None

    @property
    def lower_bound(self) -> float:
        """The precision that is proved for the certified bands."""
        if (inherited := self.audit.inherited) and self.bands > self.certificate.bands:
            return inherited.target
        return float(self.certificate.precisions[self.bands - 1])

    @property
    def doubt(self) -> str | None:
        """Why the certificate does not carry over to later texts."""
        given = [draw.is_right(self.labels) for draw in self.audit.of_round(RUNNING)]
        return refutation(given, self.goal) or self.audit.drift

    @property
    def countdown(self) -> Countdown:
        return self.certificate.countdown(self.bands) if self.audit.rungs else Countdown(0, 0)

    def with_rounds(self, size: int, *, all_bands: bool) -> "Cohort":
        """Draw what the withheld cells need."""
        audit, before = self.audit, self.certificate
        if not before.unlabelled[self.bands :].any():
            return self.asking(0)
        kept = without_reserve(before)
        audit = self._with(kept)
        drawn = self.population.places_of(audit.tested())
        drawn += [
            text.place for text in self.population.ever_decided if text.subject in self.labels
        ]
        texts = Texts.of(self.population.pool, drawn, len(audit.rungs))
        certificate, places = draw_rounds(
            kept, self.bands, texts, size, audit.audit_id, all_bands=all_bands
        )
        found, numbers = iter(self.population.at(places)), count(len(audit.draws) + 1)
        new = list(enumerate(certificate.samples))[len(kept.samples) :]
        draws = [
            next(found).drawn(next(numbers), at, label.clock)
            for at, sample in new
            for label in sample.labels
        ]
        audit = audit._replace(draws=[*audit.draws, *draws], floor=certificate.floor)
        cohort = replace(self, audit=audit._replace(rounds=_rounds_of(certificate)))
        labels, cells, _ = cohort.countdown
        # Once some cells are certified, the others need no census: they wait in the queue.
        return cohort.asking(labels if cells or not self.bands else 0)

    def without_needless_draws(self) -> Audit:
        """Later texts that are in doubt get an audit of their own."""
        if not self.doubt:
            return self.audit
        draws = self.audit.draws
        kept = (d for d in draws if d.round_number != RUNNING or d.subject in self.labels)
        numbered = [draw._replace(draw_number=at) for at, draw in enumerate(kept, start=1)]
        return self.audit._replace(draws=numbered)

    def asking(self, labels: int) -> "Cohort":
        return replace(self, audit=self.audit._replace(asked=labels))

    def _with(self, certificate: Certificate) -> Audit:
        """The audit with only the draws of these samples. The survey's bands are then fixed."""
        audit, left = self.audit, [len(sample.labels) for sample in certificate.samples]
        draws: list[Draw] = []
        for draw in audit.draws:
            if number := draw.round_number:
                if number >= len(left) or not left[number]:
                    continue
                left[number] -= 1
            draws.append(draw._replace(draw_number=len(draws) + 1))
        survey = certificate.samples[0]
        assert isinstance(survey, Sweep)
        return audit._replace(draws=draws, survey_bands=len(survey.levels))

    @property
    def _inherited_bands(self) -> int:
        audit, inherited = self.audit, self.audit.inherited
        if not inherited or inherited.target < self.goal:
            return 0
        stands = inherited.right <= audit.right_in_survey(self.labels)
        return band_of(audit.rungs, inherited.threshold) + 1 if stands else 0

    def _samples(self) -> list[Sample]:
        audit, labels = self.audit, self.labels
        survey = [(draw.subject, audit.label(draw, labels)) for draw in audit.of_round(SURVEY)]
        first = sweep_of_survey(
            survey, self._band_cells(), audit.judged_cells, self.goal, audit.survey_bands
        )
        later: list[Sample] = [Sweep(levels, ()) for levels in audit.sweeps]
        later += (Round(*about) for about in audit.rounds)
        return [
            first,
            *(
                sample._replace(labels=[audit.label(draw, labels) for draw in audit.of_round(at)])
                for at, sample in enumerate(later, start=1)
            ),
        ]

    def _band_cells(self) -> Numbers:
        """The cells that each band had when the audit was drawn."""
        shares = [rung.share for rung in self.audit.rungs]
        return np.diff(np.round(np.multiply(shares, self.audit.judged_cells)), prepend=0)

    def _unlabelled(self) -> Numbers:
        """For each band, the audited cells that nobody has decided, in the audit or the queue."""
        audit, cells = self.audit, np.append(self._band_cells(), 0)
        decided = {decision.subject for decision in current_decisions(self.store)}
        settled = {
            text.subject: (text.band, text.row_count) for text in self.population.ever_decided
        }
        for draw in audit.draws:
            if draw.round_number != RUNNING:
                settled[draw.subject] = audit.band(draw), draw.row_count
        for band, row_count in (settled[subject] for subject in decided & settled.keys()):
            cells[band] -= row_count
        return cells[:-1].clip(min=0).astype(float)


def _rounds_of(certificate: Certificate) -> list[list[int]]:
    return [list(sample[:3]) for sample in certificate.samples if isinstance(sample, Round)]
