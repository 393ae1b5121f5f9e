"""PostgreSQL's own ways, on a real server."""

import json
import re
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from dq_pipeline.run.session import source_version
from dq_pipeline.warehouse import postgres
from dq_pipeline.warehouse.sql import sql
from dq_pipeline_tests.stand_ins.postgres import PASSWORD
from dq_pipeline_tests.workbench import Workbench

pytestmark = pytest.mark.slow


@pytest.fixture
def bench(on_engine):
    bench = on_engine("postgres")
    bench.pipeline("", "id,old\n1,a\n")
    return bench


def native(bench, *statements):
    with bench.project.target.warehouse.open({}) as warehouse:
        warehouse.create_schema(bench.schema)
        texts = [statement.replace("here.", f"{bench.schema}.") for statement in statements]
        return [[row for batch in warehouse.run(one) for row in batch] for one in texts][-1]


def test_publishing_keeps_grants_and_other_peoples_views(bench):
    bench.run()
    native(
        bench,
        "GRANT SELECT ON here.judged_t TO PUBLIC",
        "CREATE VIEW here.theirs AS SELECT id FROM here.judged_t",
    )
    bench.write("in/a.csv", "id,new\n2,b\n")
    bench.run(full_refresh=True)
    assert bench.sql("SELECT * FROM theirs") == [("2",)]
    granted = "SELECT HAS_TABLE_PRIVILEGE('public', 'here.judged_t', 'SELECT')"
    assert native(bench, granted) == [(True,)]
    bench.pipeline("columns: {id: {type: integer}}")
    assert "theirs" in bench.attempt().errors[0]
    assert bench.sql("SELECT id FROM judged_t") == [("2",)]


def test_the_pipelines_own_views_follow_its_columns(bench):
    bench.pipeline("views: {everything: {query: SELECT * FROM this}}")
    bench.run()
    bench.write("in/a.csv", "new,id\nb,2\n")
    bench.run()
    assert bench.sql('SELECT id, "new" FROM everything') == [("2", "b")]


@pytest.mark.parametrize(
    ("query", "columns"),
    [("SELECT old FROM this", "{}"), ("SELECT * FROM this", "{id: {type: integer}}")],
)
def test_a_view_that_is_made_again_keeps_its_grants(bench, query, columns):
    bench.pipeline("views: {Shown: SELECT * FROM this}")
    bench.run()
    native(bench, "GRANT SELECT ON here.shown TO PUBLIC")
    bench.pipeline(f"views: {{Shown: {query}}}\ncolumns: {columns}")
    bench.run()
    granted = "SELECT HAS_TABLE_PRIVILEGE('public', 'here.shown', 'SELECT')"
    assert native(bench, granted) == [(True,)]
    views = f"SELECT viewname FROM pg_views WHERE schemaname = '{bench.schema}'"
    assert native(bench, views) == [("shown",)]


def test_names_that_postgresql_would_cut_short_or_refuse_are_kept_apart(bench):
    long = "é" * 40
    names = [f"{long} one", f"{long} two", "xmin", "Order ID", "x" * 70]
    bench.pipeline("columns: {xmin: {type: integer}}", ",".join(names) + "\n1,2,3,4,5\n")
    bench.run()
    bench.write("in/b.csv", ",".join(names) + '\n6,7,8,"",\\.\n')
    assert not bench.run().rebuilds
    listed = ", ".join(f'"{name}"' for name in names)
    found = bench.sql(f"SELECT {listed} FROM judged_t ORDER BY 1")
    assert found == [("1", "2", 3, "4", "5"), ("6", "7", 8, None, "\\.")]


def test_a_nul_is_refused_by_name(bench):
    bench.write("in/a.csv", b"id,old\n1,a\n" + b"2,b\n" * 5000 + b"3,c\x00d\n")
    report = bench.attempt()
    assert "NUL" in " ".join([*report.errors, *(one.description for one in report.checks)])


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("BIGINT", ["12", " 7 ", "1.5", "x", "", "9223372036854775807", "9223372036854775808"]),
        ("DECIMAL(4, 2)", ["1.005", "99.994", "99.995", "-", "1e1"]),
        ("DOUBLE", ["0.1", "-1e5", "inf", "1e-400", ".5", "1,5"]),
        ("DATE", ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2024-04-31", "x"]),
        ("TIMESTAMP", ["2024-01-02T03:04:05.5", "2024-01-02 25:00:00", "2024-01-02"]),
        ("BOOLEAN", ["TRUE", "0", "maybe"]),
    ],
)
def test_try_cast_gives_what_it_gives_on_duckdb(bench, kind, texts):
    queries = [sql(f"SELECT TRY_CAST($text AS {kind}) AS x", text=text) for text in texts]
    with bench.project.target.warehouse.open({}) as warehouse:
        found = list(map(warehouse.value, queries))
    with duckdb.connect() as peer:
        assert found == [peer.sql(query.sql("duckdb")).fetchall()[0][0] for query in queries]


def test_json_is_told_from_what_looks_like_it(bench):
    valid = ['{"a": [1, -2.5e3, {"b": null}], "c\\"]": ""}', '"x"', "[]", " true "]
    invalid = ["{", "[1,]", "{1: 2}", "01", "1 2", "nul", "", '"a', "{'a': 1}", "[1}"]
    with bench.project.target.warehouse.open({}) as warehouse:
        found = [t for t in valid + invalid if warehouse.value(sql("SELECT dq_is_json($t)", t=t))]
    assert found == valid


def test_a_monitor_reads_every_type_that_a_table_may_have(bench):
    native(
        bench,
        """CREATE TABLE here."Src" ("Id" UUID, j JSON, r REAL, n NUMERIC, tags TEXT[],
        code CHAR(3), at TIMESTAMPTZ, ok BOOLEAN)""",
        """INSERT INTO here."Src" VALUES
        (GEN_RANDOM_UUID(), '{}', 0.1, 1.50, '{a}', 'a', '2026-01-01 09:00+02', TRUE)""",
    )
    rules = """
        columns:
          id: {checks: [unique, not_null]}
          j: {checks: [unique, valid_json]}
          r: {checks: [range: {max: 0.1}]}
          n: {checks: [accepted_values: {values: [1.5]}]}
          tags: {checks: [distinct_count]}
          code: {checks: [trimmed]}
          ok: {checks: [accepted_values: {values: [true]}]}
        checks: [table_size, holds: {condition: "at = '2026-01-01 07:00:00'"}]
    """
    bench.pipeline(rules, source="{table: src}")
    fine = "pass", "measured"
    assert [one for one in bench.checks().values() if one["status"] not in fine] == []


def test_a_windowed_check_reads_only_its_own_partitions(bench):
    today = datetime.now(UTC).date()
    days = [today - timedelta(days=n) for n in range(-1, 10)]
    native(
        bench,
        "CREATE TABLE here.events (id INT, at TIMESTAMPTZ) PARTITION BY RANGE (at)",
        *(
            f"""CREATE TABLE here.events_{day:%Y%m%d} PARTITION OF here.events
            FOR VALUES FROM ('{day}') TO ('{day + timedelta(days=1)}')"""
            for day in days
        ),
        "INSERT INTO here.events SELECT n, NOW() - n * INTERVAL '1h' FROM GENERATE_SERIES(1, 99) n",
    )
    rules = "columns: {id: {checks: [not_null, unique]}, at: {checks: [freshness]}}"
    bench.pipeline(f"window: {{time: at, last: 24h}}\n{rules}", source="{table: events}")
    bench.statements.clear()
    assert bench.checks()["id_unique"]["rows"] in (23, 24)
    version = source_version(bench.project, bench.project.pipelines["t"])
    queries = [one for one in bench.statements if '."events" AS' in one]
    assert len(queries) > 2
    for query in queries:
        read = re.findall(r" on events_(\d+)", str(native(bench, f"EXPLAIN {query}")))
        assert set(read) == {f"{day:%Y%m%d}" for day in days[: len(set(read))]}
        assert 0 < len(set(read)) <= 4
    native(bench, "UPDATE here.events SET id = 0 WHERE id = 3")
    assert source_version(bench.project, bench.project.pipelines["t"]) != version


def test_the_tables_of_a_partitioned_pipeline_are_indexed(bench):
    bench.create_table("src", {"at": "timestamp", "a": "text"}, [(datetime(2026, 1, 1, 5), "x")])
    settings = "partitions: {every: month, start: 2026-01-01, time: at}\ncolumns: {a: {trim: true}}"
    bench.pipeline(settings, source="{table: src}")
    bench.run(partition="2026-01-01")
    listing = f"SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = '{bench.schema}'"
    assert {(name, one.split("(")[1]) for name, one in native(bench, listing)} == {
        ("dq_copied_rows", "_dq_load)"),
        ("t", "_row)"),
        ("judged_t", "_row)"),
        ("judged_t", "at)"),
        ("changes", "row_id)"),
        ("dq_clean_changes", "row_id)"),
    }


def test_a_run_logs_in_once_and_needs_no_right_to_create_schemas(engines, tmp_path, monkeypatch):
    server, logins, connect = engines("postgres"), [], postgres.connect
    server.as_admin(f"CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'")
    server.as_admin("CREATE SCHEMA given AUTHORIZATION plain")
    url = server.url.replace("//dq:", "//plain:")
    bench = Workbench(tmp_path, server.settings("given") | {"url": url})
    bench.pipeline("", "id\n1\n")
    monkeypatch.setattr(postgres, "connect", lambda *given: logins.append(1) or connect(*given))
    assert (bench.run().facts["published"], logins) == (1, [1])


def test_a_new_connection_takes_the_lock_again(bench):
    bench.warehouse["wait"] = "0s"
    bench.target()
    settings = bench.project.target.warehouse
    with settings.open({"run": "first"}) as first, first.hold(bench.schema):
        first.release()
        with (
            settings.open({"run": "second"}).hold(bench.schema),
            pytest.raises(postgres.WarehouseHeld, match="second"),
        ):
            first.execute("SELECT 1")


@pytest.mark.parametrize("password", ["wrong-word", "p@ss/word", "50%word", "a#word"])
def test_a_password_shows_nowhere(bench, password):
    bench.warehouse |= {"url": bench.warehouse["url"].replace(PASSWORD, password), "retries": 0}
    bench.target()
    for command in ("run", "doctor"):
        result = bench.dq(command)
        assert result.exit_code and "word" not in result.output.replace("password", "")


def test_the_doctor_ends_with_a_report_that_names_no_server(bench):
    report = bench.dq("doctor").stdout.split("```")[1]
    assert re.search(r"ok    version: \d+", report) and "ok    lookup" in report
    assert not re.search(f"{PASSWORD}|127.0.0.1|{bench.schema}", report)
    assert json.loads(bench.dq("doctor", "--json").stdout)


def test_a_pipelines_name_must_fit_its_tables(bench):
    bench.write("t.yaml", f"name: {'n' * 48}\nsource: {{files: in/a.csv}}")
    bench.run()
    assert bench.run().facts["new_rows"] == 0
    bench.write("t.yaml", f"name: {'n' * 49}\nsource: {{files: in/a.csv}}")
    assert re.search("t.yaml:1: .* 48 characters", bench.dq("run").stderr)


def test_its_own_types_are_checked_as_it_means_them(bench):
    native(
        bench,
        "CREATE EXTENSION IF NOT EXISTS citext SCHEMA public",
        "CREATE TYPE here.size AS ENUM ('small', 'medium', 'large')",
        """CREATE TABLE here.src (size here.size, mail public.citext, doc jsonb, tags int[],
          wait interval, ip inet, span int4range, fee money, rate numeric, due date,
          seen timestamptz, ref uuid, opens time)""",
        """INSERT INTO here.src VALUES
          ('small', 'A@x', '{"n": 1}', '{1,2}', '9 days', '10.0.0.9', '[1,5)', 2.5, 'NaN',
           'infinity', 'infinity', gen_random_uuid(), '09:00'),
          ('large', 'a@X', '{"n": 2}', '{3}', '10 days', '10.0.1.10', '[7,9)', 1200, 4,
           '2020-01-01', '2020-01-01', gen_random_uuid(), '13:00')""",
    )
    conditions = [
        *("size >= 'medium'", "doc ->> 'n' = '1'", "2 = ANY(tags)", "wait > INTERVAL '9 days'"),
        *("ip < '10.0.0.200'", "span @> 3", "fee > 100", "due < '3000-01-01'"),
        *("seen < '3000-01-01'", "opens < '9:30'", "size LIKE 's%' AND LENGTH(ref) = 36"),
    ]
    holds = [{"holds": {"name": f"c{n}", "condition": text}} for n, text in enumerate(conditions)]
    bench.pipeline(
        f"""
        dialect: postgres
        checks: {json.dumps(holds)}
        columns:
          mail: {{checks: [unique, {{accepted_values: {{values: [a@x]}}}}]}}
          rate: {{checks: [non_negative, avg]}}
          fee: {{checks: [sum]}}
        """,
        source="{table: src}",
    )
    found = {name: result["value"] for name, result in bench.checks().items()}
    assert [found[f"c{n}"] for n in range(len(conditions))] == [1] * len(conditions)
    others = "mail_unique", "mail_accepted_values", "rate_non_negative", "rate_avg", "fee_sum"
    assert [found[name] for name in others] == [1, 0, 1, 4, 1202.5]


def test_a_nul_costs_its_row_and_an_oversized_row_its_file(bench):
    bench.write("in/b.csv", "id,old\n2,b\0b\n3,c\n")
    names = ",".join(["id", *(f"c{n}x" for n in range(450))])
    bench.write("in/c.csv", f"{names}\n4{f',{chr(120) * 26}' * 450}\n")
    bench.attempt()
    assert bench.sql("SELECT id FROM t ORDER BY id") == [("1",), ("3",)]
    [(message,)] = bench.sql("SELECT message FROM loads WHERE status = 'failed'")
    assert message.startswith("in/c.csv:2: the row's 451 cells do not fit")


def test_tables_in_a_publication_can_be_patched(bench):
    bench.run()
    native(bench, f"CREATE PUBLICATION {bench.schema} FOR TABLE here.judged_t, here.t")
    try:
        bench.write("in/a.csv", "id,old\n2,b\n")
        bench.run()
    finally:
        native(bench, f"DROP PUBLICATION {bench.schema}")
    assert bench.published("id") == [("2",)]
