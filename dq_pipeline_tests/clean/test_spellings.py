import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.settings import ColumnRules


def read(kind, text, beside=(), **rules):
    reader = Reader(ColumnRules(type=kind, **rules), kind, None)
    for seen in (text, *beside):
        reader.observe(seen, "a.csv")
    return reader.read(text, "a.csv")


@pytest.mark.parametrize(
    ("kind", "text", "plain"),
    [
        ("integer", " 007 ", "7"),
        ("integer", "3.00", "3"),
        ("integer", "1,234,567", "1234567"),
        ("integer", "12,34,567", "1234567"),
        ("integer", "1\u00a0234", "1234"),
        ("integer", "1.2E+3", "1200"),
        ("decimal", "1.234,5", "1234.5"),
        ("decimal", "1 234,567", "1234.567"),
        ("decimal", "1'234.567", "1234.567"),
        ("decimal", "0,125", "0.125"),
        ("decimal", "R$\u00a01.234,50", "1234.5"),
        ("decimal", "12,50\u00a0€", "12.5"),
        ("decimal", "($1,234.50)", "-1234.5"),
        ("decimal", "7.25-", "-7.25"),
        ("float", "-Infinity", "-inf"),
        ("boolean", "Yes", "true"),
        ("boolean", "ＮＯ", "false"),
        ("decimal", "－１，２３４．５\u3000", "-1234.5"),
        ("integer", "٤٢", "42"),
        ("date", "２０２５／３／４", "2025-03-04"),
        ("date", "25/03/2025", "2025-03-25"),
        ("date", "3/25/2025", "2025-03-25"),
        ("date", "04.04.2025", "2025-04-04"),
        ("date", "20250304", "2025-03-04"),
        ("date", "Tue, March 4th, 2025", "2025-03-04"),
        ("date", "4-Mar-2025 00:00", "2025-03-04"),
        ("timestamp", "3/25/2025 12:05 AM", "2025-03-25 00:05:00"),
        ("timestamp", "2025-03-04T23:00:00-0300", "2025-03-05 02:00:00+00:00"),
    ],
)
def test_a_spelling_with_one_meaning_is_read(kind, text, plain):
    assert read(kind, text) == plain


@pytest.mark.parametrize(
    ("kind", "text", "problem"),
    [
        ("integer", "1,234", "`decimal"),
        ("integer", "1.000", "`decimal"),
        ("integer", "1.5", "whole number"),
        ("integer", "1.23457E+15", "lost digits"),
        ("integer", "1.23457E+10", "lost digits"),
        ("integer", "5²", "not a number"),
        ("float", "1e-999", "close to zero"),
        ("decimal", "$5€", "not a number"),
        ("date", "0000-01-01", "calendar"),
        ("integer", "9" * 19, "too large"),
        ("decimal", "1,2,3", "not a number"),
        ("decimal", "5%", "not a number"),
        ("decimal", "0.1234567891", "9 decimal places"),
        ("date", "03/04/2025", "`format"),
        ("date", "25/03/25", "`format"),
        ("date", "45720", "`format"),
        ("date", "2025-02-29", "calendar"),
        ("date", "2025-03-04 10:00", "time of day"),
        ("timestamp", "2025-03-04 13:00 AM", "clock"),
        ("timestamp", "2025-03-04 10:00+01:99", "`format"),
    ],
)
def test_any_other_spelling_is_refused_with_its_cause(kind, text, problem):
    with pytest.raises(ValueError, match=problem):
        read(kind, text)


def test_a_setting_or_the_rest_of_the_column_settles_a_doubt():
    assert read("date", "03/04/2025", ["25/04/2025"]) == "2025-04-03"
    assert read("date", "03/04/2025", ["04/25/2025"]) == "2025-03-04"
    assert read("date", "03/04/25", format="%d/%m/%y") == "2025-04-03"
    assert read("decimal", "1,234", ["2,5"]) == "1.234"
    assert read("decimal", "1,234", ["2.5"]) == "1234"
    assert read("decimal", "1.234", decimal=",") == "1234"
    with pytest.raises(ValueError, match="`format"):
        read("date", "03/04/2025", ["25/04/2025", "04/25/2025"])
    with pytest.raises(ValueError, match="`decimal"):
        read("decimal", "1,234", ["2,5", "2.5"])


def test_one_file_does_not_settle_another(bench):
    bench.pipeline(
        "columns: {day: {type: date}, n: {type: decimal}}",
        "id;day;n\n1;03/04/2025;1.234\n2;25/04/2025;2,5\n",
    )
    bench.write("in/b.csv", "id;day;n\n3;03/04/2025;1\n4;2025-01-01;1,234\n")
    bench.run()
    published = bench.sql("SELECT CAST(day AS TEXT), n FROM judged_t ORDER BY id")
    assert published == [("2025-04-03", 1234), ("2025-04-25", 2.5)]
    assert bench.sql("SELECT COUNT(*) FROM quarantine") == [(2,)]


PARTS = [*"0123456789.,-/: eET+($", "2025", "12", "Mar", "pm", "9" * 30, "\u0663", "\u00b2"]


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["integer", "decimal", "float", "date", "timestamp"]),
    st.lists(st.sampled_from(PARTS), min_size=1, max_size=9).map("".join).filter(str.strip),
)
def test_a_value_is_refused_or_read_to_a_spelling_that_stays(kind, text):
    try:
        plain = read(kind, text)
    except ValueError:
        return
    mark = {} if kind in ("date", "timestamp") else {"decimal": "."}
    assert read(kind, plain, **mark) == plain


@pytest.mark.parametrize(
    ("layout", "text", "meant"),
    [
        ("%d/%m/%Y %H:%M %Z", "05/03/2025 12:00 gmt", "12:00:00+00:00"),
        ("%d/%m/%Y %H:%M %Z", "05/03/2025 12:00 Asia/Tokyo", "03:00:00+00:00"),
        ("%d/%m/%Y %H:%M %Z", "05/03/2025 12:00 CET", "not UTC or the pipeline's"),
        ("%d/%m/%Y %H:%M %Z%z", "05/03/2025 12:00 GMT+0100", "11:00:00+00:00"),
        ("%d/%m/%Y %H:%M%z", "5/3/2025 12:00Z", "12:00:00+00:00"),
        ("%d/%m/%Y %H:%M (UTC)", "05/03/2025 12:00 (UTC)", "12:00:00+00:00"),
        ("%d/%m/%Y %H:%M UTC+2", "05/03/2025 12:00 UTC+2", "10:00:00+00:00"),
        ("%d/%m/%Y %H:%M:%S.000-0330", "05/03/2025 12:00:00.000-0330", "15:30:00+00:00"),
        ("%d/%m/%Y %H:%M EDT", "05/03/2025 12:00 EDT", "16:00:00+00:00"),
        ("%d/%m/%Y %H:%M %p", "05/03/2025 03:00 PM", "15:00:00"),
        ("%d/%m/%Y %H:%M %p", "05/03/2025 15:00 PM", "15:00:00"),
        ("%d/%m/%Y %H:%M %p", "05/03/2025 15:00 AM", "contradict"),
        ("%d/%m/%Y %I:%M", "05/03/2025 03:00", "03:00:00"),
        ("%d-%m-%Y AT %H-%M-00", "05-03-2025 AT 12-30-00", "12:30:00"),
        ("%Y年%m月%d日", "２０２５年３月５日", "00:00:00"),
        ("%a %d %b %Y", "Wed 5 Mar 2025", "00:00:00"),
        ("%a %d %b %Y", "Thu 5 Mar 2025", "contradict"),
        ("%Y week %W", "2025 week 09", "ignores"),
        ("%Y-%j", "2025-366", "contradict"),
        (None, "Thu, 5 March 2025", "day of the week"),
    ],
)
def test_no_part_of_a_time_is_ignored(layout, text, meant):
    rules = ColumnRules(type="timestamp", format=layout)
    reader = Reader(rules, "timestamp", None, "America/New_York")
    if meant[0].isdigit():
        assert reader.read(text, "") == f"2025-03-05 {meant}"
    else:
        with pytest.raises(ValueError, match=meant):
            reader.read(text, "")


def test_a_column_says_which_currency_belongs():
    assert read("decimal", "US$ 5", currency=["$", "US$"]) == "5"
    assert read("decimal", "5", currency="$") == "5"
    with pytest.raises(ValueError, match="not in the column's `currency`, \\$"):
        read("decimal", "￥500", currency="$")
