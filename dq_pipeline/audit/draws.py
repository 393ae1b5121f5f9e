"""An audit: seeded random samples of judged fills for people to label, and how they are stored."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, zip_longest
from math import ceil
from random import Random
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dq_pipeline.audit.certificate import Label, Numbers
from dq_pipeline.clean.decisions import CELL, Decision, current_decisions
from dq_pipeline.models.proposals import OpenItem
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, is_in, sql

Item = TypeVar("Item")
_GRID = 100


class Rung(NamedTuple):
    """A threshold, and the share of judged cells that it would publish."""

    threshold: float
    share: float


def locate_cells(
    items: Iterable[tuple[Item, int]], cells: int, size: int, seed: str
) -> list[tuple[Item, int]]:
    """Draw `size` cells with replacement. Return each cell's item, and its place in that item.

    The items' weights add up to `cells`.
    """
    names, weights = zip(*items, strict=True)
    starts, random = [0, *accumulate(weights)], Random(seed)
    drawn = [random.randrange(cells) for _ in range(size)]
    places = [bisect_right(starts, cell) - 1 for cell in drawn]
    return [(names[at], cell - starts[at]) for at, cell in zip(places, drawn, strict=True)]


def ladder(accepted: Mapping[float, int], cells: int) -> list[Rung]:
    """Return thresholds from strict to lenient, about 1% of the judged cells apart.

    `accepted` counts all cells by score, so the thresholds are independent of any sample.
    """
    rungs: dict[int, Rung] = {}
    above = 0
    for score in sorted(accepted, reverse=True):
        above += accepted[score]
        rungs[ceil(above * _GRID / cells)] = Rung(score, above / cells)
    return list(rungs.values())


def band_of(rungs: Sequence[Rung], score: float | None) -> int:
    """The index of the first rung that a score clears, or `len(rungs)` if it clears none."""
    return len(rungs) if score is None else bisect_left(rungs, -score, key=lambda r: -r.threshold)


def ring_clocks(
    bands: NDArray[np.int64], cells: Numbers, exposures: Numbers, levels: Sequence[float], seed: str
) -> list[tuple[int, float]]:
    """Return the place and clock of each text that a sweep draws, in the order of the draws.

    `bands` and `cells` have an entry for each text, `exposures` and `levels` for each band.
    """
    random = np.random.default_rng(Random(seed).getrandbits(128))
    clocks = exposures[bands] + random.exponential(size=len(cells)) / cells
    limits = np.zeros(len(exposures))
    limits[: len(levels)] = levels
    rang = np.flatnonzero(clocks < limits[bands])
    return [(int(at), float(clocks[at])) for at in rang[np.lexsort((clocks[rang], bands[rang]))]]


Subject = tuple[str, str, str, str]
"""What a decision is about: column, kind, input text and `within` value."""
Labels = Mapping[Subject, Decision]
SURVEY, RUNNING = None, 0
"""Round numbers of the survey (the first sample) and of the running audit (of later texts)."""


class Draw(NamedTuple):
    """One text drawn at random, with a copy of its proposal at that time.

    The copy is needed because labelling a text removes it from `ai_fills`.
    """

    audit_id: str
    draw_number: int
    column_name: str
    kind: str
    input_text: str
    within_value: str
    row_count: int
    value: str
    model: str
    judge_score: float
    accepted: bool
    round_number: int | None = SURVEY
    clock: float | None = None

    @property
    def subject(self) -> Subject:
        return self.column_name, self.kind, self.input_text, self.within_value

    def is_right(self, labels: Labels) -> bool | None:
        """None without a label. A label that has no value makes any proposal wrong."""
        return labels[self.subject].value == self.value if self.subject in labels else None

    def clears(self, threshold: float) -> bool:
        return self.accepted and self.judge_score >= threshold


DRAWS = Ledger(
    "dq_audit",
    Draw,
    UserText(
        cells=["input_text"], kept_where="TRUE", pseudonyms=["input_text", "within_value", "value"]
    ),
)
_MOST_UNLISTED = 10
_OUTGROWN = 2


class Inherited(NamedTuple):
    """A certificate that a laxer test gave: its `min_precision`, threshold and right draws."""

    target: float
    threshold: float
    right: int


class Audit(NamedTuple):
    """One column's audit. `models` fingerprints everything that made the proposals and scores."""

    models: str
    blanks: int
    judged_cells: int = 0
    rungs: Sequence[Rung] = ()
    draws: Sequence[Draw] = ()
    has_target: bool = False
    """Whether the column has a `min_precision`."""
    survey_bands: int | None = None
    """How many bands the survey's labels count for. The first round fixes this number."""
    rounds: Sequence[Sequence[float]] = ()
    """For each round after the survey, the `levels` of its sweep."""
    inherited: Inherited | None = None

    @property
    def audit_id(self) -> str:
        return self.draws[0].audit_id

    @property
    def name(self) -> str:
        first = self.draws[0]
        return audit_name(first.column_name, first.model if first.kind == CELL else None)

    def of_round(self, number: int | None) -> list[Draw]:
        return [draw for draw in self.draws if draw.round_number == number]

    def is_begun(self, labels: Labels) -> bool:
        return any(draw.subject in labels for draw in self.draws)

    def needs_redrawing(self, labels: Labels, blanks: int) -> bool:
        """A sample is drawn on each run until it has a label, and again once the blanks double."""
        return not self.is_begun(labels) or blanks > _OUTGROWN * self.blanks

    def band(self, draw: Draw) -> int:
        return band_of(self.rungs, draw.judge_score if draw.accepted else None)

    def label(self, draw: Draw, labels: Labels) -> Label:
        return Label(self.band(draw), draw.clock or 0.0, draw.row_count, draw.is_right(labels))

    def right_in_survey(self, labels: Labels) -> int:
        return sum(bool(draw.is_right(labels)) for draw in self.of_round(SURVEY))

    def tested(self) -> list[Draw]:
        """The draws that a certificate rests on, in order."""
        bands = len(self.rungs) if self.survey_bands is None else self.survey_bands
        survey = sorted((d for d in self.of_round(SURVEY) if self.band(d) < bands), key=self.band)
        return [*survey, *(draw for draw in self.draws if draw.round_number)]

    def wanted(self, labels: Labels) -> list[Draw]:
        """The draws that still need a label, in order, and only one for each text."""
        draws = self.of_round(RUNNING) + self.tested() if self.has_target else self.of_round(SURVEY)
        return list({draw.subject: draw for draw in draws if draw.subject not in labels}.values())


def audit_name(column: str, source: str | None) -> str:
    """`source` is set only for the audit of changes that no model made."""
    return f"{column} ({source})" if source else column


def stored_audits(store: Store) -> dict[str, Audit]:
    """Keyed by `models`. An audit of earlier models is kept in case those models come back."""
    draws: dict[str, list[Draw]] = {}
    for draw in sorted(store.read(DRAWS), key=lambda draw: draw.draw_number):
        draws.setdefault(draw.audit_id, []).append(draw)
    audits = {}
    for audit_id, models, blanks, cells, rungs, progress in store.state.recall("audits") or ():
        if audit_id in draws:
            audit = Audit(models, blanks, cells, [Rung(*rung) for rung in rungs], draws[audit_id])
            audits[models] = _restored(audit, **progress)
    return audits


def _restored(audit: Audit, draws: int, inherited: list[Any] | None, **progress: Any) -> Audit:
    certificate = Inherited(*inherited) if inherited else None
    return audit._replace(draws=audit.draws[:draws], inherited=certificate, **progress)


def _summary(audit: Audit) -> list[Any]:
    progress = {
        "draws": len(audit.draws),
        "has_target": audit.has_target,
        "survey_bands": audit.survey_bands,
        "rounds": list(audit.rounds),
        "inherited": audit.inherited and list(audit.inherited),
    }
    rungs = list(map(list, audit.rungs))
    return [audit.audit_id, audit.models, audit.blanks, audit.judged_cells, rungs, progress]


def current_audits(store: Store) -> dict[str, Audit]:
    """The audits of the last fills build, keyed by name."""
    stored, current = stored_audits(store), store.state.recall("current_audits") or ()
    return {stored[m].name: stored[m] for m in current if m in stored}


def keep_audits(changes: Changeset, current: Iterable[Audit], labels: Labels) -> None:
    """Store the current audits, and drop the older audits that nobody has begun to label."""
    store = changes.store
    stored = stored_audits(store)
    drawn = {audit.models: audit for audit in current if audit.draws}
    kept = {models: audit for models, audit in stored.items() if audit.is_begun(labels)} | drawn
    # A draw counts only once the state lists it, so draws can safely be written before the commit.
    listed = {audit.audit_id for audit in (*stored.values(), *kept.values())}
    if len(unlisted := {draw.audit_id for draw in store.read(DRAWS)} - listed) > _MOST_UNLISTED:
        store.delete(DRAWS.name, is_in(column("audit_id"), sorted(unlisted)))
    for audit in drawn.values():
        _write_draws(store, audit)
    changes.note(audits=list(map(_summary, kept.values())), current_audits=list(drawn))


def _write_draws(store: Store, audit: Audit) -> None:
    written = {draw for draw in store.read(DRAWS) if draw.audit_id == audit.audit_id}
    if new := [draw for draw in audit.draws if draw not in written]:
        start = new[0].draw_number
        if len(written) >= start:
            stale = "audit_id = $audit AND draw_number >= $start"
            store.delete(DRAWS.name, sql(stale, audit=audit.audit_id, start=start))
        store.append(DRAWS, audit.draws[start - 1 :])


def audit_labels(store: Store) -> dict[Subject, Decision]:
    return {
        decision.subject: decision
        for decision in current_decisions(store)
        if decision.origin == "audit"
    }


def open_audit_items(store: Store) -> list[OpenItem]:
    """The items that still need a label, in order and without the judge's opinion.

    Columns take turns, and the audits that withhold cells go first.
    """
    labels = audit_labels(store)
    audits, draws = sorted(current_audits(store).items()), list[Draw]()
    for has_target in (True, False):
        lists = (audit.wanted(labels) for _, audit in audits if audit.has_target == has_target)
        draws += (draw for turn in zip_longest(*lists) for draw in turn if draw)
    return [
        OpenItem(*draw.subject, draw.row_count, "audit", draw.value, draw.model, None, None)
        for draw in draws
    ]


class Outcome(NamedTuple):
    """What the fills stage did with a column, and the state of the column's certificate."""

    blanks: int
    filled: int
    withheld: int
    min_precision: float | None
    threshold: float | None
    needed: int | None = None
    """How many more right labels would certify `releases` more cells."""
    among: int | None = None
    """How many open audit items to label for `needed`. A run may have to draw the rest."""
    releases: int = 0
    lower_bound: float | None = None
    drift: Sequence[str] = ()

    @property
    def is_waiting(self) -> bool:
        return self.threshold is None and self.withheld > 0

    def describe(self) -> str:
        assert self.min_precision
        target = f"{self.min_precision * 100:g}% precision"
        if self.threshold is not None:
            certified = f"{target} is certified for scores of {self.threshold:.6g} and above"
            if self.drift:
                return f"{certified}, but {', and '.join(self.drift)}"
            return f"{certified}; {self._withheld()}" if self.withheld else certified
        if not self.withheld:
            return "no model value is waiting for a certificate"
        return f"{target} is not certified yet; {self._withheld()}"

    def _withheld(self) -> str:
        withheld = f"{self.withheld:,} cells are withheld"
        if self.needed is None:
            return f"{withheld}, and wait in the queue"
        labels = f"{self.needed:,} more clean labels in `dq review`"
        if not self.releases:
            return f"{withheld}, and {labels} would settle them"
        about = "about " if self.needed > (self.among or 0) else ""
        return f"{withheld}, and {about}{labels} would release {self.releases:,}"
