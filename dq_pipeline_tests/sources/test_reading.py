import csv
import gzip
import io
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest.mock import patch

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dq_pipeline.sources.formats import reading
from dq_pipeline.sources.formats import sheet as limits
from dq_pipeline.sources.formats.sheet import ReadOptions, UnreadableFile
from dq_pipeline.sources.formats.text import Splitter

HEADER = ["id", "city", "n"]
ROWS = [["007", "São Paulo", "1"], ["8", None, "2"]]
PLAIN = "id,city,n\n007,São Paulo,1\n8,,2\n"
seeded = settings(max_examples=200, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Gives a file's header and, by line, its cells or its unparsed text."""
    path = tmp_path_factory.mktemp("files") / "file"

    def contents(data, name="a.csv", **options):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        rows = {}
        with reading.open_sheet(path, name, ReadOptions(**options)) as sheet:
            for cells, lines, unparsed, _ in sheet.chunks:
                arrays = (array.to_pylist() for array in (lines, unparsed, *cells))
                for line, text, *row in zip(*arrays, strict=True):
                    assert line not in rows
                    rows[line] = row if text is None else text
        return sheet.header, rows

    return contents


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def workbook(corner=(1, 1), **sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for line, row in enumerate(rows, corner[0]):
            for at, value in enumerate(row, corner[1]):
                sheet.cell(line, at, value)
    book.save(data)
    return data.getvalue()


def parquet(**columns):
    data = io.BytesIO()
    pq.write_table(pa.table(columns), data)
    return data.getvalue()


SAVED = {
    "plain": (PLAIN, [2, 3]),
    "semicolons": (PLAIN.replace(",", ";"), [2, 3]),
    "tabs": (PLAIN.replace(",", "\t"), [2, 3]),
    "a space after each comma": (PLAIN.replace(",", ", "), [2, 3]),
    "pipes": (PLAIN.replace(",", "|"), [2, 3]),
    "sep line": ("sep=^\r\n" + PLAIN.replace(",", "^"), [3, 4]),
    "byte-order mark": ("\ufeff" + PLAIN, [2, 3]),
    "mixed endings": ("id,city,n\r007,São Paulo,1\r\n8,,2", [2, 3]),
    "title": ("Orders, March\nBy Ana\n\n" + PLAIN, [5, 6]),
    "padded title": ("Orders,,\nExported,2025-01-02,\n,,\n" + PLAIN, [5, 6]),
    "empty rows": ("\nid,city,n\n\n007,São Paulo,1\n,,\n \n8,,2\n\n", [4, 7]),
    "trailing comma": (PLAIN.replace("\n", ",\n"), [2, 3]),
    "trailing comma in the header": (PLAIN.replace("\n", ",\n", 1), [2, 3]),
    "trailing comma in rows": ("id,city,n\n007,São Paulo,1,\n8,,2,\n", [2, 3]),
    "quoted": ('"id","city","n"\n"007", "São Paulo" ,1\n8,"",2\n', [2, 3]),
    "gzip": (gzip.compress(PLAIN.encode(), mtime=0), [2, 3]),
    "zip": (zipped({"a.csv": PLAIN, "readme.html": "x", "__MACOSX/._a.csv": "x"}), [2, 3]),
    "workbook": (
        workbook(a=[["Orders"], [], HEADER, ["007", "São Paulo", 1], [8, None, 2.0]]),
        [4, 5],
    ),
    "workbook with margins": (workbook((3, 2), a=[HEADER, *ROWS]), [4, 5]),
    "zipped workbook": (zipped({"a.xlsx": workbook(a=[HEADER, *ROWS])}), [2, 3]),
    "parquet": (parquet(id=["007", "8"], city=["São Paulo", ""], n=[1, 2]), [1, 2]),
    "json lines": ('{"id":"007","city":"São Paulo","n":1}\n\n{"n":2,"id":8}', [1, 3]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_alike_however_it_was_saved(read, way):
    data, lines = SAVED[way]
    assert read(data) == (HEADER, dict(zip(lines, ROWS, strict=True)))


@pytest.mark.parametrize(
    ("text", "header", "rows"),
    [
        ("a,A,\nx,y,z\n", ["a", "A_2", "column_3"], {2: ["x", "y", "z"]}),
        (",a\n0,x\n", ["column_1", "a"], {2: ["0", "x"]}),
        ("a,b\n", ["a", "b"], {}),
        ('a\nx\n"y, z"\nu;v\nw\n', ["a"], {2: ["x"], 3: ["y, z"], 4: ["u;v"], 5: ["w"]}),
        ("a;b\n1,5;2,5\n3,5;4\n", ["a", "b"], {2: ["1,5", "2,5"], 3: ["3,5", "4"]}),
        ("a,b\nx\0, y\n", ["a", "b"], {2: ["x\0", " y"]}),
        ("a,b\nNA,null\n", ["a", "b"], {2: ["NA", "null"]}),
        ('a,b\n1,5" nail\n2,6" nail\n', ["a", "b"], {2: ["1", '5" nail'], 3: ["2", '6" nail']}),
        ('a,b\n1,"x\r\n""y"", z"\n2,w', ["a", "b"], {2: ["1", 'x\r\n"y", z'], 4: ["2", "w"]}),
        ('"a\nb",c\n1,2\n', ["a\nb", "c"], {3: ["1", "2"]}),
        ("a,b\n1,2,3\n", ["a", "b"], {2: "1,2,3"}),
        ("a,b\n1,2\n3\n4,x,\n5,6\n", ["a", "b"], {2: ["1", "2"], 3: "3", 4: "4,x,", 5: ["5", "6"]}),
        ("a,b\n1,2\na,b\n", ["a", "b"], {2: ["1", "2"], 3: "a,b"}),
        ('a,b\n1,"x\n2,y\n', ["a", "b"], {2: '1,"x', 3: ["2", "y"]}),
        ('a,b\n1,"x\n2,y\n3,z"\n', ["a", "b"], {2: '1,"x', 3: ["2", "y"], 4: '3,z"'}),
        ('a,b\n1,"x\n2,"y"\n', ["a", "b"], {2: '1,"x', 3: ["2", "y"]}),
        ('a,b\n1,"x" y\n', ["a", "b"], {2: '1,"x" y'}),
    ],
)
def test_each_line_is_a_row_or_kept_as_text(read, text, header, rows):
    assert read(text) == (header, rows)


@pytest.mark.parametrize(
    ("data", "message", "options", "rows"),
    [
        (b"a,b\r\nx,y\r\n\xe3,z", "a.csv:3: not utf-8.*`encoding`", {"encoding": "cp1252"}, 2),
        ("a,b\nx,y".encode("utf-16"), "a.csv:1: not utf-8", {"encoding": "utf-16"}, 1),
        ("a,b\nx,y".encode("utf-16-be"), "a.csv:1: not utf-8", {"encoding": "utf-16-be"}, 1),
        ("a,b;c\nx,y;z\n", "`delimiter`", {"delimiter": ";"}, 1),
        ("price\n1,5\n2,5\n", "`delimiter`", {"delimiter": ";"}, 2),
        ("name\nDoe, Jo\nRoe, Al\n", "`delimiter`", {"delimiter": ";"}, 2),
        ("1,2\n3,4\n", "`header_line`", {"header_line": 1}, 1),
        ("Orders, March\n\na,b\n1,2\n", "`header_line`", {"header_line": 3}, 1),
        ('"a,b\n1,2\n', "a.csv:1: .*`quotes: false`", {"quotes": False}, 1),
        ('a,"b\n1,2\n3,4"\n5,6\n', "runs over several rows", {"quotes": False}, 3),
        (workbook(a=[HEADER], b=[HEADER, *ROWS]), "`sheet`: Sheet, a, b", {"sheet": "b"}, 2),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_doubt_names_the_option_that_settles_it(read, data, message, options, rows):
    with pytest.raises(UnreadableFile, match=message):
        read(data)
    assert [type(row) for row in read(data, **options)[1].values()] == [list] * rows


def test_two_stray_quotes_far_apart_cost_two_lines(read):
    lines = [f"{n},x,y" for n in range(500)]
    lines[1], lines[498] = '1,"x,y', '498,x",y'
    with patch.object(reading, "PIECE_BYTES", 100):
        _, rows = read("\n".join(["a,b,c", *lines]))
    assert len(rows) == 500
    assert [line for line, row in rows.items() if isinstance(row, str)] == [3, 500]


def test_a_stray_quote_in_a_small_file_is_an_error(tmp_path):
    (tmp_path / "fixes.csv").write_text('id,city\n1,"Rio\n2,Santos"\n')
    with pytest.raises(UnreadableFile, match=r"fixes\.csv:2: .*`multiline: true`"):
        reading.read_records(tmp_path / "fixes.csv", ReadOptions())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "a\nb\n" + "x" * (limits.MAX_LINE + 1) + "\n", "a.csv:3: .* 1,000,000 char"),
        (lambda: ",".join(f"c{n}" for n in range(2001)), "2,001 columns"),
        (lambda: zipped({"a.csv": b"a" * 60_000_000}), "unpacks to more than"),
        (lambda: gzip.compress((b"a" * 9999 + b"\n") * 6000), "unpacks to more than"),
        (lambda: workbook((1_000_000, 16_000), a=[["x"]]), "limit of 30,000,000 cells"),
        (lambda: zipped({"a.csv": PLAIN, "b.csv": PLAIN}), "holds: a.csv, b.csv"),
        (lambda: gzip.compress(PLAIN.encode())[:-9], "cannot be unpacked"),
        (lambda: "", "no header row"),
    ],
)
def test_refusals(read, make, message):
    with pytest.raises(UnreadableFile, match=message):
        read(make())


def test_typed_cells_keep_their_values(read):
    cells = [0.1 + 0.2, 1e-7, True, date(2025, 4, 3), datetime(2025, 4, 3, 5, 6)]
    assert read(workbook(a=[list("abcde"), cells]))[1] == {
        2: ["0.3", "0.0000001", "true", "2025-04-03", "2025-04-03 05:06:00"]
    }
    moment = datetime(2025, 4, 3, tzinfo=UTC)
    assert read(parquet(a=[Decimal("1.10")], b=[moment], c=[[1, 2]], d=[None]))[1] == {
        1: ["1.10", "2025-04-03 00:00:00.000000Z", "[1,2]", None]
    }
    lines = '{"a":0.10000000000000000001}\n{"b":{"c":[1.0,true]}}\n{"a":\n{"a":1,"a":2}\n'
    assert list(read(lines)[1].values()) == [
        ["0.10000000000000000001", None],
        [None, '{"c":[1.0,true]}'],
        '{"a":',
        '{"a":1,"a":2}',
    ]


def test_ordinary_rows_are_split_natively(read):
    with patch("dq_pipeline.sources.formats.delimited.chunks_of", side_effect=AssertionError):
        assert read('a,b,\r\n1,"x, ""y""",\r\n')[1] == {2: ["1", 'x, "y"']}


CELLS = st.sampled_from(
    ["", " ", "x", "é1", '"x"', '""', '"a,""b"', '"', 'x"', '"x"y', ' "x"', "\ufeff"]
)
LINES = st.tuples(
    st.lists(CELLS, min_size=2, max_size=2) | st.lists(CELLS, max_size=3),
    st.sampled_from(["\n", "\r\n", "\r"]),
).map(lambda line: ",".join(line[0]) + line[1])


@seeded
@given(st.lists(LINES, max_size=8), st.integers(1, 40), st.booleans())
def test_both_parsers_agree_wherever_blocks_end(read, lines, piece, quotes):
    text, options = "a,b\n" + "".join(lines), {"delimiter": ",", "header_line": 1, "quotes": quotes}
    with patch.object(Splitter, "columns", return_value=None):
        careful = read(text, **options)
    with patch.object(reading, "PIECE_BYTES", piece):
        assert read(text, **options) == careful


@seeded
@given(st.lists(st.lists(st.text('x,"\r\n é', max_size=6), min_size=2, max_size=2), max_size=6))
def test_what_a_csv_writer_wrote_comes_back(read, rows):
    rows, text = [[str(n), *row] for n, row in enumerate(rows)], io.StringIO()
    csv.writer(text).writerows([HEADER, *rows])
    assert list(read(text.getvalue())[1].values()) == [[c or None for c in row] for row in rows]


@seeded
@given(st.sampled_from(list(SAVED)), st.integers(0, 9999), st.integers(0, 9), st.binary(max_size=9))
def test_damaged_bytes_give_rows_or_a_refusal(read, way, place, cut, noise):
    data = SAVED[way][0]
    data = data.encode() if isinstance(data, str) else data
    at = place % len(data)
    try:
        header, rows = read(data[:at] + noise + data[at + (cut or len(noise)) :])
    except UnreadableFile as error:
        assert str(error).startswith("a.csv")
    else:
        assert all(isinstance(row, str) or len(row) == len(header) for row in rows.values())
