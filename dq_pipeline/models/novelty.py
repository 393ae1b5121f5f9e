"""The chance that a blank's right value is one that no known row has.

Such blanks look like a known value one by one, but they come in crowds, and the crowd is in doubt.
What that looks like is learnt by hiding some values from the known rows. How many of the blanks are
of that kind is estimated from the blanks themselves (Saerens et al., 2002).
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dq_pipeline.models.evidence import Witness, dense
from dq_pipeline.models.learner import Vectors

Numbers = NDArray[np.float64]

_NEAREST = (3, 10)
_KERNEL_ROWS, _STEPS = 250, 200
# A handful of blanks says little about the share, so it is drawn towards 1 in 50.
_PRIOR_NOVEL, _PRIOR_BLANKS = 0.5, 25
_CAUTION = 1.5
"""The best-disguised texts are too rare in rehearsals for their odds to be learnt in full."""


class Batch(NamedTuple):
    """Texts, each with what a witness makes of its likeliest value."""

    values: Sequence[str]
    chances: Sequence[dict[str, float]]
    features: Numbers
    """The first is the linear model's score."""
    vectors: Vectors
    known_values: Sequence[str]
    known_vectors: Vectors

    @classmethod
    def of(
        cls,
        features: Sequence[dict[str, list[float]]],
        chances: Sequence[dict[str, float]],
        vectors: Vectors,
        witness: Witness,
    ) -> "Batch":
        values = [max(chance, key=chance.__getitem__) for chance in chances]
        own = np.array([found[value] for found, value in zip(features, values, strict=True)])
        known = [example.value for example in witness.examples]
        return cls(values, chances, own, vectors, known, witness.vectors[-1])

    @property
    def best(self) -> Numbers:
        return np.array([max(chance.values()) for chance in self.chances])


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
        crowded = [
            bool(own and is_novel[near].sum() > _NEAREST[-1] / 2)
            for own, near in zip(is_novel, neighbours, strict=True)
        ]
        typical = self._best * _answerable(_CAUTION * self._ratios(likely, rehearsed), share)
        answerable = _answerable(_CAUTION * self._ratios(likely, features), share)
        return Finding(answerable, crowded, typical[~self._is_novel])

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
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1_000))
    return model.fit(features, is_novel)


def _in_pools(batch: Batch, size: int) -> tuple[Numbers, list[Any]]:
    """Each text's features, and the places of its nearest texts in its pool."""
    from scipy.special import logit

    count, best = len(batch.values), batch.best
    pools = max(1, count // size)
    known: dict[str, list[int]] = defaultdict(list)
    for at, value in enumerate(batch.known_values):
        known[value].append(at)
    rows: list[Any] = [None] * count
    neighbours: list[Any] = [None] * count
    for pool in (np.arange(first, count, pools) for first in range(pools)):
        alike = dense(batch.vectors[pool] @ batch.vectors[pool].T)
        nearby, nearest = _nearby(batch, pool, alike, best[pool])
        crowd = np.hstack([nearby, _by_value(batch, pool, alike, best[pool], known)])
        for at, row, near in zip(pool.tolist(), crowd, nearest, strict=True):
            rows[at], neighbours[at] = row, pool[near]
    return np.column_stack([logit(best.clip(1e-4, 1 - 1e-4)), batch.features, rows]), neighbours


def _nearby(batch: Batch, pool: Any, alike: Numbers, best: Numbers) -> tuple[Numbers, Any]:
    """How sure the witness is of a text's nearest texts, and of the same value for them."""
    others = alike - 2 * np.eye(len(pool))
    count = min(_NEAREST[-1], max(1, len(pool) - 1))
    nearest = np.argpartition(-others, count - 1)[:, :count]
    order = np.argsort(-np.take_along_axis(others, nearest, 1), kind="stable")
    nearest = np.take_along_axis(nearest, order, 1)
    same = [
        [batch.chances[other].get(batch.values[at], 0.0) for other in near]
        for at, near in zip(pool.tolist(), pool[nearest].tolist(), strict=True)
    ]
    figures = np.array(same), best[nearest], batch.features[pool, 0][nearest]
    weights = np.take_along_axis(alike, nearest, 1) ** 2 + 1e-9
    means = [np.average(f[:, :k], 1, weights[:, :k]) for k in _NEAREST for f in figures]
    return np.column_stack(means), nearest


def _by_value(
    batch: Batch, pool: Any, alike: Numbers, best: Numbers, known: dict[str, list[int]]
) -> Numbers:
    """Whether a value is proposed more often than it is known, and for texts unlike its rows."""
    values = np.array([batch.values[at] for at in pool], dtype=object)
    ratio, figures = len(pool) / len(batch.known_values), np.zeros((len(pool), 5))
    for value, count in Counter(values).items():
        own, rows = np.flatnonzero(values == value), known.get(value, [])
        doubt, expected = (1 - best[own]).sum(), len(rows) * ratio + 1
        counts = np.log((count + 1) / expected), np.log((doubt + 1) / expected)
        figures[own, :3] = *counts, (doubt + 0.5) / (count + 3)
        parts = -(-max(count, len(rows)) // _KERNEL_ROWS)
        for first in range(min(parts, count)):
            part, theirs = own[first::parts], batch.known_vectors[rows[first::parts]]
            across = dense(batch.vectors[pool[part]] @ theirs.T)
            kernel = np.block(
                [[alike[np.ix_(part, part)], across], [across.T, dense(theirs @ theirs.T)]]
            )
            figures[part, 3:] = _blankness(kernel, 1 - best[part], ratio)
    return figures


def _blankness(kernel: Numbers, doubts: Numbers, ratio: float) -> Numbers:
    """Predict, leaving each out, that a text is a blank and a doubtful one. Blanks come first."""
    targets = np.zeros((len(kernel), 2))
    targets[: len(doubts)] = np.column_stack([np.ones(len(doubts)), doubts])
    targets[:, 0] -= ratio / (1 + ratio)
    inverse = np.linalg.inv(kernel + np.eye(len(kernel)))
    left_out = targets - inverse @ targets / np.diag(inverse)[:, None]
    return np.asarray(left_out[: len(doubts)] / ratio)
