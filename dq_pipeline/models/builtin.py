"""A filler and a judge that use no language model."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from dq_pipeline.models.base import Assessment, Case, Model, Question, Reply, Task
from dq_pipeline.models.calibration import (
    Calibration,
    LearningSettings,
    as_set,
    can_calibrate,
    values_by_text,
)
from dq_pipeline.models.extraction import Extraction, LeadIns
from dq_pipeline.models.learner import Learner, cannot_learn
from dq_pipeline.models.precedents import Precedents, is_denied
from dq_pipeline.warehouse.base import Warehouse


class BuiltinSettings(LearningSettings, name="builtin"):
    """Rules and the table's own rows. Nothing is downloaded."""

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
            [one.text for one in questions],
            [task.mentions(one.allowed).named_in(one.text) for one in questions],
            [as_set(one.allowed) for one in questions],
        )
        reason = "The known rows point to no one value."
        if not self._learner.has_learnt:
            reason = cannot_learn(task) if task.known else "The text names no value, or several."
        for at, (question, value) in enumerate(zip(questions, values, strict=True)):
            usual = self._usual_values.get(question.text)
            value = usual if usual in as_set(question.allowed) else value
            yield at, Reply.abstention(reason) if value is None else Reply.of(value)

    def judge(self, task: Task, cases: Sequence[Case]) -> Iterator[tuple[int, Assessment]]:
        if not self._calibration:
            yield from enumerate(map(self._precedents.assess, cases))
            return
        settings, calibration = self._settings, self._calibration
        assessments = calibration.assessments(cases)
        for at, (case, assessment) in enumerate(zip(cases, assessments, strict=True)):
            is_named = case.value in task.mentions(case.allowed).named_in(case.text)
            if is_named and (is_denied(case) or not calibration.knows_names):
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
        return Precedents(self.task)
