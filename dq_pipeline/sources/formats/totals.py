"""Rows that add up the rows above them. As data they would count every amount twice."""

from __future__ import annotations

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from unicodedata import normalize

from dq_pipeline.config.libraries import np, pa, pc
from dq_pipeline.sources.formats.sheet import Chunk, Sheet

TOTAL_WORDS = (
    *("total", "totaal", "sum", "somme", "soma", "gesamt", "razem", "celkem", "yhteensä"),
    *("toplam", "итого", "всего", "合計", "合计", "総計", "总计", "小計", "小计", "합계"),
)
LABEL_COLUMNS = 2
"""Above a file's last rows, a label is looked for in this many columns."""
_LAST_ROWS = 5
_STEMS = "|".join(TOTAL_WORDS)
_TOTAL = (
    rf"(?:sub-?|zwischen|gesamt)?(?:{_STEMS}|totale|totales|totais|totaux|totalt|summ[ae]|suma)s?"
)
_LABEL = re.compile(rf"(?i)(?<![^\W\d]){_TOTAL}(?![^\W\d])|gesamtergebnis")
_BARE_LABEL = re.compile(
    rf"(?i)\W*(?:(?:grand )?{_TOTAL}(?: (?:general|geral|général|generale))?|gesamtergebnis)"
    r"(?:\W*|\W*\(.*\)|:.*)"
)
_OTHER_SUMMARY = re.compile(r"(?i)(average|avg|mean|median|count|min|max)\W*")
_AMOUNT = (
    r"^\s*[-+−(]?\s*(?:[A-Z]{0,2}[$€£¥₹]\s*)?-?(?P<digits>[0-9][0-9.,'’ ]*)"
    r"(?P<exponent>(?:[eE][-+]?[0-9]{1,2})?) ?[$€£¥₹%]?[-)]?\s*$"
)
_LEAST_ADDENDS, _LEAST_WITHOUT_A_LABEL = 2, 3

_Row = Sequence[str | None]


def without_totals(sheet: Sheet, reopen: Callable[[], AbstractContextManager[Sheet]]) -> Sheet:
    """Make each totals row an unparsed line.

    Columns are added up only once a row looks like a total. `reopen` gives the rows before it.
    """
    if sheet.delimiter is None or len(sheet.header) < 2:
        return sheet

    def chunks() -> Iterator[Chunk]:
        totals, lines = None, 0
        for number, (chunk, rows_after) in enumerate(_with_rows_after(sheet.chunks)):
            last_from = len(chunk.lines) + rows_after - _LAST_ROWS
            suspects = dict(_suspects(chunk, last_from))
            if suspects and totals is None:
                totals = _Totals()
                if number:
                    with reopen() as again:
                        for earlier in islice(again.chunks, number):
                            totals.add(earlier)
            found = totals.find(chunk, suspects, last_from) if totals else []
            texts = {at: _as_line(suspects[at], sheet.delimiter or "") for at in found}
            lines += sum(text.count("\n") + 1 for text in texts.values())
            yield _with_unparsed(chunk, texts) if texts else chunk
        sheet.counts.row_lines -= lines
        sheet.counts.unparsed_lines += lines

    return sheet._replace(chunks=chunks())


def _with_rows_after(chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, int]]:
    """Each chunk, and how many rows follow it. The count is exact up to `_LAST_ROWS`."""
    waiting: deque[Chunk] = deque()

    def rows_after_first() -> int:
        return sum(len(chunk.lines) for chunk in islice(waiting, 1, None))

    for chunk in chunks:
        waiting.append(chunk)
        while (after := rows_after_first()) >= _LAST_ROWS:
            yield waiting.popleft(), after
    while waiting:
        after = rows_after_first()
        yield waiting.popleft(), after


def _suspects(chunk: Chunk, last_from: int) -> Iterator[tuple[int, _Row]]:
    """The rows that are worded like a total, by their place, and the last rows below one."""
    places = set(range(max(last_from, 0), len(chunk.lines)))
    for cells in chunk.cells[:LABEL_COLUMNS]:
        has_word = pc.match_substring_regex(cells, _STEMS, ignore_case=True)
        places.update(pc.indices_nonzero(has_word).to_pylist())
    chosen = pa.array(sorted(places), pa.int64())
    rows = zip(*(cells.take(chosen).to_pylist() for cells in chunk.cells), strict=True)
    is_in_footer = False
    for at, row in zip(sorted(places), rows, strict=True):
        if not any(row):  # It is unparsed already.
            continue
        texts = _texts(row)
        is_labelled = len(texts) == 1 and bool(_LABEL.search(texts[0]))
        if at >= last_from:
            is_in_footer |= is_labelled or _has_bare_label(row) or not (texts or _filled(row[0]))
        if is_labelled or is_in_footer:
            yield at, row


def _filled(cell: str | None) -> bool:
    """A dash stands for no value."""
    return bool(cell and cell.strip(" \t-–—"))


def _texts(row: _Row) -> list[str]:
    """The different cells that are no amounts. A merged label fills several cells."""
    cells = (normalize("NFKC", cell).strip() for cell in row if cell and _filled(cell))
    return list(dict.fromkeys(cell for cell in cells if not re.match(_AMOUNT, cell)))


def _has_bare_label(row: _Row) -> bool:
    first = next((cell for cell in row if cell and _filled(cell)), "")
    return bool(_BARE_LABEL.fullmatch(first.strip()))


def _amounts(cells: pa.Array) -> Any:
    """Each cell's number with a decimal point, and with a decimal comma. NaN if it has none."""
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    texts = pc.utf8_normalize(encoded.dictionary, "NFKC")
    digits, exponents = pc.extract_regex(texts, _AMOUNT).flatten()
    signs = pc.if_else(pc.match_substring_regex(texts, "(^|[^eE])[-−(]"), -1.0, 1.0)
    readings = []
    for mark in ".,":
        plain = pc.replace_substring(
            pc.replace_substring_regex(digits, f"[^0-9{mark}]", ""), ",", "."
        )
        numbers = pc.if_else(pc.less(pc.count_substring(plain, "."), 2), plain, None)
        numbers = pc.binary_join_element_wise(numbers, exponents, "")
        readings.append(pc.multiply(numbers.cast(pa.float64()), signs).to_numpy(False))
    return np.array(readings).T[encoded.indices.to_numpy()]


@dataclass
class _Sums:
    """What some rows come to. Each array has a row for each column, and both `_amounts`."""

    rows: int = 0
    unparsed: int = 0
    total: Any = 0.0
    addends: Any = 0
    """The amounts that are not zero."""
    amounts: Any = 0
    blanks: Any = 0

    def add(self, amounts: Any, is_blank: Any, is_unparsed: Any) -> None:
        known = np.nan_to_num(amounts)
        self.rows += int((~is_unparsed).sum())
        self.unparsed += int(is_unparsed.sum())
        self.total = self.total + known.sum(axis=0)
        self.addends = self.addends + (known != 0).sum(axis=0)
        self.amounts = self.amounts + (~np.isnan(amounts)).sum(axis=0)
        self.blanks = self.blanks + is_blank[~is_unparsed].sum(axis=0)

    def agree(self, amounts: Any, row: _Row, least_addends: int) -> Any:
        """For each column, whether the row's amount is the sum, up to the rounding of fractions."""
        units = np.array([[_last_place(cell, mark) for mark in ".,"] for cell in row])
        # Errors of rounding are independent, so they grow with the root of their number.
        slack = units * np.sqrt(self.addends) + np.abs(amounts) * 1e-12
        is_sum = (np.abs(self.total - amounts) <= slack) & (self.addends >= least_addends)
        return is_sum.any(axis=1)

    def may_reach(self, amounts: Any) -> bool:
        """Whether lines or cells that could not be read may make up the rest of an amount."""
        has_gaps = self.amounts.max(axis=1) < self.rows + self.unparsed
        return bool((has_gaps & (amounts > self.total).any(axis=1)).any())


def _last_place(cell: str | None, mark: str) -> float:
    """0.01 for 12.50. A whole number is taken to be exact."""
    fraction = re.search(rf"[{mark}]([0-9]+)[^0-9]*$", cell or "")
    return 10.0 ** -len(fraction[1]) if fraction else 0.0


@dataclass
class _Totals:
    """Adds up a file's rows from the top, and tells which of them are totals."""

    _all: _Sums = field(default_factory=_Sums)
    _group: _Sums = field(default_factory=_Sums)
    """The rows since the last total."""
    _has_subtotals: bool = False
    _is_in_footer: bool = False

    def add(self, chunk: Chunk) -> None:
        self.find(chunk, {}, len(chunk.lines))

    def find(self, chunk: Chunk, suspects: dict[int, _Row], last_from: int) -> list[int]:
        amounts = np.stack([_amounts(cells) for cells in chunk.cells], axis=1)
        is_blank = np.stack([cells.is_null().to_numpy(False) for cells in chunk.cells], axis=1)
        is_unparsed = chunk.unparsed.is_valid().to_numpy(False)
        found, start = [], 0

        def add_up_to(end: int) -> None:
            for sums in (self._all, self._group):
                sums.add(amounts[start:end], is_blank[start:end], is_unparsed[start:end])

        for at, row in suspects.items():
            add_up_to(at)
            start = at
            if self._is_subtotal(row, amounts[at]) or (
                at >= last_from and self._is_footer(row, amounts[at])
            ):
                found.append(at)
                start, self._group = at + 1, _Sums()
                self._has_subtotals = True
                self._is_in_footer = at >= last_from
            else:
                self._is_in_footer = False
        add_up_to(len(amounts))
        return found

    def _is_subtotal(self, row: _Row, amounts: Any) -> bool:
        """Its one text has a word for a total, and it adds up its group or all rows."""
        texts = _texts(row)
        if len(texts) != 1 or not _LABEL.search(texts[0]):
            return False
        least = 1 if self._has_subtotals else _LEAST_ADDENDS
        is_sum = self._group.agree(amounts, row, least) | self._all.agree(amounts, row, least)
        if not self._is_more_than_a_row_number(is_sum, amounts):
            return False
        # One sum among many amounts may be chance, in a row of a product called Total Care.
        given = (np.nan_to_num(amounts) != 0).any(axis=1)
        return bool(is_sum[given].all()) or self._is_unlike_the_data(row)

    def _is_footer(self, row: _Row, amounts: Any) -> bool:
        """At the end of a file less is needed: a bare label, or the sums alone."""
        above, texts = self._all, _texts(row)
        if not above.rows:
            return False
        if _has_bare_label(row):
            is_sum = above.agree(amounts, row, _LEAST_ADDENDS)
            if self._is_in_footer or self._is_more_than_a_row_number(is_sum, amounts):
                return True
            return len(texts) == 1 and (above.may_reach(amounts) or self._is_unlike_the_data(row))
        given = (np.nan_to_num(amounts) != 0).any(axis=1)
        if texts:
            is_remark = not given.any() and self._is_unlike_the_data(row)
            is_summary = is_remark or bool(_OTHER_SUMMARY.fullmatch(texts[0]))
            return self._is_in_footer and len(texts) == 1 and is_summary
        is_sum = above.agree(amounts, row, _LEAST_WITHOUT_A_LABEL)
        return bool(given.any() and is_sum[given].all()) and self._is_unlike_the_data(row)

    def _is_more_than_a_row_number(self, is_sum: Any, amounts: Any) -> bool:
        """Whether any amount is a sum, apart from an id that comes first: 3 is also 1 + 2."""
        is_numbered = (amounts[0] == self._all.rows + 1).any()
        return bool(is_sum[int(is_numbered) :].any())

    def _is_unlike_the_data(self, row: _Row) -> bool:
        """It is empty where no row above is, or has a word where all of them have a number."""
        above = self._all
        is_blank = np.array([not _filled(cell) for cell in row])
        is_text = np.array([bool(_texts([cell])) for cell in row])
        has_only_amounts = (above.amounts == above.rows).any(axis=1)
        return bool(((is_blank & (above.blanks == 0)) | (is_text & has_only_amounts)).any())


def _as_line(row: _Row, delimiter: str) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="").writerow(row)
    return line.getvalue()


def _with_unparsed(chunk: Chunk, texts: dict[int, str]) -> Chunk:
    is_total = pa.array(np.isin(np.arange(len(chunk.lines)), list(texts)))
    lines = pa.array(texts.values(), pa.string())
    return Chunk(
        [pc.if_else(is_total, None, cells) for cells in chunk.cells],
        chunk.lines,
        pc.replace_with_mask(chunk.unparsed, is_total, lines),
        None if chunk.stored is None else pc.if_else(is_total, "", chunk.stored),
    )
