"""Row rules that dq.yaml names."""

import pandas as pd
import pytest

from dq_pipeline import check
from dq_pipeline.config.errors import ConfigError
from dq_pipeline_tests.workbench import finding


def name_checks(bench, checks):
    target = "targets: {test: {warehouse: {type: duckdb, path: test.duckdb}}}"
    (bench.folder / "dq.yaml").write_text(f"{target}\nchecks:\n  {checks}\n")


def test_it_quarantines_and_an_edit_publishes_again(bench):
    name_checks(bench, "small: {condition: this_column < 10}")
    bench.pipeline(
        """
        columns:
          Unit Price: {type: integer, checks: [small: {quarantine: true}]}
          n: {type: integer, checks: [small: {per: delivery, warn: 0}]}
        """,
        csv="unit_price,n\n1,50\n20,2\n7,3\n",
    )
    assert finding(bench.run(), "n_small")[0] == "warn"
    assert bench.sql("SELECT n, _reasons FROM quarantine") == [(2, '["unit_price_small"]')]
    assert bench.dq("rows", "t", "unit_price_small").stdout.splitlines()[1].startswith("20,2,")

    name_checks(bench, "small: {condition: this_column < 5 OR this_column > 10}")
    assert finding(bench.run(), "n_small")[0] == "pass"
    assert bench.sql("SELECT n FROM quarantine") == [(3,)]


def test_it_is_exported_under_its_columns_name(bench):
    name_checks(bench, "small: {condition: this_column < 10}")
    bench.pipeline("columns: {price: {checks: [small]}}", source="{table: shop.items}")
    assert bench.dq("export", "dbt", "t", "--out", bench.folder / "out").exit_code == 0
    written = "".join(path.read_text() for path in (bench.folder / "out").rglob("*.sql"))
    assert '"price" < 10' in written
    assert "this_column" not in written


@pytest.mark.parametrize(
    ("rule", "failing"),
    [
        ("{condition: this_column > 1, where: this_column < 3}", [1]),
        ("{condition: this_column < (SELECT MAX(this_column) FROM this)}", [5]),
        (
            "{condition: EXISTS (SELECT 1 FROM this o WHERE o.this_column = this_column + 1)}",
            [2, 5],
        ),
    ],
)
def test_this_column_is_the_checked_rows_unless_a_subquery_says_otherwise(bench, rule, failing):
    name_checks(bench, f"mine: {rule}")
    bench.pipeline("columns: {n: {checks: [mine]}}")
    result = check(pd.DataFrame({"n": [1, 2, 5]}), bench.folder / "pipelines/t.yaml")
    assert result.failing_rows("n_mine")["n"].tolist() == failing


@pytest.mark.parametrize(
    ("checks", "problem"),
    [
        ("mine: {condition: a >}", "dq.yaml:3: checks.mine.condition: not valid SQL"),
        ("mine:\n    condition: a > 0\n    fial: 1", "dq.yaml:5: checks.mine.fial: unknown key"),
        ("mine: {fail: 1}", "dq.yaml:3: checks.mine: give either `condition`"),
        ("mine: {condition: a, query: SELECT 1}", "dq.yaml:3: checks.mine: give either"),
        ("unique: {condition: a}", "dq.yaml:3: checks.unique: the built-in check has this name"),
        ("mine: {condition: this_column > 0}", "t.yaml:3: checks: `mine` uses `this_column`"),
    ],
)
def test_a_mistake_names_its_line(bench, checks, problem):
    name_checks(bench, checks)
    bench.pipeline("checks: [mine]")
    with pytest.raises(ConfigError, match=problem):
        _ = bench.project
