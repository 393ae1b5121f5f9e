"""The runs of characters, clues and pairs of words in many texts, and their TF-IDF vectors."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, count, pairwise
from typing import NamedTuple

from dq_pipeline.config.libraries import np, pa, scipy, sklearn
from dq_pipeline.config.names import fold
from dq_pipeline.models.base import Task, words
from dq_pipeline.models.clues import CHARACTERS_READ, Clue, clues
from dq_pipeline.models.learner import Vectors
from dq_pipeline.models.likeness import Places

_FEATURES_OF_A_KIND = 50_000
_HASHES = 2**20
_BITS_OF_A_CHARACTER = 21


class Tokens(NamedTuple):
    """Each occurrence of a token in some texts. A token is spelt once, however often it occurs."""

    spelt: list[str]
    places: Places
    """For each occurrence, its token's place in `spelt`."""
    owners: Places
    """For each occurrence, its text's place."""

    @classmethod
    def listed(cls, by_text: Sequence[Sequence[Clue]]) -> Tokens:
        numbers: dict[Clue, int] = defaultdict(count().__next__)
        places = np.fromiter(map(numbers.__getitem__, chain.from_iterable(by_text)), np.intp)
        owners = np.repeat(np.arange(len(by_text)), list(map(len, by_text)))
        return cls(list(map("\t".join, numbers)), places, owners)

    @classmethod
    def joined(cls, parts: Iterable[Tokens]) -> Tokens:
        spelt: list[str] = []
        places, owners = [], []
        for part in parts:
            places.append(part.places + len(spelt))
            owners.append(part.owners)
            spelt += part.spelt
        return cls(spelt, np.concatenate(places), np.concatenate(owners))

    def counts(self, features: Places, shape: tuple[int, int]) -> Vectors:
        """How often each text has each feature. A token's feature is -1 if it has none."""
        columns = features[self.places]
        cells = self.owners[columns >= 0], columns[columns >= 0]
        return scipy.sparse.csr_matrix((np.ones(len(cells[0])), cells), shape)


class Tokenized:
    """The tokens of some texts. Each token starts with its column's name."""

    def __init__(self, task: Task, texts: Sequence[str]) -> None:
        self._task, self.texts = task, texts

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def clues(self) -> list[list[Clue]]:
        return [clues(self._task, text) for text in self.texts]

    def characters(self) -> Tokens:
        """Each run of three or four characters."""
        by_column: dict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
        for at, text in enumerate(self.texts):
            for name, cell in self._task.cells(text):
                owners, cells = by_column[name]
                owners.append(at)
                cells.append(f" {fold(cell[:CHARACTERS_READ])} ")
        runs = (_runs(name, *found) for name, found in by_column.items())
        return Tokens.joined([self._in_every_text, *chain.from_iterable(runs)])

    def clue_tokens(self) -> Tokens:
        return Tokens.joined([self._in_every_text, Tokens.listed(self.clues)])

    def clues_and_word_pairs(self) -> Tokens:
        pairs = [
            [
                (name, f"{first} {second}")
                for name, cell in self._task.cells(text)
                for first, second in pairwise(words(cell[:CHARACTERS_READ]))
            ]
            for text in self.texts
        ]
        return Tokens.joined([self.clue_tokens(), Tokens.listed(pairs)])

    @property
    def _in_every_text(self) -> Tokens:
        return Tokens(["any"], np.zeros(len(self), np.intp), np.arange(len(self)))


def _runs(name: str, owners: Sequence[int], cells: Sequence[str]) -> Iterable[Tokens]:
    """A run is numbered by the number of the run that is one shorter, and its last character."""
    joined, lengths = "".join(cells), list(map(len, cells))
    characters = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.int64)
    owner_at, end_at = np.repeat(owners, lengths), np.repeat(np.cumsum(lengths), lengths)
    starts = np.arange(len(joined) - 1)
    numbers = characters[:-1] << _BITS_OF_A_CHARACTER | characters[1:]
    for size in (3, 4):
        fits = starts + size <= end_at[starts]
        starts = starts[fits]
        keys = numbers[fits] << _BITS_OF_A_CHARACTER | characters[starts + size - 1]
        encoded = pa.array(keys).dictionary_encode()
        numbers = encoded.indices.to_numpy().astype(np.int64)
        examples = np.zeros(len(encoded.dictionary), np.intp)
        examples[numbers] = starts
        spelt = [f"{name}\t{joined[start : start + size]}" for start in examples.tolist()]
        yield Tokens(spelt, numbers, owner_at[starts])


class Vocabulary:
    """TF-IDF of the commonest runs of characters and clues of the known texts."""

    def __init__(self, known: Tokenized) -> None:
        self._parts = []
        for read in (Tokenized.characters, Tokenized.clue_tokens):
            tokens = read(known)
            in_order = sorted(range(len(tokens.spelt)), key=tokens.spelt.__getitem__)
            occurrences = np.bincount(tokens.places).astype(float)[in_order]
            kept = np.sort((-occurrences).argsort()[:_FEATURES_OF_A_KIND]).tolist()
            features = {tokens.spelt[in_order[at]]: feature for feature, at in enumerate(kept)}
            idf = sklearn.feature_extraction.text.TfidfTransformer(sublinear_tf=True).fit(
                _counts(tokens, features, len(known))
            )
            self._parts.append((read, features, idf))

    def __call__(self, texts: Tokenized) -> Vectors:
        parts = [
            idf.transform(_counts(read(texts), features, len(texts)), copy=False)
            for read, features, idf in self._parts
        ]
        return scipy.sparse.hstack(parts, format="csr")


def _counts(tokens: Tokens, features: dict[str, int], texts: int) -> Vectors:
    listed = np.array([features.get(token, -1) for token in tokens.spelt])
    return tokens.counts(listed, (texts, len(features)))


class TfidfEncoder:
    """TF-IDF of a text's letters, words and pairs of words.

    Features that no known text has still count towards a vector's length, so that a strange text
    with one familiar word is not taken for a familiar text.
    """

    def __init__(self, known: Tokenized) -> None:
        self._parts = []
        for read in (Tokenized.characters, Tokenized.clues_and_word_pairs):
            counts = _hashed(read(known), len(known))
            texts_with = np.bincount(counts.indices, minlength=counts.shape[1])
            commonest = np.argsort(-texts_with, kind="stable")[:_FEATURES_OF_A_KIND]
            kept = np.sort(commonest[texts_with[commonest] > 0])
            self._parts.append(
                (
                    read,
                    sklearn.feature_extraction.text.TfidfTransformer(sublinear_tf=True).fit(counts),
                    kept,
                )
            )

    def __call__(self, texts: Tokenized) -> Vectors:
        parts = [
            idf.transform(_hashed(read(texts), len(texts)), copy=False)[:, kept]
            for read, idf, kept in self._parts
        ]
        return scipy.sparse.hstack(parts, format="csr") / math.sqrt(len(parts))


def _hashed(tokens: Tokens, texts: int) -> Vectors:
    hasher = sklearn.feature_extraction.FeatureHasher(
        _HASHES, input_type="pair", alternate_sign=False
    )
    features = hasher.transform(((token, 1),) for token in tokens.spelt).indices
    return tokens.counts(features, (texts, _HASHES))
