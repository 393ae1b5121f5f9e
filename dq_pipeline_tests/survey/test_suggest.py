"""`dq suggest` and `dq profile` on files."""

import csv
import io
import json

import pytest
from click.testing import CliRunner

from dq_pipeline.cli import main
from dq_pipeline_tests.stand_ins import chat_server


def suggested(bench, columns, name="a.csv"):
    """Runs the file suggested for these columns, which must pass and keep every row."""
    content = io.StringIO()
    csv.writer(content).writerows([columns, *zip(*columns.values(), strict=True)])
    bench.pipeline()
    said = bench.dq("suggest", bench.write(name, content.getvalue().encode()))
    assert said.exit_code == 0, said.output
    bench.write("t.yaml", said.stdout_bytes)
    bench.run()
    assert {one["status"] for one in bench.checks().values()} == {"pass"}
    return said.stdout, bench.project.select([])[0]


def test_types_are_suggested_only_where_the_values_prove_them(bench):
    text, pipeline = suggested(
        bench,
        {
            "id": ["1", "2", "3"],
            "zip": ["01234", "98765", "55555"],
            "phone": ["+5511999", "+5511998", "+5511997"],
            "price": ["1.234,50", "2,5", "NA"],
            "either": ["1,234", "2,345", "3,456"],
            "sure": ["01/02/2020", "13/02/2020", " "],
            "unsure": ["01/02/2020", "03/04/2020", "05/06/2020"],
            "leap": ["2021-02-28", "2021-02-29", "2021-03-01"],
            "due": ["2020-01-01", "2999-01-01", ""],
            "paid": ["Yes", "no", "no"],
        },
    )
    assert {name: rules.type for name, rules in pipeline.columns.items() if rules.type} == {
        "id": "integer", "price": "decimal", "sure": "date", "due": "date", "paid": "boolean",
    }  # fmt: skip
    assert (pipeline.key, pipeline.columns["sure"].format) == (["id"], "%d/%m/%Y")
    assert 'format: "%d/%m/%Y" or format: "%m/%d/%Y"' in text
    assert "# from 2.5 to 1234.5" in text
    assert [one.name for one in pipeline.checks_of("delivery")] == [
        "id_in_each_delivery",
        "row_count",
    ]
    bench.write("a.csv", f"{','.join(pipeline.columns)}\n1,123,+1,99999,,,,,,\n1,,,,,,,,,\n")
    bench.run()
    failed = {name for name, one in bench.checks().items() if one["status"] == "fail"}
    assert failed >= {"id_unique", "zip_pattern", "price_range", "paid_not_null"}


def test_odd_names_and_values_stay_text(bench):
    odd = ["a\nchecks: [x] #", "true", "\u2028\x85'\"\\ ${HOME}"]
    names = ["a-b", "a+b", "%", "<<", "x: y\n# z", "null", "null_source"]
    columns = dict.fromkeys(names, odd * 3) | {"size": ["Big", "big ", "Big"] * 3}
    _, pipeline = suggested(bench, columns, "2020 [${x}].csv")
    assert len(pipeline.columns) == len(columns)
    assert pipeline.columns["a-b"].values == sorted(value.strip() for value in odd)
    assert pipeline.columns["size"].values == ["Big"]


def test_a_pair_of_columns_can_be_the_key(bench):
    _, pipeline = suggested(bench, {"shop": "aabb", "week": "1212"}, "loads.csv")
    assert pipeline.key == ["shop", "week"]


def test_only_proposals_that_are_valid_and_pass_are_shown(bench):
    conditions = {
        "in order": "low <= high",
        "wrong": "low > high",
        "unknown": "nothing > 0",
        "unparsed": "low >",
        "empty": "1 = 1",
        "elsewhere": "low IN (SELECT low FROM this)",
    }
    checks = [{"name": n, "condition": c, "reason": "a\nb: c"} for n, c in conditions.items()]
    with chat_server.serve() as server:
        server.script = lambda _: chat_server.says({"checks": checks})
        bench.target(filler=server.settings())
        text, pipeline = suggested(bench, {"low": "123", "high": "245"})
        assert [one.name for one in pipeline.checks] == ["row_count", "in_order_holds"]
        assert "proposed 6 checks; 1 ran" in text
        server.script = lambda _: chat_server.says("not JSON")
        assert "No proposals from scripted" in bench.dq("suggest", pipeline.name).stdout
        asked = len(server.requests)
        assert "scripted" not in bench.dq("suggest", pipeline.name, "--no-model").stdout
        assert len(server.requests) == asked


def test_a_file_needs_no_project_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_bytes("n,name\n1,é\n3,é\n".encode("cp1252"))
    said = CliRunner().invoke(main, ["profile", "a.csv", "--encoding", "cp1252", "--json"])
    numbers, names = json.loads(said.stdout)
    assert (numbers["mean"], names["top"]) == (2, [{"value": "é", "rows": 2}])
    assert "'é' (2)" in CliRunner().invoke(main, "profile a.csv --encoding cp1252").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize("source", ["missing.csv", "in/missing.csv", "tt"])
def test_an_unknown_source_is_a_usage_error(bench, source):
    bench.pipeline()
    said = bench.dq("profile", source)
    assert (said.exit_code, source in said.stderr) == (2, True)


def test_dependencies_date_orders_scales_and_codes_are_found(bench):
    rows = range(120)
    text, pipeline = suggested(
        bench,
        {
            "order_id": [min(at, 114) for at in rows],
            "item_id": [max(at - 113, 1) for at in rows],
            "zip": [35230 + at % 8 for at in rows],
            "city": [f"town {at % 8 // 2}{'x' * (at == 7)}" for at in rows],
            "score": [1 + at % 5 for at in rows],
            "month": [1 + at // 41 for at in rows],
            "Ordered at": [f"2020-01-{1 + at % 19:02} 10:00:00" for at in rows],
            "sent": [f"2020-01-{1 + at % 19 + at % 3:02}" if at % 7 else "" for at in rows],
        },
    )
    assert (pipeline.key, pipeline.columns["zip"].type) == (["order_id", "item_id"], None)
    assert "repair: {by: [zip], apply: false} #" in text
    assert 'determined_by: {columns: [zip], fail: "1.7%"} # 1 of 120 rows break it' in text
    assert text.count("determined_by") == 1
    assert "range: {min: 1, max: 5}" in text and "range: {min: 1, max: 12}" in text
    assert "ordered_at_before_sent" in bench.checks()
    assert bench.sql("SELECT COUNT(*) FROM dq_a.judged_a WHERE city = 'town 3x'") == [(1,)]


def test_a_nearly_constant_column_depends_on_nothing(bench):
    winds = [0] * 200 + [10 * (1 + at % 20) for at in range(200)]
    rain = [(at % 7) / 10 if at >= 380 else 0 for at in range(400)]
    text, _ = suggested(bench, {"wind": winds, "rain": rain})
    assert "determined_by" not in text and "repair" not in text


def test_a_folder_gives_a_pipeline_for_each_feed_with_their_references(bench):
    bench.write("in/README.md", "Not a table.")
    bench.write("in/empty.csv", "")
    bench.write("in/customers.csv", "id,name\n1,a\n2,b\n3,c\n")
    bench.write("in/shops.csv", "id,name\n1,x\n2,y\n3,z\n")
    for day in (1, 2):
        bench.write(f"in/orders_2026-01-0{day}.csv", f"no,customer_id,units\n{day}0,{day},{day}\n")
    folder = bench.folder / "pipelines"
    assert bench.dq("suggest", folder / "in", "--out", folder).exit_code == 0
    assert set(bench.project.pipelines) == {"customers", "orders", "shops"}
    orders = (folder / "orders.yaml").read_text()
    assert "in/orders_*.csv" in orders
    assert orders.count("references") == 1
    assert "references: {table: judged_customers, column: id}" in orders
    assert bench.dq("run").exit_code == 0
    assert {one["status"] for one in bench.checks("orders").values()} == {"pass"}

    assert bench.dq("suggest", folder / "in/orders*").stdout.count("\nname: ") == 1
    assert "several tables" in bench.dq("profile", folder / "in").output
    (folder / "orders_new.yaml").write_text("name: mine\nschema: mine\nsource: {files: x}")
    assert "Nothing was written" in bench.dq("suggest", folder / "in", "--out", folder).output


def test_a_file_written_from_a_relative_folder_moves_with_its_project(tmp_path, monkeypatch):
    (tmp_path / "old/sales").mkdir(parents=True)
    (tmp_path / "old/dq.yaml").write_text(
        "targets: {dev: {warehouse: {type: duckdb, path: w.duckdb}}}"
    )
    for day in (1, 2):
        (tmp_path / f"old/sales/sales_{day}.csv").write_text(f"id,units\n{day},{day}\n")
    monkeypatch.chdir(tmp_path / "old")
    assert CliRunner().invoke(main, ["suggest", "sales/", "--out", "pipelines"]).exit_code == 0
    monkeypatch.chdir(tmp_path)
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert "from 2 rows of sales." in (moved / "pipelines/sales.yaml").read_text()
    assert "2 loaded = 2 published" in CliRunner().invoke(main, ["run", "--project", "new"]).output


def test_a_schema_gives_a_pipeline_for_each_table(bench):
    bench.create_table("customers", {"customer_id": "integer"}, [(1,), (2,), (3,)])
    bench.create_table("order lines", {"customer_id": "integer"}, [(1,), (1,), (None,)])
    files = bench.dq("suggest", bench.schema).stdout.split("---\n")
    assert files == bench.dq("suggest", f"{bench.schema}.*").stdout.split("---\n")
    assert ["references" in text for text in files] == [False, True]
    for at, text in enumerate(files):
        bench.write(f"{at}.yaml", text)
    assert bench.dq("run").exit_code == 0
    assert bench.checks("order_lines")["customer_id_references"]["status"] == "pass"
