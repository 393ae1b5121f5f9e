"""Numbers as people write them."""

import math
import re
import unicodedata
from decimal import Decimal

from dq_pipeline.config.names import in_usual_width

CURRENCY = "[A-Z]{0,2}[$€£¥₹]"
_WRAPPING = re.compile(
    rf"(?P<sign>[-+\u2212(]?) ?(?:(?P<before>{CURRENCY}) ?)?(?P<minus>-?)(?P<digits>.+?)"
    r"(?: ?(?P<after>[$€£¥₹]))?(?P<closing>[-)]?)"
)
_SPACERS = re.compile("[ '\u2019]")
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_LIMITS = {"integer": 2**63, "decimal": 10**29}
_OTHER = {".": ",", ",": "."}


def plain_characters(text: str) -> str:
    """The text with any script's digits and spaces, and full-width forms, as ASCII."""
    if text.isascii():
        return text
    spaced = re.sub(r"[^\S\t\r\n]", " ", in_usual_width(text))
    return re.sub(r"\d", lambda found: str(unicodedata.decimal(found[0])), spaced)


def currency(text: str) -> str | None:
    """The currency sign that an amount carries."""
    text = plain_characters(text).strip()
    found = re.search(CURRENCY, text) and _WRAPPING.fullmatch(text)
    sign = found and (found["before"] or found["after"])
    is_amount = sign and any(_read(_unwrapped(text)[1], mark) is not None for mark in ".,")
    return sign if is_amount else None


def zero_padded(text: str) -> list[str]:
    """The other ways to write a plain number's fraction: 999.0 for 999, and 999 for 999.0."""
    found = re.fullmatch(r"(-?(?:0|[1-9][0-9]*))(?:[.,]([0-9]*?)0*)?", text)
    if not found or is_ambiguous(text):
        return []
    whole, fraction = found[1], found[2] or ""
    places = range(max(len(fraction), 1), 7)
    padded = [f"{whole}{mark}{fraction:0<{size}}" for mark in ".," for size in places]
    spellings = padded if fraction else [whole, *padded]
    return [spelling for spelling in spellings if spelling != text and not is_ambiguous(spelling)]


def is_ambiguous(text: str) -> bool:
    """Whether the text's one separator could be a decimal mark or a thousands separator."""
    return bool(_EITHER_WAY.fullmatch(_unwrapped(text)[1]))


def decimal_mark(text: str) -> str | None:
    """The decimal mark that this text proves its file to use."""
    digits = _unwrapped(text)[1]
    marks = [mark for mark in ".," if _read(digits, mark) is not None]
    return marks[0] if len(marks) == 1 else None


def plain_number(text: str, value_type: str, mark: str | None, *, stored: bool = False) -> str:
    """The plain spelling. `mark` is the decimal mark, if known."""
    negative, digits = _unwrapped(text)
    if value_type == "float" and digits.lower() in ("nan", "inf", "infinity"):
        return "NaN" if digits.lower() == "nan" else "-inf" if negative else "inf"
    number, scientific = exact_number(text, mark), "e" in digits.lower()
    if value_type == "float":
        return _as_float(number, scientific)
    plain = _as_exact(number, value_type)
    if scientific and _has_lost_digits(number, value_type, stored):
        raise ValueError("has lost digits, as when a spreadsheet shortens a long number")
    return plain


def exact_number(text: str, mark: str | None) -> Decimal:
    negative, digits = _unwrapped(text)
    if mark is None and is_ambiguous(text):
        raise ValueError(
            'could hold a decimal mark or a thousands separator. Set `decimal: "."` or '
            '`decimal: ","` on the column'
        )
    number = _read(digits, mark or decimal_mark(text) or ".")
    if number is None:
        raise ValueError("is not a number" + (f' with `decimal: "{mark}"`' if mark else ""))
    return number.copy_negate() if negative else number


def _unwrapped(text: str) -> tuple[bool, str]:
    """Whether the number is negative, and its digits without sign or currency."""
    found = _WRAPPING.fullmatch(plain_characters(text).strip())
    if not found or (found["before"] and found["after"]):
        return False, ""
    signs = found["sign"] + found["minus"] + found["closing"]
    valid = signs in ("", "+", "-", "\u2212", "()")
    return signs not in ("", "+"), found["digits"] if valid else ""


def _read(digits: str, mark: str) -> Decimal | None:
    spacer = re.escape(_OTHER[mark])
    # Thousands in threes, or the Indian way: 12,34,567.
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}({spacer}[0-9]{{3}})+|[1-9][0-9]?({spacer}[0-9]{{2}})+{spacer}[0-9]{{3}}"  # noqa: E501
    if _OTHER[mark] in digits and _SPACERS.search(digits):
        return None  # In `1 234,567` the space groups thousands, so the comma cannot.
    digits = _SPACERS.sub(_OTHER[mark], digits)
    shape = rf"(?=[.,]?[0-9])({whole})({re.escape(mark)}[0-9]*)?([eE][-+]?[0-9]{{1,3}})?"
    if len(digits) > 400 or not re.fullmatch(shape, digits):
        return None
    return Decimal(digits.replace(_OTHER[mark], "").replace(mark, "."))


def _as_float(number: Decimal, scientific: bool) -> str:
    near, is_whole = float(number), number == number.to_integral_value()
    if math.isinf(near) or (is_whole and not scientific and Decimal(near) != number):
        raise ValueError("has more digits than a float holds")
    if number and not near:
        raise ValueError("is too close to zero for a float")
    return repr(near)


def _as_exact(number: Decimal, value_type: str) -> str:
    whole, _, fraction = format(number, "f").partition(".")
    fraction = fraction.rstrip("0")
    if not -_LIMITS[value_type] <= number < _LIMITS[value_type]:
        raise ValueError(f"is too large for type {value_type}")
    if value_type == "integer" and fraction:
        raise ValueError("is not a whole number")
    if len(fraction) > 9:
        raise ValueError("has more than 9 decimal places. Use `type: float` to round it")
    return f"{whole}.{fraction}" if fraction else whole


def _has_lost_digits(number: Decimal, value_type: str, stored: bool) -> bool:
    """Whether a number with an exponent was rounded: 1.23457E+10 was, and 1.2E+3 was not."""
    _, digits, exponent = number.as_tuple()
    is_padded, size = int(exponent) > 0, number.copy_abs()
    if stored:  # A spreadsheet keeps 15 digits, and a float tells whole numbers apart up to 2^53.
        return size >= 2**53 or (is_padded and size >= 10**15)
    return value_type == "integer" and is_padded and size >= 10 ** (6 if digits[2:] else 11)
