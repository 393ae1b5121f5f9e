"""How a pipeline file describes filling."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, model_validator

from dq_pipeline.clean.settings import ColumnRules
from dq_pipeline.config.settings import OneOrMore, Settings, Text, mistake
from dq_pipeline.models.base import Task


class Fill(Settings):
    sources: OneOrMore[Text] = Field(alias="from", min_length=1)
    """The columns whose text tells the value."""
    question: str | None = None
    """What the filler is asked. Default `What is the <column>?`"""
    claim: str | None = None
    """What the judge tests, with `{value}` in it. Default `The <column> is {value}.`"""

    @model_validator(mode="after")
    def _claims_the_value(self) -> Self:
        if self.claim and "{value}" not in self.claim:
            raise mistake("the claim needs `{value}` where the value goes", "claim")
        return self


class RepairRules(ColumnRules):
    fill: Fill | None = None

    @model_validator(mode="after")
    def _has_values_to_choose_from(self) -> Self:
        if self.fill and not self.values:
            raise mistake("`fill` needs the column's `values` to choose from", "fill")
        return self

    def task(self, column: str, aliases: Mapping[str, str]) -> Task:
        assert self.fill
        words = column.replace("_", " ")
        question = self.fill.question or f"What is the {words}?"
        return Task(column, question, self.fill.claim or f"The {words} is {{value}}.", aliases)
