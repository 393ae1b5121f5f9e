"""`extract`: a model chooses among what the text holds."""

from datetime import date

import pytest

from dq_pipeline.clean.open_cells import Candidates
from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.settings import ColumnRules
from dq_pipeline_tests import scripted_models  # noqa: F401

DELIVERED = "columns: {delivered_on: {type: date, fill: {from: note, extract: true}}}"


def filled(bench, column):
    return [one for (one,) in bench.published(column)]


@pytest.mark.parametrize(
    ("kind", "text", "values"),
    [
        ("date", "3rd of March, 2026, or 2026-03-04; not 31/02/2026", ["2026-03-03", "2026-03-04"]),
        ("date", "on 03/04/2026", []),
        ("integer", "box A-17 held 12, 3-5 days after 2026-01-02 at 10:30", ["12"]),
        ("decimal", "paid $1,250.50.", ["1250.5"]),
        ("float", "1 1/2 kg, 1.5k, 1.2 million, <5, 5 to 7, 8+, but 9kg", ["9.0"]),
        ("timestamp", "2026-03-04 10:00 +02:00 and left", ["2026-03-04 08:00:00"]),
        ("timestamp", "2026-03-04T10:00:00-0500", ["2026-03-04 15:00:00"]),
        ("timestamp", "2026-03-04 10:00 IST, 2026-03-05 10:00-12:00", []),
        ("text", "parcel BR-2210X, left at door", ["BR-2210X"]),
    ],
)
def test_candidates_are_whole_and_read_one_way(kind, text, values):
    reader = Reader(ColumnRules(type=kind), kind, None, "UTC")
    assert list(Candidates(reader, None)(text).values()) == values


def test_without_known_rows_only_a_date_that_the_text_names_is_published(bench):
    notes = [
        "ordered 2026-01-02; delivered on 5 January 2026",
        "ordered 2026-01-02",
        "not delivered on 2026-01-05",
        "will be delivered 2026-01-09",
        "delivered yesterday",
    ]
    bench.pipeline(DELIVERED, "note,delivered_on\n" + "".join(f"{note},\n" for note in notes))
    assert bench.run().facts["in_review"] == 4
    assert filled(bench, "delivered_on") == [date(2026, 1, 5), *[None] * 4]


def test_known_rows_teach_which_date_is_meant(bench):
    note = "saiu em 2026-01-{0:02}; chegou em 2026-02-{0:02}".format
    rows = "".join(f"{note(day)},2026-02-{day:02}\n" for day in range(1, 21))
    bench.pipeline(DELIVERED, f"note,delivered_on\n{rows}{note(25)},\nsaiu em 2026-01-26,\n")
    bench.run()
    assert filled(bench, "delivered_on")[-2:] == [date(2026, 2, 25), None]


def test_a_pattern_gives_the_candidates_and_a_model_cannot_invent_one(bench):
    settings = r"columns: {code: {fill: {from: note, extract: 'ref (\w+)'}}}"
    bench.pipeline(settings, "note,code\nsee ref AB and 12,\nnothing,\n")
    bench.run()
    assert filled(bench, "code") == ["AB", None]
    judge = {"type": "scripted", "model": "judge"}
    bench.target(filler={"type": "scripted", "reply": '{"value": "ZZ"}'}, judge=judge)
    bench.attempt()
    assert "ZZ" not in filled(bench, "code")
