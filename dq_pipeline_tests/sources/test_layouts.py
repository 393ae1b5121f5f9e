"""Titles, headers and merged cells, and the count of every line."""

import io
from dataclasses import astuple

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dq_pipeline.sources.formats.reading import open_sheet
from dq_pipeline.sources.formats.sheet import ReadOptions, UnreadableFile
from dq_pipeline.sources.formats.text import count_lines
from dq_pipeline_tests.sources.test_reading import (
    SAVED,
    read,  # noqa: F401
    seeded,
    zipped,
)
from dq_pipeline_tests.workbench import finding

JOINED = ["Store", "Sales Units", "Sales Value", "Returns Units", "Returns Value"]
LOWER, FIGURES = "Units,Value,Units,Value", "North,100,9.5,1,2\n"


def merged(rows, *ranges):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save(data)
    return data.getvalue()


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    path = tmp_path_factory.mktemp("counted") / "file"

    def counts(data, **options):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        with open_sheet(path, "a.csv", ReadOptions(**options)) as sheet:
            list(sheet.chunks)
        return sheet.counts

    return counts


@pytest.mark.parametrize(
    ("data", "options", "counts"),
    [
        (SAVED["padded title"][0], {}, (2, 1, 2, 0, 1)),
        (SAVED["padded title"][0], {"header_line": 4}, (2, 1, 2, 0, 1)),
        (SAVED["sep line"][0], {}, (1, 1, 2, 0, 0)),
        (SAVED["empty rows"][0], {}, (0, 1, 2, 0, 5)),
        (SAVED["workbook"][0], {}, (1, 1, 2, 0, 1)),
        (SAVED["parquet"][0], {}, (0, 0, 2, 0, 0)),
        ('{"a":1}\n\n{"a":\n', {}, (0, 0, 1, 1, 1)),
        ('"a\nb",c\n1,"x\ny"\n2\n3,z\n', {}, (0, 2, 3, 1, 0)),
    ],
    ids=lambda value: "",
)
def test_each_line_is_counted_as_what_it_is(counted, data, options, counts):
    assert astuple(counted(data, **options)) == counts


WORDS = st.text("abcdef", min_size=3, max_size=6)


@seeded
@given(st.integers(2, 4), st.integers(1, 4), st.integers(1, 12), st.booleans(), st.data())
def test_rows_above_wider_ones_are_never_titles(counted, width, short, wide, is_apart, data):
    def rows(count, size):
        cell = WORDS | st.integers(0, 99).map(str)
        cells = st.lists(
            st.lists(cell, min_size=size, max_size=size), min_size=count, max_size=count
        )
        return [",".join(row) for row in data.draw(cells)]

    header = ",".join(f"name{at}" for at in range(width))
    text = "\n".join([header, *rows(short, width), *[""] * is_apart, *rows(wide, width + 2), ""])
    try:
        counts = counted(text)
    except UnreadableFile as refusal:
        assert "`header_line`" in str(refusal)
        counts = counted(text, header_line=1)
    assert astuple(counts) == (0, 1, short, wide, is_apart)
    assert sum(astuple(counts)) == count_lines(text)


@pytest.mark.parametrize(
    "text",
    [
        "name\nann\nbob\npa,Paris,fr\npb,Lyon,de\npc,Nice,it\npd,Metz,es\n",
        "id\n1\n\nid,name,town\n2,x,y\n3,x,y\n4,x,y\n",
        "Orders\npa,Paris,fr\npb,Paris,de\npc,Nice,it\n",
        "Orders\npa,$5,fr\npb,$6,de\npc,$7,it\n",
    ],
)
def test_a_line_that_could_be_data_is_not_taken_for_a_title_or_a_header(read, text):  # noqa: F811
    with pytest.raises(UnreadableFile, match="`header_line`"):
        read(text)


def test_labelled_lines_are_titles(read):  # noqa: F811
    assert read("Account:,7\nMonth:,May\n\na,b,c,d\n1,2,3,4\n2,3,4,5\n3,4,5,6\n")[0] == [*"abcd"]
    assert read("# Exported\n# by Ana\na,b,c\nx,y,z\nu,v,w\n")[0] == [*"abc"]


@pytest.mark.parametrize(
    "top",
    [
        f"Store,Sales,,Returns,\n,{LOWER}\n",
        f",Sales,,Returns,\nStore,{LOWER}\n",
        f"Store,Sales,Sales,Returns,Returns\n,{LOWER}\n",
        f"By,Ana,,,\n\nStore,Sales,,Returns,\n,{LOWER}\n",
        f"Report,,,,\n\nStore,Sales,,Returns,\n,{LOWER}\n",
    ],
)
def test_two_header_rows_of_text_are_refused_until_the_option_joins_them(read, top):  # noqa: F811
    with pytest.raises(UnreadableFile, match="`header_rows: 2`"):
        read(top + FIGURES * 3)
    header, rows = read(top + FIGURES, header_rows=2)
    assert (header, list(rows.values())) == (JOINED, [FIGURES.strip().split(",")])


def test_merged_cells_show_how_deep_a_header_is(read):  # noqa: F811
    title, lower = ["Report"], [None, *LOWER.split(",")]
    upper, row = ["Store", "Sales", None, "Returns"], ["North", 1, 2, 3, 4]
    assert read(merged([title, upper, lower, row], "A1:E1", "B2:C2", "D2:E2"))[0] == JOINED
    deep = [["Store", "2025"], [None, *upper[1:]], lower, row]
    header, rows = read(merged(deep, "A1:A3", "B1:E1", "B2:C2", "D2:E2"))
    assert (header, list(rows)) == (["Store", *(f"2025 {name}" for name in JOINED[1:])], [4])
    assert read(merged([["id", "Name"], [1, "a", "b"]], "B1:C1"))[0] == ["id", "Name", "Name_2"]
    assert read(merged([[None, "Report"], [*"abc"], [1, 2, 3]], "B1:C1"))[0] == [*"abc"]
    with pytest.raises(UnreadableFile, match="`header_rows: 2`"):
        read(merged([["id", "Name"], ["x", "Ann", "Lee"], ["y", "Bo", "Li"]], "B1:C1"))


def test_a_merged_value_covers_its_range(read):  # noqa: F811
    rows = [[None, "a", "b", "c"], [None, "x", None, 1], [None, None, None, 2], [None, "y", "z", 3]]
    expected = {2: ["x", "x", "1"], 3: ["x", "x", "2"], 4: ["y", "z", "3"]}
    assert read(merged(rows, "B2:C3", "B4:B5"))[1] == expected

    def cell(text, span=""):
        return f'<table:table-cell office:value-type="string" {span}><text:p>{text}</text:p></table:table-cell>'  # noqa: E501

    lines = [cell("a") + cell("b"), cell("x", 'table:number-rows-spanned="2"') + cell("p")]
    lines.append("<table:covered-table-cell/>" + cell("q"))
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{line}</table:table-row>" for line in lines)
    content = f"""<office:document-content {spaces}><office:body><office:spreadsheet>
        <table:table table:name="s">{body}</table:table>
        </office:spreadsheet></office:body></office:document-content>"""
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    ods = zipped({"mimetype": kind, "content.xml": content, "META-INF/manifest.xml": "<m/>"})
    assert read(ods)[1] == {2: ["x", "p"], 3: ["x", "q"]}


def test_utf8_is_not_read_as_a_code_page(read):  # noqa: F811
    with pytest.raises(UnreadableFile, match=r"a\.csv: this is UTF-8 .* Remove `encoding`"):
        read("a,b\nSão,1\n", encoding="cp1252")
    for text in ("Sao", "São", "Ã"):
        assert read(f"a,b\n1,{text}".encode("cp1252"), encoding="cp1252")[1] == {2: ["1", text]}


def test_names_that_differ_in_case_keep_their_columns_from_file_to_file(bench):
    bench.pipeline(csv="n,Id\n1,user\n")
    bench.write("in/b.csv", "n,id,Id\n2,event,user\n")
    bench.run()
    bench.write("in/c.csv", "n,id\n3,event\n")
    bench.run()
    rows = bench.sql("SELECT id, id_2 FROM judged_t ORDER BY n")
    assert rows == [("user", None), ("user", "event"), (None, "event")]


def test_an_unrelated_file_is_left_out_until_its_columns_are_listed(bench):
    bench.pipeline("columns: {id: {type: integer}}", "Dear colleague\nsee attached\n")
    bench.write("in/b.csv", "Orders\n\nid,town,n\n1,Rome,2\nx\n3,Oslo,4\n")
    status, said = finding(bench.run(), "files_readable")
    assert (status, said[:48]) == ("fail", "in/a.csv: none of its columns (Dear colleague) i")
    assert [len(row) for row in bench.sql("SELECT * FROM judged_t")] == [4, 4]
    counts = "title_lines, header_lines, row_lines, unparsed_lines, empty_lines"
    bench.run()
    assert bench.sql(f"SELECT {counts} FROM loads ORDER BY 1") == [(1, 1, 2, 1, 1), (None,) * 5]
    bench.pipeline("columns: {town: {also_named: Dear colleague}}")
    assert bench.run().facts["published"] == 3
