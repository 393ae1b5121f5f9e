"""The allowed value that a misspelt or decorated text clearly means."""

import gettext
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.repairs.likelihood import NameModel
from dq_pipeline.clean.repairs.vocabulary import foreign_vocabulary, is_everyday_word, is_word
from dq_pipeline.config.libraries import pycountry, rapidfuzz
from dq_pipeline.config.names import fold, in_usual_width
from dq_pipeline.models.base import words


def place_key(name: str) -> str:
    return " ".join(words(name))


def is_place(name: str) -> bool:
    """Whether the name is a country, or a country's state, province or region."""
    return place_key(name) in _regions() or place_key(name) in _countries()


def are_one_place(name: str, other: str) -> bool:
    """Whether two names have the same region code, as Orense and Ourense do."""
    codes, others = (_regions().get(place_key(place), set()) for place in (name, other))
    return bool(codes & others)


def is_coded_as(name: str, code: str) -> bool:
    """Whether `code` is the named region's ISO code, as SP is for São Paulo."""
    codes = _regions().get(place_key(name), ())
    return any(region.partition("-")[2].lower() == place_key(code) for region in codes)


class Homeland:
    """The country whose regions a list names, if there is one."""

    def __init__(self, values: Iterable[str], groups: Iterable[str]) -> None:
        self._by_name = {value: _countries_with(value) for value in values}
        self._by_group = {group: _countries_with(group, coded=True) for group in groups}
        everything = (*self._by_name.values(), *self._by_group.values())
        votes = Counter(code for codes in everything for code in codes).most_common(2)
        leads = len(votes) == 1 or (len(votes) == 2 and votes[0][1] > votes[1][1])
        self._code = votes[0][0] if leads else None
        self._has_most = leads and 2 * votes[0][1] > len(self._by_group or self._by_name)

    def is_named_by(self, remark: str, value: str, group: str) -> bool:
        """Whether the remark only says that the value is in this country."""
        countries = self._by_name.get(value, set()) | self._by_group.get(group, set())
        if not self._code or not (self._has_most or self._code in countries):
            return False
        return place_key(remark) in _names_of(self._code)


def _countries_with(region: str, *, coded: bool = False) -> set[str]:
    codes = {*_regions().get(place_key(region), ())}
    codes |= _region_codes().get(region.upper(), set()) if coded else set()
    return {code.partition("-")[0] for code in codes}


@cache
def _regions() -> dict[str, set[str]]:
    """Map region names to ISO codes. `Girona [Gerona]` is two names; `Murcia, Región de` is one."""
    found = defaultdict(set)
    for region in pycountry.subdivisions:
        for name in re.split(r"[\[\]/]", region.name):
            if key := place_key(name.partition(",")[0]):
                found[key].add(region.code)
    return dict(found)


@cache
def _region_codes() -> dict[str, set[str]]:
    """Map the part after the country, such as M, to whole codes, such as ES-M."""
    found = defaultdict(set)
    for region in pycountry.subdivisions:
        found[region.code.partition("-")[2]].add(region.code)
    return dict(found)


@cache
def _countries() -> set[str]:
    return {
        place_key(name)
        for country in pycountry.countries
        for name in _english_names(country.alpha_2)
    }


def _english_names(code: str) -> list[str]:
    country = pycountry.countries.get(alpha_2=code)
    fields = ("name", "common_name", "official_name")
    return [name for field in fields if (name := getattr(country, field, None))]


@cache
def _names_of(code: str) -> set[str]:
    """A country's codes, and its names in every language."""
    names = {code, getattr(pycountry.countries.get(alpha_2=code), "alpha_3", code)}
    english = _english_names(code)
    for path in Path(pycountry.LOCALES_DIR).glob("*/LC_MESSAGES/iso3166-1.mo"):
        with path.open("rb") as file:
            names.update(map(gettext.GNUTranslations(file).gettext, english))
    return set(map(place_key, (*names, *english)))


_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—―−", "-"))
# Unicode files these under punctuation.
_SIGNS = "%‰‱٪#*@&!?¿؟§¶†‡′″"
# A number has its point, its brackets, a short unit, and what joins it to the next one.
_NUMBER = re.compile(
    r"(?:\((?=[\d., ]+\))|(?<!\w)[.,])?\d+(?: ?[^\w\s] ?\d+)*(?:['\"’”]| ?[^\W\d]{1,3}\b)?"
)
# Between two words, or set off by spaces, a dash is only a hyphen.
_MINUS = re.compile(r"^-|-$|(?<=\S)-(?!\w)|(?<!\w)-(?=[^\s-])")
_ROMAN = re.compile(r"\b(?=[ivx])x{0,3}(?:ix|iv|v?i{0,3})(?<=\w)\b(?!['’])")


@lru_cache(maxsize=65_536)
def fixed_parts(text: str) -> tuple[str, ...]:
    """Return these parts in order. Texts that differ in them are different values."""
    plain = unicodedata.normalize("NFD", fold(text).translate(_DASHES))
    numbers = [(found.start(), found[0].replace(" ", "")) for found in _NUMBER.finditer(plain)]
    signs = [found.start() for found in _MINUS.finditer(plain)]
    signs += [at for at, character in enumerate(plain) if _is_sign(character)]
    # A+ B is not A B+.
    placed = [(at, f"{plain[at]} after {_count_words(plain[:at])}") for at in signs]
    return tuple(part for _, part in sorted([*numbers, *placed, *_characters(plain)]))


def roman_numerals(text: str) -> list[str]:
    return _ROMAN.findall(fold(text))


def _is_sign(character: str) -> bool:
    # A lone accent is often typed for an apostrophe.
    return character in _SIGNS or (
        unicodedata.category(character).startswith("S") and character not in "´`"
    )


def _count_words(text: str) -> int:
    return len(re.findall(r"[^\W\d]+", text))


def _characters(plain: str) -> Iterator[tuple[int, str]]:
    """Yield numerals, ideographs and the marks that survive folding (vowels, tones, voicing)."""
    for at, character in enumerate("" if plain.isascii() else plain):
        if unicodedata.category(character).startswith("M"):
            yield at, plain[max(at - 1, 0) : at + 1]
        elif character.isnumeric() or unicodedata.name(character, "").startswith(("CJK", "HANGUL")):
            yield at, character


_SEPARATORS = re.compile(r"[,;/\\|()\[\]]|\s[-–—]|[-–—]\s")
_LAST_WORD = re.compile(r"(?<=\w)[\s-]+(\w+)\s*$")
_LONGEST = 200
_SHORT_NAME = 5
# The least letters that a name needs for one, two and three edits.
_LETTERS_FOR_EDITS = (4, 9, 16)

Names = Mapping[str, list[tuple[str, str]]]
"""Maps the letters and digits of a name to each (name, allowed value) that has them."""


class Match(NamedTuple):
    value: str
    edits: int


class Speller:
    """Matches a text with an allowed value by edit distance, and refuses doubtful matches."""

    def __init__(self, reference: Reference, common: Collection[str] = ()) -> None:
        """`common` lists the folded spellings that are too frequent to be typos."""
        self._reference, self._common = reference, set(common)
        self._names: dict[str | None, Names] = {}

    def resolve(self, text: str, group: str) -> Match | None:
        if len(text) > _LONGEST:
            return None
        if self._reference.iso and _is_code(text):
            return None
        if whole := self._closest(text, group):
            return whole
        parts = [part for part in _SEPARATORS.split(text) if part.strip()]
        if not parts:
            return None
        name, *remarks = parts
        if (ending := _LAST_WORD.search(name)) and fold(ending[1]) == fold(group):
            name = name[: ending.start()]
        if fixed_parts(text.replace("|", ",")) != fixed_parts(name) or (remarks and _is_code(name)):
            return None
        match = self._closest(name, group)
        if match and all(self._adds_nothing(remark, match.value, group) for remark in remarks):
            return match
        return None

    def _adds_nothing(self, remark: str, value: str, group: str) -> bool:
        """Whether a remark only repeats the value, the row's group, or the list's country."""
        if place_key(remark) in (place_key(value), place_key(group)):
            return True
        if is_coded_as(remark, group) or is_coded_as(group, remark):
            return True
        if self._reference.iso:  # Georgia, USA is no country.
            return self._reference.match(remark) == value
        return self._homeland.is_named_by(remark, value, fold(group))

    @cached_property
    def _homeland(self) -> Homeland:
        return Homeland(self._reference.values, self._reference.groups)

    def _closest(self, text: str, group: str) -> Match | None:
        key, names, fixed = _letters(text), self._names_in(group), fixed_parts(text)
        near = rapidfuzz.process.extract(
            key, names.keys(), scorer=rapidfuzz.distance.OSA.distance, score_cutoff=4, limit=None
        )
        edits: dict[str, tuple[int, str]] = {}
        for letters, distance, _ in near:
            for name, value in names[letters]:
                if fixed_parts(name) == fixed:
                    edits.setdefault(value, (int(distance), name))
        if not key or not edits:
            return None
        (value, (distance, name)), *rivals = edits.items()
        lead = 2 if distance > 1 else 1
        if any(rival_distance < distance + lead for _, (rival_distance, _) in rivals[:1]):
            return None
        if distance and (not self._is_typo(text, name, distance) or self._is_real(text, name)):
            return None
        if distance and not self._is_slip(text, name, distance, group):
            return None
        if not distance and roman_numerals(text) not in ([], roman_numerals(name)):
            return None
        # In a code, punctuation has a meaning too: A/B.
        if _is_code(text) and any(sign not in name for sign in re.sub(r"[\w\s.]", "", text)):
            return None
        return Match(value, distance)

    def _is_slip(self, text: str, name: str, distance: int, group: str) -> bool:
        choices = len(self._reference.allowed(group))
        return self._name_model.is_slip(place_key(text), place_key(name), distance, choices)

    @cached_property
    def _name_model(self) -> NameModel:
        return NameModel(map(place_key, (*self._reference.values, *self._reference.aliases)))

    def _is_real(self, text: str, name: str) -> bool:
        """Whether the text may be meant as written: Iceland is no typo of Ireland."""
        if fold(text) in self._common:
            return True
        if is_place(text):
            return not are_one_place(text, name)
        # Words keep their accents here: Jéan is no English word.
        typed, listed = _accented_words(text), _accented_words(name)
        new = [word for word in typed if fold(word) not in words(name)]
        lost = [word for word in listed if fold(word) not in words(text)]
        if new and not is_place(name) and self._are_words_of_the_list([*new, *lost]):
            return True
        if all(map(is_word, listed)) and not is_place(name):
            return all(map(is_word, new))
        # In a place or foreign name, a typo can make a short or rare English word by chance.
        return _are_everyday(new) and (_are_everyday(lost) or _are_everyday(typed))

    def _are_words_of_the_list(self, changed: list[str]) -> bool:
        """Whether all are words of the list's language: Cansado is no typo of Casado."""
        return all(len(word) > 3 and word in self._vocabulary for word in changed)

    @cached_property
    def _vocabulary(self) -> Collection[str]:
        values = self._reference.values
        return foreign_vocabulary([word for value in values for word in _accented_words(value)])

    def _is_typo(self, text: str, listed: str, distance: int) -> bool:
        key, name = _letters(text), _letters(listed)
        if distance > sum(min(len(key), len(name)) >= n for n in _LETTERS_FOR_EDITS):
            return False
        # One other letter makes a short name another word; a swap, or a lost letter, seldom does.
        if len(key) == len(name) <= _SHORT_NAME and sorted(key) != sorted(name):
            return False
        if len(key) == len(name) and key[1:] == name[1:]:  # Zambia is no typo of Gambia.
            return False
        # A Roman numeral or a lone letter tells values apart: Phase II, Plan B.
        lone = {word for word in words(listed) if len(word) == 1}
        if roman_numerals(text) != roman_numerals(listed) or not lone <= set(words(text)):
            return False
        if len(last := words(text)[-1]) == 1 and last not in lone:
            return False
        # An added prefix often negates: atypical, unavailable.
        if key.endswith(name) and key[0] != name[0]:
            return False
        if distance > 1 and (name in key or name.endswith(key)):
            return False
        everywhere = self._names_in("").keys()
        closer = rapidfuzz.process.extractOne(
            key, everywhere, scorer=rapidfuzz.distance.OSA.distance, score_cutoff=distance - 1
        )
        return closer is None

    def _names_in(self, group: str) -> Names:
        reference = self._reference
        known = fold(group) if fold(group) in reference.groups else (None if group else "")
        if known not in self._names:
            allowed = set(reference.allowed(group))
            names: dict[str, list[tuple[str, str]]] = {}
            as_listed = [(value, value) for value in sorted(allowed)]
            for name, value in [*as_listed, *reference.aliases.items()]:
                if value in allowed:
                    names.setdefault(_letters(name), []).append((name, value))
            self._names[known] = dict(sorted(names.items()))
        return self._names[known]


def _letters(text: str) -> str:
    return "".join(words(text))


def _accented_words(text: str) -> list[str]:
    return re.findall(r"\w+", in_usual_width(text).lower())


def _are_everyday(typed_words: list[str]) -> bool:
    return all(len(word) > 3 and is_everyday_word(word) for word in typed_words)


def _is_code(text: str) -> bool:
    return sum(map(str.isalpha, text)) < _LETTERS_FOR_EDITS[0]
