"""The chance that a value is right, learnt from known rows that were held out."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from pydantic import Field

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.libraries import sklearn
from dq_pipeline.config.settings import Share
from dq_pipeline.models.base import Assessment, Case, ModelSettings, Question, Task
from dq_pipeline.models.clues import clues
from dq_pipeline.models.learner import Vectors, is_hopeless

if TYPE_CHECKING:
    from dq_pipeline.models.evidence import Evidence, Witness
    from dq_pipeline.models.novelty import Novelty
    from dq_pipeline.models.tokens import Tokenized

_FEWEST_TEXTS, _FOLDS, _ENOUGH_HELD_OUT = 200, 10, 3_000
# No accepted value may be more than this many times as doubtful as `precision` allows on average.
_MOST_DOUBT = 20
# Texts of one pattern, such as codes, are equally alike, so a strange text must be clearly farther.
_STRANGEST_SHARE, _CLEARLY = 0.01, 0.8
# A rehearsal holds out a fifth of the texts, and hides a fifth of the values.
_PARTS, _ENOUGH_REHEARSED = 5, 5_000
_FEWEST_FOR_A_BAR = 200
_SHOWN, _SHOWN_LENGTH = 3, 100
UNLIKE = "The text is unlike any known row."
MISSING_VALUE = "Many blanks resemble it more than any known row does: a value may be missing."

Encoder = Callable[[Sequence[str]], Vectors]


class LearningSettings(ModelSettings):
    precision: Share = Field(default=0.99, gt=0.5, lt=1)
    """As judge: the estimated share of right values among those accepted. A value needs the lowest
    score at which the accepted blanks average this, plus a standard error of the estimate; that
    score is `bar` in `dq_verdicts`. It is never under 50%, nor under 1 - 20 * (1 - `precision`).
    Default `99%`."""

    learns_from_table = True
    seconds_unsaved = 10.0


class Estimate(NamedTuple):
    chances: dict[str, float]
    nearest_rows: str
    """A sentence that quotes the known rows most like the text."""
    is_strange: bool
    """Whether the text names no value, and is farther from known rows than held-out ones were."""


def values_by_text(task: Task) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in task.known:
        counts[row.text][row.value] += row.rows
    return dict(counts)


def can_calibrate(task: Task) -> bool:
    texts, values = {row.text for row in task.known}, {row.value for row in task.known}
    return len(texts) >= _FEWEST_TEXTS and len(values) > 1 and not is_hopeless(task)


class Calibration:
    """A logistic model of the evidence, fitted on what other rows say about held-out rows."""

    def __init__(
        self,
        task: Task,
        precision: float,
        encoders: Sequence[Encoder] = (),
        described: Sequence[tuple[str, str]] = (),
    ) -> None:
        """`described` holds extra (text, value) examples, which are never held out."""
        import numpy as np

        from dq_pipeline.models.evidence import Example, Witness
        from dq_pipeline.models.tokens import TfidfEncoder, Tokenized

        self._task, self._values_of = task, values_by_text(task)
        examples = [
            Example(text, value, rows / counts.total(), clues(task, text))
            for text, counts in self._values_of.items()
            for value, rows in counts.items()
        ]
        examples += (Example(text, value, 1.0, []) for text, value in described)
        known = Tokenized(task, [example.text for example in examples])
        self._spelling, self._encoders = TfidfEncoder(known), encoders
        vectors = self._encoded(known)
        self._witness, self._known = Witness(examples, vectors), len(examples) - len(described)
        self._quotes = [quoted(example.text, example.value) for example in examples]
        trials = self._trials()
        pairs = [
            (examples[at], value)
            for held_out, evidence in trials
            for at, candidates in zip(held_out, evidence.candidates, strict=True)
            for value in candidates
        ]
        features = np.vstack([evidence.features for _, evidence in trials])
        self._model = sklearn.pipeline.make_pipeline(
            sklearn.preprocessing.StandardScaler(),
            sklearn.linear_model.LogisticRegression(C=10, max_iter=1_000),
        )
        # Evidence of nothing, once right and once wrong, gives the model both outcomes.
        self._model.fit(
            np.vstack([features, np.zeros((2, features.shape[1]))]),
            [*(value == example.value for example, value in pairs), True, False],
            logisticregression__sample_weight=[*(example.share for example, _ in pairs), 0.1, 0.1],
        )
        self._least_chance = max(1 - _MOST_DOUBT * (1 - precision), 0.5)
        # The chances are estimates themselves, so the aim is a standard error above `precision`.
        doubt, error = 1 - precision, 1 / math.sqrt(_ENOUGH_HELD_OUT)
        self._aim = 1 - ((math.sqrt(error**2 + 4 * doubt) - error) / 2) ** 2
        self._typical = [max(c.values()) for _, evidence in trials for c in self._chances(evidence)]
        likenesses = np.sort(np.concatenate([evidence.likeness for _, evidence in trials]))
        self._least_likeness = _CLEARLY * likenesses[int(len(likenesses) * _STRANGEST_SHARE)]

    def estimates(self, questions: Sequence[Question]) -> list[Estimate]:
        """For each text, the chances of its likeliest values, if its right value is a known one."""
        return self._estimates(questions)[0]

    def assessments(self, cases: Sequence[Case]) -> Iterator[Assessment]:
        """The cases are judged together: they show how the blanks differ from the known rows."""
        estimates, evidence, vectors = self._estimates(cases, [case.value for case in cases])
        answerable, crowded, typical = self._among_blanks(cases, estimates, evidence, vectors)
        scores = [
            0.0 if estimate.is_strange else estimate.chances[case.value] * share
            for case, estimate, share in zip(cases, estimates, answerable, strict=True)
        ]
        # A few blanks stand for the many that will come, which held-out rows make up for.
        lacking = max(0, _FEWEST_FOR_A_BAR - len(cases))
        others = [typical[at * len(typical) // lacking] for at in range(lacking)]
        bar = max(_bar([*scores, *others], self._aim), self._least_chance)
        for at, (case, (chances, nearest_rows, is_strange)) in enumerate(
            zip(cases, estimates, strict=True)
        ):
            rivals = {
                v: chance * answerable[at] for v, chance in chances.items() if v != case.value
            }
            rival = max(rivals, key=rivals.__getitem__, default=None)
            finding = f"{case.value} is {scores[at]:.1%} likely, where {bar:.1%} is needed."
            said = [UNLIKE if is_strange else finding, nearest_rows]
            if crowded[at] and scores[at] < bar:
                said.insert(1, MISSING_VALUE)
            yield Assessment(scores[at], " ".join(said), rival, rivals.get(rival or "", 0), bar=bar)

    def _encoded(self, tokenized: Tokenized) -> list[Vectors]:
        return [self._spelling(tokenized), *(encode(tokenized.texts) for encode in self._encoders)]

    def _estimates(
        self, asked: Sequence[Question | Case], proposed: Sequence[str] | None = None
    ) -> tuple[list[Estimate], Evidence, Vectors]:
        """With the evidence that they rest on, and the texts' vectors under the last encoder."""
        from dq_pipeline.models.evidence import Texts
        from dq_pipeline.models.tokens import Tokenized

        texts, allowed = [given.text for given in asked], [given.allowed for given in asked]
        names = [self._task.mentions(given.allowed).named_in(given.text) for given in asked]
        tokenized = Tokenized(self._task, texts)
        vectors = self._encoded(tokenized)
        evidence = self._witness.evidence(Texts(vectors, tokenized.clues, names, allowed), proposed)
        is_far = (evidence.likeness < self._least_likeness).tolist()
        nearest, estimates = evidence.nearest[:, :_SHOWN].tolist(), []
        for at, chances in enumerate(self._chances(evidence)):
            if counts := self._values_of.get(texts[at]):
                # Rows with this very text are direct evidence. The estimate adds one more row.
                rows = counts.total() + 1
                chances = {v: (counts[v] + chance) / rows for v, chance in chances.items()}
            quotes = "; ".join([self._quotes[example] for example in nearest[at]])
            is_strange = is_far[at] and not (names[at] or counts)
            estimates.append(Estimate(chances, f"Nearest known rows: {quotes}.", is_strange))
        return estimates, evidence, vectors[-1]

    def _among_blanks(
        self,
        cases: Sequence[Case],
        estimates: Sequence[Estimate],
        evidence: Evidence,
        vectors: Vectors,
    ) -> tuple[list[float], list[bool], list[float]]:
        """A `Finding`, in which a text that known rows have is answerable."""
        from dq_pipeline.models.novelty import Batch

        answerable, crowded = [1.0] * len(cases), [False] * len(cases)
        new = [at for at, case in enumerate(cases) if case.text not in self._values_of]
        if not (new and self._novelty):
            return answerable, crowded, sorted(self._typical)
        chances = [estimate.chances for estimate in estimates]
        found = self._novelty.among(Batch.of(evidence, chances, vectors, self._witness, new))
        for at, share, is_in_crowd in zip(new, found.answerable, found.is_in_crowd, strict=True):
            answerable[at], crowded[at] = float(share), is_in_crowd
        return answerable, crowded, sorted(found.typical.tolist())

    @cached_property
    def _novelty(self) -> Novelty | None:
        """None if hiding a value would leave nothing to choose between."""
        from dq_pipeline.models.novelty import Batch, Novelty, Rehearsal

        examples, rehearsals = self._witness.examples, list[Rehearsal]()
        values = sorted({example.value for example in examples}, key=fingerprint)
        if len(values) < 3:
            return None
        for turn in range(2 * _PARTS):
            held_out = self._held_out(turn % _PARTS, _PARTS)
            hidden = set(values[(turn + turn // _PARTS) % min(_PARTS, len(values)) :: _PARTS])
            witness, evidence = self._tried(held_out, hidden)
            vectors = self._witness.vectors[-1][held_out]
            if all(evidence.candidates):
                chances, everything = self._chances(evidence), range(len(held_out))
                batch = Batch.of(evidence, chances, vectors, witness, everything)
                is_novel = [examples[at].value in hidden for at in held_out]
                rehearsals.append(Rehearsal(batch, is_novel))
            if sum(len(rehearsal.is_novel) for rehearsal in rehearsals) >= _ENOUGH_REHEARSED:
                break
        outcomes = {is_novel for rehearsal in rehearsals for is_novel in rehearsal.is_novel}
        return Novelty(rehearsals) if len(outcomes) == 2 else None

    def _trials(self) -> list[tuple[list[int], Evidence]]:
        """For each fold that is tried, the examples held out and the evidence about them."""
        trials = []
        for fold in range(_FOLDS):
            held_out = self._held_out(fold, _FOLDS)
            trials.append((held_out, self._tried(held_out)[1]))
            if sum(len(places) for places, _ in trials) >= _ENOUGH_HELD_OUT:
                break
        return trials

    def _held_out(self, part: int, parts: int) -> list[int]:
        """A text's examples are held out together, since a new text has no known examples."""
        texts = set(list(self._values_of)[part::parts])
        known = self._witness.examples[: self._known]
        return [at for at, example in enumerate(known) if example.text in texts]

    def _tried(
        self, held_out: Sequence[int], hidden: Collection[str] = ()
    ) -> tuple[Witness, Evidence]:
        """What the other examples, but for those with a `hidden` value, say about these."""
        from dq_pipeline.models.evidence import Texts, Witness

        examples, vectors = self._witness.examples, self._witness.vectors
        shown = {at for at, example in enumerate(examples) if example.value not in hidden}
        rest = sorted(shown - set(held_out))
        values = tuple(sorted({examples[at].value for at in shown}))
        named_in = self._task.mentions(values).named_in
        witness = Witness([examples[at] for at in rest], [vector[rest] for vector in vectors])
        texts = Texts(
            [vector[held_out] for vector in vectors],
            [examples[at].clues for at in held_out],
            [named_in(examples[at].text) for at in held_out],
            [values] * len(held_out),
        )
        return witness, witness.evidence(texts)

    def _chances(self, evidence: Evidence) -> list[dict[str, float]]:
        rows = evidence.features
        chances = iter(self._model.predict_proba(rows)[:, 1].tolist() if len(rows) else ())
        return [dict(zip(values, chances, strict=False)) for values in evidence.candidates]


def _bar(chances: Sequence[float], precision: float) -> float:
    """The lowest chance such that the chances at or above it average `precision` or more."""
    ranked = sorted(chances, reverse=True)
    totals = enumerate(accumulate(ranked), start=1)
    enough = sum(total >= precision * count for count, total in totals)
    return min(ranked[enough - 1], precision) if enough else precision


def quoted(text: str, value: str) -> str:
    line = " ".join(text.split())
    return f'"{line[:_SHOWN_LENGTH]}{"…" if line[_SHOWN_LENGTH:] else ""}" ({value})'
