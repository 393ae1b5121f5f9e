"""What the export forms share: SQL for an absent engine, schedules, and each file's stamp."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from uuid import uuid4

from sqlglot import exp

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.interop.plan import ExportPlan, comment
from dq_pipeline.project.schedule import ON_CHANGE
from dq_pipeline.warehouse.base import ENGINES, WAREHOUSES, Warehouse
from dq_pipeline.warehouse.sql import Sql, identifier, sql

NOW = datetime(3456, 7, 8, 9, 10, 11, 121314)
"""A marker time. Checks are built with it, and `SqlWriter` swaps it for the platform's clock."""


class SqlWriter:
    """Renders trees as an engine would. `functions` override the engine's `dq_*` templates."""

    def __init__(self, dialect: str, **functions: str) -> None:
        settings, engine = WAREHOUSES.kinds[dialect].model_construct(), ENGINES[dialect]
        subclass = type(
            engine.__name__, (engine,), {"functions": {**engine.functions, **functions}}
        )
        self.engine: Warehouse = subclass(settings, {})

    def __call__(self, tree: Sql, *, pretty: bool = False) -> str:
        holder = exp.Paren(this=tree.copy())
        for node in list(holder.walk()):
            node.comments = None
            if (clock := _as_clock(node)) is not None:
                node.replace(clock)
        return self.engine.render(holder.this, pretty=pretty)


def reads_clock(tree: Sql) -> bool:
    return any(_as_clock(node) is not None for node in tree.walk())


def _as_clock(node: Sql) -> Sql | None:
    """The SQL for a constant that was derived from `NOW`, or None for any other node."""
    if not (isinstance(node, exp.Cast) and node.this.is_string):
        return None
    text = node.this.name
    if text == NOW.date().isoformat():
        return sql("CAST(dq_now() AS DATE)")
    try:
        before = NOW - datetime.fromisoformat(text)
    except (ValueError, TypeError):
        return None
    # A window starts at most a hundred years back.
    if "." not in text or not timedelta(0) <= before <= timedelta(days=36_600):
        return None
    seconds = round(before.total_seconds())
    return sql("dq_earlier(dq_now(), $seconds)", seconds=seconds) if seconds else sql("dq_now()")


def with_references(
    write: SqlWriter,
    query: Sql,
    reference: Callable[[exp.Table], str | None],
    escape: Callable[[str], str] = str,
    *,
    pretty: bool = False,
) -> str:
    """The query's escaped text, in which each table that has a `reference` is replaced by it."""
    marked, references = query.copy(), {}
    for table in list(marked.find_all(exp.Table)):
        if text := reference(unaliased(table)):
            slot = identifier(f"dq_{uuid4().hex}")
            references[write(slot)] = text
            table.replace(exp.Table(this=slot, alias=table.args.get("alias")))
    written = escape(write(marked, pretty=pretty))
    for slot_text, text in references.items():
        written = written.replace(slot_text, text)
    return written


def unaliased(table: exp.Table) -> exp.Table:
    bare = table.copy()
    bare.set("alias", None)
    return bare


@dataclass(frozen=True)
class Stamp:
    mark: str
    """What starts a comment in the file."""
    origin: str
    """The command that writes the file, and that command's input."""

    def on(self, file_name: str, text: str) -> str:
        """The stamped text. The checksum covers the name, so a copied file counts as edited."""
        checksum = fingerprint(file_name, text)[:12]
        return f"{self._opening} Checksum {checksum}.\n{text}"

    def is_on(self, path: Path) -> bool:
        return _read(path).startswith(self._opening)

    def is_intact(self, path: Path) -> bool:
        text = _read(path)
        return text == self.on(path.name, text.partition("\n")[2])

    @property
    def _opening(self) -> str:
        return comment(self.mark, f"Written by {self.origin}.").rstrip()


def _read(path: Path) -> str:
    return path.read_text("utf-8", errors="replace")


HOURLY = "0 * * * *"
_SHORTHANDS = {
    "@hourly": HOURLY,
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def entries(plan: ExportPlan) -> list[str]:
    return [_SHORTHANDS.get(entry, entry) for entry in plan.pipeline.schedule]


def one_cron(plan: ExportPlan) -> str:
    """The first cron expression, or else hourly. Other entries are listed as left out."""
    given = entries(plan)
    chosen = next((entry for entry in given if entry != ON_CHANGE), HOURLY)
    for entry in given:
        if entry != chosen:
            plan.leave_out(f"schedule {entry}", f"one cron expression is used, '{chosen}'")
    return chosen


PROVIDERS = {"s3": "S3", "gs": "GCS", "gcs": "GCS", "az": "AZURE"}


def bucket_urls(plan: ExportPlan) -> list[str]:
    files = plan.pipeline.source.files
    return [url for url in files if "://" in url and url.split("://")[0] in PROVIDERS]


def landing_table(plan: ExportPlan) -> exp.Table:
    return plan.table(f"{plan.pipeline.name}_landing")
