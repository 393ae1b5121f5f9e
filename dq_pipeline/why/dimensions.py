"""A column's cells as a few values or ranges that a segment can name."""

from collections import Counter
from collections.abc import Sequence
from math import isfinite
from typing import Any

from dq_pipeline.config.libraries import np
from dq_pipeline.warehouse.sql import NUMBERS, ColumnType
from dq_pipeline.why.search import Dimension, Mask

_FEW_NUMBERS, _MOST_VALUES, _RANGES = 24, 300, 12
TIMES = ("date", "timestamp")


def dimension_of(name: str, kind: ColumnType, cells: Sequence[Any], fails: Mask) -> list[Dimension]:
    """An ordered column gives its ranges, and apart from them its NULLs."""
    if kind == "float":
        cells = [cell if cell is None or isfinite(cell) else None for cell in cells]
    counts = Counter(cells)
    if len(counts) < 2:
        return []
    if kind not in TIMES and (kind not in NUMBERS or len(counts) <= _FEW_NUMBERS):
        common = sorted((cell for cell, _ in counts.most_common(_MOST_VALUES)), key=str)
        return [_coded(name, cells, common)]
    ordered = sorted(counts.keys() - {None})
    places = _coded(name, cells, ordered).codes
    # A cause starts and ends where its failures do.
    starts = np.unique(
        [
            *_quantiles(places),
            *(edges := _quantiles(places[fails])),
            *(min(last + 1, len(ordered) - 1) for last in edges[-1:]),
        ]
    )
    codes = starts.searchsorted(places, side="right") - 1
    ranges = Dimension(name, codes, [ordered[at] for at in starts], is_ordered=True)
    return [ranges, *([_coded(name, cells, [None])] if None in counts else [])]


def _coded(name: str, cells: Sequence[Any], levels: Sequence[Any]) -> Dimension:
    place = {level: at for at, level in enumerate(levels)}.get
    return Dimension(name, np.array([place(cell, -1) for cell in cells], np.intp), levels)


def _quantiles(places: Any) -> list[int]:
    present = np.sort(places[places >= 0])
    steps = np.linspace(0, len(present) - 1, _RANGES + 1).round().astype(int)
    return list(present[steps]) if len(present) else []
