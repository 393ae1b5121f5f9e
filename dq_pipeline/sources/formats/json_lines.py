"""JSON Lines: an object a line."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from dq_pipeline.sources.formats.sheet import (
    LineCounts,
    Record,
    Sheet,
    Stored,
    UnreadableFile,
    check_columns,
    chunks_of,
)
from dq_pipeline.sources.formats.text import numbered_lines


class _Number(str):
    """A number as it was written, so that no digit is lost."""


def read_json_lines(blocks: Callable[[], Iterator[str]], name: str) -> Sheet:
    """Reads the file twice, since any line may bring a new column."""
    keys: dict[str, Any] = {}
    for line, text in numbered_lines(blocks()):
        if not keys and text.strip() in ("[", "{"):
            break
        keys |= _row(text) or {}
        check_columns(len(keys), f"{name}:{line}")
    if not keys:
        raise UnreadableFile(f"{name}: not JSON Lines, which has one whole object on each line.")

    counts = LineCounts()

    def records() -> Iterator[Record]:
        for line, text in numbered_lines(blocks()):
            if (row := _row(text)) is not None:
                counts.row_lines += 1
                yield Record(line, [_marked(row.get(key)) for key in keys])
            elif text.strip():
                counts.unparsed_lines += 1
                yield Record(line, (), text)
            else:
                counts.empty_lines += 1

    return Sheet(list(keys), chunks_of(records(), len(keys), typed=True), counts, is_typed=True)


def _marked(cell: str | None) -> str | None:
    return Stored(cell) if isinstance(cell, _Number) and not cell.lstrip("-").isdigit() else cell


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("a key is repeated")
    return found


_DECODER = json.JSONDecoder(
    parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=_object
)


def _row(text: str) -> dict[str, str | None] | None:
    try:
        found = _DECODER.decode(text)
        if not isinstance(found, dict):
            return None
        row = {k: v if v is None or isinstance(v, str) else _written(v) for k, v in found.items()}
        # An escape may spell half a character, which no warehouse stores.
        "".join([*row, *filter(None, row.values())]).encode()
    except (ValueError, RecursionError):
        return None
    return row


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_written(k)}:{_written(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_written, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
