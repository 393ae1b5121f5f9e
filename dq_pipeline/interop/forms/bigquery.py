"""The clean step as a view, and a scheduled query that keeps a table of its rows."""

import json
import re
from shlex import quote

from dq_pipeline.config.errors import DqError
from dq_pipeline.interop import writing as schedule
from dq_pipeline.interop.cleaning import clean_query
from dq_pipeline.interop.plan import ExportPlan
from dq_pipeline.interop.writing import SqlWriter
from dq_pipeline.warehouse.sql import identifier, literal

_PRIVILEGES = (
    "It needs roles/bigquery.user, and dataEditor on the dataset and dataViewer on the source."
)
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun")


def export(plan: ExportPlan) -> dict[str, str]:
    name, write = plan.pipeline.name, SqlWriter("bigquery")
    if not plan.pipeline.publishes:
        raise DqError(f"{name} cleans nothing. For its checks, use `dq export dataplex {name}`.")
    view, table = (write(plan.table(f"{name}_{end}")) for end in ("view", "clean"))
    location = getattr(plan.project.target.warehouse, "location", None)
    placed = f" OPTIONS (location = {write(literal(location))})" if location else ""
    definitions = (
        f"\nCREATE SCHEMA IF NOT EXISTS {write(identifier(plan.schema))}{placed};\n"
        f"\nCREATE OR REPLACE VIEW {view} AS\n{write(clean_query(plan).source, pretty=True)};\n"
        f"\nCREATE TABLE IF NOT EXISTS {table} AS SELECT * FROM {view};\n"
    )
    # Unlike replacing the table, this is atomic and keeps its policies.
    refresh = (
        f"MERGE {table} USING {view} ON FALSE "
        "WHEN NOT MATCHED THEN INSERT ROW WHEN NOT MATCHED BY SOURCE THEN DELETE"
    )
    command = [
        "bq mk --transfer_config --data_source=scheduled_query",
        f"--display_name={quote(f'dq {name}')}",
        f"--target_dataset={quote(plan.schema)}",
        f"--schedule={quote(_schedule(plan))}",
        '--service_account_name="${SERVICE_ACCOUNT:?set it to the e-mail address of one}"',
        f"--params={quote(json.dumps({'query': refresh}))}",
    ]
    plan.leave_out("checks", f"`dq export dataplex {name}` writes them")
    return {
        f"{name}.sql": plan.heading("--", _PRIVILEGES) + definitions,
        f"{name}_schedule.sh": "#!/bin/sh\n" + " \\\n  ".join(command) + "\n",
    }


def _schedule(plan: ExportPlan) -> str:
    """https://cloud.google.com/appengine/docs/flexible/scheduling-jobs-with-cron-yaml"""
    cron = " ".join(schedule.one_cron(plan).split())
    if (found := re.fullmatch(r"\*/(5|10|15|20|30) \* \* \* \*", cron)) is not None:
        return f"every {found[1]} minutes synchronized"
    if found := re.fullmatch(r"(\d+) \* \* \* \*", cron):
        return f"every 1 hours from 00:{int(found[1]):02} to 23:{int(found[1]):02}"
    if found := re.fullmatch(r"(\d+) (\d+) \* \* (\*|[0-7](,[0-7])*)", cron):
        if plan.pipeline.timezone != "UTC":
            plan.leave_out("the schedule's time zone", "scheduled queries run by UTC")
        days = "day" if found[3] == "*" else ",".join(_DAYS[int(d)] for d in found[3].split(","))
        return f"every {days} {int(found[2]):02}:{int(found[1]):02}"
    plan.leave_out(f"schedule {cron}", "BigQuery takes no cron expression, so it runs hourly")
    return "every 1 hours"
