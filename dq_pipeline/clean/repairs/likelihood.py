"""Whether an unlisted text is a slip of the hand, or a name that the list lacks.

The list shows what its names look like. `Itapira` is built like Brazil's towns, so it may be one
although `Itapura` is listed. `Itpaura` is not.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from math import log
from string import ascii_lowercase

_SURE = 0.99
"""As sure as a fill must be by default."""
_CONTEXT = 3
_EDGE = "\n"
_KEYS = len(ascii_lowercase)
_KINDS_OF_SLIP = 4
"""A letter is lost, added, replaced, or swapped with the next."""

_Followers = dict[str, dict[str, int]]
"""For each run of up to `_CONTEXT` characters, how often each character comes next."""


class NameModel:
    """A character n-gram model of a list's names, with Witten-Bell smoothing."""

    def __init__(self, names: Iterable[str]) -> None:
        self._followers = _followers(set(names))

    def is_slip(self, text: str, name: str, edits: int, choices: int) -> bool:
        """Whether `text` is surely `name` mistyped, if slips and unlisted names are equally common.

        `name` is one of the model's, and the writer had `choices` names to choose from.
        """
        as_slip = _log_chance_of_slip(text, name, edits) - log(choices)
        return as_slip - self._log_chance_as_new(text, name) >= log(_SURE / (1 - _SURE))

    def _log_chance_as_new(self, text: str, neighbour: str) -> float:
        # The neighbour is left out, or a short list would find all of its own typos plausible.
        own, total = _followers([neighbour]), 0.0
        for before, character in _steps(text):
            chance = 1 / (_KEYS + 1)
            for context in _endings(before):
                if not (seen := self._followers.get(context)):
                    break
                hits, cases, kinds = seen.get(character, 0), sum(seen.values()), len(seen)
                for follower, count in own.get(context, {}).items():
                    hits -= count if follower == character else 0
                    cases -= count
                    kinds -= seen[follower] == count
                if cases:
                    chance = (hits + kinds * chance) / (cases + kinds)
            total += log(chance)
        return total


def _log_chance_of_slip(text: str, name: str, edits: int) -> float:
    """Each slip is of any kind, at any place, and a stray letter is any key."""
    typed, meant = text.replace(" ", ""), name.replace(" ", "")
    only_doubles = _without_doubles(typed) == _without_doubles(meant)
    strays = 0 if only_doubles else (Counter(typed) - Counter(meant)).total()
    return -edits * log(_KINDS_OF_SLIP * len(meant)) - strays * log(_KEYS)


def _without_doubles(text: str) -> list[str]:
    return [character for character, _ in groupby(text)]


def _followers(names: Iterable[str]) -> _Followers:
    followers: _Followers = defaultdict(lambda: defaultdict(int))
    steps = Counter(step for name in names for step in _steps(name))
    for (before, character), count in steps.items():
        for context in _endings(before):
            followers[context][character] += count
    return followers


def _steps(name: str) -> Iterator[tuple[str, str]]:
    """Yield each character, and the name's end, with the characters before it."""
    padded = _EDGE * _CONTEXT + name + _EDGE
    return ((padded[at - _CONTEXT : at], padded[at]) for at in range(_CONTEXT, len(padded)))


def _endings(before: str) -> Iterator[str]:
    return (before[at:] for at in range(_CONTEXT, -1, -1))
