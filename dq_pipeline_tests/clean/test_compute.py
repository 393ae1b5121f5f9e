"""`compute`, `fill.sql`, and defaults that are worked out from a group of rows."""

import pytest

from dq_pipeline_tests.workbench import finding


def test_an_expression_reads_corrected_typed_cells_and_leaves_corrections_alone(bench):
    bench.write("fixes.csv", "id,price,total\n2,4,\n3,,1\n")
    bench.pipeline(
        """
        key: id
        corrections: fixes.csv
        columns:
          price: {type: decimal, fill: {default: 100}}
          total: {type: decimal, optional: true, compute: price * units}
          units: {type: integer}
          taxed: {type: decimal, optional: true, compute: net * 1.5}
          net: {type: decimal, optional: true, compute: price - 1}
        """,
        'id,price,units,total\n1,"$1,000.50",2,2001\n2,3,2,0\n3,3,2,0\n4,,2,9\n',
    )
    bench.run()
    assert bench.sql("SELECT total, total_source, taxed FROM judged_t ORDER BY id") == [
        (2001, "source", 1499.25),
        (8, "computed", 4.5),
        (1, "correction", 3),
        (200, "computed", 148.5),
    ]


def test_a_result_that_the_column_cannot_hold_fails_its_type_check(bench):
    bench.pipeline(
        "columns: {half: {type: integer, compute: n / 2}, n: {type: integer}}", "n\n4\n5\n"
    )
    report = bench.attempt()
    assert "in/a.csv:3: `n / 2` gives no integer" in finding(report, "half_type")[1]
    assert bench.sql("SELECT half FROM t ORDER BY n") == [(2,), (None,)]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("compute: UPPER(zpi)", "no column 'zpi'. Did you mean 'zip'"),
        ("compute: NO_SUCH(zip)", "cannot run"),
        ("compute: zip ||", "t.yaml"),
        ("compute: CAST(now() AS TEXT)", "clock"),
        ("compute: CAST(random() AS TEXT)", "chance"),
        ("compute: LAG(zip) OVER ()", "one row"),
        ("compute: MAX(zip)", "one row"),
        ("compute: (SELECT 1 FROM other)", "one row"),
        ("fill: {sql: zip + DATE '2020-01-01' + DATE '2020-01-01'}", "cannot run"),
        ("fill: {default: median, by: zip}", "needs a column of numbers"),
        ("fill: {default: most_common, by: zpi}", "no column 'zpi'"),
        ("fill: {default: x, by: zip}", "`by` needs"),
        ("fill: {from: zip, extract: '('}", "regular expression"),
        ("fill: {lookup: {file: none.csv, match: zip}}", "none.csv"),
        ("fill: {lookup: {table: none, match: zip}}", "none"),
        ("fill: {lookup: {file: in/a.csv, column: cty, match: zip}}", "no column 'cty'"),
        ("repair: {by: zpi}", "no column 'zpi'"),
        ("repair: {by: city}", "itself"),
    ],
)
def test_a_mistake_is_named_with_its_line_before_anything_is_loaded(bench, setting, cause):
    bench.pipeline(f"columns:\n  city:\n    {setting}", "zip,city\n1,a\n")
    result = bench.dq("run")
    assert result.exit_code
    assert "t.yaml:5" in result.output
    assert cause in result.output
    if (bench.folder / "test.duckdb").exists():
        assert not bench.sql("SELECT 1 FROM information_schema.tables WHERE table_name = 'raw_t'")


def test_removing_the_settings_restores_the_typed_values(bench):
    bench.write("zips.csv", "zip,state\n00001,MA\n")
    rows = "zip,city,state,size\n1,a,,1\n1,a,MA,\n1,a,MA,3\n1,b,MA,3\n"
    bench.pipeline(
        """
        columns:
          zip: {compute: "LPAD(zip, 5, '0')"}
          city: {repair: {by: zip}}
          state: {fill: {lookup: {file: zips.csv, match: zip}}}
          size: {type: integer, fill: {default: median}}
          twice: {compute: zip || zip}
        """,
        rows,
    )
    bench.run()
    assert bench.sql("SELECT COUNT(DISTINCT column_name) FROM changes") == [(5,)]
    bench.pipeline("columns: {size: {type: integer}}")
    bench.run()
    assert bench.published("* EXCLUDE (_row, _file, _line)") == [
        ("1", "a", None, 1),
        ("1", "a", "MA", None),
        ("1", "a", "MA", 3),
        ("1", "b", "MA", 3),
    ]
    assert not bench.sql("SELECT * FROM changes")


def test_a_group_without_a_known_value_gets_no_default(bench):
    bench.pipeline(
        """
        columns:
          size: {type: integer, fill: {default: median, by: kind}}
          word: {fill: {default: median}}
        """,
        "kind,size,word\na,1,\na,4,x\na,,x\nb,,x\n,,x\n,9,x\n",
    )
    bench.run()
    assert bench.published("size, word") == [
        *[(1, "median"), (4, "x"), (3, "x")],
        *[(None, "x"), (None, "x"), (9, "x")],
    ]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("size: {fill: {default: median}}", "give 'size' a `type`"),
        ("n: {type: integer, compute: CAST(word AS INT)}", "n.compute: `CAST(word AS INT)`"),
    ],
)
def test_a_setting_that_does_not_suit_the_rows_is_named(bench, setting, words):
    bench.pipeline(f"columns: {{{setting}}}", "size,word\n1,2\n,abc\n")
    assert words in "".join(bench.attempt().errors)


def test_a_total_of_an_unreadable_price_is_not_released_by_its_repair(bench):
    total = 'total: {type: float, compute: "COALESCE(price, 0) * 2"}'
    settings = f"columns: {{price: {{type: float, repair: {{by: sku}}}}, {total}}}"
    bench.pipeline(settings, "sku,price\na,5\na,5\na,5\na,5x\n")
    bench.run()
    assert bench.published("total") == [(10,)] * 3


def test_a_partition_cannot_be_read_without_partitions(bench):
    bench.pipeline("columns: {day: {compute: _partition}}", "id\n1\n")
    [error] = bench.attempt().errors
    assert "t.yaml:3" in error and "in a pipeline with `partitions`" in error
