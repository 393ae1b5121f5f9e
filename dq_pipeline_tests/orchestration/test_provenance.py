"""What Dagster is told: keys, versions, owners and the lineage of columns."""

import dagster as dg
import pytest

from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline.orchestration.instance import open_instance

SETTINGS = """
    columns:
      id: {type: integer, also_named: [no]}
      colour: {values: [red], fill: {from: note}}
"""


def specs(bench):
    found = project_definitions(bench.project).resolve_all_asset_specs()
    return {spec.key.to_user_string(): spec for spec in found}


def test_versions_change_with_the_rows_and_the_settings_and_not_with_a_run(bench):
    def data_versions():
        assert bench.dq("run").exit_code == 0
        with open_instance(bench.project) as instance:
            keys = map(dg.AssetKey, ("raw_t", "t", "ai_fills", "judged_t"))
            events = map(instance.get_latest_materialization_event, keys)
            return [one.asset_materialization.tags["dagster/data_version"] for one in events]

    def changed_by(settings):
        before = specs(bench)
        bench.pipeline(settings)
        return {
            key
            for key, spec in specs(bench).items()
            if spec.code_version != before[key].code_version
        }

    bench.pipeline(SETTINGS, "no,colour,note\n1,red,x\n")
    first = data_versions()
    assert data_versions() == first
    bench.write("in/b.csv", "no,colour,note\n2,,a red one\n")
    assert not set(data_versions()) & set(first)
    assert changed_by(SETTINGS + "    description: Things") == set()
    assert changed_by(SETTINGS + "    checks: [row_count]") == {"t"}
    assert {"t", "judged_t"} <= (changed := changed_by(SETTINGS.replace("[red]", "[red, blue]")))
    assert "raw_t" not in changed


def test_each_column_says_where_it_comes_from(bench):
    bench.pipeline(SETTINGS, "no,colour,note\n1,red,x\n")

    def lineage(*assets):
        found = bench.shown(only=dg.AssetSelection.assets(*assets)).facts["dagster/column_lineage"]
        deps = found.deps_by_column.items()
        return {
            name: {f"{d.asset_key.path[-1]}.{d.column_name}" for d in own} for name, own in deps
        }

    assert lineage("raw_t", "t")["id"] == {"raw_t.no"}
    published = lineage("quality_results", "ai_fills", "judged_t")
    assert published["colour"] == {"t.colour", "t.note", "ai_fills.value"}
    assert published["colour_model"] == {"t.colour"}


def test_a_repaired_column_comes_from_all_that_its_repairs_read(bench):
    bench.write("zips.csv", "zip,town\n1,Santos\n")
    bench.write("u.yaml", "name: u\nschema: u\nsource: {files: zips.csv}")
    bench.pipeline(
        """
        columns:
          price: {type: integer, fill: {sql: LENGTH(code)}}
          total: {type: integer, compute: price * 2}
          city: {fill: {lookup: {table: judged_u, match: zip, column: town}}}
          state: {repair: {by: zip}}
        """,
        "price,code,zip,city,state\n3,x,1,,SP\n",
    )
    bench.run("u")
    report = bench.shown("t", only=dg.AssetSelection.assets("raw_t", "t"))
    deps = report.facts["dagster/column_lineage"].deps_by_column
    found = {n: {f"{d.asset_key.path[-1]}.{d.column_name}" for d in deps[n]} for n in deps}
    assert found["price"] == found["total"] == {"raw_t.price", "raw_t.code"}
    assert found["city"] == {"raw_t.city", "raw_t.zip", "judged_u.town"}
    assert found["state"] == {"raw_t.state", "raw_t.zip"}


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        ("Data Platform", "team:Data Platform"),
        ("team:finance", "team:finance"),
        ("'@on-call'", "team:@on-call"),
        ("On call <data@example.com>", "data@example.com"),
    ],
)
def test_any_owner_is_one_that_dagster_takes(bench, owner, expected):
    bench.pipeline(f"owner: {owner}")
    assert specs(bench)["judged_t"].owners == [expected]


def test_monitors_in_one_schema_keep_apart(bench):
    bench.create_table("events", {"id": "integer"}, [(1,)])
    monitor = "name: {}\nschema: watch\nsource: {{table: main.events}}\nchecks: [schema_changes]"
    bench.write("a.yaml", monitor.format("a"))
    assert "watch/quality_results" in specs(bench)
    bench.run("a")
    bench.sql("ALTER TABLE events ADD COLUMN more TEXT")
    for name in "bc":
        bench.write(f"{name}.yaml", monitor.format(name))
    assert {f"watch/{name}/quality_results" for name in "abc"} <= set(specs(bench))
    project = bench.project
    with project.target.warehouse.open({}).hold(project.lock_name(project.pipelines["c"])):
        passed = [all(check.passed for check in bench.run(name).checks) for name in "ab"]
    assert passed == [False, True]  # Each has its own baseline, and neither waits for the third.
    bench.sql("UPDATE watch.quality_results SET evaluated_at = evaluated_at - INTERVAL 9 DAY")
    bench.write("c.yaml", monitor.format("c") + "\nkeep_history: 1d")
    bench.run("c")
    kept = "SELECT pipeline, COUNT(*) FROM watch.quality_results GROUP BY 1 ORDER BY 1"
    assert bench.sql(kept) == [("a", 4), ("b", 2), ("c", 2)]
    for name in "ac":
        (bench.folder / f"pipelines/{name}.yaml").unlink()
    bench.sql("ALTER TABLE events DROP COLUMN more")
    assert not all(check.passed for check in bench.run("b").checks)
    bench.write("d.yaml", "name: d\nschema: watch\nsource: {files: x}")
    assert "uses the same schema" in bench.dq("run").output
