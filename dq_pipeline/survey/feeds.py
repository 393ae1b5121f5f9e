"""What a feed's files suggest: partitions by their names, and headers that were changed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from pathlib import PurePosixPath

from rapidfuzz import fuzz

from dq_pipeline.config.names import name_key, slug
from dq_pipeline.survey.draft import YamlEntry
from dq_pipeline.survey.source import OpenSource
from dq_pipeline.warehouse.sql import Relation, column, select, sql

_DATE = re.compile(r"\d{4}([-_.]?)\d\d(?:\1\d\d)?(?!\d)|\d\d([-_.])\d\d\2\d{4}")
_FEWEST_FILES, _ALIKE, _YEARS = 3, 75, range(1990, 2100)


def partitions(files: Sequence[str]) -> YamlEntry | None:
    """If the files' names differ only in a date, and those come every day, week or month."""
    names = [PurePosixPath(file).name for file in files]
    found = _DATE.search(names[0]) if len(set(names)) >= _FEWEST_FILES else None
    if not found:
        return None
    mark = found[1] or found[2] or ""
    head, tail = (
        part.replace("%", "%%") for part in (names[0][: found.start()], names[0][found.end() :])
    )
    readings = []
    for order in ("%Y %m %d", "%Y %m", "%m %d %Y", "%d %m %Y"):
        written = head + order.replace(" ", mark) + tail
        try:
            days = sorted({datetime.strptime(name, written) for name in names})
        except ValueError:
            continue
        if {day.strftime(written) for day in days} == set(names) and days[0].year in _YEARS:
            readings.append((days[-1] - days[0], written, days))
    if not readings:
        return None
    # Of day first and month first, the right one has the files close together.
    _, written, days = min(readings)
    gap = min((later - earlier).days for earlier, later in pairwise(days))
    every = "month" if gap >= 28 else "week" if gap >= 7 else "day"
    settings = {"every": every, "start": f"{days[0]:%Y-%m-%d}", "file_name": written}
    return YamlEntry(
        "partitions", settings, f"{len(days):,} dated files; each {every} is judged alone"
    )


def former_headers(headers: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    """By a column's latest header, its earlier ones. `headers` are those of each file, in order."""
    names: dict[str, list[str]] = {}
    for before, after in pairwise(headers):
        gone, new = (
            [h for h in own if name_key(h) not in map(name_key, other)]
            for own, other in ((before, after), (after, before))
        )
        pairs = [(_likeness(a, b, before, after), a, b) for a in gone for b in new]
        for likeness, old, header in sorted(pairs, reverse=True):
            is_apart = not any({old, header} <= set(own) for own in headers)
            if likeness >= _ALIKE and old in gone and header in new and is_apart:
                gone.remove(old)
                new.remove(header)
                names[header] = [h for h in (old, *names.pop(old, ())) if h != header]
    return names


def _likeness(old: str, new: str, before: Sequence[str], after: Sequence[str]) -> float:
    """A header that alone has changed, in its place, may be spelt in any way."""
    a, b = slug(old), slug(new)
    is_only_change = [new if h == old else h for h in before] == list(after)
    is_shortened = min(len(a), len(b)) >= 3 and (a.startswith(b) or b.startswith(a))
    return max(fuzz.ratio(a, b), _ALIKE * (is_only_change or is_shortened))


def under_latest_headers(source: OpenSource, former: dict[str, list[str]]) -> OpenSource:
    def merged(rows: Relation) -> Relation:
        old = {rows.name_of(header) for headers in former.values() for header in headers}
        cells = {name: column(name) for name in rows.columns if name not in old}
        for name, headers in former.items():
            own, *others = (column(rows.name_of(header)) for header in (name, *headers))
            cells[rows.name_of(name)] = sql("COALESCE($own, $others)", own=own, others=others)
        types = {name: rows.columns[name] for name in cells}
        return Relation(rows.label, select(cells, rows.source), types)

    if not former:
        return source
    return replace(
        source, rows=merged(source.rows), earlier=source.earlier and merged(source.earlier)
    )
