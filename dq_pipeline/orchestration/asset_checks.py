"""Checks as Dagster asset checks."""

import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)

from dq_pipeline.checks.base import Check, Unit
from dq_pipeline.checks.limits import Anomaly, Format, figure, percent, percentage, rounded
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.series import Series
from dq_pipeline.orchestration.keys import Keys
from dq_pipeline.orchestration.metadata import Metadata, code_block, table_of
from dq_pipeline.orchestration.partitions import partitions_of
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.report.charts import line_chart, paired_bar_chart
from dq_pipeline.run.results import StageResult
from dq_pipeline.state.records import Stage

_SQL_LENGTH = 20_000
_GROUPS_SHOWN = 50
_POINTS_SHOWN = 120


def check_specs(
    pipeline: Pipeline, asset: dg.AssetKey, stage: Stage, after: Sequence[dg.AssetKey] = ()
) -> list[dg.AssetCheckSpec]:
    """Only a check of the whole table blocks in Dagster. A failing slice is held instead."""
    partitions = partitions_of(pipeline)
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(
                check.name,
                asset=asset,
                additional_deps=after,
                description=_described(check, pipeline.unit_of(check)),
                blocking=check.block and pipeline.unit_of(check) == "table",
                partitions_def=partitions if pipeline.unit_of(check) == "partition" else None,
            )
            for check in pipeline.checks_by_stage[stage]
        ]


def _described(check: Check, unit: Unit) -> str:
    """Say that a slice's check blocks, because Dagster shows it as non-blocking."""
    if check.block and unit != "table":
        return f"{check.describe()} A {unit} that fails it is blocked, and the others go on."
    return check.describe()


def check_events(
    instance: dg.DagsterInstance,
    asset: dg.AssetKey,
    stage: StageResult,
    chosen: Collection[str],
    cost: Metadata,
    *,
    of_step: bool = True,
) -> Iterator[dg.AssetCheckResult | dg.AssetCheckEvaluation | dg.AssetObservation]:
    """Show the worst group of each chosen check. A step has one result per check, so each
    partition gets an evaluation, and so does each check unless it is `of_step`.
    """
    checks = {check.name: check for check in stage.pipeline.all_checks}
    verdicts = {key: groups for key, groups in stage.verdicts().items() if key[0] in chosen}
    # A result can only pass or fail. Dagster shows a check that gives none as skipped.
    if skipped := [key for key, groups in verdicts.items() if groups[0].status == "skipped"]:
        rows = [(*key, verdicts.pop(key)[0].description) for key in skipped]
        metadata = {"skipped_checks": table_of(("check", "partition", "why"), rows)}
        yield dg.AssetObservation(asset, metadata=metadata)
    targets = _materializations(instance, asset, {key for _, key in verdicts if key})
    for (name, partition), groups in verdicts.items():
        worst = groups[0]
        is_held = name in stage.held_partitions.get(worst.partition or "", ())
        shown: dict[str, Any] = {
            "asset_key": asset,
            "check_name": name,
            "passed": worst.passed,
            "severity": dg.AssetCheckSeverity.ERROR if worst.failed else dg.AssetCheckSeverity.WARN,
            "description": worst.description,
            "metadata": _result_metadata(checks[name], groups)
            | ({"held": True} if is_held else {})
            | cost,
        }
        if partition is None and of_step:
            yield dg.AssetCheckResult(**shown)
        else:
            target = targets.get(partition) if partition else _latest(instance, asset)
            yield dg.AssetCheckEvaluation(
                **shown, target_materialization_data=target, blocking=False, partition=partition
            )


def evaluations_again(
    instance: dg.DagsterInstance, keys: Keys, stage: StageResult
) -> Iterator[dg.AssetCheckEvaluation]:
    """Show the clean table's checks that publishing ran again, on the asset that has them."""
    again = replace(stage, results=[])
    names = {result.check for result in stage.checked_again if result.stage == "clean"}
    for event in check_events(instance, keys.clean, again, names, {}, of_step=False):
        if isinstance(event, dg.AssetCheckEvaluation):
            yield event


def _materializations(
    instance: dg.DagsterInstance, asset: dg.AssetKey, partitions: set[str]
) -> dict[str, AssetCheckEvaluationTargetMaterializationData]:
    """Find each partition's latest materialization. Dagster hides verdicts on older ones."""
    latest: dict[str, AssetCheckEvaluationTargetMaterializationData] = {}
    while left := sorted(partitions - latest.keys())[:500]:
        wanted = dg.AssetRecordsFilter(asset, asset_partitions=left)
        records = instance.fetch_materializations(wanted, limit=len(left)).records
        for record in reversed(records):
            latest[record.partition_key or ""] = _as_target(record)
        partitions = partitions if records else partitions - set(left)
    return latest


def _latest(
    instance: dg.DagsterInstance, asset: dg.AssetKey
) -> AssetCheckEvaluationTargetMaterializationData | None:
    return next(map(_as_target, instance.fetch_materializations(asset, limit=1).records), None)


def _as_target(record: dg.EventLogRecord) -> AssetCheckEvaluationTargetMaterializationData:
    return AssetCheckEvaluationTargetMaterializationData(
        storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
    )


def _result_metadata(check: Check, groups: Sequence[Result]) -> dict[str, Any]:
    """Dagster plots bare numbers, so a value that has a unit is also given as text."""
    worst, shown = groups[0], check.shown if isinstance(check, Measure) else figure
    figures: dict[str, Any] = {
        "status": worst.status,
        "rows": worst.rows,
        "worst_group": worst.group,
    }
    if worst.value is not None and math.isfinite(worst.value):
        figures["value"] = rounded(worst.value)
        if shown(worst.value) != figure(worst.value):
            figures["measured"] = shown(worst.value)
    if worst.rows and worst.failing_rows is not None:
        figures["failing_rows"] = worst.failing_rows
        passing = 1 - worst.failing_rows / worst.rows
        figures |= {"passing": percent(passing), "passing_percent": percentage(passing)}
    if "series" in worst.chart:
        figures |= _band_metadata(worst.chart["series"], worst.chart["anomaly"], shown)
    if "shares" in worst.chart:
        shares = worst.chart["shares"].items()
        percents = {name: (100 * now, 100 * before) for name, (now, before) in shares}
        chart = paired_bar_chart("Share of rows (%)", ("now", "before"), percents)
        figures["distributions"] = dg.MetadataValue.md(chart.markdown())
    if worst.group is not None:
        rows = ((result.group, result.status, result.message) for result in groups[:_GROUPS_SHOWN])
        figures["groups"] = table_of(("group", "status", "finding"), rows)
    if query := worst.query:
        text = query if len(query) <= _SQL_LENGTH else f"{query[:_SQL_LENGTH]} …"
        figures["sql"] = code_block(text, "sql")
    if worst.examples:
        figures["failing_rows_sample"] = table_of(worst.examples.columns, worst.examples.rows)
    return {name: value for name, value in figures.items() if value is not None}


def _band_metadata(series: Series, limit: Anomaly, shown: Format) -> dict[str, Any]:
    points, bands = series.points[-_POINTS_SHOWN:], series.bands(limit)[-_POINTS_SHOWN:]
    labels = [f"{point.at:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for point in points]
    values = [point.value for point in points]
    chart = line_chart("History and expected band", labels, values, bands, shown)
    ends = zip(("expected_from", "expected_to"), bands[-1] or (), strict=False)
    return {
        "history": dg.MetadataValue.md(chart.markdown()),
        **{name: rounded(end) for name, end in ends},
    }
