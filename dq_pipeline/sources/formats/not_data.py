"""Rows below the header that are no data: rules, labels, and the header again."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

from dq_pipeline.config.libraries import pa, pc
from dq_pipeline.config.names import name_key
from dq_pipeline.sources.formats.header import Header, filled_at, has_figures
from dq_pipeline.sources.formats.sheet import ReadOptions, Record, UnreadableFile

_STROKES = "-=_+:|"
_IMPORT_ID = '{"ImportId":'
_AROUND_A_NAME = '\ufeff" \t'
_UNIT = re.compile(r"\(\D+\)|\[\D+\]|[$€£¥%]")
_NO_VALUE = re.compile(r"(?i)[-–—.?*]*|#?n/?a|nan|null|none|unknown|missing|tbd")
_ROWS_THAT_SHOW_A_TYPE = 3


class NotData:
    """Tells such rows from data, given the header and the first rows below it."""

    def __init__(
        self, header: Header, below: Sequence[Record], name: str, options: ReadOptions
    ) -> None:
        self._file = name
        # With a single column, a repeated name may be a value.
        self._names = _keys(header.names) if options.header and header.names[1:] else []
        below = below if options.header else ()
        ends = [at for at, row in enumerate(below[:2], start=1) if _has_import_ids(row)]
        under = list(below[: max(ends)] if ends else takewhile(_is_rule, below))
        self.last_header_line = under[-1].line if under else header.last_line
        """A rule under the names, and a survey's rows of labels, are part of the header."""
        rows = below[len(under) :]
        has_labels = rows and options.header_rows is None and _are_labels(header.names, rows)
        self.label_line = rows[0].line if has_labels else None

    def __contains__(self, row: Record) -> bool:
        return row.line == self.label_line or _is_rule(row) or self._is_header(row)

    def may_be_among(self, columns: Sequence[pa.Array], first_line: int) -> bool:
        """A quick test of many rows, which looks closer only at those that start suspiciously."""
        if (self.label_line or 0) >= first_line:
            return True
        names = (re.sub(r"\W|_", ".", name) for name in self._names)
        pattern = rf"(?i)^[{_AROUND_A_NAME}]*([{_STROKES}]+|{'|'.join(names)})[{_AROUND_A_NAME}]*$"
        named = next((at for at, name in enumerate(self._names) if name), 0)
        places = pc.indices_nonzero(pc.match_substring_regex(columns[named], pattern))
        rows = zip(*(cells.take(places).to_pylist() for cells in columns), strict=True)
        return any(_is_rule(row := Record(0, cells)) or self._has_names(row) for cells in rows)

    def _has_names(self, row: Record) -> bool:
        if not (self._names and row.cells) or _keys(row.cells[:1])[0] not in (*self._names, ""):
            return False
        return sorted(filter(None, _keys(row.cells))) == sorted(filter(None, self._names))

    def _is_header(self, row: Record) -> bool:
        if not self._has_names(row):
            return False
        if [*filter(None, _keys(row.cells))] != [*filter(None, self._names)]:
            raise UnreadableFile(
                f"{self._file}:{row.line}: the header comes again with its names in another "
                "order. Split the file at this line."
            )
        return True


def _keys(cells: Sequence[str | None]) -> list[str]:
    return [name_key((cell or "").strip(_AROUND_A_NAME)) for cell in cells]


def _texts(row: Record) -> list[str]:
    return [(row.cells[at] or "").strip() for at in filled_at(row)]


def _is_rule(row: Record) -> bool:
    """A dash or two may stand for no value, so a rule has a longer stroke."""
    if not row.cells or (row.cells[0] or "").strip(f"{_STROKES} "):
        return False
    texts = _texts(row)
    has_stroke = any(re.search("[-=_]{3}", text) for text in texts)
    spans = len(texts) >= len(row.cells) - 2 and (len(texts) > 1 or len(row.cells) == 1)
    return has_stroke and spans and not "".join(texts).strip(f"{_STROKES} ")


def _has_import_ids(row: Record) -> bool:
    texts = _texts(row)
    return bool(texts) and all(text.startswith(_IMPORT_ID) for text in texts)


def _are_labels(names: Sequence[str], rows: Sequence[Record]) -> bool:
    """Whether the first row words the names, asks questions, or gives units."""
    first, *others = rows
    texts = _texts(first)
    if len(names) < 2 or not texts or not others or has_figures(first):
        return False
    cells = {at: (first.cells[at] or "").strip() for at in filled_at(first) if at < len(names)}
    respelt = sum(_letters(text) == _letters(names[at]) != "" for at, text in cells.items())
    asked = sum(len(text) > 1 and text.endswith("?") for text in texts)
    others_ask = any(text.endswith("?") for row in others for text in _texts(row))
    over_figures = [
        text
        for at, text in cells.items()
        if not _NO_VALUE.fullmatch(text) and holds_figures(at, others)
    ]
    signs = respelt + (0 if others_ask or not others[1:] else asked) + len(over_figures)
    has_units_alone = 0 not in cells and len(over_figures) == len(texts)
    return signs > 1 or has_units_alone or any(map(_UNIT.fullmatch, over_figures))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def holds_figures(at: int, rows: Sequence[Record]) -> bool:
    cells = [Record(0, row.cells[at : at + 1]) for row in rows]
    cells = [cell for cell in cells if filled_at(cell)]
    return len(cells) >= _ROWS_THAT_SHOW_A_TYPE and all(map(has_figures, cells))
