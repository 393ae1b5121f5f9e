"""`repair` by dependency and by lookup, and `fill.lookup`."""

import random
from datetime import datetime

import pytest

from dq_pipeline.clean.decisions import Decision, import_decisions
from dq_pipeline.run.session import writing
from dq_pipeline_tests.workbench import finding

BY_ZIP = "key: id\ncolumns: {city: {repair: {by: zip}}}"
LOOKUP = "{file: zips.csv, column: name, match: {zip: prefix}}"


def table(header, *groups):
    """Each group is a line and how often it occurs."""
    lines = [line for line, times in groups for _ in range(times)]
    return "\n".join([f"id,{header}", *(f"{at},{one}" for at, one in enumerate(lines, start=1))])


def changed(bench):
    return bench.sql("SELECT column_name, before, after FROM changes ORDER BY 1, 2, 3")


def queued(bench):
    return bench.sql("SELECT input_text, verdict, value FROM review_queue ORDER BY 1")


def test_a_clear_majority_overwrites_and_a_close_vote_is_reviewed(bench):
    clear = [("1,Boston", 24), ("1,Bostn", 1), ("1,", 1)]
    close = [("2,Salem", 3), ("2,Lynn", 2), ("3,Troy", 1), ("3,Rome", 1), (",Nowhere", 1)]
    bench.pipeline(BY_ZIP, table("zip,city", *clear, *close))
    bench.run()
    assert changed(bench) == [("city", "Bostn", "Boston"), ("city", None, "Boston")]
    assert queued(bench) == [
        ("zip: 2\ncity: Lynn", "split", "Salem"),
        ("zip: 3\ncity: Rome\ncity: Troy", "split", None),
    ]
    story = bench.dq("explain", "t", "25").stdout
    assert "'Bostn' → 'Boston' (dependency: 24 of 25 rows with zip 1)" in story
    assert (
        "3 of 5 rows with zip 2. That is no clear majority."
        in bench.dq("explain", "t", "30").stdout
    )


def test_a_cell_that_is_right_for_another_key_may_mean_that_the_key_is_wrong(bench):
    rows = [("1,Boston", 9), ("2,Salem", 9), ("1,Salem", 1)]
    bench.pipeline(BY_ZIP, table("zip,city", *rows))
    bench.run()
    assert not changed(bench)
    assert queued(bench) == [("zip: 1\ncity: Salem", "doubtful", "Boston")]


def test_the_key_is_repaired_and_not_the_cells_that_it_misleads(bench):
    rows = [("1,Boston,555", 9), ("2,Salem,777", 9), ("1,Salem,777", 1)]
    settings = "columns: {city: {repair: {by: zip}}, zip: {repair: {by: phone}}}"
    bench.pipeline(settings, table("zip,city,phone", *rows))
    bench.run()
    assert changed(bench) == [("zip", "1", "2")]
    assert not queued(bench)


def test_an_exception_that_runs_through_all_rows_of_one_shop_is_no_error(bench):
    rows = [
        (f"{shop},town {shop},{item},{'CAD' if shop == 0 else 'USD'} {item}", 1)
        for shop in range(9)
        for item in range(6)
    ]
    settings = "columns: {town: {repair: {by: shop}}, price: {repair: {by: item}}}"
    bench.pipeline(settings, table("shop,town,item,price", *rows, ("1,town 1,1,USB 1", 1)))
    bench.run()
    assert changed(bench) == [("price", "USB 1", "USD 1")]
    assert [one[1] for one in queued(bench)] == ["doubtful"] * 6


def test_a_rule_that_is_no_dependency_warns_and_changes_nothing(bench):
    chance = random.Random(0)
    rows = [
        (f"{at % 30},{chance.choices(['paid', 'open', 'void'], [7, 2, 1])[0]}", 1)
        for at in range(300)
    ]
    bench.pipeline("columns: {status: {repair: {by: zip}}}", table("zip,status", *rows))
    status, message = finding(bench.run(), "dependencies_hold")
    assert (status, changed(bench)) == ("warn", [])
    assert "status may not depend on zip" in message


def test_copies_vote_once_and_a_correction_is_never_overwritten(bench):
    bench.write("fixes.csv", "id,city\n8,Lyn\n")
    rows = "1,1,Bostn\n" * 5 + "2,1,Boston\n" + "".join(f"{at},2,Lynn\n" for at in range(3, 9))
    bench.pipeline(f"{BY_ZIP}\ndedupe: true\ncorrections: fixes.csv", "id,zip,city\n" + rows)
    bench.run()
    assert changed(bench) == [("city", "Lynn", "Lyn")]


def test_a_proposal_changes_nothing_until_a_person_accepts_it(bench):
    rows = [("1,Boston", 9), ("1,Bostn", 1), ("1,Allston", 1)]
    bench.pipeline(BY_ZIP.replace("zip}", "zip, apply: false}"), table("zip,city", *rows))
    bench.run()
    assert not changed(bench)
    assert {one[1:] for one in queued(bench)} == {("proposed", "Boston")}
    answers = [("Bostn", "accept", "Boston"), ("Allston", "unknown", None)]
    with writing(bench.project, bench.project.pipelines["t"]) as runner:
        made = (
            Decision(datetime(2026, 1, 1), own, "r", "city", "repair", text, "", *answer, "queue")
            for own, *answer in answers
            if (text := f"zip: 1\ncity: {own}")
        )
        import_decisions(runner.store, made)
    assert not bench.run().rebuilds
    cells = bench.published("city, city_source")[-2:]
    assert (cells, queued(bench)) == ([("Boston", "review"), ("Allston", "source")], [])


def test_a_lookup_repairs_what_it_contradicts_and_follows_its_file(bench):
    bench.write("zips.csv", "prefix,name\n1,Boston\n2,Salem\n2,Lynn\n")
    rows = [("1,Bostn", 3), ("2,Lynn", 1), ("2,Lyn", 1), ("3,Troy", 1)]
    bench.pipeline(f"columns: {{city: {{repair: {{lookup: {LOOKUP}}}}}}}", table("zip,city", *rows))
    bench.run()
    assert changed(bench) == [("city", "Bostn", "Boston")] * 3
    assert queued(bench) == [("zip: 2\ncity: Lyn", "split", None)]
    bench.write("zips.csv", "prefix,name\n2,Lynn\n")
    assert not bench.run().rebuilds
    assert (changed(bench), queued(bench)) == ([("city", "Lyn", "Lynn")], [])


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbfPrefix;Name\r\n 01 ;Boston\r\n1;Boston\r\n\r\n",
        b"prefix,name\n1,Boston\n,Salem\n2,\n",
    ],
)
def test_a_lookup_is_read_as_our_columns_are(bench, saved):
    bench.write("zips.csv", saved)
    settings = f"columns: {{zip: {{type: integer}}, city: {{fill: {{lookup: {LOOKUP}}}}}}}"
    bench.pipeline(settings, "id,zip,city\n1,001,\n2,2,\n3,,\n4,1,Lynn\n")
    bench.run()
    assert changed(bench) == [("city", None, "Boston")]


def test_a_lookup_in_another_pipeline_is_built_first(bench):
    bench.write("zips.csv", "zip,city\n1,Boston\n")
    bench.write("zips.yaml", "name: zips\nschema: zips\nsource: {files: zips.csv}")
    settings = "columns: {city: {fill: {lookup: {table: judged_zips, match: zip}}}}"
    bench.pipeline(settings, "zip,city\n1,\n")
    assert bench.dq("run").exit_code == 0
    assert bench.sql("SELECT city, city_source FROM judged_t") == [("Boston", "lookup")]


def test_a_held_delivery_neither_votes_nor_stops_publishing(bench):
    holds = "id: {checks: [not_null: {per: delivery, block: true}]}"
    bench.pipeline(BY_ZIP.replace("{city", f"{{{holds}, city"), table("zip,city", ("1,Boston", 3)))
    bench.run()
    bench.write("in/b.csv", "id,zip,city\n" + ",1,Salem\n" * 9)
    bench.attempt()
    bench.write("in/c.csv", "id,zip,city\n4,1,Bostn\n")
    bench.attempt()
    assert bench.published("city") == [("Boston",)] * 4
    assert bench.dq("unload", "t", "in/b.csv").exit_code == 0
    assert not bench.run().rebuilds


def test_only_an_allowed_value_can_win_or_be_looked_up(bench):
    bench.write("zips.csv", "prefix,name\n3,Atlantis\n4,BOSTON\n")
    city = f"{{values: [Boston, Salem], repair: {{by: zip}}, fill: {{lookup: {LOOKUP}}}}}"
    rows = [("1,unknown", 3), ("1,Boston", 1), ("2,Salem", 2), ("2,?", 2), ("3,", 1), ("4,", 1)]
    bench.pipeline(f"columns: {{city: {city}}}", table("zip,city", *rows))
    bench.run()
    assert changed(bench) == [*[("city", "?", "Salem")] * 2, ("city", None, "Boston")]


@pytest.mark.parametrize("city", ["Albany", ""])
def test_a_repair_that_would_break_another_rule_is_reviewed(bench, city):
    bench.write("states.csv", "city,state\nBoston,MA\nAlbany,NY\n")
    state = "{repair: {lookup: {file: states.csv, match: city}}}"
    rows = table("zip,city,state", ("1,Boston,MA", 5), (f"1,{city},NY", 1))
    bench.pipeline(f"columns: {{city: {{repair: {{by: zip}}}}, state: {state}}}", rows)
    bench.run()
    assert (changed(bench), [one[1] for one in queued(bench)]) == ([], ["doubtful"])
