"""Formulas that a program saved without their result. The workbook's reader shows them as empty."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

_BOOK, _PARTS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_PIECE_BYTES = 4_000_000
# A cell of type `str` has a result, which may be the empty text.
_NO_RESULT = re.compile(
    rb'<c (?![^>]*t="str")[^>]*?r="([A-Z]{1,3})([0-9]+)"[^>]*>\s*'
    rb"<f(?: [^>]*)?(?:/>|>([^<]*)</f>)\s*(?:<v ?/>|<v></v>)?\s*</c>"
)


def column_number(letters: bytes) -> int:
    """1 for A, and 27 for AA."""
    return sum((letter - 64) * 26**at for at, letter in enumerate(reversed(letters)))


def formulas_without_result(archive: ZipFile, sheet: str) -> dict[int, dict[int, str]]:
    """An `.xlsx` sheet's formulas that have no result, by row number and column number."""
    found: dict[int, dict[int, str]] = defaultdict(dict)
    for rows in _pieces(archive, sheet):
        for letters, line, formula in _NO_RESULT.findall(rows) if b"<f" in rows else ():
            found[int(line)][column_number(letters)] = f"={html.unescape(formula.decode())}"
    return dict(found)


def _pieces(archive: ZipFile, sheet: str) -> Iterator[bytes]:
    """The sheet's XML, cut between rows."""
    if (part := _part_of(archive, sheet)) is None:
        return
    rest = b""
    with archive.open(part) as content:
        while piece := content.read(_PIECE_BYTES):
            rows, _, rest = (rest + piece).rpartition(b"row>")
            yield rows


def _part_of(archive: ZipFile, sheet: str) -> str | None:
    if not {_BOOK, _PARTS} <= set(archive.namelist()):
        return None
    targets = {part.get("Id"): part.get("Target", "") for part in fromstring(archive.read(_PARTS))}
    for listed in fromstring(archive.read(_BOOK)).iterfind(".//{*}sheet"):
        for key, part_id in listed.items():
            if listed.get("name") == sheet and key.endswith("}id"):
                part = str(PurePosixPath("xl", targets.get(part_id, ""))).lstrip("/")
                return part if part in archive.namelist() else None
    return None
