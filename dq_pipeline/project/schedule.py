"""When a pipeline runs by itself."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache
from heapq import merge
from itertools import groupby, islice, pairwise, takewhile
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

ON_CHANGE = "on_change"
_TIME = "%Y-%m-%dT%H:%M:%S%z"


def _cron_or_on_change(entry: str) -> str:
    if entry != ON_CHANGE:
        import dagster as dg  # Slow, and seldom needed.

        try:
            dg.ScheduleDefinition("trial", cron_schedule=entry, job_name="trial")
        except dg.DagsterInvalidDefinitionError:
            problem = f'expected {ON_CHANGE}, or a cron expression such as "0 * * * *"'
            raise ValueError(problem) from None
    return entry


Trigger = Annotated[str, AfterValidator(_cron_or_on_change)]


def cron_entries(schedule: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(entry for entry in schedule if entry != ON_CHANGE))


def ticks(crons: Sequence[str], since: float, zone: str = "UTC") -> Iterator[datetime]:
    """Yield the times of the cron expressions, in order, from the timestamp `since` on."""
    merged = merge(*(_ticks(cron, since, zone) for cron in crons))
    return (time for time, _ in groupby(merged))


def _ticks(cron: str, since: float, zone: str) -> Iterator[datetime]:
    """Dagster's only public way to list a cron's times is as the starts of partitions."""
    import dagster as dg

    start, count = datetime.fromtimestamp(since, ZoneInfo(zone)), 3
    while True:
        windows = dg.TimeWindowPartitionsDefinition(
            start.strftime(_TIME), _TIME, timezone=zone, cron_schedule=cron, end_offset=count
        )
        times = [datetime.strptime(key, _TIME) for key in windows.get_partition_keys(start)]
        yield from times
        start, count = times[-1] + timedelta(seconds=1), count * 4


def longest_gap(crons: tuple[str, ...]) -> timedelta:
    """Return the longest time between two ticks.

    A year of minutes is too many to list, so nights and weekends are found from coarser ticks.
    """
    return max(
        _gap(crons, count=130, beyond=timedelta(0)),
        _gap(_zeroed(crons, fields=1), count=50, beyond=timedelta(hours=1)),
        _gap(_zeroed(crons, fields=2), count=370, beyond=timedelta(days=1)),
    )


def _zeroed(crons: Sequence[str], fields: int) -> tuple[str, ...]:
    """Return the expressions with their first `fields` (the minute, then the hour) set to 0."""
    return tuple(
        cron if cron.startswith("@") else " ".join(["0"] * fields + cron.split()[fields:])
        for cron in crons
    )


@cache  # Listing ticks is slow, and most pipelines have the same coarse ones.
def _gap(crons: tuple[str, ...], count: int, beyond: timedelta) -> timedelta:
    """Return the longest of the first `count` gaps, or 0 unless it is over `beyond`."""
    pairs = islice(pairwise(ticks(crons, since=0)), count)
    within = takewhile(lambda pair: pair[0].year < 1976, pairs)  # Long enough for a leap day.
    gap = max(later - earlier for earlier, later in within)
    return gap if gap > beyond else timedelta(0)
