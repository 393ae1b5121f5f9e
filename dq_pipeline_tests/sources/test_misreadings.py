"""Small projects, each of which once published a wrong value or verdict in silence."""

import io
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dq_pipeline_tests.workbench import finding

PROJECTS = Path(__file__).parents[1] / "data/misread"
NOON = datetime(2025, 3, 5, 12)
BANDS = ["< 10 years", "Income <=50K", "HER2- tumour", "Galaxy S21+", "Price in €"]
NAMES = ["山田", "山田", None, None, "Dupont", "Dupont"]
# By project: the columns to look at, their published rows, and the checks that do not pass.
PUBLISHED = {
    "daylight_saving": (
        "read_at",
        [(datetime(2025, 3, 9, 7, 30),), *[(datetime(2025, 11, 2, 6, 30),)] * 2],
        {"read_at_type"},
    ),
    "first_rows_lost": ("name, city", [("ann", "Rome"), ("bob", "Oslo")], {"unparsed_line"}),
    "format_ignores_utc": ("named, zulu, no_format", [(NOON,) * 3], set()),
    "json_keys_swap": ("id, id_2", [("event-1", "user-7"), ("event-2", "user-9")], set()),
    "merged_cells": ("region", [("North",)] * 3 + [("South",)] * 2, set()),
    "opposite_signs": ("band", [(band,) for band in BANDS], {"band_accepted_values"}),
    "stored_number_times_1000": ("kg, kg_set", [(12.5, 12.5), (1.125, 1.125)], set()),
    "two_row_header": ('"Sales Units", "Returns Units"', [("100", "1")] * 4, set()),
    "unicode_spaces": (
        "name",
        [(name,) for name in NAMES],
        {"name_not_null", "name_not_blank", "name_trimmed", "name_unique"},
    ),
}
# By project: its tables, and the checks that do not pass.
MONITORED = {
    "big_number_limits": (
        {"t": "123456789012345679 AS n, '123456789012345679' AS as_text"},
        {"n_max", "n_sum", "n_range", "as_text_range"},
    ),
    "nested_fields": (
        {"t": "{'city': 'Rome', 'geo': {'lat': 41.9}} AS address, ['a', 'b'] AS tags"},
        set(),
    ),
    "references_types": (
        {
            "parent": "'a' AS k, 1 AS i, DATE '2025-01-01' AS d, 9007199254740992::DOUBLE AS big",
            "t": "'a' AS k, 1::DOUBLE AS f, TIMESTAMP '2025-01-01' AS ts, 9007199254740993 AS big",
        },
        {"orphan_bigint"},
    ),
    "window_on_date": (
        {"t": f"DATE '{datetime.now(UTC).date() - timedelta(1)}' AS day, NULL::INT AS amount"},
        {"amount_not_null"},
    ),
}


def copy_project(bench, name):
    for path in (PROJECTS / name).iterdir():
        bench.write(path.name, path.read_bytes())


def create_tables(bench, **tables):
    with duckdb.connect(bench.folder / "test.duckdb") as database:
        database.execute("CREATE SCHEMA IF NOT EXISTS src")
        for name, cells in tables.items():
            database.execute(f"CREATE TABLE src.{name} AS SELECT {cells}")


def verdicts(bench, *arguments):
    found = bench.checks(*arguments).items()
    return {name: one["status"] for name, one in found if one["status"] != "pass"}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_project_publishes_what_its_files_mean(bench, name):
    columns, rows, flagged = PUBLISHED[name]
    copy_project(bench, name)
    report = bench.run()
    order = "JOIN (SELECT _row, _file, _line FROM t) AS o USING (_row) ORDER BY o._file, o._line"
    assert bench.sql(f"SELECT {columns} FROM judged_t {order}") == rows
    assert {one.check for one in report.checks if not one.passed} == flagged


@pytest.mark.parametrize("name", MONITORED)
def test_a_monitored_table_gets_the_right_verdicts(bench, name):
    tables, failing = MONITORED[name]
    copy_project(bench, name)
    create_tables(bench, **tables)
    assert verdicts(bench) == dict.fromkeys(failing, "fail")


def test_a_column_sets_the_century_of_two_digit_years(bench):
    copy_project(bench, "two_digit_year")
    settings = (PROJECTS / "two_digit_year/t.yaml").read_text()
    for option, years in (("", (2068, 1969)), (", first_year: 1926", (1968, 1969))):
        bench.write("t.yaml", settings.replace('%y"', f'%y"{option}'))
        bench.run()
        born = bench.sql("SELECT born FROM judged_t ORDER BY id")
        assert born == [(date(year, 7, 16),) for year in years]


def int96_file(times, unit="us"):
    data, table = io.BytesIO(), pa.table({"valid_to": pa.array(times, pa.timestamp(unit))})
    pq.write_table(table, data, use_deprecated_int96_timestamps=True, store_schema=False)
    return data.getvalue()


def test_old_parquet_times_keep_their_years_and_nanoseconds(bench):
    times = [datetime(1, 1, 1), datetime(2024, 1, 1), datetime(9999, 12, 31)]
    copy_project(bench, "parquet_int96")
    bench.write("t.parquet", int96_file(times))
    bench.run()
    assert bench.sql("SELECT valid_to::TIMESTAMP FROM judged_t ORDER BY 1") == [(t,) for t in times]
    bench.pipeline("columns: {valid_to: {type: timestamp}}", source="{files: '*.parquet'}")
    bench.write("u.parquet", int96_file([-1], "ns"))
    assert "'1969-12-31 23:59:59.999999999' is more" in finding(bench.run(), "valid_to_type")[1]
    assert bench.sql("SELECT valid_to FROM judged_t ORDER BY 1") == [(t,) for t in times]


def test_repairs_leave_the_other_rows_of_a_wide_or_narrow_column_as_they_are(bench):
    create_tables(
        bench,
        t="""id, a::DECIMAL(38, 18) AS a, a::DECIMAL(20, 12) AS b, a::DECIMAL(38, 18) AS c,
        f::FLOAT AS f, f::DOUBLE AS g FROM (VALUES (1, 0.123456789012, 0.1), (2, NULL, NULL))
        AS v (id, a, f)""",
    )
    bench.write("fixes.csv", "id,c,reason\n2,7,checked\n")
    rules = """
        key: id
        corrections: fixes.csv
        columns:
          a: {fill: {default: 1.5}, checks: [accepted_values: {values: [0.123456789012]}]}
          b: {fill: {default: most_common}}
          f: {fill: {default: 2}}
          g: {type: decimal, decimal: ","}
        """
    bench.pipeline(rules, source="{table: src.t}")
    assert finding(bench.run(), "a_accepted_values")[1].startswith("values not on the list: 1 of")
    wide = 0.123456789012
    published = bench.sql("SELECT a::DOUBLE, b::DOUBLE, c::DOUBLE, f, g::DOUBLE FROM judged_t")
    assert sorted(published) == [(wide, wide, wide, 0.1, 0.1), (1.5, wide, 7, 2, None)]


def test_narrow_floats_and_long_numbers_are_compared_as_written(bench):
    long = 10**35 + 1
    create_tables(
        bench,
        t=f"0.1::FLOAT AS f, 0.125::DECIMAL(3, 3) AS d, {long}::HUGEINT AS n",
        parent="0.1::DOUBLE AS f, 0.125::DECIMAL(9, 5) AS d",
    )
    rules = f"""
        columns:
          f:
            checks:
              - accepted_values: {{values: [0.1]}}
              - max: {{fail: {{above: 0.1}}}}
              - references: {{table: src.parent}}
          n:
            checks:
              - range: {{max: {long - 1}}}
              - accepted_values: {{values: [{long}]}}
        checks: [references: {{table: src.parent, columns: [f, d]}}]
        """
    bench.pipeline(rules, source="{table: src.t}")
    assert verdicts(bench) == {"n_range": "fail"}


def test_orphans_of_another_type_are_told_so_and_the_table_may_be_a_variable(bench, monkeypatch):
    create_tables(bench, t="1001 AS zip", parent="'01001' AS zip")
    rules = "columns: {zip: {checks: [references: {table: '${PLACES}.parent'}]}}"
    bench.pipeline(rules, source="{table: src.t}")
    assert "t.yaml:3: columns.zip.checks.references.table: env" in bench.dq("check").output
    monkeypatch.setenv("PLACES", "src")
    said = finding(bench.run(), "zip_references")[1]
    assert "'zip' is integer and 'zip' of src.parent is text" in said


def test_a_message_tells_bad_values_from_missing_and_unreadable_ones(bench):
    bench.pipeline(
        "columns: {a: {checks: [non_negative]}, b: {checks: [non_negative]}}",
        "id,a,b\n1,,-1\n2,3,\n3,4,x\n4,5,1\n",
    )
    report = bench.run()
    assert finding(report, "a_non_negative")[1].startswith("NULLs: 1 of 4 rows")
    assert finding(report, "b_non_negative")[1].startswith(
        "negative values: 1, unreadable values: 1, NULLs: 1; together 3 of 4 rows"
    )
