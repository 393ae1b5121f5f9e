"""What loads files from a bucket straight into a Snowflake table."""

import re

from dq_pipeline.config.errors import DqError
from dq_pipeline.interop.plan import ExportPlan
from dq_pipeline.interop.writing import PROVIDERS, SqlWriter, bucket_urls, landing_table
from dq_pipeline.warehouse.sql import identifier, literal

_write = SqlWriter("snowflake")
_PREFIXES = {"S3": "s3://", "GCS": "gcs://", "AZURE": "azure://<ACCOUNT>.blob.core.windows.net/"}
_ACCESS = {
    "S3": ["STORAGE_AWS_ROLE_ARN = '<ROLE_ARN>'"],
    "GCS": [],
    "AZURE": ["AZURE_TENANT_ID = '<TENANT_ID>'"],
}
# S3 sends its events to the pipe's own queue.
_EVENTS = {
    "GCS": [
        "NOTIFICATION_PROVIDER = GCP_PUBSUB",
        "GCP_PUBSUB_SUBSCRIPTION_NAME = '<SUBSCRIPTION>'",
    ],
    "AZURE": [
        "NOTIFICATION_PROVIDER = AZURE_STORAGE_QUEUE",
        "AZURE_STORAGE_QUEUE_PRIMARY_URI = '<QUEUE_URL>'",
        "AZURE_TENANT_ID = '<TENANT_ID>'",
    ],
}
_ENCODINGS = {"utf-8": "UTF8", "cp1252": "WINDOWS1252", "iso8859-1": "ISO88591", "utf-16": "UTF16"}
_GLOB = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def export(plan: ExportPlan) -> dict[str, str]:
    name, source, urls = plan.pipeline.name, plan.pipeline.source, bucket_urls(plan)
    if not urls:
        raise DqError(
            f"Snowpipe reads s3://, gs:// and az:// URLs, and {name} has none in `files`."
        )
    for path in source.files:
        if path not in urls:
            plan.leave_out(path, "it is not in a bucket")
    handled = {"files", "encoding", "mode", "missing", "asset", "delimiter"}
    plan.leave_out_others("source.", source, handled)
    plan.leave_out("title rows and other layouts", "a pipe reads one layout, with its header first")
    plan.leave_out("unreadable files", "they are skipped whole; see COPY_HISTORY")
    if not plan.source_columns:
        raise DqError(f"No column of {name} is known. List them under `columns`.")
    columns = [f"{_write(identifier(column))} VARCHAR" for column in plan.source_columns]
    columns += ["_FILE VARCHAR", "_LINE NUMBER", "_MODIFIED_AT TIMESTAMP_NTZ"]
    listed = ",\n  ".join(columns)
    statements = [
        f"CREATE SCHEMA IF NOT EXISTS {_write(identifier(plan.schema))}",
        f"CREATE TABLE IF NOT EXISTS {_write(landing_table(plan))} (\n  {listed}\n)",
    ]
    for at, url in enumerate(urls, start=1):
        with plan.or_leave_out(url):
            statements += _loading(plan, url, name if len(urls) == 1 else f"{name}_{at}")
    heading = plan.heading(
        "--",
        "Words in <ANGLE_BRACKETS> are placeholders for what only you know. Replace them.",
        "Before the stage is used, grant the identity that DESC INTEGRATION shows its bucket.",
        "Then send the bucket's events to the queue or subscription; on S3, SHOW PIPES names it.",
        "REFRESH loads the files of the last 7 days. For older ones, run the pipe's COPY.",
        "The role needs CREATE INTEGRATION on the account, and CREATE SCHEMA on the database.",
    )
    return {
        f"{name}_snowpipe.sql": heading + "".join(f"\n{statement};\n" for statement in statements)
    }


def _loading(plan: ExportPlan, url: str, name: str) -> list[str]:
    scheme, path = url.split("://", 1)
    provider = PROVIDERS[scheme]
    if "@" in path.split("/")[0] or "[" in path:
        raise DqError("write it as scheme://bucket/path, with only * and ? for wildcards")
    folder = re.split(r"[*?]", path)[0].rpartition("/")[0]
    if not folder:
        raise DqError("it must name a bucket and files in it")
    glob = re.findall(r"\*\*/?|.", path[len(folder) + 1 :] or "**")
    pattern = "".join(_GLOB.get(part) or re.sub(r"([^\w /-])", r"\\\1", part) for part in glob)
    location = _write(literal(f"{_PREFIXES[provider]}{folder}/"))
    storage, events = f"{name}_storage".upper(), f"{name}_events".upper()
    stage, form, pipe = (_write(plan.table(f"{name}_{end}")) for end in ("stage", "format", "pipe"))
    statements = [
        [
            f"CREATE STORAGE INTEGRATION IF NOT EXISTS {storage}",
            f"TYPE = EXTERNAL_STAGE STORAGE_PROVIDER = '{provider}' ENABLED = TRUE",
            *_ACCESS[provider],
            f"STORAGE_ALLOWED_LOCATIONS = ({location})",
        ],
        [f"DESC INTEGRATION {storage}"],
        [f"CREATE OR REPLACE FILE FORMAT {form}", *_format(plan, path)],
        [
            f"CREATE STAGE IF NOT EXISTS {stage}",
            f"URL = {location} STORAGE_INTEGRATION = {storage}",
        ],
    ]
    notified = ""
    if provider in _EVENTS:
        create = f"CREATE NOTIFICATION INTEGRATION IF NOT EXISTS {events}"
        statements.append([create, "ENABLED = TRUE TYPE = QUEUE", *_EVENTS[provider]])
        notified = f" INTEGRATION = '{events}'"
    statements.append(
        [
            f"CREATE PIPE IF NOT EXISTS {pipe} AUTO_INGEST = TRUE{notified} AS",
            f"COPY INTO {_write(landing_table(plan))} FROM @{stage}",
            # Snowpipe takes the stage's own path off before it matches.
            f"PATTERN = {_write(literal(pattern))}",
            f"FILE_FORMAT = (FORMAT_NAME = {_write(literal(form))})",
            "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
            "INCLUDE_METADATA = (_FILE = METADATA$FILENAME, _LINE = METADATA$FILE_ROW_NUMBER,",
            "  _MODIFIED_AT = METADATA$FILE_LAST_MODIFIED)",
            "ON_ERROR = SKIP_FILE",
        ]
    )
    statements.append([f"ALTER PIPE {pipe} REFRESH"])
    return ["\n  ".join(lines) for lines in statements]


def _format(plan: ExportPlan, path: str) -> list[str]:
    source = plan.pipeline.source
    ending = path.lower().removesuffix(".gz").rpartition(".")[2]
    if ending == "parquet":
        return ["TYPE = PARQUET USE_LOGICAL_TYPE = TRUE"]
    if ending in ("jsonl", "ndjson"):
        return ["TYPE = JSON"]
    if ending in ("zip", "xlsx", "xlsm", "xls"):
        raise DqError(f"Snowpipe cannot read .{ending} files")
    if source.encoding not in _ENCODINGS:
        raise DqError(f"only these encodings are translated: {', '.join(_ENCODINGS)}")
    delimiter = getattr(source, "delimiter", None) or ("\t" if ending == "tsv" else ",")
    return [
        f"TYPE = CSV PARSE_HEADER = TRUE FIELD_DELIMITER = {_write(literal(delimiter))}",
        "FIELD_OPTIONALLY_ENCLOSED_BY = '\"' ESCAPE_UNENCLOSED_FIELD = NONE NULL_IF = ('')",
        # INCLUDE_METADATA requires that a mismatch be allowed.
        "SKIP_BLANK_LINES = TRUE ERROR_ON_COLUMN_COUNT_MISMATCH = FALSE",
        f"ENCODING = '{_ENCODINGS[source.encoding]}'",
    ]
