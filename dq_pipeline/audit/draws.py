"""An audit: seeded random samples of judged fills for people to label, and how they are stored."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, zip_longest
from math import ceil
from random import Random
from typing import Any, NamedTuple, TypeVar

from dq_pipeline.audit.certificate import Label
from dq_pipeline.clean.decisions import CELL, Decision, current_decisions
from dq_pipeline.models.proposals import OpenItem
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
    """The audit of one cohort: the texts that no earlier audit of its column covers.

    `models` fingerprints everything that made the proposals and scores, and numbers the cohort.
    """

    models: str
    blanks: int
    judged_cells: int = 0
    rungs: Sequence[Rung] = ()
    draws: Sequence[Draw] = ()
    has_target: bool = False
    """Whether the column has a `min_precision`."""
    survey_bands: int | None = None
    """How many bands the survey's labels count for. The first round fixes this number."""
    sweeps: Sequence[Sequence[float]] = ()
    """The `levels` of each `Sweep` after the survey."""
    rounds: Sequence[Sequence[Any]] = ()
    """Each `Round` after those, without its labels."""
    floor: float = 0.0
    inherited: Inherited | None = None
    family: str = ""
    """The same for all cohorts of these models, whatever the `min_precision`."""
    asked: int = 0
    """How many of the open draws the audit asks for. The others are its reserve."""
    doubt: str | None = None
    """Why no earlier certificate carries over to this cohort."""
    drift: str | None = None
    """Why this cohort's certificate no longer carries over to later texts."""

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

    def wanted(self, labels: Labels, *, with_reserve: bool = False) -> list[Draw]:
        """The draws that still need a label, in order, and only one for each text."""
        if not self.has_target:
            return _unlabelled(self.of_round(SURVEY), labels)
        tested = _unlabelled(self.tested(), labels)
        tested = tested if with_reserve and self.asked else tested[: self.asked]
        return _unlabelled([*self.of_round(RUNNING), *tested], labels)


def _unlabelled(draws: Iterable[Draw], labels: Labels) -> list[Draw]:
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
    models, blanks, cells, rungs, *_ = audit
    progress = dict(list(audit._asdict().items())[4:]) | {"draws": len(audit.draws)}
    return [audit.audit_id, models, blanks, cells, rungs, progress]


def current_audits(store: Store) -> dict[str, list[Audit]]:
    """By name, the cohorts' audits in the last fills build, oldest first."""
    stored, by_name = stored_audits(store), dict[str, list[Audit]]()
    for audit in filter(None, map(stored.get, store.state.recall("current_audits") or ())):
        by_name.setdefault(audit.name, []).append(audit)
    return by_name


def keep_audits(store: Store, current: Iterable[Audit], labels: Labels) -> dict[str, Any]:
    """Store the current audits' draws, and return the state's entries that make them count.

    Older audits that nobody has begun to label are dropped.
    """
    stored = stored_audits(store)
    drawn = {audit.models: audit for audit in current if audit.draws}
    kept = {models: audit for models, audit in stored.items() if audit.is_begun(labels)} | drawn
    # A draw counts only once the state lists it, so draws can safely be written before the commit.
    listed = {audit.audit_id for audit in (*stored.values(), *kept.values())}
    if len(unlisted := {draw.audit_id for draw in store.read(DRAWS)} - listed) > _MOST_UNLISTED:
        store.delete(DRAWS.name, is_in(column("audit_id"), sorted(unlisted)))
    for audit in drawn.values():
        _write_draws(store, audit)
    return {"audits": list(map(_summary, kept.values())), "current_audits": list(drawn)}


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


def open_audit_items(store: Store, *, with_reserve: bool = False) -> list[OpenItem]:
    """The items that still need a label, in order and without the judge's opinion.

    Columns take turns, and the audits that withhold cells go first.
    """
    labels = audit_labels(store)
    columns, draws = [audits for _, audits in sorted(current_audits(store).items())], list[Draw]()
    for has_target in (True, False):
        lists = (
            [draw for audit in audits for draw in audit.wanted(labels, with_reserve=with_reserve)]
            for audits in columns
            if audits[0].has_target == has_target
        )
        draws += (draw for turn in zip_longest(*lists) for draw in turn if draw)
    return [
        OpenItem(*draw.subject, draw.row_count, "audit", draw.value, draw.model, None, None)
        for draw in draws
    ]
