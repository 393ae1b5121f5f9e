"""The built-in evidence. Each detector weighs one value against its column."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from itertools import dropwhile, pairwise
from statistics import median
from typing import NamedTuple

from dq_pipeline.clean.decisions import PLACEHOLDER
from dq_pipeline.clean.repairs.distance import is_place
from dq_pipeline.config.names import in_usual_width, name_key
from dq_pipeline.placeholders.census import (
    DATE,
    DEFAULT_DATE,
    FILLER_DIGITS,
    FILLER_LETTERS,
    MAYBE_TEMPLATE,
    NULL_WORD,
    NUMBER,
    PUNCTUATION,
    SENTINEL,
    TEMPLATE,
    UNSURE,
    VAGUE_WORD,
    Census,
    Suspicion,
    Total,
    Value,
    fits,
)

_NEIGHBOURS = 10
_SPIKE, _DETACHED, _STRAYS = 5, 4, 6
NumberRows = list[tuple[float, int]]


class _Place(NamedTuple):
    """How a number compares with the nearest usual numbers."""

    gap: float
    step: float
    rows: int
    usual_rows: float
    neighbours: int

    @property
    def is_detached(self) -> bool:
        return self.gap >= _DETACHED * self.step

    @property
    def is_spike(self) -> bool:
        return self.rows >= _SPIKE * self.usual_rows

    @property
    def is_stray(self) -> bool:
        return 20 * self.rows <= self.usual_rows


def written(number: float) -> str:
    return f"{number:.15g}"


def is_sentinel(number: float) -> bool:
    return fits(SENTINEL, written(number))


class Spread:
    """A column's numbers, without those at either end that look like sentinels."""

    def __init__(self, census: Census) -> None:
        inner = census.numbers if 2 * census.numeric.rows > census.with_digits.rows else []
        for _ in range(2):
            inner = _without_sentinels(inner)[::-1]
        self._inner = inner
        self._rows, self._all_rows = dict(census.numbers), census.numeric.rows

    def suspicion(self, value: Value) -> Suspicion | None:
        number, inner = value.number, self._inner
        if number is None or not inner:
            return None
        if not inner[0][0] <= number <= inner[-1][0]:
            return self._outside(number) if is_sentinel(number) else None
        if number in (inner[0][0], inner[-1][0]):
            return self._far_and_repeated(number)
        return self._spike(number) if is_sentinel(number) and abs(number) > 90 else None

    def density(self, number: float, values: int) -> float:
        """How likely a whole number is to be in the column by chance."""
        low, high = (self._inner[end][0] for end in (0, -1)) if self._inner else (0, -1)
        return values / (high - low + 1) if low <= number <= high else 0

    def _outside(self, number: float) -> Suspicion | None:
        low, high = self._inner[0][0], self._inner[-1][0]
        near = self._inner[:_NEIGHBOURS] if number < low else self._inner[::-1][:_NEIGHBOURS]
        place = _Place(
            gap=abs(number - near[0][0]),
            step=median(abs(a[0] - b[0]) for a, b in pairwise(near)) if near[1:] else 1,
            rows=self._rows[number],
            usual_rows=median(count for _, count in near[:3]),
            neighbours=len(near),
        )
        if number == 0:
            verdict = self._zero(place, low, high)
        elif number < 0 <= low:
            verdict = _negative(number, place)
        else:
            verdict = self._extreme(number, place, low, high)
        reason = f"It lies outside the usual values, {written(low)} to {written(high)}"
        reason += ", and is far commoner than those nearest." if place.is_spike else "."
        return Suspicion(verdict, reason) if verdict else None

    def _zero(self, place: _Place, low: float, high: float) -> str | None:
        """Zero is often a true value, so flagging it needs a clear gap and many values."""
        if 0 < low < high == 100:
            return None  # A percentage that reaches one of its bounds may reach the other.
        finest = min((b[0] - a[0] for a, b in pairwise(self._inner)), default=place.gap)
        heaped = place.is_spike and place.gap > place.step
        if place.neighbours < _NEIGHBOURS or not (
            place.is_detached or heaped or place.gap >= 100 * finest
        ):
            return UNSURE if place.is_stray and place.gap >= place.step else None
        far = place.is_detached and place.gap >= (high - low) / 5
        return PLACEHOLDER if far and 10 * place.rows < self._all_rows else UNSURE

    def _extreme(self, number: float, place: _Place, low: float, high: float) -> str | None:
        if 0 < number < low or abs(number) < 10:
            return UNSURE if number == 9 and high <= 6 and place.neighbours > 1 else None
        nines, beyond = "9" in written(number), place.gap >= high - low
        priced = 2 * sum(written(other)[-1] == "9" for other, _ in self._inner) > len(self._inner)
        if priced and 0 < number < 5 * high:
            return None  # 99.99 is one more price.
        wide = place.gap >= (high - low) / 4
        if wide and (place.is_detached or beyond):
            telling = abs(number) > 99 or place.rows > 1 or place.is_stray or beyond
            enough = place.neighbours == _NEIGHBOURS or place.gap > 2 * abs(high)
            return PLACEHOLDER if (nines or abs(number) > 999) and telling and enough else UNSURE
        heaped = place.is_spike and (place.is_detached or written(number)[-1] == "9")
        return UNSURE if heaped or (abs(number) > 900 and place.gap > place.step) else None

    def _far_and_repeated(self, number: float) -> Suspicion | None:
        rest = [other for other, _ in self._inner if other != number]
        if len(rest) < 2 * _NEIGHBOURS or self._rows[number] < _SPIKE:
            return None
        low, high = rest[0], rest[-1]
        if max(low - number, number - high) < 2 * (high - low):
            return None
        reason = f"It repeats far from the other values, {written(low)} to {written(high)}."
        return Suspicion.of(reason, sure=False)

    def _spike(self, number: float) -> Suspicion | None:
        at = bisect_left(self._inner, (number, 0))
        around = self._inner[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS + 1]
        most = max(rows for other, rows in around if other != number)
        if len(around) <= _NEIGHBOURS or self._rows[number] < _SPIKE * most:
            return None
        reason = f"It looks like a sentinel, and no number near it is in more than {most:,} rows."
        return Suspicion.of(reason, sure=False)


def _negative(number: float, place: _Place) -> str | None:
    """The verdict on a negative number in a column whose usual values are never negative."""
    odd = place.neighbours == _NEIGHBOURS and (place.is_detached or place.is_spike)
    if number <= -9 or odd:
        return PLACEHOLDER
    return UNSURE if place.neighbours > 2 else None


def _without_sentinels(numbers: NumberRows) -> NumberRows:
    """Drop the sentinels from the list's start, even those behind a few stray numbers."""
    for at in reversed(range(_STRAYS if len(numbers) > 4 * _STRAYS else 0)):
        (number, rows), (following, _) = numbers[at : at + 2]
        apart = abs(number - following) >= abs(following - numbers[-_STRAYS][0])
        if is_sentinel(number) and apart and rows > sum(n for _, n in numbers[:at]):
            numbers = numbers[at:]
            break
    return list(dropwhile(lambda counted: is_sentinel(counted[0]), numbers))


_FAR_MORE = 5
_MANY_VALUES = 20
_LONGEST_CODE = 4
_EPOCH_YEARS = (1900, 1901, 1970, 1980, 2000)


class Detectors:
    def __init__(self, census: Census) -> None:
        self._census = census
        self._spread = Spread(census)
        self._null_words = {
            value
            for value in census.values
            if value.text in census.matched
            and (fits(NULL_WORD, value.text) or fits(PUNCTUATION, value.text))
        }
        self._others = [value for value in census.values if value not in self._null_words]
        self._rows = census.present.rows - sum(value.rows for value in self._null_words)
        self._values = census.present.values - len(self._null_words)

    def suspects(self) -> Iterator[tuple[Value, Suspicion]]:
        by_pattern = [self._null_word, self._template, self._filler, self._date, self._vague_word]
        by_statistics = [self._among_numbers, self._spread.suspicion, self._header]
        by_statistics += [self._too_frequent, self._rare_shape]
        for value in self._census.values:
            is_matched = value.text in self._census.matched
            suspicions = [
                suspicion._replace(family=detect.__name__)
                for detect in (by_pattern + by_statistics if is_matched else by_statistics)
                if (suspicion := detect(value))
            ]
            if suspicions:
                yield value, min(suspicions, key=lambda suspicion: suspicion.verdict != PLACEHOLDER)

    def _could_be_a_code(self, value: Value) -> bool:
        """NA is Namibia among country codes, and UNK an airport."""
        alike = value.shape_values - 1
        if value.text.isalpha() and value.text.isupper():
            capitals = (
                total
                for shape, total in self._census.shapes
                if fits("a{2,5}", shape) and shape.isupper()
            )
            alike = sum(total.values for total in capitals) - 1
        return len(value.text) <= _LONGEST_CODE and alike >= max(2, self._values / 2)

    @cached_property
    def _are_short(self) -> bool:
        """Among grades and sizes, AAA and XXL are ordinary."""
        short = sum(len(value.text) < _LONGEST_CODE for value in self._census.sample)
        return not self._census.with_digits.rows and short == len(self._census.sample) > 2

    def _is_out_of_place(self, value: Value) -> bool:
        has_digits = self._census.with_digits.rows > 0.9 * self._rows and not self._is_mixed_text
        return has_digits and not re.search(r"\d", value.text)

    @cached_property
    def _is_mixed_text(self) -> bool:
        """Whether values mix digits and words, as addresses do. Town Hall is ordinary there."""
        numbered = [value.text for value in self._census.sample if re.search(r"\d", value.text)]
        worded = (
            text for text in numbered if " " in text and re.search(r"[^\W\d]{4}|[^ -~]{2}", text)
        )
        return 2 * sum(not fits(DATE, text) for text in worded) > len(numbered)

    def _null_word(self, value: Value) -> Suspicion | None:
        if value not in self._null_words:
            return None
        if not value.text:
            return Suspicion.of("It holds nothing but spaces.", sure=True)
        if not fits(PUNCTUATION, value.text):
            name = value.shape in ("Aa", "Aaa") and not self._is_out_of_place(value)
            code = name or self._could_be_a_code(value)
            doubt = ", though it is shaped like the column's own values" if code else ""
            return Suspicion.of(
                f"It is a way of saying that there is no value{doubt}.", sure=not code
            )
        if not self._others and self._census.present.values > 1:
            return None  # A column of signs.
        signs = sum(fits(PUNCTUATION, value.text) for value in self._null_words)
        sure = signs == 1 or signs < self._values
        return Suspicion.of("It is only punctuation, where other rows hold data.", sure=sure)

    def _vague_word(self, value: Value) -> Suspicion | None:
        if not fits(VAGUE_WORD, value.text):
            return None
        reason = "It is a word that is often typed when the real value is not known."
        return Suspicion.of(reason, sure=self._is_out_of_place(value))

    def _template(self, value: Value) -> Suspicion | None:
        sure = fits(TEMPLATE, value.text)
        if not sure and not fits(MAYBE_TEMPLATE, value.text):
            return None
        verb, before_here = "(is|are|was|were)", value.text.lower().partition("here")[0]
        if fits(f".* {verb}( .*)?", before_here) or fits(f"[a-z]+ here {verb} .*", value.text):
            return None  # A statement, not an instruction.
        names_column = name_key(self._census.name) in name_key(value.text)
        sure = sure or self._is_out_of_place(value)
        if sure and self._is_prose and not names_column and "here" not in value.text.lower():
            sure = value.rows >= _FAR_MORE * self._census.typical_rows
        elif not (sure or names_column or self._is_unusual(value)):
            return None
        return Suspicion.of("It reads like a form's own text, left in place.", sure=sure)

    @cached_property
    def _is_prose(self) -> bool:
        """In free text, people give instructions of their own."""
        sample = self._census.sample
        return 2 * sum(len(value.text.split()) > 4 for value in sample) > len(sample)

    def _is_unusual(self, value: Value) -> bool:
        """Whether few values open with the same word: "Type 2" is usual beside "Type 1"."""
        opening = value.text.lower().split()[0]
        alike = sum(value.text.lower().startswith(opening) for value in self._census.sample)
        repeats = value.rows >= _FAR_MORE * self._census.typical_rows
        return alike <= max(1, len(self._census.sample) / 20) and (repeats or not self._is_prose)

    def _filler(self, value: Value) -> Suspicion | None:
        reason = "Its characters only repeat or run in order."
        if fits(FILLER_LETTERS, value.text):
            crossed_out = fits("x+|z+", value.text)
            if len(value.text) < 3 or self._could_be_a_code(value) or self._are_short:
                return Suspicion.of(reason, sure=False) if crossed_out else None
            return Suspicion.of(reason, sure=crossed_out or len(value.text) > 3)
        digits = re.sub("[^0-9]", "", value.text)
        if not fits(FILLER_DIGITS, digits) or not fits("[a-z]{0,3}[^a-z]+", value.text):
            return None
        if fits("[0-9]*[.,][0-9]+%?|[0-9]+:.*", value.text) or fits(DATE, value.text):
            return None  # 11.11 and 22:22 are as likely as their neighbours.
        if value.number is None:
            chance = value.shape_values / 10 ** len(digits)
        else:
            chance = self._spread.density(value.number, self._census.numeric.values)
        if len(digits) > 6 and chance < 0.001:
            return Suspicion.of(reason, sure=True)
        repeats = value.rows >= _FAR_MORE * self._usual_most
        unlikely = (
            len(digits) > 4
            and chance < (0.05 if value.number is None else 0.005)
            and digits[0] in "019"
        )
        return Suspicion.of(reason, sure=False) if repeats or unlikely else None

    def _date(self, value: Value) -> Suspicion | None:
        if not fits(DEFAULT_DATE, value.text) or not self._years:
            return None
        year, first, last = _year(value.text), min(self._years), max(self._years)
        if not first - 5 <= year <= last + 5:
            reason = f"It is a default date, and the other dates run from {first} to {last}."
            return Suspicion.of(reason, sure=not first - 20 <= year <= last + 20 or year == 1970)
        if year in _EPOCH_YEARS and value.rows >= _FAR_MORE * self._census.typical_rows:
            return Suspicion.of("It is a default date, and commoner than most.", sure=False)
        return None

    @cached_property
    def _years(self) -> set[int]:
        dated = f"{DATE}|(19|20)[0-9]{{2}}[01][0-9][0-3][0-9]"
        sample = [value.text for value in self._census.sample]
        dates = [t for t in sample if fits(dated, t) and not fits(DEFAULT_DATE, t)]
        return set(map(_year, dates)) if 2 * len(dates) >= len(sample) else set()

    def _among_numbers(self, value: Value) -> Suspicion | None:
        census = self._census
        words = self._values - census.with_digits.values
        if "d" in value.shape or census.with_digits.values < 4 * max(words, 1):
            return None
        if re.search(r"\d", value.text) or self._is_mixed_text:
            return None
        numbers = census.numeric.values > 0.9 * census.with_digits.values
        if not numbers and census.with_digits.values < _MANY_VALUES * words:
            return None
        # One capital is often a value: grade K, flat A.
        sure = numbers and census.numeric.values >= 10 and value.shape != "A"
        sure = sure and words <= _MANY_VALUES  # More words than that are real values.
        held = "numbers" if numbers else "digits"
        reason = f"It is text in a column where {census.with_digits.rows:,} rows hold {held}."
        return Suspicion.of(reason, sure=sure)

    def _header(self, value: Value) -> Suspicion | None:
        if name_key(value.text) != name_key(self._census.name):
            return None
        return Suspicion.of("It is the column's own name.", sure=self._is_out_of_place(value))

    @cached_property
    def _usual_most(self) -> int:
        """The rows of the commonest value, allowing for a few defaults above it."""
        return self._others[:4][-1].rows if self._others else 1

    def _too_frequent(self, value: Value) -> Suspicion | None:
        most = self._usual_most
        if len(self._others) < _MANY_VALUES or value.rows < _FAR_MORE * max(most, 2):
            return None
        # Where frequencies fall away steeply, or one value is the rule, a leader is natural.
        flat = most <= 3 * self._others[_MANY_VALUES - 1].rows
        if not flat or 2 * value.rows > self._rows or value.number in (0, 1, 100):
            return None
        # A name is odd only where names hardly repeat. Of cities or products, one is the largest.
        is_name = not re.search(r"\d", value.text)
        if is_name and (most >= _FAR_MORE or is_place(value.text)):
            return None
        reason = (
            f"It is in {value.rows:,} rows, where other common values are in {most:,} or fewer."
        )
        return Suspicion.of(reason, sure=False)

    def _rare_shape(self, value: Value) -> Suspicion | None:
        if value.shape_values > 3 or value.shape_rows > self._rows / 200:
            return None
        numeric = 2 * self._census.numeric.values > self._values
        if not self._is_regular or (numeric and fits(NUMBER, value.text)):
            return None
        usual = self._shapes[0][0]
        reason = f"Its shape is {value.shape}, where the column's is usually {usual}."
        return Suspicion.of(reason, sure=False)

    @cached_property
    def _shapes(self) -> list[tuple[str, Total]]:
        """The shapes that several values share, commonest first."""
        return [(shape, total) for shape, total in self._census.shapes if total.values > 2][:8]

    @cached_property
    def _is_regular(self) -> bool:
        """Nearly every row has one of a few shapes, which many values share."""
        shapes = [total for _, total in self._shapes]
        few = 3 * len(shapes) <= sum(total.values for total in shapes)
        words = any("aa" in shape for shape, _ in self._shapes[:1])
        return few and not words and sum(total.rows for total in shapes) >= 0.9 * self._rows


def _year(date: str) -> int:
    return int(re.findall("[0-9]{4}", in_usual_width(date))[0])
