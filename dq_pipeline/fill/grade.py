"""How good the judge is: by the audit's labels, or by hiding cells whose value is known."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from dq_pipeline.audit.certificate import lower_bound
from dq_pipeline.audit.draws import (
    SURVEY,
    Audit,
    Draw,
    Labels,
    Rung,
    audit_labels,
    audit_name,
    current_audits,
)
from dq_pipeline.audit.outcome import Outcome, rounded_down
from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.open_cells import RepairTarget, reference_of
from dq_pipeline.clean.record import clean_table
from dq_pipeline.config.errors import DqError
from dq_pipeline.fill.cascade import FillCascade, Input
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.fill.stage import Filling
from dq_pipeline.models.cache import ANSWERS, VERDICTS
from dq_pipeline.models.proposals import candidate, outcome_of
from dq_pipeline.state.store import Store

_VERDICTS = ("accepted", "withheld", "rejected")


def outcomes(store: Store) -> dict[str, Outcome]:
    built = FillsBuild.last(store)
    return built.columns if built else {}


class PrecisionCertified(Check):
    """The audit supports `min_precision`. Until it does, no model value is published.

    A problem is a warning, which says how many clean labels would release how many cells, or why
    later cells are withheld.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        by_column = outcomes(scope.context.store)
        asked = {name: outcome for name, outcome in by_column.items() if outcome.min_precision}
        if not asked:
            return Result("skipped", "no model has been asked")
        waiting = [outcome for outcome in asked.values() if outcome.is_waiting]
        message = "\n".join(f"{name}: {outcome.describe()}" for name, outcome in asked.items())
        return Result("warn" if waiting else "pass", message, sum(o.withheld for o in waiting))


class CurvePoint(NamedTuple):
    threshold: float
    coverage: float
    precision: float


class Grade(NamedTuple):
    """One audit's results. Its counts are of draws.

    A `withheld` draw was accepted by the judge, but is below the certified threshold.
    """

    column: str
    outcome: Outcome
    labels: int
    open_items: int
    confusion: dict[str, int]
    precision: float | None
    lower_bound: float | None
    agreement: float | None
    curve: list[CurvePoint]
    source: str | None = None
    """`dependency` or `lookup`, for changes that no model made."""

    @property
    def name(self) -> str:
        return audit_name(self.column, self.source)

    @property
    def share_filled(self) -> float | None:
        return _share(self.outcome.filled, self.outcome.blanks)

    def matrix(self) -> list[tuple[str, int, int]]:
        rows = (
            (
                verdict,
                self.confusion.get(f"{verdict}_right", 0),
                self.confusion.get(f"{verdict}_wrong", 0),
            )
            for verdict in _VERDICTS
        )
        return [(verdict, right, wrong) for verdict, right, wrong in rows if right or wrong]

    def summary(self) -> str:
        if self.outcome.min_precision:
            return self.outcome.describe()
        if self.source:
            changed = f"{self.outcome.filled:,} changed cells have no label"
            return f"precision is {self.describe_precision()}; {changed}"
        if self.lower_bound is not None:
            return f"fills are not certified; precision is {self.describe_precision()}"
        if not self.outcome.filled:
            return "no model has filled a cell"
        advice = "; label the audit in `dq review`" if self.open_items else ""
        return f"fills are ungraded{advice}"

    def describe_precision(self) -> str:
        if self.precision is None:
            return "unknown"
        if self.lower_bound is None:
            return f"{self.precision:.1%} of the labelled draws, which is not yet proof"
        bound = rounded_down(self.lower_bound)
        return f"{self.precision:.1%}, and at least {bound} with 95% confidence"

    def in_plain_words(self) -> list[str]:
        """What is published, how sure we are and about which cells, and what to do next."""
        outcome = self.outcome
        published = f"{outcome.filled:,} of {outcome.blanks:,} open cells have a model's value"
        if self.source:
            published = f"{outcome.filled:,} cells were changed"
        if outcome.withheld:
            why = f", as {', and '.join(outcome.drift)}" if outcome.drift else ""
            published += f", and {outcome.withheld:,} more are withheld{why}"
        return [f"{self.name}: {published}.", self.how_sure(), f"Next: {self._next_step()}."]

    def how_sure(self) -> str:
        filled, vouched = self.outcome.filled, self.outcome.vouched
        if not filled:
            return "Nothing is published, so nothing is promised."
        if self.lower_bound is None or not vouched:
            return "Nobody has checked enough of them to say how many are right."
        sure = f"With 95% confidence, at least {rounded_down(self.lower_bound)}"
        if vouched >= filled:
            return f"{sure} of the published ones are right."
        others = (
            f"the other {filled - vouched:,} were not in the audit, so nothing is proved of them"
        )
        return f"{sure} of the {vouched:,} audited ones are right; {others}."

    def _next_step(self) -> str:
        if self.outcome.withheld:
            return self.outcome.next_step()
        if self.open_items:
            return f"label the {self.open_items:,} open items of the audit in `dq review`"
        return "nothing"

    def as_json(self) -> dict[str, Any]:
        outcome = self.outcome
        return {name: value for name, value in self._asdict().items() if name != "outcome"} | {
            "curve": [point._asdict() for point in self.curve],
            "blanks": outcome.blanks,
            "filled": outcome.filled,
            "share_filled": self.share_filled,
            "min_precision": outcome.min_precision,
            "certified_threshold": outcome.threshold,
            "labels_needed": outcome.needed if outcome.is_waiting else None,
            "vouched": outcome.vouched,
            "withheld": outcome.withheld,
            "drift": list(outcome.drift),
        }


def grades(store: Store) -> list[Grade]:
    if not (built := FillsBuild.last(store)):
        raise DqError(f"{store.pipeline} has no fills to grade. Run `dq run {store.pipeline}`.")
    audits, labels = current_audits(store), audit_labels(store)
    results = [
        _grade(name, outcome, audits.get(name, []), labels)
        for name, outcome in built.columns.items()
    ]
    for name, source, cells in built.changed:
        own = audits.get(audit_name(name, source), [])
        graded = _grade(name, Outcome(0, cells, 0, None, None), own, labels)
        results.append(graded._replace(source=source, agreement=None))
    return results


def _counted(audit: Audit, labels: Labels) -> list[Draw]:
    """The labelled draws. What follows a skipped item is no longer a random sample."""
    survey, tested = (
        list(takewhile(lambda draw: draw.subject in labels, draws))
        for draws in (audit.of_round(SURVEY), audit.tested())
    )
    if not (audit.has_target or audit.sweeps or audit.rounds):
        return survey
    uses_survey = audit.survey_bands != 0 or not audit.has_target
    return list(dict.fromkeys([*(survey if uses_survey else ()), *tested]))


def _grade(column: str, outcome: Outcome, audits: Sequence[Audit], labels: Labels) -> Grade:
    counted = [draw for audit in audits for draw in _counted(audit, labels)]
    threshold = outcome.threshold or 0
    counts = Counter((_verdict(draw, threshold), draw.is_right(labels)) for draw in counted)
    right, wrong = counts["accepted", True], counts["accepted", False]
    if right + wrong and not any(a.has_target or a.sweeps or a.rounds for a in audits):
        surveyed = audits[0].judged_cells * (audits[0].rungs[-1].share if audits[0].rungs else 1)
        vouched = min(round(surveyed), outcome.filled)
        outcome = outcome._replace(lower_bound=lower_bound(right, wrong), vouched=vouched)
    agreed = right + counts["withheld", True] + counts["rejected", False]
    return Grade(
        column,
        outcome,
        labels=len({draw.subject for draw in counted}),
        open_items=sum(len(audit.wanted(labels)) for audit in audits),
        confusion={
            f"{verdict}_{name}": counts[verdict, is_right]
            for verdict in _VERDICTS
            for name, is_right in (("right", True), ("wrong", False))
            if verdict != "withheld" or outcome.min_precision
        },
        precision=_share(right, right + wrong),
        lower_bound=outcome.lower_bound,
        agreement=_share(agreed, len(counted)),
        curve=[point for a in audits[:1] for point in _curve(a.rungs, _counted(a, labels), labels)],
    )


def _verdict(draw: Draw, threshold: float) -> str:
    if not draw.accepted:
        return "rejected"
    return "accepted" if draw.clears(threshold) else "withheld"


def _curve(rungs: Sequence[Rung], counted: Sequence[Draw], labels: Labels) -> Iterator[CurvePoint]:
    """Yield a point for each threshold, down to the lowest score that has a label."""
    lowest = min((draw.judge_score for draw in counted), default=0)
    for threshold, share in rungs:
        if above := [bool(draw.is_right(labels)) for draw in counted if draw.clears(threshold)]:
            yield CurvePoint(threshold, share, sum(above) / len(above))
        if threshold <= lowest:
            return


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


CAVEAT = "Real blanks may be harder than hidden cells. This certifies nothing."
_MOST_HIDDEN = 0.2


class Masked(NamedTuple):
    """What the fill cascade made of one column's hidden cells."""

    column: str
    hidden: int
    proposed: int = 0
    proposed_right: int = 0
    accepted: int = 0
    accepted_right: int = 0
    pending: int = 0

    def as_json(self) -> dict[str, Any]:
        precision = self.accepted_right / self.accepted if self.accepted else None
        coverage = self.accepted / self.hidden if self.hidden else None
        return {**self._asdict(), "precision": precision, "coverage": coverage, "note": CAVEAT}


def masked_grades(filling: Filling, cells: int) -> list[Masked]:
    filling.store.ensure(ANSWERS)
    filling.store.ensure(VERDICTS)
    cascade = FillCascade(filling.store, filling.fillers, filling.judges)
    return [
        _masked_grade(filling, cascade, target, cells)
        for target in filling.targets
        if not target.input_is_a_spelling
    ]


def _masked_grade(
    filling: Filling, cascade: FillCascade, target: RepairTarget, cells: int
) -> Masked:
    known = target.known_rows(filling.store.warehouse, clean_table(filling.store))
    counts = [row.rows for row in known]
    size = min(cells, int(sum(counts) * _MOST_HIDDEN))
    if not size:
        return Masked(target.name, 0)
    hidden = Counter(random.Random(0).sample(known, size, counts=counts))
    left = [row._replace(rows=row.rows - hidden[row]) for row in known if row.rows > hidden[row]]
    task = replace(filling.task(target), known=left)
    reference = target.reference
    if not reference.values:
        reference = reference_of(row.value for row in left)
    inputs = list(dict.fromkeys(Input(row.text, row.within, 1) for row in hidden))
    settled = dict(zip(inputs, cascade.settle(task, reference, inputs), strict=True))
    tally: Counter[str] = Counter()
    for row, times in hidden.items():
        proposals = settled[Input(row.text, row.within, 1)]
        value, outcome = candidate(proposals).value, outcome_of(proposals)
        counted_as = [outcome] if value is None else [outcome, "proposed"]
        tally.update(dict.fromkeys(counted_as, times))
        if value == row.value:
            tally.update({f"{name}_right": times for name in counted_as})
    figures = ("proposed", "proposed_right", "accepted", "accepted_right", "pending")
    return Masked(target.name, size, **{name: tally[name] for name in figures})
