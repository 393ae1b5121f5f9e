"""When a pipeline runs by itself."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache
from itertools import islice, pairwise, takewhile
from typing import Annotated

from pydantic import AfterValidator

ON_CHANGE = "on_change"


def _cron_or_on_change(entry: str) -> str:
    if entry != ON_CHANGE:
        from dagster._utils.schedules import is_valid_cron_string  # Slow, and seldom needed.

        if not is_valid_cron_string(entry):
            raise ValueError(f'expected {ON_CHANGE}, or a cron expression such as "0 * * * *"')
    return entry


Trigger = Annotated[str, AfterValidator(_cron_or_on_change)]


def cron_entries(schedule: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(entry for entry in schedule if entry != ON_CHANGE))


def ticks(crons: Sequence[str], since: float, zone: str = "UTC") -> Iterator[datetime]:
    """From the timestamp `since`, inclusive."""
    from dagster._utils.schedules import schedule_execution_time_iterator

    return schedule_execution_time_iterator(since, list(crons), zone)


@cache
def longest_gap(crons: tuple[str, ...]) -> timedelta:
    """A year of minutes is too many to list, so nights and weekends come from coarser ticks."""
    return max(
        _gap(crons, fields=0, count=130, beyond=timedelta(0)),
        _gap(crons, fields=1, count=50, beyond=timedelta(hours=1)),
        _gap(crons, fields=2, count=370, beyond=timedelta(days=1)),
    )


def _gap(crons: Sequence[str], fields: int, count: int, beyond: timedelta) -> timedelta:
    """The longest gap with the first `fields` of each expression at zero, if it is `beyond`."""
    coarse = [
        cron if cron.startswith("@") else " ".join(["0"] * fields + cron.split()[fields:])
        for cron in crons
    ]
    pairs = islice(pairwise(ticks(coarse, since=0)), count)
    within = takewhile(lambda pair: pair[0].year < 1976, pairs)  # Long enough for a leap day.
    gap = max(later - earlier for earlier, later in within)
    return gap if gap > beyond else timedelta(0)
