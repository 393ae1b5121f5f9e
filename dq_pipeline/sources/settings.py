"""Where a pipeline's rows come from."""

from datetime import timedelta
from pathlib import Path
from typing import Literal, Self

from pydantic import PrivateAttr, SecretStr, ValidationInfo, model_validator

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import name_key
from dq_pipeline.config.settings import Duration, OneOrMore, Text, mistake
from dq_pipeline.sources.formats.sheet import ReadOptions
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.base import table_parts


class SourceSettings(ReadOptions):
    files: OneOrMore[str] = []
    """Paths or patterns, relative to the pipeline file, or fsspec URLs. Buckets need the extra
    `s3`, `gcs` or `azure`. A pattern never matches a name that starts with `.` or `~$`, or ends in
    `.tmp`, `.part`, `.partial`, `.filepart` or `.crdownload`."""
    table: str | None = None
    """A table in the warehouse, as `[[database.]schema.]name`."""
    query: str | None = None
    """A SELECT in the pipeline's `dialect`, read as a `table` is. It cannot be exported."""
    tables: str | None = None
    """Tables to monitor, as `[[database.]schema.]pattern`, such as `sales.*`. Each run lists up to
    1,000 tables and views, ignoring case and leaving out those that dq made."""
    exclude: OneOrMore[Text] = []
    """Names or patterns that `tables` leaves out."""
    asset: str | None = None
    """The key of the Dagster asset that makes the source, with `/` between its parts. That asset
    becomes the pipeline's upstream and gets the source's checks, which with `partitions` go on
    `raw_<name>`. The pipeline's job does not materialize it."""
    mode: Literal["replace", "append", "snapshot"] = "replace"
    """Which deliveries count. `replace`: new content under a known file name supersedes its earlier
    rows. `append`: all count. `snapshot`: only the last file by name counts, with numbers in order,
    so `export_10` follows `export_9`."""
    settle: Duration = timedelta(seconds=1)
    """How long a file on disk, or on an SFTP, FTP or SMB server, must stay unchanged before it is
    read; a run waits that long. A file is left for the next run if it changes meanwhile or while it
    is read, or if a process on the same Linux machine has it open for writing. Raise this for a
    writer on another machine that pauses."""
    storage_options: dict[str, SecretStr] = {}
    """For a URL: settings of its fsspec filesystem, such as credentials. Without them, a bucket
    takes its credentials from its usual environment."""
    missing: OneOrMore[Text] = []
    """Texts that become NULL in every column."""

    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _dialect: str = PrivateAttr("duckdb")
    _expected: list[str] = PrivateAttr(default_factory=list)
    _optional: list[str] = PrivateAttr(default_factory=list)

    def expect(self, headers: list[str], optional: list[str]) -> None:
        self._expected, self._optional = headers, sorted(map(name_key, optional))

    @property
    def optional(self) -> list[str]:
        """The `name_key` of each header whose cells may be empty."""
        return self._optional

    @property
    def expected(self) -> list[str]:
        """The headers that the pipeline file lists."""
        return self._expected

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def dialect(self) -> str:
        return self._dialect

    @property
    def tables_read(self) -> list[str]:
        if self.query:
            tree = user_sql.query(self.query, self.dialect)
            return [name for _, name in user_sql.tables_in(tree)]
        return [self.table] if self.table else []

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(include=set(ReadOptions.model_fields)))

    @model_validator(mode="after")
    def _one_origin(self, info: ValidationInfo) -> Self:
        if sum(map(bool, (self.files, self.table, self.query, self.tables))) != 1:
            raise mistake("give either `files`, `table` or `query`, or `tables` to monitor several")
        if self.exclude and not self.tables:
            raise mistake("`exclude` applies to `tables` only", "exclude")
        if self.table:
            _schema_in(self.table, "table")
        self._dialect = (info.context or {}).get("dialect", self._dialect)
        if self.query:
            try:
                user_sql.query(self.query, self.dialect)
            except ValueError as problem:
                raise mistake(str(problem), "query") from None
        if self.tables:
            schema = _schema_in(self.tables, "tables")
            if any("*" in part or "?" in part for part in schema):
                raise mistake("only the table's name can be a pattern, as in sales.*", "tables")
            for at, written in enumerate(self.exclude):
                if _schema_in(written, "exclude", at)[-1:] not in ([], schema[-1:]):
                    raise mistake(f"'{written}' is not in the schema of `tables`", "exclude", at)
        for_files = {"mode", "settle", "storage_options", *ReadOptions.model_fields}
        if not self.files and (key := min(self.model_fields_set & for_files, default=None)):
            raise mistake(f"`{key}` applies to files only", key)
        self._folder = (info.context or {}).get("folder", self._folder)
        return self


def _schema_in(written: str, *place: str | int) -> list[str]:
    try:
        return table_parts(written.lower())[:-1]
    except DqError as error:
        raise mistake(str(error), *place) from None
