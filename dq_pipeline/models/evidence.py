"""What the known rows say about texts: their nearest texts, linear models and shared clues."""

from __future__ import annotations

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, repeat
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from dq_pipeline.config.libraries import np, scipy, sklearn
from dq_pipeline.models.clues import Clue
from dq_pipeline.models.learner import VALUES, Vectors
from dq_pipeline.models.likeness import Index, Numbers, Places, dense, on_one_thread

if TYPE_CHECKING:
    from numpy.typing import NDArray

NEIGHBOURS = 10
_ITERATIONS, _SMOOTHING = 200, 0.01
# The linear model's score for "surely not", which a value gets if the model does not know it.
_SURELY_NOT = -1.0
# Values are numbered. These stand for one that no example has, and for all the rare ones together.
_UNKNOWN, _RARE = 0, 1

Mask: TypeAlias = "NDArray[np.bool_]"


class Example(NamedTuple):
    text: str
    value: str
    share: float
    """The share of the text's rows that hold this value."""
    clues: Sequence[Clue]


class Texts(NamedTuple):
    """The texts to find evidence for. `vectors` has each encoder's matrix of them."""

    vectors: Sequence[Vectors]
    clues: Sequence[Sequence[Clue]]
    named: Sequence[Sequence[str]]
    allowed: Sequence[tuple[str, ...]]


class Evidence(NamedTuple):
    candidates: list[list[str]]
    """For each text, the values that it might be given."""
    features: Numbers
    """A row for each candidate of each text in turn."""
    nearest: Places
    """For each text, the places of its nearest examples, by embedding or else by spelling."""
    likeness: Numbers
    """How alike each text and its nearest example are."""


class _Sighting(NamedTuple):
    """How texts compare with the examples, under one encoder. Each field has a row for each."""

    values: Places
    """The linear model's best values, the best first."""
    is_allowed: Mask
    scores: Numbers
    opinions: Numbers
    """How far each of the same values is ahead of all others, by each simpler model."""
    near: Places
    """The nearest examples, the most alike first."""
    near_values: Places
    near_is_allowed: Mask
    near_shares: Numbers
    alike: Numbers

    @property
    def favourites(self) -> Places:
        """The two best allowed values, and the nearest. `_UNKNOWN` makes up for any that lack."""
        best = _leading(self.values, self.is_allowed, 2, _UNKNOWN)
        return np.hstack([best, _leading(self.near_values, self.near_is_allowed, 1, _UNKNOWN)])

    def of(self, texts: Places) -> _Sighting:
        fields: Iterable[Vectors] = self
        return _Sighting(*(field[texts] for field in fields))

    def features(self, values: Places) -> list[Numbers]:
        """The features of one value for each text."""
        is_own, agrees = self.values == values[:, None], self.near_values == values[:, None]
        score = _leading(self.scores, is_own, 1, _SURELY_NOT)[:, 0]
        lead = score - _leading(self.scores, self.is_allowed & ~is_own, 1, _SURELY_NOT)[:, 0]
        weights = self.near_shares * self.alike * self.near_is_allowed
        total, agreeing = weights.sum(axis=1), (weights * agrees).sum(axis=1)
        vote = np.divide(agreeing, total, out=np.zeros_like(total), where=total > 0)
        farthest = self.alike[:, -1:]
        nearest_for = _leading(self.alike, self.near_is_allowed & agrees, 3, farthest)
        against = _leading(self.alike, self.near_is_allowed & ~agrees, 1, farthest)
        nearness = nearest_for[:, 0], nearest_for.mean(axis=1), against[:, 0], self.alike[:, 0]
        leads = (
            _leading(opinion, is_own, 1, opinion.min(axis=1, keepdims=True, initial=0))[:, 0]
            for opinion in self.opinions.swapaxes(0, 1)
        )
        return [score, lead, vote, *nearness, *leads]


def _leading(figures: Vectors, is_wanted: Mask, count: int, filler: Vectors) -> Vectors:
    """The first `count` wanted figures of each row, made up with `filler`."""
    found = np.full((len(figures), count), filler, dtype=figures.dtype)
    ranks = is_wanted.cumsum(axis=1)
    rows, columns = np.nonzero(is_wanted & (ranks <= count))
    found[rows, ranks[rows, columns] - 1] = figures[rows, columns]
    return found


class _Numbering:
    """Numbers the examples' values, so that they can be compared in arrays."""

    def __init__(self, values: Iterable[str]) -> None:
        self.names = ["", "", *sorted(set(values))]
        self._numbers = {name: at for at, name in enumerate(self.names) if at > _RARE}

    def of(self, values: Iterable[str], missing: int = _UNKNOWN) -> Places:
        return np.fromiter(map(self._numbers.get, values, repeat(missing)), np.intp)


class _ValueSets:
    """Sets of numbered values, such as those allowed for each text."""

    def __init__(self, sets: Sequence[Collection[str]], numbering: _Numbering) -> None:
        self._width = len(numbering.names)
        owners = np.repeat(np.arange(len(sets)), list(map(len, sets)))
        values = numbering.of(chain.from_iterable(sets))
        self._members = (owners * self._width + values)[values != _UNKNOWN]

    def have(self, sets: Places, values: Places) -> Mask:
        return np.isin(sets * self._width + values, self._members)


class _Allowed:
    """The values that each text may be given. Most texts share one list."""

    def __init__(self, allowed: Sequence[tuple[str, ...]], numbering: _Numbering) -> None:
        lists: dict[tuple[str, ...], int] = {}
        self._list_of = np.array([lists.setdefault(values, len(lists)) for values in allowed])
        self._lists = _ValueSets(list(lists), numbering)

    def __call__(self, texts: Places, values: Places) -> Mask:
        return self._lists.have(self._list_of[texts], values)


class Witness:
    """Finds evidence among examples. `vectors` has each encoder's matrix of the examples."""

    def __init__(self, examples: Sequence[Example], vectors: Sequence[Vectors]) -> None:
        self.examples, self.vectors = examples, vectors
        self._numbering = _Numbering(example.value for example in examples)
        self._values = self._numbering.of(example.value for example in examples)
        self._shares = np.array([example.share for example in examples])
        self._indexes = [Index(vector) for vector in vectors]
        self._linear = [_Linear(examples, vector, self._numbering) for vector in vectors]
        self._clues = _Clues(examples, self._numbering)

    @on_one_thread
    def evidence(self, texts: Texts, proposed: Sequence[str] | None = None) -> Evidence:
        """With `proposed`, each text's proposed value is among its candidates."""
        allowed, names = _Allowed(texts.allowed, self._numbering), self._numbering.names
        sightings = [self._sighting(at, vector, allowed) for at, vector in enumerate(texts.vectors)]
        favourites = np.hstack([sighting.favourites for sighting in sightings]).tolist()
        candidates = [
            sorted(
                {
                    *named,
                    *(names[value] for value in favourites[at] if value != _UNKNOWN),
                    *(proposed[at : at + 1] if proposed else ()),
                }
            )
            for at, named in enumerate(texts.named)
        ]
        owners = np.repeat(np.arange(len(candidates)), list(map(len, candidates)))
        values = self._numbering.of(chain.from_iterable(candidates))
        naming = [
            _naming(value, named)
            for own, named in zip(candidates, texts.named, strict=True)
            for value in own
        ]
        features = [
            *(feature for seen in sightings for feature in seen.of(owners).features(values)),
            *self._clues.features(texts.clues, owners, values, allowed),
            np.reshape(naming, (-1, 3)),
        ]
        last = sightings[-1]
        return Evidence(candidates, np.column_stack(features), last.near, last.alike[:, 0])

    def _sighting(self, encoder: int, vectors: Vectors, allowed: _Allowed) -> _Sighting:
        values, scores, opinions = self._linear[encoder].scores(vectors)
        near, alike = self._indexes[encoder].nearest(vectors, NEIGHBOURS)
        texts, near_values = np.arange(len(near))[:, None], self._values[near]
        return _Sighting(
            values=values,
            is_allowed=allowed(texts, values),
            scores=scores,
            opinions=opinions,
            near=near,
            near_values=near_values,
            near_is_allowed=allowed(texts, near_values),
            near_shares=self._shares[near],
            alike=alike,
        )


def _naming(value: str, named: Sequence[str]) -> tuple[bool, bool, bool]:
    """Whether the text names the value, names it first, and names another."""
    if not named:
        return False, False, False
    return value in named, named[0] == value, any(name != value for name in named)


class _Clues:
    """For each clue of the examples: its rarity, and the values of the examples that have it."""

    def __init__(self, examples: Sequence[Example], numbering: _Numbering) -> None:
        by_clue: dict[Clue, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for example in examples:
            for clue in example.clues:
                by_clue[clue][example.value] += example.share
        self._places = {clue: at for at, clue in enumerate(by_clue)}
        # The last place stands for every clue that no example has.
        shares = [*by_clue.values(), {}]
        self._rarity = np.array(
            [math.log((1 + len(examples)) / (1 + sum(own.values()))) for own in shares]
        )
        self._seen_with = _ValueSets(shares, numbering)
        most, values = zip(*map(_likeliest, shares), strict=True)
        self._most, self._likeliest = np.array(most), numbering.of(values)

    def features(
        self, clues: Sequence[Sequence[Clue]], texts: Places, values: Places, allowed: _Allowed
    ) -> list[Numbers]:
        """What its text's clues say for each of these pairs of a text and a value."""
        unseen, own_clues = len(self._places), [clues[text] for text in texts.tolist()]
        pairs = np.repeat(np.arange(len(texts)), list(map(len, own_clues)))
        places = map(self._places.get, chain.from_iterable(own_clues), repeat(unseen))
        clue, value = np.fromiter(places, np.intp), values[pairs]
        most, likeliest, rarity = self._most[clue], self._likeliest[clue], self._rarity[clue]
        is_strange = ~self._seen_with.have(clue, value)

        def highest(figures: Numbers, is_counted: Mask) -> Numbers:
            found = np.zeros(len(texts))
            np.maximum.at(found, pairs[is_counted], figures[is_counted])
            return found

        total = np.bincount(pairs, rarity, len(texts))
        return [
            highest(most, likeliest == value),
            highest(most, (likeliest != value) & allowed(texts[pairs], likeliest)),
            np.bincount(pairs, rarity * is_strange, len(texts)) / np.where(total, total, 1),
            highest(rarity, is_strange & (clue != unseen)),
        ]


def _likeliest(shares: dict[str, float]) -> tuple[float, str]:
    """One more example, which disagrees, keeps a rare clue from looking certain."""
    most, value = max(((share, value) for value, share in shares.items()), default=(0.0, ""))
    return most / (sum(shares.values()) + 1), value


class _Linear:
    """For each of the commonest values: a support vector machine, and simpler models.

    Those are the value's centroid and, for counted features, naive Bayes. They err elsewhere.
    """

    def __init__(
        self, examples: Sequence[Example], vectors: Vectors, numbering: _Numbering
    ) -> None:
        common = dict(Counter(example.value for example in examples).most_common(VALUES))
        labels = [example.value if example.value in common else "" for example in examples]
        values, places = np.unique(labels, return_inverse=True)
        self._values = numbering.of(values.tolist(), _RARE)
        shares = [example.share for example in examples]
        members = scipy.sparse.csr_matrix(
            (shares, (places, range(len(examples)))), dtype=np.float32
        )
        totals = members @ vectors.astype(np.float32)
        self._simpler = [(sklearn.preprocessing.normalize(totals).T, np.zeros(len(values)))]
        if scipy.sparse.issparse(totals):
            sizes = np.ravel(totals.sum(axis=1)) + _SMOOTHING * totals.shape[1]
            self._simpler.append(((totals / _SMOOTHING).log1p().T, np.log(sizes / _SMOOTHING)))
        if len(self._values) > 1:
            model = sklearn.svm.LinearSVC(dual=True, tol=0.1, max_iter=_ITERATIONS, random_state=0)
            # Rows that no line separates, or many rare values, show in the held-out scores.
            with warnings.catch_warnings(action="ignore"):
                model.fit(vectors, labels, sample_weight=shares)
            self._weights, self._offsets = model.coef_.T.copy(), model.intercept_

    def scores(self, vectors: Vectors) -> tuple[Places, Numbers, Numbers]:
        """For each text, the machine's best values and scores, and each other model's leads."""
        if len(self._values) == 1:
            nothing = np.zeros((vectors.shape[0], len(self._simpler), 0))
            return nothing[:, 0].astype(np.intp), nothing[:, 0], nothing
        margins = vectors @ self._weights + self._offsets
        if len(self._values) == 2:
            margins = margins * [-1, 1]
        best = (-margins).argsort(kind="stable")[:, :NEIGHBOURS]
        lengths, leads = np.asarray(vectors.sum(axis=1)).reshape(-1, 1), []
        for weights, cost in self._simpler:
            scores = dense(vectors @ weights) - lengths * cost
            second, first = np.split(np.sort(scores)[:, -2:], 2, axis=1)
            scores = np.take_along_axis(scores, best, axis=1)
            leads.append(scores - np.where(scores == first, second, first))
        return self._values[best], np.take_along_axis(margins, best, axis=1), np.stack(leads, 1)
