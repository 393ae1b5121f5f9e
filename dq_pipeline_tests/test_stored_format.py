"""`format_1.zip` is a project as the first release left it, with a decision still in its inbox."""

import zipfile
from pathlib import Path

import pytest

from dq_pipeline_tests import scripted_models  # noqa: F401
from dq_pipeline_tests.workbench import Workbench

KEPT = ("raw_t", "loads", "quality_results", "decisions", "dq_answers", "dq_verdicts")


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "data/format_1.zip") as archive:
        archive.extractall(tmp_path)
    return Workbench.existing(tmp_path)


def test_format_1_opens_whole(stored):
    before = {name: set(stored.sql(f"SELECT * FROM {name}")) for name in KEPT}
    assert all(before.values())
    summary = stored.run().as_json()
    assert (summary["loaded"], summary["superseded"], summary["model_calls"]) == (11, 4, 0)
    assert stored.sql("SELECT id, colour, colour_source, size FROM judged_t ORDER BY id") == [
        (1, "red", "source", 3),
        (2, "blue", "ai_fill", None),
        (3, "blue", "review", 5),
        (4, "green", "matched", 4),
        (5, "green", "review", 4),
        (6, "red", "correction", 4),
    ]
    for name, rows in before.items():
        assert rows <= set(stored.sql(f"SELECT * FROM {name}")), name


def test_a_newer_format_is_refused_and_left_as_it_is(stored):
    stored.sql("UPDATE dq_state SET content = '2' WHERE name = 'format'")
    stored.write("in/b.csv", "id\n9\n")
    assert "stored format 2, and this release reads formats up to 1" in stored.attempt().errors[0]
    assert stored.dq("check").exit_code == 1
    assert stored.sql("SELECT COUNT(*) FROM raw_t") == [(11,)]
