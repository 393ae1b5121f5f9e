"""`partitions`: a table's rows by the hour, day, week or month on the pipeline's clock."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from itertools import count, groupby
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, model_validator

from dq_pipeline.config.errors import ConfigError
from dq_pipeline.config.settings import Settings, Text, mistake

EARLIER = "earlier"
"""A pseudo-partition for the rows from before `start`, which are published as one slice."""
UNDATED = "undated"
"""A pseudo-partition for the rows that have no date, or whose partition has not begun."""
NO_PARTITION = "no_partition"
MAX_PARTITIONS = 100_000
_BATCH = 500

_TWO_DIGITS = {"m": "0[1-9]|1[0-2]", "d": r"0[1-9]|[12]\d|3[01]", "H": r"[01]\d|2[0-3]"}
_TWO_DIGITS |= {"M": r"[0-5]\d", "S": r"[0-5]\d"}
_DIRECTIVES = {"Y": r"19\d\d|[2-9]\d{3}", "y": r"\d\d", "j": r"[0-3]\d\d", **_TWO_DIGITS}
_DIRECTIVES |= {"b": "[A-Za-z]{3}", "B": "[A-Za-z]+"}
_NEEDED = {"month": ["Yy", "mbBj"], "week": ["Yy", "mbBj", "dj"]}
_NEEDED |= {"day": _NEEDED["week"], "hour": [*_NEEDED["week"], "H"]}


def _local_time(given: Any) -> Any:
    try:
        parsed = datetime.fromisoformat(str(given))
    except ValueError:
        parsed = None
    if parsed is None or parsed.tzinfo or parsed.year < 1970:
        raise ValueError("expected a date from 1970 on, such as 2026-01-01, or a time with no zone")
    return parsed


class Partitions(Settings):
    every: Literal["hour", "day", "week", "month"]
    """The length of a partition, in the pipeline's `timezone`, so a day may have 23 or 25 hours.
    Weeks start on Monday."""
    start: Annotated[datetime, BeforeValidator(_local_time, json_schema_input_type=str)]
    """A date in the first partition. The partitions run from there to the present, up to 100,000 of
    them. Earlier rows are published as one slice, `earlier`, which is checked with the first
    partition."""
    file_name: str | None = None
    """For files: the end of their path, with `%Y %y %m %b %B %d %j %H %M %S` for the date and `*`
    for any text. It cannot be used with `mode: snapshot`. Equal files for different partitions are
    each loaded, and renaming a local file to another date moves its rows."""
    time: Text | None = None
    """For a table or a query: the timestamp or date column that holds each row's time. A stored
    time with no zone is UTC. ISO text works too, in the pipeline's zone, but the engine then reads
    the whole table."""
    lookback: int = Field(default=1, ge=0, le=MAX_PARTITIONS)
    """With `time`: how many of the latest finished partitions each run reads again."""

    @property
    def key_format(self) -> str:
        return "%Y-%m-%d-%H:%M" if self.every == "hour" else "%Y-%m-%d"

    @property
    def first(self) -> datetime:
        """The start of the first partition, on the pipeline's clock."""
        return self._period_of(self.start)

    def key_in(self, file: str) -> str | None:
        """The key that a file's date has, or would have if the partitions reached that far."""
        local = self.time_in(file)
        return self._period_of(local).strftime(self.key_format) if local else None

    def tells_apart(self, file: str, other: str) -> bool:
        """Whether two files' names date them to different partitions."""
        return len({self.key_in(file), self.key_in(other)} - {None}) == 2

    def _period_of(self, local: datetime) -> datetime:
        if self.every == "hour":
            return local.replace(minute=0, second=0, microsecond=0)
        into = {"day": 0, "week": local.weekday(), "month": local.day - 1}[self.every]
        return datetime.combine(local.date() - timedelta(days=into), time())

    def time_in(self, file: str) -> datetime | None:
        """The local time in a file's name. None if the name does not fit or has no real date."""
        found = self._name_pattern.search(file.replace("\\", "/"))
        codes = " ".join(re.findall("%[^%]", (self.file_name or "").replace("%%", "")))
        try:
            # A folder may repeat a code of the name, which strptime does not allow.
            parts = dict(zip(codes.split(), found.groups(), strict=True)) if found else {}
            return datetime.strptime(" ".join(parts.values()), " ".join(parts)) if parts else None
        except ValueError:
            return None

    @cached_property
    def _name_pattern(self) -> re.Pattern[str]:
        pieces = re.findall(r"%.|\*+|.", self.file_name or "", re.DOTALL)
        return re.compile(f"(?:^|/){''.join(map(_as_regex, pieces))}$")

    @model_validator(mode="after")
    def _tells_the_date(self) -> Self:
        if (self.file_name is None) == (self.time is None):
            raise mistake("give `file_name` for files, or `time` for a table")
        if self.file_name is not None:
            if "lookback" in self.model_fields_set:
                raise mistake("a changed file is loaded whatever its date", "lookback")
            codes = set(re.findall("%(.?)", self.file_name)) - {"%"}
            if unknown := sorted(codes - set(_DIRECTIVES)):
                known = " ".join(f"%{code}" for code in _DIRECTIVES)
                raise mistake(f"%{unknown[0]} is not one of {known}", "file_name")
            for options in _NEEDED[self.every]:
                if codes.isdisjoint(options):
                    raise mistake(f"it needs %{options[0]} to tell the {self.every}", "file_name")
        if self.every == "hour" and datetime.now() - self.start > timedelta(hours=MAX_PARTITIONS):
            raise mistake(f"that makes more than {MAX_PARTITIONS:,} partitions", "start")
        return self


def _as_regex(piece: str) -> str:
    if piece.startswith("*"):
        return "[^/]*?"
    if piece[1:] in _TWO_DIGITS:  # The leading zero may be left out if no digit adjoins.
        return rf"({_TWO_DIGITS[piece[1]]}|(?<!\d)\d(?!\d))"
    return f"({_DIRECTIVES[piece[1]]})" if piece[1:] in _DIRECTIVES else re.escape(piece[-1])


@dataclass(frozen=True)
class Calendar:
    """The partitions that have begun, under the keys that Dagster gives them."""

    settings: Partitions
    timezone: str
    now: datetime

    @cached_property
    def edges(self) -> list[datetime]:
        """In UTC: the start of each partition, then the end of the last."""
        edges = []
        for start in self._starts():
            edges.append(start)
            if start > self.now:
                break
        return edges

    @cached_property
    def keys(self) -> list[str]:
        clock = map(self.on_clock, self.edges[:-1])
        # The hour that comes twice carries its offset the second time.
        return [at.strftime(self.settings.key_format + "%z" * at.fold) for at in clock]

    @cached_property
    def places(self) -> dict[str, int]:
        """By key, the index in `keys` and `edges`."""
        return {EARLIER: -1, UNDATED: len(self.keys)} | {k: at for at, k in enumerate(self.keys)}

    def on_clock(self, utc: datetime) -> datetime:
        return utc.replace(tzinfo=UTC).astimezone(ZoneInfo(self.timezone))

    def is_open(self, key: str) -> bool:
        """Whether the partition has yet to end."""
        return key in self.keys[-1:]

    def start_of(self, key: str) -> datetime:
        """The partition's start, on the pipeline's clock."""
        return self.on_clock(self.edges[max(self.places[key], 0)]).replace(tzinfo=None)

    def of_file(self, name: str) -> str:
        local = self.settings.time_in(name)
        if local is None:
            return UNDATED
        if local < self.settings.first:
            return EARLIER
        at = bisect_right(self.edges, self._in_utc(local)) if local.year < 9999 else len(self.edges)
        return self.keys[at - 1] if at < len(self.edges) else UNDATED

    def in_order(self, keys: Collection[str]) -> list[str]:
        return sorted(keys, key=self.places.__getitem__)

    def with_earlier(self, keys: Collection[str]) -> list[str]:
        """The keys in order, led by `EARLIER` if the first partition is among them."""
        ordered = self.in_order(keys)
        return [EARLIER, *ordered] if ordered[:1] == self.keys[:1] else ordered

    def stretches(self, keys: Collection[str]) -> list[list[str]]:
        """The keys in order, split wherever one is left out."""
        ordered = self.in_order(keys)
        groups = groupby(range(len(ordered)), key=lambda n: self.places[ordered[n]] - n)
        return [[ordered[n] for n in stretch] for _, stretch in groups]

    def batches(self, keys: Collection[str]) -> list[list[str]]:
        """The keys in order, in lists that are short enough for one statement."""
        ordered = self.in_order(keys)
        return [ordered[at : at + _BATCH] for at in range(0, len(ordered), _BATCH)]

    def between(self, first: str, last: str) -> list[str]:
        """The keys from `first` to `last`, inclusive. A date means all partitions of its day."""
        start, end = self._places_of(first)[0], self._places_of(last)[-1]
        if start > end:
            raise ConfigError(f"Partition {first} comes after {last}.")
        return self.keys[start : end + 1]

    def _places_of(self, written: str) -> range:
        if written in self.keys:
            return range(self.places[written], self.places[written] + 1)
        try:
            day = datetime.combine(date.fromisoformat(written), time())
            start, end = self._in_utc(day), self._in_utc(day + timedelta(days=1))
        except (ValueError, OverflowError):
            start = end = self.edges[-1]
        first = max(bisect_right(self.edges, start) - 1, 0)
        touching = range(
            first, min(bisect_right(self.edges, end - timedelta.resolution), len(self.keys))
        )
        if not touching:
            known = (
                f"They go from {self.keys[0]} to {self.keys[-1]}" if self.keys else "None has begun"
            )
            raise ConfigError(f"There is no partition '{written}'. {known}.")
        return touching

    def _starts(self) -> Iterator[datetime]:
        first, every = self.settings.first, self.settings.every
        for n in count():
            if every == "hour":
                yield self._in_utc(first) + timedelta(hours=n)
            elif every == "month":
                years, month = divmod(first.month - 1 + n, 12)
                yield self._in_utc(first.replace(year=first.year + years, month=month + 1))
            else:
                yield self._in_utc(first + timedelta(days=n * (7 if every == "week" else 1)))

    def _in_utc(self, local: datetime) -> datetime:
        return local.replace(tzinfo=ZoneInfo(self.timezone)).astimezone(UTC).replace(tzinfo=None)
