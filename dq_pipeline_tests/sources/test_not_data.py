"""What is not data stays out, and the layouts that common programs write come in."""

import csv
import io
import re
import zipfile
from random import Random

import pytest

from dq_pipeline.clean.settings import ColumnRules
from dq_pipeline.clean.times import plain_time
from dq_pipeline.sources.formats.sheet import UnreadableFile
from dq_pipeline_tests.sources.test_reading import read, workbook, zipped  # noqa: F401

HEADER, ROWS = "sku,Shelf name,grams\n", "a1,top,10\nb2,low,25\nc3,mid,7\n"
CELLS = [line.split(",") for line in ROWS.splitlines()]


def data_and_rest(rows):
    data = [row for row in rows.values() if isinstance(row, list)]
    return data, len(rows) - len(data)


@pytest.mark.parametrize(
    ("text", "unparsed"),
    [
        (HEADER + "---,----------,-----\n" + ROWS, 0),
        (HEADER + "===+==========+=====\n" + ROWS, 0),
        (HEADER + ROWS + "___,___,___\n", 1),
        (HEADER + ROWS + '"SKU","shelf_name", Grams\n', 1),
        (HEADER + ROWS + '\ufeff"sku","Shelf name","grams"\n', 1),
        (HEADER + ",,mg\n" + ROWS, 1),
        (HEADER + ",,(g)\n" + ROWS, 1),
        (HEADER + "Which item?,Where is it?,How heavy?\n" + ROWS, 1),
        (HEADER + "S.K.U.,ShelfName,Weight\n" + ROWS, 1),
        (HEADER + "Item,Place,Weight\n" + '"{""ImportId"":""Q1""}",' * 3 + "\n" + ROWS, 0),
    ],
)
def test_rules_labels_and_repeated_headers_are_no_rows(read, text, unparsed):  # noqa: F811
    assert data_and_rest(read(text)[1]) == (CELLS, unparsed)
    cells = list(csv.reader(io.StringIO(text)))
    assert data_and_rest(read(workbook(one=cells))[1]) == (CELLS, unparsed)


@pytest.mark.parametrize(
    "first", ["-,-,-", "z9,---,-", "z9,n/a,unknown", "z9,top,heavy", "z9,why?,3"]
)
def test_a_poor_first_row_is_still_data(read, first):  # noqa: F811
    assert data_and_rest(read(f"{HEADER}{first}\n{ROWS}")[1]) == ([first.split(","), *CELLS], 0)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (HEADER + ROWS + "grams,sku,Shelf name\n4,d4,top\n", {}, "a.csv:5: .* another order"),
        ("<!DOCTYPE html>\n<table><tr><td>1,5</td></tr></table>\n", {}, "web page"),
        ('<?xml version="1.0"?>\n<Workbook/>\n', {}, "web page"),
        ("sku   shelf  grams\na1    top       10\nb2    low       25\n", {}, "fixed-width"),
        ("len,wid,note\nr1,4,5,\nr2,6,7,odd\nr3,8,9,\n", {}, "one name short"),
        (ROWS, {"header": False, "names": ["sku", "shelf"]}, "3 cells, and `names` has 2"),
    ],
)
def test_a_layout_that_would_be_misread_is_refused(read, text, options, cause):  # noqa: F811
    with pytest.raises(UnreadableFile, match=cause):
        read(text, **options)


@pytest.mark.parametrize("corner", [(1, 1), (3, 2)])
def test_a_formula_without_its_result_is_no_empty_cell(read, corner):  # noqa: F811
    names = ["sku", "shelf", "grams"]
    sheets = {"other": [["=1+1", "x"]] * 9, "one": [names, *CELLS, ["d4", "top", "=1<2"]]}
    rows = read(workbook(corner, **sheets), sheet="one")[1]
    assert [*rows.values()] == [*CELLS, "d4\ttop\t=1<2"]
    with pytest.raises(UnreadableFile, match=f"a.csv:{corner[0] + 1}: .* without their results"):
        read(workbook(corner, one=[names, *([*row[:2], "=2*3"] for row in CELLS)]))


@pytest.mark.parametrize(
    ("kind", "result", "cell"), [("", "<v>6</v>", "6"), (' t="str"', "<v></v>", None)]
)
def test_a_formula_with_its_result_is_read(read, kind, result, cell):  # noqa: F811
    with zipfile.ZipFile(io.BytesIO(workbook(one=[["sku", "grams"], ["a1", "=X"]]))) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    saved = f'<c r="B2"{kind}><f>X</f>{result}</c>'
    parts = {name: re.sub('<c r="B2".*?</c>', saved, part) for name, part in parts.items()}
    assert read(zipped(parts))[1] == {2: ["a1", cell]}


def test_a_file_without_a_header_takes_the_given_names(read):  # noqa: F811
    for content in (ROWS, workbook(one=CELLS)):
        header, rows = read(content, header=False, names=["a", "b", "c"])
        assert (header, rows) == (["a", "b", "c"], dict(enumerate(CELLS, start=1)))
    header, rows = read(f"Stock list\n{ROWS}", header=False, header_line=2)
    assert (header, [*rows.values()]) == (["column_1", "column_2", "column_3"], CELLS)


def test_row_names_get_a_column_of_their_own(read):  # noqa: F811
    header, rows = read('"len"\t"wid"\n"fir"\t4\t5\n"oak"\t6\t7\n')
    assert (header, rows[3]) == (["column_1", "len", "wid"], ["oak", "6", "7"])


def test_an_archives_descriptions_are_no_tables(read):  # noqa: F811
    files = {"Metadata_Country.csv": "a,b\n1,2\n", "info.json": "{}", "stock.csv": HEADER + ROWS}
    assert [*read(zipped(files), "a.zip")[1].values()] == CELLS
    for table, other in (("manifest.csv", "notes.txt"), ("stock.txt", "metadata.json")):
        files = {table: HEADER + ROWS, other: "{}"}
        assert [*read(zipped(files), "a.zip")[1].values()] == CELLS


def test_short_rows_load_once_their_last_columns_are_optional(bench):
    bench.pipeline("", "n,shelf,note\n1,top,old\n2,low\n3,mid,new\n4\n5,low,wet\n6top,dry\n7,mid\n")
    bench.attempt()
    bench.pipeline("columns: {shelf: {optional: true}, note: {optional: true}}")
    bench.run()
    assert [n for (n,) in bench.published("n")] == ["1", "2", "3", "4", "5", "7"]
    assert bench.sql("SELECT _line FROM quarantine") == [(7,)]


@pytest.mark.parametrize(
    "zone",
    [
        *("+02:00", " +0200", " GMT+2", " UTC+02:00", " CEST", " Europe/Paris"),
        *("+02:00[Europe/Paris]", " GMT+0200 (Central European Summer Time)", " +0200 CEST"),
    ],
)
def test_zones_are_read_as_programs_write_them(zone):
    found = plain_time(
        f"2025-07-01 12:30:00{zone}", "timestamp", ColumnRules(), None, "Europe/Rome"
    )
    assert found == "2025-07-01 10:30:00+00:00"


def written(cells):
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(cells)
    return line.getvalue()


def test_a_damaged_line_costs_no_other_row_and_shifts_no_cell(read):  # noqa: F811
    words = ["plain", "red, large", 'a 5" nail', "two words", "x,y", "", "12.5", 'say "hi", go']
    for seed in range(1500):
        random = Random(seed)
        width = random.randint(2, 5)
        table = [[f"k{n}", *random.choices(words, k=width - 1), str(n)] for n in range(8)]
        lines, at = list(map(written, table)), random.randrange(8)
        line, mark = lines[at], random.choice(',"')
        places = [place for place, character in enumerate(line) if character == mark]
        if places and random.random() < 0.5:
            lines[at] = line[: (cut := random.choice(places))] + line[cut + 1 :]
        else:
            lines[at] = line[: (cut := random.randint(0, len(line)))] + mark + line[cut:]
        names = [f"c{letter}" for letter in "abcdef"[: width + 1]]
        header, rows = read("\n".join([",".join(names), *lines]))
        damaged = rows.pop(at + 2)
        expected = {n + 2: [c or None for c in row] for n, row in enumerate(table) if n != at}
        assert (header, rows) == (names, expected), seed
        if isinstance(damaged, list):
            assert list(map(letters, damaged)) == list(map(letters, table[at])), (seed, lines[at])


def letters(cell):
    return (cell or "").replace(",", "").replace('"', "")
