"""Keeping the cells of `sensitive` columns out of what checks report."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf
from typing import Any

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.result import MOSTLY, PARTLY, Result
from dq_pipeline.config.errors import DqError, causes
from dq_pipeline.config.names import name_key
from dq_pipeline.sources.formats.sheet import UnreadableFile
from dq_pipeline.warehouse.base import WarehouseError

HIDDEN = "(sensitive)"
WITHHELD = "the finding is not shown, as it may quote a column that is now sensitive"
_FEWEST_VALUES = 5
"""A sum or a mean of fewer cells is as good as a cell."""
_QUOTATION = re.compile(r"""(?<!\w)['"]|(?<=[Vv]alue)[: ]|\nDETAIL|(?:\(|: )-?\d| -?\d{3}""")


def masked(
    names: Sequence[str], rows: Iterable[Sequence[Any]], sensitive: Collection[str]
) -> list[list[Any]]:
    """`sensitive` has the `name_key` of each column to hide. That a cell is empty stays visible."""
    hidden = [name_key(name) in sensitive for name in names]
    return [
        [
            HIDDEN if hides and cell is not None else cell
            for hides, cell in zip(hidden, row, strict=True)
        ]
        for row in rows
    ]


def mentions(texts: Iterable[str], sensitive: Collection[str]) -> bool:
    """Whether some column names, or some SQL, may read a sensitive column."""
    words = (re.escape(name).replace("_", r"[\s_]") for name in sensitive)
    pattern = re.compile(rf"(?<!\w)({'|'.join(words)})(?!\w)", re.IGNORECASE)
    return bool(sensitive) and any(map(pattern.search, texts))


def reads_any(check: Check, names: Collection[str]) -> bool:
    """Whether the check may read a column with one of these `name_key`s."""
    settings = check.model_dump(exclude={"name", "description", "where"}, warnings=False)
    return mentions([check.subject or "", *_texts_in(settings)], names)


def without_sensitive(check: Check, result: Result, sensitive: Collection[str]) -> Result:
    """Takes out of a result each value, example and chart that may be a sensitive cell."""
    if not sensitive:
        return result
    is_read = reads_any(check, sensitive)
    if is_read and (check.gives_a_cell or (result.value_count or inf) < _FEWEST_VALUES):
        outcome = "is not shown" if result.passed else "breaks its limit"
        return Result(result.status, f"{check.label} {outcome}", rows=result.rows)
    # A check of the whole table, such as `files_readable`, may quote any column.
    if result.detail and (is_read or not check.subject):
        where = f". See {', '.join(result.places)}" if result.places else ""
        result = replace(result, summary=result.summary + where, detail="")
    chart = {key: part for key, part in result.chart.items() if key != "shares" or not is_read}
    return replace(result, chart=chart)


def may_show(check: Check, finding: str, sensitive: Collection[str]) -> bool:
    """Whether a finding from before these columns were sensitive may have one of their cells."""
    cause = finding.replace(PARTLY, MOSTLY).partition(MOSTLY)[2]
    is_of_table = not check.subject and "'" in finding
    return is_of_table or reads_any(check, sensitive) or mentions([cause, *check.by], sensitive)


def without_quoted_cells(error: BaseException) -> str:
    """Cuts the error of an engine or a parser before its first quotation, which may be a cell."""
    own_words, *rest = _QUOTATION.split(str(error), maxsplit=1)
    may_quote = not isinstance(error, DqError | OSError) or any(
        isinstance(cause, WarehouseError | UnreadableFile | ValueError) for cause in causes(error)
    )
    if not (rest and may_quote):
        return str(error)
    return f"{own_words.rstrip()} … (cut short, as it may quote a sensitive cell)"


def _texts_in(settings: Any) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, dict | list | tuple):
        for setting in settings.values() if isinstance(settings, dict) else settings:
            yield from _texts_in(setting)
