"""Bringing a pipeline's schema from stored format 1 or 2 to today's.

Every step can be repeated, and the format's number is written last, so the next command finishes
an upgrade that was cut off. A command that only reads sees the upgraded schema, and stores nothing.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any

from dq_pipeline.audit.draws import DRAWS, audit_labels, stored_audits
from dq_pipeline.checks.result import NOT_EVALUATED
from dq_pipeline.config.names import find_name
from dq_pipeline.fill.kept import KEPT_FILLS, KeptFills
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.models.cache import VERDICTS
from dq_pipeline.models.proposals import AI_FILLS
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.target import Target
from dq_pipeline.sources.base import raw_name
from dq_pipeline.sources.deliveries import LOADS, LoadEvent
from dq_pipeline.sources.formats.totals import LABEL_COLUMNS, TOTAL_WORDS
from dq_pipeline.sources.loader import OUTDATED_READINGS
from dq_pipeline.state.entries import FORMAT
from dq_pipeline.state.store import LedgerLost, ReadOnlyStore, Store
from dq_pipeline.upgrade.verdicts import forget_lax_verdicts
from dq_pipeline.warehouse.sql import (
    Columns,
    any_of,
    cast,
    column,
    is_in,
    left_join,
    literal,
    select,
    sql,
)

_ALL = 1_000_000
_FORMAT_1_CODE = "format 1"
"""Stands in a build record for the code's version, so the next run rebuilds the stage from raw."""
_STAGES = {"load": "raw", "clean": "clean", "scan": "scan", "fill": "fills", "publish": "judged"}
_BALANCE = ("loaded", "published", "quarantined", "duplicates", "superseded")
_RETIRED_TABLES = ("dq_resolved_spellings", "dq_resolved_blanks", "dq_published_fills")
_LINE_COUNTS = ("title_lines", "header_lines", "row_lines", "unparsed_lines", "empty_lines")
_ADDED_COLUMNS: Mapping[str, Columns] = {
    "loads": dict.fromkeys(_LINE_COUNTS, "integer"),
    "quality_results": {"partition": "text", "pipeline": "text", "delivery": "text"},
    "decisions": {"reason": "text"},
    "dq_answers": {"reason": "text"},
    "dq_verdicts": {"bar": "float"},
    "dq_audit": {"round_number": "integer", "clock": "float"},
    "dq_spellings": {"currency": "text", "convention": "text"},
    "dq_slice_results": {"summary": "text"},
}
_REPLACED_FILLERS, _REPLACED_JUDGES = {"builtin", "local"}, {"builtin"}
"""The model types that answered otherwise in format 1."""


def upgrade_schema(store: Store, pipeline: Pipeline, target: Target) -> None:
    state = store.state
    if not state.exists or state.recall("format") == FORMAT:
        return
    _add_columns(store)
    _convert_steps(store)
    _convert_problems(store)
    _convert_rounds(store)
    _place_first_publish(store)
    _mark_first_readings(store)
    # `dq accept` must open a schema that has lost decisions. Any command that needs them says so.
    with suppress(LedgerLost):
        _convert_audits(store)
        if not isinstance(store, ReadOnlyStore):
            _mark_totals(store)
            _keep_fills(store, pipeline, target)
            forget_lax_verdicts(store, pipeline, target)
            state.remember(format=FORMAT, legacy_columns=None)


def _add_columns(store: Store) -> None:
    owner = store.state.owner or store.pipeline
    values = {
        "pipeline": literal(owner),
        "summary": sql(
            "CASE WHEN status = 'error' THEN $safe ELSE message END", safe=NOT_EVALUATED
        ),
    }
    for name in filter(store.owns, _ADDED_COLUMNS):
        present = [found.name.lower() for found in store.columns(name)]
        lacking = {new: kind for new, kind in _ADDED_COLUMNS[name].items() if new not in present}
        filled = {new: values[new] for new in _ADDED_COLUMNS[name] if new in values}
        if isinstance(store, ReadOnlyStore):
            cells = {old: column(old) for old in present}
            cells |= {new: cast(None, kind) for new, kind in lacking.items()}
            cells |= {
                n: sql("COALESCE($a, $b)", a=cells[n], b=value) for n, value in filled.items()
            }
            store.read_as[name] = select(cells, store.table(name))
            continue
        store.add_columns(name, lacking)
        for new, value in filled.items():
            store.update(name, {new: value}, sql("$cell IS NULL", cell=column(new)))


def _convert_steps(store: Store) -> None:
    """Format 1 had a `step_` entry where there is now a build record."""
    for old_name, stage in _STAGES.items():
        if step := store.state.recall(f"step_{old_name}"):
            _, facts, run_id = step
            record = {
                "code": _FORMAT_1_CODE,
                "run_id": run_id,
                **_fields(store, stage, dict(facts)),
            }
            store.state.assume({f"step_{old_name}": None, f"build {stage}": record})


def _fields(store: Store, stage: str, facts: dict[str, Any]) -> dict[str, Any]:
    if stage == "clean":
        del facts["data"]
        facts["outputs"] = {name: {} for name in _RETIRED_TABLES}
    elif stage == "scan":
        facts["source_version"] = facts.pop("version") or ""
    elif stage == "fills":
        facts["cells"] = facts.pop("rows")
        store.state.assume({"legacy_columns": sorted(facts["columns"])})
    elif stage == "judged":
        threshold, margin, certified = facts.pop("judge_bar")
        facts["judge"] = {"threshold": threshold, "margin": margin, "certified": certified}
        facts["balance"] = dict(zip(_BALANCE, facts["balance"], strict=True))
    elif "files" in facts:
        store.state.assume({"rows of loads": 1})  # At least. Format 1 did not count them.
    return facts


def _place_first_publish(store: Store) -> None:
    """Format 2 left these fields out until its own first publish."""
    record = store.state.recall("build judged")
    if record and record["code"] == _FORMAT_1_CODE:
        position = _position_after(store, record["balance"]["loaded"])
        # Its `ai_fills` does not say which verdict a fill rests on, so no version matches it.
        store.state.assume({"build judged": record | {"position": position, "fills_version": -1}})


def _position_after(store: Store, rows_loaded: int) -> int:
    """The last position in `loads` at which at most so many rows had been loaded."""
    events = sorted(_load_events(store))
    totals = accumulate((e.row_count or 0) if e.status == "loaded" else 0 for e in events)
    return sum(total <= rows_loaded for total in totals)


def _load_events(store: Store) -> list[LoadEvent]:
    """Read by a query, as `dq accept` must still open a schema whose `loads` has lost rows."""
    return store.read(LOADS, store.query(LOADS)) if store.owns(LOADS.name) else []


def _convert_problems(store: Store) -> None:
    """Formats 1 and 2 kept a problem and its place as one sentence."""
    for entry, field in (("build raw", "failures"), ("build clean", "correction_problems")):
        record = store.state.recall(entry) or {}
        if any(isinstance(problem, str) for problem in record.get(field, ())):
            pairs = [(text.partition(": ")[0], text) for text in record[field]]
            if field == "failures":
                pairs = [(re.sub(r":\d+$", "", place), text) for place, text in pairs]
            store.state.assume({entry: record | {field: pairs}})


def _convert_rounds(store: Store) -> None:
    """Format 2 drew rounds as sweeps, asked for every draw, and kept one more figure per column."""
    audits = store.state.recall("audits") or []
    for *_, progress in (entry for entry in audits if len(entry) == 6):
        if "sweeps" not in progress:
            progress |= {"sweeps": progress.get("rounds", []), "rounds": [], "asked": _ALL}
    built = store.state.recall("build fills") or {}
    for outcome in built.get("columns", {}).values():
        if len(outcome) in (7, 10):
            del outcome[6]
            outcome += [0, None, []][len(outcome) - 6 :]
            outcome += [outcome[1] if outcome[7] else 0, 0, 0]
    store.state.assume({"audits": audits or None, "build fills": built or None})


def _convert_audits(store: Store) -> None:
    """Format 1 kept no progress with an audit, and its certificate in the fills' build record."""
    entries = store.state.recall("audits") or []
    if not (bare := [entry for entry in entries if len(entry) == 5]):
        return
    draws, labels, built = store.read(DRAWS), audit_labels(store), FillsBuild.last(store)
    converted = [entry for entry in entries if entry not in bare]
    for entry in bare:
        audit_id, models, *_ = entry
        own = [draw for draw in draws if draw.audit_id == audit_id]
        is_current = own and models in store.state.recall("current_audits")
        outcome = built.columns.get(own[0].column_name) if built and is_current else None
        certificate = None
        if outcome and outcome.min_precision and outcome.threshold is not None:
            right = sum(bool(draw.is_right(labels)) for draw in own)
            certificate = [outcome.min_precision, outcome.threshold, right]
        converted.append(
            [*entry, {"draws": len(own), "inherited": certificate, "sweeps": [], "asked": _ALL}]
        )
    store.state.assume({"audits": converted})


def _mark_first_readings(store: Store) -> None:
    """Format 1 counted no lines. Nor does `dq accept`, but its events have no signature."""
    loaded = (event for event in _load_events(store) if event.status == "loaded")
    first = [event.load_id for event in loaded if event.row_lines is None and event.signature]
    store.state.assume({OUTDATED_READINGS: first or None})


def _mark_totals(store: Store) -> None:
    """Format 2 read totals rows as data. A file that may have one is read again by the next run."""
    if not store.owns(raw := raw_name(store)):
        return
    headers = {event.header for event in _load_events(store) if event.header}
    stored = [found.name for found in store.columns(raw)]
    first = {name for header in headers for name in json.loads(header)[:LABEL_COLUMNS]}
    names = {find_name(store.warehouse.stored_name(name), stored) for name in first}
    labels = [
        sql("LOWER($cell) LIKE $word", cell=column(name), word=f"%{word}%")
        for name in sorted(filter(None, names))
        for word in TOTAL_WORDS
    ]
    if not labels:
        return
    labelled = select({"_load": column("_load")}, store.table(raw)).where(any_of(labels))
    if loads := [load for (load,) in store.warehouse.rows(labelled.distinct())]:
        marked = {*loads, *(store.state.recall(OUTDATED_READINGS) or ())}
        store.state.assume({OUTDATED_READINGS: sorted(marked)})
        # A run opens a file whose signature has changed.
        changed = {"signature": sql("'outdated ' || signature")}
        store.update(LOADS.name, changed, is_in(column("load_id"), loads))


def _keep_fills(store: Store, pipeline: Pipeline, target: Target) -> None:
    """Keep the settled texts of the columns that were filled by models which no longer exist."""
    is_replaced = any(model.type in _REPLACED_FILLERS for model in target.filler) or any(
        model.type in _REPLACED_JUDGES for model in target.judge
    )
    labels = audit_labels(store)
    unproven = {  # Their certificates rest on labels that `decisions` has since lost.
        draw.column_name
        for audit in stored_audits(store).values()
        for draw in audit.draws
        if audit.inherited and draw.subject not in labels
    }
    legacy = store.state.recall("legacy_columns") or ()
    names = [name for name in legacy if name in pipeline.columns and name not in unproven]
    if not (names and is_replaced and store.owns(AI_FILLS.name) and store.owns(VERDICTS.name)):
        return
    present = {found.name.lower() for found in store.columns(AI_FILLS.name)}
    cells = {
        name: column(name, "t") if name in present else cast(None, kind)
        for name, kind in AI_FILLS.columns.items()
    }
    cells["verdict_key"] = sql("COALESCE($own, v.cache_key)", own=cells["verdict_key"])
    settled = sql(
        """SELECT * FROM $fills AS f WHERE $is_listed QUALIFY MAX(
          CASE WHEN verdict IN ('accepted', 'rejected', 'abstained') THEN 0 ELSE 1 END
        ) OVER (PARTITION BY column_name, kind, input_text, within_value) = 0""",
        fills=store.table(AI_FILLS.name),
        is_listed=is_in(column("column_name"), names),
    )
    verdicts = sql(
        """SELECT column_name, input_text, value, judge, score, MAX(cache_key) AS cache_key
        FROM $verdicts AS v GROUP BY 1, 2, 3, 4, 5""",
        verdicts=store.table(VERDICTS.name),
    )
    same = """v.column_name = t.column_name AND v.input_text = t.input_text AND v.value = t.value
        AND v.judge = t.judge AND v.score = t.judge_score"""
    kept = select(cells, settled)
    left_join(kept, verdicts, "v", sql(same))
    store.create_as(KEPT_FILLS.name, kept)
    fills = {name: pipeline.columns[name].fill for name in names}
    KeptFills(store, fills, target.filler, target.judge).begin()
