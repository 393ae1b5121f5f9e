"""A plan says what the run then does, and leaves nothing behind."""

import json

from dq_pipeline.warehouse.sql import identifier

SALES = """
    key: id
    max_quarantined: 100%
    columns:
      id: {type: integer}
      city: {values: [Recife, Santos], aliases: {ALIASES}}
      sold: {type: date FORMAT}
"""
ROWS = "id,city,sold\n1,REC,31 Mar 2026\n2,REC,01/04/2026\n3,Santos,2 Apr 2026\n4,REC,3 Apr 2026\n"


def sales(bench, aliases="", format=""):
    bench.pipeline(SALES.replace("ALIASES", aliases).replace(" FORMAT", format))


def plan(bench, *options, exits=0):
    said = bench.dq("plan", "--json", *options)
    assert said.exit_code == exits, said.output
    return {planned["pipeline"]: planned for planned in json.loads(said.stdout)}


def figures(planned):
    return planned["added"], planned["withdrawn"], planned["changed"]


def everything(bench):
    """The warehouse's schemas of this target, and each table's rows."""
    with bench.project.target.warehouse.open({}) as warehouse:
        schemas = {name.lower() for name in warehouse.schemas()}
        tables = warehouse.tables(identifier(bench.schema))
    scratch = {name for name in schemas if name.startswith("dq_plan") or name == bench.schema}
    return scratch, {name: sorted(map(str, bench.sql(f"SELECT * FROM {name}"))) for name in tables}


def last_publication(bench):
    query = "SELECT added, withdrawn, changed, causes FROM dq_publications ORDER BY published_at"
    *counts, causes = bench.sql(query)[-1]
    return tuple(counts), json.loads(causes)


def test_a_plan_predicts_a_patch_and_an_edit_and_changes_nothing(bench):
    sales(bench)
    bench.write("in/a.csv", ROWS)
    assert figures(plan(bench)["t"]) == (3, 0, 0)
    assert everything(bench)[1] == {}
    bench.run()
    before = everything(bench)

    bench.write("in/a.csv", ROWS.replace("3,Santos", "3,Recife").replace("4,REC", "5,REC"))
    planned = plan(bench)["t"]
    assert figures(planned) == (1, 1, 1)
    assert [(w["reason"], w["files"]) for w in planned["withdrawals"]] == [
        ("superseded", ["in/a.csv"])
    ]
    [change] = planned["changes"]
    assert (change["column"], change["cause"], change["cells"]) == ("city", "source", 1)
    assert change["examples"] == [{"before": "Santos", "after": "Recife", "cells": 1}]
    assert everything(bench) == before
    bench.run()
    counts, causes = last_publication(bench)
    assert (counts, causes["withdrawals"]) == ((1, 1, 1), planned["withdrawals"])
    assert "Santos" not in json.dumps(causes)

    sales(bench, "REC: Recife")
    [change] = plan(bench)["t"]["changes"]
    assert (change["cause"], change["cells"]) == ("aliases", 2)
    assert change["since"] == "`aliases` changed (t.yaml:7)"

    sales(bench, format=', format: "%d/%m/%Y"')
    planned = plan(bench, exits=1)["t"]
    assert (figures(planned), planned["blocked"]) == ((1, 3, 0), True)
    assert planned["withdrawals"][0]["reason"] == "sold_type"
    assert {"check": "published_rows_kept", "before": "pass", "after": "fail"} in planned["checks"]


def test_a_plan_covers_the_pipelines_that_read_the_changed_one(bench):
    sales(bench)
    bench.write("in/a.csv", ROWS)
    reader = "name: b\nschema: b\nsource: {table: judged_t}\nkey: id\ncolumns: {city: {trim: true}}"
    bench.write("b.yaml", reader)
    assert figures(plan(bench, "t")["b"]) == (3, 0, 0)
    bench.run("t"), bench.run("b")
    bench.write("in/b.csv", "id,city,sold\n7,Santos,5 Apr 2026\n")
    assert {name: figures(p) for name, p in plan(bench, "t").items()} == {
        "t": (1, 0, 0),
        "b": (1, 0, 0),
    }
    assert figures(plan(bench, "b")["b"]) == (0, 0, 0)
