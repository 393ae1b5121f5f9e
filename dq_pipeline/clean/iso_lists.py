"""ISO's countries, currencies and languages, and the other names that people give them."""

import gettext
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from dq_pipeline.config.names import fold

IsoList = Literal["countries", "currencies", "languages"]
IsoForm = Literal["name", "alpha_2", "alpha_3"]

_CATALOGS = {"countries": "iso3166-1", "currencies": "iso4217", "languages": "iso639-3"}
_NAMES = ("name", "common_name", "official_name")
_EVERYDAY_NAMES = {
    "ARE": "UAE",
    "BRN": "Brunei",
    "CIV": "Ivory Coast",
    "COD": "DRC, DR Congo, Congo-Kinshasa, Democratic Republic of the Congo",
    "COG": "Congo-Brazzaville",
    "CPV": "Cape Verde",
    "GBR": "UK, Great Britain, Britain, England, Scotland, Wales, Northern Ireland",
    "IRL": "Republic of Ireland",
    "KOR": "Republic of Korea",
    "MMR": "Burma",
    "NLD": "Holland",
    "RUS": "Russia",
    "SWZ": "Swaziland",
    "TLS": "East Timor",
    "TUR": "Turkey",
    "USA": "US, USA",
    "VAT": "Vatican, Vatican City",
}
_NOT_A_CODE = ("NA", "NAN", "XXX")
"""These stand for no value more often than for Namibia or any other entry."""


def _key(name: str) -> str:
    plain = fold(name).replace(".", "").replace("&", " and ")
    return re.sub(r"\bst\b", "saint", " ".join(re.findall(r"[^\s,-]+", plain))).removeprefix("the ")


@dataclass(frozen=True)
class Iso:
    name: IsoList
    form: IsoForm

    @cached_property
    def values(self) -> list[str]:
        return sorted({self._value(entry) for entry in self._entries})

    @cached_property
    def english_names(self) -> dict[str, str]:
        """Those that mean one entry. Only these are matched in spite of a typo."""
        names = (name for entry in self._entries for name in self._names_of(entry))
        return {name: value for name in names if (value := self.match(name)) not in (None, name)}

    def match(self, text: str) -> str | None:
        """A code must be in capitals, as `no` and `it` are words."""
        if (code := text.strip().replace(".", "")) in self._codes:
            return self._codes[code]
        key = _key(text)
        found = self._english.get(key) or self._translated.get(key, set())
        return next(iter(found)) if len(found) == 1 else None

    @cached_property
    def _entries(self) -> list[Any]:
        import pycountry

        entries = list(getattr(pycountry, self.name))
        # ISO 639-3 has thousands of languages, and one for nearly any short word.
        return [e for e in entries if self.name != "languages" or hasattr(e, "alpha_2")]

    def _value(self, entry: Any) -> str:
        if self.form == "name" and entry.name == "Congo":  # People write that for both.
            return str(entry.official_name)
        return str(getattr(entry, self.form))

    def _names_of(self, entry: Any) -> Iterator[str]:
        for name in filter(None, (getattr(entry, field, None) for field in _NAMES)):
            yield name
            if (bare := re.sub(r" \(.*\)$", "", name)) not in self._full_names:
                yield bare
        if self.name == "countries":
            yield from filter(None, _EVERYDAY_NAMES.get(entry.alpha_3, "").split(", "))

    @cached_property
    def _full_names(self) -> set[str]:
        return {entry.name for entry in self._entries}

    @cached_property
    def _codes(self) -> dict[str, str]:
        return {
            code.upper(): self._value(entry)
            for entry in self._entries
            for field in ("alpha_2", "alpha_3")
            if (code := getattr(entry, field, "")) and code.upper() not in _NOT_A_CODE
        }

    @cached_property
    def _english(self) -> Mapping[str, set[str]]:
        return self._by_key([gettext.NullTranslations()])

    @cached_property
    def _translated(self) -> Mapping[str, set[str]]:
        import pycountry

        catalogs = []
        for path in Path(pycountry.LOCALES_DIR).glob(f"*/LC_MESSAGES/{_CATALOGS[self.name]}.mo"):
            with path.open("rb") as file:
                catalogs.append(gettext.GNUTranslations(file))
        return self._by_key(catalogs)

    def _by_key(self, catalogs: Sequence[gettext.NullTranslations]) -> dict[str, set[str]]:
        """A name also fits the entries whose name starts with it and a comma, as `Korea` does."""
        found = defaultdict(set)
        for entry in self._entries:
            value, names = self._value(entry), set(self._names_of(entry))
            for name in {catalog.gettext(name) for catalog in catalogs for name in names}:
                for part in {name, name.partition(",")[0]}:
                    found[_key(part)].add(value)
        return dict(found)


iso_list = cache(Iso)
