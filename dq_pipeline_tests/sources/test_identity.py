"""What was published stays right when options, names, types or partitions change."""

from datetime import timedelta
from decimal import Decimal

import pytest

from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests.review.test_review_decisions import mend

pytestmark = pytest.mark.slow
LATEST = "key: id\ndedupe: {latest: _loaded_at}"


def day(n):
    return utc_now().date() - timedelta(days=10 - n)


BY_DAY = f"partitions: {{every: day, start: {day(0)}, time: day}}\n"


@pytest.fixture(params=["duckdb", "postgres"])
def on_both(request, on_engine):
    return on_engine(request.param)


def events(bench, columns, *rows):
    bench.create_table("events", {"id": "integer"}, [])
    bench.sql("DROP TABLE events")
    bench.sql(f"CREATE TABLE events ({columns})")
    bench.sql(f"INSERT INTO events VALUES {', '.join(rows)}")


def test_a_read_option_that_changes_no_cell_loads_nothing(bench):
    bench.pipeline(LATEST, "id,state\n1,open\n")
    gone = bench.write("in/old.csv", "id,state\n2,open\n")
    bench.write("in/wrong.csv", "id,state\n3,test\n")
    bench.run()
    bench.dq("unload", "t", "wrong.csv")
    gone.unlink()
    bench.write("in/0_fix.csv", "id,state\n1,paid\n")
    bench.run()
    bench.pipeline(LATEST, source="{files: 'in/*', delimiter: ','}")
    assert bench.run().facts["new_rows"] == 0
    assert bench.sql("SELECT id, state FROM judged_t ORDER BY 1") == [("1", "paid"), ("2", "open")]


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_a_file_that_now_reads_otherwise_keeps_its_place_and_what_people_said(bench, mode):
    rules = LATEST + "\ncolumns: {city: {checks: [not_null: {per: delivery, block: true}]}}"

    def read_as(encoding):
        bench.pipeline(rules, source=f"{{files: 'in/*', mode: {mode}, encoding: {encoding}}}")
        bench.run()
        return bench.sql("SELECT id, city FROM judged_t ORDER BY 1")

    for name, rows in [("z", "1,æ\n2,æ"), ("a", "1,Oslo"), ("held", "3,\n4,æ"), ("wrong", "5,æ")]:
        bench.write(f"in/{name}.csv", f"id,city\n{rows}\n".encode("cp1252"))
        read_as("cp1252")
    bench.dq("accept", "t", "held.csv")
    bench.dq("unload", "t", "wrong.csv")
    for encoding, letter in [("cp1252", "æ"), ("cp1251", "ж"), ("cp1252", "æ")]:
        assert read_as(encoding) == [("1", "Oslo"), ("2", letter), ("3", None), ("4", letter)]
    bench.dq("unload", "t", "wrong.csv", "--undo")
    assert read_as("cp1251")[-1] == ("5", "ж")


def test_a_past_day_that_is_sent_again_does_not_win(bench):
    partitions = f"partitions: {{every: day, start: {day(8)}, file_name: '%Y-%m-%d.csv'}}"
    bench.pipeline(f"{partitions}\n{LATEST}")
    for n, state in [(8, "open"), (9, "paid"), (8, "opened")]:
        bench.write(f"in/{day(n)}.csv", f"id,state\n1,{state}\n")
        bench.run()
    assert bench.sql("SELECT state FROM judged_t") == [("paid",)]


def test_a_mend_outlasts_a_respelt_column(bench):
    rules = "columns: {amount: {type: integer}, %s: {type: text}}"
    bench.pipeline(rules % "city", "city,amount\nOslo,5\nBergen,ten\n")
    bench.run()
    mend(bench, "Bergen", "amount", "10")
    for name in ("city", "City", "CITY"):
        bench.pipeline(rules % name)
        bench.run()
        assert bench.published("amount") == [(5,), (10,)]


def test_an_empty_snapshot_is_published_once_it_is_accepted(bench):
    bench.pipeline("", "id\n1\n2\n", "{files: 'in/*', mode: snapshot}")
    bench.run()
    bench.write("in/b.csv", "id\n")
    assert bench.attempt().errors and len(bench.sql("SELECT id FROM judged_t")) == 2
    assert "2 published ones will be withdrawn" in bench.dq("accept", "t").stdout
    assert bench.run().as_json()["published"] == 0
    bench.write("in/c.csv", "id\n3\n")
    bench.run()
    (bench.folder / "pipelines/in/c.csv").unlink()
    bench.dq("unload", "t", "c.csv")
    assert bench.attempt().errors, "It was accepted once, not for ever."


@pytest.mark.parametrize("engine", ["duckdb", "postgres", "snowflake", "bigquery"])
def test_a_renamed_column_keeps_its_cells_in_old_partitions(on_engine, engine):
    bench = on_engine(engine)
    rules = "columns: {city: {also_named: [town], trim: true}}"
    bench.pipeline(BY_DAY.replace(str(day(0)), str(day(7))) + rules, source="{table: events}")
    for name in ("town", "city"):
        bench.create_table("events", {"day": "date", name: "text"}, [(day(7), "Oslo")])
        bench.run()
        assert bench.sql("SELECT city FROM judged_t") == [("Oslo",)]


def test_a_widened_column_keeps_its_new_digits(on_both):
    on_both.pipeline(BY_DAY + "columns: {id: {type: integer}}", source="{table: events}")
    rows = f"(1, '{day(1)}', 1.25)", f"(2, '{day(9)}', 0.0049)"
    events(on_both, "id INT, day DATE, fee DECIMAL(10, 2)", rows[0])
    on_both.run()
    events(on_both, "id INT, day DATE, fee DECIMAL(12, 4)", *rows)
    on_both.run()
    fees = on_both.sql("SELECT fee FROM judged_t ORDER BY id")
    assert fees == [(Decimal("1.25"),), (Decimal("0.0049"),)]


def test_a_table_has_one_decimal_mark_in_all_its_partitions(bench):
    bench.pipeline(BY_DAY + "columns: {amount: {type: decimal}}", source="{table: events}")
    rows = f"(1, '{day(1)}', '1.234')", f"(2, '{day(9)}', '12,50')"
    for present, first in [(rows[:1], "1.234"), (rows, "1234"), (rows[:1], "1.234")]:
        events(bench, "id INT, day DATE, amount TEXT", *present)
        bench.run()
        assert bench.sql("SELECT amount FROM judged_t WHERE id = 1") == [(Decimal(first),)]


def test_an_update_before_the_lookback_is_found_in_turn(bench):
    bench.pipeline(BY_DAY + "columns: {state: {trim: true}}", source="{table: events}")
    events(bench, "day DATE, state TEXT", *(f"('{day(n)}', 'open')" for n in (1, 2, 3)))
    bench.run()
    bench.sql("UPDATE events SET state = 'paid'")
    for paid in (1, 2, 3):
        bench.run()
        assert bench.sql("SELECT COUNT(*) FROM judged_t WHERE state = 'paid'") == [(paid,)]


def test_a_tie_is_broken_alike_on_both_engines_and_with_partitions(on_engine):
    def kept(engine, partitions):
        bench = on_engine(engine)
        bench.pipeline(partitions + "key: id\ndedupe: {latest: day}", source="{table: events}")
        rows = (f"({id}, '{day(0)}', '{side}', 5)" for id in range(20) for side in "ab")
        events(bench, "id INT, day DATE, side TEXT, weight DOUBLE", *rows)
        bench.run()
        return bench.sql("SELECT id, side FROM judged_t ORDER BY id")

    assert len(plain := kept("duckdb", "")) == 20
    assert plain == kept("postgres", "") == kept("postgres", BY_DAY)


def test_a_wide_file_is_deduped(on_both):
    lines = (",".join(f"{start}{at}" for at in range(120)) for start in "cxxy")
    on_both.pipeline("dedupe: true", "\n".join(lines))
    on_both.run()
    assert on_both.published("c0") == [("x0",), ("y0",)]


def test_times_that_only_nanoseconds_tell_apart_are_not_deduped(bench):
    events(
        bench, "seen TIMESTAMP_NS", "('2025-01-01 10:00:00')", "('2025-01-01 10:00:00.000000001')"
    )
    for source in ("{table: events}", "{query: SELECT seen FROM events}"):
        bench.pipeline("dedupe: true", source=source)
        assert "'seen' has times that differ by less than a" in bench.attempt().errors[0]
    bench.sql("CREATE VIEW as_text AS SELECT CAST(seen AS TEXT) AS seen FROM events")
    bench.pipeline("dedupe: true", source="{table: as_text}")
    assert bench.run().as_json()["published"] == 2


def test_a_copy_that_takes_over_is_read_with_the_present_options(bench):
    for name in "ab":
        bench.write(f"in/{name}.csv", "city\næ\n".encode("cp1252"))
    bench.pipeline(source="{files: 'in/*', encoding: cp1252}")
    bench.run()
    bench.write("in/a.csv", "city\nOslo\n")
    bench.pipeline(source="{files: 'in/*', encoding: cp1251}")
    bench.run()
    assert bench.sql("SELECT city FROM judged_t ORDER BY 1") == [("Oslo",), ("ж",)]


def test_columns_that_swap_names_keep_an_accepted_partition(bench):
    rules = "columns: {note: {trim: true, checks: [not_null: {block: true}]}}"
    bench.pipeline(BY_DAY + rules, source="{table: events}")
    rows = f"('{day(1)}', NULL, 'x', 'y')", f"('{day(2)}', 'n', 'x', 'y')"
    events(bench, "day DATE, note TEXT, a TEXT, b TEXT", *rows)
    assert bench.attempt().errors
    bench.dq("accept", "t", day(1))
    bench.attempt()
    events(bench, "day DATE, note TEXT, b TEXT, a TEXT", *rows)
    bench.attempt()
    assert bench.sql("SELECT a, b FROM judged_t") == [("y", "x")] * 2


@pytest.mark.parametrize("key", ["", "key: id\n"])
def test_a_row_whose_time_moves_is_published_once(on_both, key):
    on_both.pipeline(BY_DAY + key + "columns: {id: {type: integer}}", source="{table: events}")
    events(on_both, "id INT, day DATE", *(f"({n}, '{day(n)}')" for n in (1, 2, 3, 4)))
    on_both.run()
    on_both.sql(f"UPDATE events SET day = '{day(4)}' WHERE id = 2")
    if key:  # Another row takes its place, so the old partition's count stays.
        on_both.sql(f"INSERT INTO events VALUES (5, '{day(2)}')")
    on_both.run(partition=str(day(4)))
    assert on_both.sql("SELECT CAST(day AS TEXT) FROM judged_t WHERE id = 2") == [(str(day(4)),)]


BY_NAME = f"partitions: {{every: day, start: {day(2)}, file_name: '%Y-%m-%d*.csv'}}\n"
STOCK = "item,units\nbolt,5\n"


def days_with_stock(bench):
    return [key for (key,) in bench.sql("SELECT day FROM judged_t ORDER BY 1")]


def test_equal_files_count_once_in_each_partition(bench):
    bench.pipeline(BY_NAME + "columns: {day: {type: date, compute: _partition}}")
    for name in (day(0), day(1), day(2), f"{day(2)} again", day(3)):
        bench.write(f"in/{name}.csv", STOCK)
    [skipped] = bench.run().notes["skipped_files"]
    assert skipped == f"in/{day(2)} again.csv: same content as in/{day(2)}.csv"
    assert days_with_stock(bench) == [day(0), day(1), day(2), day(3)]
    folder = bench.folder / "pipelines/in"
    (folder / f"{day(3)}.csv").rename(folder / f"{day(4)}.csv")
    (folder / f"{day(0)}.csv").unlink()
    bench.write(f"in/{day(5)}.csv", STOCK)
    bench.run()
    assert days_with_stock(bench) == [day(0), day(1), day(2), day(4), day(5)]


def test_a_skipped_copy_is_loaded_once_partitions_tell_it_apart_and_then_stays(bench):
    for n in (2, 3):
        bench.write(f"in/{day(n)}.csv", STOCK)
    for partitions, rows in (("", 1), (BY_NAME, 2), ("", 2)):
        bench.pipeline(partitions)
        assert bench.run().facts["published"] == rows
        bench.write(f"in/{day(2)}.csv", STOCK)
