"""What one column's statistics and spellings suggest."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import permutations
from math import inf
from typing import Any, NamedTuple

from dq_pipeline.clean import numbers, times
from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.settings import ColumnRules, read_two_ways
from dq_pipeline.config.names import find_name, fold
from dq_pipeline.survey.categories import hand_typed
from dq_pipeline.survey.draft import DraftColumn, YamlEntry
from dq_pipeline.survey.profile import (
    CODE,
    MARKERS,
    SHOWN_CHARACTERS,
    TOP_VALUES,
    ColumnProfile,
    value_counts,
)
from dq_pipeline.survey.source import OpenSource
from dq_pipeline.warehouse.sql import NUMBERS, ValueType, column, is_in, select

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_YEAR_LAST, _MOST_FORMATS = re.compile(r"\s*\d\d?([-/.])\d\d?\1(\d{4}|\d\d)(?!\d)"), 4


class InferredType(NamedTuple):
    type: ValueType
    options: dict[str, Any]
    """What the column's settings need besides its type."""
    values: list[Any]


def inferred_types(texts: Sequence[str]) -> list[InferredType]:
    """Each type and format that reads all the texts. Several mean that the texts are ambiguous."""
    found: list[InferredType] = []
    for kind, options in _candidates(texts):
        if any(inferred_type.options == options for inferred_type in found):
            continue  # A narrower type fits.
        reader = Reader(ColumnRules.model_construct(None, **options), kind, None)
        reader.observe_currencies(texts)
        try:
            values = [_value(reader.read(text, "") or "", kind) for text in texts]
        except ValueError:
            continue
        # A column of nothing but `F` or `N` is more likely a code.
        if kind != "boolean" or len(set(values)) == 2 or len(texts[0]) > 1:
            found.append(InferredType(kind, options, values))
    if found and all(inferred_type.values == found[0].values for inferred_type in found):
        return found[:1]
    return found


def _candidates(texts: Sequence[str]) -> Iterator[tuple[ValueType, dict[str, Any]]]:
    if not any(text.strip().isdigit() for text in texts):
        yield "boolean", {}
    marks = {numbers.decimal_mark(text) for text in texts} - {None}
    if not any(re.fullmatch(rf"\+.*|{CODE}", text.strip()) for text in texts):
        for mark in ".,":
            if marks <= {mark}:
                yield "integer", {"decimal": mark}
                yield "decimal", {"decimal": mark}
                yield "float", {"decimal": mark}
    if any(map(_YEAR_LAST.match, texts)):
        for order in ("%d %m", "%m %d"):
            if formats := _formats(texts, order):
                written = {"format": formats if formats[1:] else formats[0]}
                yield "date", written
                yield "timestamp", written
    elif not any(times.day_order(text) or text.strip().isdigit() for text in texts):
        yield "date", {}
        yield "timestamp", {}


def _formats(texts: Sequence[str], order: str) -> list[str]:
    """The formats that the texts need, if days and months come in this `order`."""
    found: dict[str, None] = {}
    for text in {re.sub(r"\d", "0", text): text.strip() for text in texts}.values():
        if dated := _YEAR_LAST.match(text):
            day = f"{order} {'%Y' if len(dated[2]) == 4 else '%y'}".replace(" ", dated[1])
            ways = [day + clock for clock in _CLOCKS]
        else:
            ways = [f"%Y-%m-%d{c}" for c in (*_CLOCKS[:3], "T%H:%M:%S", "T%H:%M:%S%z")]
        if not (way := next((way for way in ways if _fits(text, way)), None)):
            return []
        found[way] = None
    is_clear = not any(read_two_ways(*pair) for pair in permutations(found, 2))
    # With only two-digit years, the year may as well come first.
    has_year = any("%Y" in way for way in found)
    return list(found) if is_clear and has_year and len(found) <= _MOST_FORMATS else []


def _fits(text: str, way: str) -> bool:
    try:
        return times.by_format(text, way, 1969) is not None
    except ValueError:
        return False


def _value(plain: str, kind: ValueType) -> Any:
    if kind in NUMBERS:
        if not Decimal(plain).is_finite():
            raise ValueError("a word such as `inf` does not show a column to hold numbers")
        return Decimal(plain)
    return plain if kind == "boolean" else datetime.fromisoformat(plain).replace(tzinfo=None)


MAX_SPELLINGS = 50_000
ROWS_PER_LISTED_VALUE = 3
_MOST_STEPS, _FEW_RUNS = 11, 1_000
_CODE_NAME = re.compile(
    r"zip|post(al)?_?code|phone|(\b|_)(postal|cep|plz|fips|fax|ssn|ean|upc|gtin|isbn)(\b|_)",
    re.IGNORECASE,
)
_CALENDAR_PARTS = {"month": (1, 12), "day": (1, 31), "hour": (0, 23), "minute": (0, 59)}
"""The first files of a feed hold only a few of their values."""
_SCORE_NAME = re.compile("score|rating|stars", re.IGNORECASE)
_RUNS = re.compile(r"[A-Z]+|[a-z]+|[0-9]+|.", re.DOTALL)


def draft_column(source: OpenSource, name: str, profile: ColumnProfile) -> DraftColumn:
    draft = DraftColumn(name, profile)
    shares = [rows / (profile.rows or 1) for rows in (profile.nulls, *(n for _, n in profile.top))]
    if_shuffled = profile.rows * (1 - sum(share**2 for share in shares))
    draft.comes_in_runs = source.changes.get(profile.column, inf) < min(if_shuffled / 2, _FEW_RUNS)
    if name != profile.column:
        why = "the header would not give its checks names of their own"
        draft.settings.append(YamlEntry("also_named", [profile.column], why))
    if not profile.present:
        draft.note = "no values"
        return draft
    if profile.stored_type != "text":
        draft.note = f"stored as {profile.stored_type}"
    elif profile.type == "integer" and _CODE_NAME.search(name):
        draft.profile = replace(profile, type="text", markers=0, min=None, max=None)
        draft.note = "text, because it is a code, and the next may start with a zero"
    elif profile.type != "text":
        _add_plain_type(source, draft)
    else:
        _add_spelt_type(source, draft)
    profile = draft.profile
    if profile.present == profile.rows:
        draft.checks.append(YamlEntry("not_null", {}, f"none of {profile.rows:,} rows is empty"))
    else:
        empty = f"{profile.rows - profile.present:,} of {profile.rows:,} rows are empty"
        draft.settings.append(YamlEntry("optional", True, empty))
    if profile.type == "text" and not (hand_typed(source, draft) or _list_values(source, draft)):
        draft.checks += _text_rules(profile)
    elif scale := _scale(name, profile):
        draft.checks.append(
            YamlEntry("range", scale, f"a scale, seen from {profile.min} to {profile.max}")
        )
    elif profile.min is not None and not (profile.type == "integer" and _CODE_NAME.search(name)):
        draft.checks += _bounds(profile)
    return draft


def drop_what_moves(draft: DraftColumn, earlier: DraftColumn) -> None:
    """What the later half of the rows has changed will change again. `earlier` is of the first."""
    now, then = draft.profile, earlier.profile
    kinds = {entry.key for entry in draft.settings}
    if (now.distinct > then.distinct or draft.comes_in_runs) and "standardize" not in kinds:
        draft.checks = [entry for entry in draft.checks if entry.key != "accepted_values"]
        draft.settings = [entry for entry in draft.settings if entry.key != "values"]
    if now.type not in NUMBERS or then.type not in NUMBERS or None in (now.min, then.min):
        return
    ends = {"min"} if now.min < min(then.min, 0) else set()
    # A maximum that is far above the rest is followed by a higher one.
    has_long_tail = now.stddev and float(now.max) - (now.mean or 0) > 4 * now.stddev
    ends |= {"max"} if now.max > then.max or has_long_tail or draft.comes_in_runs else set()
    for at, entry in enumerate(draft.checks):
        if entry.key == "range" and not _scale(draft.name, now):
            limits = {end: limit for end, limit in entry.value.items() if end not in ends}
            if now.min >= 0 and (ends or now.min < then.min):
                limits["min"] = "0"
            draft.checks[at] = entry._replace(value=limits)
    draft.checks = [entry for entry in draft.checks if entry.key != "range" or entry.value]


def _add_plain_type(source: OpenSource, draft: DraftColumn) -> None:
    profile = draft.profile
    draft.settings.append(
        YamlEntry("type", profile.type, f"all {profile.present:,} values read as one")
    )
    if profile.markers:
        value = column(profile.column)
        used = select({"marker": value}, source.rows.source).where(is_in(value, MARKERS))
        markers = sorted(text for (text,) in source.store.warehouse.rows(used.distinct()))
        draft.settings.append(YamlEntry("missing", markers, f"in {profile.markers:,} rows"))


def _add_spelt_type(source: OpenSource, draft: DraftColumn) -> None:
    profile = draft.profile
    sample = [text for text, _ in profile.top if _is_value(text)]
    may_have_a_type = sample and (all(map(_YEAR_LAST.match, sample)) or inferred_types(sample))
    if not may_have_a_type or (profile.max_length or 0) > SHOWN_CHARACTERS:
        if sample and all(text.isdigit() for text in sample):
            draft.note = "text, because a number would lose leading zeros or digits"
        return
    if profile.distinct > MAX_SPELLINGS:
        draft.note = f"may have a type, but over {MAX_SPELLINGS:,} spellings are too many to try"
        return
    counts = source.store.warehouse.rows(value_counts(source.rows, profile.column, MAX_SPELLINGS))
    ways = inferred_types([text for text, _ in counts if _is_value(text)])
    if len(ways) > 1:
        either = " or ".join(f'{k}: "{v}"' for way in ways for k, v in way.options.items())
        draft.note = f"text, because it reads two ways. Set `type: {ways[0].type}` with {either}"
    if len(ways) != 1:
        return
    [(kind, options, values)] = ways
    empty = sum(rows for text, rows in counts if not _is_value(text))
    draft.profile = profile = replace(profile, type=kind, markers=empty)
    if kind != "boolean":
        profile.min, profile.max = min(values), max(values)
    draft.respelt = True
    draft.settings.append(YamlEntry("type", kind, f"all {profile.present:,} values read as one"))
    draft.settings += [YamlEntry(key, way, f"as in {sample[0]}") for key, way in options.items()]
    if markers := {text.strip() for text, _ in counts} & set(MARKERS):
        draft.settings.append(
            YamlEntry("missing", sorted(markers), f"{empty:,} rows have no value")
        )


def _is_value(text: str) -> bool:
    return text.strip(" ") not in ("", *MARKERS)


def _list_values(source: OpenSource, draft: DraftColumn) -> bool:
    profile = draft.profile
    texts = [text for text, _ in profile.top]
    few = profile.distinct <= min(TOP_VALUES, profile.present / ROWS_PER_LISTED_VALUE)
    if not few or (profile.max_length or 0) > SHOWN_CHARACTERS // 4 or not all(map(fold, texts)):
        return False
    rarest, n = profile.top[-1]
    evidence = f"{profile.distinct} in {profile.present:,} rows; the rarest, {rarest}, is in {n:,}"
    # `values` would copy a table that can be checked in place, and adds a provenance column.
    if "table" in source.settings or find_name(f"{draft.name}_source", source.rows.columns):
        draft.checks.append(YamlEntry("accepted_values", {"values": sorted(texts)}, evidence))
        return True
    commonest = {fold(text): text.strip() for text in reversed(texts)}
    draft.respelt = set(commonest.values()) != set(texts)
    draft.settings.append(YamlEntry("values", sorted(commonest.values()), evidence))
    listed = YamlEntry("accepted_values", {}, f"all {profile.present:,} values are on the list")
    draft.checks.append(listed)
    return True


def _text_rules(profile: ColumnProfile) -> Iterator[YamlEntry]:
    """Guess checks from the commonest values, strictest first. The caller tries them."""
    texts = [text for text, _ in profile.top]
    if all(text.startswith(("{", "[")) for text in texts):
        yield YamlEntry("valid_json", {}, f"all {profile.present:,} values are JSON")
        return
    shapes = [_RUNS.findall(text) for text in texts]
    classes = {tuple(map(_class_of, shape)) for shape in shapes}
    if len(classes) > 1 or profile.present < ROWS_PER_LISTED_VALUE:
        return
    [parts] = classes
    is_code = "[0-9]" in parts or (parts == ("[A-Z]",) and profile.min_length == profile.max_length)
    if not is_code or len(parts) > 12 or not all(map(str.isprintable, parts)):
        return
    lengths = [{len(run) for run in runs} for runs in zip(*shapes, strict=True)]
    strict = "".join(part + _repeat(sizes) for part, sizes in zip(parts, lengths, strict=True))
    loose = "".join(f"{part}+" if part in ("[A-Z]", "[a-z]", "[0-9]") else part for part in parts)
    for regex in dict.fromkeys((strict, loose)):
        yield YamlEntry("pattern", {"regex": regex}, f"all {profile.present:,} are like {texts[0]}")


def _class_of(run: str) -> str:
    for letters in ("[A-Z]", "[a-z]", "[0-9]"):
        if re.match(letters, run):
            return letters
    return f"\\{run}" if run in r".^$*+?()[]{}|\\" else run


def _repeat(lengths: set[int]) -> str:
    return "+" if len(lengths) > 1 else "" if lengths == {1} else f"{{{max(lengths)}}}"


def _scale(name: str, profile: ColumnProfile) -> dict[str, str] | None:
    """The limits of a score or a month, whose top value is common. A count's top value is rare."""
    if profile.type != "integer" or profile.min is None:
        return None
    if profile.distinct >= 3 and _SCORE_NAME.search(name) and 1 <= profile.min <= profile.max <= 5:
        return {"min": "1", "max": "5"}
    part = _CALENDAR_PARTS.get(name.lower())
    if part and part[0] <= profile.min <= profile.max <= part[1]:
        return {"min": str(part[0]), "max": str(part[1])}
    steps = profile.max - profile.min
    at_top = dict(profile.top).get(str(profile.max), 0)
    is_full = profile.distinct == steps + 1 and profile.min in (0, 1) and 2 <= steps <= _MOST_STEPS
    is_abrupt = at_top >= max(ROWS_PER_LISTED_VALUE, profile.present / profile.distinct / 4)
    return {"min": str(profile.min), "max": str(profile.max)} if is_full and is_abrupt else None


def _bounds(profile: ColumnProfile) -> Iterator[YamlEntry]:
    if profile.type not in NUMBERS:
        seen = f"from {profile.min} to {profile.max}"
        yield YamlEntry("range", {"min": f"{profile.min.year:04}-01-01"}, seen)
        yield YamlEntry("not_future", {}, f"the latest is {profile.max}")
        return
    low, high = Decimal(str(profile.min)), Decimal(str(profile.max))
    # Widen each end by a tenth of the spread, then round outwards.
    spread = (high - low) or abs(high) or Decimal(1)
    step = Decimal(10) ** max(spread.adjusted() - 1, 0 if profile.type == "integer" else -9)
    bottom = ((low - spread / 10) / step).to_integral_value(ROUND_FLOOR) * step
    top = ((high + spread / 10) / step).to_integral_value(ROUND_CEILING) * step
    limits = {
        "min": _number_text(max(bottom, Decimal(0)) if low >= 0 else bottom),
        "max": _number_text(top),
    }
    yield YamlEntry("range", limits, f"from {_number_text(low)} to {_number_text(high)}")


def _number_text(number: Decimal) -> str:
    return format(number.normalize(), "f" if abs(number.adjusted()) < 25 else "e")
