"""A category that people typed by hand: a few common values, and many spellings around them."""

from collections import Counter
from typing import Any

from dq_pipeline.clean.iso_lists import iso_list
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.repairs.distance import Speller
from dq_pipeline.config.names import find_name, fold
from dq_pipeline.survey.draft import DraftColumn, YamlEntry
from dq_pipeline.survey.profile import value_counts
from dq_pipeline.survey.source import OpenSource

_MOST_SPELLINGS, _MOST_VALUES, _LONGEST = 5_000, 60, 200
_COVERED, _LEAST_SHARE, _LEAST_ROWS, _FEWEST_VARIANTS = 0.85, 0.002, 5, 3
_FAR_RARER = 4
"""A spelling is a slip only if it is this many times rarer than the value that it is like."""


def hand_typed(source: OpenSource, draft: DraftColumn) -> bool:
    """Suggest `values`, `aliases` and `standardize`, if the column is such a category."""
    profile = draft.profile
    is_small = 2 < profile.distinct <= min(_MOST_SPELLINGS, profile.present / 3)
    # `standardize` would copy a table that can be checked in place, and adds provenance columns.
    clashes = any(
        find_name(f"{draft.name}_{end}", source.rows.columns) for end in ("source", "typed")
    )
    if (
        not is_small
        or clashes
        or "files" not in source.settings
        or (profile.max_length or 0) > _LONGEST
    ):
        return False
    found = source.store.warehouse.rows(value_counts(source.rows, profile.column, _MOST_SPELLINGS))
    rows = Counter({text: count for text, count in found if fold(text)})
    countries = _as_countries(rows)
    if not (settings := countries or _as_own_list(rows)):
        return False
    draft.has_own_list = not countries
    draft.settings += [
        *settings,
        YamlEntry("standardize", True, "other spellings go to `dq review`"),
    ]
    draft.respelt = True
    return True


def _as_countries(rows: Counter[str]) -> list[YamlEntry]:
    """Codes alone may as well be states, so most rows must spell a country out."""
    countries = iso_list("countries", "name")
    if not any(len(text) > 3 and countries.match(text) for text, _ in rows.most_common(3)):
        return []
    meant = {text: value for text in rows if (value := countries.match(text))}
    covered = sum(rows[text] for text in meant)
    if covered < _COVERED * rows.total() or len(meant) == len(set(meant.values())):
        return []
    evidence = f"{covered:,} of {rows.total():,} rows name one, in {len(meant):,} spellings"
    return [YamlEntry("values", {"list": "countries"}, evidence)]


def _as_own_list(rows: Counter[str]) -> list[YamlEntry]:
    spelt, totals = dict[str, str](), Counter[str]()
    for text, count in rows.most_common():
        totals[spelt.setdefault(fold(text), text.strip())] += count
    least = max(_LEAST_ROWS, _LEAST_SHARE * rows.total())
    values: list[str] = []
    aliases: dict[str, Any] = {}
    for text, count in totals.most_common(_MOST_VALUES):
        if count < least:
            break
        commoner = [value for value in values if totals[value] >= _FAR_RARER * count]
        if meant := _meant(text, commoner):
            aliases[text] = meant
        else:
            values.append(text)
    speller = Speller(Reference(((value, None) for value in values), aliases))
    listed = {*values, *aliases}
    slips = [text for text in totals if text not in listed and speller.resolve(text, "")]
    covered = sum(totals[text] for text in (*listed, *slips))
    variants = len(rows) - len(totals) + len(slips) + len(aliases)
    is_open = len(totals) > len(values)
    if (
        not (values[1:] and is_open)
        or variants < _FEWEST_VARIANTS
        or covered < _COVERED * rows.total()
    ):
        return []
    evidence = f"{covered:,} of {rows.total():,} rows, which have {len(rows):,} spellings"
    also = [YamlEntry("aliases", aliases, "common, and like a far commoner one")] if aliases else []
    return [YamlEntry("values", sorted(values), evidence), *also]


def _meant(text: str, values: list[str]) -> str | None:
    """The value of which the text is a slip, or the initials."""
    if match := Speller(Reference(((value, None) for value in values), {})).resolve(text, ""):
        return match.value
    short = text.replace(".", "")
    own = [v for v in values if short == "".join(w[0] for w in v.split() if w[0].isupper())]
    return own[0] if len(own) == 1 and len(short) > 1 else None
