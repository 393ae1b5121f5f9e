"""A filler and a judge that use no language model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from dq_pipeline.models.base import Assessment, Case, Model, Question, Reply, Task, words
from dq_pipeline.models.calibration import (
    Calibration,
    LearningSettings,
    can_calibrate,
    values_by_text,
)
from dq_pipeline.models.clues import clues
from dq_pipeline.models.extraction import Extraction, LeadIns
from dq_pipeline.models.learner import Learner, cannot_learn
from dq_pipeline.warehouse.base import Warehouse

# A rule is worth trusting only if it is nearly always right.
_WEIGHT_OF_AN_EXCEPTION = 10
# With no known rows to go by, a text that names one value is right three times in four.
_WEIGHT_OF_A_NAME = 3
_DOUBT_OF_A_CLUE = 2
_DENIAL = r"\b(not|never|except|no longer|instead of|\w+n t)"

_BEFORE_A_NAME = r"\b((North|South|East|West)(ern)?|New|Old|Upper|Lower|Little|Port|Fort|Lake)"
_AFTER_A_NAME = r"(Beach|Street|Avenue|Road|Lane|Square|Park|Heights|Springs|Falls)\b"


class Support(NamedTuple):
    """What the known rows that share a name or a clue with a text say for one value."""

    score: float
    value: str
    shared: str
    counts: Counter[str]
    record: tuple[int, int]
    """How many known rows keep and break the rule that it rests on."""


class Precedents:
    def __init__(self, task: Task, precision: float | None = None) -> None:
        """With `precision`, a rule is refused if known rows break it more often than that."""
        self._task, self._precision = task, precision
        self._by_names: dict[tuple[str, ...], dict[tuple[str, ...], Counter[str]]] = {}
        self._by_clue: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._records: dict[tuple[str, ...], tuple[int, int]] = {}
        self._everywhere: Counter[str] = Counter()
        for row in task.known:
            self._everywhere[row.value] += row.rows
            for clue in clues(task, row.text):
                self._by_clue[clue][row.value] += row.rows
        self._rows = self._everywhere.total()

    def assess(self, case: Case) -> Assessment:
        if is_denied(case):
            return Assessment(0.0, f"The text seems to deny {case.value}.")
        if _is_in_a_longer_name(case):
            return Assessment(0.0, f"The text has {case.value} only as part of a longer name.")
        order = attrgetter("score", "value", "shared")
        supports = sorted(self._supports(case), key=order, reverse=True)
        best = next((support for support in supports if support.value == case.value), None)
        rival = next((support for support in supports if support.value != case.value), None)
        against = (rival.value, rival.score) if rival else (None, 0.0)
        if best is None:
            return Assessment(0.0, f"No known row or name points to {case.value}.", *against)
        if self._is_refuted(best):
            own = (s for s in supports if s.value == case.value and not self._is_refuted(s))
            if (sound := next(own, None)) is None:
                kept, broken = best.record
                reason = (
                    f"Such a clue misleads in {broken} of {kept + broken} known rows, "
                    f"and `precision` is {self._precision:.1%}."
                )
                return Assessment(best.score, reason, *against)._replace(bar=1.0)
            best = sound
        if not best.counts:
            reason = f"The text names {case.value}, and no known row speaks for or against it."
            return Assessment(best.score, reason, *against)
        counts = f"Of {best.counts.total()} known rows {best.shared}, {best.counts[best.value]}"
        return Assessment(best.score, f"{counts} hold {best.value}.", *against)

    def _is_refuted(self, support: Support) -> bool:
        """One exception may be a slip in the known rows."""
        kept, broken = support.record
        return bool(self._precision and broken > 1 and kept < self._precision * (kept + broken))

    def _supports(self, case: Case) -> Iterator[Support]:
        named = tuple(self._task.mentions(case.allowed).named_in(case.text))
        counts = self._naming(case.allowed).get(named, Counter())
        kept, broken = self._record_of_names(case.allowed)
        for value in named:
            # A small number in a text is seldom the column's.
            telling = len(named) == 1 and (len(value) > 2 or not value.isdigit())
            prior = telling and kept - broken > -_WEIGHT_OF_A_NAME
            agreeing = counts[value] + (_WEIGHT_OF_A_NAME if prior else 0)
            score = _share(agreeing, counts.total() - counts[value], 1)
            record = (kept, broken) if len(named) == 1 else _record(counts, value)
            yield Support(score, value, f"whose text also names {', '.join(named)}", counts, record)
        for name, clue in clues(self._task, case.text):
            if counts := self._by_clue.get((name, clue), Counter()):
                [(value, rows)] = counts.most_common(1)
                # Rows agree on a common value by chance, so they count for less.
                agreeing_by_design = rows * (1 - self._everywhere[value] / self._rows)
                score = _share(agreeing_by_design, counts.total() - rows, _DOUBT_OF_A_CLUE)
                is_the_name = named == (value,) and set(words(clue)) & set(words(value))
                record = (kept, broken) if is_the_name else _record(counts, value)
                yield Support(score, value, f"with {clue} in {name}", counts, record)

    def _record_of_names(self, allowed: tuple[str, ...]) -> tuple[int, int]:
        """How many of the known rows whose text names one value hold it, and how many do not."""
        if allowed not in self._records:
            alone = [_record(c, n[0]) for n, c in self._naming(allowed).items() if len(n) == 1]
            self._records[allowed] = sum(r[0] for r in alone), sum(r[1] for r in alone)
        return self._records[allowed]

    def _naming(self, allowed: tuple[str, ...]) -> dict[tuple[str, ...], Counter[str]]:
        if allowed not in self._by_names:
            tally = self._by_names[allowed] = defaultdict(Counter)
            mentions = self._task.mentions(allowed)
            for row in self._task.known:
                tally[tuple(mentions.named_in(row.text))][row.value] += row.rows
        return self._by_names[allowed]


def is_denied(case: Case) -> bool:
    name = re.escape(" ".join(words(case.value)))
    return bool(re.search(rf"{_DENIAL} (\w+ ){{0,2}}{name}\b", " ".join(words(case.text))))


def _is_in_a_longer_name(case: Case) -> bool:
    """As Virginia is in West Virginia, and in Virginia Beach."""
    name = rf"({_BEFORE_A_NAME} )?\b(?i:{re.escape(case.value)})\b( {_AFTER_A_NAME})?"
    found = list(re.finditer(name, case.text))
    return bool(found) and all(len(match[0]) > len(case.value) for match in found)


def _record(counts: Counter[str], value: str) -> tuple[int, int]:
    return counts[value], counts.total() - counts[value]


def _share(agreeing: float, exceptions: int, doubt: int) -> float:
    return agreeing / (agreeing + _WEIGHT_OF_AN_EXCEPTION * exceptions + doubt)


class BuiltinSettings(LearningSettings, name="builtin"):
    """Rules and the table's own rows. Nothing is downloaded.

    Its `threshold` and `margin` are on the scale of its counts of known rows. If you set either, a
    value must pass the counts as well as the calibrated score, which on free text fills far less.
    To be stricter, prefer `precision`.
    """

    is_hosted = False

    @property
    def must_convince_counts(self) -> bool:
        """`threshold` and `margin` are on the scale of the counts, and keep that meaning."""
        return bool(self.model_fields_set & {"threshold", "margin"})

    def fill_method(self, task: Task) -> list[object]:
        return ["all known rows"]

    def judge_method(self, task: Task) -> list[object]:
        return [self.precision, self.must_convince_counts and [self.threshold, self.margin]]

    def open(self, warehouse: Warehouse, schema: str) -> Model:
        return Builtin(self)


class Builtin(Model):
    """A column's texts arrive page by page, so the model of the latest column is kept."""

    def __init__(self, settings: BuiltinSettings) -> None:
        self._settings = settings
        self._last: _Column | LeadIns | None = None

    def fill(self, task: Task, questions: Sequence[Question]) -> Iterator[tuple[int, Reply]]:
        if task.input_is_a_spelling:
            return enumerate(Reply.abstention("No value is spelt like it.") for _ in questions)
        return self._column(task).fill(task, questions)

    def judge(self, task: Task, cases: Sequence[Case]) -> Iterator[tuple[int, Assessment]]:
        return self._column(task).judge(task, cases)

    def forget_column(self) -> None:
        self._last = None

    def _column(self, task: Task) -> "_Column | LeadIns":
        if not self._last or self._last.task is not task:
            self._last = (
                LeadIns(task) if isinstance(task, Extraction) else _Column(task, self._settings)
            )
        return self._last


class _Column(Model):
    """The `builtin` filler and judge of one column."""

    def __init__(self, task: Task, settings: BuiltinSettings) -> None:
        self.task, self._settings = task, settings

    def fill(self, task: Task, questions: Sequence[Question]) -> Iterator[tuple[int, Reply]]:
        values = self._learner.predict(
            [question.text for question in questions],
            [task.mentions(question.allowed).named_in(question.text) for question in questions],
            [question.allowed for question in questions],
        )
        reason = "The known rows point to no one value."
        if not self._learner.has_learnt:
            reason = cannot_learn(task) if task.known else "The text names no value, or several."
        for at, (question, value) in enumerate(zip(questions, values, strict=True)):
            usual = self._usual_values.get(question.text)
            value = usual if usual is not None and usual in question.allowed else value
            yield at, Reply.abstention(reason) if value is None else Reply.of(value)

    def judge(self, task: Task, cases: Sequence[Case]) -> Iterator[tuple[int, Assessment]]:
        if not self._calibration:
            yield from enumerate(map(self._precedents.assess, cases))
            return
        settings, calibration = self._settings, self._calibration
        assessments = calibration.assessments(cases)
        for at, (case, assessment) in enumerate(zip(cases, assessments, strict=True)):
            if case.value in task.mentions(case.allowed).named_in(case.text) and is_denied(case):
                assessment = self._precedents.assess(case)
            elif settings.must_convince_counts:
                counted = self._precedents.assess(case)
                if not settings.accepts(counted.score, counted.rival_score):
                    assessment = counted
            yield at, assessment

    @cached_property
    def _learner(self) -> Learner:
        everything = tuple(sorted({row.value for row in self.task.known}))
        return Learner(self.task, self.task.mentions(everything).named_in)

    @cached_property
    def _usual_values(self) -> dict[str, str]:
        """By known text, the value that most of its rows hold."""
        return {
            text: value
            for text, values in values_by_text(self.task).items()
            for value, rows in values.items()
            if 2 * rows > values.total()
        }

    @cached_property
    def _calibration(self) -> Calibration | None:
        if not can_calibrate(self.task):
            return None
        return Calibration(self.task, self._settings.precision)

    @cached_property
    def _precedents(self) -> Precedents:
        is_promised = not (self._calibration or self._settings.must_convince_counts)
        return Precedents(self.task, self._settings.precision if is_promised else None)
