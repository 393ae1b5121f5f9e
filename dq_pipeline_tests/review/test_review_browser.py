"""The review page in Chromium."""

import re
import shutil
import subprocess
import sys
from itertools import chain, repeat

import pytest
from playwright.sync_api import expect, sync_playwright

from dq_pipeline.clean.reference import Reference
from dq_pipeline_tests import scripted_models  # noqa: F401
from dq_pipeline_tests.audit.test_grading import paints
from dq_pipeline_tests.compose_services import Services, needs_postgres
from dq_pipeline_tests.orders import TRUE_CITY
from dq_pipeline_tests.review.test_review import TOKEN, answers, exported, imported, item, put_items
from dq_pipeline_tests.review.test_review_decisions import TOWNS, towns
from dq_pipeline_tests.review_server import serving

pytestmark = pytest.mark.slow

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        problems = []
        context.on("weberror", problems.append)
        context.on("console", lambda said: "Security Policy" in said.text and problems.append(said))
        yield context.new_page()
        assert not problems


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def click(locator):
    with locator.page.expect_navigation():
        locator.click()


def current(page):
    return page.locator("article.current blockquote")


def test_reviewed_rows_leave_quarantine(bench, page):
    bench.example("orders")
    bench.run()
    held = bench.sql("SELECT order_id, delivery_note FROM quarantine WHERE delivery_note <> ''")
    cities = {}
    for order_id, note in held:
        cities.setdefault(note.strip(), set()).add(TRUE_CITY[order_id])
    told = {note: min(found) for note, found in cities.items() if len(found) == 1}
    [(open_items,)] = bench.sql("SELECT COUNT(*) FROM review_queue")
    assert told

    settings = bench.project.target.warehouse
    with settings.open({}).hold(bench.schema), settings.open({}) as warehouse:
        warehouse.create_schema(bench.schema)  # Now no other process can open the file.
        with serving(bench) as url:
            page.goto(url)
            left = page.locator("nav [aria-current] span")
            press(page, "x")
            expect(left).to_have_text(str(open_items - 1))
            press(page, "u")
            for done in range(open_items):
                expect(left).to_have_text(str(open_items - done))
                card = page.locator("article.current")
                city = told.get(card.locator("blockquote").text_content())
                button = card.locator(f'button[value="{city}"]')
                if button.count():
                    click(button)
                else:
                    press(page, "a" if city else "x")
            expect(page.locator(".empty")).to_be_visible()

    bench.run()
    expected = {(order, told[note.strip()]) for order, note in held if note.strip() in told}
    reviewed = bench.sql("SELECT order_id, city FROM judged_orders WHERE city_source = 'review'")
    assert set(reviewed) == expected
    assert not {order for order, _ in expected} & {
        order for (order,) in bench.sql("SELECT order_id FROM quarantine")
    }
    assert bench.sql("SELECT COUNT(*) FROM review_queue") == [(0,)]
    assert "by tester at" in bench.dq("explain", "orders", min(expected)[0]).stdout


def test_keys_clicks_and_searches_do_what_they_seem_to(bench, page):
    bench.pipeline(TOWNS)
    names = ["São Paulo", "Barbacena", "Santa Bárbara", *(f"Town {n}" for n in range(400))]
    texts = ["one", "two", "three", "four", "São João", "sao jorge"]
    queue = (item(text, 9 - at) for at, text in enumerate(texts))
    put_items(bench, *queue, cities=Reference([(name, "") for name in names], {}))
    with serving(bench) as url:
        page.goto(url)
        page.keyboard.type("jj")
        for key in "xua":
            press(page, key)
        assert [one[:2] for one in answers(bench)] == [
            ("three", action) for action in ("unknown", "undo", "accept")
        ]

        page.clock.install(time=0)
        page.clock.pause_at(100)
        page.goto(url)
        place = page.get_by_role("button", name="Accept").first.bounding_box()
        with page.expect_navigation():
            page.mouse.click(place["x"] + 5, place["y"] + 5)
        page.clock.run_for(350)
        place = page.get_by_role("button", name="Accept").first.bounding_box()
        page.mouse.click(place["x"] + 5, place["y"] + 5)
        page.clock.resume()
        expect(page.locator("body")).not_to_have_class("settling")
        expect(current(page)).to_have_text("two")
        assert len(answers(bench)) == 4

        page.keyboard.type("cbarb")
        expect(page.locator(".current .found button")).to_have_text(names[1:3])
        press(page, "Enter")
        expect(page.get_by_role("alert")).to_contain_text("Did you mean 'Barbacena'")
        expect(page.locator(".current input[name=value]")).to_have_value("barb")
        assert page.reload().status == page.goto(f"{url}/decide").status == 200
        page.keyboard.type("ca barb")
        expect(page.locator(".current .found button")).to_have_text(names[2:3])
        page.keyboard.press("ArrowDown")
        press(page, "Enter")
        assert answers(bench)[-1][:3] == ("two", "correct", "Santa Bárbara")

        page.keyboard.type("/SAO jo")
        expect(page.locator("blockquote")).to_have_text(texts[4:])
        expect(page).to_have_url(re.compile(r"q=SAO\+jo"))
        page.keyboard.press("Escape")
        page.keyboard.press("S")
        press(page, "a")
        expect(page.get_by_role("status")).to_contain_text("Saved 2 answers")

        page.goto(f"{url}/?tab=decided")
        press(page, "u")
        page.keyboard.press("u")
        expect(page.get_by_role("status")).to_contain_text("Undone")
        press(page, "x")
        assert [one[1] for one in answers(bench)[-3:]] == ["accept", "undo", "unknown"]


def test_an_answer_after_signing_out_is_said_not_to_be_saved(bench, page):
    bench.pipeline(TOWNS)
    put_items(bench, item("one"))

    def sign_in(name):
        page.get_by_label("Your name").fill(name)
        page.get_by_label("Token").fill(TOKEN)
        press(page, "Enter")

    with serving(bench, "--token", TOKEN) as url:
        page.goto(url)
        sign_in("   ")
        expect(page.get_by_role("alert")).to_contain_text("Give your name")
        sign_in("Ann")
        other = page.context.new_page()
        other.goto(url)
        click(other.get_by_role("button", name="Sign out"))
        press(page, "a")
        expect(page.get_by_role("alert")).to_contain_text("Not saved")
    assert answers(bench) == []


def test_rows_are_answered_one_by_one_and_junk_and_quarantine_are_mended(bench, page):
    rules = TOWNS.replace("}}\n", "}, size: {type: integer}}\n")
    rows = "1,ver factura,28001,1\n2,ver factura,45001,1\n3,zzz,,1\n4,Madrid,,ten\n"
    bench.pipeline(rules, f"id,town,zip,size\n{rows}")
    bench.run()
    with serving(bench) as url:
        page.goto(url)
        expect(page.locator(".current .examples")).to_contain_text("zip45001")
        page.keyboard.press("r")
        for town in ("madrid", "toledo"):
            page.keyboard.type(town)
            press(page, "Enter")
        expect(current(page)).to_have_text("zzz")
        press(page, "e")
        click(page.get_by_role("link", name="Quarantine"))
        page.keyboard.type("c10")
        page.get_by_label("Why").fill("on the invoice")
        press(page, "Enter")
        expect(page.locator("ins")).to_have_text("10")
    bench.run()
    decided = [("Madrid", "review"), ("Toledo", "review"), (None, "review")]
    assert towns(bench) == [*decided, ("Madrid", "source")]


def test_a_conflict_is_resolved_and_a_published_answer_is_found_and_changed(bench, page):
    bench.pipeline(TOWNS, "id,town\n1,S. José\n2,S. JOSÉ\n3,s. jose\n")
    bench.target(filler={"type": "scripted", "otherwise": "Toledo"})
    bench.run()
    bench.target()  # The page's own process does not know the test's models.
    with serving(bench) as url:
        page.goto(url)
        expect(page.locator("article .rows")).to_have_text(["settles 3 rows"])
        press(page, "1")
        click(page.get_by_role("link", name="Audit"))
        press(page, "a")
        expect(page.get_by_role("alert")).to_contain_text("waits under Conflicts")
        click(page.get_by_role("link", name="Conflicts"))
        press(page, "2")
        press(page, "u")
        expect(page.get_by_role("status")).to_contain_text("Madrid, by tester, stands again")
        bench.run()
        assert towns(bench) == [("Madrid", "review")] * 3

        page.goto(f"{url}/?tab=decided")
        page.keyboard.type("/josef")
        expect(page.locator(".empty")).to_have_text("Nothing matches.")
        page.keyboard.press("Backspace")
        expect(current(page)).to_have_text(re.compile("jos", re.IGNORECASE))
        page.keyboard.press("Escape")
        press(page, "u")
        press(page, "a")
        bench.run()
        assert towns(bench) == [("Toledo", "review")] * 3

        bench.pipeline(TOWNS.replace("Toledo", "Soria"))
        bench.run()
        page.goto(f"{url}/?tab=decided")
        expect(page.locator("article .score")).to_have_text(["no longer applies"])


def test_withheld_fills_put_the_audit_first(bench, page):
    paints(bench, "min_precision: 95%")
    bench.run()
    bench.target()  # The page's own process does not know the test's models.
    with serving(bench) as url:
        page.goto(url)
        expect(page.locator("nav [aria-current]")).to_contain_text("Audit")
        expect(page.locator(".current .text")).to_contain_text("note")
        remaining = int(re.search(r"(\d+) more clean", page.locator(".progress").inner_text())[1])
        press(page, "a")
        expect(page.locator(".progress")).to_contain_text(f"{remaining - 1} more clean labels")
        page.keyboard.press("j")
        press(page, "a")
        expect(page.locator(".progress")).to_contain_text("A skipped item holds back 1 later")


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=needs_postgres)])
def test_two_people_decide_while_a_run_works(bench, page, tmp_path_factory, monkeypatch, store):
    texts = [
        "Narnia",
        "Gondor",
        "Mordor",
        "Lilliput",
        "Camelot",
        "Atlantis",
        "Utopia",
        "Avalon",
        "Rohan",
        "Shire",
    ]
    rows = "".join(f"{at},{text}\n" for at, text in enumerate(texts))
    bench.pipeline(f"{TOWNS}scan: true", f"id,town\n{rows}")
    bench.run()
    first = exported(bench)[0]
    for name, town in (("cy", "Madrid"), ("di", "Toledo")):
        imported(bench, [first | {"value": town}], name=name)  # Into the file.
    with Services(tmp_path_factory.mktemp("dagster") / "home", bench.folder) as services:
        if store == "postgres":
            services.start("postgres")
            services.wait_until_healthy("postgres")
            for name in ("DQ_REVIEW_STORE", "DQ_REVIEW_STORE_PASSWORD"):
                monkeypatch.setenv(name, services.environment("review")[name])
            bench.run()
            shutil.rmtree(bench.folder / ".dq")
        ann, bob = page, page.context.new_page()
        command = [sys.executable, "-m", "dq_pipeline", "run", "--project", str(bench.folder)]
        with serving(bench, "--name", "ann") as hers, serving(bench, "--name", "bob") as his:
            ann.goto(hers)
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
                # One item as each step of the run starts, and the rest after it.
                for answered, _ in enumerate(chain(run.stderr, repeat(""))):
                    bob.goto(his)
                    expect(bob.locator("nav .queue span")).to_have_text(str(9 - answered))
                    if answered == 9:
                        break
                    text = current(bob).text_content()
                    expect(current(ann)).to_have_text(text)
                    press(ann, "1")
                    press(bob, "2")
                    expect(bob.get_by_role("alert")).to_contain_text("ann has already decided")
                run.communicate()
            assert run.returncode == 0
            bench.run()
            assert towns(bench) == [("Madrid", "review")] * 10
            bob.goto(f"{his}/?tab=conflicts")
            expect(bob.locator("article")).to_have_count(10)
            press(bob, "2")
        bench.run()
        assert sorted(towns(bench))[-2:] == [("Madrid", "review"), ("Toledo", "review")]
