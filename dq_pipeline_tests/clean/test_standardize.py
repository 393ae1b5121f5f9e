import pytest

from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.repairs.distance import Speller
from dq_pipeline.review.service import open_reviews
from dq_pipeline_tests import scripted_models  # noqa: F401
from dq_pipeline_tests.workbench import finding

JUDGE = {"type": "scripted", "model": "judge"}
TOWNS = [
    *[("Madrid", "M"), ("Valencia", "V"), ("Palencia", "V"), ("Toledo", "M"), ("León", "M")],
    *[("Zone 1", "M"), ("Plan A", "M"), ("typical", "M"), ("Ibirá", "SP"), ("Ipirá", "BA")],
    *[("N", "M"), ("AB", "M"), ("10", "M"), ("Paid", "M"), ("Phase II", "M"), ("Gambia", "M")],
    *[("Santo André", "SP"), ("São Paulo", "SP")],
]


@pytest.mark.parametrize(
    ("typed", "group", "meant"),
    [
        ("Madrd", "M", "Madrid"),
        ("Mardid", "", "Madrid"),
        ("Madrid, España", "M", "Madrid"),
        ("madrd (ES)", "M", "Madrid"),
        ("madrd (capital)", "M", None),
        ("Toledo, Ohio", "M", None),
        ("Valencia, Venezuela", "V", None),
        ("santo andre sp", "SP", "Santo André"),
        ("santo andre / sao paulo", "SP", "Santo André"),
        ("Madrid / Toledo", "M", None),
        ("Balencia", "V", None),
        ("Madrd", "V", None),
        *((typed, "M", None) for typed in ("N/A", "A/B", "AB-", "10,000", "≥10", "10 - 25")),
        *(
            (typed, "M", None)
            for typed in ("Paid (partially)", "Phase III", "Phase I/II", "Zambia")
        ),
        ("Lyon", "M", None),
        ("Zone 2", "M", None),
        ("Plan B", "M", None),
        ("atypical", "M", None),
        ("ipira", "SP", None),
        ("4482255", "SP", None),
        ("???", "SP", None),
    ],
)
def test_a_spelling_is_resolved_only_when_one_value_clearly_wins(typed, group, meant):
    found = Speller(Reference(TOWNS, {}, "state")).resolve(typed, group)
    assert (found and found.value) == meant


@pytest.mark.parametrize(
    ("typed", "listed"),
    [
        *[("Iceland", "Ireland"), ("Austria", "Australia"), ("Palencia Norte", "Valencia Norte")],
        *[("hypotension", "hypertension"), ("Sales Manger", "Sales Manager"), ("Niger", "Nigeria")],
        *[("Paid (twice)", "Paid"), ("Shipped - returned", "Shipped"), ("Madrid?", "Madrid")],
        *[("Vitamin D", "Vitamin"), ("Type AB - ", "Type AB"), ("Group A+ B", "Group A B+")],
        *[("Tablet 1.5 mg", "Tablet 15 mg"), ("Tablet 5 mcg", "Tablet 5 mg"), ("(500)", "500")],
        *[("x ≠ y always", "x = y always"), ("Zone -5", "Zone 5"), ("Area m²", "Area m³")],
        *[("कामल नगर", "कमल नगर"), ("ข้าวสาร", "ขาวสาร"), ("カラスのコップ", "ガラスのコップ")],
        *[("東京都北区役所前", "東京都港区役所前"), ("Новый край", "Новый краи")],
    ],
)
def test_a_text_with_a_meaning_of_its_own_is_left_for_review(typed, listed):
    reference = Reference([(listed, None)], {})
    assert (reference.match(typed), Speller(reference).resolve(typed, "")) == (None, None)


STEMS = ("Ash", "Brad", "Whit", "Stan", "Hal", "Wal", "Hor", "Nor", "Mor", "Bur", "Hol", "Wel")
VILLAGES = [stem + end for stem in STEMS for end in ("ford", "wick", "stead", "stow", "combe")]


def test_a_name_that_is_built_like_the_listed_ones_goes_to_review(bench):
    listed = [name for name in VILLAGES if name != "Holwick"]
    bench.pipeline(
        f"columns: {{town: {{values: {listed}, standardize: true}}}}",
        "id,town\n1,Holwick\n2,Halwcik\n3,Bradfrd\n",
    )
    bench.run()
    mended = [("Halwick", "matched"), ("Bradford", "matched")]
    assert published(bench) == [("Holwick", "source"), *mended]
    assert bench.sql("SELECT input_text FROM review_queue") == [("Holwick",)]


def test_no_name_that_is_left_out_of_a_crowded_list_becomes_its_neighbour():
    for name in VILLAGES:
        others = Reference([(other, None) for other in VILLAGES if other != name], {})
        assert Speller(others).resolve(name, "") is None, name


@pytest.mark.parametrize(
    ("values", "word", "typo"),
    [
        (["Casado", "Soltero", "Viudo"], "Cansado", "Casdao"),
        (["Poisson", "Viande", "Légume"], "Poison", "Poissno"),
        (["Bestellt", "Geliefert", "Storniert"], "Bestelle", "Bestlelt"),
        (["Comprimento", "Largura", "Altura"], "Cumprimento", "Comprimetno"),
    ],
)
def test_a_word_of_the_lists_own_language_is_no_typo(values, word, typo):
    speller = Speller(Reference([(value, None) for value in values], {}))
    assert speller.resolve(word, "") is None
    assert speller.resolve(typo, "").value == values[0]


def test_a_spelling_is_no_typo_while_it_is_about_as_common_as_its_neighbour(bench):
    def deliver(name, town, rows):
        bench.write(f"in/{name}.csv", "id,town\n" + f"{name},{town}\n" * rows)
        rebuilt = bool(bench.run().rebuilds)
        return rebuilt, bench.sql("SELECT DISTINCT town FROM t ORDER BY 1")

    bench.pipeline("columns: {town: {values: [Marilia], standardize: true}}")
    assert deliver("a", "Marialia", 6)[1] == [("Marilia",)]
    assert deliver("b", "MARIALIA", 6) == (True, [("MARIALIA",), ("Marialia",)])
    assert deliver("c", "Marilia", 20) == (False, [("MARIALIA",), ("Marialia",), ("Marilia",)])
    assert deliver("d", "Marilia", 20) == (True, [("Marilia",)])


def test_the_provinces_example_settles_its_misspellings_and_none_wrongly(bench):
    bench.example("provinces")
    report = bench.run()
    listed = f"READ_CSV('{bench.folder}/pipelines/provinces.csv')"
    with bench.project.target.warehouse.open({}) as warehouse:
        [rows] = warehouse.run(
            f"""SELECT province_source, province = name, province FROM judged_customers
            JOIN {listed} ON code = postal_code[:2] WHERE province IS NOT NULL"""
        )
    assert {source for source, right, _ in rows if not right} == {"source"}
    nonsense = {"asdf", "???", "12345", "Narnia", "Portugal", "ver factura", "xx", "Lisboa"}
    left = sum(not right and typed not in nonsense for _, right, typed in rows)
    matched = sum(source == "matched" for source, *_ in rows)
    assert matched > 100
    assert matched / (matched + left) >= 0.95
    assert report.facts["duplicates"] == 12
    counted = {record.data["source"] for record in bench.shown().facts["cells"].records}
    assert counted >= {"source", "matched", "copy", "ai_fill"}


def towns(bench, settings="standardize: true", rows="1,Madrd\n2,Narnia\n3,Narnia\n4,the capital"):
    column = f"values: [Madrid, Toledo], checks: [accepted_values], {settings}"
    bench.pipeline(f"columns: {{town: {{{column}}}}}", f"id,town\n{rows}\n")


def published(bench):
    return bench.sql("SELECT town, town_source FROM judged_t ORDER BY id")


def test_an_invented_value_is_rejected_and_not_asked_for_again(bench):
    towns(bench)
    bench.target(filler={"type": "scripted", "otherwise": "Atlantis"}, judge=JUDGE)
    report = bench.run()
    assert finding(report, "town_accepted_values")[0] == "fail"
    assert published(bench)[1] == ("Narnia", "source")
    assert bench.sql("SELECT kind, input_text, row_count, verdict FROM review_queue") == [
        ("spelling", "Narnia", 2, "rejected"),
        ("spelling", "the capital", 1, "rejected"),
    ]
    bench.write("in/b.csv", "id,town\n5,Toledo\n")
    assert bench.run().facts["filler_calls"] == 0


def test_a_decision_on_a_spelling_becomes_an_alias(bench):
    towns(bench)
    bench.run()
    with open_reviews(bench.project, write=True) as reviews:
        nonsense, capital = reviews.items("queue", kind="spelling")
        reviews.decide(capital.item_id, "correct", "madrid", "reviewer")
        reviews.decide(nonsense.item_id, "unknown", "", "reviewer")
    bench.write("in/b.csv", "id,town\n5,THE  CAPITAL\n")
    assert bench.run().facts["in_review"] == 0
    assert published(bench)[2:] == [("Narnia", "review"), *[("Madrid", "review")] * 2]
    assert (
        "'the capital' → 'Madrid' (review: correct by" in bench.dq("explain", "t", "a.csv:5").stdout
    )


def test_removing_the_setting_restores_the_typed_values(bench):
    towns(bench)
    bench.target(filler={"type": "scripted", "otherwise": "Toledo"}, judge=JUDGE)
    assert finding(bench.run(), "town_accepted_values")[0] == "pass"
    assert bench.sql("SELECT town FROM t WHERE id = '2'") == [("Narnia",)]
    towns(bench, "")
    bench.run()
    assert [town for town, _ in published(bench)] == ["Madrd", "Narnia", "Narnia", "the capital"]
    assert bench.sql("SELECT COUNT(*) FROM changes") == [(0,)]


def test_copy_comes_first_and_a_default_never_covers_a_cell_that_waits(bench):
    fill = "fill: {copy: other, from: note, default: toledo}"
    bench.pipeline(
        f"columns: {{town: {{values: [Madrid, Toledo], standardize: true, {fill}}}}}",
        "id,town,other,note\n1,,Madrd,Toledo\n2,,?,Madrid\n3,,,no idea\n4,,,\n",
    )
    bench.target(filler={"type": "scripted", "down_after": 0}, judge=JUDGE)
    bench.run()
    assert published(bench) == [("Madrid", "copy"), *[(None, None)] * 2, ("Toledo", "default")]
    bench.target(filler={"type": "scripted"}, judge=JUDGE)
    bench.run()
    assert published(bench)[1:3] == [("Madrid", "ai_fill"), ("Toledo", "default")]
    assert bench.sql("SELECT input_text FROM review_queue") == [("no idea",)]
    assert bench.sql("SELECT COUNT(*) FROM changes WHERE source = 'default'") == [(2,)]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("{values: [Madrid], fill: {default: Madird}}", "is not one of its `values`"),
        ("{type: integer, fill: {default: many}}", "The default 'many' of 'town'"),
        ("{type: integer, fill: {copy: other}}", "give both `type: integer`"),
        ("{fill: {copy: others}}", "no column 'others'"),
    ],
)
def test_a_fill_that_cannot_work_says_why(bench, column, cause):
    bench.pipeline(f"columns: {{town: {column}}}", "town,other\n,3\n")
    assert cause in bench.attempt().errors[0]


def test_a_name_inside_a_spelling_or_a_copy_is_not_taken_for_it(bench):
    bench.pipeline(
        """
        columns:
          town: {values: [Virginia], standardize: true, fill: {from: note}}
          twin: {values: [Virginia], fill: {copy: note}}
        """,
        "id,town,twin,note\n1,,,West Virginia\n2,West Virginia,,\n",
    )
    bench.run()
    assert bench.sql("SELECT town_source, twin FROM judged_t WHERE id = '2'") == [("source", None)]
    assert bench.sql("SELECT COUNT(twin), COUNT(town) FROM judged_t") == [(0, 1)]


def test_a_copy_takes_a_mended_spelling_and_no_open_one(bench):
    rules = "columns: {a: {values: [Madrid], standardize: true}, town: {fill: {copy: a}}}"
    bench.pipeline(rules, "id,a,town\n1,Madrd,\n2,Narnia,\n")
    bench.run()
    assert published(bench) == [("Madrid", "copy"), (None, None)]


def test_a_default_does_not_cover_a_fill_that_waits_for_its_certificate(bench):
    towns(bench, "fill: {from: id, default: Madrid, min_precision: 90%}", "to Toledo,")
    bench.run()
    assert published(bench) == [(None, None)]


@pytest.mark.parametrize("default", ["2020-01-01 00:00", "most_common"])
def test_a_default_time_is_in_the_pipelines_zone(bench, default):
    rules = f"columns: {{seen: {{type: timestamp, fill: {{default: '{default}'}}}}}}"
    bench.pipeline(f"timezone: Europe/Madrid\n{rules}", "id,seen\n1,2020-01-01 00:00\n2,\n")
    bench.run()
    assert bench.sql("SELECT DISTINCT seen::TEXT FROM judged_t") == [("2019-12-31 23:00:00",)]
