"""What the known rows say about a text: their nearest texts, linear models and shared clues."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from dq_pipeline.models.learner import VALUES, Vectors

NEIGHBOURS = 10
_ITERATIONS, _CHUNK, _SMOOTHING = 200, 256, 0.01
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
    opinions: Sequence[dict[str, float]]
    """How far each of the same values is ahead of all others, by simpler models."""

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
        leads = (opinion.get(value, min(opinion.values(), default=0)) for opinion in self.opinions)
        return [value_score, lead, vote, *nearness, *leads]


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

        self.examples, self.vectors = examples, vectors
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
        unseen = math.log(1 + len(self.examples))
        by_encoder = [self._sightings(at, vector) for at, vector in enumerate(vectors)]
        for text_clues, *sightings in zip(clues, *by_encoder, strict=True):
            likeliest = sorted(self._by_clue[clue] for clue in text_clues if clue in self._by_clue)
            rare = [(self._rarity.get(c, unseen), self._values_with.get(c, {})) for c in text_clues]
            yield Evidence(sightings, {value: share for share, value in likeliest}, rare)

    def _sightings(self, encoder: int, vectors: Vectors) -> Iterator[Sighting]:
        size = min(NEIGHBOURS, len(self.examples))
        for start in range(0, vectors.shape[0], _CHUNK):
            chunk = vectors[start : start + _CHUNK]
            alike, linear = dense(chunk @ self._transposed[encoder]), self._linear[encoder]
            for (scores, *opinions), row in zip(linear.scores(chunk), alike, strict=True):
                places = (-row).argpartition(size - 1)[:size]
                ranked = sorted(zip((-row[places]).tolist(), places.tolist(), strict=True))
                yield Sighting(
                    scores, [(self.examples[at], -less) for less, at in ranked], opinions
                )


def dense(matrix: Vectors) -> Vectors:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


class _Linear:
    """For each of the commonest values: a support vector machine, and simpler models.

    Those are the value's centroid and, for counted features, naive Bayes. They err elsewhere.
    """

    def __init__(self, examples: Sequence[Example], vectors: Vectors) -> None:
        import numpy as np
        from scipy import sparse
        from sklearn.preprocessing import normalize
        from sklearn.svm import LinearSVC

        common = dict(Counter(example.value for example in examples).most_common(VALUES))
        labels = [example.value if example.value in common else "" for example in examples]
        values, places = np.unique(labels, return_inverse=True)
        self._values: list[str] = values.tolist()
        shares = [example.share for example in examples]
        members = sparse.csr_matrix((shares, (places, range(len(examples)))), dtype=np.float32)
        totals = members @ vectors.astype(np.float32)
        self._simpler = [(normalize(totals).T, np.zeros(len(values)))]
        if sparse.issparse(totals):
            sizes = np.ravel(totals.sum(axis=1)) + _SMOOTHING * totals.shape[1]
            self._simpler.append(((totals / _SMOOTHING).log1p().T, np.log(sizes / _SMOOTHING)))
        if len(self._values) > 1:
            model = LinearSVC(dual=True, tol=0.1, max_iter=_ITERATIONS, random_state=0)
            # Rows that no line separates, or many rare values, show in the held-out scores.
            with warnings.catch_warnings(action="ignore"):
                model.fit(vectors, labels, sample_weight=shares)
            self._weights, self._offsets = model.coef_.T.copy(), model.intercept_

    def scores(self, vectors: Vectors) -> Iterator[list[dict[str, float]]]:
        """For each text, the machine's scores of its best values, then each other model's leads."""
        import numpy as np

        if len(self._values) == 1:
            nothing: list[dict[str, float]] = [{}] * (1 + len(self._simpler))
            yield from (nothing for _ in range(vectors.shape[0]))
            return
        margins = vectors @ self._weights + self._offsets
        models = [margins * [-1, 1] if len(self._values) == 2 else margins]
        lengths = np.asarray(vectors.sum(axis=1)).reshape(-1, 1)
        for weights, cost in self._simpler:
            scores = dense(vectors @ weights) - lengths * cost
            second, first = np.split(np.sort(scores)[:, -2:], 2, axis=1)
            models.append(scores - np.where(scores == first, second, first))
        best = (-models[0]).argsort(kind="stable")[:, :NEIGHBOURS]
        chosen = [np.take_along_axis(model, best, axis=1).tolist() for model in models]
        for places, *rows in zip(best.tolist(), *chosen, strict=True):
            values = [self._values[at] for at in places]
            yield [dict(zip(values, row, strict=True)) for row in rows]


def _likeliest(shares: dict[str, float]) -> tuple[float, str]:
    """One more example, which disagrees, keeps a rare clue from looking certain."""
    most, value = max((share, value) for value, share in shares.items())
    return most / (sum(shares.values()) + 1), value
