"""Between the judge and the table: draws a column's audits, and applies their certificates.

A certificate covers its cohort for good. It carries over to later texts that resemble the cohort,
until their labels refute it. Any other texts make up the next cohort.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from math import ceil, sqrt

from dq_pipeline.audit.certificate import audit_size
from dq_pipeline.audit.cohort import Cohort
from dq_pipeline.audit.draws import RUNNING, Audit, Subject, audit_labels, stored_audits
from dq_pipeline.audit.outcome import Outcome
from dq_pipeline.audit.population import (
    AUDITED,
    Population,
    among,
    draw_survey,
    forget_texts,
    in_bands,
    judged_texts,
    later_id,
    sample_of,
    store_texts,
    stored_texts,
)
from dq_pipeline.audit.resemblance import difference
from dq_pipeline.audit.rounds import USUAL_GOAL, Texts
from dq_pipeline.clean.settings import Fill
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.models.proposals import Proposal
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Sql, column, is_in, sql

WITHHELD = "Withheld until an audit certifies it"


class Auditor:
    """Runs one column's audits during a fills build. `_goal` is its `min_precision`, or 0."""

    def __init__(
        self, store: Store, fill: Fill, models: str, blanks: int, *, is_calibrated: bool
    ) -> None:
        """A judge that `is_calibrated` has all that it accepts tested at once."""
        self._store, self._fill, self._blanks = store, fill, blanks
        self._labels, self._goal = audit_labels(store), fill.min_precision or 0.0
        self._size = audit_size(max(self._goal, USUAL_GOAL), fill.audit_size)
        self._family, self._is_calibrated = fingerprint(models, fill.audit_size), is_calibrated
        self._first_key = fingerprint(models, fill.audit_size, self._size)
        audits = [
            audit._replace(family=self._family)
            for audit in stored_audits(store).values()
            if audit.family == self._family or audit.models == self._first_key
        ]
        begun = [audit for audit in audits if audit.is_begun(self._labels)]
        self._waiting = next((audit for audit in audits if audit not in begun), None)
        """The cohort that has no label yet, and so is drawn again by each build."""
        is_survey = len(begun) == 1 and not (begun[0].sweeps or begun[0].rounds)
        if is_survey and not self._goal and begun[0].needs_redrawing(self._labels, blanks):
            self._first_key, begun = begun[0].models, []
        self._cohorts = list(map(self._cohort, begun))
        self._withheld: dict[str, int] = {}

    @property
    def audits(self) -> list[Audit]:
        return [c.without_needless_draws()._replace(has_target=bool(self._goal)) for c in self._all]

    @property
    def basis(self) -> object:
        """All that decides what `screened` does with a text that was screened before."""
        if not self._goal:
            return None
        guarantors = [cohort.audit.audit_id for cohort in self._guarantors]
        doubted = self._waiting and self._waiting.doubt and self._waiting.audit_id
        thresholds = [cohort.threshold for cohort in self._cohorts if cohort.bands]
        return thresholds, guarantors, doubted if guarantors else None

    def screened(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Mark the accepted proposals that no certificate covers as uncertified.

        A text that is new gets the benefit of the doubt, until `draw` has seen all new texts.
        """
        if not self._goal:
            return list(proposals)
        cohorts = {cohort.audit.audit_id: cohort for cohort in self._all}
        accepted = [proposal.input_text for proposal in proposals if proposal.verdict == "accepted"]
        own: dict[tuple[Subject, str | None], Cohort] = {}
        if accepted and any(cohort.bands for cohort in self._cohorts):
            stored = stored_texts(self._store, cohorts).where(is_in(column("input_text"), accepted))
            texts = self._store.read(AUDITED, stored)
            own = {(text.subject, text.value): cohorts[text.audit_id] for text in texts}
        for_later = max((c.threshold for c in self._guarantors if c.threshold), default=None)

        def screen(proposal: Proposal) -> Proposal:
            cohort = own.get((proposal.subject, proposal.value))
            threshold = cohort.threshold if cohort else for_later
            is_covered = threshold is not None and (proposal.judge_score or 0) >= threshold
            if proposal.verdict != "accepted" or is_covered:
                return proposal
            reason = f"{WITHHELD}. {proposal.judge_reason}"
            return proposal._replace(verdict="uncertified", judge_reason=reason)

        return list(map(screen, proposals))

    def draw(self, proposals: Sql, files_of: Callable[[Sql], str]) -> None:
        """Give each text to a cohort, or let a certificate carry over to it, and draw what is due.

        `files_of` names the files that hold some texts.
        """
        store, doubt = self._store, None
        store.ensure(AUDITED)
        for cohort in self._cohorts:
            if not cohort.population.pool.texts.any():  # It was begun before texts were stored.
                store_texts(store, cohort.audit, self._uncovered(proposals))
        self._cohorts = [self._cohort(cohort.audit) for cohort in self._cohorts]
        if self._guarantors:
            doubt = self._take_in_new_texts(proposals)
        if self._needs_a_cohort:
            self._draw_cohort(proposals, doubt, files_of)
        if not self._goal:
            return
        self._withheld = self._count_withheld(proposals)
        self._cohorts = list(map(self._with_rounds, self._cohorts))
        if self._waiting:
            self._waiting = self._with_rounds(self._cohort(self._waiting)).audit
        if self._guarantors:
            self._draw_later_texts(proposals)

    def outcome(self, filled: int, withheld: int) -> Outcome:
        outcome = Outcome(self._blanks, filled, withheld, self._fill.min_precision, None)
        if not self._goal:
            return self._as_labels_prove(outcome)
        if certified := [cohort for cohort in self._cohorts if cohort.bands]:
            vouched = sum(c.certificate.unlabelled[: c.bands].sum() for c in certified)
            outcome = outcome._replace(
                threshold=min(cohort.threshold or 0 for cohort in certified),
                lower_bound=min(cohort.lower_bound for cohort in certified),
                vouched=min(int(vouched), filled),
            )
        waiting = [c for c in self._all if c.audit.audit_id in self._withheld and not c.bands]
        countdowns = [cohort.countdown for cohort in self._all if cohort.audit.asked]
        return outcome._replace(
            needed=sum(countdown.labels for countdown in countdowns) or None,
            releases=sum(countdown.cells for countdown in countdowns),
            held_back=sum(countdown.held_back for countdown in countdowns),
            drift=[cohort.audit.doubt for cohort in waiting if cohort.audit.doubt],
            withheld_texts=sum(self._withheld.values()),
        )

    def _as_labels_prove(self, outcome: Outcome) -> Outcome:
        """Labels given for a `min_precision` still speak for the bands that they tested."""
        proofs = []
        for cohort in (c for c in self._cohorts if c.audit.sweeps or c.audit.rounds):
            certificate = cohort.certificate
            tested = certificate.bands or int((certificate.evidence.exposures > 0).sum())
            if cells := int(certificate.unlabelled[:tested].sum()):
                proofs.append((float(certificate.precisions[tested - 1]), cells))
        if not proofs:
            return outcome
        vouched = min(sum(cells for _, cells in proofs), outcome.filled)
        return outcome._replace(lower_bound=min(proofs)[0], vouched=vouched)

    def _cohort(self, audit: Audit) -> Cohort:
        return Cohort(self._store, audit, self._labels, self._goal or USUAL_GOAL)

    @property
    def _all(self) -> list[Cohort]:
        return [*self._cohorts, *([self._cohort(self._waiting)] if self._waiting else [])]

    @property
    def _guarantors(self) -> list[Cohort]:
        """The certificates that carry over to later texts: those since the last one in doubt."""
        undoubted = takewhile(lambda cohort: not cohort.doubt, reversed(self._cohorts))
        return [cohort for cohort in undoubted if cohort.bands][::-1] if self._goal else []

    @property
    def _later_ids(self) -> list[str]:
        return [later_id(cohort.audit) for cohort in self._guarantors]

    def _uncovered(self, proposals: Sql, *others: str) -> Sql:
        ids = [*(cohort.audit.audit_id for cohort in self._cohorts), *self._later_ids, *others]
        if not ids:
            return judged_texts(proposals)
        return among(proposals, stored_texts(self._store, ids), are=False)

    def _take_in_new_texts(self, proposals: Sql) -> str | None:
        """Let the certificates carry over to the new texts, or return why they cannot."""
        store, last = self._store, self._guarantors[-1]
        doubted = [self._waiting.audit_id] if self._waiting and self._waiting.doubt else []
        new, score = self._uncovered(proposals, *doubted), column("score")
        if not (sample := sample_of(store, new, score)):
            return None
        audited = [
            judged
            for cohort in self._guarantors
            for judged in sample_of(
                store,
                stored_texts(store, [cohort.audit.audit_id]),
                sql("CASE WHEN band < $n THEN judge_score END", n=len(cohort.audit.rungs)),
            )
        ]
        if doubt := difference(audited, sample, self._goal):
            return doubt
        store_texts(store, last.audit, new, later_id(last.audit))
        # A few strange texts at a time show only in all later texts together.
        later = sample_of(store, among(proposals, stored_texts(store, self._later_ids)), score)
        if len(later) > len(sample) and (drift := difference(audited, later, self._goal)):
            self._replace(last, last.audit._replace(drift=drift))
        return None

    @property
    def _needs_a_cohort(self) -> bool:
        """Texts that come while an audit is under way wait for its certificate."""
        if not self._goal:
            return not self._cohorts
        under_way = any(c.certificate.open_labels for c in self._cohorts[-1:] if not c.bands)
        return bool(self._waiting or self._guarantors) or not under_way

    def _draw_cohort(
        self, proposals: Sql, doubt: str | None, files_of: Callable[[Sql], str]
    ) -> None:
        store, texts, before = self._store, self._uncovered(proposals), self._waiting
        key = self._first_key
        if self._cohorts:
            key = f"{self._cohorts[0].audit.models} {len(self._cohorts)}"
        fresh = Audit(
            key, self._blanks, family=self._family, survey_bands=0 if self._goal else None
        )
        sized_for = None if self._fill.audit_size else max(self._goal, USUAL_GOAL)
        audit = draw_survey(store.warehouse, texts, fresh, self._size, sized_for)
        self._waiting = None
        if not audit.draws:
            return
        doubt = doubt or next(filter(None, (c.doubt for c in self._cohorts[-1:])), None)
        if doubt:
            audit = audit._replace(doubt=f"{doubt} (in {files_of(texts)})")
        elif before and self._guarantors:
            audit = audit._replace(doubt=before.doubt)
        self._waiting = audit
        kept = [listed for listed in stored_audits(store).values() if listed.is_begun(self._labels)]
        ids = [name for listed in kept for name in (listed.audit_id, later_id(listed))]
        # Until the state names the new cohort, a cut-off run needs the texts of the old one.
        ids += [before.audit_id] if before and before.audit_id != audit.audit_id else []
        forget_texts(store, audit.draws[0].column_name, ids)
        store_texts(store, audit, texts)

    def _count_withheld(self, proposals: Sql) -> dict[str, int]:
        """By the id of each cohort that has any, its withheld texts."""
        counted = sql(
            """SELECT a.audit_id, COUNT(*) FROM $proposals AS p JOIN $audited AS a
            ON a.kind = p.kind AND a.input_text = p.input_text AND a.within_value = p.within_value
            WHERE p.verdict = 'uncertified' GROUP BY 1""",
            proposals=proposals,
            audited=stored_texts(self._store, [cohort.audit.audit_id for cohort in self._all]),
        )
        return dict(self._store.warehouse.rows(counted))

    def _with_rounds(self, cohort: Cohort) -> Cohort:
        if cohort.audit.audit_id not in self._withheld:
            return cohort.asking(0)
        return cohort.with_rounds(self._size, all_bands=self._is_calibrated)

    def _draw_later_texts(self, proposals: Sql) -> None:
        """The running audit grows as the square root of the later texts that are published."""
        store, cohort = self._store, self._guarantors[-1]
        audit, running = cohort.audit, cohort.audit.of_round(RUNNING)
        later = among(proposals, stored_texts(store, self._later_ids))
        drawn = is_in(column("input_text"), [draw.input_text for draw in running])
        undrawn = sql(
            "SELECT * FROM $later AS t WHERE verdict = 'accepted' AND NOT $drawn",
            later=later,
            drawn=drawn,
        )
        population = Population(store, in_bands(audit, undrawn, audit.audit_id))
        texts = Texts.of(population.pool, [], len(audit.rungs))
        if (due := ceil(sqrt(len(texts.cells) + len(running))) - len(running)) > 0:
            places = texts.shuffled(f"{audit.audit_id} later {len(running)}").places[:due].tolist()
            found = enumerate(population.at(places), start=len(audit.draws) + 1)
            draws = [text.drawn(number, RUNNING, 0.0) for number, text in found]
            self._replace(cohort, audit._replace(draws=[*audit.draws, *draws]))

    def _replace(self, cohort: Cohort, audit: Audit) -> None:
        self._cohorts = [replace(c, audit=audit) if c is cohort else c for c in self._cohorts]
