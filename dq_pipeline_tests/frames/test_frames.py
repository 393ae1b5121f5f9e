"""`dq_pipeline.check`, on pandas, Polars and Arrow."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dq_pipeline import check
from dq_pipeline.config.errors import ConfigError, DqError

ROWS = pa.table(
    {
        "id": [1, 2, 2, 4, 5, 5],
        "amount": ["9.5", "-1", "n/a", "1,200.00", "lots", "lots"],
        "city": ["Recife", "recife ", "Natal", None, "Rio", "Rio"],
        "weight": [1.5, 2.5, None, 400.0, 3.0, 3.0],
        "seen": [datetime(2026, 1, day, tzinfo=UTC) for day in (1, 2, 3, 4, 5, 5)],
    }
)
KINDS = {
    "pandas": ROWS.to_pandas,
    "polars": lambda: pl.from_arrow(ROWS),
    "lazy": lambda: pl.from_arrow(ROWS).lazy(),
    "arrow": lambda: ROWS,
    "batch": lambda: ROWS.to_batches()[0],
    "views": lambda: pa.table(pl.from_arrow(ROWS).with_columns(a=pl.struct(pl.lit(["b"])))),
}
MONITORED = """
columns:
  id: {checks: [unique]}
  amount: {checks: [numeric, range: {min: 0, fail: 70%}]}
  city: {optional: true, checks: [trimmed, length: {max: 5}, distinct_count]}
  weight: {checks: [no_outliers, avg: {by: city, warn: {above: 2}}, max: {warn: anomaly}]}
  seen: {checks: [range: {max: 2026-01-03}]}
checks:
  - sql: {query: SELECT COUNT(*) FROM (SELECT DISTINCT * FROM this), fail: {below: 6}}
  - holds: {condition: weight > id, where: city <> 'Natal'}
  - holds: {name: slip, condition: wieght > 0}
"""
TYPED_ALREADY = """
columns:
  id: {type: integer, checks: [unique: {quarantine: true}]}
  weight: {type: float, checks: [sum: {stage: judged}]}
"""
CLEANED = """
dedupe: true
columns:
  id: {checks: [unique]}
  price:
    also_named: amount
    type: decimal
    missing: n/a
    checks: [not_null, not_null: {stage: raw}, non_negative: {quarantine: true, ignore_null: true}]
  city: {values: [Recife, Natal], aliases: {Rio: Natal}, checks: [accepted_values]}
  double: {compute: weight * 2, checks: [max: {fail: {above: 500}}]}
checks:
  - row_count
  - row_count: {stage: judged}
"""


def statuses(result):
    return {one["check"]: one["status"] for one in result.results}


def on_column(*checks, **settings):
    return {"columns": {"x": {"checks": list(checks), **settings}}}


@pytest.mark.parametrize("rules", [MONITORED, TYPED_ALREADY, CLEANED], ids=range(3))
def test_the_results_are_those_of_dq_check(bench, rules):
    with duckdb.connect(bench.folder / "test.duckdb") as database:
        database.from_arrow(ROWS).create("given")
    bench.pipeline(rules, source="{table: given}")
    if rules != MONITORED:
        bench.run()
    command = bench.dq("check", "--json")
    of_loads = ("source_readable", "row_balance", "published_rows_kept")
    expected = [one for one in json.loads(command.stdout) if one["check"] not in of_loads]
    assert {"warn", "measured"} <= {one["status"] for one in expected}

    for kind in ("pandas", "polars"):
        result = check(KINDS[kind](), bench.folder / "pipelines/t.yaml")
        # A message names its place, which is the frame or the table.
        assert [r | {"message": ""} for r in result.results] == [
            r | {"message": ""} for r in expected
        ]
        assert result.passed == bool(result) == (command.exit_code == 0)


REPEATING = pa.table(
    {
        "id": [None, None, 3, 3, *range(4, 40)],
        "code": ["7", None, "x", "-2", "7"] * 8,
        "note": [None, " a", *(f"n{at}" for at in range(38))],
        "size": [float("nan"), None, 9.0, 1.0] * 10,
    }
)


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize("settings", [{}, {"type": "text"}], ids=["raw", "clean"])
@pytest.mark.parametrize("kind", [pl.from_arrow, lambda t: pa.concat_tables([t[:3], t[3:]])])
def test_rules_find_the_same_rows_with_a_filter_that_keeps_them_all(kind, settings, optional):
    def found(**more):
        checks = {
            "id": {"unique": {}, "not_null": {}},
            "code": {"range": {"min": 0}, "pattern": {"regex": "[0-9]"}, "not_null": {}},
            "note": {"trimmed": {}, "unique": {}},
            "size": {"range": {"max": 5}, "holds": {"condition": "size < id"}},
        }
        columns = {
            name: {"optional": optional, "checks": [{r: o | more} for r, o in rules.items()]}
            for name, rules in checks.items()
        }
        columns["code"] |= settings
        frame = kind(REPEATING.append_column("at", pa.array(range(40))))
        result = check(frame, {"columns": columns})
        return {
            one["check"]: (one, pa.table(result.failing_rows(one["check"]))["at"].to_pylist())
            for one in result.results
        }

    plain = found()
    assert plain == found(where="at >= 0")
    assert plain["id_unique"][1] == ([2, 3] if optional else [0, 1, 2, 3])
    assert "unreadable values: 8" in plain["code_range"][0]["message"]


def test_a_rule_reads_a_column_under_its_other_name_too():
    frame = pl.DataFrame({"x": [1, None, None], "old": [None, 2, None]})
    result = check(frame, on_column({"not_null": {"stage": "raw"}}, also_named="old"))
    [name] = [name for name in statuses(result) if "not_null" in name]
    assert result.failing_rows(name).rows() == [(None, None)]


@pytest.mark.parametrize("kind", KINDS)
def test_failing_rows_come_as_they_were_given(kind):
    frame = KINDS[kind]()
    result = check(frame, {"columns": {"amount": {"type": "float", "checks": ["non_zero"]}}})
    rows = result.failing_rows("amount_type")
    assert type(rows) is type(frame)
    found = pa.table(rows.collect() if kind == "lazy" else rows)
    assert found["amount"].to_pylist() == ["n/a", "lots", "lots"]


def test_the_frame_is_left_alone_and_its_index_is_kept():
    index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 2)], names=["shop", None])
    frame = pd.DataFrame({"x": [" 1", "one", 3]}, index=index)
    before = frame.copy()
    rules = {"columns": {"x": {"type": "integer"}, "shop": {"checks": ["unique", "not_null"]}}}
    result = check(frame, rules)
    pd.testing.assert_frame_equal(frame, before)
    frame.drop(index="a", level=0, inplace=True)
    pd.testing.assert_frame_equal(result.failing_rows("x_type"), before.iloc[[1]])
    pd.testing.assert_frame_equal(result.failing_rows("shop_unique"), before.iloc[:2])
    pd.testing.assert_frame_equal(result.failing_rows("shop_not_null"), before.iloc[:0])


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        (pd.Series([1.5, np.nan]), "1.5"),
        (pd.Series([1, pd.NA], dtype="Int64"), "1"),
        (pd.Series(["a", pd.NA], dtype="string"), "a"),
        (pd.Series(["a", pd.NaT], dtype=object), "a"),
        (pd.Series(["a", None], dtype="category"), "a"),
        (pd.Series(["a", None, 1], dtype="category"), "a"),
        (pd.Series([7, np.nan, "x"]), "7"),
        (pd.Series([True, None, 1.5]), "True"),
        (pd.Series([2**70, None]), str(2**70)),
        (pd.Series([Decimal("1.50"), None]), "1.5"),
        (pd.Series([datetime(2026, 1, 1, 9), None, date(2026, 1, 2)]), "2026-01-01 09:00:00"),
        (pd.Series(pd.to_datetime(["2026-01-01 09:00-03:00", None])), "2026-01-01 12:00:00"),
        (pd.Series(pd.PeriodIndex(["2026-01", None], freq="M")), "2026-01"),
        (pd.Series(pd.cut([1, 9], [0, 5])), "(0, 5]"),
        (pd.Series(pd.arrays.SparseArray([1.5, np.nan])), "1.5"),
        (pd.Series([1.5, np.nan], dtype="float16"), "1.5"),
        (pd.Series([1j, None], dtype=object), "1j"),
        (pd.Series([[1, 2], None]), "[1, 2]"),
        (pl.Series(["a", None], dtype=pl.Enum(["a"])), "a"),
        (pl.Series([Path("a"), None], dtype=pl.Object), "a"),
        (pl.Series([2**70, None], dtype=pl.Int128), str(2**70)),
    ],
    ids=lambda given: given if isinstance(given, str) else str(given.dtype),
)
def test_a_cell_is_read_as_its_value_and_a_missing_one_as_null(cells, text):
    first = {"pattern": {"regex": re.escape(text).replace("\\ ", " "), "ignore_null": True}}
    result = check(cells.to_frame("x"), on_column("not_null", first))
    assert [one["failing_rows"] for one in result.results] == [1, len(cells) - 2]


def test_nan_is_a_value_outside_pandas():
    rules = on_column("not_null", {"range": {"min": 0}})
    result = check(pl.DataFrame({"x": [1.0, float("nan")]}), rules)
    assert statuses(result) == {"x_not_null": "pass", "x_range": "fail"}


def test_python_values_in_rules_mean_what_they_would_in_a_file():
    frame = pd.DataFrame({0: [1, 3], ("a", "b"): [True, False], "_line": [date(2020, 1, 1)] * 2})
    columns = {
        0: {"checks": [{"accepted_values": {"values": np.array([1, 2])}}]},
        ("a", "b"): {"checks": [{"accepted_values": {"values": {True}}}]},
        "_line_2": {"checks": [{"freshness": {"fail": {"above": timedelta(days=1)}}}]},
    }
    assert list(statuses(check(frame, {"columns": columns})).values()) == ["fail"] * 3


@pytest.mark.parametrize("settings", [{}, {"type": "integer"}])
def test_an_empty_frame_has_only_its_row_count_judged(settings):
    rules = on_column("not_null", **settings) | {"checks": [{"row_count": {"fail": {"below": 1}}}]}
    result = check(pd.DataFrame({"x": []}, dtype=object), rules)
    assert statuses(result).items() >= {"x_not_null": "skipped", "row_count": "fail"}.items()
    assert result.failing_rows("x_not_null").empty


@pytest.mark.parametrize("settings", [{}, {"type": "integer"}])
def test_a_missing_column_fails_unless_it_is_optional(settings):
    frame = pd.DataFrame({"xx": [1]})
    result = check(frame, on_column(**settings))
    assert not result.passed
    assert "the frame has no column 'x'. Did you mean 'xx'?" in repr(result)
    assert check(frame, on_column("non_negative", optional=True, **settings)).passed


def test_what_needs_more_than_a_frame_is_skipped_with_its_reason(bench):
    bench.pipeline(
        """
        partitions: {every: day, start: 2026-01-01, file_name: "%Y-%m-%d.csv"}
        scan: true
        max_quarantined: 1
        columns:
          id: {checks: [references: {table: others}, drift, unique: {per: delivery}]}
          city: {fill: {from: [amount]}, checks: [not_null, not_null: {stage: judged}]}
        checks: [table_size, freshness, schema_changes]
        """,
        source='{files: "s3://${UNSET}/*.csv"}',
    )
    result = check(ROWS, bench.folder / "pipelines/t.yaml")
    found = statuses(result)
    assert (found.pop("id_unique"), found.pop("city_not_null")) == ("fail", "fail")
    assert found == dict.fromkeys(
        [
            "partitions",
            "max_quarantined",
            "id_references",
            "id_drift",
            "city_not_null_judged",
            "table_size",
            "freshness",
            "schema_changes",
            "no_new_placeholders",
            "models_answer",
            "no_unjudged_values",
        ],
        "skipped",
    )
    with pytest.raises(ConfigError, match="no verdict: it reads the table others"):
        result.failing_rows("id_references")


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        (on_column("not_null", "uniqe"), "rules['columns']['x']['checks'][1]: unknown check"),
        (on_column({"range": {"mn": 1}}), "['checks'][0]['range']['mn']: unknown key 'mn'"),
        (on_column(type=int), "rules['columns']['x']['type']: expected text or a number"),
        (on_column(values={"table": "a"}), "['x']['values']: a frame has no warehouse"),
        ({"x": {"checks": ["unique"]}}, "rules['x']: unknown key 'x'"),
        ({}, "rules: there is nothing to check"),
        (["unique"], "a dict or a file's path, not a list"),
        ("absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_a_mistake_in_the_rules_names_its_place(rules, problem):
    with pytest.raises(ConfigError, match=re.escape(problem)):
        check(ROWS, rules)


@pytest.mark.parametrize(
    ("frame", "problem"),
    [
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "columns 'x' and 'x'"),
        (pl.DataFrame({"x": [1], "X": [2]}), "columns 'x' and 'X'"),
        (pd.DataFrame({"x": ["\ud800"]}), "Column 'x' of the frame cannot be read"),
        (pl.LazyFrame({"x": [1]}).select("y"), "cannot be collected"),
        (pd.DataFrame(), "no columns"),
        (pd.Series([1]), "not a Series"),
    ],
    ids=range(6),
)
def test_a_frame_that_cannot_be_read_is_refused(frame, problem):
    with pytest.raises(DqError, match=problem):
        check(frame, on_column("unique"))


def test_only_a_row_rule_has_failing_rows():
    result = check(ROWS, {"checks": ["row_count"]})
    with pytest.raises(ConfigError, match="as a whole"):
        result.failing_rows("row_count")
    with pytest.raises(ConfigError, match="Did you mean 'row_count'"):
        result.failing_rows("rowcount")


def test_data_is_shown_as_text_and_a_sensitive_cell_not_at_all():
    frame = pd.DataFrame({"x": ["<img src=x>\x1b[2J"], "pin": ["secret"]})
    rules = on_column({"not_null": {"by": "x"}})
    rules["columns"]["pin"] = {"type": "integer", "sensitive": True}
    result = check(frame, rules)
    assert "x_not_null [&lt;img src=x&gt;" in result._repr_html_()
    assert "x_not_null [<img src=x>\\x1b[2J]" in repr(result)
    assert "unreadable values: 1" in repr(result)
    assert "secret" not in repr(result) + result._repr_html_()


def test_the_example_in_the_docs_needs_neither_dagster_nor_a_file(tmp_path):
    root = Path(__file__).parents[2]
    page = (root / "docs/python.md").read_text("utf-8")
    code, printed = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:2]
    before = f"import sys, tempfile; tempfile.tempdir = {str(tmp_path / 'absent')!r}\n"
    after = "assert not [name for name in sys.modules if name.startswith('dagster')]"
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", before + code + after],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(root)},
        capture_output=True,
        text=True,
    )
    assert (done.stderr, done.stdout) == ("", printed)
    assert list(tmp_path.iterdir()) == []
