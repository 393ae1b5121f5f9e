"""Votes, `where` and formulas beside people's answers and models' values, on every engine."""

import pytest

from dq_pipeline.review.service import open_reviews
from dq_pipeline_tests import scripted_models  # noqa: F401

pytestmark = pytest.mark.slow


def rows(*cells, first=0):
    return "".join(f"{at},{own}\n" for at, own in enumerate(cells, first))


def test_a_tie_is_one_question_and_its_answer_votes(bench):
    tie = rows("1,Lyon", "1,Lion", "1,Lyon", "1,Lion")
    bench.pipeline("key: id\ncolumns: {city: {repair: {by: zip}}}", f"id,zip,city\n{tie}")
    assert bench.run().facts["in_review"] == 4
    with open_reviews(bench.project, write=True) as reviews:
        [item] = reviews.items("queue")
        assert item.input_text == "zip: 1\ncity: Lion\ncity: Lyon"
        reviews.decide(item.item_id, "correct", "Lyons", "tester")
    bench.write("in/b.csv", "id,zip,city\n" + rows(*["1,Lion"] * 9, "1,Lyons", "1,", first=4))
    assert bench.run().facts["in_review"] == 0
    assert bench.published("city") == [("Lyons",)] * 15


def test_where_limits_the_votes_the_repairs_and_the_fills(bench):
    rules = """
        columns:
          state: {repair: {by: zip, where: "country = 'US'"}}
          tax: {fill: {from: note, default: none, where: "country = 'US'"}, values: [vat, none]}
    """
    cells = [*["US,1,AL,vat,"] * 3, "US,1,AK,,vat due", "US,1,AL,,", *["DE,1,BY,,vat due"] * 9]
    bench.pipeline(rules, "id,country,zip,state,tax,note\n" + rows(*cells))
    bench.target(filler={"type": "scripted"}, judge={"type": "scripted", "model": "judge"})
    bench.run()
    assert bench.published("state, tax") == [
        *[("AL", "vat")] * 4,
        ("AL", "none"),
        *[("BY", None)] * 9,
    ]


def test_a_computed_cell_follows_a_repair_and_a_models_fill(bench):
    rules = """
        columns:
          price: {type: integer, repair: {by: item}}
          size: {type: integer, values: [2, 7], fill: {from: note}}
          total: {type: integer, compute: price * size}
          gross: {type: integer, compute: total + 1}
          cents: {type: integer, compute: cents * 100 + price - price}
    """
    cells = [*["a,5,2,,1"] * 3, "a,50,2,,1", "a,5,,size 7,1"]
    bench.pipeline(rules, "id,item,price,size,note,cents\n" + rows(*cells))
    bench.target(filler={"type": "scripted"}, judge={"type": "scripted", "model": "judge"})
    bench.run()
    assert bench.published("total, gross, gross_source, cents") == [
        *[(10, 11, "computed", 100)] * 4,
        (35, 36, "ai_computed", 100),
    ]
    logged = "SELECT column_name, after FROM changes WHERE source = 'ai_computed' ORDER BY 1"
    assert bench.sql(logged) == [("gross", "36"), ("total", "35")]
