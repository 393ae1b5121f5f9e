"""Where a pipeline's rows come from."""

from pathlib import Path
from typing import Literal, Self

from pydantic import PrivateAttr, ValidationInfo, model_validator

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.settings import OneOrMore, Text, mistake
from dq_pipeline.load.options import ReadOptions
from dq_pipeline.warehouse.base import table_parts


class Source(ReadOptions):
    files: OneOrMore[str] = []
    """Paths or patterns, relative to the pipeline file."""
    table: str | None = None
    """A table in the warehouse, as `[[database.]schema.]name`."""
    asset: str | None = None
    """The key of the Dagster asset that makes the source, with `/` between its parts."""
    mode: Literal["replace", "append", "snapshot"] = "replace"
    missing: OneOrMore[Text] = []
    """Texts that become NULL in every column."""

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(include=set(ReadOptions.model_fields)))

    @model_validator(mode="after")
    def _one_origin(self, info: ValidationInfo) -> Self:
        if bool(self.files) == bool(self.table):
            raise mistake("give either `files` or `table`")
        if self.table:
            try:
                table_parts(self.table)
            except DqError as error:
                raise mistake(str(error), "table") from None
            for key in sorted(self.model_fields_set & {"mode", *ReadOptions.model_fields}):
                raise mistake(f"`{key}` applies to files only", key)
        self._folder = (info.context or {}).get("folder", self._folder)
        return self
