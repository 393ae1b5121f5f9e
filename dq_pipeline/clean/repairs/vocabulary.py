"""The words of English and of other languages, from pyspellchecker's lists."""

import gzip
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from importlib.resources import files

from spellchecker import SpellChecker

_OTHER_LANGUAGES = ("es", "fr", "it", "pt", "de", "nl", "ru")
_SAMPLE = 20


def is_word(word: str) -> bool:
    return word in _english()


def is_everyday_word(word: str) -> bool:
    """Whether a word is not rare. The word list gives all rare words the same lowest count."""
    return _english().get(word, 0) > _lowest_count()


def foreign_vocabulary(words: Sequence[str]) -> Collection[str]:
    """The everyday words of the language that has most of these words, and more than English."""
    language = _language_of(tuple(words[:: len(words) // _SAMPLE + 1]))
    return _everyday_words(language) if language else ()


@lru_cache
def _language_of(sample: tuple[str, ...]) -> str | None:
    to_beat = max(sum(map(is_word, sample)), len(sample) // 2)
    if to_beat == len(sample):
        return None
    known = {language: _count_known(sample, language) for language in _OTHER_LANGUAGES}
    best = max(known, key=known.__getitem__)
    return best if known[best] > to_beat else None


def _count_known(words: Sequence[str], language: str) -> int:
    # Searching the packed lists takes a tenth of the time that loading them all would.
    packed = files("spellchecker") / "resources" / f"{language}.json.gz"
    listed = gzip.decompress(packed.read_bytes())
    return sum(f'"{word}"'.encode() in listed for word in words)


@cache
def _everyday_words(language: str) -> frozenset[str]:
    counts = SpellChecker(language=language).word_frequency.dictionary
    lowest = min(counts.values())
    return frozenset(word for word, count in counts.items() if count > lowest)


@cache
def _english() -> dict[str, int]:
    return SpellChecker(language="en").word_frequency.dictionary


@cache
def _lowest_count() -> int:
    return min(_english().values())
