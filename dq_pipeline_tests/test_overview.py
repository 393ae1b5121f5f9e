import logging
import time

import dagster as dg

from dq_pipeline.orchestration.alert_sensors import tick
from dq_pipeline.orchestration.overview import OVERVIEW, overview_sensor
from dq_pipeline.orchestration.run import open_instance
from dq_pipeline_tests.stand_ins import chat_server


def bars(table):
    label, figure = (one.name for one in table.schema.columns)
    return {record.data[label]: record.data[figure] for record in table.records}


def test_the_overview_sums_up_every_pipeline_and_follows_alerts(bench):
    column = (
        "{values: [red], fill: {from: note}, checks: [not_null: {stage: judged, quarantine: true}]}"
    )
    bench.pipeline(f"columns: {{c: {column}}}", "c,note\nred,\n,red\n,dull\n")
    bench.write(
        "u.yaml", "name: u\nschema: u\nsource: {files: in/a.csv}\ncolumns: {c: {checks: unique}}"
    )
    with chat_server.serve() as server:
        bench.target(filler=server.settings())
        bench.dq("run")
    project = bench.project
    with open_instance(project) as instance:
        shown = instance.get_latest_materialization_event(
            OVERVIEW.key
        ).asset_materialization.metadata
        assert bars(shown["pass_rate"]) == {"u": "83.3", "t": "87.5"}
        assert [one.data["check"] for one in shown["worst_checks"].records] == [
            *("c_unique", "c_not_null_judged")
        ]
        assert bars(shown["quarantine"]) == {"t: c_not_null_judged": "1"}
        assert bars(shown["cells"]) == {"source": "1", "ai_fill": "1"}
        assert bars(shown["tokens"]) == {"t": "20"}
        assert shown["charts"].value.count("data:image/svg") == 4

        tick(project, instance, "state", logging.getLogger(), time.time())
        sensor = overview_sensor(project)
        result = sensor(dg.build_sensor_context(instance))
        assert len(result.asset_events[0].metadata["recent_alerts"].records) == 2
        assert sensor(dg.build_sensor_context(instance, result.cursor)).skip_message
