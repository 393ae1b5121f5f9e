"""The docs' own examples."""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import pytest
import requests
from ruamel.yaml import YAML

from dq_pipeline.cli import main
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import ProjectFile
from dq_pipeline.project.target import Target
from dq_pipeline_tests.compose_services import free_port

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
SERVERS = {"dq ui": "Dagster", "dq review": "Queue"}
"""The commands that serve a page until they are stopped, each with a word on that page."""
WHOLE_FILES = [
    pytest.param(block, id=f"{path.stem}-{at}")
    for path, text in sorted(PAGES.items())
    for at, block in enumerate(re.findall(r"```yaml\n(.*?)```", text, re.DOTALL))
    # The files in python.md need its plug-in, so test_plugins.py runs them.
    if re.search(r"^(name|targets):", block, re.MULTILINE) and path.name != "python.md"
]


@pytest.mark.parametrize("block", WHOLE_FILES)
def test_a_file_shown_in_the_docs_is_valid(block, tmp_path):
    (tmp_path / "shown.yaml").write_text(re.sub(r"\$\{\w+\}", "json://localhost", block), "utf-8")
    file = YamlFile(tmp_path / "shown.yaml")
    if "targets" in file.data:
        targets = file.parse(ProjectFile, file.data).targets
        assert [file.parse(Target, given, "targets", name) for name, given in targets.items()]
    else:
        assert Pipeline.read(file).name


def test_links_lead_somewhere_and_the_index_lists_every_page():
    linked = {
        (path, (path.parent / link).resolve())
        for path, text in PAGES.items()
        for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text)
    }
    assert [pair for pair in linked if not pair[1].exists()] == []
    listed = {to for page, to in linked if page.name in ("README.md", "index.md")}
    assert set(ROOT.glob("docs/**/*.md")) <= listed


def test_links_name_headings_that_exist():
    def anchors(page):
        prose = re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)
        headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}

    broken = [
        (path.name, link, anchor)
        for path, text in PAGES.items()
        for link, anchor in re.findall(r"\]\(([\w./-]+\.md)?#([\w-]+)\)", text)
        if anchor not in anchors((path.parent / link).resolve() if link else path)
    ]
    assert broken == []


def test_source_paths_in_the_docs_exist():
    folders = [ROOT, ROOT / "dq_pipeline", ROOT / "dq_pipeline_tests"]
    prose = "\n".join(text for path, text in PAGES.items() if path.name != "python.md")
    named = set(re.findall(r"[` ]([\w/]+\.py)\b", prose))
    named |= set(re.findall(r"`((?:dq_pipeline\w*|examples|sources)/[\w/.]*)`", prose))
    assert len(named) > 30
    assert [one for one in named if not any((top / one).exists() for top in folders)] == []


def test_classes_and_methods_on_the_architecture_page_exist():
    source = "\n".join(path.read_text("utf-8") for path in ROOT.glob("dq_pipeline/**/*.py"))
    bodies = re.findall(r"^class (\w+)(.*?)(?=^\w|\Z)", source, re.DOTALL | re.MULTILINE)
    known = {(name, m) for name, body in bodies for m in ["", *re.findall(r"def (\w+)", body)]}
    named = re.findall(r"`([A-Z][a-z]\w+)(?:\.(\w+))?`", PAGES[ROOT / "docs/architecture.md"])
    assert named and set(named) - known == set()


def test_the_readme_shows_what_its_pipeline_does(bench):
    page = PAGES[ROOT / "README.md"]
    bench.example("orders")
    bench.write("orders.yaml", re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    bench.run()
    shown = [
        tuple(cell.strip(" `") or None for cell in line.split("|")[1:-1])
        for line in re.findall(r"^\| \d+ \|.*", page, re.MULTILINE)
    ]
    found = [
        (*row, table)
        for table in ("judged_orders", "quarantine")
        for row in bench.sql(
            f"""SELECT r.order_id, r.delivery_note, r.city, t.city, t.city_source
            FROM raw_orders AS r JOIN {table} AS t ON r.order_id = t.order_id"""
        )
    ]
    assert len(shown) == 4 and set(shown) <= set(found)


def test_every_command_is_documented_and_has_an_example():
    for name in main.list_commands(None):
        assert f"`dq {name}" in PAGES[ROOT / "docs/reference/commands.md"]
        assert "Example" in main.get_command(None, name).help


def test_every_command_shown_parses():
    helps = [main.get_command(None, name).help for name in main.list_commands(None)]
    blocks = [b for text in PAGES.values() for b in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)]
    examples = [text.partition("Example")[2] for text in helps]
    lines = re.findall(r"(?:^ *|&& )dq ([^\n#>&]*)", "\n".join([*blocks, *examples]), re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        command, words = main, shlex.split(line)
        while isinstance(command, click.Group) and words and words[0][0] != "-":
            command, words = command.get_command(None, words[0]), words[1:]
        assert command.make_parser(click.Context(command)).parse_args(words)[1] == [], line


GUIDE = re.findall(r"^\| \d\. \[.*?\]\(([\w-]+)\.md", PAGES[ROOT / "docs/index.md"], re.MULTILINE)


def test_the_readmes_plan_and_cause_are_those_that_the_guide_runs():
    guide = "\n".join(PAGES[ROOT / f"docs/{page}.md"] for page in GUIDE)
    _, plan, cause = re.findall(r"```text\n(.*?)```", PAGES[ROOT / "README.md"], re.DOTALL)
    assert (len(GUIDE), plan in guide, cause in guide) == (8, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDE)
def test_a_guide_runs_as_written(guide, tmp_path):
    """A block is a command, its output, the file that the text before it names, or an excerpt."""
    blocks = r"(?:`([\w./]+)`:\n\n)?```(\w+)\n(.*?)```"
    folder, printed = tmp_path, ""
    for file, kind, block in re.findall(blocks, PAGES[ROOT / f"docs/{guide}.md"], re.DOTALL):
        if file:
            (folder / file).parent.mkdir(exist_ok=True, parents=True)
            (folder / file).write_text(block, "utf-8")
        elif kind == "text":
            assert not_printed(block, printed) == [], printed
        elif kind == "sh" and (word := SERVERS.get(block.strip())):
            assert word in served_page(block, folder)
        elif kind == "sh":
            printed = run_script(block, folder)
        else:
            assert is_part_of(YAML().load(block), YAML().load(folder / "pipelines/orders.yaml"))


@pytest.mark.slow
def test_the_readmes_own_project_prints_the_readmes_run(tmp_path):
    page = PAGES[ROOT / "README.md"]
    install, *commands = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)[-1].splitlines()
    assert install.startswith('pip install ".[local]"')  # As `make test` has done.
    printed = run_script("\n".join(commands), tmp_path)
    assert not_printed(re.search(r"```text\n(.*?)```", page, re.DOTALL)[1], printed) == [], printed


def not_printed(shown, printed):
    return [line for line in shown.splitlines() if line.strip() not in printed]


def is_part_of(part, whole):
    if isinstance(part, dict):
        return all(is_part_of(value, whole[key]) for key, value in part.items())
    return part == whole


def run_script(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True
    )
    printed = (done.stdout + done.stderr).decode()
    assert done.returncode == 0, printed
    return printed


def served_page(command, folder):
    port = free_port()
    program, *arguments = command.split()
    line = [Path(sys.executable).with_name(program), *arguments, "--port", str(port)]
    with subprocess.Popen(line, cwd=folder) as server:
        try:
            deadline = time.monotonic() + 180
            while server.poll() is None and time.monotonic() < deadline:
                with suppress(requests.ConnectionError):
                    return requests.get(f"http://127.0.0.1:{port}", timeout=60).text
                time.sleep(0.5)
            pytest.fail(f"{command} served no page.")
        finally:
            server.terminate()
