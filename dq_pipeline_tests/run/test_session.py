"""A stage as a function of its session, without Dagster."""

import pytest

from dq_pipeline.run.session import reading
from dq_pipeline.run.stages import build


def test_a_command_that_only_reads_cannot_write(bench):
    bench.pipeline(csv="id\n1\n")
    bench.run()
    bench.write("in/b.csv", "id\n2\n")
    with reading(bench.project, bench.project.pipelines["t"]) as session:
        with pytest.raises(TypeError, match="may not write"):
            build(session, "raw")
        with pytest.raises(TypeError, match="may not write"):
            session.store.state.remember(anything=1)
    assert bench.sql("SELECT id FROM raw_t") == [("1",)]


def test_a_summary_quotes_no_cell_and_its_detail_does(bench):
    bench.write("fixes.csv", "id,size\n1,Secretly: big\n")
    settings = "key: id\ncorrections: fixes.csv\ncolumns: {size: {type: integer}}"
    bench.pipeline(settings, "id,size\n1,2\n2,Secretly. small\n")
    bench.write("in/what: b.json", "{Secretly")
    unpassed = {result.check: result for result in bench.run().checks if not result.passed}
    assert unpassed.keys() == {"size_type", "corrections_apply", "files_readable"}
    assert not any("Secretly" in result.summary for result in unpassed.values())
    assert "Secretly. small" in unpassed["size_type"].detail
    assert unpassed["size_type"].places == ["in/a.csv:3"]
    assert "Secretly: big" in unpassed["corrections_apply"].detail
    assert unpassed["files_readable"].summary == "files that cannot be read: 1 (in/what: b.json)"


def test_a_delivery_is_named_whatever_its_name_holds(bench):
    bench.pipeline("columns: {a: {checks: [not_null: {per: delivery, by: b, block: true}]}}")
    bench.write("in/good.csv", "a,b\n1,x\n")
    bench.write("in/re: bad, late.csv", "a,b\n,x\n")
    report = bench.run()
    [failed] = [result for result in report.checks if result.failed]
    assert (failed.delivery, failed.group) == ("in/re: bad, late.csv", "in/re: bad, late.csv, x")
    assert report.holds == [("in/re: bad, late.csv", 1, ["a_not_null"])]
