"""The chance that a value is right, learnt from known rows that were held out."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from pydantic import Field

from dq_pipeline.config.settings import Share
from dq_pipeline.models.base import Assessment, Case, ModelSettings, Question, Task
from dq_pipeline.models.learner import VALUES, TfidfEncoder, Vectors, clues, is_hopeless

NEIGHBOURS = 10
_ITERATIONS, _CHUNK = 200, 256
# The linear model's score for "surely not", which a value gets if the model does not know it.
_SURELY_NOT = -1.0
Clue = tuple[str, str]


class Example(NamedTuple):
    text: str
    value: str
    share: float
    """The share of the text's rows that hold this value."""
    clues: Sequence[Clue]


class Sighting(NamedTuple):
    """How one text compares with the examples, under one encoder."""

    scores: dict[str, float]
    """The linear model's scores of its best values."""
    nearest: list[tuple[Example, float]]
    """The nearest examples with their likeness, the most alike first."""

    @property
    def likeness(self) -> float:
        return self.nearest[0][1]

    def features(self, value: str, allowed: Collection[str]) -> list[float]:
        value_score = self.scores.get(value, _SURELY_NOT)
        others = (score for v, score in self.scores.items() if v != value and v in allowed)
        near = [(example, alike) for example, alike in self.nearest if example.value in allowed]
        total = sum(example.share * alike for example, alike in near)
        agreeing = [(example.share, alike) for example, alike in near if example.value == value]
        farthest = self.nearest[-1][1]
        lead = value_score - max(others, default=_SURELY_NOT)
        vote = sum(share * alike for share, alike in agreeing) / total if total > 0 else 0.0
        nearest_for = [*(alike for _, alike in agreeing), *[farthest] * 3][:3]
        nearest_against = next(
            (alike for example, alike in near if example.value != value), farthest
        )
        nearness = nearest_for[0], sum(nearest_for) / 3, nearest_against, self.likeness
        return [value_score, lead, vote, *nearness]


class Evidence(NamedTuple):
    sightings: Sequence[Sighting]
    """A sighting for each encoder."""
    by_clue: dict[str, float]
    """For each value, its largest share among the examples that have one clue of the text."""
    clues: Sequence[tuple[float, Mapping[str, float]]]
    """Each clue's rarity, and the values of the examples that have it."""

    @property
    def best_sighting(self) -> Sighting:
        """The embedding's sighting, which comes last, or else the sighting by spelling."""
        return self.sightings[-1]

    def candidates(self, named: Sequence[str], allowed: Collection[str]) -> list[str]:
        found = list(named)
        for sighting in self.sightings:
            found += [value for value in sighting.scores if value in allowed][:2]
            found += [example.value for example, _ in sighting.nearest if example.value in allowed][
                :1
            ]
        return list(dict.fromkeys(found))

    def features(self, value: str, named: Sequence[str], allowed: Collection[str]) -> list[float]:
        others = (share for v, share in self.by_clue.items() if v != value and v in allowed)
        strange = [rarity for rarity, values in self.clues if value not in values]
        never_seen_with = sum(strange) / (sum(rarity for rarity, _ in self.clues) or 1)
        seen_with_others = (rare for rare, values in self.clues if values and value not in values)
        is_named_first, names_another = list(named[:1]) == [value], bool(set(named) - {value})
        return [
            *(
                number
                for sighting in self.sightings
                for number in sighting.features(value, allowed)
            ),
            *(self.by_clue.get(value, 0.0), max(others, default=0.0)),
            *(never_seen_with, max(seen_with_others, default=0.0)),
            *(value in named, is_named_first, names_another),
        ]


class Witness:
    """Finds evidence among examples. `vectors` has each encoder's matrix of the examples."""

    def __init__(self, examples: Sequence[Example], vectors: Sequence[Vectors]) -> None:
        from scipy import sparse

        self._examples = examples
        self._transposed = [
            vector.T.tocsr() if sparse.issparse(vector) else vector.T for vector in vectors
        ]
        self._linear = [_Linear(examples, vector) for vector in vectors]
        by_clue: dict[Clue, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for example in examples:
            for clue in example.clues:
                by_clue[clue][example.value] += example.share
        self._values_with = dict(by_clue)
        self._rarity = {
            clue: math.log((1 + len(examples)) / (1 + sum(shares.values())))
            for clue, shares in by_clue.items()
        }
        self._by_clue = {clue: _likeliest(shares) for clue, shares in by_clue.items()}

    def evidence(
        self, clues: Sequence[Sequence[Clue]], vectors: Sequence[Vectors]
    ) -> Iterator[Evidence]:
        unseen = math.log(1 + len(self._examples))
        by_encoder = [self._sightings(at, vector) for at, vector in enumerate(vectors)]
        for text_clues, *sightings in zip(clues, *by_encoder, strict=True):
            likeliest = sorted(self._by_clue[clue] for clue in text_clues if clue in self._by_clue)
            rare = [(self._rarity.get(c, unseen), self._values_with.get(c, {})) for c in text_clues]
            yield Evidence(sightings, {value: share for share, value in likeliest}, rare)

    def _sightings(self, encoder: int, vectors: Vectors) -> Iterator[Sighting]:
        from scipy import sparse

        size = min(NEIGHBOURS, len(self._examples))
        for start in range(0, vectors.shape[0], _CHUNK):
            chunk = vectors[start : start + _CHUNK]
            alike = chunk @ self._transposed[encoder]
            alike = alike.toarray() if sparse.issparse(alike) else alike
            for scores, row in zip(self._linear[encoder].scores(chunk), alike, strict=True):
                places = (-row).argpartition(size - 1)[:size]
                ranked = sorted(zip((-row[places]).tolist(), places.tolist(), strict=True))
                yield Sighting(scores, [(self._examples[at], -less) for less, at in ranked])


class _Linear:
    """A support vector machine for each of the commonest values."""

    def __init__(self, examples: Sequence[Example], vectors: Vectors) -> None:
        from sklearn.svm import LinearSVC

        common = dict(Counter(example.value for example in examples).most_common(VALUES))
        labels = [example.value if example.value in common else "" for example in examples]
        self._values: list[str] = sorted(set(labels))
        if len(self._values) > 1:
            model = LinearSVC(dual=True, tol=0.1, max_iter=_ITERATIONS, random_state=0)
            # Rows that no line separates, or many rare values, show in the held-out scores.
            with warnings.catch_warnings(action="ignore"):
                model.fit(vectors, labels, sample_weight=[example.share for example in examples])
            self._weights, self._offsets = model.coef_.T.copy(), model.intercept_

    def scores(self, vectors: Vectors) -> Iterator[dict[str, float]]:
        if len(self._values) == 1:
            yield from ({} for _ in range(vectors.shape[0]))
            return
        margins = vectors @ self._weights + self._offsets
        for row in margins * [-1, 1] if len(self._values) == 2 else margins:
            best = (-row).argsort(kind="stable")[:NEIGHBOURS].tolist()
            yield {self._values[at]: float(row[at]) for at in best}


def _likeliest(shares: dict[str, float]) -> tuple[float, str]:
    """One more example, which disagrees, keeps a rare clue from looking certain."""
    most, value = max((share, value) for value, share in shares.items())
    return most / (sum(shares.values()) + 1), value


_FEWEST_TEXTS, _FOLDS, _ENOUGH_HELD_OUT = 200, 10, 3_000
# No accepted value may be more than this many times as doubtful as `precision` allows on average.
_MOST_DOUBT = 20
# Texts of one pattern, such as codes, are equally alike, so a strange text must be clearly farther.
_STRANGEST_SHARE, _CLEARLY = 0.01, 0.8
_FEWEST_NAMING = 20
_SHOWN, _SHOWN_LENGTH = 3, 100
UNLIKE = "The text is unlike any known row."

Encoder = Callable[[Sequence[str]], Vectors]


class LearningSettings(ModelSettings):
    precision: Share = Field(default=0.99, gt=0.5, lt=1)
    """As judge: the estimated share of right values among those accepted. Default 99%."""

    learns_from_table = True
    seconds_unsaved = 10.0


class Estimate(NamedTuple):
    chances: dict[str, float]
    evidence: Evidence
    is_strange: bool
    """Whether the text names no value, and is farther from known rows than held-out ones were."""


class _Trial(NamedTuple):
    """A held-out example, and the evidence for each value that it might have been given."""

    example: Example
    features: dict[str, list[float]]
    likeness: float
    names_a_value: bool


def values_by_text(task: Task) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in task.known:
        counts[row.text][row.value] += row.rows
    return dict(counts)


def can_calibrate(task: Task) -> bool:
    texts, values = {row.text for row in task.known}, {row.value for row in task.known}
    return len(texts) >= _FEWEST_TEXTS and len(values) > 1 and not is_hopeless(task)


@lru_cache(maxsize=256)
def as_set(allowed: tuple[str, ...]) -> set[str]:
    return set(allowed)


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
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        self._task, self._values_of = task, values_by_text(task)
        examples = [
            Example(text, value, rows / counts.total(), clues(task, text))
            for text, counts in self._values_of.items()
            for value, rows in counts.items()
        ]
        examples += (Example(text, value, 1.0, []) for text, value in described)
        texts = [example.text for example in examples]
        self._encoders: list[Encoder] = [TfidfEncoder(task, texts), *encoders]
        vectors = [encode(texts) for encode in self._encoders]
        self._witness = Witness(examples, vectors)
        trials = self._trials(examples, vectors, len(examples) - len(described))
        pairs = [(trial, value) for trial in trials for value in trial.features]
        self._model = make_pipeline(StandardScaler(), LogisticRegression(C=10, max_iter=1_000))
        # Evidence of nothing, once right and once wrong, gives the model both outcomes.
        nothing = [0.0] * len(pairs[0][0].features[pairs[0][1]])
        self._model.fit(
            [*(trial.features[value] for trial, value in pairs), nothing, nothing],
            [*(value == trial.example.value for trial, value in pairs), True, False],
            logisticregression__sample_weight=[
                *(trial.example.share for trial, _ in pairs),
                0.1,
                0.1,
            ],
        )
        chances = self._chances([trial.features for trial in trials])
        self._least_chance = max(1 - _MOST_DOUBT * (1 - precision), 0.5)
        self._bar = max(
            _bar([max(chance.values()) for chance in chances], precision), self._least_chance
        )
        likenesses = sorted(trial.likeness for trial in trials)
        self._least_likeness = _CLEARLY * likenesses[int(len(trials) * _STRANGEST_SHARE)]
        self.knows_names = sum(trial.names_a_value for trial in trials) >= _FEWEST_NAMING
        """Whether enough held-out texts name a value to tell what a name is worth."""

    def estimates(
        self, questions: Sequence[Question], proposed: Sequence[str] = ()
    ) -> Iterator[Estimate]:
        """Estimate, for each text, the chances of its likeliest values and its proposed value."""
        texts = [question.text for question in questions]
        vectors = [encode(texts) for encode in self._encoders]
        by_text = list(self._witness.evidence([clues(self._task, text) for text in texts], vectors))
        names = [self._task.mentions(allowed).named_in(text) for text, allowed in questions]
        features = []
        for at, (evidence, named) in enumerate(zip(by_text, names, strict=True)):
            allowed = as_set(questions[at].allowed)
            values = {*evidence.candidates(named, allowed), *proposed[at : at + 1]}
            features.append({v: evidence.features(v, named, allowed) for v in sorted(values)})
        for text, evidence, named, chances in zip(
            texts, by_text, names, self._chances(features), strict=True
        ):
            if counts := self._values_of.get(text):
                # Rows with this very text are direct evidence. The estimate adds one more row.
                rows = counts.total() + 1
                chances = {v: (counts[v] + chance) / rows for v, chance in chances.items()}
            is_far = evidence.best_sighting.likeness < self._least_likeness
            yield Estimate(chances, evidence, is_far and not (named or counts))

    def assessments(self, cases: Sequence[Case]) -> Iterator[Assessment]:
        questions = [Question(case.text, case.allowed) for case in cases]
        estimates = self.estimates(questions, [case.value for case in cases])
        for case, (chances, evidence, is_strange) in zip(cases, estimates, strict=True):
            score = chances.pop(case.value)
            rival = max(chances, key=chances.__getitem__, default=None)
            # The higher bar keeps out texts with no right value, so a named value is spared it.
            is_named = case.value in self._task.mentions(case.allowed).named_in(case.text)
            bar = self._least_chance if is_named else self._bar
            finding = f"{case.value} is {score:.1%} likely, where {bar:.1%} is needed."
            if is_strange:
                score, finding = 0.0, UNLIKE
            reason = f"{finding} {nearest_rows(evidence)}"
            yield Assessment(score, reason, rival, chances[rival] if rival else 0.0, bar=bar)

    def _trials(
        self, examples: Sequence[Example], vectors: Sequence[Vectors], known: int
    ) -> list[_Trial]:
        """A text's examples are held out together, since a new text has no known examples."""
        fold_of = {text: at % _FOLDS for at, text in enumerate(self._values_of)}
        values = tuple(sorted({example.value for example in examples}))
        allowed, named_in = set(values), self._task.mentions(values).named_in
        trials: list[_Trial] = []
        for fold in range(_FOLDS):
            held_out = [at for at in range(known) if fold_of[examples[at].text] == fold]
            rest = sorted(set(range(len(examples))) - set(held_out))
            witness = Witness([examples[at] for at in rest], [vector[rest] for vector in vectors])
            held_out_clues = [examples[at].clues for at in held_out]
            by_text = witness.evidence(held_out_clues, [vector[held_out] for vector in vectors])
            for at, evidence in zip(held_out, by_text, strict=True):
                named = named_in(examples[at].text)
                candidates = evidence.candidates(named, allowed)
                features = {
                    candidate: evidence.features(candidate, named, allowed)
                    for candidate in candidates
                }
                likeness = evidence.best_sighting.likeness
                trials.append(_Trial(examples[at], features, likeness, bool(named)))
            if len(trials) >= _ENOUGH_HELD_OUT:
                break
        return trials

    def _chances(self, features: Sequence[Mapping[str, list[float]]]) -> list[dict[str, float]]:
        rows = [row for by_value in features for row in by_value.values()]
        chances = iter(self._model.predict_proba(rows)[:, 1].tolist() if rows else ())
        return [{value: next(chances) for value in by_value} for by_value in features]


def _bar(chances: Sequence[float], precision: float) -> float:
    """The lowest chance such that the chances at or above it average `precision` or more."""
    ranked = sorted(chances, reverse=True)
    totals = enumerate(accumulate(ranked), start=1)
    enough = sum(total >= precision * count for count, total in totals)
    return min(ranked[enough - 1], precision) if enough else precision


def nearest_rows(evidence: Evidence) -> str:
    nearest = (example for example, _ in evidence.best_sighting.nearest[:_SHOWN])
    return (
        "Nearest known rows: "
        + "; ".join(quoted(example.text, example.value) for example in nearest)
        + "."
    )


def quoted(text: str, value: str) -> str:
    line = " ".join(text.split())
    return f'"{line[:_SHOWN_LENGTH]}{"…" if line[_SHOWN_LENGTH:] else ""}" ({value})'
