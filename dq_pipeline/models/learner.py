"""A linear model of a column, learnt from the rows in which it is known."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from dq_pipeline.config.names import fold
from dq_pipeline.models.base import KnownRow, Task

_ROWS, _VALUES, _FEATURES, _CHARACTERS = 8_000, 200, 100_000, 500
_FEWEST_ROWS, _FOLDS, _ENOUGH_HELD_OUT = 12, 4, 500
_RARE = ""
# The model's scale: 1 is "surely this value" and -1 is "surely not".
_UNSEEN, _UNSURE, _LEAD = -1.0, -0.75, 0.02
_WORTH_OF_A_MENTION = (2.0, 1.0, 0.5, 0.0)

Scores = dict[str, float]


class Learner:
    """It is used only if, on rows held out, it clearly beats guessing the commonest value."""

    def __init__(self, task: Task, named_in: Callable[[str], list[str]]) -> None:
        self._task = task
        self._mention = 0.0
        self._model: Any = None
        rows = task.known[:_ROWS]
        if len(rows) < _FEWEST_ROWS:
            return
        trials: list[tuple[KnownRow, Scores, list[str]]] = []
        for part in range(_FOLDS):
            held = rows[part::_FOLDS]
            model = self._fit([row for at, row in enumerate(rows) if at % _FOLDS != part])
            if model is None:
                return
            texts = [row.text for row in held]
            trials += zip(held, _scores(model, texts), map(named_in, texts), strict=True)
            if len(trials) >= _ENOUGH_HELD_OUT:
                break

        def right(worth: float) -> int:
            return sum(_best(scores, named, worth) == row.value for row, scores, named in trials)

        self._mention = max(_WORTH_OF_A_MENTION, key=right)
        [(_, guessed)] = Counter(row.value for row, _, _ in trials).most_common(1)
        if right(self._mention) - guessed > (len(trials) - guessed) / 4:
            self._model = self._fit(rows)

    def predict(
        self, texts: Sequence[str], named: Sequence[list[str]], allowed: Sequence[set[str]]
    ) -> list[str | None]:
        if self._model is None:
            return [values[0] if len(values) == 1 else None for values in named]
        return [
            _best({v: s for v, s in scores.items() if v in among or v == _RARE}, own, self._mention)
            for scores, own, among in zip(_scores(self._model, texts), named, allowed, strict=True)
        ]

    def _fit(self, rows: Sequence[KnownRow]) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_pipeline, make_union
        from sklearn.svm import LinearSVC

        common = dict(Counter(row.value for row in rows).most_common(_VALUES))
        labels = [row.value if row.value in common else _RARE for row in rows]
        if not 1 < len(set(labels)) <= len(labels) / 2:
            return None
        features = (
            TfidfVectorizer(analyzer=analyzer, sublinear_tf=True, max_features=_FEATURES // 2)
            for analyzer in (self._characters, self._clues)
        )
        model = make_pipeline(make_union(*features), LinearSVC(random_state=0, max_iter=5_000))
        return model.fit([row.text for row in rows], labels)

    def _clues(self, text: str) -> list[str]:
        return ["any", *(f"{name}\t{clue}" for name, clue in clues(self._task, text))]

    def _characters(self, text: str) -> list[str]:
        found = ["any"]
        for name, cell in self._task.cells(text):
            padded = f" {fold(cell[:_CHARACTERS])} "
            found += (
                f"{name}\t{padded[at : at + n]}"
                for n in (3, 4)
                for at in range(len(padded) - n + 1)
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


def _scores(model: Any, texts: Sequence[str]) -> list[Scores]:
    values, margins = model.classes_.tolist(), model.decision_function(texts).tolist()
    rows = ([-one, one] for one in margins) if len(values) == 2 else margins
    return [dict(zip(values, row, strict=True)) for row in rows]


def _best(scores: Scores, named: Sequence[str], mention: float) -> str | None:
    raised = scores | {value: scores.get(value, _UNSEEN) + mention for value in named}
    ranked = sorted(raised, key=raised.__getitem__, reverse=True)[:2]
    best, second, *_ = (*(raised[value] for value in ranked), -2.0, -2.0)
    return (ranked[0] or None) if best > _UNSURE and best - second > _LEAD else None
