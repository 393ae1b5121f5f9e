"""A row that adds up others is quarantined, and one that only looks so is data."""

import csv
import io
from unittest.mock import patch

import pytest

from dq_pipeline.sources.formats import reading
from dq_pipeline.sources.formats import sheet as limits
from dq_pipeline_tests.sources.test_reading import read, workbook  # noqa: F401
from dq_pipeline_tests.workbench import finding

SALES = "shop,item,units,price\nOslo,tea,2,1.50\nOslo,jam,5,2.25\nBern,tea,4,-0.50\n"
BRANDS = "brand,stations\nShell,10\nEsso,12\n"


def unparsed(rows):
    return [row for row in rows.values() if isinstance(row, str)]


@pytest.mark.parametrize(
    "footer",
    [
        *("Total,,11,3.25", "TOTAL:,,11,", ",Grand Total,11,3.25", "Summe,-,11,3.25", "合計,,11,"),
        *(",,11,3.25", "Total,3 items,11,1.08", "Total (3 rows),,,", "Total for March,,11,1.08"),
        *("Total,,99,", "Total,,11,3.25\nTotal,all,22,6.50"),
        "Total,,11,3.25\nAverage,,3.67,1.08\nPrinted by Ana,,,",
    ],
)
def test_a_totals_row_is_no_data(read, footer):  # noqa: F811
    data, text = read(SALES)[1], f"{SALES}{footer}\n"
    assert read(text)[1] == data | dict(enumerate(footer.splitlines(), start=5))
    cells = list(csv.reader(io.StringIO(text)))
    assert len(unparsed(read(workbook(one=cells))[1])) == len(footer.splitlines())
    assert not unparsed(read(text, totals=False)[1])


@pytest.mark.parametrize(
    ("amounts", "total"),
    [
        (["1.200,50", "800", "(0,50)"], "2.000,00"),
        (["$1,200.50", "$800", "$0.50-"], "$2,000.00"),
        (["1 200,50 €", "800 €", "1 €"], "2 001,50 €"),
        (["0.33", "0.33", "0.33"], "1.00"),
        (["1.5E+3", "-5E-1", "２"], "1501.5"),
        (["4", "#REF!", "2"], "9"),
    ],
)
def test_sums_are_checked_as_people_write_them(read, amounts, total):  # noqa: F811
    rows = "".join(f"item {name};{amount}\n" for name, amount in zip("abc", amounts, strict=True))
    assert unparsed(read(f"name;paid\n{rows}Total;{total}\n")[1]) == [f"Total;{total}"]


@pytest.mark.parametrize(
    "text",
    [
        BRANDS + "Total,15\n",
        BRANDS + "Summer,22\n",
        BRANDS + ",22\n",
        "brand,stations\nTotal,15\n",
        SALES + "Oslo,Total Care,11,3.25\n",
        SALES + ",,11,9.00\n",
        "item,units,price\ntea,1,3\njam,1,4\nTotal Care,2,9\n",
        "word\nPart\nTotal\n",
        "id,brand\n1,Shell\n2,Esso\n3,Total\n4,BP\n",
        "id,item,size,price\n1,tea,5,2.50\n2,jam,6,3\n3,Total Care,,9\n",
    ],
)
def test_a_row_that_only_looks_like_a_total_is_data(read, text):  # noqa: F811
    assert not unparsed(read(text)[1])


def test_a_numbered_row_is_a_total_by_its_other_amounts(read):  # noqa: F811
    rows = read("no,item,units\n1,tea,5\n2,jam,6\n3,Total,11\n")[1]
    assert unparsed(rows) == ["3,Total,11"]


@pytest.mark.parametrize("piece", [40, 10_000])
def test_subtotals_are_found_wherever_the_chunks_end(read, piece):  # noqa: F811
    lines, totals = ["shop,units"], []
    for shop, size in (("Oslo", 30), ("Bern", 1), ("Rome", 9)):
        totals.append(f"{shop} Total,{size * 7}")
        lines += [*[f"{shop},7"] * size, totals[-1]]
    with patch.object(reading, "PIECE_BYTES", piece), patch.object(limits, "CHUNK_BYTES", piece):
        rows = read("\n".join([*lines, "Grand Total,280"]))[1]
    assert (unparsed(rows), len(rows)) == ([*totals, "Grand Total,280"], 44)


def test_a_total_is_quarantined_with_a_warning_and_not_counted_twice(bench):
    bench.pipeline("columns: {units: {type: integer}}", SALES + "Total,,11,3.25\n")
    assert finding(bench.run(), "unparsed_line")[0] == "warn"
    assert bench.sql("SELECT SUM(units) FROM judged_t") == [(11,)]
    assert bench.sql("SELECT _line, _unparsed FROM quarantine") == [(5, "Total,,11,3.25")]
    assert bench.sql("SELECT row_lines, unparsed_lines FROM loads") == [(3, 1)]
