"""The reference is current, and describes all that the product takes and gives."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dq_pipeline.clean.cells import CHANGES
from dq_pipeline.cli.json_keys import JSON_KEYS
from dq_pipeline.models.proposals import AI_FILLS
from dq_pipeline.reference.commands import commands
from dq_pipeline.reference.markdown import table
from dq_pipeline.reference.tables import ADDED_COLUMNS, LEDGERS, ROW_TABLES

FOLDER = Path(__file__).parents[2] / "docs/reference"
WRITTEN = {path.name: path.read_text("utf-8") for path in FOLDER.iterdir()}
SETTINGS = """
key: id
dedupe: true
scan: true
columns:
  id: {type: integer}
  phone: {checks: [not_null: {per: delivery, warn: 0}]}
  state: {repair: {by: [zip], apply: false}}
  city: {values: [Recife, Natal], standardize: true, fill: {from: [note]}}
"""
COLUMNS = ["id", "city", "note", "zip", "state", "phone", "channel"]


def test_the_reference_is_current(tmp_path):
    """In a process of its own, where no other test has declared a check."""
    subprocess.run([sys.executable, "-m", "dq_pipeline.reference", tmp_path], check=True)
    fresh = {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()}
    assert fresh == WRITTEN, "Run `make docs`."


def test_no_page_is_written_with_a_name_that_has_no_description():
    with pytest.raises(ValueError, match="The flag `--new` has no description"):
        table(("flag", "meaning"), [("--old", "Described."), ("--new", "")])


def test_every_setting_that_a_file_may_have_is_described(tmp_path):
    # In this process, other tests have declared model types of their own.
    command = [sys.executable, "-m", "dq_pipeline", "schema"]
    schemas = [
        json.loads(subprocess.check_output([*command, file], cwd=tmp_path))
        for file in ("pipeline", "project")
    ]
    text = WRITTEN["pipeline.md"] + WRITTEN["project.md"] + WRITTEN["checks.md"]
    settings = [
        (model, name, " ".join(setting.get("description", "").split()))
        for schema in schemas
        for model, declared in ({"": schema} | schema["$defs"]).items()
        for name, setting in declared.get("properties", {}).items()
    ]
    assert len(settings) > 500
    assert [
        (model, name)
        for model, name, meaning in settings
        if not meaning or not re.search(rf"{name}` \|[^|]*\| {re.escape(meaning)}", text)
    ] == []


def test_every_command_is_described_and_its_json_too():
    with_json = set()
    for context in commands():
        assert context.command.help, context.command_path
        if any(parameter.name == "as_json" for parameter in context.command.params):
            with_json.add(context.info_name)
    assert with_json == {command.split()[0] for command in JSON_KEYS}


@pytest.fixture
def busy(bench):
    """A pipeline that has a use for every table, and something to say under every key."""
    lines = [",".join(COLUMNS)]
    for n in range(1, 121):
        city = ["Recife", "Natal"][n % 2]
        channel = ["web", "shop", "app"][n % 3]
        phone = "" if channel == "app" else "N/A" if n < 9 else f"81 5{n * 7919 % 9973}"
        typed = {1: "", 2: "Recfie", 4: ""}.get(n, city)
        state = "PB" if n == 1 else "PE"
        lines.append(f"{n},{typed},to {city},{50000 + n % 4},{state},{phone},{channel}")
    bench.pipeline(SETTINGS, "\n".join([*lines, lines[-1], "one,short,line", ""]))
    assert bench.dq("run").exit_code == 0
    return bench


def test_every_table_column_and_check_of_a_run_is_described(busy):
    found = {}
    for name, column in busy.sql(
        "SELECT table_name, column_name FROM duckdb_columns() WHERE NOT internal"
    ):
        if name == "dq_publications" or not name.startswith("dq_"):
            found.setdefault(re.sub(r"(?<![a-z])t$", "<name>", name), set()).add(column)
    for ledger in LEDGERS:
        assert found.pop(ledger.name) == set(ledger.columns)
    assert set(found) == set(ROW_TABLES)
    added = set().union(*found.values()) - set(COLUMNS)
    assert {re.sub(r"^(city|state)_", "<column>_", name) for name in added} == set(ADDED_COLUMNS)
    checks = {name for (name,) in busy.sql("SELECT check_name FROM quality_results")}
    undescribed = {name for name in checks if f"| `{name}` |" not in WRITTEN["checks.md"]}
    assert undescribed == {"id_type", "phone_not_null"}


def keys_in(objects, described, prefix=""):
    """The keys of these objects and, where the reference goes into a list, of its objects."""
    for key, value in (item for found in objects for item in found.items()):
        yield f"{prefix}{key}"
        if any(name.startswith(f"{prefix}{key}[].") for name in described):
            yield from keys_in(value, described, f"{prefix}{key}[].")


@pytest.mark.slow
def test_the_described_json_keys_are_those_that_the_commands_print(busy):
    printed = {}

    def ask(command, *arguments):
        printed[command] = json.loads(busy.dq(*command.split(), *arguments, "--json").stdout)

    sheet = busy.dq("review", "export", "--audit").stdout
    labels = busy.write("labels.csv", sheet.replace(",,,audit-", ",accept,,audit-"))
    assert busy.dq("review", "import", labels).exit_code == 0
    ask("explain", "t", "1")
    for command in ("run", "check", "status", "doctor"):
        ask(command)
    for command in ("grade", "grade --masked", "profile", "scan"):
        ask(command, "t")
    ask("erase", "t", "1")
    ask("why", "t", "phone_not_null")
    edits = "  channel: {values: [web, shop], aliases: {app: web}}\n  zip: {type: integer}\n"
    busy.pipeline(
        SETTINGS
        + edits
        + "  note: {checks: [length: {min: 9, quarantine: true}]}\nmax_quarantined: 100%"
    )
    ask("plan")
    busy.pipeline(SETTINGS, ",".join(COLUMNS) + "\n1,Natal,,50001,PE,81,web\n")
    busy.dq("run")
    ask("accept", "t")

    found = {command: set(keys_in(printed[command], keys)) for command, keys in JSON_KEYS.items()}
    assert found == {command: set(keys) for command, keys in JSON_KEYS.items()}
    [story] = printed["explain"]
    assert set(story["changes"][0]) == set(CHANGES.columns) - {"row_id", "step"}
    assert set(story["proposals"][0]) == set(AI_FILLS.columns) - {"verdict_key"}
