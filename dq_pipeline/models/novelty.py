"""The chance that a blank's right value is one that no known row has.

Such blanks look like a known value one by one, but they come in crowds, and the crowd is in doubt.
What that looks like is learnt by hiding some values from the known rows. How many of the blanks are
of that kind is estimated from the blanks themselves (Saerens et al., 2002).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from math import log
from typing import Any, NamedTuple

from dq_pipeline.config.libraries import np, scipy, sklearn
from dq_pipeline.models.evidence import Evidence, Witness
from dq_pipeline.models.learner import Vectors
from dq_pipeline.models.likeness import Index, Numbers, Places, largest, on_one_thread, stacked

_NEAREST = (3, 10)
_KERNEL_ROWS, _STEPS = 250, 200
# A handful of blanks says little about the share, so it is drawn towards 1 in 50.
_PRIOR_NOVEL, _PRIOR_BLANKS = 0.5, 25
_CAUTION = 1.5
"""The best-disguised texts are too rare in rehearsals for their odds to be learnt in full."""


class Batch(NamedTuple):
    """Texts, each with what a witness makes of its likeliest value."""

    values: Sequence[str]
    best: Numbers
    """The chance of each of these values."""
    chances: Sequence[dict[str, float]]
    features: Numbers
    """The first is the linear model's score."""
    vectors: Vectors
    known_values: Sequence[str]
    known_vectors: Vectors

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        chances: Sequence[dict[str, float]],
        vectors: Vectors,
        witness: Witness,
        chosen: Sequence[int],
    ) -> Batch:
        """The batch of the texts at the `chosen` places."""
        starts = [0, *accumulate(map(len, evidence.candidates))]
        values = {at: max(chances[at], key=chances[at].__getitem__) for at in chosen}
        rows = [starts[at] + evidence.candidates[at].index(value) for at, value in values.items()]
        return cls(
            list(values.values()),
            np.array([chances[at][value] for at, value in values.items()]),
            [chances[at] for at in chosen],
            evidence.features[rows],
            vectors[list(chosen)],
            [example.value for example in witness.examples],
            witness.vectors[-1],
        )


class Rehearsal(NamedTuple):
    """Held-out rows, judged by a witness from which some values were hidden."""

    batch: Batch
    is_novel: Sequence[bool]


class Finding(NamedTuple):
    answerable: Numbers
    """For each text, the chance that its right value is a known one."""
    is_in_crowd: Sequence[bool]
    """Whether it and most of its nearest blanks more likely than not have no known value."""
    typical: Numbers
    """The chances of held-out rows, were they among these blanks."""


class Novelty:
    def __init__(self, rehearsals: Sequence[Rehearsal]) -> None:
        self._rehearsals = rehearsals
        self._is_novel = np.concatenate([rehearsal.is_novel for rehearsal in rehearsals])
        self._best = np.concatenate([rehearsal.batch.best for rehearsal in rehearsals])
        self._fitted: dict[int, tuple[Any, Any, Numbers]] = {}

    @on_one_thread
    def among(self, batch: Batch) -> Finding:
        # A crowd shows better among more texts, so both sides are cut into pools of like size.
        size = min(len(r.is_novel) for r in self._rehearsals)
        size = min(size, 1 << (len(batch.values).bit_length() - 1))
        overall, likely, rehearsed = self._models(size)
        features, neighbours = _in_pools(batch, size)
        ratios, share = self._ratios(overall, features), float(self._is_novel.mean())
        for _ in range(_STEPS):
            novel = 1 - _answerable(ratios, share)
            share = (novel.sum() + _PRIOR_NOVEL) / (len(novel) + _PRIOR_BLANKS)
        is_novel = novel > 0.5
        crowded = np.zeros_like(is_novel)
        for pool, near in neighbours:
            crowded[pool] = is_novel[pool] & (is_novel[near].sum(axis=1) > _NEAREST[-1] / 2)
        typical = self._best * _answerable(_CAUTION * self._ratios(likely, rehearsed), share)
        answerable = _answerable(_CAUTION * self._ratios(likely, features), share)
        return Finding(answerable, crowded.tolist(), typical[~self._is_novel])

    def _models(self, size: int) -> tuple[Any, Any, Numbers]:
        """One model for all texts, and one for those with a likely value, where errors matter."""
        if size not in self._fitted:
            features = np.vstack([_in_pools(r.batch, size)[0] for r in self._rehearsals])
            is_likely, overall = self._best > 0.5, _fit(features, self._is_novel)
            likely = overall
            if min(np.bincount(self._is_novel[is_likely], minlength=2)) >= features.shape[1]:
                likely = _fit(features[is_likely], self._is_novel[is_likely])
            self._fitted[size] = overall, likely, features
        return self._fitted[size]

    def _ratios(self, model: Any, features: Numbers) -> Numbers:
        """How many times likelier these features are for a novel text than for another."""
        share = self._is_novel.mean()
        odds = np.exp(model.decision_function(features).clip(-30, 30))
        return np.asarray(odds * (1 - share) / share)


def _answerable(ratios: Numbers, share: float) -> Numbers:
    return (1 - share) / (share * ratios + 1 - share)


def _fit(features: Numbers, is_novel: Any) -> Any:
    model = sklearn.pipeline.make_pipeline(
        sklearn.preprocessing.StandardScaler(),
        sklearn.linear_model.LogisticRegression(max_iter=1_000),
    )
    return model.fit(features, is_novel)


class _Group(NamedTuple):
    """Blanks of one pool for which the same value is proposed."""

    places: Places
    alike: Numbers
    ratio: float
    """How many blanks the pool has for each known row."""


def _in_pools(batch: Batch, size: int) -> tuple[Numbers, list[tuple[Places, Places]]]:
    """Each text's features. And each pool's places, with those of its texts' nearest in it."""
    count, known = len(batch.values), _places(batch.known_values)
    pools, neighbours = max(1, count // size), []
    nearby, by_value = np.zeros((count, 3 * len(_NEAREST))), np.zeros((count, 5))
    facing: dict[tuple[str, int, int], list[_Group]] = defaultdict(list)
    """By value and by which of how many parts of its known rows, the groups compared with it."""
    for pool in (np.arange(first, count, pools) for first in range(pools)):
        vectors, ratio = batch.vectors[pool], len(pool) / len(batch.known_values)
        alike = Index(vectors).likeness(vectors)
        for value, own in _places([batch.values[at] for at in pool.tolist()]).items():
            rows = len(known.get(value, ()))
            by_value[pool[own], :3] = _excess(1 - batch.best[pool[own]], rows * ratio + 1)
            parts = -(-max(len(own), rows) // _KERNEL_ROWS)
            for first in range(min(parts, len(own))):
                part = own[first::parts]
                facing[value, first, parts].append(_Group(pool[part], alike[part][:, part], ratio))
        np.fill_diagonal(alike, -1)
        near, likeness = largest(alike, min(_NEAREST[-1], max(1, len(pool) - 1)))
        nearby[pool] = _nearby(batch, pool, pool[near], likeness)
        neighbours.append((pool, pool[near]))
    for (value, first, parts), groups in facing.items():
        places = np.concatenate([group.places for group in groups])
        theirs = batch.known_vectors[known.get(value, [])[first::parts]]
        by_value[places, 3:] = _blankness(batch, groups, batch.vectors[places], theirs)
    sureness = scipy.special.logit(batch.best.clip(1e-4, 1 - 1e-4))
    return np.column_stack([sureness, batch.features, nearby, by_value]), neighbours


def _places(values: Sequence[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = defaultdict(list)
    for at, value in enumerate(values):
        places[value].append(at)
    return places


def _nearby(batch: Batch, pool: Places, nearest: Places, alike: Numbers) -> Numbers:
    """How sure the witness is of a text's nearest texts, and of the same value for them."""
    chances, values = batch.chances, batch.values
    same = [
        chances[other].get(values[at], 0.0)
        for at, near in zip(pool.tolist(), nearest.tolist(), strict=True)
        for other in near
    ]
    figures = np.reshape(same, nearest.shape), batch.best[nearest], batch.features[nearest, 0]
    weights = alike**2 + 1e-9
    means = [np.average(f[:, :k], 1, weights[:, :k]) for k in _NEAREST for f in figures]
    return np.column_stack(means)


def _excess(doubts: Numbers, expected: float) -> tuple[float, float, float]:
    """Whether a value is proposed more often, and more doubtfully, than it is known."""
    count, doubt = len(doubts), doubts.sum()
    return log((count + 1) / expected), log((doubt + 1) / expected), (doubt + 0.5) / (count + 3)


def _blankness(batch: Batch, groups: Sequence[_Group], blanks: Vectors, known: Vectors) -> Numbers:
    """Predict, leaving each out, that a text is a blank and a doubtful one.

    Each group makes a kernel ridge regression with the known rows. By the Schur complement, the
    known rows' block of the kernel is solved once for all groups.
    """
    rows = known.shape[0]
    kernel, across = np.split(Index(known).likeness(stacked(known, blanks)), [rows])
    solved = np.linalg.solve(kernel + np.eye(rows), across.T).T
    found, end = [], 0
    for places, alike, ratio in groups:
        own, end = slice(end, end + len(places)), end + len(places)
        inverse = np.linalg.inv(alike + np.eye(len(places)) - solved[own] @ across[own].T)
        usual = ratio / (1 + ratio)
        targets = np.column_stack([np.full(len(places), 1 - usual), 1 - batch.best[places]])
        unexplained = targets + np.outer(solved[own].sum(axis=1), [usual, 0])
        found.append((targets - inverse @ unexplained / np.diag(inverse)[:, None]) / ratio)
    return np.vstack(found)
