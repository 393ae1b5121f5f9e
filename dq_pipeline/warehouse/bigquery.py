"""BigQuery, through dagster-gcp. Google's libraries are imported only when it is used."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, SecretStr, model_validator
from sqlglot import exp

from dq_pipeline.config.errors import ConfigError, missing_extra
from dq_pipeline.config.settings import Duration, RelativePath, mistake
from dq_pipeline.warehouse import bigquery_sql
from dq_pipeline.warehouse.base import (
    BATCH_ROWS,
    Row,
    StoredColumn,
    TableStatistics,
    WarehouseError,
    WarehouseSettings,
    WarehouseUnavailable,
    naive_utc,
    prefixed_schema,
)
from dq_pipeline.warehouse.cloud import CloudWarehouse
from dq_pipeline.warehouse.sql import Columns, ColumnType, Relation, Sql, data_type, identifier, sql

if TYPE_CHECKING:
    from google.cloud.bigquery import Client


RETRY_SECONDS = 120.0
"""How long the client library repeats a request that met a passing fault."""
# https://cloud.google.com/bigquery/docs/error-messages
_PASSING_REASONS = {"rateLimitExceeded", "jobRateLimitExceeded", "backendError", "internalError"}
_CONFLICT = re.compile("concurrent update|Could not serialize access|Too many DML statements")


@contextmanager
def open_client(settings: "BigQuerySettings") -> Iterator["Client"]:
    from dagster_gcp import BigQueryResource
    from google.cloud.bigquery import Client

    place: dict[str, Any] = {"project": settings.project, "location": settings.location}
    opened: AbstractContextManager[Client]
    if settings.resource is not None:
        opened = _team_client(settings)
    elif credentials := _credentials(settings):
        # The resource has no endpoint, and passes a key through the process's environment.
        options = {"api_endpoint": settings.endpoint}
        opened = nullcontext(Client(**place, credentials=credentials, client_options=options))
    else:
        opened = BigQueryResource(**place).get_client()
    with opened as client, client:
        if client.project != settings.project:
            raise WarehouseError(
                f"Give the BigQuery resource the target's `project`, {settings.project}."
            )
        yield client


@contextmanager
def _team_client(settings: "BigQuerySettings") -> Iterator["Client"]:
    with (
        settings.resource.process_config_and_initialize_cm() as given,
        given.get_client() as client,
    ):
        if settings.location and (client.location or "").lower() != settings.location.lower():
            raise WarehouseError(
                f"Give the BigQuery resource the target's `location`, {settings.location}."
            )
        yield client


def _credentials(settings: "BigQuerySettings") -> Any:
    from google.auth.credentials import AnonymousCredentials
    from google.oauth2.service_account import Credentials

    if settings.endpoint:
        return AnonymousCredentials()  # type: ignore[no-untyped-call]
    try:
        if settings.key_file:
            key = settings.key_file.read_text(encoding="utf-8")
        elif settings.key_json is not None:
            key = settings.key_json.get_secret_value()
        else:
            return None
        return Credentials.from_service_account_info(json.loads(key))  # type: ignore[no-untyped-call]
    except OSError as error:
        raise ConfigError(f"Cannot read `key_file` {settings.key_file}: {error.strerror}") from None
    except Exception:  # Whatever the library says may quote the key.
        where = settings.key_file or "`key_json`"
        raise ConfigError(f"{where} is not a service account's JSON key.") from None


def retry(policy: Any = None) -> Any:
    from google.cloud.bigquery import DEFAULT_RETRY

    return (policy or DEFAULT_RETRY).with_timeout(RETRY_SECONDS)


def explained(error: Exception) -> WarehouseError:
    from google.api_core.exceptions import GoogleAPICallError, RetryError
    from google.auth.exceptions import GoogleAuthError, TransportError

    while isinstance(error, RetryError):
        error = error.cause
    if isinstance(error, GoogleAPICallError):
        details = [found for found in error.errors if isinstance(found, dict)]
        message = (details[0].get("message") if details else None) or error.message
        if "not found in location" in message:
            message += ". The target's `location` must be that of its sources."
        passing = (
            (error.code or 0) >= 500
            or error.code == 429
            or any(found.get("reason") in _PASSING_REASONS for found in details)
            or _CONFLICT.search(message)
        )
        return (WarehouseUnavailable if passing else WarehouseError)(f"BigQuery: {message}")
    if isinstance(error, GoogleAuthError) and not isinstance(error, TransportError):
        kind = WarehouseUnavailable if error.retryable else WarehouseError
        return kind(f"Cannot sign in to BigQuery: {error.args[0]}")
    return WarehouseUnavailable(f"Cannot reach BigQuery: {error}")


if TYPE_CHECKING:
    from google.cloud.bigquery import Client, SchemaField

_REQUEST_SECONDS = 300.0
_COLUMN_TYPES: dict[str, ColumnType] = {
    "STRING": "text",
    "INT64": "integer",
    "NUMERIC": "decimal",
    "BIGNUMERIC": "decimal",
    "FLOAT64": "float",
    "BOOL": "boolean",
    "DATE": "date",
    "TIMESTAMP": "timestamp",
    "DATETIME": "timestamp",
}
_LEGACY_TYPES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}


class BigQuerySettings(WarehouseSettings, name="bigquery"):
    """A BigQuery project. With no key, Application Default Credentials sign in."""

    project: str = Field(pattern=r"^[a-z][a-z0-9.:-]*$")
    """The project that holds the datasets and pays for the jobs."""
    schema_name: str | None = Field(default=None, alias="schema", pattern=r"^[A-Za-z0-9_]+$")
    """The dataset, which is created if it is missing. Its name is case-sensitive. Default `dq`."""
    location: str | None = None
    """Where jobs run and datasets are created, such as `EU` or `southamerica-east1`. It must match
    that of any source table that is copied, which `dq doctor` checks. Default: `US` for a new
    dataset."""
    key_file: RelativePath | None = None
    """A service account's JSON key."""
    key_json: SecretStr | None = None
    """The content of such a key, from an environment variable."""
    max_bytes_billed: int | None = Field(default=None, gt=0)
    """A statement that would be billed more fails, and costs nothing."""
    statement_timeout: Duration = "1h"  # type: ignore[assignment]
    """BigQuery stops a job after this long."""
    endpoint: str | None = Field(default=None, pattern=r"^https?://[^@\s]+$")
    """An emulator's address. No credentials are sent to it."""

    resource_class = "BigQueryResource"

    @model_validator(mode="after")
    def _one_way_to_sign_in(self) -> Self:
        given = [name for name in ("key_file", "key_json", "endpoint") if getattr(self, name)]
        if len(given) > 1:
            raise mistake(f"give `{given[0]}` or `{given[1]}`, not both", given[1])
        return self

    def schema_for(self, pipeline_schema: str | None) -> str:
        return prefixed_schema(self.schema_name, pipeline_schema, "dq")

    def describe(self) -> str:
        return f"{self.project} ({self.location})" if self.location else self.project

    def open(self, tags: Mapping[str, str]) -> "BigQuery":
        if find_spec("dagster_gcp") is None:
            raise ConfigError(missing_extra("bigquery", "Warehouse type `bigquery`"))
        return BigQuery(self, tags)


class BigQuery(CloudWarehouse):
    dialect = "bigquery"
    prunes_by_constants = True
    keeps_deleted_rows = "BigQuery's time travel, fail-safe and job history"
    functions = bigquery_sql.FUNCTIONS
    has_locations = True
    quantiles_need_a_window = True

    def __init__(self, settings: BigQuerySettings, tags: Mapping[str, str]) -> None:
        super().__init__(settings, tags)
        self._settings = settings
        self._open: Client | None = None

    def run(self, statement: str) -> Iterator[list[Row]]:
        with self._connected() as client:
            from google.cloud.bigquery import QueryJobConfig
            from google.cloud.bigquery.retry import DEFAULT_JOB_RETRY

            config = QueryJobConfig(**self._job_options())
            if self._settings.max_bytes_billed:
                config.maximum_bytes_billed = self._settings.max_bytes_billed
            result = client.query_and_wait(
                statement,
                job_config=config,
                page_size=BATCH_ROWS,
                api_timeout=_REQUEST_SECONDS,
                retry=retry(),
                job_retry=retry(DEFAULT_JOB_RETRY),
            )
            if result.total_bytes_processed is not None:
                self.bytes_scanned = (self.bytes_scanned or 0) + result.total_bytes_processed
            rows = (tuple(map(naive_utc, row)) for row in result)
            while batch := list(islice(rows, BATCH_ROWS)):
                yield batch

    def release(self) -> None:
        self._open = None
        super().release()

    def stored_name(self, name: str) -> str:
        return bigquery_sql.allowed_name(name)

    def adapt(self, node: Sql) -> Sql:
        return bigquery_sql.adapted(node)

    def render(self, tree: Sql, *, pretty: bool = False) -> str:
        return super().render(bigquery_sql.with_distinct_aliases(tree), pretty=pretty)

    def tables(self, schema: exp.Identifier, catalog: exp.Identifier | None = None) -> list[str]:
        return sorted(self._creation_times(schema, catalog))

    def identities(self, schema: exp.Identifier) -> dict[str, str]:
        return self._creation_times(schema, None)

    def schemas(self) -> list[str]:
        with self._connected() as client:
            listed = client.list_datasets(retry=retry(), timeout=_REQUEST_SECONDS)
            return [found.dataset_id for found in listed]

    def _creation_times(
        self, schema: exp.Identifier, catalog: exp.Identifier | None
    ) -> dict[str, str]:
        with self._connected() as client:
            from google.api_core.exceptions import NotFound

            dataset = f"{catalog.name if catalog else client.project}.{schema.name}"
            try:
                listed = client.list_tables(dataset, retry=retry(), timeout=_REQUEST_SECONDS)
                return {found.table_id: str(found.created) for found in listed}
            except NotFound:
                return {}

    def columns(self, table: exp.Table) -> list[StoredColumn]:
        return _stored_columns(self._described(table).schema)

    def query_columns(self, query: Sql) -> list[StoredColumn]:
        no_rows = self.render(sql("SELECT * FROM $query AS q LIMIT 0", query=query))
        with self._connected() as client:
            result = client.query_and_wait(no_rows, api_timeout=_REQUEST_SECONDS, retry=retry())
        return _stored_columns(result.schema)

    def statistics(self, table: exp.Table) -> TableStatistics:
        found = self._described(table)
        if found.table_type in ("VIEW", "EXTERNAL"):
            return TableStatistics()
        size, written, rows = found.num_bytes or 0, found.modified, found.num_rows or 0
        if streamed := found.streaming_buffer:  # The table's own figures leave these rows out.
            size += streamed.estimated_bytes or 0
            rows += streamed.estimated_rows or 0
            written = max(filter(None, (written, streamed.oldest_entry_time)), default=None)
        return TableStatistics(size, naive_utc(written), rows)

    def load_parquet(self, table: exp.Table, file: Path, columns: Columns) -> None:
        with self._connected() as client, file.open("rb") as content:
            from google.cloud.bigquery import LoadJobConfig, SchemaField

            config = LoadJobConfig(
                source_format="PARQUET",
                create_disposition="CREATE_NEVER",
                write_disposition="WRITE_APPEND",
                column_name_character_map="STRICT",  # Names such as `ship date` stay as they are.
                schema=[SchemaField(name, kind) for name, _, kind in self._as_stored(columns)],
                **self._job_options(),
            )
            client.load_table_from_file(
                content,
                self._path(table),
                size=file.stat().st_size,
                job_config=config,
                timeout=_REQUEST_SECONDS,
            ).result(retry=retry())

    def overwrite(self, target: exp.Table, aside: Sql, names: Sequence[exp.Identifier]) -> None:
        listed = [self.render(name) for name in names]
        self.execute(
            f"MERGE INTO {self.render(target)} AS dq_old USING {self.render(aside)} AS dq_new "
            f"ON FALSE WHEN NOT MATCHED THEN INSERT ({', '.join(listed)}) "
            f"VALUES ({', '.join(f'dq_new.{name}' for name in listed)}) "
            "WHEN NOT MATCHED BY SOURCE THEN DELETE"
        )

    def copy_rows(self, aside: exp.Table, target: exp.Table) -> bool:
        """Use a free copy job, except to publish: no job is both atomic and safe for policies."""
        name = target.name.lower()
        if name.startswith("judged_") or self._described(target).clustering_fields:
            return False
        if not (is_internal := name.startswith("dq_")):
            self.execute(f"TRUNCATE TABLE {self.render(target)}")
        with self._connected() as client:
            from google.cloud.bigquery import CopyJobConfig

            mode = "WRITE_TRUNCATE" if is_internal else "WRITE_APPEND"
            config = CopyJobConfig(write_disposition=mode, **self._job_options())
            paths = self._path(aside), self._path(target)
            client.copy_table(*paths, job_config=config, timeout=_REQUEST_SECONDS).result(
                retry=retry()
            )
        return True

    def cluster(self, table: exp.Table, names: Sequence[str]) -> None:
        found = self._described(table)
        found.clustering_fields = list(map(self.stored_name, names))
        with self._connected() as client:
            client.update_table(
                found, ["clustering_fields"], retry=retry(), timeout=_REQUEST_SECONDS
            )

    def first_rows(self, rows: Relation, names: Sequence[str], most: int) -> list[Row]:
        """List a table's rows, which is free where LIMIT bills a full scan. A view gives none."""
        if not isinstance(rows.source, exp.Table):
            return []
        found = self._described(rows.source)
        places = {field.name.lower(): at for at, field in enumerate(found.schema)}
        wanted = [places[self.stored_name(name).lower()] for name in names]
        with self._connected() as client:
            listed = client.list_rows(
                found, max_results=most, retry=retry(), timeout=_REQUEST_SECONDS
            )
            return [tuple(naive_utc(row[at]) for at in wanted) for row in listed]

    def location(self, schema: exp.Identifier, catalog: exp.Identifier | None = None) -> str | None:
        with self._connected() as client:
            from google.api_core.exceptions import NotFound

            dataset = f"{catalog.name if catalog else client.project}.{schema.name}"
            try:
                return str(client.get_dataset(dataset, retry(), _REQUEST_SECONDS).location).upper()
            except NotFound:
                return None

    def create_schema(self, schema: str) -> None:
        """IF NOT EXISTS would need the right to create datasets even where this one exists."""
        if self.location(identifier(schema)) is None:
            super().create_schema(schema)

    def create_schema_beside(self, schema: str, other: str) -> None:
        location = self.location(identifier(other)) or self._settings.location
        with self._connected() as client:
            from google.cloud.bigquery import Dataset

            dataset = Dataset(f"{client.project}.{schema}")
            if location:
                dataset.location = location
            client.create_dataset(dataset, retry=retry(), timeout=_REQUEST_SECONDS)

    def rename(self, table: exp.Table, to: exp.Table) -> None:
        self.execute(f"ALTER TABLE {self.render(table)} RENAME TO {self.render(to.this)}")

    def add_columns(self, table: exp.Table, columns: Columns) -> None:
        self.add_stored_columns(table, self._as_stored(columns))

    def add_stored_columns(self, table: exp.Table, columns: Sequence[StoredColumn]) -> None:
        added = [(identifier(found.name, exact=True), found.engine_type) for found in columns]
        self._alter(table, [f"ADD COLUMN {self.render(name)} {kind}" for name, kind in added])

    def drop_columns(self, table: exp.Table, names: Sequence[exp.Identifier]) -> None:
        self._alter(table, [f"DROP COLUMN {self.render(name)}" for name in names])

    def _alter(self, table: exp.Table, actions: Sequence[str]) -> None:
        """Apply all actions in one statement, since a table takes five changes in ten seconds."""
        if actions:
            self.execute(f"ALTER TABLE {self.render(table)} {', '.join(actions)}")

    def _described(self, table: exp.Table) -> Any:
        with self._connected() as client:
            return client.get_table(self._path(table), retry=retry(), timeout=_REQUEST_SECONDS)

    def _key(self, stored_name: str) -> str:
        return stored_name.lower()

    def _as_stored(self, columns: Columns) -> list[StoredColumn]:
        return [
            StoredColumn(self.stored_name(name), kind, self.render(data_type(kind)))
            for name, kind in columns.items()
        ]

    def _path(self, table: exp.Table) -> str:
        name = self._spelling(table.this)
        return f"{table.catalog or self._settings.project}.{table.db}.{name}"

    def _job_options(self) -> dict[str, Any]:
        # https://cloud.google.com/bigquery/docs/labels-intro#requirements
        tags = {"application": "dq", **self.tags}
        return {
            "labels": {key: re.sub("[^a-z0-9_-]", "_", tags[key].lower())[:63] for key in tags},
            "job_timeout_ms": int(self._settings.statement_timeout.total_seconds() * 1000),
        }

    @contextmanager
    def _connected(self) -> Iterator["Client"]:
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import GoogleAuthError
        from requests import RequestException

        try:
            if self._open is None:
                self._open = self._connections.enter_context(open_client(self._settings))
            yield self._open
        except (GoogleAPIError, GoogleAuthError, RequestException, ConnectionError) as error:
            raise explained(error) from None


def _stored_columns(fields: Sequence[Any]) -> list[StoredColumn]:
    types = [(field.name, _engine_type(field)) for field in fields]
    return [StoredColumn(name, _COLUMN_TYPES.get(kind, "other"), kind) for name, kind in types]


def _engine_type(field: "SchemaField") -> str:
    """The type as SQL spells it; the API uses older names."""
    spelt: str = _LEGACY_TYPES.get(field.field_type, field.field_type)
    if field.fields:
        spelt = f"STRUCT<{', '.join(f'`{f.name}` {_engine_type(f)}' for f in field.fields)}>"
    elif field.range_element_type:
        spelt = f"RANGE<{field.range_element_type.element_type}>"
    return f"ARRAY<{spelt}>" if field.mode == "REPEATED" else spelt
