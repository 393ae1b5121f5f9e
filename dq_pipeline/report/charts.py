"""Small SVG charts, for Dagster's pages and the report."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from itertools import groupby
from math import ceil, floor, isclose, isfinite, log10
from typing import NamedTuple

from dq_pipeline.checks.limits import Format, figure

_WIDTH, _HEIGHT = 640, 220
_RIGHT, _TOP, _BOTTOM = 624, 32, 194
_INK, _FAINT, _BAND, _GRID = "#4f43dd", "#a9a9b8", "#dedcf9", "#e6e6ec"
_ALARMS = {"fail": "#d2302c", "warn": "#b26a00"}
_LABEL_LENGTH = 36
_CHARACTER_WIDTH = 7

Band = tuple[float, float]
Scale = Callable[[float], float]


class Chart(NamedTuple):
    """An SVG chart. Its shapes have default colours, and CSS classes for a page to restyle."""

    title: str
    height: int
    shapes: Sequence[str]
    width: int = _WIDTH

    def markdown(self) -> str:
        """A Markdown image, with the SVG embedded in its URL."""
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{self.width}" height="{self.height}" '
            f'viewBox="0 0 {self.width} {self.height}" font-family="sans-serif" font-size="12" '
            f'fill="#333"><rect width="100%" height="100%" fill="#fff"/>{_text(12, 18, self.title)}'
            f"{''.join(self.shapes)}</svg>"
        )
        described = re.sub(r"[^\w ]", " ", self.title)
        return f"![{described}](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})"

    def __html__(self) -> str:
        """Jinja calls this to inline the SVG. The title is left to the page."""
        box = f"0 {_TOP / 2} {self.width} {self.height - _TOP / 2}"
        shapes = "".join(self.shapes)
        return f'<svg viewBox="{box}" role="img" aria-label="{escape(self.title)}">{shapes}</svg>'


def line_chart(
    title: str,
    labels: Sequence[str],
    values: Sequence[float],
    bands: Sequence[Band | None] = (),
    shown: Format = figure,
    *,
    limits: Sequence[tuple[str, float]] = (),
    statuses: Sequence[str] = (),
    width: int = _WIDTH,
    units: Sequence[int] = (),
) -> Chart:
    """Each limit is (`warn` or `fail`, level). Without `statuses`, a value outside its band fails.

    Ticks are multiples of the largest of `units` that the values reach twice, such as 3,600 s.
    """
    bands = bands or [None] * len(values)
    statuses = statuses or [
        "fail" if band and not band[0] <= value <= band[1] else "pass"
        for value, band in zip(values, bands, strict=True)
    ]
    drawn = [(at, value) for at, value in enumerate(values) if isfinite(value)]
    levels = [level for _, level in (*drawn, *limits)]
    levels += [end for band in bands for end in band or ()]
    levels = [*filter(isfinite, levels)] or [0]
    unit = max((unit for unit in units if unit <= max(levels) / 2), default=1)
    ticks = {n * unit: shown(n * unit) for n in _ticks([level / unit for level in levels])}
    left, right = 16 + _CHARACTER_WIDTH * max(map(len, ticks.values())), width - 16
    x, y = _scale(0, len(values) - 1, left, right), _scale(min(ticks), max(ticks), _BOTTOM, _TOP)
    shapes = list(_shaded(bands, x, y))
    for tick, label in ticks.items():
        shapes.append(_horizontal_line(left, right, y(tick), f'class="grid" stroke="{_GRID}"'))
        shapes.append(_text(left - 8, y(tick) + 4, label, "end"))
    for status, level in limits:
        style = f'class="{status}" stroke="{_ALARMS[status]}" stroke-dasharray="5 4"'
        shapes.append(_horizontal_line(left, right, y(level), style))
    line = " ".join(f"{x(at)},{y(value)}" for at, value in drawn)
    shapes.append(f'<polyline points="{line}" fill="none" stroke="{_INK}" stroke-width="1.5"/>')
    for at, value in drawn:
        if statuses[at] in _ALARMS or at == len(values) - 1:
            style = f'class="{escape(statuses[at])}" fill="{_ALARMS.get(statuses[at], _INK)}"'
            shapes.append(f'<circle cx="{x(at)}" cy="{y(value)}" r="3" {style}/>')
    if labels:
        room = (right - left) // (2 * _CHARACTER_WIDTH)
        first, last = (
            label if len(label) <= room else f"…{label[1 - room :]}"
            for label in (labels[0], labels[-1])
        )
        shapes += [_text(left, _BOTTOM + 18, first), _text(right, _BOTTOM + 18, last, "end")]
    return Chart(title, _HEIGHT, shapes, width)


def bar_chart(
    title: str, labels: Sequence[str], values: Sequence[float], shown: Format = figure
) -> Chart:
    """One horizontal bar for each label."""
    start = 250
    length = _scale(0, max(filter(isfinite, values), default=0) or 1, 0, _RIGHT - start - 70)
    shapes = []
    for at, (label, value) in enumerate(zip(labels, values, strict=True)):
        top, width = _TOP + 22 * at, length(value) if isfinite(value) and value > 0 else 0
        shapes += [
            _text(start - 8, top + 12, _shortened(label), "end"),
            _bar(start, top, width, 16, _INK),
            _text(start + width + 6, top + 12, shown(value)),
        ]
    return Chart(title, _TOP + 22 * len(values) + 8, shapes)


def paired_bar_chart(
    title: str, sides: tuple[str, str], values: Mapping[str, tuple[float, float]]
) -> Chart:
    """Two horizontal bars for each label."""
    start, colours = 250, (_INK, _FAINT)
    length = _scale(0, max(map(max, values.values()), default=0) or 1, 0, _RIGHT - start - 70)
    shapes = []
    for at, (side, colour) in enumerate(zip(sides, colours, strict=True)):
        left = start + 90 * at
        shapes += [_bar(left, 8, 12, 12, colour), _text(left + 16, 18, side)]
    for at, (label, pair) in enumerate(values.items()):
        top = _TOP + 30 * at
        shapes.append(_text(start - 8, top + 16, _shortened(label), "end"))
        for value, colour, y in zip(pair, colours, (top, top + 12), strict=True):
            end = start + length(value)
            shapes += [
                _bar(start, y, length(value), 11, colour),
                _text(end + 6, y + 10, figure(round(value, 1))),
            ]
    return Chart(title, _TOP + 30 * len(values) + 8, shapes)


def _ticks(levels: Sequence[float]) -> list[float]:
    """A few round numbers that span the levels. Whole levels get whole ticks."""
    low, high = min(levels), max(levels)
    if isclose(low, high, abs_tol=1e-300) or not isfinite(high - low):
        return [low]
    power = 10.0 ** floor(log10((high - low) / 4))
    step = next(power * n for n in (1, 2, 5, 10, 20) if power * n * 4 >= high - low)
    if all(float(level).is_integer() for level in levels):
        step = max(step, 1)
    return [step * n for n in range(floor(low / step), ceil(high / step) + 1)]


def _shaded(bands: Sequence[Band | None], x: Scale, y: Scale) -> Iterator[str]:
    for _, stretch in groupby(enumerate(bands), key=lambda entry: entry[1] is None):
        known = [(at, band) for at, band in stretch if band]
        outline = [(at, band[1]) for at, band in known] + [(at, b[0]) for at, b in known[::-1]]
        if corners := " ".join(f"{x(at)},{y(level)}" for at, level in outline):
            yield f'<polygon points="{corners}" fill="{_BAND}"/>'


def _horizontal_line(left: float, right: float, y: float, style: str) -> str:
    return f'<line x1="{left}" x2="{right}" y1="{y}" y2="{y}" {style}/>'


def _bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def _shortened(label: str) -> str:
    return label if len(label) <= _LABEL_LENGTH else f"{label[:_LABEL_LENGTH]}…"


def _scale(low: float, high: float, start: float, end: float) -> Scale:
    if low == high:
        return lambda _: (start + end) / 2
    return lambda value: round(start + (end - start) * (value - low) / (high - low), 1)


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    printable = "".join(filter(str.isprintable, text))
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(printable)}</text>'
