"""Under `dq ui`, an edit that Dagster must load again asks its web server to do so."""

from urllib.parse import urlsplit

import pytest

from dq_pipeline.orchestration.reloading import reload_if_needed
from dq_pipeline.project.project import Project

HOURLY = 'schedule: "0 * * * *"'
OTHER = "name: other\nschema: other\nsource: {files: other/*}\n"


@pytest.mark.parametrize(
    ("rules", "other_file", "reloads"),
    [
        ('schedule: "0 7 * * *"', None, True),
        ('schedule: ["0 * * * *", on_change]', None, True),
        (f"{HOURLY}\ntimezone: Asia/Tokyo", None, True),
        (f"{HOURLY}\nchecks: [row_count]", None, True),
        (HOURLY, OTHER, True),
        (HOURLY, f"{OTHER}colums: {{}}", False),
        (f"{HOURLY}\ncolums: {{}}", None, False),
        (f"{HOURLY}\nmax_quarantined: 5%", None, False),
    ],
)
def test_an_edit_reloads_only_if_dagster_needs_it(
    bench, hook, monkeypatch, rules, other_file, reloads
):
    monkeypatch.setenv("DQ_UI_PORT", str(urlsplit(hook.url).port))
    bench.pipeline(HOURLY)
    loaded = Project.read(bench.folder)
    bench.pipeline(rules)
    if other_file:
        bench.write("other.yaml", other_file)
    reload_if_needed(loaded, Project.read(bench.folder))
    assert ["reloadWorkspace" in body["query"] for body in hook.received] == [True] * reloads
