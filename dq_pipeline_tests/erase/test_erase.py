"""`dq erase` and `keep_superseded`."""

import json
from datetime import date
from typing import NamedTuple

import pytest

from dq_pipeline.review.service import Cell, open_reviews
from dq_pipeline.run.session import writing
from dq_pipeline.sources.files import FileSource
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline_tests import scripted_models  # noqa: F401
from dq_pipeline_tests.leaks import files_with, tables_with

pytestmark = pytest.mark.slow

HEADER = "id,name,born,city,note\n"
NOTE = "Ring twice at Zebedäus Quillfeather's, and leave it with the neighbours behind the old mill"
THEIRS = ("Quillfeather", "Ring twice", "31/31/1931", "Lissabonne", "Zebed")
OTHERS = "".join(
    f"{n},Person {n},1990-01-{n:02},{city},Send it to {city}\n"
    for n, city in enumerate(["Lisbon", "Porto"] * 8, start=10)
)
CUSTOMERS = """
    key: id
    scan: true
    corrections: fixes.csv
    columns:
      id: {type: integer}
      name: {checks: [pattern: {regex: "Person.*", warn: 0}, drift: {per: delivery}]}
      born: {type: date}
      city: {values: [Lisbon, Porto], standardize: true, fill: {from: [note]}}
    checks:
      - row_count: {by: name}
"""


def run(bench):
    done = bench.dq("run", "--json")
    assert done.exit_code == 0, done.output
    [counts] = json.loads(done.stdout)
    parts = ("published", "quarantined", "duplicates", "superseded", "erased")
    assert counts["loaded"] == sum(counts[part] for part in parts)
    return counts


def erase(bench, *key):
    done = bench.dq("erase", "t", *key, "--yes")
    assert done.exit_code == 0, done.output
    return done.output


def test_nothing_of_an_erased_key_is_left_in_a_table_or_a_file(bench):
    bench.target(trulens={"database": "sqlite:///trulens.sqlite"})
    bench.write("fixes.csv", "id,name,reason\n7,Zebedäus Quillfeather-Ox,married\n")
    first = f'7,Zebedäus Quillfeather,1980-02-03,Porto,"{NOTE}"\n'
    bench.pipeline(CUSTOMERS, HEADER + first + OTHERS + "8,Person 8,,,Ring me up in Porto\n")
    run(bench)
    later = (
        f'007,Zebedäus Quillfeather,31/31/1931,,"{NOTE} in Lisbon"\n'
        "7,Zebedäus Quillfeather,1980-02-03,Lissabonne,\n"
        "7,Zebedäus Quillfeather,1980-02-03,,Ring twice or thrice\n"
        "7,Zebedäus Quillfeather,a,stray,comma,here\n"
        "9,Person 9,,,No idea where\n"
    )
    bench.write("in/a.csv", HEADER + later + OTHERS + "8,Person 8,,,Ring me up in Porto\n")
    run(bench)
    with open_reviews(bench.project, write=True) as reviews:
        items = {one.input_text: one for one in reviews.items("queue")}
        reviews.decide(items["Lissabonne"].item_id, "correct", "Lisbon", "steward")
        reviews.decide(items["No idea where"].item_id, "correct", "Porto", "steward")
        [held] = (one for one in reviews.items("quarantine") if one.rows)
        cell = Cell(held.rows[0].name, "born", "Quillfeather told us")
        reviews.decide(held.item_id, "correct", "1931-01-31", "steward", cell)
    before = run(bench)
    with open_reviews(bench.project, write=True) as reviews:  # It waits for the next run.
        reviews.decide(items["Ring twice or thrice"].item_id, "correct", "Porto", "steward")
    assert {"raw_t", "dq_answers", "decisions", "dq_state"} <= tables_with(bench, *THEIRS)
    assert {"trulens.sqlite", ".dq/history/runs/index.db"} <= files_with(bench.folder, *THEIRS)

    said = erase(bench, "7")

    assert "Erased 5 rows" in said and "in/a.csv" in said and "fixes.csv" in said
    assert ".dq" not in said
    assert tables_with(bench, *THEIRS) == set()
    assert files_with(bench.folder, *THEIRS) == set()
    assert bench.checks()["row_balance"]["status"] == "pass"
    assert json.loads(bench.dq("status", "--json").stdout)[0]["pipeline"] == "t"
    bench.write("in/b.csv", HEADER + first.replace("7", " 0007", 1) + "99,Person 99,,Porto,\n")
    after = run(bench)
    assert (after["erased"], after["published"]) == (6, before["published"] - 3 + 1)
    assert bench.sql("SELECT city, city_source FROM judged_t WHERE id = 9") == [("Porto", "review")]
    assert tables_with(bench, *THEIRS) == set()
    assert files_with(bench.folder, *THEIRS) == set()
    assert run(bench) == after | {"new_rows": 0, "model_calls": 0, "added": 0}


def test_cells_that_span_lines_and_values_extracted_from_them_are_erased(bench):
    settings = """
        key: id
        columns:
          name: {checks: [pattern: {regex: "Person.*", warn: 0}]}
          due: {type: date, fill: {from: [note, floor], extract: true}}
    """
    theirs = f'山田太郎,"Ring twice\nat the old mill by 6 May 2031",3,,91817,{"x" * 400},7\n'
    bench.pipeline(settings, f"name,note,floor,due,zip,more,id\n{theirs}Person 8,,3,,,,8\n")
    run(bench)
    texts = "山田", "old mill", "2031-05-06", "91817"
    assert ".dq/review-test.sqlite" in files_with(bench.folder, "2031-05-06")
    erase(bench, "7")
    assert tables_with(bench, *texts) | files_with(bench.folder, *texts) == set()


def test_a_decision_on_another_rows_note_that_names_the_person_stays(bench):
    settings = "key: id\ncolumns: {city: {values: [Lisbon, Porto], fill: {from: note}}}"
    bench.pipeline(settings, "id,name,city,note\n1,Quillfeather,,\n2,Bo,,neighbour: Quillfeather\n")
    bench.run()
    with open_reviews(bench.project, write=True) as reviews:
        [item] = reviews.items("queue")
        reviews.decide(item.item_id, "correct", "Porto", "steward")
    erase(bench, "1")
    bench.run()
    assert bench.published("id, city") == [("2", "Porto")]


def test_without_yes_it_lists_the_rows_and_changes_nothing(bench):
    bench.pipeline("key: id", "id,name\n1,Ann\n2,Bob\n1,Ann again\n")
    bench.run()
    [listed] = json.loads(bench.dq("erase", "t", "1", "--json").stdout)
    assert listed["rows"] == [{"file": "in/a.csv", "line": 2}, {"file": "in/a.csv", "line": 4}]
    assert not listed["erased"] and "the source files in/a.csv" in listed["not_reached"]
    assert bench.run().as_json()["published"] == 3


@pytest.mark.parametrize(
    ("settings", "source", "key", "problem"),
    [
        ("", '{files: "in/*"}', ["1"], "has no `key`"),
        ("key: id", "{table: people}", ["1"], "only monitors"),
        ("key: [id, day]", '{files: "in/*"}', ["1"], "one value for each of: id, day"),
        ("key: id", '{files: "in/*"}', [" "], "one value for each of: id"),
        ("key: id", '{files: "in/*"}', ["Jos\udce9"], "not valid UTF-8"),
    ],
)
def test_it_is_refused_where_it_could_not_tell_the_rows(bench, settings, source, key, problem):
    bench.pipeline(settings, source=source)
    done = bench.dq("erase", "t", *key, "--yes")
    assert (done.exit_code, problem in done.output) == (2, True)


def test_a_key_is_known_again_under_another_header_spelling_or_later_key(bench):
    columns = "columns: {id: {also_named: number}, day: {type: date}}"
    bench.pipeline(f"key: [id, day]\n{columns}", "id,day,x\na,2026-03-13,1\na,2026-03-14,2\n")
    bench.run()
    erase(bench, "a", "2026-03-13")
    bench.pipeline(f"key: x\n{columns}")
    bench.write("in/b.csv", "x,day,number\n3,13/03/2026, a\n4,13/03/2026,A\n")
    bench.write("in/c.jsonl", '{"id": "a", "day": "2026-03-13", "x": 5\n{"id": "b", "x": 6}\n')
    assert bench.run().as_json()["erased"] == 3
    assert bench.sql("SELECT x FROM raw_t ORDER BY x") == [("2",), ("4",), ("6",)]


def test_a_computed_key_is_erased_as_the_source_spells_it(bench):
    settings = """
        key: id
        columns: {id: {compute: "LPAD(id, 3, '0')"}}
    """
    bench.pipeline(settings, "id,name\n7,Quillfeather\n8,Bob\n")
    bench.run()
    bench.write("in/a.csv", "id,name\n7,Quillfeather too\n8,Bob\n")
    bench.run()
    assert "other rows with the key 007, which a repair gave" in bench.dq("erase", "t", "7").output
    said = erase(bench, "007")
    assert "Erased 2 rows" in said and "other rows" not in said and "`compute`" not in said
    bench.write("in/b.csv", "id,name\n7,Quillfeather again\n")
    assert bench.run().as_json()["erased"] == 3
    assert tables_with(bench, "Quillfeather") == set()


def test_erasing_what_held_a_delivery_releases_it(bench):
    held = "key: id\ncolumns: {name: {checks: [not_null: {per: delivery, block: true}]}}"
    bench.pipeline(held, "id,name\n1,Ann\n")
    bench.run()
    bench.write("in/b.csv", "id,name\n2,\n3,Cy\n")
    assert bench.run().as_json()["quarantined"] == 2
    erase(bench, "2")
    bench.run()
    assert bench.published("name") == [("Ann",), ("Cy",)]


def test_raw_rows_that_are_read_again_do_not_bring_an_erased_key_back(bench):
    bench.pipeline("key: id", "id,name\n1,Ann\n2,Bob\n3,Cy\n")
    bench.run()
    erase(bench, "2")
    bench.sql("DELETE FROM raw_t WHERE id = '3'")
    assert bench.run().as_json()["erased"] == 1
    assert bench.published("name") == [("Ann",), ("Cy",)]


def test_an_audit_keeps_its_labels_without_their_texts(bench):
    models = {"filler": {"type": "scripted"}, "judge": {"type": "scripted", "model": "judge"}}
    bench.target(**models)
    rows = "".join(f"{n},,Parcel {n} to Porto\n" for n in range(1, 9))
    settings = "key: id\ncolumns: {city: {values: [Lisbon, Porto], fill: {from: note}}}"
    bench.pipeline(settings, "id,city,note\n" + rows)
    bench.run()
    with open_reviews(bench.project, write=True) as reviews:
        for item in reviews.items("audit"):
            is_wrong = item.input_text.startswith("Parcel 3")
            reviews.decide(item.item_id, "correct", "Lisbon" if is_wrong else "Porto", "steward")
    bench.run()
    graded = bench.dq("grade", "t", "--json").stdout
    erase(bench, "3")
    assert bench.run().as_json()["model_calls"] == 0
    [before], [after] = json.loads(graded), json.loads(bench.dq("grade", "t", "--json").stdout)
    assert before["precision"] == after["precision"] < 1
    assert tables_with(bench, "Parcel 3") | files_with(bench.folder, "Parcel 3") == set()


@pytest.mark.parametrize(
    ("engine", "kind"),
    [
        *(("duckdb", kind) for kind in ("files", "table", "partitions")),
        ("postgres", "partitions"),
        ("snowflake", "files"),
        ("bigquery", "table"),
    ],
)
def test_erasing_on_each_engine_and_kind_of_source(on_engine, engine, kind):
    bench, settings = on_engine(engine), "key: id\ncolumns: {name: {trim: true}}\n"
    rows = [(1, "Ann", "2026-01-05"), (2, "Quillfeather", "2026-01-05")]
    rows.append((2, "Quillfeather", "2026-02-05"))
    if kind == "files":
        bench.pipeline(settings, "id,name,day\n" + "".join("{},{},{}\n".format(*r) for r in rows))
    else:
        dated = [(*row[:2], date.fromisoformat(row[2])) for row in rows]
        bench.create_table("people", {"id": "integer", "name": "text", "day": "date"}, dated)
        settings += "partitions: {every: month, start: 2026-01-01, time: day}" * (kind != "table")
        bench.pipeline(settings, source="{table: people}")
    bench.run()
    bench.statements.clear()
    erase(bench, "2")
    assert not any("Quillfeather" in statement for statement in bench.statements)
    assert tables_with(bench, "Quillfeather") <= {"people"}
    counts = bench.run(full_refresh=kind == "partitions").as_json()
    assert (counts["loaded"], counts["published"], counts["erased"]) == (3, 1, 2)
    assert tables_with(bench, "Quillfeather") <= {"people"}


def test_answers_about_a_row_that_has_left_a_source_table_are_erased_too(bench):
    columns = {"id": "integer", "city": "text", "note": "text"}
    rows = [(1, None, "To Porto"), (2, None, "Quillfeather, Lisbon")]
    bench.create_table("people", columns, rows)
    settings = "key: id\ncolumns: {city: {values: [Lisbon, Porto], fill: {from: note}}}"
    bench.pipeline(settings, source="{table: people}")
    run(bench)
    bench.create_table("people", columns, rows[:1])
    run(bench)
    erase(bench, "2")
    assert tables_with(bench, "Quillfeather") | files_with(bench.folder, "Quillfeather") == set()
    assert run(bench)["model_calls"] == 0


@pytest.mark.parametrize("fails_at", ["update", "delete", "raw"])
def test_an_erasure_that_was_cut_off_is_finished_by_repeating_it(bench, monkeypatch, fails_at):
    csv = "id,born\n1,2001-01-01\n2,Quillfeather\n"
    bench.pipeline("key: id\ncolumns: {born: {type: date}}", csv)
    bench.run()

    def fault(*_):
        raise WarehouseUnavailable("connection lost")

    with monkeypatch.context() as faulty:
        faulty.setattr(*(FileSource, "erase") if fails_at == "raw" else (Store, fails_at), fault)
        assert bench.dq("erase", "t", "2", "--yes").exit_code == 1
    erase(bench, "2")
    assert tables_with(bench, "Quillfeather") == set()
    counts = bench.run().as_json()
    assert (counts["loaded"], counts["published"], counts["erased"]) == (2, 1, 1)


def versions_in_raw(bench):
    return [version for (version,) in bench.sql("SELECT DISTINCT v FROM raw_t ORDER BY v")]


def test_superseded_rows_expire_but_for_the_version_that_unload_restores(bench):
    bench.pipeline("keep_superseded: 1h")
    for version in "123":
        bench.write("in/a.csv", f"id,v\n1,{version}\n2,{version}\n")
        bench.run()
    assert versions_in_raw(bench) == ["1", "2", "3"]
    bench.pipeline("keep_superseded: 0s")
    counts = bench.run().as_json()
    assert versions_in_raw(bench) == ["2", "3"]
    assert (counts["loaded"], counts["superseded"], counts["erased"]) == (6, 2, 2)
    assert bench.dq("unload", "t", "a.csv").exit_code == 0
    bench.run()
    assert bench.published("v") == [("2",), ("2",)]
    bench.run()
    assert versions_in_raw(bench) == ["2"]
    assert bench.dq("unload", "t", "a.csv", "--undo").exit_code == 0
    bench.run()
    assert bench.published("v") == [("3",), ("3",)]
    bench.write("in/a.csv", "id,v\n1,1\n2,1\n")
    bench.run()
    assert bench.published("v") == [("1",), ("1",)]


def test_old_snapshots_expire_once_and_cannot_be_brought_back_by_unloading(bench):
    bench.pipeline("keep_superseded: 0s", source='{files: "in/*", mode: snapshot}')
    for version in "123":
        bench.write(f"in/{version}.csv", f"id,v\n1,{version}\n")
        bench.run()
    bench.write("in/1.csv", "id,v\n1,1\n")
    assert (bench.run().rebuilds, versions_in_raw(bench)) == ({}, ["2", "3"])
    assert bench.dq("unload", "t", "3.csv").exit_code == 0
    refused = bench.dq("unload", "t", "2.csv")
    assert (refused.exit_code, "`keep_superseded` has deleted" in refused.output) == (2, True)


class Gossip(NamedTuple):
    about: str
    remark: str


def test_a_new_stored_table_is_erased_by_what_it_declares(bench):
    declared = Ledger("dq_gossip", Gossip, UserText(cells=["about"], messages=["remark"]))
    silent = Ledger("dq_rumours", Gossip)
    bench.pipeline("key: id", "id,name\n7,Quillfeather\n8,Oxley\n")
    bench.run()
    records = [Gossip("Quillfeather", "is tall"), Gossip("Oxley", "knows Quillfeather well")]
    with writing(bench.project, bench.project.pipelines["t"]) as session:
        session.store.append(declared, records)
        session.store.append(silent, records)
    erase(bench, "7")
    for table in ("dq_gossip", "dq_rumours"):
        assert bench.sql(f"SELECT * FROM {table}") == [("Oxley", "knows [erased] well")]
