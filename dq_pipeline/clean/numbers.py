"""Numbers as people write them."""

import math
import re
from decimal import Decimal

_WRAPPING = re.compile(r"([-+\u2212(]?) ?(?:[A-Z]{0,2}[$€£¥₹] ?)?(-?)(.+?)(?: ?[$€£¥₹])?([-)]?)")
_SPACERS = re.compile("[ \u2009'\u2019]")
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_LIMITS = {"integer": 2**63, "decimal": 10**29}
_OTHER = {".": ",", ",": "."}


def is_ambiguous(text: str) -> bool:
    """Whether its one separator could be a decimal mark or a thousands separator."""
    return bool(_EITHER_WAY.fullmatch(_unwrapped(text)[1]))


def decimal_mark(text: str) -> str | None:
    """The decimal mark that this text proves its file to use."""
    digits = _unwrapped(text)[1]
    marks = [mark for mark in ".," if _read(digits, mark) is not None]
    return marks[0] if len(marks) == 1 else None


def plain_number(text: str, value_type: str, mark: str | None) -> str:
    """The plain spelling. `mark` is the decimal mark, if known."""
    negative, digits = _unwrapped(text)
    if value_type == "float" and digits.lower() in ("nan", "inf", "infinity"):
        return "NaN" if digits.lower() == "nan" else "-inf" if negative else "inf"
    if mark is None and is_ambiguous(text):
        raise ValueError(
            'could hold a decimal mark or a thousands separator. Set `decimal: "."` or '
            '`decimal: ","` on the column'
        )
    number = _read(digits, mark or decimal_mark(text) or ".")
    if number is None:
        raise ValueError("is not a number" + (f' with `decimal: "{mark}"`' if mark else ""))
    return _fitted(number.copy_negate() if negative else number, value_type, "e" in digits.lower())


def _unwrapped(text: str) -> tuple[bool, str]:
    """The sign, and the digits without sign or currency."""
    found = _WRAPPING.fullmatch(text.strip().replace("\u00a0", " ").replace("\u202f", " "))
    if not found:
        return False, ""
    signs = found[1] + found[2] + found[4]
    valid = signs in ("", "+", "-", "\u2212", "()")
    return signs not in ("", "+"), found[3] if valid else ""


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


def _fitted(number: Decimal, value_type: str, scientific: bool) -> str:
    whole, _, fraction = format(number, "f").partition(".")
    fraction = fraction.rstrip("0")
    if value_type == "float":
        near = float(number)
        if math.isinf(near) or not (fraction or scientific or Decimal(near) == number):
            raise ValueError("has more digits than a float holds")
        return repr(near)
    if not -_LIMITS[value_type] <= number < _LIMITS[value_type]:
        raise ValueError(f"is too large for type {value_type}")
    if value_type == "integer" and fraction:
        raise ValueError("is not a whole number")
    if value_type == "integer" and number.adjusted() >= 11 and int(number.as_tuple().exponent) > 0:
        raise ValueError("has lost digits, as when a spreadsheet shortens a long number")
    if len(fraction) > 9:
        raise ValueError("has more than 9 decimal places. Use `type: float` to round it")
    return f"{whole}.{fraction}" if fraction else whole
