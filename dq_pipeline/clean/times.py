"""Dates and times as people write them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timezone, tzinfo
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from dq_pipeline.clean.numbers import plain_characters
from dq_pipeline.clean.settings import ColumnRules, RepeatedTime

UTC_NAMES = ("Z", "UTC", "GMT")
_zone_names = cache(available_timezones)


def clocks_change_on(day: date, zone: str) -> bool:
    ends = (datetime.combine(day, end, ZoneInfo(zone)) for end in (time.min, time.max))
    return len({end.replace(fold=fold).utcoffset() for end in ends for fold in (0, 1)}) > 1


def placed(local: datetime, zone: str, repeated: RepeatedTime) -> datetime:
    """A local time with its offset in `zone`. A ValueError says why it has none."""
    earlier, later = (local.replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1))
    if earlier.utcoffset() == later.utcoffset():
        return earlier
    if earlier.astimezone(UTC) > later.astimezone(UTC):
        raise ValueError(f"does not exist in {zone}, where the clocks went forward")
    if repeated == "quarantine":
        raise ValueError(f"occurs twice in {zone}, where the clocks went back")
    return earlier if repeated == "earlier" else later


def in_named_zone(local: datetime, name: str, own_zone: str, repeated: RepeatedTime) -> datetime:
    """An abbreviation must be one of the pipeline's own zone: CST is in three countries."""
    if name.upper() in UTC_NAMES:
        return local.replace(tzinfo=UTC)
    if "/" in name and name in _zone_names():
        return placed(local, name, repeated)
    if offset := _abbreviated(name.upper(), local, own_zone):
        return local.replace(tzinfo=offset)
    raise ValueError(f"is in the zone {name}, which is not UTC or the pipeline's `timezone`")


def _abbreviated(name: str, local: datetime, zone: str) -> tzinfo | None:
    # Some systems write EST all year, and mean it.
    for moment in (local, *(datetime(local.year, month, 15) for month in (1, 7))):
        there = moment.replace(tzinfo=ZoneInfo(zone))
        if there.tzname() == name and (offset := there.utcoffset()) is not None:
            return timezone(offset)
    return None


def in_utc(plain: str, zone: str) -> datetime:
    moment = datetime.fromisoformat(plain)
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).astimezone(UTC)


def at_midnight_in(zone: str, instant: str) -> str:
    """The date if the instant is midnight in the zone. Any other text is left as it is."""
    with suppress(ValueError, OverflowError):
        local = datetime.fromisoformat(instant).astimezone(ZoneInfo(zone))
        return local.date().isoformat() if local.time() == time() else instant
    return instant


_CODE = re.compile("%.")
_ZONE_NAME = re.compile(r"[A-Za-z]+(?:/[-\w+]+)+|[A-Za-z]+")
_LITERAL_ZONE = re.compile(
    rf"(?<![A-Za-z])(?:(?i:{'|'.join(UTC_NAMES)})|[A-Z]{{2,4}}T)(?![A-Za-z])|[A-Za-z]+/[A-Z][\w/]+"
)
_LITERAL_OFFSET = re.compile(r"(?<=\0)[^\0]*?([-+])([0-9]{1,2})(?::?([0-5][0-9]))?(?![0-9\0])")
_CLOCK_CODES = ("%H", "%I", "%M", "%S", "%f", "%p", "%X", "%c")
_LITERAL_HALF = re.compile("(?<![A-Za-z%])[AaPp][Mm](?![A-Za-z])")


class Written(NamedTuple):
    moment: datetime
    zone_name: str | None
    """The zone that the text or the format names, if `moment` has no offset."""


def by_format(text: str, date_format: str, first_year: int) -> Written | None:
    """Read a time, or return None if it does not fit. Raises ValueError if it makes no sense."""
    problem = None
    for layout, name in _layouts(text, date_format):
        try:
            moment = datetime.strptime(text, layout)
        except ValueError:
            continue
        if {"%y", "%x"} & set(_CODE.findall(layout)):
            moment = _in_century_from(moment, first_year)
        if _skeleton(moment.strftime(layout)) == _skeleton(text):
            return _with_zone(moment, name or literal_zone(date_format))
        problem = f"has parts that contradict each other, or that `format: {date_format}` ignores"
    if problem:
        raise ValueError(problem)
    return None


def literal_zone(date_format: str) -> str | None:
    """A zone's name, or an offset such as `-03:00`, that the format spells out."""
    # NUL marks the clock's codes, since an offset comes after them.
    literals = _CODE.sub(lambda found: "\0" if found[0] in _CLOCK_CODES else "_", date_format)
    # In %H-%M-00 the hyphen is the clock's own.
    if "\0-\0" not in literals and (offset := _LITERAL_OFFSET.search(literals)):
        return f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
    name = _LITERAL_ZONE.search(literals)
    return name[0] if name else None


def _layouts(text: str, date_format: str) -> Iterator[tuple[str, str | None]]:
    """Formats to try, each with the zone name that stands in it for `%Z`."""
    layouts = [date_format]
    with_half = _LITERAL_HALF.sub("%p", date_format)
    if "%p" in _CODE.findall(with_half):  # strptime applies it to %I alone.
        layouts.insert(0, _with_code(with_half, "%H", "%I"))
    names = _ZONE_NAME.findall(text)[:10] if "%Z" in _CODE.findall(date_format) else [None]
    return ((_with_code(layout, "%Z", name or ""), name) for layout in layouts for name in names)


def _with_code(date_format: str, code: str, instead: str) -> str:
    return _CODE.sub(lambda found: instead if found[0] == code else found[0], date_format)


def _in_century_from(moment: datetime, first_year: int) -> datetime:
    try:
        return moment.replace(year=first_year + (moment.year - first_year) % 100)
    except ValueError:
        raise ValueError("is not on the calendar or the clock") from None


def _skeleton(text: str) -> str:
    """The text without what strftime may write otherwise: case, padding, and `Z` for +0000."""
    return re.sub(r"[\W0z]", "", text.lower())


def _with_zone(moment: datetime, zone: str | None) -> Written:
    if not moment.tzinfo and zone and zone[0] in "+-":
        return Written(moment.replace(tzinfo=datetime.strptime(zone, "%z").tzinfo), None)
    return Written(moment, None if moment.tzinfo else zone)


_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), start=1)
    for length in (3, 4, 9)
}
_CLOCK = re.compile(
    r"(?P<day>.+?)(?:,? {1,3}|T)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)"
    r"(?:[.,](?P<fraction>\d+))?)?\s?(?P<half>[ap]\.?m\.?)? ?"
    r"(?:(?:UTC|GMT)? ?(?P<sign>[-+])(?P<hours>\d\d|(?<=[CT].)\d)(?::?(?P<minutes>[0-5]\d))?"
    # What follows an offset only repeats it, as Java, JavaScript and Go write.
    r"(?:\[[-\w/+]+\]| \([\w ]+\)| [A-Z]{3,5})?"
    r"|(?P<zone>Z(?:\[UTC\])?|UTC|GMT|[A-Z]{2,4}T|[A-Z]+(?:/[-\w+]+)+))?",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d{1,2})[-/.](\d{1,2})|(\d\d)(\d\d))")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d\d)")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_WEEKDAY = re.compile(rf"^({'|'.join(_WEEKDAYS)})[a-z]*\.?,? +")


def day_order(text: str) -> str | None:
    """`day` or `month`, if this text proves which comes first in its file."""
    text = plain_characters(text).strip()
    clock = _CLOCK.fullmatch(text)
    found = _YEAR_LAST.fullmatch(clock["day"] if clock else text)
    if not found or (int(found[1]) > 12) == (int(found[3]) > 12):
        return None
    if max(int(found[1]), int(found[3])) > 31:
        return None
    return "day" if int(found[1]) > 12 else "month"


def needs_care(day: str, zone: str) -> bool:
    """Whether engines may differ on a time of this ISO day, or give one that does not exist."""
    try:
        found = date.fromisoformat(day)
    except ValueError:
        return False
    return found in (date.min, date.max) or clocks_change_on(found, zone)


def plain_time(text: str, value_type: str, rules: ColumnRules, first: str | None, zone: str) -> str:
    """The plain spelling. `first` is what `day_order` found in the file, if it agreed."""
    text = plain_characters(text).strip()
    readings = (by_format(text, plain_characters(way), rules.first_year) for way in rules.formats)
    written = next(filter(None, readings), None)
    moment, zone_name = written or _as_commonly_written(text, rules.formats, first)
    if value_type == "date":
        if moment.time() != time():
            raise ValueError("has a time of day. Use `type: timestamp` to keep it")
        return moment.date().isoformat()
    try:
        if zone_name:
            moment = in_named_zone(moment, zone_name, zone, rules.repeated_time)
        elif not moment.tzinfo and zone != "UTC" and needs_care(moment.date().isoformat(), zone):
            moment = placed(moment, zone, rules.repeated_time)
        return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat(sep=" ")
    except OverflowError:
        raise ValueError("is out of range") from None


def _as_commonly_written(text: str, formats: list[str], first: str | None) -> Written:
    clock = _CLOCK.fullmatch(text)
    day = clock["day"] if clock else text
    # ISO dates pass beside a format, unless it gives that shape another meaning.
    is_iso = re.fullmatch(r"\d{4}-\d\d-\d\d", day)
    if formats and (not is_iso or any(way.startswith("%Y-%d") for way in formats)):
        raise ValueError(f"does not fit `format: {' or '.join(formats)}`")
    year, month, day_of_month = _day(day, day_order(text) or first)
    written = _clock(clock) if clock else "00:00"
    try:
        moment = datetime.combine(date(year, month, day_of_month), time.fromisoformat(written))
    except ValueError:
        raise ValueError("is not on the calendar or the clock") from None
    if (weekday := _WEEKDAY.match(day.lower())) and weekday[1] != _WEEKDAYS[moment.weekday()]:
        raise ValueError("names a day of the week that the date does not fall on")
    return Written(moment, clock["zone"].removesuffix("[UTC]") if clock and clock["zone"] else None)


def _day(text: str, first: str | None) -> tuple[int, int, int]:
    if found := _YEAR_FIRST.fullmatch(text):
        return int(found[1]), int(found[2] or found[4]), int(found[3] or found[5])
    if found := _YEAR_LAST.fullmatch(text):
        left, mark, right, year = int(found[1]), found[2], int(found[3]), found[4]
        if len(year) == 2 or (first is None and left != right and max(left, right) <= 12):
            code = "%y" if len(year) == 2 else "%Y"
            raise ValueError(
                f'can be read in more than one way. Set `format: "%d{mark}%m{mark}{code}"` or '
                f'`format: "%m{mark}%d{mark}{code}"` on the column'
            )
        return (int(year), right, left) if first == "day" else (int(year), left, right)
    parts = re.split(
        r"[-/., ]+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", _WEEKDAY.sub("", text.lower()))
    )
    months = [_MONTH_NUMBERS[part] for part in parts if part in _MONTH_NUMBERS]
    numbers = sorted((part for part in parts if part.isdecimal()), key=len)
    if len(parts) == 3 and len(months) == 1 and [*map(len, numbers)] in ([1, 4], [2, 4]):
        return int(numbers[1]), months[0], int(numbers[0])
    raise ValueError("is not a date in a known spelling. Set `format` on the column")


def _clock(found: re.Match[str]) -> str:
    hour, half = int(found["hour"]), (found["half"] or "").lower()
    fraction = (found["fraction"] or "").rstrip("0")
    if len(fraction) > 6:
        raise ValueError("is more precise than a microsecond")
    if half.startswith("a") and hour > 12:
        raise ValueError("is not on the calendar or the clock")
    if half and hour <= 12:
        hour = hour % 12 + (12 if half.startswith("p") else 0)
    offset = (
        f"{found['sign']}{found['hours']:0>2}:{found['minutes'] or '00'}" if found["sign"] else ""
    )
    return f"{hour:02}:{found['minute']}:{found['second'] or '00'}.{fraction or '0'}{offset}"
