"""Each `format_N.zip` is a project of that stored format, with a decision that waits for a run."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from dq_pipeline_tests import (
    faults,
    scripted_models,  # noqa: F401
)
from dq_pipeline_tests.state.test_faults import POINTS, result
from dq_pipeline_tests.workbench import Workbench, finding

pytestmark = pytest.mark.slow

KEPT = ("raw_t", "loads", "quality_results", "decisions", "dq_answers", "dq_verdicts")


def unpacked(name, folder):
    with zipfile.ZipFile(Path(__file__).parents[1] / f"data/{name}.zip") as archive:
        archive.extractall(folder)
    return Workbench.existing(folder)


@pytest.fixture
def stored(tmp_path):
    return unpacked("format_1", tmp_path)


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
        width = len(next(iter(rows)))
        assert rows <= {row[:width] for row in stored.sql(f"SELECT * FROM {name}")}, name
    assert stored.sql("SELECT DISTINCT pipeline, partition FROM quality_results") == [("t", None)]


def test_format_2_opens_whole(tmp_path):
    """It also has a held delivery, an audit label, a cell set in review, and an erased key."""
    stored, kept = unpacked("format_2", tmp_path), (*KEPT, "dq_audit", "dq_erased_keys")
    before = {name: set(stored.sql(f"SELECT * FROM {name}")) for name in kept}
    assert all(before.values())
    stored.write("in/c.csv", "id,colour,size,note\n7,red,2,\n")
    summary = stored.run().as_json()
    counts = "loaded", "quarantined", "superseded", "erased", "model_calls"
    assert [summary[name] for name in counts] == [11, 1, 1, 3, 0]
    assert stored.sql("SELECT id, colour, colour_source, size FROM judged_t ORDER BY id") == [
        (1, "red", "source", 3),
        (2, "blue", "review", 1),
        (3, "blue", "review", 5),
        (4, "green", "matched", 9),
        (5, "green", "review", 4),
        (6, "red", "correction", 4),
    ]
    for name, rows in before.items():
        width = len(next(iter(rows)))
        assert rows <= {row[:width] for row in stored.sql(f"SELECT * FROM {name}")}, name


def test_a_totals_row_that_format_2_published_leaves_once_that_is_accepted(tmp_path):
    """Its a.csv ends in `Total,7`. Its b.csv has a shop called Total Care."""
    stored = unpacked("format_2_totals", tmp_path)
    assert "1 withdrawn" in stored.dq("plan").stdout
    assert finding(stored.attempt(), "published_rows_kept")[0] == "fail"
    stored.dq("accept", "t")
    assert stored.run().as_json()["superseded"] == 3
    shops = stored.sql("SELECT shop FROM judged_t ORDER BY 1")
    assert shops == [("Bern",), ("Oslo",), ("Rome",), ("Total Care",)]


def test_a_check_per_delivery_only_reports_on_what_format_1_published(stored):
    path = stored.folder / "pipelines/t.yaml"
    settings = YAML(typ="safe").load(path)
    settings["checks"] = [{"row_count": {"per": "delivery", "fail": {"above": 0}, "block": True}}]
    path.write_text(json.dumps(settings))
    report = stored.run()
    assert (finding(report, "row_count")[0], report.as_json()["published"]) == ("fail", 6)


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_files_that_the_first_release_misread_are_read_again(tmp_path, mode):
    """Its files are those of `data/misread`, with a sound one, and a copy of the workbook."""
    bench = unpacked("format_1_misread", tmp_path)
    files, settings = tmp_path / "pipelines/in", (tmp_path / "pipelines/t.yaml").read_text()
    bench.write("t.yaml", settings.replace("replace", mode))
    (files / "merged.xlsx").rename(files / "renamed.xlsx")

    def published(cells):
        return bench.sql(
            f"SELECT {cells} FROM judged_t WHERE COALESCE({cells}) NOT NULL ORDER BY 1"
        )

    assert published("kg") == [(12.5,), (1125,)]
    before = set(bench.sql("SELECT _row FROM raw_t"))
    bench.run()
    assert published("kg") == [(1.125,), (12.5,)]
    assert published("name") == [("ann",), ("bob",)]
    assert published("region") == [("North",)] * 3 + [("South",)] * 2
    assert published("id, id_2") == [("event-1", "user-7"), ("event-2", "user-9")]
    assert published('"Sales Units"') == [("100",)] * 4
    assert [day[:4] for (day,) in published("valid_to")] == ["0001", "9999"]
    assert before < set(bench.sql("SELECT _row FROM raw_t"))
    assert bench.sql("SELECT COUNT(*), COUNT(DISTINCT _load) FROM raw_t WHERE sound = 'y'") == [
        (1, 1)
    ]

    events = bench.sql("SELECT COUNT(*) FROM loads")
    assert bench.run().facts["new_rows"] == 0
    assert bench.sql("SELECT COUNT(*) FROM loads") == events
    bench.write("in/weights.xlsx", (files / "weights.xlsx").read_bytes())
    bench.run()
    assert published("kg") == [(1.125,), (12.5,)]
    bench.dq("unload", "t", "renamed.xlsx")
    bench.run()
    assert published("store") == [("North",)] * 2 + [("South",)] * 2


def test_what_format_1_published_is_known_though_format_2_never_published(stored):
    stored.dq("accept", "t")  # Any command that writes.
    unplaced = """json_merge_patch(content, '{"position": null, "fills_version": null}')"""
    stored.sql(f"UPDATE dq_state SET content = {unplaced} WHERE name = 'build judged'")
    stored.sql("UPDATE dq_state SET content = '2' WHERE name = 'format'")
    assert {found["status"] for found in stored.checks().values()} <= {"pass", "warn"}
    test_a_check_per_delivery_only_reports_on_what_format_1_published(stored)


def test_a_newer_format_is_refused_and_left_as_it_is(stored):
    stored.sql("UPDATE dq_state SET content = '4' WHERE name = 'format'")
    stored.write("in/b.csv", "id\n9\n")
    assert "stored format 4, and this release reads formats up to 3" in stored.attempt().errors[0]
    assert stored.dq("check").exit_code == 1
    assert stored.sql("SELECT COUNT(*) FROM raw_t") == [(11,)]


def test_format_1_can_be_read_before_it_is_migrated(stored):
    assert {one["status"] for one in stored.checks().values()} <= {"pass", "warn"}
    assert "ai_fill" in stored.dq("explain", "t", "2").stdout
    assert stored.dq("grade", "t").exit_code == 0
    assert stored.sql("SELECT content FROM dq_state WHERE name = 'format'") == [("1",)]


def test_format_1_takes_a_new_file_as_a_patch_once_it_has_been_rebuilt(stored):
    assert stored.run().rebuilds["t"] == "another version of dq built it"
    header = next(stored.folder.glob("pipelines/in/*")).read_text().splitlines()[0]
    stored.write("in/z.csv", f"{header}\n9{',' * header.count(',')}\n")
    report = stored.run()
    assert (report.facts["new_rows"], report.rebuilds) == (1, {})


def test_a_migration_that_is_killed_goes_on(stored, tmp_path_factory):
    def fresh():
        folder = shutil.copytree(stored.folder, tmp_path_factory.mktemp("copy") / "project")
        return Workbench.existing(folder)

    calm = fresh()
    with faults.intercepting(calm) as statements:
        calm.run()
    writes = [at for at, text in enumerate(statements) if not text.startswith(("SELECT", "DESC"))]
    for at in (*writes[:2], *writes[2 :: max(1, len(writes) // POINTS)]):
        bench = fresh()
        assert faults.run_apart(bench, at, faults.kill) is None
        assert bench.run().as_json()["model_calls"] == 0
        assert result(bench) == result(calm), statements[at][:200]
