"""The allowed value that a misspelt or decorated text clearly means."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import OSA

from dq_pipeline.clean.reference import Reference
from dq_pipeline.config.names import fold
from dq_pipeline.models.mentions import words

_SEPARATORS = re.compile(r"[,;/\\|()\[\]]|\s[-–—]|[-–—]\s")
# After a name these make it another thing: Paid (partially); Korea, North.
_QUALIFIERS = frozenset(
    (
        *("not", "no", "non", "partial", "partially", "partly", "pending", "maybe", "unconfirmed"),
        *("north", "south", "east", "west", "upper", "lower", "old", "new", "former", "ex", "d c"),
    )
)
_LONGEST = 200
_SHORT_NAME = 5
# The least letters that a name needs for one, two and three edits.
_LETTERS_FOR_EDITS = (4, 9, 16)

Names = Mapping[str, set[str]]
"""Values, by the letters and digits of each of their names."""


class Match(NamedTuple):
    value: str
    edits: int


class Speller:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._names: dict[str | None, Names] = {}

    def resolve(self, text: str, group: str) -> Match | None:
        if len(text) > _LONGEST:
            return None
        if whole := self._closest(text, group):
            return whole
        parts = [part for part in _SEPARATORS.split(text) if words(part)]
        if not parts:
            return None
        name, *after = parts
        decoration = [part for part in after if not _is_group(part, group)]
        if any(_numbers(part) or " ".join(words(part)) in _QUALIFIERS for part in decoration):
            return None
        tokens = words(name)
        if len(tokens) > 1 and tokens[-1] == fold(group):
            name = " ".join(tokens[:-1])
        found = self._closest(name, group)
        # What follows the name is decoration, unless it is another value.
        others = (self._closest(part, group) for part in decoration)
        if not found or _numbers(text) != _numbers(name) or (decoration and _is_code(name)):
            return None
        return found if all(other.value == found.value for other in others if other) else None

    def _closest(self, text: str, group: str) -> Match | None:
        key, names = "".join(words(text)), self._names_in(group)
        near = process.extract(key, names.keys(), scorer=OSA.distance, score_cutoff=4, limit=None)
        edits: dict[str, tuple[int, str]] = {}
        for name, distance, _ in near:
            for value in names[name]:
                edits.setdefault(value, (int(distance), name))
        if not key or not edits:
            return None
        (value, (distance, name)), *rivals = edits.items()
        if rivals and rivals[0][1][0] < distance + (2 if distance > 1 else 1):
            return None
        if distance and not self._is_typo(text, key, name, value, distance):
            return None
        if not distance and _numbers(text) not in ([], _numbers(value)):
            return None
        # In a code or after a name, a sign has a meaning: A/B, Type AB-.
        signs = re.sub(r"[\w\s.]", "", text) if _is_code(text) else re.findall(r"-\s*$", text)
        if any(sign.strip() not in value for sign in signs):
            return None
        return Match(value, distance)

    def _is_typo(self, text: str, key: str, name: str, value: str, distance: int) -> bool:
        if distance > sum(min(len(key), len(name)) >= n for n in _LETTERS_FOR_EDITS):
            return False
        # One other letter makes a short name another word; a swap, or a lost letter, seldom does.
        if len(key) == len(name) <= _SHORT_NAME and sorted(key) != sorted(name):
            return False
        if len(key) == len(name) and key[1:] == name[1:]:  # Zambia is no typo of Gambia.
            return False
        # A number or a lone letter tells values apart: Zone 1, Plan B.
        lone = {word for word in words(value) if len(word) == 1}
        if _numbers(text) != _numbers(value) or not lone <= set(words(text)):
            return False
        # An added prefix often negates: atypical, unavailable.
        if key.endswith(name) and key[0] != name[0]:
            return False
        if distance > 1 and (name in key or name.endswith(key)):
            return False
        everywhere = self._names_in("").keys()
        closer = process.extractOne(key, everywhere, scorer=OSA.distance, score_cutoff=distance - 1)
        return closer is None

    def _names_in(self, group: str) -> Names:
        reference = self._reference
        known = fold(group) if fold(group) in reference.groups else (None if group else "")
        if known not in self._names:
            allowed = set(reference.allowed(group))
            names: dict[str, set[str]] = {}
            for name, value in (*((one, one) for one in allowed), *reference.aliases.items()):
                if value in allowed:
                    names.setdefault("".join(words(name)), set()).add(value)
            self._names[known] = dict(sorted(names.items()))
        return self._names[known]


def _numbers(text: str) -> list[str]:
    return re.findall(r"(?:^[-<>≤≥~])?\d+|\b(?:i{1,3}|iv|vi{0,3}|ix|xi{0,3})\b(?!['’])", fold(text))


def _is_code(text: str) -> bool:
    return sum(map(str.isalpha, text)) < _LETTERS_FOR_EDITS[0]


def _is_group(part: str, group: str) -> bool:
    """The group itself, or a name whose initials are its code."""
    initials = "".join(word[0] for word in words(part) if len(word) > 2)
    return bool(group) and fold(group) in (fold(part), initials)
