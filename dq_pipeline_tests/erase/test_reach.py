"""Erasure reaches the person wherever they are, and changes nobody else."""

import dagster as dg
import duckdb
import pytest

from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline.orchestration.keys import job_name
from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow
PEOPLE = "id,name\n41,Bo Lind\n42,Ada Quist\n"


def erase(bench, key):
    said = bench.dq("erase", "t", key, "--yes")
    assert said.exit_code == 0, said.output


def files_with(text, folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "in" not in path.parts)
    return [path.name for path in files if text.encode() in path.read_bytes()]


def tables_with(bench, text):
    with duckdb.connect(bench.folder / "test.duckdb") as connection:
        names = [name for (name,) in connection.sql("SHOW TABLES").fetchall()]
        return [n for n in names if text in str(connection.sql(f'FROM "{n}"').fetchall())]


@pytest.mark.parametrize(
    ("kind", "proof", "other", "read"),
    [("decimal", "12,50", "1.234", "1234"), ("date", "25/03/2025", "01/02/2025", "2025-02-01")],
)
def test_other_rows_are_read_as_the_erased_row_showed(bench, kind, proof, other, read):
    def others():
        bench.run()
        return [str(cell).split(".")[0] for (cell,) in bench.published("cell")]

    rows = f"id;cell\n1;{proof}\n2;{other}\n"
    bench.pipeline(f"key: id\ncolumns: {{cell: {{type: {kind}}}}}", rows)
    bench.run()
    erase(bench, 1)
    assert others() == [read]
    bench.write("in/b.csv", rows.replace("\n2;", "\n3;"))
    assert others() == [read, read]


def test_a_table_that_refers_to_itself_does_not_stop_the_purge(bench):
    bench.pipeline("key: id", PEOPLE)
    staff = [(1, None), (2, 1), (3, 2)]
    with duckdb.connect(bench.folder / "test.duckdb") as connection:
        connection.execute(
            "CREATE TABLE staff (id INT PRIMARY KEY, boss INT REFERENCES staff (id))"
        )
        connection.executemany("INSERT INTO staff VALUES (?, ?)", staff)
    bench.run()
    erase(bench, 42)
    assert files_with("Ada Quist", bench.folder) == []
    assert bench.sql("SELECT * FROM staff ORDER BY 1") == staff


def test_the_rows_of_a_former_source_are_erased(bench):
    rules = "key: id\ncolumns: {name: {trim: true}}"
    bench.pipeline(rules, PEOPLE)
    bench.run()
    bench.create_table("crm", {"id": "text", "name": "text"}, [("41", "Bo"), ("42", "Ada Quist")])
    bench.pipeline(rules, source="{table: crm}")
    bench.run()
    erase(bench, 42)
    assert tables_with(bench, "Ada Quist") == ["crm"]
    bench.pipeline(rules)
    bench.run()
    assert bench.published("name") == [("Bo Lind",)]


def test_a_key_that_returns_under_a_new_header_is_erased_once_the_header_is_known(bench):
    bench.pipeline("key: id", PEOPLE)
    bench.run()
    erase(bench, 42)
    bench.write("in/b.csv", "customer_id,name\n42,Ada Quist\n43,Cy Moen\n")
    bench.run()
    bench.pipeline("key: id\ncolumns: {id: {also_named: [customer_id]}}")
    assert bench.run().as_json()["erased"] == 2
    assert tables_with(bench, "Ada Quist") == []


@pytest.mark.parametrize("kind", ["files", "table", "partitions"])
def test_a_new_spelling_of_a_computed_key_is_never_published(bench, kind):
    today, rules = utc_now().date(), "key: email\ncolumns: {email: {compute: LOWER(email)}}\n"
    if kind == "partitions":
        rules += f"partitions: {{every: day, start: {today}, time: day}}"
    bench.pipeline(rules, source="{files: 'in/*'}" if kind == "files" else "{table: crm}")

    def published_with(email):
        rows = [("bo@x.org", "Bo Lind", today), (email, "Ada Quist", today)]
        bench.create_table("crm", {"email": "text", "name": "text", "day": "date"}, rows)
        bench.write("in/a.csv", "email,name\n" + "".join(f"{a},{b}\n" for a, b, _ in rows))
        bench.run()
        return bench.sql("SELECT name FROM judged_t ORDER BY 1")

    assert published_with("Ada@x.org") == [("Ada Quist",), ("Bo Lind",)]
    erase(bench, "ada@x.org")
    assert published_with("ADA@X.ORG") == [("Bo Lind",)]
    assert tables_with(bench, "Ada Quist") == ["crm"]


@pytest.mark.parametrize("is_still_there", [True, False])
def test_a_superseded_spelling_of_a_computed_key_is_erased(bench, is_still_there):
    others = "email,name\nBO@x.org,Bo Lind\n"
    rules = "key: email\ncolumns: {email: {compute: LOWER(email)}}"
    bench.pipeline(rules, f"{others}ADA@X.ORG,Ada Quist\n")
    bench.run()
    bench.write("in/a.csv", others + "Ada@x.org,Ada Quist\n" * is_still_there)
    bench.run()
    erase(bench, "ada@x.org")
    assert tables_with(bench, "Ada Quist") == tables_with(bench, "ADA@") == []
    bench.run()
    assert bench.sql("SELECT name FROM raw_t") == [("Bo Lind",)] * 2
    assert bench.published("email") == [("bo@x.org",)]


def test_an_old_row_that_the_formula_cannot_read_does_not_stop_an_erasure(bench):
    bench.pipeline("key: id", "id,name\nx,Cy Holm\n")
    bench.run()
    bench.pipeline("key: id\ncolumns: {id: {compute: CAST(id AS INTEGER)}}", PEOPLE)
    bench.run()
    assert "superseded rows in a spelling" in bench.dq("erase", "t", 42, "--yes").output
    assert tables_with(bench, "Ada Quist") == []


def test_a_teams_own_dagster_instance_is_erased_too(bench, tmp_path_factory):
    home = tmp_path_factory.mktemp("dagster")
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    bench.pipeline("key: id\ncolumns: {name: {trim: true}}", PEOPLE)
    job = project_definitions(bench.project).resolve_job_def(job_name("t"))
    with dg.DagsterInstance.from_config(str(home)) as instance:
        job.execute_in_process(instance=instance)
    assert files_with("Ada Quist", home)
    erase(bench, 42)
    assert files_with("Ada Quist", home) == []
    assert files_with("Bo Lind", home)


def test_someone_whose_key_is_computed_to_an_erased_spelling_stays(bench):
    rules = "key: code\ncolumns: {code: {type: integer, compute: code + 1}}"
    bench.pipeline(rules, "code,name\n40,Bo Lind\n41,Ada Quist\n7,Cy Moen\n")
    bench.run()
    erase(bench, 42)
    bench.run()
    erase(bench, 8)
    bench.run()
    assert bench.published("name") == [("Bo Lind",)]


def test_a_mistaken_formula_erases_nobody(bench):
    rules = "key: id\ncolumns: {id: {compute: %s}}"
    bench.pipeline(rules % "LOWER(id)", PEOPLE)
    bench.run()
    erase(bench, 42)
    bench.pipeline(rules % "LOWER('42')")
    bench.run()
    assert bench.published("name") == [("Bo Lind",)]


def test_a_new_encoding_does_not_bring_an_erased_row_back(bench):
    bench.pipeline("key: id", "id\næ1\nb2\n".encode("cp1252"), "{files: 'in/*', encoding: cp1252}")
    bench.run()
    erase(bench, "æ1")
    bench.pipeline("key: id", source="{files: 'in/*', encoding: cp1251}")
    assert "its erased rows would return" in finding(bench.attempt(), "files_readable")[1]
    assert bench.sql("SELECT id FROM raw_t") == [("b2",)]


def test_a_column_still_mixes_currencies_after_an_erasure(bench):
    bench.pipeline("key: id\ncolumns: {price: {type: decimal}}", "id,price\n1,$5\n2,7\n")
    bench.write("in/b.csv", "id,price\n3,€6\n4,8\n")
    bench.run()
    erase(bench, 3)
    bench.run()
    assert bench.published("id") == [("2",), ("4",)]
    bench.dq("unload", "t", "b.csv")
    bench.run()
    assert bench.published("id") == [("1",), ("2",)]
