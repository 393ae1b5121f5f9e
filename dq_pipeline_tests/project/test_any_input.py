"""Seeded properties of the configuration reader and the SQL builder. Files: test_reading.py."""

import csv
import io
import json
import os
import random
from contextlib import suppress

import duckdb
import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.interop.writing import SqlWriter
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.sql import column, sql

pytestmark = pytest.mark.slow

SEEDS = int(os.environ.get("DQ_SEEDS", 12))
DIALECTS = ("duckdb", "snowflake", "bigquery")
HOSTILE = [
    *("'", '"', "`", "\\", "\\'", "'; DROP TABLE t; --", '" OR "1', "/*", "$$", "$a", "@a", "?"),
    *("{x}", "%s", "a\nb", "é🙂", "a.b", "[", "(", "*", "select", "NULL", "t", "value"),
]
ODD = [
    *HOSTILE,
    *("", " ", "0", "-1", "1e999", "nan", "99999999999999999999999", "100%", "0s", "true", "\0"),
    *("id", "town", "at", "anomaly", "judged", "raw", "/", "~nobody", "x" * 300, None, [], {}),
    *([[]], [None], {"a": None}, ["id", "id"], {"above": "x"}, {"file": "."}, {"table": "a..b"}),
]
PIPELINE = {
    "name": "t",
    "source": {"files": "in/*", "mode": "append", "missing": ["-"], "encoding": "utf-8"},
    "key": ["id"],
    "schedule": "0 * * * *",
    "timezone": "Europe/Madrid",
    "window": {"time": "at", "last": "9999d"},
    "max_quarantined": "50%",
    "keep_history": "30d",
    "scan": True,
    "dedupe": {"latest": "at"},
    "columns": {
        "id": {
            "type": "integer",
            "checks": [{"unique": {"quarantine": True}}, {"range": {"min": 0}}],
        },
        "at": {
            "type": "date",
            "format": "%Y-%m-%d",
            "checks": [{"freshness": {"warn": {"above": "1d"}}}],
        },
        "size": {"type": "float", "checks": [{"quantile": {"q": 0.5, "by": "town"}}]},
        "town": {
            "values": ["Madrid", "Toledo"],
            "aliases": {"M": "Madrid"},
            "also_named": ["city"],
            "standardize": True,
            "fill": {"from": ["note"], "copy": "note", "default": "Madrid", "claim": "To {value}."},
            "checks": [{"pattern": {"regex": "[A-Z].*", "warn": "5%"}}, {"length": {"max": 9}}],
        },
    },
    "checks": [
        {"holds": {"name": "small", "condition": "size < 9", "where": "id > 0", "stage": "judged"}},
        {"row_count": {"per": "day", "time": "at", "warn": "anomaly"}},
        {"sql": {"query": "SELECT COUNT(*) FROM this", "fail": {"below": 1}}},
    ],
    "views": {"towns": "SELECT town FROM this"},
}
ROWS = (
    "id,at,size,town,note\n1,2026-01-01,1.5,M,\n2,2026-01-02,2,,to Toledo\n3,2026-01-02,-,Tledo,\n"
)


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def damaged(original, chance):
    tree = json.loads(json.dumps(original))
    holder, key = chance.choice(list(places(tree)))
    if isinstance(holder, dict) and chance.random() < 0.2:
        holder[str(chance.choice(ODD))] = holder.pop(key)
    else:
        holder[key] = chance.choice(ODD)
    return json.dumps(tree, indent=1, ensure_ascii=False)


def loads(bench, file):
    try:
        return bench.project
    except DqError as error:
        assert str(error).startswith(str(bench.folder)), (file, error)
        return None


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_damaged_pipeline_file_runs_or_says_what_is_wrong(bench, seed):
    chance = random.Random(seed)
    bench.write("in/a.csv", ROWS)
    for _ in range(100):
        file = damaged(PIPELINE, chance) if seed else json.dumps(PIPELINE)
        bench.write("t.yaml", file.encode())
        if loads(bench, file):
            break
    errors = bench.attempt().errors
    assert not [one for one in errors if "Stack Trace" in one or not seed], file


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_damaged_project_file_loads_or_names_its_line(bench, seed):
    chance = random.Random(seed)
    bench.pipeline()
    target = {
        "warehouse": {"type": "duckdb", "path": "w.duckdb", "wait": "1m", "schema": "s"},
        "filler": [
            {"type": "openai", "model": "a", "base_url": "http://127.0.0.1:9", "timeout": "9s"}
        ],
        "judge": {"type": "builtin", "threshold": 0.5},
        "alerts": [{"url": "json://127.0.0.1:9", "cooldown": "1h", "pipelines": ["t"]}],
    }
    whole = {"pipelines": ["pipelines"], "target": "a", "targets": {"a": target}}
    refused = 0
    for _ in range(40):
        file = bytearray(damaged(whole, chance).encode())
        if chance.random() < 0.3:
            file[chance.randrange(len(file))] = chance.randrange(256)
        (bench.folder / "dq.yaml").write_bytes(file)
        refused += not loads(bench, file)
    assert refused


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(HOSTILE) | st.text(max_size=5), min_size=1).map("".join).filter(bool)
)
def test_any_text_stays_one_name_and_one_literal(dialect, text):
    write = SqlWriter(dialect)
    written = write(sql("SELECT $name = $text", name=column(text), text=text))
    [query] = sqlglot.parse(written, read=dialect)
    [(name, value)] = [(one.left, one.right) for one in query.expressions]
    assert (type(name), name.name) == (exp.Column, write.engine.stored_name(text))
    assert (value.is_string, value.name) == (True, text)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_hostile_names_and_values_come_through_a_run_as_text(bench, seed):
    name, note, first, second, alias = random.Random(seed).sample(HOSTILE, 5)
    rules = {"values": [first, second], "aliases": {alias: first}, "standardize": True}
    rules |= {"fill": {"from": note, "default": second}, "checks": [{"not_null": {"by": note}}]}
    pipeline = {"name": "t", "source": {"files": "in/*", "multiline": True}, "scan": True}
    bench.write(
        "t.yaml", json.dumps(pipeline | {"columns": {name: rules}}, ensure_ascii=False).encode()
    )
    rows = [["n", name, note], [1, alias, first], [2, second, second], [3, "", ""]]
    csv.writer(text := io.StringIO()).writerows(rows)
    bench.write("in/a.csv", text.getvalue().encode())
    bench.run()
    found = [row[1:3] for row in bench.sql("SELECT * FROM judged_t ORDER BY n")]
    assert found == [(first, first), (second, second), (second, None)]


@pytest.mark.parametrize("dialect", [*DIALECTS, "postgres"])
def test_where_and_query_cannot_write_however_the_write_is_wrapped(dialect):
    writes = [
        *("DELETE FROM t", "INSERT INTO t VALUES (1)", "UPDATE t SET a = 1", "DROP TABLE t"),
        *("DELETE FROM t RETURNING 1", "CREATE TABLE u AS SELECT 1", "SELECT 1 INTO u", "CALL p()"),
        *("COPY t TO 'x'", "ATTACH 'x'", "SET a = 1", "PRAGMA a", "TRUNCATE t", "INSTALL x"),
        *("SELECT nextval('s')", "SELECT * FROM query('DROP TABLE t')", "EXECUTE IMMEDIATE 'x'"),
    ]
    wrappings = [
        *("{}", "({})", "SELECT 1; {}", "1 = 1; {}", "a IN ({})", "EXISTS ({})", "/* x */ {} --"),
        *("WITH w AS ({}) SELECT 1", "SELECT * FROM ({}) AS w", "SELECT 1 UNION ALL ({})"),
    ]
    database = duckdb.connect(config={"enable_external_access": False})
    database.execute("CREATE TABLE t AS SELECT 7 AS a; CREATE SEQUENCE s")
    for text in (wrapping.format(write) for write in writes for wrapping in wrappings):
        for read in (user_sql.expression, user_sql.query):
            # Some parse as a name with an alias. They are no write, and the engine refuses them.
            with (
                suppress(ValueError),
                pytest.raises(
                    (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)
                ),
            ):
                database.execute(
                    SqlWriter("duckdb")(sql("SELECT $x FROM t", x=read(text, dialect)))
                )
    state = "SELECT a, nextval('s'), (SELECT COUNT(*) FROM duckdb_tables()) FROM t"
    assert database.sql(state).fetchall() == [(7, 1, 1)]
