"""One current decision for each subject, from the page and the sheet through runs."""

import html
import re
import sqlite3
from contextlib import closing

import pytest

from dq_pipeline.review.items import Refused
from dq_pipeline.review.service import Cell, open_reviews
from dq_pipeline.review.sync import ReviewSync
from dq_pipeline_tests import scripted_models  # noqa: F401
from dq_pipeline_tests.audit.test_grading import grade, paints
from dq_pipeline_tests.review.test_review import (
    client,
    decide,
    exported,
    imported,
    item,
    put_items,
    waiting_decisions,
)
from dq_pipeline_tests.upgrade.test_stored_format import unpacked

pytestmark = pytest.mark.slow

TOWNS = "key: id\ncolumns: {town: {values: [Madrid, Toledo], standardize: true}}\n"


def items(bench, origin="queue"):
    with open_reviews(bench.project) as reviews:
        return reviews.items(origin)


def shown(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", response.text)).split())


def undo_latest(page):
    decision = re.search(r'name="decision" value="(\w+)"', page.get("/?tab=decided").text)[1]
    return page.post("/undo?tab=decided", data={"decision": decision})


def resolve(page, choice):
    fields = r'name="(conflict|current)" value="(\w*)"'
    form = dict(re.findall(fields, page.get("/?tab=conflicts").text))
    return page.post("/resolve", data=form | {"choose": choice})


def towns(bench):
    return bench.sql("SELECT town, town_source FROM judged_t ORDER BY id")


def test_a_suspected_spelling_is_one_item_and_a_run_reopens_nothing(bench, monkeypatch):
    bench.pipeline(f"{TOWNS}scan: true", "id,town\n1,N/A\n2,Narnia\n3,Madrid\n")
    bench.run()
    junk, narnia = sorted(items(bench), key=lambda one: one.input_text)
    assert (junk.kind, junk.rows[0].cells) == ("placeholder", {"id": "1", "town": "N/A"})
    decide(client(bench), junk, "accept")
    decide(client(bench), narnia, "correct", "Toledo")
    seen = []
    for name in ("send_findings", "send_fills", "send_quarantine"):

        def watched(runner, put_items=getattr(ReviewSync, name)):  # noqa: B008
            put_items(runner)
            seen.append(items(bench))
            assert decide(client(bench, "ann"), narnia, "correct", "Madrid").status_code == 409

        monkeypatch.setattr(ReviewSync, name, watched)
    bench.run()
    assert seen == [[]] * 4  # The findings are followed by the fills, as they may hide a spelling.
    assert towns(bench)[:2] == [(None, None), ("Toledo", "review")]
    assert "Conflicts 1" in shown(client(bench).get("/"))


def test_a_second_answer_is_a_conflict_and_undoing_its_choice_restores_the_first(bench):
    bench.pipeline(TOWNS, "id,town\n1,Narnia\n")
    bench.target(filler={"type": "scripted", "otherwise": "Toledo"})
    bench.run()
    [queued], [audited], page = items(bench), items(bench, "audit"), client(bench)
    assert (queued.verdict, queued.judge_score, queued.judge_reason) == (None, None, None)
    decide(page, queued, "correct", "Madrid")
    assert "waits under Conflicts" in shown(decide(page, audited, "accept"))
    bench.run()
    assert (towns(bench), grade(bench)["labels"]) == ([("Madrid", "review")], 0)
    assert "Madrid, by tester in the queue" in shown(page.get("/?tab=conflicts"))
    resolve(page, "second")
    assert [one.origin for one in waiting_decisions(bench)] == ["audit"]
    bench.run()
    assert towns(bench) == [("Toledo", "review")]
    assert "Madrid, by tester, stands again" in shown(undo_latest(page))
    assert waiting_decisions(bench)[-1].origin == "queue"
    bench.run()
    assert towns(bench) == [("Madrid", "review")]


def test_spellings_that_are_alike_are_decided_undone_and_emptied_as_one(bench):
    bench.pipeline(TOWNS, "id,town\n1,S. José\n2,S. JOSÉ\n3,s. jose\n")
    bench.run()
    [row], page = exported(bench), client(bench)
    assert (row["rows"], row["nearest_values"]) == ("3", "Madrid · Toledo")
    assert sorted(row["example_rows"].split(" // "))[1] == "id: 2 · town: S. JOSÉ"
    sheet = [row | {"value": "Madrid"}]
    imported(bench, sheet)
    bench.run()
    assert towns(bench) == [("Madrid", "review")] * 3
    assert "Madrid" in shown(page.get("/?tab=decided&q=JOSE"))
    assert "Nothing matches" in shown(page.get("/?tab=decided&q=josef"))

    assert "Cannot be told" in shown(undo_latest(page))
    assert "undone or overruled since: 1" in imported(bench, sheet).stdout
    assert "New decisions: 1" in imported(bench, [exported(bench)[0] | {"value": "Madrid"}]).stdout
    assert "Conflicts to resolve" in imported(bench, [row | {"value": "Toledo"}], name="ann").stderr
    resolve(page, "first")
    assert "Conflicts" not in imported(bench, [row | {"value": "Toledo"}], name="ann").output

    bench.pipeline(TOWNS.replace("Madrid, ", ""))
    bench.run()
    assert "no longer applies" in shown(page.get("/?tab=decided"))
    decide(page, items(bench)[0], "correct", "Toledo")
    assert "stands again" not in shown(undo_latest(page))
    decide(page, items(bench)[0], "empty")
    bench.run()
    assert (towns(bench), items(bench)) == ([(None, "review")] * 3, [])


def test_a_town_of_another_state_gets_a_hint_and_its_state_can_be_mended(bench):
    bench.write("towns.csv", "town,state\nCuritiba,PR\nSantos,SP\n")
    values = "{file: towns.csv, column: town, within: {state: state}}"
    rules = f"key: id\ncolumns: {{town: {{values: {values}, standardize: true}}}}"
    bench.pipeline(rules, "id,town,state\n1,Curitiba,SP\n2,Santos,SP\n")
    bench.run()
    [item], page = items(bench), client(bench)
    assert "state may be the wrong cell" in shown(page.get("/"))
    form = {"item": item.item_id, "row": "id 1", "column": "state", "action": "correct"}
    assert "Nothing is open" in shown(page.post("/decide", data=form | {"value": "PR"}))
    bench.run()
    assert bench.sql("SELECT town, state, state_source FROM judged_t ORDER BY id") == [
        ("Curitiba", "PR", "review"),
        ("Santos", "SP", "source"),
    ]
    assert items(bench) == []


def answer_row(bench, item, row, column, value):
    form = {"item": item.item_id, "row": row, "column": column, "value": value, "reason": "seen"}
    return shown(client(bench).post("/decide", data=form | {"action": "correct"}))


def mend(bench, text, column, value, reason="seen on the invoice"):
    [item] = [one for one in items(bench, "quarantine") if text in one.rows[0].cells.values()]
    with open_reviews(bench.project, write=True) as reviews:
        reviews.decide(
            item.item_id, "correct", value, "ann", Cell(item.rows[0].name, column, reason)
        )


@pytest.mark.parametrize("key", ["key: id\ncorrections: fixes.csv", ""])
def test_a_quarantined_cell_is_mended_with_a_reason(bench, key):
    def sizes():
        return bench.sql("SELECT note, size FROM judged_t ORDER BY 1")

    rows = "id,size,note\n1,1,a\n2,ten,b\n2,ten,c\n3,lots,d\n"
    fixes = bench.write("fixes.csv", "id,size,reason\n")
    bench.pipeline(f"{key}\ncolumns: {{size: {{type: integer}}}}", rows)
    bench.run()
    assert "size_type" in shown(client(bench).get("/?tab=quarantine&q=lots"))
    with pytest.raises(Refused, match="size 'many' is not"):
        mend(bench, "b", "size", "many")
    with pytest.raises(Refused, match="Give a reason"):
        mend(bench, "b", "size", "10", " ")
    mend(bench, "b", "size", "10")
    bench.run()
    mend(bench, "d", "size", "30")
    assert bench.run().rebuilds == {}
    assert sizes() == [("a", 1), ("b", 10), ("d", 30)]
    [(before, why)] = bench.sql("SELECT before, reason FROM changes WHERE after = '30'")
    assert (before, why.startswith("correct by ann"), why[-11:]) == ("lots", True, "the invoice")
    assert fixes.read_text() == "id,size,reason\n"

    bench.write("in/a.csv", f"{rows}4,4,e\n")
    bench.write("fixes.csv", "id,size,reason\n3,33,counted\n")
    bench.run()
    assert sizes() == [("a", 1), ("b", 10), ("d", 33 if key else 30), ("e", 4)]
    page = client(bench)
    for _ in range(2):
        undo_latest(page)
        bench.run()
    assert sizes() == [("a", 1), *([("d", 33)] if key else []), ("e", 4)]


def test_an_answer_for_a_cell_publishes_the_number_or_time_that_the_page_showed(bench):
    weight = 'kg: {type: float, decimal: ",", repair: {by: zip}}'
    time = 'due: {type: timestamp, format: "%d.%m.%Y %H:%M", repair: {by: zip}}'
    rows = [f"{n};1;1,234;03.04.2024 10:00" for n in range(30)]
    rows += ["30;1;7,5;03.04.2024 10:00", "31;1;1,234;09.09.2024 09:09"]
    rows += [f"{n};{n // 5};{n // 5},5;{n // 5}.01.2024 12:00" for n in range(40, 100)]
    rows += ["32;2;heavy;soon", "33;3;heavy;03.04.2024 10:00"]
    rules = f"key: id\ntimezone: America/Sao_Paulo\ncolumns: {{{weight}, {time}}}"
    bench.pipeline(rules, "\n".join(["id;zip;kg;due", *rows]))
    bench.run()
    sheet = exported(bench, "--audit")
    assert sorted(row["proposal"] for row in sheet) == ["1.234", "2024-04-03 13:00:00"]
    imported(bench, [row | {"decision": "accept"} for row in sheet])
    first, second = items(bench, "quarantine")
    assert "Type 9,876 or 9876" in answer_row(bench, first, "id 32", "kg", "9.876")
    assert "Saved 1.234" in answer_row(bench, first, "id 32", "kg", "1,234")
    assert "Saved 2024-04-03 13:00" in answer_row(bench, first, "id 32", "due", "03.04.2024 10:00")
    assert "Saved 1.234" in answer_row(bench, second, "id 33", "kg", "1.234")
    bench.run()
    like_the_others = "SELECT kg, due, COUNT(*) FROM judged_t WHERE zip IN ('1', '2', '3')"
    assert [(kg, n) for kg, _, n in bench.sql(f"{like_the_others} GROUP BY 1, 2")] == [(1.234, 34)]


def test_undoing_a_choice_restores_an_answer_that_was_given_on_another_spelling(bench):
    bench.pipeline(TOWNS)
    queued, audited = item("S. José", kind="spelling"), item("s. jose", 1, "audit", kind="spelling")
    put_items(bench, queued, audited)
    page = client(bench)
    assert "It is a street" not in page.get("/").text
    decide(page, queued, "correct", "Santos")
    decide(page, audited, "accept")
    resolve(page, "second")
    assert "Santos, by tester, stands again" in shown(undo_latest(page))
    assert (len(items(bench)), len(items(bench, "audit"))) == (0, 1)
    undo_latest(page)
    assert len(items(bench)) == 1


def test_an_answer_from_the_queue_is_no_label_once_only_the_audit_has_its_text(bench):
    bench.pipeline(TOWNS)
    put_items(bench, item("a"))
    sheet = [row | {"decision": "accept"} for row in exported(bench)]
    put_items(bench, item("a", origin="audit"))
    imported(bench, sheet)
    assert [one.origin for one in waiting_decisions(bench)] == ["queue"]
    assert len(items(bench, "audit")) == 1


def test_an_answer_for_one_row_does_not_replace_one_for_all_of_them(bench):
    bench.pipeline(TOWNS, "id,town\n1,Narnia\n2,Narnia\n")
    bench.run()
    [card] = items(bench)
    decide(client(bench), card, "correct", "Toledo")
    said = answer_row(bench, card, "id 1", "town", "Madrid")
    assert "Not saved. tester has already decided all its rows (Toledo)" in said
    assert [one.value for one in waiting_decisions(bench)] == ["Toledo"]


def test_an_answer_for_one_row_does_not_spread_to_a_later_row_with_its_key(bench):
    bench.pipeline(TOWNS, "id,town,zip\n1,ver,28001\n2,ver,45001\n")
    bench.run()
    [card] = items(bench)
    answer_row(bench, card, "id 1", "town", "Madrid")
    answer_row(bench, card, "id 2", "town", "Toledo")
    bench.run()
    bench.write("in/b.csv", "id,town,zip\n1,ver,45002\n2,Madrid,28002\n")
    assert bench.run().rebuilds == {}
    assert bench.published("town") == [("ver",), ("Toledo",), ("ver",), ("Madrid",)]
    assert shown(client(bench).get("/?tab=decided")).count("no longer applies") == 1
    [card] = items(bench)
    for row in card.rows:
        answer_row(
            bench, card, row.name, "town", "Madrid" if "28" in row.cells["zip"] else "Toledo"
        )
    bench.run()
    assert bench.published("town") == [("Madrid",), ("Toledo",), ("Toledo",), ("Madrid",)]


@pytest.mark.parametrize(
    ("setting", "per"),
    [
        ('partitions: {file_name: "%Y-%m-%d.csv", every: month, start: 2026-01-01}', ""),
        ("", ", per: delivery"),
    ],
)
def test_the_next_run_publishes_held_rows_once_their_cell_is_mended(bench, setting, per):
    size = f"{{type: integer, checks: [not_null: {{block: true{per}}}]}}"
    bench.pipeline(f"key: id\ncolumns: {{size: {size}}}\n{setting}")
    bench.write("in/2026-01-01.csv", "id,size\n1,1\n")
    bench.write("in/2026-02-01.csv", "id,size\n2,\n3,3\n")
    bench.attempt(partition="2026-01-01..2026-02-01" if setting else None)
    mend(bench, "2", "size", "2")
    bench.run(partition="2026-02-01" if setting else None)
    assert bench.published("size") == [(1,), (2,), (3,)]


def test_a_mended_row_keeps_its_copies_out(bench):
    bench.pipeline(f"{TOWNS}dedupe: true", "id,town,who\n1,ver,Ann\n1,VER,ANN\n2,ver,Bob\n")
    bench.run()
    answer_row(bench, items(bench)[0], "id 1", "town", "Madrid")
    bench.run()
    assert towns(bench) == [("Madrid", "review"), ("ver", "source")]


def test_a_mended_row_without_a_key_keeps_its_copies_out(bench):
    settings = f"{TOWNS.removeprefix('key: id')}dedupe: {{ignore: sent}}"
    bench.pipeline(settings, "id,town,who,sent\n1,ver,Ann,May\n1,VER, ÁNN,June\n2,ver,Bob,May\n")
    bench.run()
    [asked] = items(bench)
    [ann] = [row for row in asked.rows if row.cells["id"] == "1"]
    answer_row(bench, asked, ann.name, "town", "Madrid")
    bench.run()
    bench.write("in/b.csv", "id,town,who,sent\n1,Ver,ann,July\n")
    for full_refresh in (False, True):
        bench.run(full_refresh=full_refresh)
        assert towns(bench) == [("Madrid", "review"), ("ver", "source")]


def test_a_text_is_not_both_a_placeholder_and_a_spelling_of_a_value(bench):
    bench.pipeline(f"{TOWNS}scan: true", "id,town\n1,N/A\n2,Madrid\n")
    bench.target(filler={"type": "scripted", "otherwise": "Toledo"})
    bench.run()
    [suspected], [audited], page = items(bench), items(bench, "audit"), client(bench)
    decide(page, audited, "accept")
    assert "already decided this text (Toledo)" in shown(decide(page, suspected, "accept"))
    undo_latest(page)
    decide(page, suspected, "accept")
    assert "already decided this text (placeholder)" in shown(decide(page, audited, "accept"))
    assert "Saved" in shown(decide(page, audited, "empty"))


def test_the_page_leads_with_the_audit_and_the_grade_agrees_with_itself(bench):
    paints(bench, "min_precision: 95%")
    bench.run()
    needed, page = grade(bench)["labels_needed"], client(bench)
    first = shown(page.get("/"))
    assert f"800 fills are withheld. {needed} more clean labels in the audit would release" in first
    assert "A random sample" in first
    sheet = [row | {"decision": "accept"} for row in exported(bench, "--audit")]
    imported(bench, [sheet[0] | {"decision": "unknown"}, *sheet[1:10]])
    after_an_error = int(re.search(r"(\d+) more clean labels", shown(page.get("/")))[1])
    assert after_an_error == len(exported(bench, "--audit")) > needed
    imported(bench, sheet[10:40])
    bench.run()
    report = bench.dq("grade", "t").stdout
    assert report.startswith("colour: 0 of 960 open cells have a model's value, and 760 more are")
    assert "colour: 95% precision is not certified yet; 760 cells are withheld" in report
    assert "confidence" not in report and "agreement  97.5%" in report


def test_a_run_gives_no_advice_to_label_an_empty_audit(bench):
    bench.pipeline(TOWNS, "id,town\n1,Madrid\n")
    said = bench.dq("run").stdout + bench.dq("grade", "t").stdout
    assert "no model has filled a cell" in said
    assert "label the audit" not in said and "0 of 0" not in said


def test_changes_by_dependency_and_lookup_are_audited_apart(bench):
    bench.write("zips.csv", "zip,state\n1,AL\n2,AK\n")
    state = "{fill: {lookup: {file: zips.csv, match: zip}}}"
    rows = [f"{n},1,Mobile,AL" for n in range(30)] + ["30,1,Mobxle,", "31,1,Mxbile,"]
    rows += ["32,2,Nome,AK", "33,2,Juneau,AK"]
    rules = f"key: id\ncolumns: {{city: {{repair: {{by: zip}}}}, state: {state}}}"
    bench.pipeline(rules, "\n".join(["id,zip,city,state", *rows]))
    bench.run()
    assert [(one.kind, [row.name for row in one.rows]) for one in items(bench)] == [
        ("repair", ["id 32", "id 33"])
    ]
    sheet = exported(bench, "--audit")
    assert sorted(row["proposal"] for row in sheet) == ["AL", "AL", "Mobile", "Mobile"]
    assert all("zip: 1" in row["example_rows"] for row in sheet)
    wrong = next(row for row in sheet if row["column"] == "state")
    imported(
        bench,
        [row | ({"value": "AK"} if row is wrong else {"decision": "accept"}) for row in sheet],
    )
    decide(client(bench), items(bench)[0], "empty")
    bench.run()
    report = bench.dq("grade", "t").stdout
    assert "city (dependency): precision is 100.0%" in report
    assert "state (lookup): precision is 50.0%" in report
    assert bench.sql("SELECT COUNT(*) - COUNT(city), COUNT_IF(state = 'AK') FROM judged_t") == [
        (2, 3)
    ]


def test_a_review_file_of_format_1_opens_with_its_decisions_and_ids(tmp_path):
    bench = unpacked("format_1", tmp_path)
    with closing(sqlite3.connect(tmp_path / ".dq/review-test.sqlite")) as file:
        decisions = file.execute("SELECT decision_id, waiting FROM standing").fetchall()
        open_ids = [one for (one,) in file.execute("SELECT item_id FROM items WHERE open")]
    page = client(bench).get("/?tab=decided").text
    assert decisions and all(one in page for one, _ in decisions)
    assert [one.decision_id for one in waiting_decisions(bench)] == [
        one for one, waits in decisions if waits
    ]
    sheet = [{"item": one, "decision": "unknown", "value": ""} for one in open_ids[:1]]
    assert "New decisions: 1" in imported(bench, sheet).stdout


def test_a_store_that_cannot_be_used_is_named_without_its_password(bench):
    bench.pipeline(TOWNS, "id,town\n1,Narnia\n")
    for url, cause in (
        ("mysql://ann:hush@127.0.0.1/db", "expected postgresql://"),
        ("postgresql://ann:hush@127.0.0.1:port/db", "its URL is not valid"),
    ):
        bench.target(review={"url": url})
        said = bench.dq("review", "export").output
        assert cause in said and "hush" not in said
