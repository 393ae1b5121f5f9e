"""A linear model of a column, learnt from the characters and words of its known rows."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from dq_pipeline.config.libraries import sklearn
from dq_pipeline.models.base import KnownRow, Task

Vectors = Any
"""A dense or sparse matrix with a row for each text. The product of two rows is their likeness."""

VALUES = 200
# Training on more rows and more values than these is slow enough to be worth a trial first.
_MANY_ROWS, _MANY_VALUES, _TRIAL_ROWS = 2_000, 50, 8_000
_FEWEST_ROWS, _FOLDS, _ENOUGH_HELD_OUT = 12, 4, 500
_RARE = ""
# The model's scale: 1 is "surely this value" and -1 is "surely not".
_UNSEEN, _UNSURE, _LEAD = -1.0, -0.75, 0.02
_WORTH_OF_A_MENTION = (2.0, 1.0, 0.5, 0.0)

Scores = dict[str, float]


class Learner:
    """Predicts with the model only if, on held-out rows, it clearly beats the commonest value."""

    def __init__(self, task: Task, named_in: Callable[[str], list[str]]) -> None:
        self._task = task
        self._mention = 0.0
        self._model: _Model | None = None
        rows = task.known
        if len(rows) < _FEWEST_ROWS or is_hopeless(task):
            return
        trials: list[tuple[KnownRow, Scores, list[str]]] = []
        for part in range(_FOLDS):
            held_out = rows[part::_FOLDS]
            model = self._fit([row for at, row in enumerate(rows) if at % _FOLDS != part])
            if model is None:
                return
            texts = [row.text for row in held_out]
            named = list(map(named_in, texts))
            trials += zip(held_out, model.scores(texts, named), named, strict=True)
            if len(trials) >= _ENOUGH_HELD_OUT:
                break

        def right(worth: float) -> int:
            return sum(_best(scores, named, worth) == row.value for row, scores, named in trials)

        self._mention = max(_WORTH_OF_A_MENTION, key=right)
        [(_, guessed)] = Counter(row.value for row, _, _ in trials).most_common(1)
        if right(self._mention) - guessed > (len(trials) - guessed) / 4:
            self._model = self._fit(rows)

    @property
    def has_learnt(self) -> bool:
        return self._model is not None

    def predict(
        self, texts: Sequence[str], named: Sequence[list[str]], allowed: Sequence[tuple[str, ...]]
    ) -> list[str | None]:
        if self._model is None:
            return [values[0] if len(values) == 1 else None for values in named]
        scored = zip(self._model.scores(texts, named, allowed), named, strict=True)
        return [_best(scores, names, self._mention) for scores, names in scored]

    def _fit(self, rows: Sequence[KnownRow]) -> _Model | None:
        common = dict(Counter(row.value for row in rows).most_common(VALUES))
        labels = [row.value if row.value in common else _RARE for row in rows]
        if not 1 < len(set(labels)) <= len(labels) / 2:
            return None
        return _Model(self._task, [row.text for row in rows], labels)


class _Model:
    def __init__(self, task: Task, texts: Sequence[str], labels: Sequence[str]) -> None:
        from dq_pipeline.models.tokens import Tokenized, Vocabulary

        known = Tokenized(task, texts)
        self._task, self._encode = task, Vocabulary(known)
        self._machine = sklearn.svm.LinearSVC(random_state=0, max_iter=200, tol=0.1)
        # Rows that no line separates, or many rare values, show in the held-out scores.
        with warnings.catch_warnings(action="ignore"):
            self._machine.fit(self._encode(known), labels)

    def scores(
        self,
        texts: Sequence[str],
        named: Sequence[Sequence[str]],
        allowed: Sequence[tuple[str, ...]] = (),
    ) -> list[Scores]:
        """For each text, the scores that can decide: the two best allowed, and the named."""
        import numpy as np

        from dq_pipeline.models.tokens import Tokenized

        values = self._machine.classes_.tolist()
        margins = self._machine.decision_function(self._encode(Tokenized(self._task, texts)))
        if len(values) == 2:
            margins = np.outer(margins, [-1, 1])
        lists: dict[tuple[str, ...], list[int]] = {}
        for at, listed in enumerate(allowed):
            lists.setdefault(listed, []).append(at)
        for listed, rows in lists.items():
            possible = {*listed, _RARE}
            margins[np.ix_(rows, [value not in possible for value in values])] = -np.inf
        places, found = {value: at for at, value in enumerate(values)}, []
        best_two = np.argpartition(-margins, 1)[:, :2].tolist()
        for row, best, names in zip(margins, best_two, named, strict=True):
            deciding = *best, *(places[name] for name in names if name in places)
            found.append({values[at]: float(row[at]) for at in deciding if row[at] > -np.inf})
        return found


def is_hopeless(task: Task) -> bool:
    """A quick trial: do a held-out row's nearest rows, or its text, tell more than a guess?"""
    values = tuple(sorted({row.value for row in task.known}))
    if len(task.known) < _MANY_ROWS or len(values) < _MANY_VALUES:
        return False
    from dq_pipeline.models.tokens import TfidfEncoder, Tokenized

    def tokenized(rows: Sequence[KnownRow]) -> Tokenized:
        return Tokenized(task, [row.text for row in rows])

    held_out, others = task.known[:_ENOUGH_HELD_OUT], task.known[_ENOUGH_HELD_OUT:][:_TRIAL_ROWS]
    spelling = TfidfEncoder(tokenized(others[:_MANY_ROWS]))
    ours, theirs = spelling(tokenized(held_out)), spelling(tokenized(others))
    nearest = (ours @ theirs.T).toarray().argmax(axis=1)
    named_in = task.mentions(values).named_in
    right = sum(
        row.value in (others[at].value, *named_in(row.text)[:1])
        for row, at in zip(held_out, nearest, strict=True)
    )
    [(_, guessed)] = Counter(row.value for row in held_out).most_common(1)
    # Half of what the learner must gain, as a linear model does better than one neighbour.
    return right - guessed < (len(held_out) - guessed) / 8


def _best(scores: Scores, named: Sequence[str], mention: float) -> str | None:
    raised = scores | {value: scores.get(value, _UNSEEN) + mention for value in named}
    ranked = sorted(raised, key=raised.__getitem__, reverse=True)[:2]
    best, second, *_ = (*(raised[value] for value in ranked), -2.0, -2.0)
    return (ranked[0] or None) if best > _UNSURE and best - second > _LEAD else None


def cannot_learn(task: Task) -> str:
    return (
        f"The known rows do not show how {', '.join(task.sources)} tells {task.column}. "
        "For a usual value, set `fill.default`. For one written in the text, set `fill.extract`."
    )
