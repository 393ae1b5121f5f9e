"""A linear model of a column, learnt from the characters and words of its known rows."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from dq_pipeline.config.names import fold
from dq_pipeline.models.base import KnownRow, Task, words

FEATURES, _CHARACTERS = 100_000, 500

Vectors = Any
"""A dense or sparse matrix with a row for each text. The product of two rows is their likeness."""


def characters(task: Task, text: str) -> list[str]:
    """By column, each run of three or four characters."""
    found = ["any"]
    for name, cell in task.cells(text):
        padded = f" {fold(cell[:_CHARACTERS])} "
        found += (
            f"{name}\t{padded[at : at + n]}" for n in (3, 4) for at in range(len(padded) - n + 1)
        )
    return found


def clues(task: Task, text: str) -> list[tuple[str, str]]:
    """By column: each word, how the cell opens, and the shape of one that holds digits."""
    found: list[tuple[str, str]] = []
    for name, whole in task.cells(text):
        cell = fold(whole[:_CHARACTERS])
        found += ((name, f'the word "{word}"') for word in re.findall(r"\w+", cell))
        if opening := re.match(r"\W*\w+\W?", cell):
            found.append((name, f'the opening "{opening[0].strip()}"'))
        if re.search(r"\d", cell):
            shape = re.sub(r"\d", "9", re.sub(r"[^\W\d]+", "a", cell))
            found.append((name, f'the shape "{shape}"'))
            found += ((name, f'the opening "{cell[:size]}"') for size in (2, 3))
    return list(dict.fromkeys(found))


def clue_tokens(task: Task, text: str) -> list[str]:
    return ["any", *(f"{name}\t{clue}" for name, clue in clues(task, text))]


def _clues_and_word_pairs(task: Task, text: str) -> list[str]:
    tokens = clue_tokens(task, text)
    for name, cell in task.cells(text):
        tokens += (f"{name}\t{a} {b}" for a, b in pairwise(words(cell[:_CHARACTERS])))
    return tokens


class TfidfEncoder:
    """TF-IDF of a text's letters, words and pairs of words.

    Features that no known text has still count towards a vector's length, so that a strange text
    with one familiar word is not taken for a familiar text.
    """

    def __init__(self, task: Task, texts: Sequence[str]) -> None:
        import numpy as np
        from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

        self._parts = []
        for analyzer in (partial(characters, task), partial(_clues_and_word_pairs, task)):
            hasher = HashingVectorizer(analyzer=analyzer, alternate_sign=False, norm=None)
            counts = hasher.transform(texts)
            lock_name = np.bincount(counts.indices, minlength=counts.shape[1])
            commonest = np.argsort(-lock_name, kind="stable")[: FEATURES // 2]
            kept = np.sort(commonest[lock_name[commonest] > 0])
            self._parts.append((hasher, TfidfTransformer(sublinear_tf=True).fit(counts), kept))

    def __call__(self, texts: Sequence[str]) -> Vectors:
        from scipy import sparse

        parts = [idf.transform(hasher.transform(texts))[:, at] for hasher, idf, at in self._parts]
        return sparse.hstack(parts, format="csr") / math.sqrt(len(parts))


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
        self._model: Any = None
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
            trials += zip(held_out, _scores(model, texts), map(named_in, texts), strict=True)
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
        self, texts: Sequence[str], named: Sequence[list[str]], allowed: Sequence[set[str]]
    ) -> list[str | None]:
        if self._model is None:
            return [values[0] if len(values) == 1 else None for values in named]
        best = []
        for scores, names, among in zip(_scores(self._model, texts), named, allowed, strict=True):
            kept = {v: score for v, score in scores.items() if v in among or v == _RARE}
            best.append(_best(kept, names, self._mention))
        return best

    def _fit(self, rows: Sequence[KnownRow]) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_pipeline, make_union
        from sklearn.svm import LinearSVC

        common = dict(Counter(row.value for row in rows).most_common(VALUES))
        labels = [row.value if row.value in common else _RARE for row in rows]
        if not 1 < len(set(labels)) <= len(labels) / 2:
            return None
        features = (
            TfidfVectorizer(analyzer=analyzer, sublinear_tf=True, max_features=FEATURES // 2)
            for analyzer in (partial(characters, self._task), partial(clue_tokens, self._task))
        )
        model = make_pipeline(
            make_union(*features), LinearSVC(random_state=0, max_iter=200, tol=0.1)
        )
        # Rows that no line separates, or many rare values, show in the held-out scores.
        with warnings.catch_warnings(action="ignore"):
            return model.fit([row.text for row in rows], labels)


def is_hopeless(task: Task) -> bool:
    """A quick trial: do a held-out row's nearest rows, or its text, tell more than a guess?"""
    values = tuple(sorted({row.value for row in task.known}))
    if len(task.known) < _MANY_ROWS or len(values) < _MANY_VALUES:
        return False
    held_out, others = task.known[:_ENOUGH_HELD_OUT], task.known[_ENOUGH_HELD_OUT:][:_TRIAL_ROWS]
    spelling = TfidfEncoder(task, [row.text for row in others[:_MANY_ROWS]])
    ours, theirs = (spelling([row.text for row in rows]) for rows in (held_out, others))
    nearest = (ours @ theirs.T).toarray().argmax(axis=1)
    named_in = task.mentions(values).named_in
    right = sum(
        row.value in (others[at].value, *named_in(row.text)[:1])
        for row, at in zip(held_out, nearest, strict=True)
    )
    [(_, guessed)] = Counter(row.value for row in held_out).most_common(1)
    # Half of what the learner must gain, as a linear model does better than one neighbour.
    return right - guessed < (len(held_out) - guessed) / 8


def _scores(model: Any, texts: Sequence[str]) -> list[Scores]:
    values, margins = model.classes_.tolist(), model.decision_function(texts).tolist()
    rows = ([-margin, margin] for margin in margins) if len(values) == 2 else margins
    return [dict(zip(values, row, strict=True)) for row in rows]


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
