"""What a run does, and says, when its sources, its tables or the code have changed."""

import json
import os

import dagster as dg
import pytest

from dq_pipeline.state import changeset, entries, records, store
from dq_pipeline.warehouse import duckdb
from dq_pipeline_tests import faults, scripted_models  # noqa: F401
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow

FILLED = "key: id\ncolumns: {colour: {values: [red, blue], standardize: true, fill: {from: note}}}"
ROWS = "id,colour,note\n1,red,\n2,,a blue one\n3,bleu,\n4,,plain\n"
BUILT = ("t", "judged_t", "quarantine", "duplicates", "changes", "ai_fills", "review_queue")


def contents(bench):
    return {name: sorted(bench.sql(f"SELECT * FROM {name}"), key=repr) for name in BUILT}


def published(bench):
    return sorted(int(value) for (value,) in bench.sql("SELECT id FROM judged_t"))


@pytest.fixture
def built(bench):
    bench.target(filler={"type": "scripted"}, judge={"type": "scripted", "model": "judge"})
    bench.pipeline(FILLED, ROWS)
    bench.run()
    return bench


def test_the_summary_says_what_arrived_and_why_all_was_rebuilt(built):
    built.write("in/b.csv", "id,colour,note\n5,red,\n6,blue,\n")
    said = built.dq("run").stdout
    assert "new     2 rows in 1 file" in said
    assert "rebuilt" not in said
    built.write("in/c.csv", "id,colour,note,size\n7,red,,1\n")
    assert "rebuilt t, ai_fills, judged_t: the source's columns changed" in built.dq("run").stdout
    [summary] = json.loads(built.dq("run", "--full-refresh", "--json").stdout)
    assert [summary[key] for key in ("new_rows", "erased", "model_calls")] == [0, 0, 0]


def test_a_new_file_rewrites_no_earlier_row(built):
    def places():
        return {
            t: set(built.sql(f"SELECT rowid, * FROM {t}")) for t in ("t", "judged_t", "changes")
        }

    before = places()
    built.write("in/b.csv", "id,colour,note\n5,bleu,\n")
    with faults.intercepting(built) as statements:
        built.run()
    assert all(before[table] < rows for table, rows in places().items())
    rewrites = [one for one in statements if one.startswith(("DELETE", "ALTER"))]
    bookkeeping = "journal", "spelling_counts", "audited_texts"
    assert [one for one in rewrites if not any(table in one for table in bookkeeping)] == []


@pytest.mark.parametrize("table", [*BUILT, "dq_clean_changes", "dq_spellings"])
def test_a_dropped_table_is_rebuilt(built, table):
    before = contents(built)
    built.sql(f"DROP TABLE {table}")
    report = built.run()
    assert f"{table} was dropped" in report.rebuilds.values()
    assert (contents(built), report.as_json()["model_calls"]) == (before, 0)


@pytest.mark.parametrize("table", ["t", "judged_t"])
def test_an_edit_by_hand_is_undone(built, table):
    before = contents(built)
    built.sql(f"UPDATE {table} SET colour = 'blue' WHERE id = '1'")
    assert built.run().rebuilds[table] == f"{table} was changed outside dq"
    assert contents(built) == before


@pytest.mark.parametrize("table", ["t", "judged_t"])
def test_an_edit_of_a_large_table_is_undone_in_its_turn_despite_patches(built, table, monkeypatch):
    monkeypatch.setattr(store, "ROWS_VERIFIED", 2)

    def rebuilds(turns):
        for turn in turns:
            built.write("in/b.csv", f"id,colour,note\n5,red,\n6,blue,day {turn}\n")
            yield built.run().rebuilds.get(table)

    assert list(rebuilds(range(4))) == [None] * 4
    built.sql(f"UPDATE {table} SET colour = 'blue' WHERE id = '1'")
    assert list(filter(None, rebuilds(range(4, 7)))) == [f"{table} was changed outside dq"]
    assert built.sql(f"SELECT colour FROM {table} WHERE id = '1'") == [("red",)]


def test_an_edit_that_the_gate_found_in_a_large_table_is_not_forgotten(bench, monkeypatch):
    monkeypatch.setattr(store, "ROWS_VERIFIED", 2)
    bench.pipeline("key: id", "id,colour\n1,red\n2,red\n3,red\n4,red\n")
    bench.run()
    bench.run()
    bench.sql("UPDATE t SET colour = 'blue' WHERE id = '1'")
    bench.pipeline("key: id\nmax_quarantined: 5")
    assert "t was changed outside dq" in bench.attempt(only=["judged_t"]).errors[0]
    assert bench.run().rebuilds["t"] == "t was changed outside dq"
    assert bench.sql("SELECT DISTINCT colour FROM t") == [("red",)]


def test_an_update_on_postgresql_is_undone(on_engine):
    bench = on_engine("postgres")
    bench.pipeline("key: id", ROWS)
    bench.run()
    bench.write("in/a.csv", f"{ROWS}5,red,\n")
    assert not bench.run().rebuilds
    assert not bench.run().rebuilds
    bench.sql("UPDATE judged_t SET colour = 'blue' WHERE id = '1'")
    # The server counts the update when its session has ended.
    assert any(bench.run().rebuilds for _ in range(3))
    assert bench.sql("SELECT colour FROM judged_t WHERE id = '1'") == [("red",)]


def test_the_state_does_not_grow_with_the_number_of_runs(built, monkeypatch):
    monkeypatch.setattr(entries, "_MOST_ROWS", 10)
    sizes = []
    for turn in range(8):
        built.write(f"in/b{turn}.csv", f"id,colour,note\n{turn + 5},red,\n")
        assert not built.run().rebuilds
        sizes += built.sql("SELECT COUNT(*) - COUNT(DISTINCT name) FROM dq_state")[0]
    assert max(sizes) < 30
    assert published(built) == list(range(1, 13))


def test_an_edited_clean_table_is_not_published(built):
    built.write("in/b.csv", "id,colour,note\n5,red,\n")
    built.run(only=dg.AssetSelection.assets("raw_t", "t", "quality_results", "ai_fills"))
    built.sql("UPDATE t SET colour = 'blue' WHERE id = '5'")
    [error] = built.attempt(only=dg.AssetSelection.assets("judged_t")).errors
    assert "t was changed outside dq" in error


@pytest.mark.parametrize("own", ["SELECT 1 AS id", "SELECT * FROM t WHERE id = '1'"])
@pytest.mark.parametrize("full_refresh", [False, True])
def test_someone_elses_table_under_the_published_name_is_left_alone(built, own, full_refresh):
    built.sql("DROP TABLE judged_t")
    built.sql(f"CREATE TABLE judged_t AS {own}")
    built.write("in/b.csv", "id,colour,note\n5,red,\n")
    assert "dq did not create it" in built.attempt(full_refresh=full_refresh).errors[0]
    assert published(built) == [1]
    built.sql("DROP TABLE judged_t")
    assert built.run().facts["published"] == 5


def test_a_dropped_state_has_a_way_back(built):
    before = contents(built)
    built.sql("DROP TABLE dq_state")
    for _ in range(2):
        assert "run `dq run t --full-refresh`" in built.attempt().errors[0]
    assert built.run(full_refresh=True).as_json()["model_calls"] == 0
    assert contents(built) == before
    assert not built.run().rebuilds


def test_other_code_rebuilds_and_asks_no_model(built, monkeypatch):
    for module in (records, changeset):
        monkeypatch.setattr(module, "code_version", lambda: "later")
    report = built.run()
    assert report.rebuilds["t"] == "another version of dq built it"
    assert report.as_json()["model_calls"] == 0


def test_changes_go_through_the_gate_with_their_table(built):
    before = contents(built)["changes"]
    assert [row[2:5] for row in before if row[4] == "matched"] == [("bleu", "blue", "matched")]
    built.write("in/a.csv", "id,colour,note\n9,red,\n")
    assert finding(built.attempt(), "delivery_size")[0] == "fail"
    built.attempt(only=dg.AssetSelection.all().without_checks())
    assert built.sql("SELECT id FROM t") == [("9",)]
    assert contents(built)["changes"] == before
    [story] = json.loads(built.dq("explain", "t", "3", "--json").stdout)
    assert (story["outcome"], story["line"], story["raw"]["colour"]) == ("published", 4, "bleu")
    assert story["changes"][0]["source"] == "matched"


def test_a_table_source_publishes_the_rows_that_were_checked(bench):
    rule = "columns: {id: {type: integer, checks: [non_negative: {stage: raw, block: true}]}}"
    bench.pipeline(rule, source="{table: src}")
    bench.create_table("src", {"id": "integer"}, [(1,), (2,)])
    with faults.intercepting(bench) as statements:
        assert bench.run().facts["new_rows"] == 2
    bench.sql("INSERT INTO src VALUES (3)")

    def write_in_between(execute, warehouse):
        warehouse.execute("INSERT INTO src VALUES (-1)")
        return execute()

    def records_raw_checks(statement):
        return (
            statement.startswith('INSERT INTO "main"."quality')
            and "id_non_negative_raw" in statement
        )

    assert any(map(records_raw_checks, statements))
    with faults.intercepting(bench, records_raw_checks, write_in_between):
        assert bench.run().facts["new_rows"] == 1
    assert published(bench) == [1, 2, 3]
    assert finding(bench.attempt(), "id_non_negative_raw")[0] == "fail"
    assert published(bench) == [1, 2, 3]


@pytest.mark.parametrize(
    "rule",
    [
        "holds: {condition: id NOT IN (FROM banned)",
        "holds: {condition: id = '1', where: id IN (FROM banned)",
    ],
)
def test_a_rule_follows_the_table_that_it_reads(bench, rule):
    bench.create_table("banned", {"id": "text"}, [])
    bench.pipeline(f"checks: [{rule}, quarantine: true}}]", "id\n1\n2\n3\n")
    bench.run()
    bench.sql("INSERT INTO banned VALUES ('2')")
    assert not bench.run().rebuilds
    assert published(bench) == [1, 3]
    bench.sql("DELETE FROM banned")
    bench.run()
    assert published(bench) == [1, 2, 3]


def test_a_value_that_is_spelt_like_a_clock_is_none(bench):
    bench.pipeline("checks: [holds: {condition: id <> 'unknown', quarantine: true}]", "id\n1\n")
    bench.run()
    assert bench.shown().facts["rebuilt"] is False


def test_a_rule_at_stage_raw_holds_the_rows_that_it_counts(bench):
    rule = "holds: {condition: LENGTH(id) = 3, stage: raw, quarantine: true}"
    bench.pipeline(f"columns: {{id: {{type: integer}}}}\nchecks: [{rule}]", "id\n007\n12\n")
    assert "1 of 2 rows" in finding(bench.run(), "holds_raw")[1]
    assert published(bench) == [7]


def test_source_columns_may_have_the_names_of_provenance_and_aliases(built):
    rules = "columns: {id: {type: integer}, colour: {values: [red, blue], fill: {from: note}}}"
    header = "id,colour,note,note_source,_blank_0,_fault_0,_chosen,_breaks_0,_lifted_0"
    built.pipeline(
        f"{rules}\nchecks: [unique: {{columns: [id], quarantine: true}}]",
        f"{header}\n1,,blue,review,a,b,c,d,e\n2,red,,,,,,,\n",
    )
    built.run()
    row = built.sql("SELECT colour, _blank_0, _fault_0, _chosen FROM judged_t WHERE id = 1")
    assert row == [("blue", "a", "b", "c")]


def test_a_fill_needs_the_current_judges_verdict_for_its_own_group(built):
    built.write("towns.csv", "town,state\nAvon,N\nAvon,S\nBath,S\n")
    values = "{file: towns.csv, column: town, within: {state: state}}"
    rows = "id,state,town,note\n1,N,,to Avon\n2,S,,to Avon\n3,S,Bath,\n"
    built.pipeline(f"columns: {{town: {{values: {values}, fill: {{from: note}}}}}}", rows)
    assert built.run().facts["filled"] == 2
    one = "(SELECT MIN(cache_key) FROM dq_verdicts WHERE column_name = 'town')"
    built.sql(f"DELETE FROM dq_verdicts WHERE cache_key = {one}")
    assert built.checks()["no_unjudged_values"]["failing_rows"] == 1
    built.sql("UPDATE dq_verdicts SET judge = 'an earlier judge'")
    assert built.checks()["no_unjudged_values"]["failing_rows"] == 2


def test_a_thousand_typed_columns_are_published(bench):
    names = [f"c{at}" for at in range(1_000)]
    rows = [names, ["1"] * 1_000, ["x"] + ["2"] * 999]
    typed = json.dumps({name: {"type": "integer"} for name in names})
    bench.pipeline(f"columns: {typed}", "".join(",".join(row) + "\n" for row in rows))
    assert bench.run().facts["published"] == 1
    assert bench.sql("SELECT _reasons FROM quarantine") == [('["c0_type"]',)]


def test_checking_needs_no_right_to_write(built, monkeypatch):
    locks = built.folder / "test.duckdb.locks"
    for lock in locks.iterdir():
        lock.unlink()
    locks.rmdir()
    before = (built.folder / "test.duckdb").read_bytes()
    built.folder.chmod(0o555)
    if os.geteuid() == 0:  # A stand-in for the permission, which does not bind root.
        monkeypatch.setattr(duckdb.os, "access", lambda path, mode: mode != os.W_OK)
    try:
        assert built.checks()["row_balance"]["status"] == "pass"
    finally:
        built.folder.chmod(0o755)
    assert not locks.exists()
    assert (built.folder / "test.duckdb").read_bytes() == before


@pytest.mark.slow
def test_statements_grow_little_with_the_number_of_files(on_engine, monkeypatch):
    """BigQuery refuses one of 1 MB. Half of the deliveries are superseded, which lists the most."""
    monkeypatch.setattr("dq_pipeline.clean.spellings._MOST_LITERALS", 1)
    bench, longest = on_engine("duckdb"), []
    typed = {name: {"type": "decimal"} for name in "abcdef"}
    bench.pipeline(f"columns: {json.dumps(typed)}")
    for count in (10, 50):
        for value in (count, count + 1):
            for n in range(count):
                bench.write(f"in/{n}.csv", f"id,a,b,c,d,e,f\n{n}-{value},1,1,1,1,1,1.0\n")
            bench.run()
        bench.statements.clear()
        bench.run(full_refresh=True)
        longest.append(max(map(len, bench.statements)))
    assert (longest[1] - longest[0]) / 40 < 1_000_000 / 20_000, longest
