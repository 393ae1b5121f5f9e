"""How many of the rules that `dq suggest` draws from a file's first half fail on its second."""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

BUILT_IN = {"source_readable", "files_readable", "columns_present", "unparsed_line", "row_balance"}
BUILT_IN |= {"published_rows_kept", "no_unjudged_values", "models_answer", "dependencies_hold"}


def dq(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "dq_pipeline", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout


def measure(file: Path, folder: Path) -> None:
    with file.open(encoding="utf-8-sig", newline="") as text:
        header, *rows = csv.reader(text)

    def write(half: list[list[str]]) -> None:
        with (folder / "half.csv").open("w", encoding="utf-8", newline="") as text:
            csv.writer(text).writerows([header, *half])

    write(rows[: len(rows) // 2])
    (folder / "pipelines").mkdir()
    (folder / "pipelines/half.yaml").write_text(dq(folder, "suggest", "./half.csv"), "utf-8")
    (folder / "dq.yaml").write_text("targets: {t: {warehouse: {type: duckdb, path: w.duckdb}}}")
    write(rows[len(rows) // 2 :])
    dq(folder, "run")
    results = [r for r in json.loads(dq(folder, "check", "--json")) if r["check"] not in BUILT_IN]
    rules = {result["check"] for result in results}
    broken = {r["check"] for r in results if r["status"] in ("warn", "fail", "error")}
    print(f"{file.name}: {len(broken)} of {len(rules)} rules fail: {', '.join(sorted(broken))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    for file in parser.parse_args().files:
        with TemporaryDirectory() as folder:
            measure(file, Path(folder))


if __name__ == "__main__":
    main()
