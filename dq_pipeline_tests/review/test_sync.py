"""A run fetches rows only for the review items that have changed."""

import pytest

from dq_pipeline.review.items import EXAMPLES, LEADING_COLUMNS
from dq_pipeline.review.rows import RowFinder
from dq_pipeline.review.service import open_reviews

SETTINGS = """
    key: id
    max_quarantined: 100%
    corrections: fixes.csv
    columns:
      town: {values: [Madrid], standardize: true}
      size: {type: integer}
"""


def cards(bench):
    with open_reviews(bench.project) as reviews:
        return reviews.items("queue") + reviews.items("quarantine")


@pytest.fixture
def fetches(bench, monkeypatch):
    """Counts the statements that name rows, after a first run."""
    bench.write("fixes.csv", "id,size\n")
    bench.pipeline(SETTINGS, "id,town,size\n1,Narnia,1\n2,Madrid,big\n3,Madrid,3\n")
    bench.run()
    read, calls = RowFinder._read, []
    monkeypatch.setattr(RowFinder, "_read", lambda *given: calls.append(1) or read(*given))
    return calls


def test_a_file_that_opens_nothing_fetches_no_row(bench, fetches):
    before = cards(bench)
    bench.write("in/b.csv", "id,town,size\n4,Madrid,4\n")
    assert bench.run().facts["published"] == 3
    assert (fetches, cards(bench)) == ([], before)
    assert [[row.name for row in card.rows] for card in before] == [["id 1"], ["id 2"]]


def test_a_changed_row_that_no_card_shows_fetches_no_row(bench, fetches):
    before = cards(bench)
    bench.write("fixes.csv", "id,size\n3,4\n")
    assert bench.run().published.changed == 1
    assert (fetches, cards(bench)) == ([], before)


def test_variants_keep_their_rows_over_several_files(bench, fetches):
    for at, town in enumerate(["NARNIA", "Madrid", "NARNIA", "Narnia", "narnia"], start=4):
        bench.write(f"in/b{at}.csv", f"id,town,size\n{at},{town},1\n")
        bench.run()
    patched = cards(bench)
    bench.run(full_refresh=True)
    assert patched == cards(bench)
    assert sorted(row.name[3:] for row in patched[0].rows) == list("14678")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("in/b.csv", "id,town,size\n4,Narnia,4\n5,Oz,tiny\n"),
        ("in/b.csv", "id,town,size\n1,Madrid,4\n2,Madrid,5\n"),
        ("in/b.csv", "id,town,size\n4,NARNIA,4\n"),
        ("in/a.csv", "id,town,size\n1,Narnia,9\n2,Madrid,huge\n3,Madrid,3\n"),
        ("fixes.csv", "id,size\n1,7\n"),
    ],
    ids=["new items", "repeated keys", "another spelling", "replaced file", "correction"],
)
def test_the_cards_are_those_of_a_rebuild(bench, fetches, file, content):
    before = cards(bench)
    bench.write(file, content)
    bench.run()
    patched = cards(bench)
    bench.run(full_refresh=True)
    assert before != patched == cards(bench)


def test_a_row_that_becomes_an_example_gets_all_its_cells(bench):
    notes = ",".join(f"note{at}" for at in range(LEADING_COLUMNS))
    rows = "".join(f"{at},Narnia,1,{notes}\n" for at in range(EXAMPLES + 2))
    bench.write("fixes.csv", "id,town\n")
    bench.pipeline(SETTINGS, f"id,town,size,{notes}\n{rows}")
    bench.run()
    bench.write("fixes.csv", "id,town\n0,Madrid\n")
    assert not bench.run().rebuilds
    patched = cards(bench)
    bench.run(full_refresh=True)
    assert patched == cards(bench)
    assert len(patched[0].rows[EXAMPLES - 1].cells) == LEADING_COLUMNS + 3
