"""Choosing among the candidates that a text holds, by the words that lead up to each."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from dq_pipeline.config.libraries import scipy
from dq_pipeline.config.names import fold
from dq_pipeline.models.base import Assessment, Case, Model, Question, Reply, Task

_LEAD_WORDS = 3
_RELIABLE = 0.9
_STEM = 5
# The score of a wording that no known row has, but that says what the value is.
_SELF_EVIDENT = 0.75
_IN_DOUBT = re.compile(
    r"\b(not|no|never|\w+n t|will|would|should|if|unless|before|after|by|until|since"
    r"|expect\w*|estimat\w*|schedul\w*|plann\w*|due|about|around|was to)\b"
)
Words = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Extraction(Task):
    """A task in which each text has allowed values of its own."""

    candidates: Callable[[str], Mapping[str, str]]
    """Maps each candidate as the text spells it, which is what a model sees, to its value."""
    has_pattern: bool
    """Whether the pipeline file says what a candidate looks like."""


class LeadIns(Model):
    """The `builtin` filler and judge of an extraction."""

    def __init__(self, task: Extraction) -> None:
        self.task = task
        self._by_phrase: dict[Words, Counter[bool]] = defaultdict(Counter)
        self._by_word: dict[str, Counter[bool]] = defaultdict(Counter)
        for row in task.known:
            for written, value in task.candidates(row.text).items():
                clause = _clause_before(row.text, written)
                for phrase in _phrases(clause):
                    self._by_phrase[phrase][value == row.value] += 1
                for word in set(clause):
                    self._by_word[word][value == row.value] += 1

    def fill(self, task: Task, questions: Sequence[Question]) -> Iterator[tuple[int, Reply]]:
        for at, (text, allowed) in enumerate(questions):
            odds = {candidate: self._odds(_clause_before(text, candidate)) for candidate in allowed}
            best = [candidate for candidate in allowed if odds[candidate] == max(odds.values())]
            yield at, Reply.of(None if len(best) > 1 else best[0])

    def judge(self, task: Task, cases: Sequence[Case]) -> Iterator[tuple[int, Assessment]]:
        for at, (text, value, allowed) in enumerate(cases):
            supports = {candidate: self._support(text, candidate) for candidate in allowed}
            score, reason = supports.pop(value)
            rival = max(supports, key=supports.__getitem__, default=None)
            yield at, Assessment(score, reason, rival, supports[rival][0] if rival else 0.0)

    def _odds(self, clause: Words) -> float:
        """The odds that the value follows this clause. Each word is a factor, as in naive Bayes."""
        odds = 2.0 if self._names_the_column(clause) else 1.0
        for word in sorted(self._by_word.keys() & clause):
            odds *= (self._by_word[word][True] + 1) / (self._by_word[word][False] + 1)
        return odds

    def _support(self, text: str, written: str) -> tuple[float, str]:
        clause = _clause_before(text, written)
        doubt = _IN_DOUBT.search(" ".join(clause))
        for phrase in _phrases(clause):
            # After a word of doubt, only known rows with the very same clause count.
            if (seen := self._by_phrase.get(phrase)) and (not doubt or phrase == clause):
                # The chance that this wording leads to the value nine times in ten.
                score = float(scipy.stats.beta.sf(_RELIABLE, seen[True] + 0.5, seen[False] + 0.5))
                if seen[False] or score > _SELF_EVIDENT or not self._is_evident(clause):
                    counts = f"{seen[True]} of {seen.total()} known rows"
                    return score, f'In {counts}, the value is what follows "{" ".join(phrase)}".'
        if doubt:
            return 0.0, f'The text says "{doubt[0]}" before {written}.'
        if self._is_evident(clause):
            return _SELF_EVIDENT, f"The text gives {written}, and no known row speaks against it."
        return 0.0, f'No known row has a value after "{" ".join(clause[-_LEAD_WORDS:])}".'

    def _is_evident(self, clause: Words) -> bool:
        return self.task.has_pattern or self._names_the_column(clause)

    def _names_the_column(self, clause: Words) -> bool:
        """Only the name's first word counts: "delivery date" does not name `order_date`."""
        stem = next(iter(_words(self.task.column)), "")[:_STEM]
        return any(word[:_STEM] == stem for word in clause[-_LEAD_WORDS:])


def _words(text: str) -> Words:
    return tuple(re.findall(r"[^\W\d_]+", fold(text)))


def _clause_before(text: str, written: str) -> Words:
    """The words since the last number or punctuation."""
    folded = fold(text)
    found = re.search(rf"(?<![\w/-])(?<!\d[.,]){re.escape(fold(written))}(?![.,/-]?\d)", folded)
    before = folded[: found.start() if found else max(folded.find(fold(written)), 0)]
    return _words(re.split(r"[\d,;!?]|\. ", before.rstrip(". "))[-1])


def _phrases(clause: Words) -> list[Words]:
    """The clause and its endings, longest first. One word, such as "on", tells too little."""
    return list(dict.fromkeys([clause, clause[-_LEAD_WORDS:], clause[-2:]]))
