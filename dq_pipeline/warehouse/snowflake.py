"""Snowflake, through dagster-snowflake."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Literal, Self
from uuid import uuid4

from pydantic import Field, SecretStr, model_validator
from sqlglot import exp

from dq_pipeline.config.errors import ConfigError, missing_extra
from dq_pipeline.config.settings import Duration, RelativePath, mistake
from dq_pipeline.warehouse.base import (
    BATCH_ROWS,
    WORK_PREFIX,
    Row,
    StoredColumn,
    TableStatistics,
    WarehouseError,
    WarehouseSettings,
    WarehouseUnavailable,
    naive_utc,
    prefixed_schema,
)
from dq_pipeline.warehouse.cloud import LEASE_SECONDS, CloudWarehouse
from dq_pipeline.warehouse.sql import (
    Columns,
    ColumnType,
    Sql,
    cast,
    filled_in,
    identifier,
    literal,
    sql,
)

_AUTHENTICATORS = {"token": "oauth", "access_token": "PROGRAMMATIC_ACCESS_TOKEN"}


@contextmanager
def connect(settings: "SnowflakeSettings", tags: Mapping[str, str]) -> Iterator[Any]:
    session = {
        "QUERY_TAG": json.dumps({"tool": "dq", **tags}),
        "STATEMENT_TIMEOUT_IN_SECONDS": int(settings.timeout.total_seconds()),
        "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
        # An account's own formats would change what casts from and to text mean.
        "DATE_INPUT_FORMAT": "AUTO",
        "TIMESTAMP_INPUT_FORMAT": "AUTO",
        "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    }
    with ExitStack() as opened:
        if settings.resource:
            given = opened.enter_context(settings.resource.process_config_and_initialize_cm())
            resource = _team_resource(given, settings, session)
        else:
            resource = _new_resource(settings, session)
        try:
            connection = opened.enter_context(resource.get_connection())
        except (OSError, ValueError, TypeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "wrong key or password"
            raise WarehouseError(f"Snowflake's private key cannot be read: {cause}.") from None
        yield connection


def _team_resource(given: Any, settings: "SnowflakeSettings", session: dict[str, Any]) -> Any:
    """A team's resource, with the target's database and the session that dq's SQL assumes."""
    extras = dict(given.additional_snowflake_connection_args or {})
    extras["session_parameters"] = extras.get("session_parameters", {}) | session
    required = {
        "database": settings.database,
        "timezone": "UTC",
        "autocommit": True,
        "connector": None,
    }
    fields = given.model_dump(by_alias=True, exclude_none=True) | required
    return type(given)(**fields | {"additional_snowflake_connection_args": extras})


def _new_resource(settings: "SnowflakeSettings", session: dict[str, Any]) -> Any:
    from dagster_snowflake import SnowflakeResource

    secrets = _secrets(settings)
    extras = settings.model_dump(include={"host", "port", "protocol"}, exclude_none=True)
    extras["session_parameters"] = session | {"CLIENT_TELEMETRY_ENABLED": False}
    if token := next((name for name in _AUTHENTICATORS if name in secrets), None):
        extras["token"] = secrets.pop(token)
    return SnowflakeResource(
        **settings.model_dump(include={"account", "user", "database", "warehouse", "role"}),
        **secrets,
        private_key_path=str(settings.private_key_file) if settings.private_key_file else None,
        authenticator=_AUTHENTICATORS[token] if token else None,
        timezone="UTC",
        autocommit=True,
        login_timeout=30,
        # Without it the connector retries a dead service for ever.
        network_timeout=int(settings.timeout.total_seconds()) + 60,
        additional_snowflake_connection_args=extras,
    )


def _secrets(settings: "SnowflakeSettings") -> dict[str, Any]:
    return {
        name: value.get_secret_value() for name, value in settings if isinstance(value, SecretStr)
    }


@contextmanager
def explained_errors(settings: "SnowflakeSettings") -> Iterator[None]:
    from snowflake.connector import errors

    try:
        yield
    except errors.Error as error:
        message = f"Snowflake: {error.msg}"
        for secret in filter(None, _secrets(settings).values()):
            message = message.replace(secret, "***")
        # The other classes are for faults of the network and of the service.
        refused = isinstance(error, errors.DatabaseError) and not isinstance(
            error, errors.OperationalError
        )
        raise (WarehouseError if refused else WarehouseUnavailable)(message) from None


_SIGN_INS = ("private_key_file", "private_key", "access_token", "token", "password")


class SnowflakeSettings(WarehouseSettings, name="snowflake"):
    """A Snowflake database. Give one way to sign in.

    Dagster's resource page shows only the account and the database.
    """

    account: str
    """The account identifier."""
    user: str
    """The user that dq signs in as."""
    database: str
    """The database of dq's tables."""
    schema_name: str | None = Field(default=None, alias="schema")
    """The schema of dq's tables, which is created if it is missing. Default `DQ`."""
    warehouse: str | None = None
    """The virtual warehouse that runs the SQL. Default: the user's."""
    role: str | None = None
    """The role that dq takes. Default: the user's."""
    private_key_file: RelativePath | None = None
    """The file of a private key, for key-pair sign-in."""
    private_key: SecretStr | None = None
    """That key itself, as PEM text or its base64."""
    private_key_password: SecretStr | None = None
    """The key's password, if it has one."""
    access_token: SecretStr | None = None
    """A programmatic access token."""
    token: SecretStr | None = None
    """An OAuth access token. It lasts about ten minutes, which is enough for one run but not for a
    schedule."""
    password: SecretStr | None = None
    """The user's password. Snowflake is ending sign-in by password alone."""
    timeout: Duration = "1h"  # type: ignore[assignment]
    """The longest that one statement may run."""
    host: str | None = None
    """With `port` and `protocol`: for a private link, a proxy or a stand-in."""
    port: int | None = None
    """The port of `host`."""
    protocol: Literal["https", "http"] | None = None
    """The protocol of `host`."""

    resource_class = "SnowflakeResource"

    @model_validator(mode="after")
    def _one_sign_in(self) -> Self:
        given = sum(getattr(self, name) is not None for name in _SIGN_INS)
        if given != 1 and self.resource is None:
            raise mistake(f"give exactly one of: {', '.join(_SIGN_INS)}")
        return self

    def schema_for(self, pipeline_schema: str | None) -> str:
        return prefixed_schema(self.schema_name, pipeline_schema, "dq")

    def describe(self) -> str:
        return f"{self.account}/{self.database}"

    def open(self, tags: Mapping[str, str]) -> "Snowflake":
        if not find_spec("dagster_snowflake"):
            raise ConfigError(missing_extra("snowflake", "Warehouse type `snowflake`"))
        return Snowflake(self, tags)


class Snowflake(CloudWarehouse):
    dialect = "snowflake"
    keeps_deleted_rows = "Snowflake's Time Travel, Fail-safe and query history"
    functions: ClassVar[Mapping[str, str]] = {
        "dq_matches": "REGEXP_LIKE($a, $b)",
        "dq_replace_all": "REGEXP_REPLACE($a, $b, $c)",
        "dq_now": "CAST(CONVERT_TIMEZONE('UTC', CURRENT_TIMESTAMP()) AS TIMESTAMPNTZ)",
        "dq_earlier": "DATEADD(SECOND, -$b, $a)",
        "dq_seconds": "DATEDIFF(MICROSECOND, $a, $b) / 1000000",
        "dq_random": "UNIFORM(CAST(0 AS FLOAT), CAST(1 AS FLOAT), RANDOM())",
        "dq_md5": "MD5($a)",
        "dq_checksum": "CAST(SUM(HASH($a)) AS VARCHAR)",
        "dq_integer": "TRY_CAST($a AS BIGINT)",
        "dq_instant": "CAST(CONVERT_TIMEZONE('UTC', TRY_CAST($a AS TIMESTAMPTZ)) AS TIMESTAMPNTZ)",
        "dq_local_time": "CONVERT_TIMEZONE($b, 'UTC', TRY_CAST($a AS TIMESTAMPNTZ))",
        "dq_decimal_text": r"REGEXP_REPLACE(CAST($a AS VARCHAR), '([.][0-9]*[1-9])0+$|[.]0+$', '\\1')",  # noqa: E501
        "dq_timestamp_text": "REPLACE(TO_CHAR($a, 'YYYY-MM-DD HH24:MI:SS.FF6'), '.000000', '')",
        "dq_float_identity": "CAST(HASH($a) AS VARCHAR)",  # A float's text may lack digits.
        "dq_wide_float": "$a",
        "dq_decimal_beside": """CASE WHEN NOT REGEXP_LIKE($a, '.*[.][0-9]{10,}')
            THEN TRY_CAST($a AS DECIMAL(38, 9)) END""",
        "dq_other_text": "TO_VARCHAR($a)",
        "dq_is_nan": "$a = CAST('NaN' AS DOUBLE)",
        "dq_above_or_nan": "$a > $b",
        "dq_is_json": "TRY_PARSE_JSON($a) IS NOT NULL",
        "dq_is_title": "$a = INITCAP($a)",
        "dq_quantile": "PERCENTILE_CONT($b) WITHIN GROUP (ORDER BY $a)",
        "dq_approx_quantile": "APPROX_PERCENTILE($a, $b)",
        "dq_epoch_now": "DATE_PART(EPOCH_SECOND, CURRENT_TIMESTAMP())",
    }

    def __init__(self, settings: SnowflakeSettings, tags: Mapping[str, str]) -> None:
        super().__init__(settings, tags)
        self._settings = settings
        self._open: Any = None
        self._has_schema = False
        self._scanned_before = 0
        self._turn = threading.Lock()

    def stored_name(self, name: str) -> str:
        """Upper case where that lets people leave the quotes off."""
        return name.upper() if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name) else name

    def adapt(self, node: Sql) -> Sql:
        if isinstance(node, exp.Create) and node.kind == "TABLE":
            node.set("properties", _table_properties(node.this.find(exp.Table).name))
        if isinstance(node, exp.TryCast):
            # TRY_CAST takes only text, and sqlglot writes CAST unless it knows the value is text.
            return exp.TryCast(
                this=cast(node.this, "text"), to=node.args["to"], requires_string=True
            )
        if isinstance(node, exp.Trim):
            node.set("this", cast(node.this, "text"))
        if isinstance(node, exp.RegexpFullMatch):
            return filled_in(
                "REGEXP_LIKE($a, $b)", self.dialect, {"a": node.this, "b": node.expression}
            )
        if not isinstance(node, exp.Div):
            return node
        # Snowflake rounds a quotient to six places and raises on zero; DuckDB does neither.
        quotient = "IFF($b = 0, $a * CAST('inf' AS DOUBLE), $a / NULLIF($b, 0))"
        return filled_in(quotient, self.dialect, {"a": cast(node.left, "float"), "b": node.right})

    def as_read(self, value: Sql, stored: StoredColumn) -> Sql:
        if stored.engine_type.startswith(("TIMESTAMP_TZ", "TIMESTAMP_LTZ")):
            # A cast alone would keep the wall-clock time and drop the offset.
            value = filled_in("CONVERT_TIMEZONE('UTC', $a)", self.dialect, {"a": value})
        if "COLLATE" in stored.engine_type:
            # A collation changes what is equal, and the regex functions refuse one.
            value = filled_in("COLLATE($a, '')", self.dialect, {"a": value})
        return cast(value, stored.type) if stored.type in ("text", "timestamp") else value

    def run(self, statement: str) -> Iterator[list[Row]]:
        with self._errors(), self._cursor(lambda cursor: cursor.execute(statement)) as cursor:
            while batch := cursor.fetchmany(BATCH_ROWS):
                yield [tuple(map(naive_utc, row)) for row in batch]

    def release(self) -> None:
        self._open, self._has_schema, self._scanned_before = None, False, 0
        with suppress(WarehouseError), self._errors():
            super().release()

    def scanned(self) -> int | None:
        history = "INFORMATION_SCHEMA.QUERY_HISTORY_BY_SESSION(RESULT_LIMIT => 10000)"
        with suppress(WarehouseError):  # A figure for the UI is not worth failing a run.
            [[(total,)]] = self.run(f"SELECT SUM(BYTES_SCANNED) FROM TABLE({history})")
            before, self._scanned_before = self._scanned_before, int(total or 0)
            return max(self._scanned_before - before, 0)
        return None

    def version(self) -> str:
        return str(self.value("SELECT CURRENT_VERSION()"))

    def change_marks(self, tables: Sequence[exp.Table]) -> list[str] | None:
        """This needs no running warehouse, so a sensor does not keep the warehouse awake."""
        names = (self.render(literal(self.render(table))) for table in tables)
        marks = ", ".join(f"SYSTEM$LAST_CHANGE_COMMIT_TIME({name})" for name in names)
        try:
            return list(map(str, self.rows(f"SELECT {marks}")[0])) if tables else []
        except WarehouseUnavailable:
            raise
        except WarehouseError:  # Not every kind of table has a commit time.
            return None

    def tables(self, schema: exp.Identifier, catalog: exp.Identifier | None = None) -> list[str]:
        """SHOW needs no running warehouse."""
        place = (
            f"{self.render(catalog or identifier(self._settings.database))}.{self.render(schema)}"
        )
        try:
            return sorted(row[1] for row in self.rows(f"SHOW TERSE OBJECTS IN SCHEMA {place}"))
        except WarehouseError as error:
            if "does not exist" in str(error):
                return []
            raise

    def create_schema(self, schema: str) -> None:
        """IF NOT EXISTS would need the right to create schemas even where this one exists."""
        if self.stored_name(schema) not in self.schemas():
            super().create_schema(schema)

    def schemas(self) -> list[str]:
        database = self.render(identifier(self._settings.database))
        return [row[1] for row in self.rows(f"SHOW TERSE SCHEMAS IN DATABASE {database}")]

    def identities(self, schema: exp.Identifier) -> dict[str, str]:
        listing = sql(
            "SELECT table_name, created FROM $views WHERE table_schema = $schema",
            views=self._tables_view(None),
            schema=self._spelling(schema),
        )
        return {name: str(created) for name, created in self.rows(listing)}

    def statistics(self, table: exp.Table) -> TableStatistics:
        # https://docs.snowflake.com/en/sql-reference/info-schema/tables
        listing = sql(
            """SELECT bytes, last_altered, row_count FROM $views
            WHERE table_schema = $schema AND table_name = $name AND bytes IS NOT NULL""",
            views=self._tables_view(table.args.get("catalog")),
            schema=self._spelling(table.args["db"]),
            name=self._spelling(table.this),
        )
        return TableStatistics(*next(iter(self.rows(listing)), ()))

    def _tables_view(self, catalog: exp.Identifier | None) -> exp.Table:
        database = catalog.copy() if catalog else identifier(self._settings.database)
        schema = identifier("information_schema")
        return exp.Table(this=identifier("tables"), db=schema, catalog=database)

    def columns(self, table: exp.Table) -> list[StoredColumn]:
        described = self.rows(f"DESCRIBE TABLE {self.render(table)}")
        return [
            StoredColumn(name, _column_type(stored), re.sub(r"^VARCHAR\(\d+\)", "VARCHAR", stored))
            for name, stored, *_ in described
        ]

    def query_columns(self, query: Sql) -> list[StoredColumn]:
        from snowflake.connector.constants import FIELD_ID_TO_NAME

        with self._errors(), self._cursor(lambda new: new.describe(self.render(query))) as cursor:
            described = cursor.description
        columns = []
        for found in described:
            kind = FIELD_ID_TO_NAME[found.type_code]
            spelt = {
                "FIXED": f"NUMBER({found.precision},{found.scale})",
                "REAL": "FLOAT",
                "TEXT": "VARCHAR",
            }
            stored = spelt.get(kind, kind)
            columns.append(StoredColumn(found.name, _column_type(stored), stored))
        return columns

    def load_parquet(self, table: exp.Table, file: Path, columns: Columns) -> None:
        stage = self.render(
            exp.Table(this=identifier(f"dq_{uuid4().hex}"), db=table.args["db"].copy())
        )
        local = self.render(exp.Literal.string(f"file://{file.as_posix()}"))
        self.execute(f"CREATE TEMPORARY STAGE {stage}")
        self.execute(f"PUT {local} @{stage} AUTO_COMPRESS = FALSE")
        self.execute(
            f"COPY INTO {self.render(table)} FROM @{stage} "
            "FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE) "
            "MATCH_BY_COLUMN_NAME = CASE_SENSITIVE ON_ERROR = ABORT_STATEMENT PURGE = TRUE"
        )

    def merge(self, table: exp.Table, statement: str) -> None:
        # fakesnow, the usual stand-in for Snowflake, cannot merge without a current schema.
        if not self._has_schema:
            self.execute(f"USE SCHEMA {self.render(table.args['db'])}")
            self._has_schema = True
        super().merge(table, statement)

    def overwrite(self, target: exp.Table, aside: Sql, names: Sequence[exp.Identifier]) -> None:
        listed = ", ".join(map(self.render, names))
        self.execute(
            f"INSERT OVERWRITE INTO {self.render(target)} ({listed}) "
            f"SELECT {listed} FROM {self.render(aside)}"
        )

    def rename(self, table: exp.Table, to: exp.Table) -> None:
        """A work table is transient, and would stay so under another name."""
        self.create_as(to, sql("SELECT * FROM $aside AS t", aside=table))
        self.drop(table)

    def cluster(self, table: exp.Table, names: Sequence[str]) -> None:
        listed = ", ".join(self.render(identifier(name)) for name in names)
        self.execute(f"ALTER TABLE {self.render(table)} CLUSTER BY ({listed})")

    def create_view(self, view: exp.Table, query: Sql) -> None:
        self.execute(
            f"CREATE OR REPLACE VIEW {self.render(view)} COPY GRANTS AS {self.render(query)}"
        )

    def add_stored_columns(self, table: exp.Table, columns: Sequence[StoredColumn]) -> None:
        for name, _, stored in columns:
            added = self.render(identifier(name, exact=True))
            self.execute(f"ALTER TABLE {self.render(table)} ADD COLUMN {added} {stored}")

    def drop_columns(self, table: exp.Table, names: Sequence[exp.Identifier]) -> None:
        for name in names:
            self.execute(f"ALTER TABLE {self.render(table)} DROP COLUMN {self.render(name)}")

    def _cursor(self, start: Callable[[Any], object]) -> Any:
        """Start a statement. The run and the lease's thread take turns, unless the wait is long."""
        is_alone = self._turn.acquire(timeout=LEASE_SECONDS / 4)
        try:
            start(cursor := self._connection().cursor())
            return cursor
        finally:
            if is_alone:
                self._turn.release()

    def _connection(self) -> Any:
        if self._open is None:
            self._open = self._connections.enter_context(connect(self._settings, self.tags))
        return self._open

    def _errors(self) -> AbstractContextManager[None]:
        return explained_errors(self._settings)


def _table_properties(name: str) -> exp.Properties:
    """The regex functions refuse a column that has inherited the account's collation."""
    plain = exp.Property(this=exp.var("DEFAULT_DDL_COLLATION"), value=exp.Literal.string(""))
    # A dropped permanent table is billed for eight more days.
    transient = [exp.TransientProperty()] if name.lower().startswith(WORK_PREFIX) else []
    return exp.Properties(expressions=[*transient, plain])


def _column_type(stored: str) -> ColumnType:
    if stored.startswith("NUMBER"):
        return "integer" if stored.endswith(",0)") else "decimal"
    kinds: dict[str, ColumnType] = {
        "VARCHAR": "text",
        "FLOAT": "float",
        "BOOLEAN": "boolean",
        "DATE": "date",
        "TIMESTAMP": "timestamp",
    }
    return kinds.get(re.split(r"[(_ ]", stored)[0], "other")
