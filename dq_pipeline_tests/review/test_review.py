"""The review service, the page's requests, the spreadsheet and the sensor."""

import csv
import io

import dagster as dg
import openpyxl
import pytest
from starlette.testclient import TestClient

from dq_pipeline.clean.reference import Reference
from dq_pipeline.config.errors import DqError
from dq_pipeline.models.proposals import OpenItem
from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline.review.item_update import ItemUpdate, update_items
from dq_pipeline.review.items import Item, ReviewColumn
from dq_pipeline.review.page import Access, ReviewPage
from dq_pipeline.review.service import ReviewService, open_reviews

HOME = "http://127.0.0.1:3100"
TOKEN = "a token for this test"
CITIES = Reference([("São Paulo", ""), ("Santos", ""), ("=Rio", "")], {"SP": "São Paulo"})


@pytest.fixture(autouse=True)
def _pipeline(bench):
    columns = "columns: {city: {values: [São Paulo, Santos], fill: {from: [note]}}}"
    bench.pipeline(columns, "id,city,note\n1,,the port\n2,,the port\n3,,who knows\n4,Santos,\n")


def item(text, rows=1, origin="queue", value="São Paulo", pipeline="t", kind="fill", within=""):
    opinion = "rejected", value, "filler", 0.37, "It is a street."
    return Item.of(pipeline, origin, OpenItem("city", kind, text, within, rows, *opinion))


def put_items(bench, *items, cities=CITIES):
    with open_reviews(bench.project, write=True) as reviews:
        update_items(
            reviews.store,
            ItemUpdate(items[0].pipeline, "fills", items, [ReviewColumn.of("city", cities)]),
        )


def waiting_decisions(bench):
    with open_reviews(bench.project) as reviews:
        return reviews.waiting_decisions("t")


def answers(bench):
    return [(one.input_text, one.action, one.value, one.origin) for one in waiting_decisions(bench)]


def client(bench, name="tester", **access):
    app = ReviewPage(bench.project, Access(**access), name).app()
    return TestClient(app, HOME, headers={"origin": HOME})


def decide(page, one, action, value="", **options):
    form = {"item": one.item_id, "action": action, "value": value}
    return page.post("/decide", data=form, **options)


def exported(bench, *options):
    text = bench.dq("review", "export", *options).stdout_bytes.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def imported(bench, rows, delimiter=",", name="tester"):
    path = bench.folder / "answers.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return bench.dq("review", "import", path, "--name", name)


def test_items_are_paged_most_rows_first_and_filtered(bench):
    put_items(bench, *(item(f"note {rows}.", rows) for rows in range(1, 31)))
    put_items(bench, item("elsewhere", pipeline="u", kind="spelling"))
    page = client(bench)
    first, last = page.get("/?pipeline=t").text, page.get("/?pipeline=t&page=99").text
    assert first.index("note 30.") < first.index("note 6.")
    assert "note 5." in last and "note 5." not in first and "elsewhere" not in last
    assert page.get("/?kind=spelling&page=x").text.count("<article>") == 1


def test_data_is_text_and_the_candidate_is_marked(bench):
    put_items(bench, item("<b>SAO  paulo</b>, sp, spa"))
    shown = client(bench).get("/")
    assert "&lt;b&gt;<mark>SAO  paulo</mark>&lt;/b&gt;, <mark>sp</mark>, spa" in shown.text
    assert "0.37" in shown.text and "It is a street." in shown.text
    assert "default-src 'none'" in shown.headers["content-security-policy"]


def test_the_audit_is_blind_in_order_and_not_labelled_by_the_queue(bench):
    audit = item("drawn first", 1, "audit"), item("drawn second", 9, "audit")
    queued = item("drawn first"), item("drawn second")
    put_items(bench, *audit, *queued)
    page = client(bench)
    decide(page, queued[0], "accept")
    decide(page, queued[0], "accept")
    shown = page.get("/?tab=audit").text
    assert shown.index("drawn first") < shown.index("drawn second")
    for opinion in ("0.37", "rejected", "street"):
        assert opinion not in shown + str(exported(bench, "--audit"))
    decide(page, audit[1], "correct", "santos")
    assert answers(bench) == [
        ("drawn first", "accept", "São Paulo", "queue"),
        ("drawn second", "correct", "Santos", "audit"),
    ]
    assert exported(bench) == []


def test_answers_that_cannot_stand_are_refused(bench):
    stale, decided, bare = item("a", value="Santos"), item("b"), item("c", value=None)
    cities = Reference([("São Paulo", "SP"), ("Santos", "SP"), ("Rio", "RJ")], {}, "state")
    within = item("d", within="sp")
    put_items(bench, item("a"), decided, bare, within, cities=cities)
    page = client(bench)
    decide(client(bench, "ann"), decided, "unknown")
    for answer, cause in [
        ((stale, "accept"), "no longer open"),
        ((decided, "accept"), "ann has already decided"),
        ((bare, "accept"), "no proposal"),
        ((bare, "correct", "Santso"), "Did you mean"),
        ((bare, "undo"), "is no decision"),
        ((within, "correct", "Rio"), "is not a value of city"),
    ]:
        refused = decide(page, *answer)
        assert refused.status_code == 409 and cause in refused.text
    assert decide(page, bare, "correct", "x" * 70_000).status_code == 413
    assert answers(bench) == [("b", "unknown", None, "queue")]


def test_a_decision_made_during_a_run_survives_its_restocking(bench):
    put_items(bench, item("a"), item("b"))
    decide(client(bench), item("a"), "accept")
    put_items(bench, item("a"), item("b"))
    assert [row["text"] for row in exported(bench)] == ["b"]
    assert len(waiting_decisions(bench)) == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://127.0.0.1:3000"},
        {"origin": "null"},
        {"host": "other.test", "origin": "http://other.test"},
    ],
)
def test_other_sites_cannot_post(bench, headers):
    put_items(bench, item("a"))
    page = client(bench)
    assert decide(page, item("a"), "accept", headers=headers).status_code == 403
    assert page.get("/", headers={"host": "other.test"}).status_code == 403
    assert waiting_decisions(bench) == []


def test_another_address_needs_a_token(bench):
    with pytest.raises(DqError, match="needs a token"):
        Access(host="0.0.0.0")
    assert "at least 16" in bench.dq("review", "--token", "short").stderr
    put_items(bench, item("private"))
    page = client(bench, token=TOKEN)
    assert "private" not in page.get("/").text
    assert page.post("/enter", data={"token": "é"}).status_code == 401
    assert decide(page, item("private"), "accept").status_code == 401
    assert "Give your name" in page.post("/enter", data={"token": TOKEN, "name": "  "}).text
    assert "private" in page.post("/enter", data={"token": TOKEN, "name": "tester nº 2"}).text
    decide(page, item("private"), "accept")
    assert [one.decided_by for one in waiting_decisions(bench)] == ["tester nº 2"]


def test_a_sheet_is_inert_and_comes_back_as_a_workbook(bench):
    put_items(bench, item("=1+1", 3), item("two\nlines", 2), item("left alone", value="=Rio"))
    rows = exported(bench)
    assert (rows[0]["text"], rows[2]["proposal"]) == ("'=1+1", "'=Rio")
    rows[0]["decision"], rows[1]["value"] = "Accept", "'=Rio"
    book = openpyxl.Workbook()
    for cells in [rows[0].keys(), *(row.values() for row in rows)]:
        book.active.append(list(cells))
    book.save(bench.folder / "a.xlsx")
    assert "New decisions: 2" in bench.dq("review", "import", bench.folder / "a.xlsx").stdout
    assert "New decisions: 0" in imported(bench, rows, ";").stdout
    assert answers(bench) == [
        ("=1+1", "accept", "São Paulo", "queue"),
        ("two\nlines", "correct", "=Rio", "queue"),
    ]


def test_one_bad_line_imports_nothing(bench):
    put_items(bench, item("a", 3), item("b", 2), item("c"))
    rows = exported(bench)
    rows[0]["decision"], rows[1]["value"], rows[2]["decision"] = "accept", "Paris", "maybe"
    result = imported(bench, rows)
    assert result.exit_code == 1
    assert "answers.csv:3: 'Paris'" in result.stderr and "answers.csv:4: 'maybe'" in result.stderr
    assert waiting_decisions(bench) == []
    assert "exists" in bench.dq("review", "export", "--out", bench.folder / "answers.csv").stderr


def test_a_run_takes_decisions_in_once_and_an_undo_takes_them_back(bench, monkeypatch):
    def requested():
        sensor = project_definitions(project).get_sensor_def("t_on_review")
        assert sensor.default_status == dg.DefaultSensorStatus.RUNNING
        context = dg.build_sensor_context(instance=dg.DagsterInstance.ephemeral())
        return isinstance(sensor(context), dg.RunRequest)

    def reviewed():
        return bench.sql("SELECT id, city FROM judged_t WHERE city_source = 'review' ORDER BY id")

    def crash(*_):
        raise DqError("the power went")

    bench.run()
    project, file = bench.project, bench.folder / "pipelines/t.yaml"
    assert not requested()
    imported(bench, [exported(bench)[0] | {"value": "Santos"}])
    sound = file.read_text()
    file.write_text(f"{sound}\nschedul: hourly\n")
    assert not requested(), "a run that cannot load its file would use up the decision's run key"
    file.write_text(sound)
    [decision] = waiting_decisions(bench)
    with monkeypatch.context() as patched:
        patched.setattr(ReviewService, "mark_imported", crash)
        assert bench.attempt().errors
    assert requested()
    bench.run()
    assert not requested()
    assert reviewed() == [("1", "Santos"), ("2", "Santos")]
    assert bench.sql("SELECT decided_by FROM decisions") == [("tester",)]

    page = client(bench)
    assert decision.decision_id in page.get("/?tab=decided").text
    page.post("/undo", data={"decision": decision.decision_id})
    bench.run()
    assert reviewed() == []
    assert [row["text"] for row in exported(bench)] == ["the port", "who knows"]
