"""One test for each promise in docs/architecture.md. test_faults.py tries them under faults."""

import dagster as dg
import pytest

from dq_pipeline.warehouse.duckdb import DuckDB
from dq_pipeline_tests import faults

RULES = """
key: id
dedupe: true
corrections: fixes.csv
columns:
  id: {type: integer, checks: [unique: {block: true, ignore_null: true}]}
  town: {values: [Madrid, Toledo], missing: "-", standardize: true, fill: {from: note}}
"""
CSV = """
id,town,note
1,Madrid,
2,madrid ,
3,Toldeo,
4,-,to Toledo
5,,no idea
6,Madrid,moved
1,Madrid,
x,Toledo,
7,too,many,cells
"""
MODELS = {"filler": {"type": "scripted"}, "judge": {"type": "scripted", "model": "judge"}}


def towns(bench):
    bench.write("fixes.csv", "id,town,reason\n6,Toledo,moved\n")
    bench.pipeline(RULES, CSV)
    bench.target(**MODELS)
    return bench.run()


def published(bench):
    return bench.sql("SELECT * FROM judged_t ORDER BY id")


def test_no_row_is_lost(bench):
    towns(bench)
    bench.write("in/a.csv", f"{CSV}8,Toledo,\n")
    superseded = bench.run().facts["superseded"]
    kept = [
        row
        for t in ("judged_t", "quarantine", "duplicates")
        for row in bench.sql(f"SELECT _row FROM {t}")
    ]
    newest = "SELECT _row FROM raw_t QUALIFY _loaded_at = MAX(_loaded_at) OVER ()"
    assert sorted(kept) == sorted(bench.sql(newest))
    assert bench.sql("SELECT COUNT(*) FROM raw_t") == [(len(kept) + superseded,)] == [(19,)]


def test_no_guess_passes_as_fact(bench):
    towns(bench)
    changed = """SELECT j.id, j.town_source, j.town_judge_score, COUNT(c.source) FROM judged_t AS j
        JOIN raw_t AS r USING (_row) LEFT JOIN changes AS c ON c.row_id = j._row
        WHERE j.town IS DISTINCT FROM r.town GROUP BY ALL ORDER BY 1"""
    assert bench.sql(changed) == [
        *[(2, "source", None, 1), (3, "matched", None, 1)],
        *[(4, "ai_fill", 1.0, 2), (6, "correction", None, 1)],
    ]
    assert bench.sql("SELECT input_text FROM review_queue") == [("no idea",)]


def test_running_twice_changes_nothing_and_asks_nothing(bench):
    assert towns(bench).as_json()["model_calls"] == 3
    first = published(bench)
    assert bench.run().as_json()["model_calls"] == 0
    assert published(bench) == first


def test_blocked_data_is_never_published_however_the_run_is_started(bench):
    towns(bench)
    good = published(bench)
    bench.write("in/b.csv", "id,town,note\n1,Toledo,\n")
    for only in (None, dg.AssetSelection.assets("ai_fills", "judged_t").without_checks()):
        assert bench.attempt(only=only).errors
        assert published(bench) == good


def test_table_data_stays_in_the_warehouse(bench, monkeypatch):
    bench.in_dagster = True
    bench.write("fixes.csv", "id,town,reason\n")
    bench.pipeline(RULES, source="{table: big}")
    bench.target(**MODELS)
    bench.sql(
        """CREATE TABLE big AS SELECT i AS id, ['Madrd', NULL][1 + i % 2] AS town,
        'to Toledo' AS note FROM (SELECT UNNEST(RANGE(100000)) AS i)"""
    )
    fetched, run = [], DuckDB.run

    def counted(warehouse, statement):
        for batch in run(warehouse, statement):
            fetched.append(len(batch))
            yield batch

    monkeypatch.setattr(DuckDB, "run", counted)
    assert bench.run().facts["filled"] == 50_000
    assert 0 < sum(fetched) < 1_000


def test_sources_are_only_read(bench):
    bench.write("fixes.csv", "id,town,reason\n1,Toledo,moved\n")
    bench.pipeline(RULES, source="{table: theirs}")
    rows = [(1, "Madrd", ""), (2, "-", "to Toledo")]
    bench.create_table("theirs", {"id": "integer", "town": "text", "note": "text"}, rows)
    with faults.intercepting(bench) as statements:
        bench.run()
    assert bench.sql("SELECT * FROM theirs ORDER BY id") == rows
    targets = [text.split("SELECT")[0] for text in statements if not text.startswith("DESCRIBE")]
    assert [text for text in targets if '."theirs"' in text] == []


@pytest.mark.slow
def test_one_pipeline_file_gives_the_same_answers_on_every_engine(on_engine):
    answers = []
    for engine in ("duckdb", "snowflake", "bigquery"):
        bench = on_engine(engine)
        report = towns(bench)
        held = bench.sql("SELECT _line, _reasons FROM quarantine ORDER BY 1")
        verdicts = {one.check: one.description for one in report.checks}
        answers.append((report.as_json(), published(bench), held, verdicts))
    assert answers[1:] == answers[:1] * 2
