import dagster as dg
import pytest

from dq_pipeline_tests.workbench import finding

BLOCKING = "columns: {id: {checks: [unique: {block: true}]}}"
LAST_ASSET = dg.AssetSelection.assets("judged_t")
UNTICKED = dg.AssetSelection.all().without_checks()


def published(bench):
    return sorted(value for (value,) in bench.sql("SELECT id FROM judged_t"))


@pytest.mark.parametrize("selection", [LAST_ASSET, LAST_ASSET.without_checks(), UNTICKED])
def test_a_failed_blocking_check_cannot_be_bypassed(bench, selection):
    bench.pipeline(BLOCKING, "id\n1\n2\n")
    bench.run()
    bench.write("in/b.csv", "id\n2\n")
    assert finding(bench.attempt(), "id_unique")[0] == "fail"
    assert "id_unique failed" in bench.attempt(only=selection).errors[0]
    assert published(bench) == ["1", "2"]


def test_a_blocking_check_must_have_run_on_this_build(bench):
    bench.pipeline(BLOCKING, "id\n1\n")
    bench.run()
    bench.write("in/b.csv", "id\n2\n")
    assert "id_unique has not run on this build" in bench.attempt(only=UNTICKED).errors[0]
    bench.run(only=dg.AssetSelection.checks_for_assets("raw_t", "t"))
    bench.run(only=LAST_ASSET)
    assert published(bench) == ["1", "2"]


def test_stale_inputs_are_refused(bench):
    bench.pipeline("", "id\n1\n")
    bench.run()
    bench.write("in/b.csv", "id\n2\n")
    bench.run(only=dg.AssetSelection.assets("raw_t"))
    assert "t is out of date" in bench.attempt(only=LAST_ASSET).errors[0]
    assert published(bench) == ["1"]


def test_too_large_a_quarantine_is_refused_until_it_is_allowed(bench):
    rule = "columns: {id: {type: integer}}\n"
    bench.pipeline(rule, "id\n" + "1\n" * 150 + "x\n" * 50)
    assert "50 of 200 rows would be quarantined" in bench.attempt().errors[0]
    bench.pipeline(rule + "max_quarantined: 25%")
    assert bench.run().facts["published"] == 150


def test_a_table_that_had_rows_is_not_emptied(bench):
    bench.pipeline("columns: {id: {type: integer}}", "id\n1\n")
    bench.run()
    bench.write("in/a.csv", "id\nx\n")
    assert "would leave it with none" in bench.attempt().errors[0]
    assert published(bench) == [1]


def test_a_lost_row_fails_the_balance(bench):
    bench.pipeline("", "id\n1\n2\n")
    bench.run(only=dg.AssetSelection.assets("raw_t", "t"))
    bench.sql("DELETE FROM t WHERE id = '2'")
    assert "2 loaded ≠ 1 published" in bench.attempt(only=LAST_ASSET).errors[0]
