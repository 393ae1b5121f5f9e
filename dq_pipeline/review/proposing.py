"""A proposal for each open spelling that has a plausible one, and groups that one key settles.

A proposal is only shown. Nothing is published until a person accepts it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import Any, NamedTuple

from dq_pipeline.clean.reference import Reference
from dq_pipeline.config.libraries import np, rapidfuzz
from dq_pipeline.config.names import fold
from dq_pipeline.models.base import words
from dq_pipeline.models.calibration import Encoder
from dq_pipeline.review.items import Item

MOST_PROPOSED = 5_000
_MOST_EMBEDDED, _CHUNK = 5_000, 500
_PARTS = re.compile(r"[,&/()]| (?:or|and) ")
_SMALL_WORDS = frozenset(
    ["a", "an", "and", "or", "of", "the", "for", "in", "to", "de", "da", "do", "la"]
)
_STEM, _LEAST_SPELLING = 6, 80
_LEAST_WORDS, _LEAST_MEANING, _WORTH_OF_WORDS = 0.5, 0.45, 0.3


class _Name(NamedTuple):
    """A value, a part of one, an alias or a spelling that a person has decided."""

    text: str
    value: str


def _stems(text: str) -> list[str]:
    kept = (word for word in words(text) if word not in _SMALL_WORDS)
    return [word.removesuffix("s")[:_STEM] if len(word) > 3 else word for word in kept]


def _initials(text: str) -> str:
    found = [word[0] for word in words(text) if word not in _SMALL_WORDS]
    return "".join(found) if found[1:] else ""


@dataclass(frozen=True)
class Proposer:
    reference: Reference
    answers: Mapping[str, str]
    """People's earlier answers, by spelling."""
    encode: Encoder | None

    def with_proposals(self, items: Sequence[Item]) -> list[Item]:
        """The items are one column's open spellings. A model's own proposal stays."""
        lacking = [item for item in items if item.value is None][:MOST_PROPOSED]
        found: dict[str, Item] = {}
        for at in range(0, len(lacking), _CHUNK):
            found |= dict(self._proposals(lacking[at : at + _CHUNK]))
        proposed = [found.get(item.item_id, item) for item in items]
        return [item._replace(group=self._group(item)) for item in proposed]

    def _group(self, item: Item) -> str:
        """Without a proposal, spellings of the same words are a group."""
        alike = " ".join(sorted(set(_stems(item.input_text)))) or fold(item.input_text)
        about = f"= {item.value}" if item.value else f"~ {alike} {fold(item.within_value)}"
        return f"{item.pipeline} {item.column_name} {about}"

    def _proposals(self, items: Sequence[Item]) -> Iterator[tuple[str, Item]]:
        texts = [item.input_text[:200] for item in items]
        by_words = np.maximum(np.array(list(map(self._by_words, texts))), self._by_spelling(texts))
        scores, is_plausible = by_words, by_words >= _LEAST_WORDS
        if self.encode and self._vectors is not None:
            by_meaning = self.encode(texts) @ self._vectors.T
            scores = by_meaning + _WORTH_OF_WORDS * by_words
            is_plausible = scores >= _LEAST_MEANING
        for item, own, plausible in zip(items, scores, is_plausible, strict=True):
            allowed = self.reference.allowed(item.within_value)
            places = np.flatnonzero(plausible)
            ranked = (self._names[at] for at in places[np.argsort(-own[places], kind="stable")])
            if name := next((name for name in ranked if name.value in allowed), None):
                yield item.item_id, item.proposing(name.value, f"It is most like “{name.text}”.")

    def _by_words(self, text: str) -> Any:
        """The share of each name's words that the text has, by rarity. Other words cost little."""
        stems, scores = set(_stems(text)), np.zeros(len(self._names))
        for stem in stems:
            for at, share in self._by_stem.get(stem, ()):
                scores[at] += share * (0.9 + 0.1 * min(1, self._lengths[at] / len(stems)))
        short = "".join(words(text))
        for key in (f"short {short}", f"long {_initials(text)}"):
            scores[self._by_initials.get(key, [])] = 0.9
        return scores

    def _by_spelling(self, texts: Sequence[str]) -> Any:
        names = [name.text for name in self._names]
        alike = rapidfuzz.process.cdist(
            texts, names, scorer=rapidfuzz.fuzz.ratio, processor=fold, score_cutoff=_LEAST_SPELLING
        )
        return alike / 100

    @cached_property
    def _names(self) -> list[_Name]:
        values = self.reference.values
        parts = [_Name(part.strip(), value) for value in values for part in _PARTS.split(value)]
        given = [*zip(values, values, strict=True), *self.reference.aliases.items()]
        names = [*map(_Name._make, [*given, *self.answers.items()]), *parts]
        return [name for name in dict.fromkeys(names) if _stems(name.text)]

    @cached_property
    def _lengths(self) -> list[int]:
        return [len(set(_stems(name.text))) for name in self._names]

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[int, float]]]:
        stems = [set(_stems(name.text)) for name in self._names]
        pairs = {(s, name.value) for own, name in zip(stems, self._names, strict=True) for s in own}
        values_with, found = Counter(stem for stem, _ in pairs), defaultdict(list)
        for at, own in enumerate(stems):
            rarity = {s: log(1 + len(self.reference.values) / values_with[s]) for s in own}
            for stem in own:
                found[stem].append((at, rarity[stem] / sum(rarity.values())))
        return dict(found)

    @cached_property
    def _by_initials(self) -> dict[str, list[int]]:
        """`short hr` finds Human Resources, and `long hr` finds HR."""
        found = defaultdict(list)
        for at, name in enumerate(self._names):
            if initials := _initials(name.text):
                found[f"short {initials}"].append(at)
            if name.text.isupper() and len(name.text) > 1:
                found[f"long {fold(name.text)}"].append(at)
        return dict(found)

    @cached_property
    def _vectors(self) -> Any:
        if self.encode and len(self._names) <= _MOST_EMBEDDED:
            return self.encode([name.text for name in self._names])
        return None
