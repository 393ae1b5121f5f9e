"""A sentence-embedding model, which finds the known rows that mean what a text means."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial

from dq_pipeline.config.libraries import scipy
from dq_pipeline.models.base import Assessment, Case, Model, Question, Reply, Task
from dq_pipeline.models.cache import StoredVectors
from dq_pipeline.models.calibration import (
    UNLIKE,
    Calibration,
    Encoder,
    LearningSettings,
    can_calibrate,
    quoted,
)
from dq_pipeline.models.extraction import Extraction
from dq_pipeline.models.learner import cannot_learn, is_hopeless
from dq_pipeline.models.local import PretrainedSettings
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Warehouse

# Sentence embeddings are trained with a softmax over their cosines times 20.
_SCALE = 20
# Without held-out rows: the cosine of "none of these", and the share that a value must get.
_UNRELATED, _UNCALIBRATED_BAR = 0.4, 0.9


class EmbeddingSettings(PretrainedSettings, LearningSettings, name="embedding"):
    """A sentence-transformers model. It learns from known rows, or from `descriptions`.

    It needs the extra `local`. For languages other than English, use
    `sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2`. It reads only the start of a text
    that is longer than the model takes, and cannot serve `extract`. Vectors are kept in
    `dq_vectors`, so later runs embed only new texts.
    """

    def fill_method(self, task: Task) -> list[object]:
        return [task.descriptions]

    def judge_method(self, task: Task) -> list[object]:
        return [task.descriptions, self.precision]

    def open(self, warehouse: Warehouse, schema: str) -> Model:
        return _Embedding(self, self._encoder())

    def vectors(self, store: Store, column: str) -> StoredVectors:
        """The model is loaded only once a text has no stored vector."""
        load = cache(self._encoder)
        return StoredVectors(store, self.vectors_name, column, lambda texts: load()(texts))

    @property
    def vectors_name(self) -> str:
        return "@".join(filter(None, [self.model, self.edition]))

    def _encoder(self) -> Encoder:
        with self.loading():
            from sentence_transformers import SentenceTransformer

            network = SentenceTransformer(self.model, **self.download).float()
        return partial(network.encode, normalize_embeddings=True, show_progress_bar=False)


class _Embedding(Model):
    def __init__(self, settings: EmbeddingSettings, encode: Encoder) -> None:
        self._settings, self._encode = settings, encode
        self._last: _Column | None = None

    def fill(self, task: Task, questions: Sequence[Question]) -> Iterator[tuple[int, Reply]]:
        return enumerate(self._column(task).replies(questions))

    def judge(self, task: Task, cases: Sequence[Case]) -> Iterator[tuple[int, Assessment]]:
        return enumerate(self._column(task).assessments(cases))

    def forget_column(self) -> None:
        self._last = None

    def _column(self, task: Task) -> _Column:
        if not self._last or self._last.task is not task:
            name = self._settings.vectors_name
            vectors = StoredVectors(self.store, name, task.column, self._encode)
            self._last = _Column(task, self._settings.precision, vectors)
        return self._last


class _Column:
    """The `embedding` filler and judge of one column."""

    def __init__(self, task: Task, precision: float, vectors: StoredVectors) -> None:
        self.task, self._precision, self._vectors = task, precision, vectors

    def replies(self, questions: Sequence[Question]) -> Iterator[Reply]:
        if self._obstacle:
            yield from (Reply.abstention(self._obstacle) for _ in questions)
        elif self._calibration:
            for chances, nearest_rows, is_strange in self._calibration.estimates(questions):
                if is_strange or not chances:
                    yield Reply.abstention(f"{UNLIKE} {nearest_rows}")
                else:
                    yield Reply.of(max(chances, key=chances.__getitem__))
        else:
            for shares, nearest in self._shares(questions):
                best = max(shares, key=shares.__getitem__)
                if 1 - sum(shares.values()) > shares[best]:
                    yield Reply.abstention(f"The text is unlike every value. {nearest}")
                else:
                    yield Reply.of(best)

    def assessments(self, cases: Sequence[Case]) -> Iterator[Assessment]:
        if self._obstacle:
            yield from (Assessment(0.0, self._obstacle) for _ in cases)
        elif self._calibration:
            yield from self._calibration.assessments(cases)
        else:
            found = self._shares([Question(case.text, case.allowed) for case in cases])
            for case, (shares, nearest) in zip(cases, found, strict=True):
                score = shares.pop(case.value)
                rival = max(shares, key=shares.__getitem__, default=None)
                reason = f"Too few rows are known to calibrate this score. {nearest}"
                rival_score = shares[rival] if rival else 0.0
                yield Assessment(score, reason, rival, rival_score, bar=_UNCALIBRATED_BAR)

    @cached_property
    def _obstacle(self) -> str | None:
        if isinstance(self.task, Extraction):
            return "`extract` needs another model type: an embedding is of the whole text."
        return cannot_learn(self.task) if is_hopeless(self.task) else None

    @cached_property
    def _calibration(self) -> Calibration | None:
        if not can_calibrate(self.task):
            return None
        described = [(text, value) for value, text in self.task.descriptions.items()]
        return Calibration(self.task, self._precision, [self._vectors], described)

    def _shares(self, questions: Sequence[Question]) -> Iterator[tuple[dict[str, float], str]]:
        """Score each value by its nearest name, description or known row. The rest is "none"."""
        task, values = self.task, sorted(set().union(*{question.allowed for question in questions}))
        examples = [
            *((value.replace("_", " "), value) for value in values),
            *task.aliases.items(),
            *((text, value) for value, text in task.descriptions.items()),
            *((row.text, row.value) for row in task.known),
        ]
        theirs = self._vectors([text for text, _ in examples]).T
        ours = self._vectors([question.text for question in questions])
        for question, vector in zip(questions, ours, strict=True):
            alike, allowed = vector @ theirs, set(question.allowed)
            best: dict[str, int] = {}
            for at in (-alike).argsort(kind="stable").tolist():
                if examples[at][1] in allowed:
                    best.setdefault(examples[at][1], at)
            # A sentence is far from a bare name, even from a name that the sentence contains.
            none = -1 if task.mentions(question.allowed).named_in(question.text) else _UNRELATED
            shares = scipy.special.softmax(
                [_SCALE * likeness for likeness in (*alike[list(best.values())], none)]
            )
            nearest = quoted(*examples[next(iter(best.values()))])
            yield dict(zip(best, shares.tolist(), strict=False)), f"Nearest: {nearest}."
