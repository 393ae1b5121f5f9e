"""Cleaning a hand-typed column, changing answers, and taking them to another target."""

import csv
import shutil

import openpyxl
import pytest
from playwright.sync_api import expect

from dq_pipeline.review.service import Cell, open_reviews
from dq_pipeline_tests.review.test_review import client, decide, exported, imported
from dq_pipeline_tests.review.test_review_browser import browser, page, press, serving  # noqa: F401
from dq_pipeline_tests.review.test_review_decisions import items, shown
from dq_pipeline_tests.workbench import Workbench

pytestmark = pytest.mark.slow

TRADES = 'values: ["Banking & Finance", Human Resources, Retail], standardize: true'


def trades(bench, *spellings):
    lines = "".join(f'k{at}x,"{text}"\n' for at, text in enumerate(spellings))
    bench.pipeline(f"key: id\ncolumns: {{trade: {{{TRADES}}}}}", f"id,trade\n{lines}")
    bench.run()
    return {item.input_text: item for item in items(bench)}


def answer(bench, item, value, by, cell=None):
    with open_reviews(bench.project, write=True) as reviews:
        return reviews.decide(item.item_id, "correct", value, by, cell)


def test_proposals_come_from_words_initials_and_earlier_answers_and_are_not_published(bench):
    found = trades(bench, "investment banking", "HR", "shops", "Shoe shop", "Zoo")
    proposed = ["Banking & Finance", "Human Resources", None]
    assert [found[text].value for text in ("investment banking", "HR", "Shoe shop")] == proposed
    assert bench.sql("SELECT DISTINCT trade_source FROM judged_t") == [("source",)]
    answer(bench, found["shops"], "Retail", "tester")
    bench.run()
    assert {i.input_text: i.value for i in items(bench)}["Shoe shop"] == "Retail"


def test_one_key_accepts_a_group_but_for_the_member_left_out(bench, page):  # noqa: F811
    trades(bench, "investment banking", "Food banking", "Finance dept", "Zoo")
    with serving(bench) as url:
        page.goto(url)
        expect(page.locator(".current")).to_contain_text("3 spellings")
        page.get_by_label("Food banking").uncheck()
        press(page, "a")
        expect(page.locator("[role=status]")).to_contain_text("Saved 2 answers")
    assert {item.input_text for item in items(bench)} == {"Food banking", "Zoo"}


def test_a_wide_rows_card_shows_every_column_and_chooses_the_failing_one(bench, page):  # noqa: F811
    header = ["id", "customer", "customer_id", "town", *(f"extra{at}" for at in range(9))]
    rules = "customer_id: {checks: [not_null: {quarantine: true}]}"
    rules += ", town: {values: [Lima], standardize: true}"
    bench.pipeline(f"columns: {{{rules}}}", ",".join(header) + "\n1,a,,Oz" + ",x" * 8 + ",last\n")
    bench.run()
    with serving(bench) as url:
        page.goto(url)
        expect(page.get_by_text("last", exact=True).first).to_be_hidden()
        page.keyboard.press("m")
        expect(page.get_by_text("last", exact=True).first).to_be_visible()
        page.goto(f"{url}/?tab=quarantine")
        expect(page.locator("select[name=column]")).to_have_value("customer_id")


def test_a_batch_saves_what_it_can_and_offers_to_undo_that(bench):
    found, web = trades(bench, "HR", "banking", "Zoo"), client(bench)
    answer(bench, found["HR"], "Retail", "another")
    batch = {"item": [item.item_id for item in found.values()], "action": "accept"}
    said = shown(web.post("/decide", data=batch))
    assert "waits under Conflicts" in said and "Saved Banking & Finance for “banking” Undo" in said
    assert [item.input_text for item in items(bench)] == ["Zoo"]
    for tab in ("decided", "conflicts"):
        assert "k0x" in shown(web.get(f"/?tab={tab}"))
    assert "Zoo" in shown(web.get("/?q=k2x"))


def test_ones_own_answer_is_replaced(bench):
    [zoo], web = trades(bench, "Zoo").values(), client(bench)
    for value in ("Retail", "Human Resources"):
        assert "Conflicts" not in shown(decide(web, zoo, "correct", value))
    bench.run()
    assert bench.published("trade") == [("Human Resources",)]


@pytest.mark.parametrize("mend_is_first", [False, True])
def test_a_mend_and_an_answer_for_the_same_cell_cannot_differ(bench, mend_is_first):
    held = "checks: [not_null: {stage: judged, quarantine: true}]"
    bench.pipeline(f"key: id\ncolumns: {{c: {{values: [a, b], fill: {{from: note}}, {held}}}}}")
    bench.write("in/a.csv", "id,c,note\n1,,unclear\n")
    bench.run()
    [queued], [row] = items(bench), items(bench, "quarantine")
    answers = [(queued, "a", "one"), (row, "b", "other", Cell(row.rows[0].name, "c", "why"))]
    first, second = answers[::-1] if mend_is_first else answers
    answer(bench, *first)
    with pytest.raises(Exception, match="has already"):
        answer(bench, *second)


def test_a_run_says_when_a_mend_has_lost_its_row(bench):
    bench.pipeline(
        "key: id\ncolumns: {c: {checks: [not_null: {quarantine: true}]}}", "id,c,n\n1,,x\n"
    )
    bench.run()
    [row] = items(bench, "quarantine")
    answer(bench, row, "a", "tester", Cell(row.rows[0].name, "c", "why"))
    bench.run()
    bench.write("in/b.csv", "id,c,n\n1,,y\n")
    assert "1 no longer apply, as other rows now have their key" in bench.dq("run").stdout


def test_a_card_gives_no_advice_about_settings_and_a_row_is_offered_its_own_group(bench):
    bench.write("towns.csv", "town,state\nSalem,OR\nSalinas,CA\n")
    town = "{values: {file: towns.csv, column: town, within: {state: state}}, standardize: true}"
    rules = f"columns: {{town: {town}, zone: {{repair: {{by: state, apply: false}}}}}}"
    bench.pipeline(rules, "state,town,zone\nOR,S.,2\n" + "OR,Salem,1\n" * 3)
    bench.run()
    web, item = client(bench), next(item for item in items(bench) if item.kind == "repair")
    assert "apply" not in shown(web.get("/")) and "should agree do not" in shown(web.get("/"))
    asked = {"item": item.item_id, "column": "town", "row": item.rows[0].name, "q": "sal"}
    assert web.get("/values", params=asked).json() == ["Salem"]


def test_a_sheets_mistake_has_the_rows_number_and_a_workbook_may_have_notes(bench):
    trades(bench, "Zoo\nand park", "Zoo\nand park", "Mint")
    first, second = exported(bench)
    assert ":3: 'Fish' is not" in imported(bench, [first, second | {"value": "Fish"}]).stderr
    book, file = openpyxl.Workbook(), bench.folder / "open.xlsx"
    for row in (first, (first | {"value": "Retail"}).values()):
        book.active.append(list(row))
    book.create_sheet("notes").append(["asked"])
    book.save(file)
    assert "New decisions: 1" in bench.dq("review", "import", file, "--sheet", "Sheet").stdout


def test_decisions_travel_to_another_target_as_they_were_made(bench, tmp_path_factory):
    odd = ["=Zoo", " two\nlines ", "'quoted", "007"]
    for item in trades(bench, *odd).values():
        answer(bench, item, "Retail", "tester")
    file = bench.folder / "decided.csv"
    bench.dq("review", "export", "--decided", "--out", file)
    written = file.read_text()
    bench.run()
    bench.dq("review", "export", "--decided", "--out", file)
    assert file.read_text() == written and len(list(csv.reader(written.splitlines()))) == 5

    other = Workbench(tmp_path_factory.mktemp("production"))
    shutil.copytree(bench.folder / "pipelines", other.folder / "pipelines", dirs_exist_ok=True)
    assert "New decisions: 4" in other.dq("review", "import", file).stdout
    other.run()
    assert "New decisions: 0" in other.dq("review", "import", file).stdout
    assert other.published("trade") == [("Retail",)] * 4
    assert set(other.sql("SELECT * FROM decisions")) == set(bench.sql("SELECT * FROM decisions"))
